//! Exports and heavy pages delay only requests of their own kind.

use std::{
    io::Write,
    net::TcpStream,
    time::{Duration, Instant},
};

use crate::harness::*;

/// More than the server has connections, and enough to outlast the test.
const REQUEST_COUNT: usize = 60;
const MAX_LATENCY: Duration = Duration::from_secs(4);

/// Sends requests whose responses are never read.
fn send_unread_requests(server: &Server, key: &str, path: &str) -> Vec<TcpStream> {
    let send_one = |_| {
        let mut socket = server.open_socket();
        write!(socket, "GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n\r\n").unwrap();
        socket.set_nonblocking(true).unwrap();
        socket
    };
    (0..REQUEST_COUNT).map(send_one).collect()
}

#[track_caller]
fn assert_fast(description: &str, send: impl FnOnce() -> HttpResponse) {
    let start = Instant::now();
    send().expect_status(200);
    assert!(start.elapsed() < MAX_LATENCY, "{description} took {:?}", start.elapsed());
}

#[test]
fn exports_and_simulations_block_neither_ingest_nor_health_checks_nor_pages() {
    const BATCH_COUNT: u64 = 500;
    let ledger = Ledger::new();
    ledger.import_log((0..BATCH_COUNT).map(build_batch).collect::<String>());
    let key = ledger.create_key("admin");
    let server = ledger.start_server().with_key(&key);
    let exports = send_unread_requests(&server, &key, "/api/v1/report?format=xlsx&detail=call");
    let _simulations = send_unread_requests(&server, &key, "/whatif?period=all");

    for index in 0..3 {
        assert_fast("/healthz", || server.send_get("/healthz"));
        assert_fast("ingest", || server.send_post("/api/v1/ingest", build_batch(BATCH_COUNT + index)));
        assert_fast("a page", || server.send_get("/calls?period=all"));
        assert_fast("a total", || server.send_get("/api/v1/report"));
    }
    server.wait_for_analysis();
    assert!(exports.iter().any(|socket| socket.peek(&mut [0]).is_err()), "the exports ended before the checks");
}
