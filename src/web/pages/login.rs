//! Exchanges a key for a session cookie.

use askama::Template;
use axum::{
    Form,
    http::{HeaderMap, StatusCode, header},
    response::{Html, IntoResponse, Redirect, Response},
};
use cookie::{Cookie, SameSite, time::Duration};
use serde::Deserialize;

use crate::{
    access::SESSION_TTL,
    store::Role,
    web::{
        auth::{SESSION_COOKIE, get_session_token},
        context::RequestContext,
        error::HttpError,
    },
};

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage<'a> {
    base_path: &'a str,
    title: &'a str,
    next: &'a str,
    error: Option<&'a str>,
}

#[derive(Deserialize)]
pub struct LoginForm {
    key: String,
    /// The path to redirect to after signing in.
    #[serde(default)]
    next: String,
}

pub async fn show_login_form(request: RequestContext) -> Html<String> {
    render_login_page(&request, request.params.get("next").unwrap_or("/"), None)
}

pub async fn sign_in(request: RequestContext, Form(form): Form<LoginForm>) -> Result<Response, HttpError> {
    let error = match request.state.keyring.find_role_by_key(&form.key).await? {
        Some(Role::Read | Role::Admin) => None,
        Some(Role::Ingest) => Some("This key has the role ingest. Use a key with the role read or admin."),
        None => Some("This key is unknown or revoked."),
    };
    if error.is_some() {
        return Ok((StatusCode::UNAUTHORIZED, render_login_page(&request, &form.next, error)).into_response());
    }
    let token = request.state.keyring.create_session(&form.key).await?;
    let path = if is_local_path(&form.next) { &form.next } else { "/" };
    Ok(redirect_with_cookie(&request, path, token, Duration::microseconds(SESSION_TTL)))
}

pub async fn sign_out(request: RequestContext, headers: HeaderMap) -> Result<Response, HttpError> {
    if let Some(token) = get_session_token(&headers) {
        request.state.keyring.delete_session(&token).await?;
    }
    Ok(redirect_with_cookie(&request, "/login", String::new(), Duration::ZERO))
}

fn render_login_page(request: &RequestContext, next: &str, error: Option<&str>) -> Html<String> {
    Html(LoginPage { base_path: &request.state.settings.base_path, title: "Sign in", next, error }.to_string())
}

/// Prevents an open redirect: browsers resolve `//host` and `/\host` to another origin.
fn is_local_path(path: &str) -> bool {
    path.starts_with('/') && !path[1..].starts_with(['/', '\\']) && path.bytes().all(|byte| byte.is_ascii_graphic())
}

fn redirect_with_cookie(request: &RequestContext, path: &str, token: String, max_age: Duration) -> Response {
    let base_path = &request.state.settings.base_path;
    let cookie = Cookie::build((SESSION_COOKIE, token))
        .path(if base_path.is_empty() { "/" } else { base_path })
        .max_age(max_age)
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(request.server_url.starts_with("https"));
    ([(header::SET_COOKIE, cookie.to_string())], Redirect::to(&format!("{base_path}{path}"))).into_response()
}
