//! AWS's binary framing of a stream, and the base64 chunks in which Bedrock wraps the API's events.

use aws_smithy_eventstream::frame::read_message_from;
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::formats::json::{RawObject, parse_leading_value};

/// The name of a header that every frame has.
const MESSAGE_TYPE_HEADER: &str = ":message-type";

/// The payload of each frame, up to the first invalid one. Any other body has none.
pub fn list_payloads(mut body: &[u8]) -> Vec<String> {
    let mut payloads = Vec::new();
    while let Ok(frame) = read_message_from(&mut body) {
        payloads.push(String::from_utf8_lossy(frame.payload()).into_owned());
    }
    payloads
}

/// Whether a logger has decoded such a stream as UTF-8, which corrupts its lengths and checksums.
pub fn is_decoded_as_text(body: &str) -> bool {
    body.contains('\0') && body.contains(MESSAGE_TYPE_HEADER)
}

/// A payload is the first JSON object after the headers of its frame.
pub fn find_payloads_in_text(body: &str) -> impl Iterator<Item = &str> {
    body.split(MESSAGE_TYPE_HEADER).skip(1).filter_map(|frame| parse_leading_value(&frame[frame.find("{\"")?..]))
}

/// The event in a chunk of `InvokeModelWithResponseStream`.
pub fn decode_chunk(event: &RawObject) -> Option<String> {
    let text = event.get_text("bytes").or_else(|| event.get_object("chunk").get_text("bytes"))?;
    BASE64_STANDARD.decode(&*text).ok().map(String::from_utf8_lossy_owned)
}
