//! What SIGHUP, SIGTERM and SIGKILL do to a process and to the usage that it holds.
#![cfg(target_os = "linux")]

use std::{
    convert::Infallible,
    fs,
    io::Read,
    thread,
    time::{Duration, Instant},
};

use axum::{body::Body, response::Response};
use futures_util::{StreamExt, stream};
use reqwest::Method;

use crate::harness::{samples::PROMPT_TEXT, *};

/// Docker's default between SIGTERM and SIGKILL.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

fn read_spool(ledger: &Ledger) -> String {
    list_spool_files(ledger).iter().map(|path| fs::read_to_string(path).unwrap_or_default()).collect()
}

#[test]
fn the_proxy_spools_its_queue_and_open_streams_within_the_stop_timeout() {
    for signal in ["HUP", "TERM"] {
        let upstream = MockServer::start(|request_index| {
            if request_index == 0 {
                return Response::new(build_call(0)["response"].to_string().into());
            }
            let first_event = to_event_stream(&build_stream_events("1")[..1]);
            Response::new(Body::from_stream(stream::iter([Ok::<_, Infallible>(first_event)]).chain(stream::pending())))
        });
        let ledger = Ledger::new();
        let gateway = MockGateway::start(503, usize::MAX);
        let arguments =
            format!("proxy --listen 127.0.0.1:0 --server {} --upstream {}", gateway.server.url, upstream.url);
        // Writing to standard error fails, as it does after a terminal has closed.
        let mut proxy = Server::spawn(ledger.build_shell_command("exec 2>/dev/full", &arguments));
        let body = build_api_request("Hi").to_string();
        proxy.send_post("/v1/messages", &body).expect_status(200);
        let mut open_stream = proxy.build_request(Method::POST, "/v1/messages").body(body).send().unwrap();
        open_stream.read_exact(&mut [0]).unwrap();

        let signaled_at = Instant::now();
        proxy.send_signal(signal);
        assert_eq!(proxy.wait_for_exit().code(), Some(0));
        assert!(signaled_at.elapsed() < STOP_TIMEOUT);
        assert_starts_with(&ledger.import_log(read_spool(&ledger)), "2 accepted, 0 duplicate");
        assert_eq!(parse_usd(&ledger.get_total()["cost_usd"]), compute_cost(&[(2000, "5"), (101, "25")]));
    }
}

#[test]
fn waiting_usage_survives_sigkill() {
    for flags in ["", "--queue-mib 0"] {
        let ledger = Ledger::new();
        let upstream = start_upstream();
        let gateway = MockGateway::start(503, usize::MAX);
        let proxy = start_proxy(&ledger, &gateway.server.url, &upstream, flags);
        for _ in 0..3 {
            proxy.send_post("/v1/messages", build_api_request(PROMPT_TEXT).to_string()).expect_status(200);
        }
        thread::sleep(Duration::from_secs(2));
        drop(proxy);
        assert!(!read_spool(&ledger).contains(PROMPT_TEXT));

        gateway.set_status(200);
        assert_eq!(stop_proxy(&mut start_proxy(&ledger, &gateway.server.url, &upstream, "")), 0);
        assert_starts_with(&ledger.import_log(gateway.get_log()), "3 accepted");
        assert_eq!(parse_usd(&ledger.get_total()["cost_usd"]), compute_call_cost(3));
    }
}

#[test]
fn after_an_outage_the_full_record_is_sent_and_its_backup_is_deleted() {
    let ledger = Ledger::new();
    let upstream = start_upstream();
    let gateway = MockGateway::start(503, usize::MAX);
    let mut proxy = start_proxy(&ledger, &gateway.server.url, &upstream, "");
    proxy.send_post("/v1/messages", build_api_request(PROMPT_TEXT).to_string()).expect_status(200);
    wait_until("the usage is in the spool", || !read_spool(&ledger).is_empty());
    gateway.set_status(200);
    wait_until("the spool is empty", || list_spool_files(&ledger).is_empty());
    assert_eq!(stop_proxy(&mut proxy), 0);
    assert_eq!(gateway.count_records(), 1);
    assert_contains(&gateway.get_log(), PROMPT_TEXT);
}

#[test]
fn sighup_stops_the_server_unless_it_was_ignored_at_start() {
    let ledger = Ledger::new();
    let mut server = ledger.start_server();
    server.send_signal("HUP");
    assert_eq!(server.wait_for_exit().code(), Some(0));

    let mut server = Server::spawn(ledger.build_shell_command("trap '' HUP", "serve --listen 127.0.0.1:0"));
    server.send_signal("HUP");
    thread::sleep(Duration::from_millis(500));
    server.get_json("/healthz");
    server.send_sigterm();
    assert_eq!(server.wait_for_exit().code(), Some(0));
}
