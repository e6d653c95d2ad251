//! No acknowledged call is lost.

use std::{
    io::{Read, Write},
    process::Command,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread,
    time::Duration,
};

use crate::harness::*;

const SENDER_COUNT: usize = 3;

/// Posts new batches concurrently until `action` returns, and returns the indexes of those acknowledged.
fn run_under_load(server_url: &str, next_batch: &AtomicU64, action: impl FnOnce()) -> Vec<u64> {
    let is_done = AtomicBool::new(false);
    let ingest_url = format!("{server_url}/api/v1/ingest");
    let send_batches = || {
        let client = build_client();
        let mut acknowledged = Vec::new();
        while !is_done.load(Relaxed) {
            let batch_index = next_batch.fetch_add(1, Relaxed);
            let Ok(response) = client.post(&ingest_url).body(build_batch(batch_index)).send() else { break };
            if response.status().is_success() {
                acknowledged.push(batch_index);
            }
        }
        acknowledged
    };
    thread::scope(|scope| {
        let senders: Vec<_> = (0..SENDER_COUNT).map(|_| scope.spawn(send_batches)).collect();
        action();
        is_done.store(true, Relaxed);
        senders.into_iter().flat_map(|sender| sender.join().unwrap()).collect()
    })
}

fn wait_for_batches(next_batch: &AtomicU64, batch_count: u64) {
    let target_index = next_batch.load(Relaxed) + batch_count;
    wait_until("the batches are sent", || next_batch.load(Relaxed) > target_index);
}

#[test]
fn repeated_sigkill_keeps_each_acknowledged_call_exactly_once() {
    let ledger = Ledger::new();
    let next_batch = AtomicU64::new(0);
    let mut acknowledged = Vec::new();
    for round in 0..6 {
        let server = ledger.start_server();
        acknowledged.extend(run_under_load(&server.url.clone(), &next_batch, || {
            wait_for_batches(&next_batch, 6);
            thread::sleep(Duration::from_millis(round * 13));
            drop(server);
        }));
    }
    let server = ledger.start_server();
    assert_eq!(server.ingest_log(acknowledged.into_iter().map(build_batch).collect::<String>())["accepted"], 0);
    let sent_count = next_batch.load(Relaxed);
    server.ingest_log((0..sent_count).map(build_batch).collect::<String>());
    server.wait_for_analysis();
    assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), compute_call_cost(sent_count * BATCH_SIZE));
    assert!(server.get_calls("").iter().all(|call| call["cache"].is_object()));
    ledger.run_checked("verify");
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs prlimit"]
fn a_full_disk_returns_503_and_the_server_recovers() {
    let ledger = Ledger::with_sqlite();
    let command = ledger.build_shell_command("trap '' XFSZ; ulimit -S -f 600", "serve --listen 127.0.0.1:0");
    let server = Server::spawn(command);
    let mut responses = (0..5000).map(|index| (index, server.send_post("/api/v1/ingest", build_batch(index))));
    let (failed_index, response) = responses.find(|(_, response)| response.status != 200).unwrap();
    assert_eq!(response.expect_status(503).get_header("retry-after"), "2");

    let pid = server.get_pid().to_string();
    assert!(Command::new("prlimit").args(["--fsize=unlimited", "--pid", &pid]).status().unwrap().success());
    server.ingest_log(build_batch(failed_index));
    server.wait_for_analysis();
    assert_eq!(server.get_total("")["calls"], (failed_index + 1) * BATCH_SIZE);
    ledger.run_checked("verify");
}

#[test]
#[cfg(unix)]
fn sigterm_lets_an_in_flight_request_finish() {
    let ledger = Ledger::new();
    let mut server = ledger.start_server();
    let body = build_batch(0);
    let (body_start, body_rest) = body.split_at(9);
    let mut socket = server.open_socket();
    let head = format!("POST /api/v1/ingest HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", body.len());
    write!(socket, "{head}{body_start}").unwrap();
    wait_until("the body is in flight", || server.get_text("/metrics").contains("tollbook_in_flight_bytes 1024"));
    server.send_sigterm();
    wait_until("the server stops listening", || build_client().get(&server.url).send().is_err());

    socket.write_all(body_rest.as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    assert_starts_with(&response, "HTTP/1.1 200");
    assert!(server.wait_for_exit().success());
    assert_eq!(ledger.get_total()["calls"], BATCH_SIZE);
}

#[test]
fn import_and_backup_run_concurrently_with_a_busy_server() {
    const IMPORTED_BATCHES: u64 = 100;
    let ledger = Ledger::with_sqlite();
    let next_batch = AtomicU64::new(IMPORTED_BATCHES);
    let server = ledger.start_server();
    let acknowledged = run_under_load(&server.url, &next_batch, || {
        wait_for_batches(&next_batch, 6);
        ledger.import_log((0..IMPORTED_BATCHES).map(build_batch).collect::<String>());
        ledger.run_checked("backup copy.db");
    });
    let batch_count = next_batch.load(Relaxed);
    assert_eq!(acknowledged.len() as u64 + IMPORTED_BATCHES, batch_count);
    assert_eq!(server.get_total("")["calls"], batch_count * BATCH_SIZE);

    ledger.run_checked("verify --database copy.db");
    assert_starts_with(&ledger.run_checked("import log.jsonl --force --database copy.db"), "0 accepted");
    ledger.run_command("backup copy.db").expect_exit_code(3);
}

#[test]
fn a_newer_or_foreign_database_is_refused_and_not_modified() {
    for (statement, expected_error) in [
        ("INSERT INTO _sqlx_migrations VALUES (999, 'later', CURRENT_TIMESTAMP, 1, x'00', 0)", "newer Tollbook"),
        ("DROP TABLE _sqlx_migrations", "another program"),
    ] {
        let ledger = Ledger::with_sqlite();
        ledger.import_log(build_batch(0));
        ledger.database.execute_sql(statement);
        let bytes_before = ledger.database.read_file_bytes();
        assert_contains(&ledger.run_command("serve --listen 127.0.0.1:0").expect_exit_code(3).stderr, expected_error);
        assert!(ledger.database.read_file_bytes() == bytes_before, "the database was modified");
    }
}

#[test]
fn verify_detects_a_corrupted_rollup_and_rebuild_repairs_it() {
    let ledger = Ledger::new();
    ledger.import_log(build_batch(0));
    let expected_total = ledger.get_total();
    ledger.database.execute_sql("UPDATE spend_rollups SET input_tokens = input_tokens + 1");
    assert_ne!(ledger.get_total(), expected_total);
    ledger.run_command("verify").expect_exit_code(1);

    ledger.run_checked("rebuild");
    ledger.run_checked("verify");
    assert_eq!(ledger.get_total(), expected_total);
}
