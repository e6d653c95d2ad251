//! The output of batch jobs on Bedrock and Vertex. A row has no timestamp.

use super::{
    anthropic::{ApiError, Message, Record, RequestBody, parse_response_field},
    exchange::{Exchange, Response, Unrecorded},
    json::RawObject,
    labels::parse_labels,
};
use crate::domain::{LogFormat, Platform, Warnings};

pub fn matches_format(record: &RawObject) -> bool {
    is_bedrock_row(record) || is_vertex_row(record)
}

fn is_bedrock_row(record: &RawObject) -> bool {
    record.has_field("modelInput") || record.has_field("modelOutput") || record.has_field("totalRecordCount")
}

/// Its `status` is empty or an error text, where that of an exchange is a number.
fn is_vertex_row(record: &RawObject) -> bool {
    let has_status_text = record.has_field("status") && record.get_number("status").is_none();
    let has_vertex_id = record.get_raw("response").is_some_and(|json| json.contains("msg_vrtx_"));
    record.has_field("custom_id")
        && !record.has_field("result")
        && (has_status_text || (has_vertex_id && !record.has_field("status") && !record.has_field("url")))
}

pub fn parse_exchange(record: Record) -> Result<Exchange, Unrecorded> {
    let Record { fields, request } = record;
    let is_bedrock = is_bedrock_row(&fields);
    let body = fields.get_raw(if is_bedrock { "modelOutput" } else { "response" });
    let error_message =
        if is_bedrock { fields.get_object("error").get_string("errorMessage") } else { fields.get_string("status") };
    let mut message = match (body.map(parse_response_field), error_message) {
        (Some(Ok(message)), _) if !message.usage.is_empty() => message,
        (_, Some(text)) => Message::from_error(ApiError::from_kind(ApiError::GENERIC_KIND).with_message(Some(text))),
        (Some(parsed), None) => parsed?,
        (None, None) => return Err(Unrecorded::Skipped("a batch or its request, not a result")),
    };
    message.usage.service_tier = Some("batch".into());
    let mut warnings = Warnings::new();
    Ok(Exchange {
        format: LogFormat::BatchResult,
        labels: parse_labels(&fields, &mut warnings),
        warnings,
        platform: Some(if is_bedrock { Platform::Bedrock } else { Platform::Vertex }),
        // A Converse response and an error have no id of their own.
        request_id: fields.get_string("recordId").or(fields.get_string("custom_id")).filter(|_| message.id.is_none()),
        request: request.or_else(|| fields.get_raw("modelInput").map(RequestBody::from_raw)),
        response: Response::Message(message),
        ..Exchange::default()
    })
}
