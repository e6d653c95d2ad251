//! A server on PostgreSQL survives a restore and a silent connection, and refuses an unsuitable database.

use std::{process::Command, thread, time::Duration};

use serde_json::json;

use crate::harness::{samples::*, snapshot::*, tcp_relay::TcpRelay, *};

#[test]
#[ignore = "needs PostgreSQL, pg_dump and pg_restore"]
fn calls_stored_after_a_restore_are_complete() {
    let ledger = Ledger::with_postgres();
    let server = ledger.start_server_with_flags("--keep-text");
    let run_client = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.args(["--dbname", &ledger.database.location]).args(arguments).current_dir(&ledger.directory);
        assert!(command.status().unwrap().success());
    };
    run_client("pg_dump", &["--format=custom", "--file=empty.dump"]);
    let log = to_json_lines(generate_mixed_records(3)) + &build_exchange().to_string();
    server.ingest_log(&log);
    let expected = take_snapshot(&server);
    let expected_texts = ledger.database.dump_tables().remove("texts");

    run_client("pg_restore", &["--clean", "empty.dump"]);
    assert_eq!(server.get_total("")["calls"], 0);
    server.ingest_log(&log);
    assert_snapshot_eq(&take_snapshot(&ledger.start_server()), &expected);
    assert!(ledger.database.dump_tables().remove("texts") == expected_texts, "the kept texts differ");
    ledger.run_checked("verify");
    ledger.run_checked("rebuild");
}

fn check_recovery_from_silence(trigger_text: &'static str) {
    let ledger = Ledger::with_postgres();
    let relay = TcpRelay::start(&ledger.database);
    let server = ledger.start_server_with_flags(&format!("--database {}", relay.url));
    relay.silence_connection_at(trigger_text);
    server.send_post("/api/v1/ingest", build_batch(0)).expect_status(503);
    assert!(relay.has_silent_connection());
    assert_eq!(server.ingest_log(build_batch(0))["accepted"], BATCH_SIZE);
    server.wait_for_analysis();
    ledger.run_checked("verify");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn ingest_recovers_from_a_connection_that_goes_silent_in_a_write() {
    thread::scope(|scope| {
        for trigger_text in ["READ COMMITTED", "INSERT INTO iterations", "COMMIT\0"] {
            scope.spawn(move || check_recovery_from_silence(trigger_text));
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_database_releases_the_lock_of_a_server_that_disappeared() {
    let ledger = Ledger::with_postgres();
    let relay = TcpRelay::start(&ledger.database);
    ledger.write_file("lost.jsonl", build_batch(0));
    relay.silence_connection_at("INSERT INTO iterations");
    let mut process = ledger.build_command(&format!("import lost.jsonl --database {}", relay.url)).spawn().unwrap();
    wait_until("the connection is silent", || relay.has_silent_connection());
    process.kill().unwrap();
    process.wait().unwrap();
    assert_starts_with(&ledger.import_log(build_batch(0)), "20 accepted");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_long_statement_and_the_writer_that_waits_for_it_succeed() {
    let ledger = Ledger::with_postgres();
    let server = ledger.start_server();
    server.ingest_log(build_batch(0));
    server.wait_for_analysis();
    // Longer than the server's idle timeout, and than three probes of the client.
    ledger.database.execute_sql(
        "CREATE SEQUENCE executions; \
         CREATE FUNCTION sleep_once() RETURNS trigger LANGUAGE plpgsql AS \
         'BEGIN IF nextval(''executions'') = 1 THEN PERFORM pg_sleep(35); END IF; RETURN NULL; END'; \
         CREATE TRIGGER slow BEFORE DELETE ON analyses EXECUTE FUNCTION sleep_once()",
    );
    thread::scope(|scope| {
        scope.spawn(|| ledger.run_checked("rebuild"));
        thread::sleep(Duration::from_secs(3));
        assert_eq!(server.ingest_log(build_batch(1))["accepted"], BATCH_SIZE);
    });
    assert_eq!(server.get_total("")["calls"], json!(2 * BATCH_SIZE));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_latin1_database_is_refused_at_start_and_not_modified() {
    let database = Database::create_on_postgres_with("ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0");
    let ledger = Ledger { database, ..Ledger::with_sqlite() };
    let output = ledger.run_command("serve --listen 127.0.0.1:0").expect_exit_code(3);
    assert_contains(&output.stderr, "encoding is LATIN1");
    assert!(ledger.database.dump_tables().is_empty());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn ingest_and_the_health_check_recover_from_a_read_only_database() {
    let ledger = Ledger::with_postgres();
    let server = ledger.start_server();
    let admin = Database::get_postgres_admin();
    let url: reqwest::Url = ledger.database.location.parse().unwrap();
    let name = url.path().trim_prefix('/');
    for batch_index in 0..2 {
        admin.execute_sql(&format!("ALTER DATABASE {name} SET default_transaction_read_only = on"));
        admin.execute_sql(&format!(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
        ));
        for _ in 0..4 {
            let response = server.send_post("/api/v1/ingest", build_batch(batch_index)).expect_status(503);
            assert_contains(&response.to_text(), "read-only");
        }
        server.send_get("/healthz").expect_status(503);
        admin.execute_sql(&format!("ALTER DATABASE {name} RESET default_transaction_read_only"));
        // The health check also recovers without a write.
        if batch_index == 0 {
            server.get_json("/healthz");
        }
        assert_eq!(server.ingest_log(build_batch(batch_index))["accepted"], BATCH_SIZE);
        server.wait_for_analysis();
    }
}
