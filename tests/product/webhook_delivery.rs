//! The rate, the retries and the route of posts to the webhook.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    http::{StatusCode, header::RETRY_AFTER},
    response::{IntoResponse, Response},
};
use itertools::Itertools;
use jiff::fmt::rfc2822::DateTimePrinter;
use serde_json::json;
use tollbook::{
    domain::time::{SECOND, to_timestamp},
    system::get_current_time,
};

use crate::harness::{webhook::*, *};

type ArrivalTimes = Arc<Mutex<Vec<Instant>>>;

fn start_timed_webhook(build_response: fn(usize) -> Response) -> (MockServer, ArrivalTimes) {
    let arrival_times = ArrivalTimes::default();
    let shared_times = arrival_times.clone();
    let webhook = MockServer::start(move |request_index| {
        shared_times.lock().unwrap().push(Instant::now());
        build_response(request_index)
    });
    (webhook, arrival_times)
}

/// Waits for `post_count` posts, and returns the intervals between them.
fn wait_for_post_intervals(arrival_times: &ArrivalTimes, post_count: usize) -> Vec<Duration> {
    wait_until("the alerts are posted", || arrival_times.lock().unwrap().len() >= post_count);
    arrival_times.lock().unwrap().windows(2).map(|pair| pair[1] - pair[0]).collect()
}

/// Each call raises an alert.
fn build_unpriced_calls(call_count: usize) -> String {
    let models = (0..call_count).map(|index| format!("claude-next-{index}x"));
    to_json_lines(models.map(|model| build_recent_call(&model, json!({"response": {"model": model}}))))
}

#[test]
fn posts_are_a_second_apart() {
    let (webhook, arrival_times) = start_timed_webhook(|_| ().into_response());
    let ledger = Ledger::new();
    configure_alerts(&ledger, &webhook);
    let server = ledger.start_server();
    server.ingest_log(build_unpriced_calls(4));
    let intervals = wait_for_post_intervals(&arrival_times, 4);
    assert!(intervals.iter().all(|interval| *interval >= Duration::from_secs(1)), "{intervals:?}");
    assert!(get_alert_texts(&webhook).iter().all_unique());
}

#[test]
fn retry_after_delays_every_alert_on_every_server() {
    let (webhook, arrival_times) = start_timed_webhook(|request_index| match request_index {
        0 => (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "4")]).into_response(),
        1 => {
            // An HTTP date is rounded down to seconds.
            let retry_at = to_timestamp(get_current_time() + 5 * SECOND);
            let date = DateTimePrinter::new().timestamp_to_rfc9110_string(&retry_at).unwrap();
            (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, date)]).into_response()
        }
        _ => ().into_response(),
    });
    let ledger = Ledger::new();
    configure_alerts(&ledger, &webhook);
    let servers = [ledger.start_server(), ledger.start_server()];
    servers[0].ingest_log(build_unpriced_calls(2));
    let intervals = wait_for_post_intervals(&arrival_times, 4);
    assert!(intervals[..2].iter().all(|interval| *interval >= Duration::from_secs(4)), "{intervals:?}");
    assert!(get_alert_texts(&webhook)[2..].iter().all_unique());
}

#[test]
fn an_alert_is_not_posted_again_after_a_response_timeout() {
    const RESPONSE_DELAY: Duration = Duration::from_secs(33);
    let webhook = MockServer::start(|request_index| {
        if request_index == 0 {
            std::thread::sleep(RESPONSE_DELAY);
        }
        ().into_response()
    });
    let ledger = Ledger::new();
    configure_alerts(&ledger, &webhook);
    let server = ledger.start_server();
    server.ingest_log(build_unpriced_calls(1));
    wait_until("the request times out", || server.read_log().contains("the webhook did not respond"));
    flush_alerts(&server, &webhook, "claude-last");
    assert_eq!(get_alert_texts(&webhook).len(), 2);
}

#[test]
fn a_loopback_webhook_bypasses_the_http_proxy() {
    let http_proxy = MockServer::start(|_| ().into_response());
    let webhook = MockServer::start(|_| ().into_response());
    let ledger = Ledger::new();
    configure_alerts(&ledger, &webhook);
    let mut command = ledger.build_command("serve --listen 127.0.0.1:0");
    command.env("HTTP_PROXY", &http_proxy.url).env_remove("NO_PROXY").env_remove("no_proxy");
    let server = Server::spawn(command);
    flush_alerts(&server, &webhook, "claude-next");
    assert!(http_proxy.get_requests().is_empty());
}
