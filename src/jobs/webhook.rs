//! Posts the alerts that are due to the webhook, within Slack's rate limit.

use std::time::Duration;

use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::{StatusCode, Url, header::RETRY_AFTER};

use crate::{
    domain::{Micros, time},
    store::{self, DueAlert, Store},
    system::{build_http_client, get_current_time},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Slack's rate limit for an incoming webhook.
const MIN_POST_INTERVAL: Micros = time::SECOND;
/// Longer than the client's connect timeout, so that it expires only once the webhook is connected.
const POST_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than `POST_TIMEOUT`, so that no other server posts an alert that is in flight.
const DELIVERY_LEASE: Micros = time::MINUTE;
/// The delay doubles from one second up to `MAX_RETRY_DELAY`, so the attempts span about a day.
const MAX_ATTEMPTS: i64 = 35;
const MAX_RETRY_DELAY: Micros = time::HOUR;
/// Keeps an erroneous `Retry-After` from disabling alerts permanently.
const MAX_RETRY_AFTER: Micros = time::DAY;

pub struct Webhook {
    client: reqwest::Client,
    /// A secret, which must not be logged.
    url: Url,
}

struct PostError {
    message: String,
    /// How long the webhook accepts no post, of any alert.
    pause: Micros,
}

impl Webhook {
    pub fn new(url: Url) -> reqwest::Result<Webhook> {
        Ok(Webhook { client: build_http_client(&url)?, url })
    }

    pub(super) async fn run_delivery_loop(&self, store: &Store) {
        loop {
            if let Err(error) = self.deliver_next_alert(store).await {
                tracing::error!(error = error.to_string(), "cannot deliver alerts");
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn deliver_next_alert(&self, store: &Store) -> store::Result<()> {
        let Some(alert) = claim_next_alert(store).await? else { return Ok(()) };
        let retry_delay = (time::SECOND << alert.attempts.min(MAX_ATTEMPTS)).min(MAX_RETRY_DELAY);
        let outcome = self.post_message(&alert.message, retry_delay).await;
        let now = get_current_time();
        let mut pause = MIN_POST_INTERVAL;
        let mut next_try_at = None;
        if let Err(error) = outcome {
            tracing::warn!(error = error.message, attempt = alert.attempts + 1, "the webhook request failed");
            pause = pause.max(error.pause);
            if alert.attempts < MAX_ATTEMPTS {
                next_try_at = Some(now + retry_delay);
            }
        }
        let mut write = store.begin_write().await?;
        write.schedule_alert(&alert.name, next_try_at).await?;
        write.pause_webhook(now + pause).await?;
        write.commit().await
    }

    /// `default_pause` applies to a 429 without `Retry-After`.
    async fn post_message(&self, text: &str, default_pause: Micros) -> Result<(), PostError> {
        let payload = serde_json::json!({ "text": text });
        let response = match self.client.post(self.url.clone()).timeout(POST_TIMEOUT).json(&payload).send().await {
            Ok(response) => response,
            // The request has no idempotency key, so a retry would duplicate the message.
            Err(error) if error.is_timeout() && !error.is_connect() => {
                tracing::warn!("the webhook did not respond within {POST_TIMEOUT:?}; the alert counts as delivered");
                return Ok(());
            }
            Err(error) => return Err(PostError { message: error.without_url().to_string(), pause: 0 }),
        };
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| parse_retry_after(value.to_str().ok()?));
        let pause = match retry_after {
            Some(delay) => delay.min(MAX_RETRY_AFTER),
            None if status == StatusCode::TOO_MANY_REQUESTS => default_pause,
            None => 0,
        };
        Err(PostError { message: status.to_string(), pause })
    }
}

async fn claim_next_alert(store: &Store) -> store::Result<Option<DueAlert>> {
    // An idle server does not take the write lock.
    if store.begin_read().await?.find_due_alert(get_current_time()).await?.is_none() {
        return Ok(None);
    }
    let mut write = store.begin_write().await?;
    let now = get_current_time();
    let Some(alert) = write.find_due_alert(now).await? else { return Ok(None) };
    write.lease_alert(&alert.name, now + DELIVERY_LEASE).await?;
    write.pause_webhook(now + MIN_POST_INTERVAL).await?;
    write.commit().await?;
    Ok(Some(alert))
}

/// Returns the delay from now. `value` is a number of seconds or an HTTP date.
fn parse_retry_after(value: &str) -> Option<Micros> {
    if let Ok(seconds) = value.parse::<i64>() {
        return Some(seconds.saturating_mul(time::SECOND));
    }
    let retry_at = DateTimeParser::new().parse_timestamp(value).ok()?;
    Some(retry_at.as_microsecond() - get_current_time())
}
