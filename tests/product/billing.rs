//! Pricing rules that `tests/cases` does not cover.

use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::harness::*;

struct BillingCase {
    /// Applied to the default call.
    overrides: Value,
    cost: Decimal,
    confidence: &'static str,
}

fn expect_exact(overrides: Value, cost: Decimal) -> BillingCase {
    BillingCase { overrides, cost, confidence: "exact" }
}

fn expect_assumed(overrides: Value, cost: Decimal) -> BillingCase {
    BillingCase { overrides, cost, confidence: "assumed" }
}

fn check_cases(cases: &[BillingCase]) {
    let mut records = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        records.push(merge_json(build_call_with(index, json!({"app": index})), case.overrides.clone()));
    }
    let (server, _ledger) = serve_log(to_json_lines(records));
    for (index, case) in cases.iter().enumerate() {
        let call = &server.get_calls(&format!("app={index}"))[0];
        assert_eq!(parse_usd(&call["cost_usd"]), case.cost, "{}", case.overrides);
        assert_eq!(call["confidence"], case.confidence, "{}", case.overrides);
    }
}

fn override_model(model: &str) -> Value {
    json!({"response": {"model": model}})
}

#[test]
fn the_platform_and_region_select_the_rate() {
    let global_cost = compute_cost(&[(1000, "3"), (100, "15")]);
    let regional_cost = compute_cost(&[(1000, "3.3"), (100, "16.5")]);
    let gov_cloud_cost = compute_cost(&[(1000, "3.6"), (100, "18")]);
    let override_vertex_location = |location: &str| {
        let path = format!("locations/{location}/publishers/anthropic/models/claude-sonnet-4-5@20250929:rawPredict");
        let url = format!("https://example.com/v1/projects/p/{path}");
        json!({"url": url, "response": {"model": "claude-sonnet-4-5-20250929"}})
    };
    check_cases(&[
        expect_exact(override_model("global.anthropic.claude-sonnet-4-6"), global_cost),
        expect_exact(override_model("eu.anthropic.claude-sonnet-4-5-20250929-v1:0"), regional_cost),
        expect_assumed(override_model("anthropic.claude-sonnet-4-6"), regional_cost),
        expect_exact(override_model("us.anthropic.claude-sonnet-4-20250514-v1:0"), global_cost),
        expect_assumed(override_model("us-gov.anthropic.claude-sonnet-4-6"), gov_cloud_cost),
        expect_exact(override_vertex_location("global"), global_cost),
        expect_exact(override_vertex_location("europe-west1"), regional_cost),
        expect_exact(override_model("claude-fable-5-2-fast"), compute_cost(&[(1000, "16"), (100, "80")])),
        expect_exact(override_model("claude-opus-5-5"), compute_cost(&[(1000, "4"), (100, "20")])),
    ]);
}

#[test]
fn the_date_of_the_call_selects_the_price() {
    let build_long_context_call = |date: &str| {
        let response = json!({"model": "claude-opus-4-6", "usage": {"input_tokens": 200_001}});
        json!({"timestamp": format!("{date}T00:00:00Z"), "response": response})
    };
    check_cases(&[
        expect_exact(build_long_context_call("2026-03-12"), compute_cost(&[(200_001, "10"), (100, "37.5")])),
        expect_exact(build_long_context_call("2026-03-13"), compute_cost(&[(200_001, "5"), (100, "25")])),
    ]);
}

#[test]
fn a_refusal_before_any_output_is_billed_by_category_and_date() {
    let build_refusal = |category: &str, date: &str, output_tokens: u64| {
        json!({
            "timestamp": format!("{date}T12:00:00Z"),
            "response": {
                "stop_reason": "refusal",
                "stop_details": {"type": "refusal", "category": category},
                "usage": {"output_tokens": output_tokens},
            },
        })
    };
    let input_cost = compute_cost(&[(1000, "5")]);
    let early_refusal = merge_json(build_refusal("cyber", "2026-06-01", 0), override_model("claude-opus-4-6"));
    check_cases(&[
        expect_exact(build_refusal("bio", "2026-09-23", 0), Decimal::ZERO),
        expect_exact(build_refusal("bio", "2026-09-24", 0), input_cost),
        expect_exact(build_refusal("cyber", "2026-12-01", 0), Decimal::ZERO),
        expect_exact(build_refusal("cyber", "2026-12-01", 100), compute_call_cost(1)),
        expect_exact(early_refusal, input_cost),
    ]);
}

#[test]
fn a_refused_attempt_takes_its_category_from_the_fallback_block() {
    let build_fallback = |category: &str| {
        let block = json!({"type": "fallback", "to": {"model": "claude-opus-5"}, "trigger": {"category": category}});
        let iterations = json!([
            {"type": "message", "model": "claude-fable-5", "input_tokens": 535, "output_tokens": 0},
            {"type": "fallback_message", "model": "claude-opus-5", "input_tokens": 1000, "output_tokens": 100},
        ]);
        json!({"response": {"content": [block], "usage": {"iterations": iterations}}})
    };
    check_cases(&[
        expect_exact(build_fallback("cyber"), compute_call_cost(1)),
        expect_exact(build_fallback("bio"), compute_call_cost(1) + compute_cost(&[(535, "10")])),
    ]);
}

#[test]
fn cache_writes_without_a_ttl_split_use_the_ttl_of_the_breakpoints() {
    let cache_write = json!({"response": {"usage": {"cache_creation_input_tokens": 2000}}});
    let request = json!({"request": {"cache_control": {"type": "ephemeral", "ttl": "1h"}, "messages": []}});
    check_cases(&[
        expect_assumed(cache_write.clone(), compute_call_cost(1) + compute_cost(&[(2000, "6.25")])),
        expect_assumed(merge_json(cache_write, request), compute_call_cost(1) + compute_cost(&[(2000, "10")])),
    ]);
}

#[test]
fn an_unknown_model_is_unpriced_and_its_tokens_are_counted() {
    let (server, _ledger) = serve_log(to_json_lines([build_call_on_model(1, "claude-opus-5-9"), build_call(2)]));
    let total = server.get_total("");
    assert_eq!(parse_usd(&total["cost_usd"]), compute_call_cost(1));
    assert_eq!(total["unpriced_calls"], 1);
    assert_eq!(total["input_tokens"], 2000);
    let unpriced_calls = server.get_calls("only=unpriced");
    assert_eq!(unpriced_calls.len(), 1);
    assert_eq!(unpriced_calls[0]["cost_usd"], Value::Null);
}

#[test]
fn a_billion_dollars_add_up_exactly() {
    const CALL_COUNT: u64 = 40;
    const ITERATION_COUNT: u64 = 1001;
    const TOKEN_COUNT: u64 = 999_999_999;
    let iteration = json!({"type": "message", "input_tokens": TOKEN_COUNT, "output_tokens": TOKEN_COUNT});
    let overrides = json!({"response": {"usage": {"iterations": vec![iteration; ITERATION_COUNT as usize]}}});
    let mut records: Vec<_> = (0..CALL_COUNT).map(|id| build_call_with(id, overrides.clone())).collect();
    // One cache read on this model costs $0.0000001, so the total has more digits than a float can hold.
    let usage = json!({"input_tokens": 0, "output_tokens": 0, "cache_read_input_tokens": 1});
    records.push(build_call_with("small", json!({"response": {"model": "claude-haiku-4-5", "usage": usage}})));
    let (server, ledger) = serve_log(to_json_lines(records));

    let tokens_per_class = CALL_COUNT * ITERATION_COUNT * TOKEN_COUNT;
    let expected = compute_cost(&[(tokens_per_class, "5"), (tokens_per_class, "25"), (1, "0.1")]);
    assert!(expected > Decimal::from(1_000_000_000));
    assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), expected);
    ledger.run_checked("verify");
}
