//! A finding's status, its filters, and the agreement of its figures across interfaces.

use std::{fs, path::Path};

use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::harness::{
    reference::{LogStyle::*, *},
    *,
};

#[test]
fn page_api_and_command_line_give_one_figure() {
    let traffic = Traffic { pause_percent: 40, ..Traffic::new(0) };
    let (server, ledger) = serve_log(traffic.generate_log("chat", &Settings::CACHED, Transcript));
    let saving = server.get_json("/api/v1/whatif?policy=ttl_1h")["saving_usd"].clone();
    assert!(parse_usd(&saving) > Decimal::ZERO);

    assert_eq!(ledger.query_json("whatif --policy ttl_1h")["saving_usd"], saving);
    assert_eq!(ledger.query_json("findings")["avoidable_usd"], saving);
    assert_eq!(server.get_json("/api/v1/whatif/apps")["apps"][0]["recommendation"]["saving_usd"], saving);
    for route in ["findings", "overview", "cache"] {
        assert_eq!(server.get_json(&format!("/api/v1/{route}"))["findings"][0]["avoidable_usd"], saving, "{route}");
    }
    let dollars = format!("${:.2}", parse_usd(&saving).round_dp(2));
    for page in ["/", "/cache", "/findings"] {
        assert_eq!(
            select_text(&server.get_text(&format!("{page}?period=all")), ".finding .amount"),
            [dollars.as_str()]
        );
    }
    assert_contains(&server.get_text("/whatif?period=all"), &format!("1-hour TTL saves {dollars}"));
}

#[test]
fn a_policy_that_does_not_apply_says_so() {
    let (server, _ledger) = serve_log(Traffic::new(0).generate_log("chat", &Settings::CACHED, Transcript));
    for policy in ["auto_cache", "ttl_5m", "refresh_cache", "no_compaction", "system_changed"] {
        let result = server.get_json(&format!("/api/v1/whatif?policy={policy}"));
        assert_eq!((&result["applies"], &result["saving_usd"]), (&json!(false), &json!("0")), "{policy}");
        assert_starts_with(as_str(&result["reason"]), "This does not apply.");
    }
}

#[test]
fn no_trigger_is_offered_for_a_model_without_compaction() {
    let traffic = Traffic { conversation_count: 1, input_tokens: 9000..11_000, ..Traffic::new(0) };
    let log = traffic.generate_log("chat", &Settings::CACHED, Responses);
    let (server, _ledger) = serve_log(log.replace("claude-sonnet-4-6", "claude-haiku-4-5"));
    let result = server.get_json("/api/v1/whatif?policy=trigger");
    assert_eq!(result["applies"], false);
    assert!(result.get("estimate").is_none());
}

#[test]
fn client_compactions_count_in_the_headlines() {
    let traffic = Traffic { conversation_count: 1, turn_count: 120, input_tokens: 10_000..10_001, ..Traffic::new(0) };
    let settings = Settings { compaction: Compaction::Client, ..Settings::CACHED };
    let (server, ledger) = serve_log(traffic.generate_log("chat", &settings, Transcript));
    // The context exceeds 50,000 tokens on every fifth turn, and a million without compaction.
    let report = ledger.query_json("compaction");
    assert_eq!((&report["compactions"], &report["client_compactions"]), (&json!(0), &json!(24)));
    assert_eq!(report["conversations_over_context_window"], 1);
    assert!(report["break_even_count"].as_u64().unwrap() >= 23);
    for page in ["/?period=all", "/compaction?period=all"] {
        let html = server.get_text(page);
        assert_contains(&html, "by the client");
        assert!(!html.contains("Nothing was compacted"));
    }
}

#[test]
fn a_deployed_fix_resolves_its_finding() {
    let traffic = Traffic::new(0);
    let broken = Settings { has_timestamp: true, ..Settings::CACHED };
    let (server, _ledger) = serve_log(traffic.generate_log("chat", &broken, Exchanges));
    let other_route = Traffic { conversation_count: 30, turn_count: 3, start_gap: 100..1000, ..Traffic::new(1) };
    server.ingest_log(other_route.generate_log("chat", &Settings::CACHED, Exchanges));
    server.wait_for_analysis();
    let find_finding =
        || server.get_findings("").into_iter().find(|finding| finding["code"] == "system_changed").unwrap();
    let active = find_finding();
    assert_eq!(active["status"], "active");
    assert!(as_str(&active["first_seen"]) < as_str(&active["last_seen"]));

    server.ingest_log(to_json_lines(traffic.generate_records("chat", &Settings::CACHED, Exchanges, SECONDS_PER_DAY)));
    server.wait_for_analysis();
    let resolved = find_finding();
    assert_eq!((&resolved["status"], &resolved["last_seen"]), (&json!("resolved"), &active["last_seen"]));
    assert_starts_with(as_str(&resolved["resolved_at"]), "2026-12-02T");
    let saving = traffic.compute_cost(&broken) - traffic.compute_cost(&Settings::CACHED);
    assert_within_percent(10, parse_usd(&resolved["saving_since_usd"]), saving, "saving_since_usd");
    assert_contains(&server.get_text("/findings?period=all"), "Resolved on Dec 2, 2026");
}

#[test]
fn one_race_on_a_cold_cache_is_not_resolved_by_warm_traffic() {
    let burst = Traffic { conversation_count: 6, turn_count: 30, start_gap: 0..1, ..Traffic::new(0) };
    let (server, _ledger) = serve_log(burst.generate_log("chat", &Settings::CACHED, Exchanges));
    let findings = server.get_findings("");
    assert_eq!(list_codes(&findings), ["concurrent"]);
    assert_eq!(findings[0]["status"], "active");
}

#[test]
fn a_filter_does_not_make_read_writes_look_unread() {
    let documents = Traffic { conversation_count: 12, turn_count: 2, system_count: u64::MAX, ..Traffic::new(0) };
    let mut records = documents.generate_records("search", &Settings::CACHED, Exchanges, 0);
    for record in &mut records {
        let is_first_use = as_array(&record["request"]["messages"]).len() == 1;
        record["user"] = if is_first_use { "indexer" } else { "reader" }.into();
    }
    let (server, _ledger) = serve_log(to_json_lines(records));
    assert_eq!(server.get_findings("user=indexer"), [] as [Value; 0]);
}

#[test]
fn each_reported_case_has_its_finding() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/findings");
    let cases = parse_json_lines(&fs::read_to_string(directory.join("expected.jsonl")).unwrap());
    assert_eq!(cases.len(), 12);
    for case in cases {
        let (server, _ledger) = serve_log(fs::read(directory.join(as_str(&case["file"]))).unwrap());
        let findings = server.get_findings("");
        let expected = &case["finding"];
        assert_eq!(findings.is_empty(), expected.is_null(), "{case}: {findings:#?}");
        if let Some(codes) = expected["code_in"].as_array() {
            assert!(codes.contains(&findings[0]["code"]), "{case}: {findings:#?}");
        }
        if let Some(miss_cost) = expected.get("miss_cost_usd_about") {
            assert_within_percent(
                1,
                parse_usd(&findings[0]["miss_cost_usd"]),
                parse_usd(miss_cost),
                as_str(&case["file"]),
            );
        }
    }
}

#[test]
fn a_transcript_has_its_finding_when_its_inputs_arrive_after_its_calls() {
    let mut lines = parse_json_lines(include_str!("../cases/findings/slow-reply-expiry.jsonl"));
    lines.sort_by_key(|line| line["type"] == "user");
    let ledger = Ledger::new();
    let server = ledger.start_server();
    for line in lines {
        server.ingest_log(line.to_string());
        server.wait_for_analysis();
    }
    let findings = server.get_findings("");
    assert_eq!(list_codes(&findings), ["expired"]);
    assert_eq!(parse_usd(&findings[0]["miss_cost_usd"]), compute_cost(&[(131_000, "12.25")]));
}

#[test]
fn the_check_fails_for_calls_without_a_price() {
    let ledger = Ledger::new();
    ledger.write_file("calls.jsonl", build_call_on_model(1, "claude-unreleased-9").to_string());
    let output = ledger.build_command("check calls.jsonl --max-avoidable 100").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(contains_text(&output.stderr, "calls that have no price"));
}
