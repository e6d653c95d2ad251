//! A deletion removes what its preview lists, and leaves no trace of it.

use std::process::Stdio;

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{samples::*, *};

/// Is part of the user's name, labels and text.
const MARKER: &str = "erasable";
const DELETE_COMMAND: &str = "delete --user erasable-user --apply";
const KEPT_TEXT: &str = "the text of another user";

fn build_marked_call(index: i64) -> Value {
    let messages: Vec<_> = (0..1 + index % 20)
        .map(|turn| json!({"role": "user", "content": format!("{MARKER} {index} {turn}")}))
        .collect();
    build_call_with(
        index,
        json!({
            "timestamp": START_SECOND + index,
            "app": format!("{MARKER}-app"),
            "user": format!("{MARKER}-user"),
            "conversation_id": format!("{MARKER}-{}", index / 10),
            "tags": {"owner": MARKER},
            "request": {"model": "claude-opus-5", "system": "shared instructions", "messages": messages},
        }),
    )
}

fn import_with_text(ledger: &Ledger, records: impl IntoIterator<Item = Value>) {
    ledger.write_file("log.jsonl", to_json_lines(records));
    ledger.run_checked("import log.jsonl --keep-text --force");
}

fn create_ledger(ledger: Ledger, marked_call_count: i64) -> Ledger {
    let request = json!({"system": "shared instructions", "messages": [{"role": "user", "content": KEPT_TEXT}]});
    let kept_call = build_call_with("kept", json!({"user": "other", "request": request}));
    import_with_text(&ledger, (0..marked_call_count).map(build_marked_call).chain([kept_call]));
    ledger
}

fn list_tables_with_text(database: &Database, text: &str) -> Vec<String> {
    let hex_text = to_hex(text.as_bytes());
    let mut tables = database.dump_tables();
    tables.retain(|_, rows| {
        rows.iter().flatten().flatten().any(|value| value.contains(text) || value.contains(&hex_text))
    });
    tables.into_keys().collect()
}

#[track_caller]
fn assert_erased(ledger: &Ledger) {
    // First, because closing a connection can checkpoint the write-ahead log.
    assert!(!contains_text(&ledger.database.read_file_bytes(), MARKER), "the SQLite file contains `{MARKER}`");
    assert_eq!(list_tables_with_text(&ledger.database, MARKER), [""; 0]);
    for text in [KEPT_TEXT, "shared instructions"] {
        assert_eq!(list_tables_with_text(&ledger.database, text), ["texts"]);
    }
    ledger.run_checked("verify");
}

/// Makes a deletion fail after it has deleted the calls.
fn interrupt_deletion(ledger: &Ledger) {
    ledger.database.execute_sql("ALTER TABLE texts RENAME TO hidden_texts");
    ledger.run_command(DELETE_COMMAND).expect_exit_code(3);
    ledger.database.execute_sql("ALTER TABLE hidden_texts RENAME TO texts");
}

#[test]
fn a_deletion_that_matches_no_call_completes_an_interrupted_one() {
    let ledger = create_ledger(Ledger::new(), 40);
    interrupt_deletion(&ledger);
    assert_starts_with(&ledger.run_checked(DELETE_COMMAND), "Deleted 0 calls");
    assert_erased(&ledger);
}

#[test]
fn an_http_deletion_completes_an_interrupted_one() {
    let ledger = create_ledger(Ledger::new(), 40);
    interrupt_deletion(&ledger);
    let server = ledger.start_server();
    let response = send_request(server.build_request(Method::DELETE, "/api/v1/calls?user=erasable-user"));
    assert_eq!(response.expect_status(200).to_json()["calls"], 0);
    assert_erased(&ledger);
}

#[test]
fn a_deletion_can_be_killed_and_run_again() {
    const CALL_COUNT: i64 = 4500;
    let ledger = create_ledger(Ledger::new(), CALL_COUNT);
    let count_calls = || ledger.database.query_rows("SELECT count(*) FROM calls");
    let initial_count = count_calls();
    let mut process = ledger.build_command(DELETE_COMMAND).stdout(Stdio::null()).spawn().unwrap();
    wait_until("some calls are deleted", || count_calls() != initial_count);
    process.kill().unwrap();
    process.wait().unwrap();
    ledger.run_checked(DELETE_COMMAND);
    assert_erased(&ledger);
}

#[test]
fn the_text_and_labels_of_a_merged_copy_are_deleted() {
    let ledger = create_ledger(Ledger::new(), 0);
    // Each format quotes the prompt differently, and the merged call keeps one of them.
    for Sample { format, record } in build_samples() {
        ledger.write_file("log.jsonl", record.to_string().replace(PROMPT_TEXT, &format!("{MARKER} in {format}")));
        ledger
            .run_checked(&format!("import log.jsonl --keep-text --force --user {MARKER}-user --tag {format}={MARKER}"));
    }
    assert_starts_with(&ledger.run_checked(DELETE_COMMAND), "Deleted 1 call ");
    assert_erased(&ledger);
}

#[test]
fn transcript_inputs_are_deleted_with_or_without_a_response() {
    let ledger = create_ledger(Ledger::new(), 0);
    let build_input = |session: &str| {
        let message = json!({"role": "user", "content": MARKER});
        json!({"type": "user", "uuid": session, "sessionId": session, "timestamp": "2026-12-01T09:59:00Z", "message": message})
    };
    let response = merge_json(build_transcript_line(), json!({"sessionId": "erasable-1"}));
    ledger.write_file("session.jsonl", to_json_lines([build_input("erasable-1"), response, build_input("erasable-2")]));
    ledger.run_checked("import session.jsonl --user erasable-user --keep-text");
    assert_eq!(ledger.database.dump_tables()["transcript_inputs"].len(), 2);
    ledger.run_checked(DELETE_COMMAND);
    assert_erased(&ledger);
}

#[test]
fn a_large_sqlite_file_keeps_no_fragment() {
    let ledger = create_ledger(Ledger::with_sqlite(), 40);
    // The dropped table leaves copies in free space, as page splits do.
    ledger.database.execute_sql(
        "PRAGMA secure_delete = off; CREATE TABLE padding AS SELECT zeroblob(270000000); \
         CREATE TABLE fragments AS SELECT a.body FROM texts a, texts b; DROP TABLE fragments",
    );
    let server = ledger.start_server();
    ledger.run_checked(DELETE_COMMAND);
    assert!(!contains_text(&ledger.database.read_file_bytes(), MARKER));
    assert_eq!(server.ingest_log(build_batch(100))["accepted"], BATCH_SIZE);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_keeps_no_dead_rows() {
    let ledger = create_ledger(Ledger::with_postgres(), 40);
    ledger.database.execute_sql("CREATE EXTENSION pgstattuple");
    ledger.run_checked(DELETE_COMMAND);
    let query =
        "SELECT name FROM unnest(ARRAY['texts', 'calls', 'tags']) name, pgstattuple(name) WHERE dead_tuple_count > 0";
    assert!(ledger.database.query_rows(query).is_empty());
}

#[test]
fn the_preview_counts_the_whole_call_of_an_advisor_model() {
    let ledger = Ledger::new();
    let iterations = json!([
        {"type": "message", "input_tokens": 1_000_000, "output_tokens": 0},
        {"type": "advisor_message", "model": "claude-opus-5", "input_tokens": 1_000_000, "output_tokens": 0},
    ]);
    let usage = json!({"input_tokens": 1_000_000, "output_tokens": 0, "iterations": iterations});
    let advised_call = build_call_with("advised", json!({"response": {"model": "claude-sonnet-4-6", "usage": usage}}));
    ledger.import_log(to_json_lines([advised_call, build_call_on_model("other", "claude-sonnet-4-6")]));
    let command = "delete --to 2027-01-01 --model claude-opus-5";
    // A million input tokens at $3 and a million at $5.
    assert_starts_with(&ledger.run_checked(command), "This would delete 1 call that cost $8.00.");
    assert_starts_with(&ledger.run_checked(&format!("{command} --apply")), "Deleted 1 call that cost $8.00.");
    assert_eq!(ledger.get_total()["calls"], 1);
}
