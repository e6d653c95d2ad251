//! Amazon Bedrock's model invocation logs.

use super::{
    anthropic::{ApiError, RequestBody, parse_response_field},
    exchange::{Exchange, Hints, Response, Unrecorded},
    json::RawObject,
    labels::{parse_label, parse_tags},
    provider::is_claude_call,
    timestamp::parse_timestamp_field,
};
use crate::domain::{Labels, LogFormat, Warnings};

pub fn matches_format(record: &RawObject) -> bool {
    record.has_value("schemaType", "ModelInvocationLog")
        || (record.has_field("modelId") && record.has_field("operation"))
}

pub fn parse_exchange<'a>(invocation: &RawObject<'a>, hints: &Hints) -> Result<Exchange<'a>, Unrecorded> {
    let model = invocation.get_string("modelId").ok_or("`modelId` is missing")?;
    // The id of a profile or of provisioned throughput names no vendor.
    let names_vendor = model.rsplit('/').next().is_some_and(|id| id.contains('.'));
    if names_vendor && !is_claude_call("", [&model]) {
        return Err(Unrecorded::OTHER_VENDOR);
    }
    if invocation.has_value("operation", "CountTokens") {
        return Err(Unrecorded::COUNT_TOKENS);
    }
    let input = invocation.get_object("input");
    let output = invocation.get_object("output");
    let mut message = output.get_raw("outputBodyJson").map(parse_response_field).transpose()?.unwrap_or_default();
    if let Some(code) = invocation.get_string("errorCode")
        && message.usage.is_empty()
    {
        message.error = Some(ApiError::from_kind(code).with_message(message.error.take().map(|error| error.message)));
    } else {
        // A body over 100 KB is stored separately, which leaves only the record's own counters.
        if !message.usage.has_tokens() && input.has_field("inputTokenCount") {
            message.usage.counts = Default::default();
        }
        message.is_finished |= message.usage.is_empty();
        message.usage.fill_from_bedrock(&input)?;
        message.usage.fill_from_bedrock(&output)?;
    }
    let region = invocation.get_text("region").unwrap_or_default();
    let mut warnings = Warnings::new();
    Ok(Exchange {
        format: LogFormat::Bedrock,
        at: parse_timestamp_field(invocation, "timestamp", hints.zone.as_ref())?,
        labels: Labels {
            user: parse_label(&invocation.get_object("identity"), "arn", &mut warnings).unwrap_or_default(),
            tags: parse_tags(invocation, "requestMetadata", &mut warnings),
            ..Labels::default()
        },
        warnings,
        url: Some(format!("https://bedrock-runtime.{region}.amazonaws.com")),
        requested_model: Some(model),
        request_id: invocation.get_string("requestId"),
        request: input.get_raw("inputBodyJson").map(RequestBody::from_raw),
        response: Response::Message(message),
        ..Exchange::default()
    })
}
