//! HTTP archives, as browsers and debugging proxies save them.

use super::{
    anthropic::{Message, RequestBody, parse_base64_body, parse_response_body},
    exchange::{Exchange, ExchangeSink, Hints, Response, Unrecorded},
    http,
    json::RawObject,
    timestamp::{parse_duration_ms, parse_timestamp_field},
};
use crate::domain::LogFormat;

pub fn matches_format(record: &RawObject) -> bool {
    record.get_raw("log").is_some_and(|log| log.starts_with('{'))
}

pub fn parse_exchanges(record: &RawObject, hints: &Hints, sink: &mut ExchangeSink) {
    let log = record.get_object("log");
    if !log.has_array("entries") {
        return sink(Err("a HAR file requires the array `log.entries`".into()));
    }
    for (index, entry) in log.iter_elements("entries").enumerate() {
        match parse_entry(entry, hints) {
            Err(Unrecorded::Rejected(error)) => sink(Err(format!("in `log.entries[{index}]`, {error}").into())),
            result => sink(result),
        }
    }
}

fn parse_entry<'a>(json: &'a str, hints: &Hints) -> Result<Exchange<'a>, Unrecorded> {
    let entry = &RawObject::parse(json).map_err(|_| "the entry is not an object")?;
    let request = entry.get_object("request");
    let url = request.get_string("url").unwrap_or_default();
    http::require_messages_call(&request, &url)?;
    let response = entry.get_object("response");
    let http_status = http::parse_status(&response, "status");
    let content = response.get_object("content");
    let text = content.get_text("text").unwrap_or_default();
    let parsed = if text.is_empty() {
        // The exporter did not capture the stream, so the call's cost is unknown.
        Ok(Message::default())
    } else if content.has_value("encoding", "base64") {
        parse_base64_body(&text)
    } else {
        parse_response_body(&text)
    };
    let mut exchange = Exchange {
        format: LogFormat::Har,
        at: parse_timestamp_field(entry, "startedDateTime", hints.zone.as_ref())?,
        duration_ms: parse_duration_ms(entry, "time"),
        url: Some(url),
        http_status,
        request: request.get_object("postData").get_raw("text").map(RequestBody::from_raw),
        response: Response::Message(http::recover_error_response(parsed, http_status)?),
        ..Exchange::default()
    };
    http::apply_headers(&mut exchange, &request, "headers");
    http::apply_headers(&mut exchange, &response, "headers");
    Ok(exchange)
}
