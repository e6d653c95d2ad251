//! HTTP status codes and headers, for the formats that log them.

use super::{
    anthropic::{ApiError, Message},
    exchange::{Exchange, Response, Unrecorded},
    json::RawObject,
};

/// The path suffixes of Messages calls, on every platform and through gateways.
const MESSAGES_PATH_SUFFIXES: [&str; 9] = [
    "/v1/messages",
    "/invoke",
    "/invoke-with-response-stream",
    "/converse",
    "/converse-stream",
    ":rawPredict",
    ":streamRawPredict",
    "/chat/completions",
    "/v1/responses",
];

pub fn is_messages_path(path: &str) -> bool {
    // Vertex counts tokens at `/models/count-tokens:rawPredict`.
    MESSAGES_PATH_SUFFIXES.iter().any(|suffix| path.trim_end_matches('/').ends_with(suffix))
        && !path.contains("count-tokens")
}

/// For a log of all of a client's requests. `request` has the `method`.
pub fn require_messages_call(request: &RawObject, url: &str) -> Result<(), Unrecorded> {
    let path = url.split('?').next().unwrap_or_default();
    if path.contains("/count_tokens") || path.contains("count-tokens") {
        return Err(Unrecorded::COUNT_TOKENS);
    }
    let is_safe_method = ["OPTIONS", "GET", "HEAD"].iter().any(|method| request.has_value("method", method));
    if is_safe_method || !is_messages_path(path) {
        return Err(Unrecorded::OTHER_ENDPOINT);
    }
    Ok(())
}

/// Replaces a parse error by an API error if the request failed. Its body can be anything, such as a gateway's HTML.
pub fn recover_error_response(parsed: Result<Message, String>, http_status: Option<u16>) -> Result<Message, String> {
    match (parsed, http_status) {
        (Err(_), Some(400..)) => Ok(Message::from_error(ApiError::from_kind(ApiError::GENERIC_KIND))),
        (parsed, _) => parsed,
    }
}

pub fn parse_status(object: &RawObject, name: &str) -> Option<u16> {
    object.get_number(name).map(|status| status as u16)
}

/// Copies the relevant headers from the field `name`: an object, or an array of names and values.
/// All other headers, including credentials, are discarded.
pub fn apply_headers(exchange: &mut Exchange, object: &RawObject, name: &str) {
    for (name, value) in object.get_object(name).iter_text_fields() {
        apply_header(exchange, &name, value);
    }
    for header in object.iter_objects(name) {
        if let Some(name) = header.get_text("name")
            && let Some(value) = header.get_string("value")
        {
            apply_header(exchange, &name, value);
        }
    }
}

fn apply_header(exchange: &mut Exchange, name: &str, value: String) {
    match name.to_ascii_lowercase().as_str() {
        "request-id" => exchange.request_id = Some(value),
        "x-amzn-requestid" if exchange.request_id.is_none() => exchange.request_id = Some(value),
        "anthropic-workspace-id" => exchange.workspace = Some(value),
        "anthropic-beta" => exchange.betas = Some(value),
        "x-claude-code-session-id" => {
            if exchange.labels.conversation.is_empty() {
                exchange.labels.conversation.clone_from(&value);
            }
            exchange.session_id = Some(value);
        }
        "x-amzn-bedrock-service-tier" if let Response::Message(message) = &mut exchange.response => {
            message.usage.service_tier.get_or_insert(value.to_ascii_lowercase());
        }
        "x-claude-code-agent-id" => exchange.labels.agent = value,
        _ => {}
    }
}
