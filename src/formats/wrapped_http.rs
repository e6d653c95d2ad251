//! A request and a response whose bodies are one level down, as claude-trace logs them.

use super::{
    anthropic::{Message, Record, RequestBody, parse_response_field},
    exchange::{Exchange, Hints, Response, Unrecorded},
    http,
    json::RawObject,
    labels::parse_labels,
    timestamp::{compute_elapsed_ms, parse_timestamp_field},
};
use crate::domain::{LogFormat, Warnings};

/// The request, if the record is in this format.
pub fn find_request<'r, 'a>(record: &'r Record<'a>) -> Option<&'r RawObject<'a>> {
    match &record.request {
        Some(RequestBody::Split(request)) if request.messages.is_none() && request.fields.has_field("url") => {
            Some(&request.fields)
        }
        _ => None,
    }
}

pub fn parse_exchange<'a>(
    fields: &RawObject,
    request: &RawObject<'a>,
    hints: &Hints,
) -> Result<Exchange<'a>, Unrecorded> {
    let url = request.get_string("url").unwrap_or_default();
    http::require_messages_call(request, &url)?;
    let response = fields.get_object("response");
    let http_status = http::parse_status(&response, "status_code").or(http::parse_status(&response, "status"));
    let body =
        ["body", "body_raw", "events"].iter().find_map(|name| response.get_raw(name).filter(|json| *json != "\"\""));
    // Without a body, the request was never answered and its cost is unknown.
    let parsed = body.map_or_else(|| Ok(Message::default()), parse_response_field);
    let parse_time = |object, name| parse_timestamp_field(object, name, hints.zone.as_ref());
    let at = parse_time(request, "timestamp")?;
    let logged_at = parse_time(fields, "logged_at").unwrap_or_default();
    let mut warnings = Warnings::new();
    let mut exchange = Exchange {
        format: LogFormat::Har,
        at: at.or(logged_at).or(parse_time(fields, "timestamp")?),
        first_byte_ms: compute_elapsed_ms(at, parse_time(&response, "timestamp").unwrap_or_default()),
        duration_ms: compute_elapsed_ms(at, logged_at),
        labels: parse_labels(fields, &mut warnings),
        warnings,
        url: Some(url),
        http_status,
        request: request.get_raw("body").map(RequestBody::from_raw),
        response: Response::Message(http::recover_error_response(parsed, http_status)?),
        ..Exchange::default()
    };
    http::apply_headers(&mut exchange, request, "headers");
    http::apply_headers(&mut exchange, &response, "headers");
    Ok(exchange)
}
