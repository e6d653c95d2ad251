//! The OTLP/HTTP routes. Every response, an error too, has the encoding of its request.

use std::io::Read;

use axum::{
    body::Body,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{
    ingest::{IngestParams, ingest_log, receive_ingest_request},
    schemas::OTLP_PATHS,
};
use crate::{
    domain::limits::{MAX_PROTOBUF_BYTES, MIB},
    formats::{
        framing::Input,
        otlp::{self, Encoding, Signal},
    },
    web::{error::HttpError, state::SharedState},
};

const PROTOBUF_CONTENT_TYPE: &str = "application/x-protobuf";

/// Stores OTLP spans, encoded as JSON or protobuf.
#[utoipa::path(
    post, path = "/v1/traces", params(IngestParams), request_body = Object,
    responses((status = 200, description = "An OTLP export response", body = Object)),
)]
pub async fn ingest_traces(State(state): State<SharedState>, request: Request) -> Result<Response, HttpError> {
    ingest_signal(&state, request, Signal::Traces).await
}

/// Stores OTLP log events, encoded as JSON or protobuf.
#[utoipa::path(
    post, path = "/v1/logs", params(IngestParams), request_body = Object,
    responses((status = 200, description = "An OTLP export response", body = Object)),
)]
pub async fn ingest_logs(State(state): State<SharedState>, request: Request) -> Result<Response, HttpError> {
    ingest_signal(&state, request, Signal::Logs).await
}

/// Accepts and discards OTLP metrics, which duplicate the cost in log events, so that exporters do not retry.
#[utoipa::path(
    post, path = "/v1/metrics", params(IngestParams), request_body = Object,
    responses((status = 200, description = "An OTLP export response", body = Object)),
)]
pub async fn discard_metrics(State(state): State<SharedState>, request: Request) -> Result<Response, HttpError> {
    ingest_signal(&state, request, Signal::Metrics).await
}

/// Middleware that replaces the body of any error on an OTLP route with a `Status` message.
pub async fn render_error_status(State(state): State<SharedState>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    if !OTLP_PATHS.contains(&path) && !OTLP_PATHS.contains(&path.trim_prefix(&state.settings.base_path)) {
        return next.run(request).await;
    }
    let encoding = detect_encoding(&request);
    let mut response = next.run(request).await;
    if response.status().is_success() {
        return response;
    }
    let message = match response.extensions_mut().remove::<HttpError>() {
        Some(error) => error.message,
        None => response.status().to_string(),
    };
    *response.body_mut() = Body::from(otlp::encode_status(encoding, message));
    response.headers_mut().remove(header::CONTENT_LENGTH);
    response.headers_mut().insert(header::CONTENT_TYPE, get_content_type(encoding));
    response
}

fn detect_encoding(request: &Request) -> Encoding {
    let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = content_type.unwrap_or_default().split(';').next().unwrap_or_default();
    if media_type.trim().eq_ignore_ascii_case(PROTOBUF_CONTENT_TYPE) { Encoding::Protobuf } else { Encoding::Json }
}

fn get_content_type(encoding: Encoding) -> HeaderValue {
    HeaderValue::from_static(match encoding {
        Encoding::Json => "application/json",
        Encoding::Protobuf => PROTOBUF_CONTENT_TYPE,
    })
}

async fn ingest_signal(state: &SharedState, request: Request, signal: Signal) -> Result<Response, HttpError> {
    let encoding = detect_encoding(&request);
    let (body, options) = receive_ingest_request(state, request).await?;
    let size = body.decompressed_size;
    if encoding == Encoding::Protobuf && size > MAX_PROTOBUF_BYTES {
        let message = format!("the protobuf request body exceeds the limit of {} MiB", MAX_PROTOBUF_BYTES / MIB);
        return Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    let conversion = tokio::task::spawn_blocking(move || convert_body(body.input, size, encoding, signal));
    let log = conversion.await.map_err(HttpError::from_internal_error)??;
    let summary = ingest_log(state, log, size, options).await?;
    drop(body.reservation);

    // A partial success without rejected items is OTLP's form of a warning.
    let first_warning = summary.warnings.first().map(|warning| warning.message.clone());
    let first_error = summary.rejected.first().map(|rejection| rejection.error.clone()).or(first_warning);
    let response = otlp::encode_export_response(encoding, signal, summary.count_rejections(), first_error);
    Ok(([(header::CONTENT_TYPE, get_content_type(encoding))], response).into_response())
}

/// Validates an export request of `size` bytes, and returns it as JSON Lines.
fn convert_body(mut input: Input, size: usize, encoding: Encoding, signal: Signal) -> Result<Input, HttpError> {
    let mut bytes = Vec::with_capacity(size);
    input.read_to_end(&mut bytes).map_err(HttpError::from_body_error)?;
    let log = match encoding {
        Encoding::Json => otlp::convert_json_request(&bytes),
        Encoding::Protobuf => otlp::convert_protobuf_request(signal, bytes.into()),
    };
    log.map_err(HttpError::bad_request)
}
