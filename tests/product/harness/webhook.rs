//! Sends alerts to a mock webhook.

use serde_json::{Value, json};
use tollbook::{domain::time::SECOND, system::get_current_time};

use super::{
    ledger::Ledger,
    logs::{build_call_with, merge_json},
    mock_server::MockServer,
    output::as_str,
    polling::wait_until,
    server::Server,
};

/// Configures the webhook, and a budget for the tag `team=care` whose threshold the second call exceeds.
pub fn configure_alerts(ledger: &Ledger, webhook: &MockServer) {
    let budget = "[[budget]]\nname = 'Care'\nmonthly_usd = 0.02\nthresholds = [50]\ntag = { team = 'care' }";
    ledger.write_file("tollbook.toml", format!("{budget}\n[alerts]\nwebhook = '{}'", webhook.url));
}

pub fn get_alert_texts(webhook: &MockServer) -> Vec<String> {
    let mut texts = Vec::new();
    for request in webhook.get_requests() {
        let payload: Value = serde_json::from_slice(&request.body).unwrap();
        texts.push(as_str(&payload["text"]).to_owned());
    }
    texts
}

/// A call with the current time, as only recent calls raise alerts.
pub fn build_recent_call(id: &str, overrides: Value) -> Value {
    merge_json(build_call_with(id, json!({"timestamp": get_current_time() / SECOND})), overrides)
}

/// Raises an alert for `unpriced_model` and waits for it. Alerts are sent in order, so all earlier ones are sent too.
pub fn flush_alerts(server: &Server, webhook: &MockServer, unpriced_model: &str) {
    server.ingest_log(build_recent_call(unpriced_model, json!({"response": {"model": unpriced_model}})).to_string());
    wait_until("the alert is sent", || get_alert_texts(webhook).iter().any(|text| text.contains(unpriced_model)));
}
