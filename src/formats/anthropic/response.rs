//! Detects the encoding of a logged response: a message, a Converse or OpenAI response, an error body or an event stream.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{converse, event_stream, message::Message, openai, stream};
use crate::formats::json::{RawObject, iter_array, trim_bom, unquote_document};

/// `json` is a response body, or a JSON string that contains one.
pub fn parse_response_field(json: &str) -> Result<Message, String> {
    parse_response_body(&unquote_document(json))
}

/// The body can be binary.
pub fn parse_base64_body(text: &str) -> Result<Message, String> {
    let bytes = BASE64_STANDARD.decode(text.trim()).map_err(|error| format!("the response is not base64: {error}"))?;
    parse_binary_body(&bytes)
}

pub fn parse_binary_body(bytes: &[u8]) -> Result<Message, String> {
    match &event_stream::list_payloads(bytes)[..] {
        [] => parse_response_body(&String::from_utf8_lossy(bytes)),
        payloads => stream::parse_events(payloads.iter().map(String::as_str)),
    }
}

pub fn parse_response_body(body: &str) -> Result<Message, String> {
    let body = trim_bom(body).trim();
    if iter_array(body).next().is_some() {
        return stream::parse_events(iter_array(body));
    }
    if body.starts_with('{')
        && let Ok(object) = RawObject::parse(body)
    {
        let is_event = object.has_value("type", "message_start");
        return if is_event { stream::parse_events([body]) } else { parse_response_object(&object) };
    }
    if event_stream::is_decoded_as_text(body) {
        return stream::parse_events(event_stream::find_payloads_in_text(body));
    }
    stream::parse_server_sent_events(body)
}

pub fn parse_response_object(object: &RawObject) -> Result<Message, String> {
    if object.has_field("stopReason") {
        converse::parse_response(object)
    } else if openai::matches_schema(object) {
        let mut message = Message::default();
        openai::apply_object(&mut message, object)?;
        Ok(message)
    } else {
        Message::parse(object)
    }
}
