//! The health check and the Prometheus endpoint.

use axum::{
    Json,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::web::{
    error::{HttpError, JsonResult},
    state::SharedState,
};

const OPENMETRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Serialize, ToSchema)]
pub struct Health {
    /// The number of calls queued for analysis.
    pending: i64,
}

/// Checks the database connection and returns the length of the analysis queue.
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "Healthy", body = Health)))]
pub async fn get_health(State(state): State<SharedState>) -> JsonResult<Health> {
    state.store.require_writable().await?;
    Ok(Json(Health { pending: state.store.begin_read().await?.count_pending_calls().await? }))
}

/// Returns the server's metrics for Prometheus.
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "The metrics", body = String, content_type = "application/openmetrics-text")))]
pub async fn get_metrics(State(state): State<SharedState>) -> Result<Response, HttpError> {
    state.metrics.pending_calls.set(state.store.begin_read().await?.count_pending_calls().await?);
    state.metrics.in_flight_bytes.set(state.compute_in_flight_bytes() as i64);
    let text = state.metrics.encode_text().map_err(HttpError::from_internal_error)?;
    Ok(([(header::CONTENT_TYPE, OPENMETRICS_CONTENT_TYPE)], text).into_response())
}
