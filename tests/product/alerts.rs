//! Budgets and webhook alerts.

use axum::{http::StatusCode, response::IntoResponse};
use serde_json::json;
use tollbook::{
    demo::{Chat, ContentBlock, MockApi},
    domain::time::{HOUR, SECOND, to_utc_date},
    system::get_current_time,
};

use crate::harness::{scenarios::build_chat, webhook::*, *};

#[test]
fn a_budget_alert_fires_once_despite_a_webhook_failure_and_a_restart() {
    let webhook = MockServer::start(|request_index| {
        let status = if request_index == 0 { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
        status.into_response()
    });
    let ledger = Ledger::new();
    configure_alerts(&ledger, &webhook);
    let mut server = ledger.start_server();
    let build_budgeted_call = |id| build_recent_call(id, json!({"tags": {"team": "care"}}));
    let unbudgeted_call = build_recent_call("other", json!({}));
    server.ingest_log(to_json_lines([build_budgeted_call("a"), build_budgeted_call("b"), unbudgeted_call]));
    wait_until("the retry is sent", || get_alert_texts(&webhook).len() == 2);
    assert_contains(&get_alert_texts(&webhook)[1], "`Care` has passed 50%");
    let budget = &server.get_json("/api/v1/budgets")["budgets"][0];
    assert_eq!(parse_usd(&budget["spent_usd"]), compute_call_cost(2));
    assert!(parse_usd(&budget["forecast_usd"]) >= compute_call_cost(2));

    server.send_sigterm();
    assert!(server.wait_for_exit().success());
    let server = ledger.start_server();
    server.ingest_log(build_budgeted_call("c").to_string());
    flush_alerts(&server, &webhook, "claude-next");
    assert_eq!(get_alert_texts(&webhook).len(), 3);
}

#[test]
fn late_logs_of_the_current_month_raise_a_budget_alert() {
    let webhook = MockServer::start(|_| ().into_response());
    let ledger = Ledger::new();
    configure_alerts(&ledger, &webhook);
    let month_start = to_utc_date(get_current_time()).first_of_month();
    let overrides = json!({"timestamp": format!("{month_start}T00:00:00Z"), "tags": {"team": "care"}});
    let server = ledger.start_server();
    server.ingest_log(to_json_lines(["a", "b"].map(|id| build_call_with(id, overrides.clone()))));
    wait_until("the alert is sent", || !get_alert_texts(&webhook).is_empty());
    assert_contains(&get_alert_texts(&webhook)[0], "`Care` has passed 50%");
}

#[test]
fn old_logs_raise_no_alert_and_channel_mentions_are_escaped() {
    let webhook = MockServer::start(|_| ().into_response());
    let ledger = Ledger::new();
    configure_alerts(&ledger, &webhook);
    let server = ledger.start_server();
    server.ingest_log(generate_demo_day(1) + &build_call_on_model(1, "claude-old").to_string());
    server.ingest_log(build_recent_call("a", json!({"response": {"model": "<!channel>"}})).to_string());
    wait_until("an alert is sent", || !get_alert_texts(&webhook).is_empty());
    flush_alerts(&server, &webhook, "claude-next");
    let texts = get_alert_texts(&webhook);
    assert_eq!(texts.len(), 2, "{texts:?}");
    assert_contains(&texts[0], "&lt;!channel&gt;");
}

#[test]
fn a_read_share_alert_names_the_finding() {
    let webhook = MockServer::start(|_| ().into_response());
    let ledger = Ledger::new();
    configure_alerts(&ledger, &webhook);
    let mut api = MockApi::new(1);
    let template = Chat { automatic_breakpoint: None, ..build_chat(&mut api) };
    let now = get_current_time();
    for (start, has_timestamp) in [(now - 5 * HOUR, false), (now - HOUR / 4, true)] {
        for index in 0..25 {
            let mut chat = Chat { at: start + index * 20 * SECOND, ..template.clone() };
            if has_timestamp {
                chat.system.insert(0, ContentBlock::from_text(&format!("Time: {}", chat.at)));
            }
            api.run_turn(&mut chat, 40, 40);
        }
    }
    let server = ledger.start_server();
    server.ingest_log(api.take_log());
    wait_until("the alert is sent", || !get_alert_texts(&webhook).is_empty());
    assert_contains(&get_alert_texts(&webhook)[0], "system_changed at system[0]");
}
