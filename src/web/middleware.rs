//! Middleware that applies to every request.

use std::time::Instant;

use askama::Template;
use axum::{
    extract::{MatchedPath, Request, State},
    http::{HeaderName, HeaderValue, header},
    middleware::Next,
    response::{Html, IntoResponse, Response},
};

use super::{error::HttpError, state::SharedState};

/// The policy blocks all scripts and all resources from other origins.
const SECURITY_HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];
const NON_PAGE_PREFIXES: [&str; 5] = ["/api/", "/v1/", "/healthz", "/metrics", "/static/"];

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    base_path: &'a str,
    title: &'a str,
    message: &'a str,
}

/// Whether a request for `path` expects HTML.
pub fn is_page_path(path: &str) -> bool {
    !NON_PAGE_PREFIXES.iter().any(|prefix| path.starts_with(prefix))
}

/// Keeps any of these headers that the handler has set.
pub async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Logs and counts a request by its route pattern only, because the path and query string can contain user labels.
pub async fn observe_request(State(state): State<SharedState>, request: Request, next: Next) -> Response {
    let start_time = Instant::now();
    let method = request.method().clone();
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let response = next.run(request).await;
    let duration = start_time.elapsed();
    tracing::debug!(%method, route, status = response.status().as_u16(), seconds = duration.as_secs_f64(), "request");
    state.metrics.record_request(route, response.status(), duration);
    response
}

/// On page paths, replaces the JSON body of an [`HttpError`] with HTML.
pub async fn render_error_page(State(state): State<SharedState>, request: Request, next: Next) -> Response {
    if !is_page_path(request.uri().path()) {
        return next.run(request).await;
    }
    let (mut parts, body) = next.run(request).await.into_parts();
    let Some(error) = parts.extensions.remove::<HttpError>() else {
        return Response::from_parts(parts, body);
    };
    let page = ErrorPage {
        base_path: &state.settings.base_path,
        title: error.status.canonical_reason().unwrap_or("Error"),
        message: &error.message,
    };
    parts.headers.remove(header::CONTENT_TYPE);
    parts.headers.remove(header::CONTENT_LENGTH);
    (parts, Html(page.to_string())).into_response()
}
