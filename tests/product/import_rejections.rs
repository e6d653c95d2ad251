//! Repeated imports of a file that has rejected lines.

use serde_json::json;

use crate::harness::*;

#[test]
fn earlier_rejections_are_reported_without_reading_the_file_again() {
    let ledger = Ledger::new();
    ledger.write_file("log.jsonl", format!("invalid\n{}\n", build_call(1)));
    ledger.run_command("import log.jsonl").expect_exit_code(1);
    let output = ledger.run_command("import log.jsonl").expect_exit_code(1);
    assert_starts_with(&output.stdout, "0 accepted, 0 duplicate, 1 rejected from 0 files (1 unchanged)");
    assert_contains(&output.stderr, "log.jsonl: line 1: invalid JSON");

    ledger.append_to_file("log.jsonl", &format!("{}\ninvalid\n", build_call(2)));
    for expected in ["1 accepted, 0 duplicate, 2 rejected", "0 accepted, 0 duplicate, 2 rejected"] {
        let output = ledger.run_command("import log.jsonl").expect_exit_code(1);
        assert_starts_with(&output.stdout, expected);
        assert_contains(&output.stderr, "log.jsonl: line 1:");
        assert_contains(&output.stderr, "log.jsonl: line 4:");
    }
}

#[test]
fn a_partial_last_line_is_no_longer_reported_once_it_is_complete() {
    let ledger = Ledger::new();
    let log = to_json_lines([build_call(1), build_call(2)]);
    let (start, rest) = log.split_at(log.len() - 40);
    ledger.write_file("log.jsonl", start);
    ledger.run_command("import log.jsonl").expect_exit_code(1);
    ledger.append_to_file("log.jsonl", rest);
    assert_starts_with(&ledger.run_checked("import log.jsonl"), "1 accepted, 0 duplicate, 0 rejected");
    ledger.run_checked("import log.jsonl");
}

#[test]
fn a_renamed_file_is_resumed_and_keeps_its_rejections() {
    let ledger = Ledger::new();
    let invalid_call = build_call_with(2, json!({"timestamp": 5}));
    ledger.write_file("logs/a.jsonl", to_json_lines([build_call(1), invalid_call]));
    ledger.run_command("import logs").expect_exit_code(1);
    ledger.append_to_file("logs/a.jsonl", &to_json_lines([build_call(3)]));
    ledger.rename_file("logs/a.jsonl", "logs/a.jsonl.1");
    ledger.write_file("logs/a.jsonl", to_json_lines([build_call(4)]));
    let output = ledger.run_command("import logs").expect_exit_code(1);
    assert_starts_with(&output.stdout, "2 accepted, 0 duplicate, 1 rejected");
    assert_contains(&output.stderr, "a.jsonl.1: line 2");
}
