//! The proxy keeps the usage of every call when its queue is full and when it exits.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use axum::{http::StatusCode, response::IntoResponse};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{
    samples::{CREDENTIAL, PROMPT_TEXT, build_request_body, build_response_body, compute_sample_cost},
    *,
};

fn get_mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

/// Returns the calls that a server stores when `exchanges` pass through a proxy with gzipped responses.
fn record_through_proxy(exchanges: &[Value], flags: &str) -> Vec<Value> {
    let upstream_exchanges = exchanges.to_vec();
    let upstream = MockServer::start(move |request_index| {
        let exchange = &upstream_exchanges[request_index];
        let body = match &exchange["response"] {
            Value::String(text) => text.clone(),
            Value::Array(events) => to_event_stream(events),
            message => message.to_string(),
        };
        let status = StatusCode::from_u16(exchange["status"].as_u64().unwrap_or(200) as u16).unwrap();
        (status, [("content-encoding", "gzip")], compress_gzip(body)).into_response()
    });
    let ledger = Ledger::new();
    let server = ledger.start_server();
    let mut proxy = start_proxy(&ledger, &server.url, &upstream, flags);
    for (index, exchange) in exchanges.iter().enumerate() {
        let request = proxy.build_request(Method::POST, "/v1/messages").header("x-tollbook-app", format!("{index:03}"));
        send_request(request.body(exchange["request"].to_string()));
    }
    assert_eq!(stop_proxy(&mut proxy), 0, "{}", proxy.read_log());
    let mut calls = server.get_calls("");
    calls.sort_by_key(|call| as_str(&call["app"]).to_owned());
    calls
}

#[test]
fn a_call_has_the_same_price_without_its_bodies() {
    let mut exchanges = parse_json_lines(BILLING_CASES);
    let build_exchange = |id: &str, response: Value| json!({"request": build_api_request("Hi"), "response": merge_json(build_call(id)["response"].take(), response)});
    let refusal =
        json!({"stop_reason": "refusal", "stop_details": {"category": "cyber"}, "usage": {"output_tokens": 0}});
    let fallback = json!({
        "content": [{"type": "fallback", "to": {"model": "claude-opus-5"}, "trigger": {"category": "bio"}}],
        "usage": {"iterations": [
            {"type": "message", "model": "claude-sonnet-5", "input_tokens": 1000, "output_tokens": 0},
            {"type": "fallback_message", "model": "claude-opus-5", "input_tokens": 1000, "output_tokens": 100},
        ]},
    });
    let [start, delta, stop] = build_stream_events("search");
    let search_usage = json!({"usage": {"input_tokens": 9000, "server_tool_use": {"web_search_requests": 2}}});
    exchanges.extend([
        build_exchange("refusal", refusal),
        build_exchange("fallback", fallback),
        build_exchange("terms", json!({"usage": {"speed": "fast", "inference_geo": "us"}})),
        json!({"response": [start, merge_json(delta, search_usage), stop]}),
        json!({"response": build_stream_events("whole")}),
        json!({"response": build_stream_events("cut")[..1]}),
    ]);

    let full_calls = record_through_proxy(&exchanges, "");
    let reduced_calls = record_through_proxy(&exchanges, "--queue-mib 0");
    assert_eq!(reduced_calls.len(), full_calls.len());
    for (reduced_call, full_call) in reduced_calls.iter().zip(&full_calls) {
        for field in
            ["app", "message_id", "model", "cost_usd", "hidden_usd", "iterations", "confidence", "assumptions", "error"]
        {
            assert!(full_call.get(field).is_some(), "{field} is not in {full_call}");
            assert_eq!(reduced_call[field], full_call[field], "{field} of {full_call}");
        }
    }
}

#[test]
fn the_ttl_of_the_request_prices_cache_writes_without_the_bodies() {
    let block = json!({"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral", "ttl": "1h"}});
    let exchange = build_call_with(
        1,
        json!({
            "request": merge_json(build_api_request("Hi"), json!({"system": [block]})),
            "response": {"usage": {"cache_creation_input_tokens": 5000}},
        }),
    );
    let calls = record_through_proxy(&[exchange], "--queue-mib 0");
    assert_eq!(parse_usd(&calls[0]["cost_usd"]), compute_cost(&[(1000, "5"), (5000, "10"), (100, "25")]));
}

#[test]
fn unsent_usage_is_spooled_privately_and_sent_only_to_the_same_server() {
    let ledger = Ledger::new();
    let upstream = MockServer::start(|request_index| {
        let error = json!({"type": "error", "error": {"type": "invalid_request_error", "message": PROMPT_TEXT}});
        match request_index {
            0 => build_response_body().to_string().into_response(),
            _ => (StatusCode::BAD_REQUEST, error.to_string()).into_response(),
        }
    });
    let gateway = MockGateway::start(503, usize::MAX);
    let mut proxy = start_proxy(&ledger, &gateway.server.url, &upstream, &format!("--key {CREDENTIAL}"));
    for _ in 0..2 {
        let request = proxy.build_request(Method::POST, "/v1/messages").header("x-api-key", CREDENTIAL);
        send_request(request.header("x-tollbook-tag-team", "care").body(build_request_body().to_string()));
    }
    assert_eq!(stop_proxy(&mut proxy), 0);
    let spool_files = list_spool_files(&ledger);
    assert!(!spool_files.is_empty());
    for path in &spool_files {
        assert!(path.starts_with(ledger.get_state_directory().join("tollbook")));
        assert_eq!(get_mode(path), 0o600);
        assert_eq!(get_mode(path.parent().unwrap()), 0o700);
        let content = fs::read_to_string(path).unwrap();
        assert!(!content.contains(PROMPT_TEXT) && !content.contains(CREDENTIAL), "{content}");
    }

    let other_gateway = MockGateway::start(200, usize::MAX);
    stop_proxy(&mut start_proxy(&ledger, &other_gateway.server.url, &upstream, ""));
    assert!(other_gateway.server.get_requests().is_empty());
    stop_proxy(&mut start_proxy(&ledger, &gateway.server.url, &upstream, ""));
    assert_eq!(list_spool_files(&ledger).len(), spool_files.len());

    gateway.set_status(200);
    let proxies = [(); 3].map(|()| start_proxy(&ledger, &gateway.server.url, &upstream, ""));
    for mut proxy in proxies {
        assert_eq!(stop_proxy(&mut proxy), 0);
    }
    assert!(list_spool_files(&ledger).is_empty());
    assert_starts_with(&ledger.import_log(gateway.get_log()), "2 accepted, 0 duplicate, 0 rejected");
    assert_eq!(parse_usd(&ledger.query_json("report --tag team=care")["total"]["cost_usd"]), compute_sample_cost());

    // The server can have stored a full record whose acknowledgement was lost.
    let full_log = zstd::decode_all(&gateway.server.get_requests()[0].body[..]).unwrap();
    assert_starts_with(&ledger.import_log(full_log), "0 accepted");
}

#[test]
fn in_a_long_outage_usage_moves_from_memory_to_the_spool_and_is_sent_afterwards() {
    const CALL_COUNT: usize = 300;
    const MIB: u64 = 1 << 20;
    let ledger = Ledger::new();
    let upstream = start_upstream();
    let gateway = MockGateway::start(503, usize::MAX);
    let proxy = start_proxy(&ledger, &gateway.server.url, &upstream, "--queue-mib 1");
    for _ in 0..CALL_COUNT {
        let mut request = proxy.build_request(Method::POST, "/v1/messages");
        // Long labels make few usage records fill the memory.
        for tag_index in 0..20 {
            request = request.header(format!("x-tollbook-tag-{tag_index}"), "x".repeat(1000));
        }
        send_request(request.body(build_api_request("Hi").to_string())).expect_status(200);
    }
    let status = proxy.get_json("/_tollbook/status");
    assert!(status["queued_bytes"].as_u64().unwrap() < 3 * MIB, "{status}");
    assert_eq!(status["dropped"], 0);

    gateway.set_status(200);
    wait_until("every call is sent", || proxy.get_json("/_tollbook/status")["sent"] == CALL_COUNT);
    wait_until("the spool is empty", || list_spool_files(&ledger).is_empty());
    ledger.import_log(gateway.get_log());
    assert_eq!(parse_usd(&ledger.get_total()["cost_usd"]), compute_call_cost(CALL_COUNT as u64));
}

#[test]
fn the_exit_code_is_3_when_usage_can_be_neither_sent_nor_spooled() {
    let ledger = Ledger::with_sqlite();
    ledger.write_file("file", "");
    let upstream = start_upstream();
    let gateway = MockGateway::start(503, usize::MAX);
    let mut proxy = start_proxy(&ledger, &gateway.server.url, &upstream, "--spool-dir file/spool");
    proxy.send_post("/v1/messages", build_api_request("Hi").to_string()).expect_status(200);
    assert_eq!(stop_proxy(&mut proxy), 3);
    assert_contains(&proxy.read_log(), "the usage of 1 calls is lost");
}
