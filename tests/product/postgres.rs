//! Behavior specific to PostgreSQL. The other tests run on it when `TOLLBOOK_TEST_POSTGRES` is set.

use std::{thread, time::Duration};

use axum::response::IntoResponse;
use reqwest::Method;

use crate::harness::{snapshot::*, webhook::*, *};

fn shuffle_records(records: &[String], seed: u64) -> Vec<String> {
    let mut shuffled = records.to_vec();
    fastrand::Rng::with_seed(seed).shuffle(&mut shuffled);
    shuffled
}

#[test]
#[ignore = "needs PostgreSQL"]
fn two_servers_of_which_one_is_killed_match_one_server_on_sqlite() {
    let records = generate_mixed_records(11);
    let reference_ledger = Ledger::with_sqlite();
    reference_ledger.import_log(to_json_lines(&records));

    let shared_ledger = Ledger::with_postgres();
    let surviving_server = shared_ledger.start_server();
    let killed_server = shared_ledger.start_server();
    let killed_server_records = shuffle_records(&records, 2);
    let (acknowledged, in_flight) = killed_server_records.split_at(records.len() / 2);
    // These 50 records reach only the server that is killed.
    let mut surviving_server_records = shuffle_records(&records, 1);
    surviving_server_records.retain(|record| !acknowledged[..50].contains(record));
    thread::scope(|scope| {
        scope.spawn(|| {
            for batch in surviving_server_records.chunks(12) {
                surviving_server.ingest_log(to_json_lines(batch));
            }
        });
        for batch in acknowledged.chunks(9) {
            killed_server.ingest_log(to_json_lines(batch));
        }
        let last_request = killed_server.build_request(Method::POST, "/api/v1/ingest").body(to_json_lines(in_flight));
        scope.spawn(|| last_request.send());
        thread::sleep(Duration::from_millis(60));
        drop(killed_server);
    });
    assert_snapshot_eq(&take_snapshot(&surviving_server), &take_snapshot(&reference_ledger.start_server()));
    shared_ledger.run_checked("verify");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_alert_fires_once_with_two_servers() {
    let webhook = MockServer::start(|_| ().into_response());
    let ledger = Ledger::with_postgres();
    configure_alerts(&ledger, &webhook);
    let servers = [ledger.start_server(), ledger.start_server()];
    flush_alerts(&servers[0], &webhook, "claude-next");
    flush_alerts(&servers[1], &webhook, "claude-later");
    assert_eq!(get_alert_texts(&webhook).len(), 2);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_copy_equals_its_source() {
    let source = Ledger::with_sqlite();
    let target = Ledger::with_postgres();
    source.import_log(to_json_lines(generate_mixed_records(12)));
    let copy_command = format!("copy {}", target.database.location);
    source.run_checked(&copy_command);
    assert_snapshot_eq(&take_snapshot(&target.start_server()), &take_snapshot(&source.start_server()));
    assert_contains(&source.run_command(&copy_command).stderr, "already holds calls");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_unreachable_database_returns_503_and_the_server_recovers() {
    let ledger = Ledger::with_postgres();
    let server = ledger.start_server();
    let name = ledger.database.location.rsplit('/').next().unwrap();
    let admin = Database::get_postgres_admin();
    server.ingest_log(build_batch(0));
    admin.execute_sql(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false"));
    admin
        .execute_sql(&format!("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"));
    assert_eq!(server.send_post("/api/v1/ingest", build_batch(1)).expect_status(503).get_header("retry-after"), "2");
    server.send_get("/healthz").expect_status(503);

    admin.execute_sql(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS true"));
    assert_eq!(server.ingest_log(build_batch(0) + &build_batch(1))["accepted"], BATCH_SIZE);
    server.wait_for_analysis();
}
