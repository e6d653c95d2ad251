//! The proxy's HTTP server: forwards each request and streams the response back.

use std::{path::PathBuf, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::{Body, HttpBody},
    extract::{Request, State},
    http::{Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::get,
};
use futures_util::TryStreamExt;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use serde_json::json;
use tokio::{net::TcpListener, sync::mpsc, task::block_in_place};
use tokio_util::sync::CancellationToken;

use super::{
    backup::run_backup_loop,
    capture::Capture,
    headers::select_forwarded_headers,
    queue::{QueueStatus, UploadQueue},
    spool::Spool,
    uploader::Uploader,
};
use crate::{client::remote::RemoteClient, formats::is_messages_path, system};

/// How long open calls may continue at shutdown. With the uploader's drain timeout, it is below the 10 seconds after
/// which Docker kills a process.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct ProxySettings {
    pub upstream: Url,
    pub remote: RemoteClient,
    /// The app of calls without an `x-tollbook-app` header.
    pub app: Option<String>,
    pub queue_bytes: usize,
    pub spool_directory: PathBuf,
}

struct ProxyState {
    http_client: reqwest::Client,
    upstream: Url,
    default_app: Option<String>,
    queue: Arc<UploadQueue>,
}

/// Serves until `shutdown` resolves. Returns the final counts, once every call is sent, spooled or dropped.
pub async fn run_proxy(
    listener: TcpListener,
    settings: ProxySettings,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<QueueStatus> {
    let spool = Spool::new(&settings.spool_directory, settings.remote.get_ingest_url());
    let (backup_sender, backup_receiver) = mpsc::unbounded_channel();
    let queue = Arc::new(UploadQueue::new(settings.queue_bytes, spool.clone(), backup_sender));
    let uploader = Uploader { remote: settings.remote, queue: queue.clone(), input_closed: CancellationToken::new() };
    let state = ProxyState {
        http_client: system::build_http_client(&settings.upstream)?,
        upstream: settings.upstream,
        default_app: settings.app,
        queue: queue.clone(),
    };
    let router = Router::new()
        .route("/_tollbook/status", get(get_queue_status))
        .fallback(forward_request)
        .with_state(Arc::new(state));

    // The backup loop and the uploader have their own tasks, because they block on the spool.
    let upload_ended = CancellationToken::new();
    let backup_task = tokio::spawn(run_backup_loop(spool, backup_receiver, upload_ended.clone()));
    let input_closed = uploader.input_closed.clone();
    let upload_task = tokio::spawn(uploader.upload_until_drained());
    system::serve_http(listener, router, shutdown, SHUTDOWN_TIMEOUT).await;
    input_closed.cancel();
    let in_flight = upload_task.await?;
    upload_ended.cancel();
    backup_task.await?;
    block_in_place(|| queue.spool_remainder(in_flight));

    let status = queue.get_status();
    let QueueStatus { sent, without_bodies, spooled, dropped, rejected, .. } = status;
    tracing::info!(sent, without_bodies, spooled, dropped, rejected, "the proxy has stopped");
    Ok(status)
}

async fn get_queue_status(State(state): State<Arc<ProxyState>>) -> Json<QueueStatus> {
    Json(state.queue.get_status())
}

async fn forward_request(State(state): State<Arc<ProxyState>>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let url = build_upstream_url(&state.upstream, &parts);
    let mut capture = is_messages_call(&parts)
        .then(|| Capture::new(&url, &parts.headers, state.default_app.as_deref(), state.queue.clone()));

    let mut headers = select_forwarded_headers(parts.headers);
    headers.remove(header::HOST);
    let mut upstream_request = state.http_client.request(parts.method, url).headers(headers);
    if !body.is_end_stream() {
        upstream_request = upstream_request.body(stream_request_body(body, capture.as_ref()));
    }
    match upstream_request.send().await {
        Ok(upstream_response) => stream_response(upstream_response, capture),
        Err(error) => {
            if error.is_connect()
                && let Some(capture) = &mut capture
            {
                capture.record_connect_error();
            }
            report_upstream_error(error)
        }
    }
}

/// Takes only the path and query from the client, so that no request can reach another host.
fn build_upstream_url(upstream: &Url, request: &Parts) -> Url {
    let mut url = upstream.clone();
    url.set_path(&format!("{}{}", upstream.path().trim_end_matches('/'), request.uri.path()));
    url.set_query(request.uri.query());
    url
}

fn is_messages_call(request: &Parts) -> bool {
    let path = percent_decode_str(request.uri.path()).decode_utf8_lossy();
    request.method == Method::POST && is_messages_path(&path)
}

fn stream_request_body(body: Body, capture: Option<&Capture>) -> reqwest::Body {
    let chunks = body.into_data_stream();
    match capture {
        Some(capture) => reqwest::Body::wrap_stream(chunks.inspect_ok(capture.create_request_sink())),
        None => reqwest::Body::wrap_stream(chunks),
    }
}

/// The response body owns `capture`, which is therefore enqueued when the body ends or either side disconnects.
fn stream_response(mut upstream_response: reqwest::Response, mut capture: Option<Capture>) -> Response {
    let status = upstream_response.status();
    let headers = std::mem::take(upstream_response.headers_mut());
    if let Some(capture) = &mut capture {
        capture.record_response_head(status, &headers);
    }
    let chunks = upstream_response.bytes_stream().inspect_ok(move |chunk| {
        if let Some(capture) = &mut capture {
            capture.record_response_chunk(chunk);
        }
    });
    let mut response = Response::new(Body::from_stream(chunks));
    *response.status_mut() = status;
    *response.headers_mut() = select_forwarded_headers(headers);
    response
}

/// Logs `error`, and returns it as a 502 response in the API's error format.
fn report_upstream_error(error: reqwest::Error) -> Response {
    let message = format!("tollbook proxy: upstream request failed: {:#}", anyhow::Error::from(error.without_url()));
    tracing::warn!("{message}");
    let body = json!({"type": "error", "error": {"type": "api_error", "message": message}});
    (StatusCode::BAD_GATEWAY, Json(body)).into_response()
}
