//! Where outgoing requests go, and how long incoming connections stay open.

use std::{
    io::{Read, Write},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use axum::{http::StatusCode, response::IntoResponse};

use crate::harness::*;

fn set_http_proxy(command: &mut Command, proxy_url: &str) {
    for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"] {
        command.env(name, proxy_url).env(name.to_lowercase(), proxy_url);
    }
    command.env_remove("NO_PROXY").env_remove("no_proxy");
}

#[test]
fn loopback_requests_bypass_the_http_proxy() {
    let http_proxy = MockServer::start(|_| StatusCode::BAD_GATEWAY.into_response());
    for host in ["127.0.0.1", "localhost", "LOCALHOST.", "tollbook.localhost", "[::ffff:127.0.0.1]"] {
        let ledger = Ledger::with_sqlite();
        let upstream = start_upstream();
        let gateway = MockGateway::start(200, usize::MAX);
        let server_url = gateway.server.url.replace("127.0.0.1", host);

        ledger.write_file("calls.jsonl", build_call(1).to_string());
        let mut command = ledger.build_command(&format!("import calls.jsonl --server {server_url} --key dummy"));
        set_http_proxy(&mut command, &http_proxy.url);
        assert!(command.output().unwrap().status.success(), "{host}");

        let mut command = build_proxy_command(&ledger, &server_url, &upstream.url.replace("127.0.0.1", host), "");
        set_http_proxy(&mut command, &http_proxy.url);
        let mut proxy = Server::spawn(command);
        proxy.send_post("/v1/messages", build_api_request("Hi").to_string()).expect_status(200);
        stop_proxy(&mut proxy);
        assert_eq!(gateway.get_log().lines().filter(|line| line.contains("msg_")).count(), 2, "{host}");
    }
    assert!(http_proxy.get_requests().is_empty());
}

#[test]
fn redirects_are_not_followed() {
    let target = MockServer::start(|_| StatusCode::OK.into_response());
    let location = target.url.clone();
    let redirector =
        MockServer::start(move |_| (StatusCode::TEMPORARY_REDIRECT, [("location", location.clone())]).into_response());
    let ledger = Ledger::with_sqlite();
    ledger.write_file("calls.jsonl", build_call(1).to_string());
    let output = ledger.run_command(&format!("import calls.jsonl --server {} --key dummy", redirector.url));
    assert_contains(&output.expect_exit_code(3).stderr, "redirects are not followed");

    let proxy = start_proxy(&ledger, &redirector.url, &redirector, "");
    proxy.send_post("/v1/messages", build_api_request("Hi").to_string()).expect_status(307);
    wait_until("the upload fails", || proxy.read_log().contains("redirects are not followed"));
    assert!(target.get_requests().is_empty());
}

#[test]
#[ignore = "waits 75 seconds"]
fn an_idle_connection_outlasts_60_seconds_and_incomplete_headers_time_out() {
    let ledger = Ledger::new();
    let upstream = start_upstream();
    let server = ledger.start_server();
    let proxy = start_proxy(&ledger, &server.url, &upstream, "");
    let start = Instant::now();
    let idle_sockets = [server.open_socket(), proxy.open_socket()];
    let mut slow_sockets = [server.open_socket(), proxy.open_socket()];
    for socket in &mut slow_sockets {
        socket.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nSlow: ").unwrap();
    }
    thread::sleep(Duration::from_secs(65));
    for mut socket in idle_sockets {
        socket.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
        assert_starts_with(&std::io::read_to_string(socket).unwrap(), "HTTP/1.1 200");
    }
    for socket in &mut slow_sockets {
        socket.write_all(b"x").unwrap();
    }
    for mut socket in slow_sockets {
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
    assert!(start.elapsed() < Duration::from_secs(100));
}
