//! Lists, returns and deletes calls.

use axum::{
    Json,
    extract::{Path, RawQuery},
};

use crate::{
    jobs::{self, Deletion},
    query::{self, CallDetail, CallList, CallQuery},
    web::{
        context::RequestContext,
        error::{ErrorBody, HttpError, JsonResult},
        params::FilterParams,
    },
};

/// Lists calls, oldest first by default.
#[utoipa::path(
    get, path = "/api/v1/calls",
    params(
        FilterParams,
        ("limit" = Option<usize>, Query, description = "The page size: 100 by default, at most 10,000"),
        ("cursor" = Option<String>, Query, description = "The `next` field of the previous page"),
        ("next" = Option<String>, Query, description = "An alias of `cursor`"),
        ("order" = Option<String>, Query, description = "`oldest` or `newest`"),
        ("only" = Option<String>, Query, description = "A cause, a finding's code, `compacted`, `unpriced`, `incomplete` or `failed`"),
    ),
    responses((status = 200, description = "A page of calls", body = CallList)),
)]
pub async fn list_calls(request: RequestContext) -> JsonResult<CallList> {
    let call_query = CallQuery::parse(&request.params)?;
    Ok(Json(query::list_calls(&mut request.open_reader().await?, &request.filter, call_query).await?))
}

/// Returns one call with its cost arithmetic, its verdict and its blocks.
#[utoipa::path(
    get, path = "/api/v1/calls/{id}",
    params(("id" = String, Path, description = "The `id` of a listed call, a message id or a request id")),
    responses(
        (status = 200, description = "The call", body = CallDetail),
        (status = 404, description = "No call has this id", body = ErrorBody),
    ),
)]
pub async fn get_call(request: RequestContext, Path(id): Path<String>) -> JsonResult<CallDetail> {
    let detail = query::get_call(&mut request.open_reader().await?, &id).await?;
    detail.map(Json).ok_or_else(|| HttpError::from_missing_call(&id))
}

/// Permanently deletes the calls that match. Requires `to`, `user` or `conversation`.
#[utoipa::path(
    delete, path = "/api/v1/calls", params(FilterParams),
    responses((status = 200, description = "The number and cost of the deleted calls", body = Deletion)),
)]
pub async fn delete_calls(request: RequestContext, RawQuery(query_string): RawQuery) -> JsonResult<Deletion> {
    // Other routes ignore an empty value, but an unset shell variable must not widen a deletion.
    for (name, value) in form_urlencoded::parse(query_string.unwrap_or_default().as_bytes()) {
        if value.is_empty() {
            return Err(HttpError::bad_request(format!("`{name}` is empty")));
        }
    }
    if ["to", "user", "conversation"].iter().all(|name| request.params.get(name).is_none()) {
        return Err(HttpError::bad_request("a deletion requires `to`, `user` or `conversation`"));
    }
    Ok(Json(jobs::delete_calls(&request.state.store, &request.filter).await?))
}
