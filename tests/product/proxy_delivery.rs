//! No call is lost between the proxy or `import --server` and the server.

use std::{
    convert::Infallible,
    io::{Read, Write},
    net::TcpListener,
    thread,
};

use axum::{
    body::Body,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde_json::json;

use crate::harness::*;

#[test]
fn after_a_413_the_batch_is_split_and_only_the_oversized_call_loses_its_bodies() {
    let ledger = Ledger::new();
    let upstream = start_upstream();
    let gateway = MockGateway::start(200, 50_000);
    let mut proxy = start_proxy(&ledger, &gateway.server.url, &upstream, "");
    for length in [30_000, 30_000, 200_000, 30_000, 30_000, 30_000] {
        proxy.send_post("/v1/messages", build_api_request(&generate_text(length)).to_string()).expect_status(200);
    }
    assert_eq!(stop_proxy(&mut proxy), 0);
    let records = parse_json_lines(&gateway.get_log());
    let has_bodies: Vec<_> = records.iter().map(|record| record["request"].is_string()).collect();
    assert_eq!(has_bodies, [true, true, false, true, true, true]);
    ledger.import_log(gateway.get_log());
    assert_eq!(parse_usd(&ledger.get_total()["cost_usd"]), compute_call_cost(6));
}

#[test]
fn every_error_status_is_retried() {
    for status in [307, 400, 401, 404, 405, 413, 422, 500, 502] {
        let ledger = Ledger::with_sqlite();
        let upstream = start_upstream();
        let gateway = MockGateway::start(status, usize::MAX);
        let proxy = start_proxy(&ledger, &gateway.server.url, &upstream, "");
        proxy.send_post("/v1/messages", build_api_request("Hi").to_string()).expect_status(200);
        wait_until("the upload is retried", || gateway.server.get_requests().len() > 1);
        gateway.set_status(200);
        wait_until("the call is acknowledged", || gateway.count_records() == 1);
    }
}

#[test]
fn import_splits_after_a_413_and_sends_only_the_usage_of_an_oversized_call() {
    let ledger = Ledger::new();
    let gateway = MockGateway::start(200, 10_000);
    let build_record = |index: usize| {
        let message_count = if index == 6 { 2000 } else { 200 };
        let messages = (0..message_count).map(|turn| json!({"role": "user", "content": format!("{index} {turn}")}));
        build_call_with(index, json!({"request": {"messages": Vec::from_iter(messages)}}))
    };
    ledger.write_file("calls.jsonl", to_json_lines((0..10).map(build_record)));
    let output = ledger.run_command(&format!("import calls.jsonl --server {}", gateway.server.url)).expect_exit_code(0);
    assert_contains(&output.stderr, "calls.jsonl: line 7: warning: the server or a gateway answered 413");
    ledger.import_log(gateway.get_log());
    assert_eq!(parse_usd(&ledger.get_total()["cost_usd"]), compute_call_cost(10));
}

#[test]
fn a_413_is_recognized_when_the_gateway_closes_without_reading_the_body() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for (index, mut socket) in listener.incoming().flatten().enumerate() {
            _ = socket.read(&mut [0; 4096]);
            // The first request is empty, and asks for the database's id.
            if index == 0 {
                _ = socket
                    .write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 14\r\n\r\n{\"accepted\":0}");
                _ = socket.read_to_end(&mut Vec::new());
                continue;
            }
            _ = socket.write_all(b"HTTP/1.1 413 Content Too Large\r\nContent-Length: 0\r\n\r\n");
        }
    });
    let ledger = Ledger::with_sqlite();
    let record = build_call_with(1, json!({"request": build_api_request(&generate_text(10_000_000))}));
    ledger.write_file("calls.jsonl", record.to_string());
    let output = ledger.run_command(&format!("import calls.jsonl --keep-text --server {url}")).expect_exit_code(3);
    assert_contains(&output.stderr, "the request is too large");
}

#[test]
fn a_stream_that_is_open_at_shutdown_is_recorded() {
    let first_event = to_event_stream(&build_stream_events("1")[..1]);
    let upstream_chunk = first_event.clone();
    let upstream = MockServer::start(move |_| {
        let endless_stream = stream::iter([Ok::<_, Infallible>(upstream_chunk.clone())]).chain(stream::pending());
        Response::new(Body::from_stream(endless_stream))
    });
    let ledger = Ledger::new();
    let server = ledger.start_server();
    let mut proxy = start_proxy(&ledger, &server.url, &upstream, "");
    let request = proxy.build_request(Method::POST, "/v1/messages").body(build_api_request("Hi").to_string());
    let mut response = request.send().unwrap();
    response.read_exact(&mut vec![0; first_event.len()]).unwrap();

    assert_eq!(stop_proxy(&mut proxy), 0);
    let total = server.get_total("");
    assert_eq!(total["incomplete_calls"], 1);
    assert_eq!(parse_usd(&total["cost_usd"]), compute_cost(&[(1000, "5"), (1, "25")]));
}

#[test]
fn identical_parallel_requests_that_fail_without_an_id_each_count_once() {
    const CALL_COUNT: usize = 20;
    let ledger = Ledger::new();
    let upstream = MockServer::start(|_| (StatusCode::GATEWAY_TIMEOUT, "timeout").into_response());
    let gateway = MockGateway::start(200, usize::MAX);
    let mut proxy = start_proxy(&ledger, &gateway.server.url, &upstream, "");
    thread::scope(|scope| {
        for _ in 0..CALL_COUNT {
            scope.spawn(|| proxy.send_post("/v1/messages", build_api_request("Hi").to_string()).expect_status(504));
        }
    });
    stop_proxy(&mut proxy);
    assert_starts_with(&ledger.import_log(gateway.get_log().repeat(2)), "20 accepted, 20 duplicate");
}

#[test]
fn a_call_with_an_id_from_the_api_gets_no_other() {
    let ledger = Ledger::new();
    let upstream = start_upstream();
    let server = ledger.start_server();
    let mut proxy = start_proxy(&ledger, &server.url, &upstream, "");
    proxy.send_post("/v1/messages", build_api_request("Hi").to_string()).expect_status(200);
    stop_proxy(&mut proxy);
    assert_eq!(server.get_calls("")[0]["request_id"], json!(null));
}

#[test]
fn the_exit_code_is_1_after_the_server_rejected_a_record() {
    let ledger = Ledger::new();
    let upstream = MockServer::start(|_| "{}".into_response());
    let server = ledger.start_server();
    let mut proxy = start_proxy(&ledger, &server.url, &upstream, "");
    proxy.send_post("/v1/messages", build_api_request("Hi").to_string()).expect_status(200);
    assert_eq!(stop_proxy(&mut proxy), 1);
}

#[test]
fn the_demo_refuses_logs_on_every_route_and_the_proxy_keeps_them() {
    let ledger = Ledger::new();
    let demo = ledger.start_server_with_flags("--demo");
    for path in ["/api/v1/ingest", "/v1/traces", "/v1/logs", "/v1/metrics"] {
        let response = demo.send_post(path, build_call(1).to_string()).expect_status(503);
        assert_contains(&response.to_text(), "--demo");
    }
    assert_eq!(demo.get_total("app=shop")["calls"], 0);
    assert_ne!(demo.get_total("")["calls"], 0);
    assert_contains(&demo.get_text("/setup"), "The demo takes no logs");

    let upstream = start_upstream();
    let proxy = start_proxy(&ledger, &demo.url, &upstream, "");
    proxy.send_post("/v1/messages", build_api_request("Hi").to_string()).expect_status(200);
    wait_until("the proxy logs the refusal", || proxy.read_log().contains("--demo"));
    assert_eq!(proxy.get_json("/_tollbook/status")["queued"], 1);
}
