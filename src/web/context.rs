//! The request extractor of pages and query routes, and the URLs that preserve its period and filters.

use std::ops::Range;

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, request::Parts},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{auth, error::HttpError, state::SharedState};
use crate::{
    domain::Micros,
    query::{AccessScope, Filter, LedgerReader, NO_LABEL, Params, TimeUnit},
    system::get_current_time,
};

const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const DEFAULT_HOST: &str = "127.0.0.1:8787";

#[derive(Clone)]
pub struct RequestContext {
    pub state: SharedState,
    pub params: Params,
    pub filter: Filter,
    /// The request path without the base path.
    pub path: String,
    pub is_signed_in: bool,
    /// The scheme, host and base path by which the client reaches this server.
    pub server_url: String,
    /// `None` on a public route, where the caller is not authenticated.
    access_scope: Option<AccessScope>,
}

impl FromRequestParts<SharedState> for RequestContext {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, state: &SharedState) -> Result<RequestContext, HttpError> {
        let params = Params::parse(parts.uri.query().unwrap_or_default());
        Ok(RequestContext {
            filter: Filter::parse(&params, &state.config.catalog, get_current_time())?,
            path: parts.uri.path().into(),
            is_signed_in: auth::get_session_token(&parts.headers).is_some(),
            server_url: build_server_url(&parts.headers, &state.settings.base_path),
            access_scope: parts.extensions.get().cloned(),
            state: state.clone(),
            params,
        })
    }
}

fn build_server_url(headers: &HeaderMap, base_path: &str) -> String {
    let get_header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    // The setup page embeds the URL in shell commands, so `Host` must not contain shell metacharacters.
    let is_valid_host = |host: &&str| host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-:[]".contains(&byte));
    let host = get_header("host").filter(is_valid_host).unwrap_or(DEFAULT_HOST);
    let scheme = if get_header("x-forwarded-proto") == Some("https") { "https" } else { "http" };
    format!("{scheme}://{host}{base_path}")
}

impl RequestContext {
    /// Opens a snapshot of the calls that the caller is authorized to read.
    pub async fn open_reader(&self) -> Result<LedgerReader, HttpError> {
        let Some(scope) = self.access_scope.clone() else {
            return Err(HttpError::from_internal_error("a public route cannot read the ledger"));
        };
        Ok(LedgerReader::open(&self.state.store, scope).await?)
    }

    pub fn build_url(&self, path: &str, params: &Params) -> String {
        format!("{}{path}{params}", self.state.settings.base_path)
    }

    /// Returns the URL of `path` with this request's period and filters.
    pub fn link_to(&self, path: &str) -> String {
        self.link_with_params(path, &[])
    }

    /// As `link_to`, with each of `overrides` replacing all values of its name.
    /// An empty value selects the calls without that label.
    pub fn link_with_params(&self, path: &str, overrides: &[(&str, &str)]) -> String {
        let mut params = self.params.to_period_and_filters();
        for (name, value) in overrides {
            params = params.with(name, if value.is_empty() { NO_LABEL } else { value });
        }
        self.build_url(path, &params)
    }

    /// Returns this page's URL with the parameter `name` set to `value` and pagination reset.
    pub fn link_to_self(&self, name: &str, value: impl ToString) -> String {
        self.build_url(&self.path, &self.params.without(&["page", "cursor"]).with(name, value))
    }

    pub fn link_to_call(&self, id: &str) -> String {
        self.link_to(&format!("/calls/{id}"))
    }

    /// The URL includes `app`, because `id` is unique only within an app.
    pub fn link_to_conversation(&self, id: &str, app: Option<&str>) -> String {
        let path = format!("/conversations/{}", utf8_percent_encode(id, PATH_SEGMENT));
        self.link_with_params(&path, &[("app", app.unwrap_or_default())])
    }

    /// Returns this request's parameters with `period` as `from` and `to`, and pagination reset.
    pub fn build_period_params(&self, period: &Range<Micros>) -> Params {
        let format_bound = |at| {
            if self.is_midnight(at) {
                TimeUnit::Day.format_bucket(at, &self.filter.zone)
            } else {
                self.filter.format_time(at)
            }
        };
        let params = self.params.without(&["period", "month", "page", "cursor"]);
        params.with("from", format_bound(period.start)).with("to", format_bound(period.end))
    }

    /// `Jan 2, 14:05`, with the year if it is not the current one.
    pub fn format_time(&self, at: Micros) -> String {
        let local_time = self.filter.to_local_time(at);
        let is_current_year = local_time.year() == self.filter.to_local_time(get_current_time()).year();
        local_time.strftime(if is_current_year { "%b %-d, %H:%M" } else { "%b %-d %Y, %H:%M" }).to_string()
    }

    /// `Dec 1, 2026 – Dec 31, 2026 · Europe/Berlin`
    pub fn format_period(&self) -> String {
        let format_date = |at| self.filter.to_local_time(at).strftime("%b %-d, %Y").to_string();
        let start =
            self.filter.from.map(|at| if self.is_midnight(at) { format_date(at) } else { self.format_time(at) });
        // `to` is exclusive, so a period that ends at midnight shows the preceding date.
        let end =
            self.filter.to.map(|at| if self.is_midnight(at) { format_date(at - 1) } else { self.format_time(at) });
        let period = match (start, end) {
            (Some(start), Some(end)) if start == end => start,
            (Some(start), Some(end)) => format!("{start} – {end}"),
            (Some(start), None) => format!("Since {start}"),
            (None, Some(end)) => format!("Through {end}"),
            (None, None) => "All time".into(),
        };
        format!("{period} · {}", self.filter.get_zone_name())
    }

    fn is_midnight(&self, at: Micros) -> bool {
        TimeUnit::Day.get_bucket(at, &self.filter.zone).start == at
    }
}
