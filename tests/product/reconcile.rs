//! Reconciliation of the ledger with Anthropic's cost and usage reports.

use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::harness::*;

/// `day` is a day of December 2026.
fn build_bucket(day: u32, results: &[Value]) -> Value {
    json!({"starting_at": format!("2026-12-{day:02}T00:00:00Z"), "results": results})
}

fn build_last_page(buckets: &[Value]) -> Value {
    json!({"data": buckets, "has_more": false})
}

fn build_cost_result(cents: &str) -> Value {
    json!({"amount": cents, "cost_type": "tokens", "model": "claude-opus-5", "token_type": "uncached_input_tokens"})
}

fn build_usage_result(input_tokens: u32) -> Value {
    json!({"model": "claude-opus-5", "uncached_input_tokens": input_tokens})
}

/// A call that costs 500 cents.
fn build_million_token_call(id: impl std::fmt::Display, overrides: Value) -> Value {
    let usage = json!({"input_tokens": 1_000_000, "output_tokens": 0});
    merge_json(build_call_with(id, json!({"response": {"usage": usage}})), overrides)
}

fn format_gap(gap: &Value) -> String {
    format!("{} {} {}", as_str(&gap["day"]), as_str(&gap["explanation"]), as_str(&gap["gap_usd"]))
}

#[test]
fn a_missing_day_a_wrong_price_and_unlogged_traffic_are_each_explained() {
    let ledger = Ledger::new();
    let build_call_on_day =
        |day| build_million_token_call(day, json!({"timestamp": format!("2026-12-0{day}T23:30:00Z")}));
    ledger.import_log(to_json_lines([1, 3, 4].map(build_call_on_day)));

    let code_execution = json!({"amount": "12.5", "cost_type": "code_execution"});
    let first_buckets =
        [build_bucket(1, &[build_cost_result("500"), code_execution]), build_bucket(2, &[build_cost_result("500")])];
    let pages = [
        json!({"data": first_buckets, "has_more": true}),
        build_last_page(&[build_bucket(3, &[build_cost_result("600")]), build_bucket(4, &[build_cost_result("750")])]),
        build_last_page(&[
            build_bucket(1, &[build_usage_result(1_000_000)]),
            build_bucket(2, &[build_usage_result(1_000_000)]),
            build_bucket(3, &[build_usage_result(1_000_000)]),
            build_bucket(4, &[build_usage_result(1_500_000)]),
        ]),
    ];
    for (index, page) in pages.iter().enumerate() {
        ledger.write_file(&format!("{index}.json"), format!("\u{feff}{page:#}"));
    }
    let output = ledger.run_command("reconcile 0.json 1.json 1.json 2.json --format json").expect_exit_code(1);
    let result: Value = serde_json::from_str(&output.stdout).unwrap();
    let gaps: Vec<_> = as_array(&result["gaps"]).iter().map(format_gap).collect();
    assert_eq!(gaps, ["2026-12-02 missing_day 5", "2026-12-03 wrong_price 1", "2026-12-04 not_logged 2.5"]);
    assert_eq!(parse_usd(&result["not_in_logs_usd"]["code_execution"]), Decimal::new(125, 3));
    let response = ledger.start_server().send_post("/api/v1/reconcile", json!(pages).to_string());
    assert_eq!(response.expect_status(200).to_json(), result);

    assert_contains(&ledger.run_command("reconcile 0.json").stderr, "more pages");
    for period in ["--to 2026-12-02", "--from 2026-12-01 --to 2026-12-02 --tz America/New_York"] {
        assert_contains(&ledger.run_checked(&format!("reconcile 0.json {period}")), "agrees");
    }
    assert_contains(&ledger.run_command("reconcile 0.json --from 2026-12-20").stderr, "no day in this period");
    let conflicting_page = build_last_page(&[build_bucket(1, &[build_cost_result("200"), build_cost_result("300")])]);
    ledger.write_file("other.json", conflicting_page.to_string());
    assert_contains(&ledger.run_command("reconcile 0.json other.json").stderr, "2026-12-01 is given twice");
}

#[test]
fn the_priority_tier_is_reported_separately() {
    let ledger = Ledger::new();
    let build_call_in_tier =
        |tier| build_million_token_call(tier, json!({"response": {"usage": {"service_tier": tier}}}));
    ledger.import_log(to_json_lines(["standard", "priority"].map(build_call_in_tier)));
    let cost_page = build_last_page(&[build_bucket(1, &[build_cost_result("500")])]);
    let usage_page = build_last_page(&[build_bucket(1, &[build_usage_result(2_000_000)])]);
    ledger.write_file("pages.json", to_json_lines([cost_page, usage_page]));
    let result = ledger.query_json("reconcile pages.json");
    assert_eq!(result["gaps"], json!([]));
    assert_eq!(parse_usd(&result["priority_tier_usd"]), Decimal::from(5));
}
