//! Results of Message Batches. A line has no timestamp and no request.

use super::{
    anthropic::{Message, parse_response_object},
    exchange::{Exchange, Response, Unrecorded},
    json::RawObject,
};
use crate::domain::LogFormat;

pub fn matches_format(record: &RawObject) -> bool {
    // Other formats can carry the id of a batch request too.
    let has_own_response = record.has_field("usage") || record.has_field("message");
    record.has_field("custom_id") && !record.has_field("response") && (record.has_field("result") || !has_own_response)
}

pub fn parse_exchange(record: &RawObject) -> Result<Exchange<'static>, Unrecorded> {
    let message = parse_message(record)?;
    Ok(Exchange {
        format: LogFormat::BatchResult,
        // An error result has no id of its own.
        request_id: if message.error.is_some() { record.get_string("custom_id") } else { None },
        response: Response::Message(message),
        ..Exchange::default()
    })
}

pub fn parse_message(record: &RawObject) -> Result<Message, Unrecorded> {
    let result = record.get_object("result");
    let mut message = match result.get_text("type").map(|kind| kind.to_ascii_lowercase()).as_deref() {
        Some("succeeded") => parse_response_object(&result.get_object("message"))?,
        Some("errored") => parse_response_object(&result.get_object("error"))?,
        Some("canceled" | "expired") => return Err(Unrecorded::Skipped("a batch request that never ran")),
        None if !record.has_field("result") => {
            return Err(Unrecorded::Skipped("a batch or its request, not a result"));
        }
        _ => return Err("`result.type` must be succeeded, errored, canceled or expired".into()),
    };
    message.usage.service_tier = Some("batch".into());
    Ok(message)
}
