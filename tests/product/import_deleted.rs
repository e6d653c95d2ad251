//! An import restores deleted calls only with `--force`.

use serde_json::{Value, json};

use crate::harness::{samples::*, *};

const DELETED_TEXT: &str = "the question of the deleted user";

/// A call of the user `kept`, and one of the user `deleted` in each form of identity.
fn build_log() -> String {
    let request = json!({"messages": [{"role": "user", "content": DELETED_TEXT}]});
    to_json_lines([
        build_call_with("kept", json!({"user": "kept", "app": null})),
        build_call_with("deleted", json!({"user": "deleted", "app": null, "request": request})),
        build_call_with("", json!({"user": "deleted", "app": null, "timestamp": null, "response": {"id": null}})),
    ])
}

fn import_and_delete(name: &str, content: impl AsRef<[u8]>) -> Ledger {
    let ledger = Ledger::new();
    ledger.write_file(&format!("logs/{name}"), content);
    assert_starts_with(&ledger.run_command("import logs").stdout, "3 accepted");
    ledger.run_checked("delete --user deleted --apply");
    ledger
}

#[track_caller]
fn assert_kept_calls(ledger: &Ledger, expected_count: u64) {
    assert_eq!(ledger.query_json("report --user deleted")["total"]["calls"], 0);
    assert_eq!(parse_usd(&ledger.get_total()["cost_usd"]), compute_call_cost(expected_count));
}

#[test]
fn a_retry_stores_the_rejected_lines_and_not_the_deleted_calls() {
    let local_call = build_call_with("local", json!({"timestamp": "2026-12-01T10:00:00"}));
    let ledger = import_and_delete("a.jsonl", format!("{}{local_call}\ninvalid\n", build_log()));
    for (flags, expected_count) in [("", 1), ("--app shop", 1), ("--tz Europe/Berlin --app mail", 2)] {
        let output = ledger.run_command(&format!("import logs {flags}")).expect_exit_code(1);
        assert_contains(&output.stderr, "line 5");
        assert_kept_calls(&ledger, expected_count);
    }
    ledger.write_file("logs/a.jsonl", format!("{}{local_call}\n{}\n", build_log(), build_call("corrected")));
    assert_contains(&ledger.run_checked("import logs --tz Europe/Berlin"), "2 skipped: a call that was deleted");
    assert_kept_calls(&ledger, 3);
}

#[test]
fn a_renamed_compressed_touched_or_grown_file_restores_nothing() {
    let ledger = import_and_delete("a.jsonl", build_log());
    ledger.rename_file("logs/a.jsonl", "logs/a.jsonl.1");
    ledger.run_checked("import logs");
    for _ in 0..2 {
        ledger.write_file("logs/a.jsonl.2.gz", compress_gzip(build_log()));
        ledger.run_checked("import logs");
        assert_kept_calls(&ledger, 1);
    }
    ledger.write_file("logs/a.jsonl.2.gz", compress_gzip(build_log() + &build_call("new").to_string()));
    ledger.run_checked("import logs");
    assert_kept_calls(&ledger, 2);
    ledger.run_checked("verify");
}

#[test]
fn keep_text_stores_no_text_of_a_deleted_call() {
    let ledger = import_and_delete("a.jsonl", build_log());
    ledger.run_checked("import logs --keep-text");
    assert_kept_calls(&ledger, 1);
    assert_eq!(ledger.database.query_rows("SELECT id FROM texts").len(), 0);
}

#[test]
fn a_remote_import_restores_deleted_calls_only_with_force() {
    let ledger = import_and_delete("a.jsonl", build_log());
    let server = ledger.start_server();
    let command = format!("import logs --server {}", server.url);
    ledger.run_checked(&command);
    assert_kept_calls(&ledger, 1);
    assert_starts_with(&ledger.run_checked(&format!("{command} --force")), "2 accepted");
    assert_starts_with(&ledger.run_checked(&format!("{command} --user ann")), "0 accepted, 3 duplicate");
}

#[test]
fn a_deleted_call_is_recognized_in_every_format() {
    let ledger = Ledger::new();
    ledger.import_log(build_exchange().to_string());
    ledger.run_checked("delete --from 2026-01-01 --to 2027-01-01 --apply");
    let partial_line =
        merge_json(build_transcript_line(), json!({"message": {"stop_reason": null, "usage": {"output_tokens": 2}}}));
    let records = build_samples().into_iter().map(|sample| sample.record).chain([partial_line]);
    ledger.write_file("copies.jsonl", to_json_lines(records));
    assert_starts_with(&ledger.run_checked("import copies.jsonl"), "0 accepted");
}

#[test]
fn a_new_call_that_reuses_the_id_of_a_deleted_call_is_stored() {
    let ledger = import_and_delete("a.jsonl", build_log());
    let overrides: [Value; _] =
        [json!({"timestamp": "2026-12-05T10:00:00Z"}), json!({"response": {"usage": {"output_tokens": 7}}})];
    ledger.write_file("logs/b.jsonl", to_json_lines(overrides.map(|fields| build_call_with("deleted", fields))));
    assert_starts_with(&ledger.run_checked("import logs"), "2 accepted");
}
