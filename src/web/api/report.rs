//! The cost report, in every export format.

use std::io::{self, Seek};

use axum::{
    body::Body,
    http::{HeaderValue, header},
    response::Response,
};
use tempfile::{SpooledData, SpooledTempFile};
use tokio_util::io::ReaderStream;

use super::report_schema::{BinaryFile, Report};
use crate::{
    domain::limits::MIB,
    export::{self, ExportOptions},
    web::{context::RequestContext, error::HttpError, params::FilterParams},
};

/// A larger report is buffered in a temporary file.
const MAX_IN_MEMORY_BYTES: usize = 2 * MIB;
const FILE_CHUNK_BYTES: usize = MIB / 4;

/// Returns the cost report. Its rows add up to its total exactly.
#[utoipa::path(
    get, path = "/api/v1/report",
    params(
        FilterParams,
        ("by" = Option<Vec<String>>, Query, description = "Any of hour, day, week, month, model, app, user, conversation and tag.NAME, repeated or comma-separated"),
        ("detail" = Option<String>, Query, description = "A row for each `group`, `rate` or `call`"),
        ("format" = Option<String>, Query, description = "`json`, `csv`, `xlsx`, `focus` or `table`"),
    ),
    responses((
        status = 200, description = "The report, in the content type of `format`",
        content(
            (Report = "application/json"),
            (String = "text/csv"),
            (String = "text/plain"),
            (BinaryFile = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
        ),
        headers(
            ("x-tollbook-unpriced-calls" = i64, description = "The calls whose cost is left out"),
            ("x-tollbook-incomplete-calls" = i64, description = "The calls whose cost is a lower bound"),
        ),
    )),
)]
pub async fn get_report(request: RequestContext) -> Result<Response, HttpError> {
    let organization = request.state.config.organization.clone();
    let options = ExportOptions::parse(&request.params, request.filter.clone(), organization)?;
    // Buffered whole, so that a slow download holds no transaction and an error never truncates the response.
    let mut buffer = SpooledTempFile::new(MAX_IN_MEMORY_BYTES);
    let total = export::write_report(&mut request.open_reader().await?, &options, &mut buffer).await?;

    let mut response = convert_to_response(buffer).map_err(HttpError::from_internal_error)?;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(options.format.get_content_type()));
    headers.insert("x-tollbook-unpriced-calls", total.unpriced_calls.into());
    headers.insert("x-tollbook-incomplete-calls", total.incomplete_calls.into());
    if let Some(file_name) = options.format.get_file_name() {
        let disposition = format!("attachment; filename=\"{file_name}\"");
        headers.insert(header::CONTENT_DISPOSITION, disposition.parse().map_err(HttpError::from_internal_error)?);
    }
    Ok(response)
}

fn convert_to_response(mut buffer: SpooledTempFile) -> io::Result<Response> {
    let content_length = buffer.stream_position()?;
    buffer.rewind()?;
    let body = match buffer.into_inner() {
        SpooledData::InMemory(cursor) => Body::from(cursor.into_inner()),
        SpooledData::OnDisk(file) => {
            Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from_std(file), FILE_CHUNK_BYTES))
        }
    };
    let mut response = Response::new(body);
    response.headers_mut().insert(header::CONTENT_LENGTH, content_length.into());
    Ok(response)
}
