//! Each log format.

use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::harness::{samples::*, *};

#[test]
fn each_format_yields_the_same_cost() {
    for Sample { format, record } in build_samples() {
        let ledger = Ledger::new();
        ledger.write_file("log.json.gz", compress_gzip(format!("{record:#}")));
        assert!(ledger.run_checked("import log.json.gz").starts_with("1 accepted"), "{format}");
        let report = ledger.query_json("report --by day");
        assert_eq!(parse_usd(&report["total"]["cost_usd"]), compute_sample_cost(), "{format}");
        assert_eq!(report["rows"][0]["day"], "2026-12-01", "{format}");
    }
}

#[test]
fn one_call_in_every_format_is_deduplicated_in_any_order() {
    for seed in 0..6 {
        let mut samples = build_samples();
        fastrand::Rng::with_seed(seed).shuffle(&mut samples);
        let ledger = Ledger::new();
        let server = ledger.start_server();
        for sample in samples {
            server.ingest_log(sample.record.to_string());
        }
        let calls = server.get_calls("");
        assert_eq!(calls.len(), 1);
        assert_eq!(parse_usd(&calls[0]["cost_usd"]), compute_sample_cost());
        assert_eq!(calls[0]["source"], "exchange");
    }
}

#[test]
fn batch_results_cost_half_and_use_the_time_flag() {
    let results = [
        json!({"custom_id": "a", "result": {"type": "succeeded", "message": build_response_body()}}),
        json!({"custom_id": "b", "result": {"type": "expired"}}),
    ];
    let ledger = Ledger::new();
    ledger.write_file("results.jsonl", to_json_lines(results));
    assert_contains(&ledger.run_checked("import results.jsonl --at 2026-11-05"), "1 skipped");
    let report = ledger.query_json("report --from 2026-11-05 --to 2026-11-06");
    assert_eq!(parse_usd(&report["total"]["cost_usd"]), compute_sample_cost() / Decimal::TWO);
}

#[test]
fn bedrock_converse_and_offloaded_bodies_are_billed_and_other_vendors_are_skipped() {
    let build_invocation = |request_id: &str, model: &str, bodies: Value| {
        let envelope = json!({
            "schemaType": "ModelInvocationLog", "timestamp": TIMESTAMP, "requestId": request_id, "modelId": model,
        });
        merge_json(envelope, bodies)
    };
    let converse_usage =
        json!({"inputTokens": 7, "outputTokens": 90, "cacheReadInputTokens": 8000, "cacheWriteInputTokens": 500});
    let converse_bodies = json!({"output": {"outputBodyJson": {"stopReason": "end_turn", "usage": converse_usage}}});
    let offloaded_bodies = json!({
        "input": {"inputTokenCount": 7, "cacheReadInputTokenCount": 8000, "cacheWriteInputTokenCount": 500},
        "output": {"outputTokenCount": 90},
    });
    let ledger = Ledger::new();
    let summary = ledger.import_log(to_json_lines([
        build_invocation("a", "global.anthropic.claude-opus-5", converse_bodies),
        build_invocation("b", "global.anthropic.claude-opus-5", offloaded_bodies),
        build_invocation("c", "us.amazon.nova-pro-v1:0", json!({})),
    ]));
    assert_contains(&summary, "1 skipped: another vendor");
    assert_eq!(parse_usd(&ledger.get_total()["cost_usd"]), compute_sample_cost() * Decimal::TWO);
}

#[test]
fn transcript_copies_count_once_and_the_total_is_reported_as_a_lower_bound() {
    let build_line = |overrides| merge_json(build_transcript_line(), overrides);
    let partial_copy = build_line(json!({"message": {"stop_reason": null, "usage": {"output_tokens": 2}}}));
    let forked_copy = build_line(json!({"sessionId": "fork", "forkedFrom": {"sessionId": "s"}}));
    let synthetic = build_line(json!({"message": {"id": "local", "model": "<synthetic>"}}));
    let subagent_call = build_line(json!({"requestId": "req_two", "message": {"id": "msg_two"}}));
    let progress = json!({"type": "progress", "sessionId": "s", "data": {"agentId": "a", "message": subagent_call}});
    let boundary = json!({
        "type": "system",
        "subtype": "compact_boundary",
        "uuid": "b",
        "sessionId": "s",
        "timestamp": "2026-12-01T11:00:00Z",
        "compactMetadata": {"preTokens": 160_000},
    });
    let ledger = Ledger::new();
    ledger.import_log(to_json_lines([
        partial_copy,
        build_transcript_line(),
        forked_copy,
        synthetic,
        progress,
        boundary,
    ]));
    let report = ledger.query_json("report --by conversation");
    assert_eq!(as_array(&report["rows"]).len(), 1);
    assert_eq!(parse_usd(&report["total"]["cost_usd"]), compute_sample_cost() * Decimal::TWO);
    assert_eq!(report["total"]["compactions"], 0);
    assert_contains(&ledger.run_command("report").stderr, "a floor, at API prices");
    assert_contains(&ledger.start_server().get_text("/compaction"), "By the client");
}

#[test]
fn raw_body_files_are_read_by_import_and_never_by_a_server() {
    let ledger = Ledger::new();
    let response_path = ledger.write_file("bodies/req_one.response.json", build_response_body().to_string());
    ledger.write_file("bodies/1.request.json", build_request_body().to_string());
    let index_entry = json!({
        "timestamp": TIMESTAMP, "session_id": "s", "request_file": "1.request.json", "response_file": response_path,
    });
    ledger.write_file("bodies/index.jsonl", to_json_lines([&index_entry]));

    let server = ledger.start_server();
    server.send_post("/api/v1/ingest", index_entry.to_string()).expect_status(400);
    let event = build_otlp_event(json!({"event.name": "api_response_body", "body_ref": response_path}));
    server.send_post("/v1/logs", event.to_string()).expect_status(200);
    assert_eq!(server.get_total("")["calls"], 0);

    ledger.run_checked("import bodies");
    assert_eq!(parse_usd(&server.get_total("conversation=s")["cost_usd"]), compute_sample_cost());
}
