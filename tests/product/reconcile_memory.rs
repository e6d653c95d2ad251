//! Reconciliation takes memory in proportion to the size of its reports.
#![cfg(target_os = "linux")]

use reqwest::Method;

use crate::harness::*;

const MIB: usize = 1 << 20;
const BODY_BYTES: usize = 3 * MIB;
const MAX_MEMORY_GROWTH: usize = 48 * MIB;

/// Sends one bucket of results to the API and to the page.
#[track_caller]
fn check_memory(build_result: impl Fn(usize) -> String, expected_status: u16, expected_text: &str) {
    let mut results = build_result(0);
    let mut index = 0;
    while results.len() < BODY_BYTES {
        index += 1;
        results += &format!(",{}", build_result(index));
    }
    let report = format!(r#"{{"data":[{{"starting_at":"2026-12-01T00:00:00Z","results":[{results}]}}]}}"#);
    let form = format!("--B\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\n{report}\r\n--B--\r\n");
    for (path, content_type, body) in
        [("/api/v1/reconcile", "application/json", report), ("/reconcile", "multipart/form-data; boundary=B", form)]
    {
        let ledger = Ledger::new();
        let server = ledger.start_server();
        let initial_bytes = server.read_peak_memory_bytes();
        let request = server.build_request(Method::POST, path).header("content-type", content_type).body(body);
        assert_contains(&send_request(request).expect_status(expected_status).to_text(), expected_text);
        let growth = server.read_peak_memory_bytes() - initial_bytes;
        assert!(growth < MAX_MEMORY_GROWTH, "memory grew by {} MiB at {path}", growth / MIB);
    }
}

#[test]
fn many_tiny_results_take_little_memory() {
    check_memory(|_| "{}".into(), 400, "nor token counts");
    check_memory(|_| r#"{"amount":"1"}"#.into(), 200, "2026-12-01");
    check_memory(|_| format!(r#"{{"amount":"1","unknown":[{}0]}}"#, "[],".repeat(MIB)), 200, "2026-12-01");
}

#[test]
fn too_many_or_too_long_names_are_refused() {
    for fields in [r#""amount":1,"model""#, r#""amount":1,"cost_type""#, r#""output_tokens":1,"model""#] {
        check_memory(|index| format!(r#"{{{fields}:"{index}"}}"#), 400, "limit of 50000 combinations");
        check_memory(|_| format!(r#"{{{fields}:"{}"}}"#, "x".repeat(MIB)), 400, "limit of 256 bytes");
    }
}
