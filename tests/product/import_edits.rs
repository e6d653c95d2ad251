//! A second import of a file that was edited in place and has also grown.

use serde_json::json;

use crate::harness::*;

#[test]
fn an_edited_line_of_a_small_file_is_read() {
    let ledger = Ledger::new();
    ledger.write_file("log.jsonl", to_json_lines((1000..1100).map(build_call)));
    ledger.run_checked("import log.jsonl");
    for ids in [1100..1200, 1200..1300] {
        ledger.append_to_file("log.jsonl", &to_json_lines(ids.map(build_call)));
        assert_starts_with(&ledger.run_checked("import log.jsonl"), "100 accepted, 0 duplicate");
    }
    let edited_log = ledger.read_file("log.jsonl").replace("msg_1150", "msg_9999");
    ledger.write_file("log.jsonl", edited_log + &to_json_lines([build_call(1)]));
    assert_starts_with(&ledger.run_checked("import log.jsonl"), "2 accepted, 299 duplicate");
}

#[test]
fn a_corrected_line_of_a_large_file_is_read() {
    let ledger = Ledger::new();
    let invalid_call = build_call_with(0, json!({"timestamp": "2026-13-01T10:00:00Z"}));
    let build_large_call = |id| build_call_with(id, json!({"padding": "x".repeat(1 << 20)}));
    let records = (1..18).map(build_large_call).chain([invalid_call]).chain((18..35).map(build_large_call));
    ledger.write_file("log.jsonl", to_json_lines(records));
    ledger.run_command("import log.jsonl").expect_exit_code(1);
    ledger.append_to_file("log.jsonl", &to_json_lines([build_large_call(35)]));
    assert_starts_with(&ledger.run_command("import log.jsonl").stdout, "1 accepted, 0 duplicate, 1 rejected");

    let corrected_log = ledger.read_file("log.jsonl").replace("2026-13-01", "2026-12-01");
    ledger.write_file("log.jsonl", corrected_log + &to_json_lines([build_call(36)]));
    assert_starts_with(&ledger.run_checked("import log.jsonl"), "2 accepted, 35 duplicate, 0 rejected");
}
