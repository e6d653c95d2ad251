//! The ingest route for exchanges, and the steps that it shares with the OTLP routes.

use axum::{
    Json,
    extract::{Request, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::IntoParams;

use super::{
    body::{ReceivedBody, receive_body},
    schemas::Exchange,
};
use crate::{
    domain::limits::MAX_BODY_BYTES,
    formats::{
        InputContext,
        framing::{Framer, Input},
    },
    jobs::{IngestOptions, Summary},
    query::Params,
    system::get_current_time,
    web::{
        error::{ErrorBody, HttpError},
        state::SharedState,
    },
};

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "only declares the parameters; `jobs` parses them")]
pub(super) struct IngestParams {
    /// The app of the body's calls that have none, including those that are already stored.
    app: Option<String>,
    /// As `app`, for the user.
    user: Option<String>,
    /// As `app`, for the tag `NAME`.
    #[param(rename = "tag.NAME")]
    tag: Option<String>,
    /// As `app`, for the time.
    at: Option<String>,
    /// Without `at`, the time of new calls that have none. The default is the server's current time.
    received_at: Option<String>,
    /// The time zone of timestamps without an offset.
    tz: Option<String>,
    /// Whether the input token count of spans excludes cache reads and writes, as the API's own count does.
    input_excludes_cache: Option<bool>,
    /// Whether calls that were deleted are skipped instead of stored again.
    skip_deleted: Option<bool>,
    /// Whether the response has `ledger_id`.
    with_ledger_id: Option<bool>,
}

/// The response body when every record is rejected.
#[derive(Serialize, utoipa::ToSchema)]
struct RejectionBody {
    error: String,
    #[serde(flatten)]
    summary: Summary,
}

/// Stores one exchange, an array of exchanges or JSON Lines, optionally compressed with gzip or zstd.
#[utoipa::path(
    post, path = "/api/v1/ingest", params(IngestParams), request_body = Exchange,
    responses(
        (status = 200, description = "The valid records are on disk, even if others were rejected", body = Summary),
        (status = 400, description = "Every record was rejected, or the request is invalid", body = RejectionBody),
        (status = 413, description = "The body exceeds 256 MiB", body = ErrorBody),
        (status = 503, description = "Retry after `Retry-After` seconds", body = ErrorBody),
    ),
)]
pub async fn ingest_exchanges(State(state): State<SharedState>, request: Request) -> Result<Response, HttpError> {
    let (body, options) = receive_ingest_request(&state, request).await?;
    if body.decompressed_size == 0 {
        return Err(HttpError::bad_request("the request body is empty"));
    }
    let with_ledger_id = options.with_ledger_id;
    let mut summary = ingest_log(&state, body.input, body.decompressed_size, options).await?;
    drop(body.reservation);
    if with_ledger_id {
        summary.ledger_id = Some(format!("{:016x}", state.store.begin_read().await?.get_ledger_id().await?));
    }
    if !summary.has_valid_records()
        && let Some(rejection) = summary.rejected.first()
    {
        let error = format!("no record could be parsed; line {}: {}", rejection.line, rejection.error);
        return Ok((StatusCode::BAD_REQUEST, Json(RejectionBody { error, summary })).into_response());
    }
    Ok(Json(summary).into_response())
}

/// A demo server answers 503, so that senders keep their records and retry.
pub(super) async fn receive_ingest_request(
    state: &SharedState,
    request: Request,
) -> Result<(ReceivedBody<'_>, IngestOptions), HttpError> {
    let params = Params::parse(request.uri().query().unwrap_or_default());
    let options = IngestOptions::parse(&params, get_current_time())?;
    let body = receive_body(request, &state.body_memory_permits).await?;
    // This follows the body, because a client that is still sending can miss an early response.
    if state.settings.is_demo {
        let message = "this server runs with `--demo` and stores no logs; restart it without `--demo`";
        return Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, message));
    }
    Ok((body, options))
}

pub(super) async fn ingest_log(
    state: &SharedState,
    log: Input,
    size_hint: usize,
    options: IngestOptions,
) -> Result<Summary, HttpError> {
    let framer = Framer::new(log, size_hint, MAX_BODY_BYTES);
    let summary = state.ingest.ingest_input(framer, InputContext::default(), options).await?.summary;
    state.metrics.record_ingest(&summary);
    Ok(summary)
}
