//! An error that a retry cannot resolve is never answered with 503, and loses no other record.

use std::thread;

use serde_json::json;
use tollbook::domain::limits::MAX_LABEL_BYTES;

use crate::harness::*;

fn refuse_user(database: &Database, user: &str) {
    database.execute_sql(&if database.is_postgres() {
        format!("ALTER TABLE calls ADD CHECK (end_user <> '{user}')")
    } else {
        format!("CREATE TRIGGER refuse BEFORE INSERT ON calls WHEN new.end_user = '{user}' BEGIN SELECT RAISE(ABORT, 'refused'); END")
    });
}

#[test]
fn a_record_that_the_database_refuses_is_rejected_alone() {
    const SENDER_COUNT: u64 = 12;
    let ledger = Ledger::new();
    let server = ledger.start_server();
    refuse_user(&ledger.database, "refused");
    let refused_line = to_json_lines([build_call_with("refused", json!({"user": "refused"}))]);
    let send_batches = |index: u64| {
        let has_refused_line = index.is_multiple_of(3);
        let middle = if has_refused_line { &refused_line } else { "" };
        let summary = server.ingest_log(build_batch(2 * index) + middle + &build_batch(2 * index + 1));
        assert_eq!(summary["accepted"], 2 * BATCH_SIZE);
        let lines: Vec<_> = as_array(&summary["rejected"]).iter().map(|rejection| rejection["line"].clone()).collect();
        assert_eq!(lines, if has_refused_line { vec![BATCH_SIZE + 1] } else { Vec::new() });
    };
    thread::scope(|scope| {
        for index in 0..SENDER_COUNT {
            scope.spawn(move || send_batches(index));
        }
    });
    let response = server.send_post("/api/v1/ingest", &refused_line).expect_status(400);
    assert_contains(&response.to_text(), "cannot store the record");
    assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), compute_call_cost(2 * SENDER_COUNT * BATCH_SIZE));
    server.wait_for_analysis();
    ledger.run_checked("verify");
}

#[test]
fn a_damaged_schema_is_answered_with_500() {
    let ledger = Ledger::new();
    let server = ledger.start_server();
    ledger.database.execute_sql("ALTER TABLE identities RENAME COLUMN call_id TO renamed");
    server.send_post("/api/v1/ingest", build_batch(0)).expect_status(500);
}

#[test]
fn the_longest_labels_fit_every_index() {
    // Random, because PostgreSQL compresses an index key.
    let mut rng = fastrand::Rng::with_seed(1);
    let mut generate_label = || (0..MAX_LABEL_BYTES).map(|_| rng.alphanumeric()).collect::<String>();
    let labels = json!({
        "app": generate_label(),
        "user": generate_label(),
        "conversation_id": generate_label(),
        "tags": {generate_label(): generate_label()},
    });
    let records = parse_json_lines(&generate_demo_day(1)).into_iter().map(|record| merge_json(record, labels.clone()));
    let (server, ledger) = serve_log(to_json_lines(records));
    assert!(!server.get_findings("").is_empty());
    ledger.run_checked("verify");
}
