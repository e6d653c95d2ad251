//! Tollbook's own format: a response with optional request and metadata, or a bare response.
//! The response can be under `message` instead of `response`.

use super::{
    anthropic::{Message, Record, parse_base64_body, parse_response_field, parse_response_object},
    batch_results,
    exchange::{Exchange, Hints, Response, Unrecorded},
    http,
    json::RawObject,
    labels::parse_labels,
    timestamp::{parse_duration_ms, parse_timestamp_field},
};
use crate::domain::Warnings;

pub fn matches_format(record: &RawObject) -> bool {
    let is_bare_response = record.has_field("usage")
        || record.has_field("choices")
        || record.has_value("type", "error")
        || record.has_value("type", "message");
    record.has_field("response")
        || record.has_field("response_base64")
        || is_bare_response
        || record.get_object("message").has_field("usage")
}

pub fn parse_exchange<'a>(record: Record<'a>, hints: &Hints) -> Result<Exchange<'a>, Unrecorded> {
    let Record { fields, request } = record;
    let mut warnings = Warnings::new();
    let labels = parse_labels(&fields, &mut warnings);
    let mut exchange = Exchange {
        at: parse_timestamp_field(&fields, "timestamp", hints.zone.as_ref())?,
        duration_ms: parse_duration_ms(&fields, "duration_ms"),
        first_byte_ms: parse_duration_ms(&fields, "first_byte_ms"),
        labels,
        warnings,
        url: fields.get_string("url"),
        http_status: http::parse_status(&fields, "status"),
        request_id: fields.get_string("request_id"),
        request,
        ..Exchange::default()
    };
    let url = exchange.url.as_deref().unwrap_or_default();
    if url.contains("/count_tokens") || url.contains("count-tokens") {
        return Err(Unrecorded::COUNT_TOKENS);
    }
    let message = parse_message(&fields, url, exchange.http_status)?;
    if message.usage.is_empty() && is_count_tokens_response(&fields.get_object("response")) {
        return Err(Unrecorded::COUNT_TOKENS);
    }
    if message.is_openai && message.usage.is_empty() && fields.has_value("object", "chat.completion.chunk") {
        return Err(Unrecorded::Skipped("a chunk of a stream without its usage"));
    }
    exchange.response = Response::Message(message);
    http::apply_headers(&mut exchange, &fields, "request_headers");
    http::apply_headers(&mut exchange, &fields, "response_headers");
    Ok(exchange)
}

fn is_count_tokens_response(response: &RawObject) -> bool {
    response.has_field("input_tokens") && !response.has_field("output_tokens")
}

fn parse_message(fields: &RawObject, url: &str, http_status: Option<u16>) -> Result<Message, Unrecorded> {
    if let Some(text) = fields.get_text("response_base64") {
        let parsed = parse_base64_body(&text);
        let parsed = if fields.has_value("cut", "true") { Ok(parsed.unwrap_or_default()) } else { parsed };
        return Ok(http::recover_error_response(parsed, http_status)?);
    }
    if !fields.has_field("response") {
        let message = fields.get_object("message");
        return Ok(parse_response_object(if message.has_field("usage") { &message } else { fields })?);
    }
    let parsed = match fields.get_raw("response") {
        Some(_) if url.contains("/messages/batches") => {
            return batch_results::parse_message(&fields.get_object("response"));
        }
        // The connection closed early, possibly before the first event.
        Some(json) if fields.has_value("cut", "true") => Ok(parse_response_field(json).unwrap_or_default()),
        Some(json) => parse_response_field(json),
        None => Err("`response` is null".into()),
    };
    Ok(http::recover_error_response(parsed, http_status)?)
}
