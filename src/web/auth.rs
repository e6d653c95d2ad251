//! Authentication and authorization of requests.

use std::net::IpAddr;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use cookie::Cookie;

use super::{error::HttpError, middleware::is_page_path, state::SharedState};
use crate::{
    query::{AccessScope, Params},
    store::Role,
};

pub const SESSION_COOKIE: &str = "tollbook_session";

/// Runs the handler if the caller has `required_role`. `None` marks a public route.
/// An authorized request gets the caller's [`AccessScope`] as an extension.
pub async fn authorize_request(
    State((state, required_role)): State<(SharedState, Option<Role>)>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    if state.settings.is_loopback && state.keyring.has_never_had_keys().await? {
        // Prevents DNS rebinding: another site's hostname can resolve to loopback, but it still appears in `Host`.
        if !has_loopback_host(request.headers()) {
            let message = "this server has no keys, so `Host` must be localhost or a loopback address; \
                           create a key with `tollbook keys create NAME --role admin`";
            return Err(HttpError::new(StatusCode::FORBIDDEN, message));
        }
        return Ok(next.run(grant_access(request)).await);
    }
    let Some(required_role) = required_role else { return Ok(next.run(request).await) };
    match authenticate_caller(&state, request.headers()).await? {
        Some(role) if role == required_role || role == Role::Admin => Ok(next.run(grant_access(request)).await),
        Some(role) => Err(HttpError::new(
            StatusCode::FORBIDDEN,
            format!("this route requires the role `{required_role}`, but the key has the role `{role}`"),
        )),
        None if request.method() == Method::GET && is_page_path(request.uri().path()) => {
            let return_path = request.uri().path_and_query().map_or("/", |path| path.as_str());
            let params = Params::default().with("next", return_path);
            Ok(Redirect::to(&format!("{}/login{params}", state.settings.base_path)).into_response())
        }
        None => Err(HttpError::new(StatusCode::UNAUTHORIZED, "send a valid key as `Authorization: Bearer KEY`")),
    }
}

/// Keys have no label restrictions, so every authorized caller can read every call.
fn grant_access(mut request: Request) -> Request {
    request.extensions_mut().insert(AccessScope::UNRESTRICTED);
    request
}

/// Returns the role of the bearer key or, if there is no such header, of the session cookie.
async fn authenticate_caller(state: &SharedState, headers: &HeaderMap) -> Result<Option<Role>, HttpError> {
    if let Some(key) = get_bearer_key(headers) {
        return Ok(state.keyring.find_role_by_key(key).await?);
    }
    let Some(token) = get_session_token(headers) else { return Ok(None) };
    Ok(state.keyring.find_role_by_session(&token).await?)
}

fn has_loopback_host(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(header::HOST) else { return true };
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    let hostname = authority.host().trim_matches(['[', ']']);
    hostname.eq_ignore_ascii_case("localhost") || hostname.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn get_bearer_key(headers: &HeaderMap) -> Option<&str> {
    let (scheme, key) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(key)
}

pub fn get_session_token(headers: &HeaderMap) -> Option<String> {
    let header_values = headers.get_all(header::COOKIE).iter().filter_map(|value| value.to_str().ok());
    let mut cookies = header_values.flat_map(Cookie::split_parse).filter_map(Result::ok);
    cookies.find(|cookie| cookie.name() == SESSION_COOKIE).map(|cookie| cookie.value().to_owned())
}
