//! The proxy, between a client and a mock of the API.

use std::{convert::Infallible, io::Read};

use axum::{
    body::Body,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use reqwest::{Method, header::HeaderValue};
use serde_json::json;

use crate::harness::*;

const REQUEST_BODY: &str = r#"{ "model":"claude-opus-5",  "messages":[{"role":"user","content":"café"}] }"#;

#[test]
fn bodies_are_forwarded_unchanged_and_the_api_key_goes_only_upstream() {
    let compressed_response = compress_gzip(build_call(1)["response"].to_string());
    let upstream_body = compressed_response.clone();
    let upstream = MockServer::start(move |_| ([("content-encoding", "gzip")], upstream_body.clone()).into_response());
    let tollbook = MockServer::start(|_| json!({"accepted": 1}).to_string().into_response());
    let ledger = Ledger::new();
    let proxy = start_proxy(&ledger, &tollbook.url, &upstream, "");
    proxy.send_post("/v1/messages/count_tokens", REQUEST_BODY).expect_status(200);
    let request = proxy
        .build_request(Method::POST, "/v1/messages?beta=true")
        .header("x-api-key", "dummy-key")
        .header("x-tollbook-app", "shop")
        .header("x-tollbook-tag-team", "care")
        .body(REQUEST_BODY);
    assert_eq!(send_request(request).body, compressed_response);

    let forwarded = upstream.get_requests().remove(1);
    assert_eq!(forwarded.head.uri, "/v1/messages?beta=true");
    assert_eq!(forwarded.body, REQUEST_BODY);
    assert_eq!(forwarded.head.headers["x-api-key"], "dummy-key");
    assert!(!forwarded.head.headers.contains_key("x-tollbook-app"));

    wait_until("the call is uploaded", || !tollbook.get_requests().is_empty());
    let uploaded_log = zstd::decode_all(&tollbook.get_requests()[0].body[..]).unwrap();
    assert!(!contains_text(&uploaded_log, "dummy-key"));
    assert!(!proxy.read_log().contains("dummy-key"));
    assert_starts_with(&ledger.import_log(uploaded_log), "1 accepted, 0 duplicate, 0 rejected");
    let report = ledger.query_json("report --app shop --tag team=care");
    assert_eq!(parse_usd(&report["total"]["cost_usd"]), compute_call_cost(1));
}

#[test]
fn a_stream_is_forwarded_unbuffered_and_recorded_after_a_disconnect() {
    let first_event = to_event_stream(&build_stream_events("1")[..1]);
    let upstream_chunk = first_event.clone();
    let upstream = MockServer::start(move |_| {
        let endless_stream = stream::iter([Ok::<_, Infallible>(upstream_chunk.clone())]).chain(stream::pending());
        Response::new(Body::from_stream(endless_stream))
    });
    let ledger = Ledger::new();
    let server = ledger.start_server();
    let proxy = start_proxy(&ledger, &server.url, &upstream, "");

    let mut response = proxy.build_request(Method::POST, "/v1/messages").body(REQUEST_BODY).send().unwrap();
    let mut received = vec![0; first_event.len()];
    response.read_exact(&mut received).unwrap();
    assert_eq!(received, first_event.as_bytes());
    drop(response);
    wait_until("the call is stored", || server.get_total("")["incomplete_calls"] == 1);
    assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), compute_cost(&[(1000, "5"), (1, "25")]));
}

#[test]
fn while_the_server_is_unavailable_calls_are_forwarded_and_a_full_queue_drops_only_bodies() {
    let upstream = start_upstream();
    let tollbook = MockServer::start(|_| StatusCode::SERVICE_UNAVAILABLE.into_response());
    let ledger = Ledger::with_sqlite();
    let proxy = start_proxy(&ledger, &tollbook.url, &upstream, "--queue-mib 1");
    for _ in 0..5 {
        proxy.send_post("/v1/messages", REQUEST_BODY.replace("café", &"x".repeat(300_000))).expect_status(200);
    }
    wait_until("the upload is retried", || tollbook.get_requests().len() > 1);
    let status = proxy.get_json("/_tollbook/status");
    assert_eq!(status["queued"], 5);
    assert_eq!(status["without_bodies"], 2);
    assert_eq!(status["dropped"], 0);
    assert_contains(&proxy.read_log(), "the queue is full");
}

#[test]
fn headers_that_connection_names_are_not_forwarded() {
    let upstream = MockServer::start(|_| {
        [("connection", "X-Upstream-Hop"), ("x-upstream-hop", "1"), ("x-upstream-kept", "1")].into_response()
    });
    let ledger = Ledger::with_sqlite();
    let proxy = start_proxy(&ledger, &upstream.url, &upstream, "");
    let mut request = proxy.build_request(Method::GET, "/v1/models");
    for (name, value) in [("connection", "keep-alive, X-First"), ("connection", "x-second")] {
        request = request.header(name, value);
    }
    let response = send_request(request.header("x-first", "1").header("x-second", "1").header("x-kept", "1"));
    assert_eq!(response.get_header("x-upstream-hop"), "");
    assert_eq!(response.get_header("x-upstream-kept"), "1");
    let forwarded = upstream.get_requests().remove(0).head.headers;
    assert!(!forwarded.contains_key("x-first") && !forwarded.contains_key("x-second"));
    assert!(forwarded.contains_key("x-kept"));
}

#[test]
fn a_label_is_decoded_as_utf8_or_else_as_latin1() {
    let ledger = Ledger::new();
    let upstream = start_upstream();
    let server = ledger.start_server();
    let mut proxy = start_proxy(&ledger, &server.url, &upstream, "");
    for label in ["José".as_bytes(), b"Jos\xe9"] {
        let request = proxy.build_request(Method::POST, "/v1/messages").body(REQUEST_BODY);
        send_request(request.header("x-tollbook-user", HeaderValue::from_bytes(label).unwrap())).expect_status(200);
    }
    stop_proxy(&mut proxy);
    assert_eq!(server.get_total("user=Jos%C3%A9")["calls"], 2);
}

#[test]
fn the_instructions_for_the_proxy_enable_tool_search() {
    const SETTING: &str = "ENABLE_TOOL_SEARCH=true";
    let ledger = Ledger::new();
    let server = ledger.start_server();
    assert_contains(&server.get_text("/setup"), SETTING);
    assert_contains(&ledger.run_checked("proxy --help"), SETTING);

    let output_path = ledger.write_file("output.txt", "");
    let mut command = build_proxy_command(&ledger, &server.url, &server.url, "");
    let mut process = command.stdout(std::fs::File::create(output_path).unwrap()).spawn().unwrap();
    wait_until("the proxy has started", || !ledger.read_file("output.txt").is_empty());
    process.kill().unwrap();
    process.wait().unwrap();
    assert_contains(&ledger.read_file("output.txt"), SETTING);
}
