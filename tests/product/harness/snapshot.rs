//! Compares all that the API returns for two ledgers.

use serde_json::{Value, json};

use super::{
    logs::{build_call_with, generate_demo_day, load_cache_cases, merge_json, parse_json_lines},
    server::Server,
};

pub struct Snapshot {
    pub calls: Vec<Value>,
    findings: Vec<Value>,
    report: Value,
}

pub fn take_snapshot(server: &Server) -> Snapshot {
    server.wait_for_analysis();
    Snapshot {
        calls: server.get_calls(""),
        findings: server.get_findings(""),
        report: server.get_json("/api/v1/report?by=day,app,model,conversation"),
    }
}

#[track_caller]
pub fn assert_snapshot_eq(actual: &Snapshot, expected: &Snapshot) {
    // One call at a time, so that a failure prints only the first difference.
    for (actual_call, expected_call) in actual.calls.iter().zip(&expected.calls) {
        assert_eq!(actual_call, expected_call);
    }
    assert_eq!(actual.calls.len(), expected.calls.len());
    assert_eq!(actual.findings, expected.findings);
    assert_eq!(actual.report, expected.report);
}

/// Records with every miss cause, less complete copies of some, and a message id that a gateway reuses.
pub fn generate_mixed_records(seed: u64) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut records = parse_json_lines(&load_cache_cases());
    let demo_records = parse_json_lines(&generate_demo_day(seed));
    records.extend(demo_records.into_iter().filter(|record| record["app"] != "coding-agent").step_by(2));
    for index in 0..records.len() {
        if rng.u8(..8) == 0 {
            records.push(merge_json(records[index].clone(), json!({"request": null, "duration_ms": null})));
        }
    }
    for input_tokens in 0..40 {
        records.push(build_call_with("reused", json!({"response": {"usage": {"input_tokens": input_tokens}}})));
    }
    records.iter().map(Value::to_string).collect()
}
