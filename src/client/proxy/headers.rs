//! Selects the headers that the proxy forwards, records, or reads as labels.

use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use itertools::Itertools;
use serde_json::{Map, Value};

const LABEL_PREFIX: &str = "x-tollbook-";

/// Headers that apply to a single connection, and so are not forwarded.
const HOP_BY_HOP_HEADERS: [&str; 10] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "expect",
];

/// An allowlist, so that no credential is recorded.
const RECORDED_HEADERS: [&str; 6] = [
    "anthropic-beta",
    "x-claude-code-session-id",
    "x-claude-code-agent-id",
    "request-id",
    "anthropic-workspace-id",
    "x-amzn-requestid",
];

/// Removes the hop-by-hop headers, including those that `Connection` names, and the label headers.
pub fn select_forwarded_headers(mut headers: HeaderMap) -> HeaderMap {
    let mut removed_names: Vec<_> = headers
        .keys()
        .filter(|name| HOP_BY_HOP_HEADERS.contains(&name.as_str()) || name.as_str().starts_with(LABEL_PREFIX))
        .cloned()
        .collect();
    for value in headers.get_all(header::CONNECTION) {
        let options = value.as_bytes().split(|byte| *byte == b',');
        removed_names.extend(options.filter_map(|option| HeaderName::from_bytes(option.trim_ascii()).ok()));
    }
    for name in removed_names {
        headers.remove(name);
    }
    headers
}

/// Returns the allowlisted headers as a JSON object. Repeated values are joined with commas.
pub fn select_recorded_headers(headers: &HeaderMap) -> Value {
    let mut recorded = Map::new();
    for name in RECORDED_HEADERS {
        let value = headers.get_all(name).iter().filter_map(|value| value.to_str().ok()).join(",");
        if !value.is_empty() {
            recorded.insert(name.into(), value.into());
        }
    }
    recorded.into()
}

/// Sets the label fields of `envelope` from the `x-tollbook-*` headers.
pub fn apply_label_headers(headers: &HeaderMap, envelope: &mut Value) {
    for (name, value) in headers {
        let Some(label) = name.as_str().strip_prefix(LABEL_PREFIX) else { continue };
        let value = decode_label(value).into();
        match label {
            "app" | "user" => envelope[label] = value,
            "conversation" | "conversation-id" => envelope["conversation_id"] = value,
            _ => envelope["tags"][label.trim_prefix("tag-")] = value,
        }
    }
}

/// Most clients encode a header as UTF-8, but Node.js and Python's `http.client` use Latin-1.
fn decode_label(value: &HeaderValue) -> String {
    match str::from_utf8(value.as_bytes()) {
        Ok(text) => text.into(),
        Err(_) => encoding_rs::mem::decode_latin1(value.as_bytes()).into(),
    }
}
