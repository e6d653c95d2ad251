//! Input above a limit is rejected with the reason, and the server keeps running.

use serde_json::json;

use crate::harness::*;

const MIB: usize = 1 << 20;
const MAX_TOKEN_COUNT: u64 = 1_000_000_000;

#[test]
fn a_record_above_a_limit_is_rejected_with_the_reason() {
    let (server, _ledger) = serve_log(build_call(0).to_string());
    for (overrides, expected_error) in [
        (json!({"timestamp": "2101-01-01T00:00:00Z"}), "2020 to 2099"),
        (json!({"response": {"usage": {"output_tokens": 1e13}}}), "`output_tokens`"),
        (json!({"response": {"usage": {"iterations": vec![json!({}); 10_001]}}}), "10000 entries"),
    ] {
        let response = server.send_post("/api/v1/ingest", build_call_with(1, overrides).to_string());
        assert_contains(&response.expect_status(400).to_text(), expected_error);
    }
}

#[test]
fn a_token_count_is_accepted_at_the_limit_and_rejected_above_it() {
    let ledger = Ledger::new();
    let server = ledger.start_server();
    let fields = ["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
    for field in fields {
        let at_limit = json!({field: MAX_TOKEN_COUNT});
        let above_limit = json!({field: MAX_TOKEN_COUNT + 1});
        for usage in [json!({"iterations": [above_limit]}), above_limit] {
            let record = build_call_with(field, json!({"response": {"usage": usage}}));
            let response = server.send_post("/api/v1/ingest", record.to_string());
            assert_contains(&response.expect_status(400).to_text(), &format!("`{field}`"));
        }
        let usage = merge_json(json!({"input_tokens": 0, "output_tokens": 0}), at_limit);
        let record = build_call_with(field, json!({"response": {"usage": usage}}));
        assert_eq!(server.ingest_log(record.to_string())["accepted"], 1);
    }
    let expected = compute_cost(&["5", "25", "0.5", "6.25"].map(|price| (MAX_TOKEN_COUNT, price)));
    assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), expected);
}

#[test]
fn deeply_nested_json_is_billed_without_a_stack_overflow() {
    const DEPTH: usize = 500_000;
    let nested_arrays = "[".repeat(DEPTH) + &"]".repeat(DEPTH);
    let record = build_call_with(1, json!({"request": {"messages": [{"content": "NESTED"}], "thinking": "NESTED"}}));
    let (server, _ledger) = serve_log(record.to_string().replace("\"NESTED\"", &nested_arrays));
    server.send_post("/api/v1/ingest", "{\"response\":".repeat(DEPTH)).expect_status(400);
    assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), compute_call_cost(1));
}

#[test]
#[cfg(target_os = "linux")]
fn oversized_bodies_are_rejected_under_a_memory_limit() {
    let ledger = Ledger::new();
    let server = Server::spawn(ledger.build_shell_command("ulimit -d 2000000", "serve --listen 127.0.0.1:0"));
    let head = "POST /api/v1/ingest HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000000\r\n\r\n";
    assert_eq!(server.send_raw_request(head), "HTTP/1.1 413");

    let decompression_bomb = zstd::encode_all(&vec![b' '; 16 * MIB][..], 1).unwrap().repeat(1000);
    let response = server.send_post("/api/v1/ingest", decompression_bomb).expect_status(413);
    assert_contains(&response.to_text(), "once decompressed");
    let peak_bytes = server.read_peak_memory_bytes();
    assert!(peak_bytes < 150 * MIB, "peak memory is {peak_bytes} bytes");
    assert_eq!(server.ingest_log(build_call(1).to_string())["accepted"], 1);
}

#[test]
fn a_request_of_the_maximum_api_size_is_accepted() {
    let image = json!({"type": "image", "source": {"type": "base64", "data": "DATA"}});
    let record = build_call_with(1, json!({"request": {"messages": [{"role": "user", "content": [image]}]}}));
    let (server, _ledger) = serve_log(record.to_string().replace("DATA", &"A".repeat(128 * MIB)));
    assert_eq!(server.get_total("")["calls"], 1);
}

#[test]
#[ignore = "waits 20 seconds"]
fn a_stalled_upload_times_out() {
    let ledger = Ledger::new();
    let partial_request = "POST /api/v1/ingest HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{";
    assert_eq!(ledger.start_server().send_raw_request(partial_request), "HTTP/1.1 408");
}
