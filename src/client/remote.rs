//! HTTP client for the ingest endpoint of a Tollbook server.

use std::{convert::Infallible, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use futures_util::stream;
use reqwest::{Body, RequestBuilder, StatusCode, Url, header};

use crate::{formats::json::RawObject, jobs::Summary, query::Params, system::build_http_client};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a repeated request waits between its headers and its body.
const EARLY_RESPONSE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_ATTEMPTS: usize = 5;
/// Waits 250 ms before the first retry, and doubles the delay for each further one.
const RETRY_BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_max_times(MAX_ATTEMPTS - 1);
/// Logged requests repeat their conversation's history, so the fastest level already compresses well.
const ZSTD_LEVEL: i32 = 1;
const MAX_MESSAGE_CHARS: usize = 300;

#[derive(Clone)]
pub struct RemoteClient {
    http_client: reqwest::Client,
    ingest_url: Url,
    key: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    /// A transient error: the same request may succeed later.
    #[error("the Tollbook server is not available: {0}")]
    Unavailable(String),
    #[error("the Tollbook server requires a key with the ingest or admin role; set --key or TOLLBOOK_KEY")]
    Unauthorized,
    #[error("the request is too large for the Tollbook server or a gateway before it (413)")]
    TooLarge,
    /// An error that lasts until a setting changes.
    #[error("the Tollbook server refused the request: {0}")]
    Refused(String),
}

impl From<reqwest::Error> for RemoteError {
    fn from(error: reqwest::Error) -> RemoteError {
        RemoteError::Unavailable(format!("{:#}", anyhow::Error::from(error.without_url())))
    }
}

impl RemoteClient {
    pub fn new(server_url: &Url, key: Option<String>) -> anyhow::Result<RemoteClient> {
        let ingest_url = format!("{}/api/v1/ingest", server_url.as_str().trim_end_matches('/')).parse()?;
        Ok(RemoteClient { http_client: build_http_client(server_url)?, ingest_url, key })
    }

    pub fn get_ingest_url(&self) -> &Url {
        &self.ingest_url
    }

    /// Builds the request body for [`RemoteClient::post_log`].
    pub fn compress_log(log: &[u8]) -> Bytes {
        zstd::bulk::compress(log, ZSTD_LEVEL).expect("compressing in memory cannot fail").into()
    }

    /// Posts the log, and repeats the request only if the connection broke.
    pub async fn post_log(&self, compressed_log: Bytes, params: &Params) -> Result<Summary, RemoteError> {
        let create_request = || self.build_request(params, compressed_log.len());
        let response = match create_request().body(compressed_log.clone()).send().await {
            // A gateway can answer 413 to the headers and close. The failed write of the body then hides that response.
            Err(error) if !error.is_connect() && !error.is_timeout() => {
                create_request().body(delay_body(compressed_log.clone())).send().await?
            }
            result => result?,
        };
        let status = response.status();
        // A gateway can close the connection before the body of this response is read.
        if status == StatusCode::PAYLOAD_TOO_LARGE {
            return Err(RemoteError::TooLarge);
        }
        let body = response.text().await?;
        if matches!(status, StatusCode::OK | StatusCode::BAD_REQUEST)
            && let Some(summary) = parse_summary(&body)
        {
            return Ok(summary);
        }
        Err(self.classify_error(status, &body))
    }

    /// Posts the log up to five times, while the error is [`RemoteError::Unavailable`].
    pub async fn post_log_with_retries(&self, compressed_log: Bytes, params: &Params) -> Result<Summary, RemoteError> {
        let post_once = || self.post_log(compressed_log.clone(), params);
        post_once.retry(RETRY_BACKOFF).when(|error| matches!(error, RemoteError::Unavailable(_))).await
    }

    fn build_request(&self, params: &Params, body_size: usize) -> RequestBuilder {
        let request = self
            .http_client
            .post(format!("{}{params}", self.ingest_url))
            .timeout(REQUEST_TIMEOUT)
            .header(header::CONTENT_ENCODING, "zstd")
            .header(header::CONTENT_LENGTH, body_size);
        match &self.key {
            Some(key) => request.bearer_auth(key),
            None => request,
        }
    }

    fn classify_error(&self, status: StatusCode, body: &str) -> RemoteError {
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => RemoteError::Unauthorized,
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => RemoteError::Unavailable(status.to_string()),
            StatusCode::NOT_FOUND => RemoteError::Refused(format!(
                "{} was not found; set --server to the URL of the overview page",
                self.ingest_url.path()
            )),
            _ if status.is_redirection() => {
                RemoteError::Refused(format!("{status}: redirects are not followed; set --server to the final URL"))
            }
            _ if status.is_server_error() => RemoteError::Unavailable(describe_response(status, body)),
            _ => RemoteError::Refused(describe_response(status, body)),
        }
    }
}

fn delay_body(bytes: Bytes) -> Body {
    Body::wrap_stream(stream::once(async {
        tokio::time::sleep(EARLY_RESPONSE_TIMEOUT).await;
        Ok::<_, Infallible>(bytes)
    }))
}

/// Quotes only Tollbook's own error message, because a gateway's page can repeat the request.
fn describe_response(status: StatusCode, body: &str) -> String {
    match RawObject::parse(body).unwrap_or_default().get_string("error") {
        Some(message) => format!("{status}: {:.MAX_MESSAGE_CHARS$}", message.replace(char::is_control, " ")),
        None => status.to_string(),
    }
}

/// Requires `accepted`, because the fields of [`Summary`] have defaults and any JSON object would deserialize.
fn parse_summary(body: &str) -> Option<Summary> {
    if !body.contains("\"accepted\"") {
        return None;
    }
    serde_json::from_str(body).ok()
}
