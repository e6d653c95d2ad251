//! Langfuse's traces and observations, from its pages, its API and its exports. A generation is a call.

use std::borrow::Cow;

use jiff::tz::TimeZone;

use super::{
    anthropic::{ApiError, Message, Usage, parse_response_field},
    exchange::{Exchange, ExchangeSink, Hints, Response, Unrecorded},
    json::{RawObject, unquote_document},
    labels::parse_tags,
    provider::is_claude_call,
    span_ids::SpanIds,
    timestamp::{compute_elapsed_ms, parse_timestamp_field},
    usage::{self, flatten_object, normalize_usage},
};
use crate::domain::{Labels, LogFormat, Warnings};

pub fn matches_format(record: &RawObject) -> bool {
    let has_trace_id = record.has_field("traceId") || record.has_field("trace_id");
    let has_start = record.has_field("startTime") || record.has_field("start_time");
    record.has_array("observations") || (has_trace_id && has_start && record.has_field("type"))
}

pub fn parse_exchanges(record: &RawObject, hints: &Hints, sink: &mut ExchangeSink) {
    let trace = if record.has_field("trace") { &record.get_object("trace") } else { record };
    if !record.has_array("observations") {
        return parse_observation(record, trace, hints, sink);
    }
    for observation in record.iter_objects("observations") {
        parse_observation(&observation, trace, hints, sink);
    }
}

fn parse_observation(observation: &RawObject, trace: &RawObject, hints: &Hints, sink: &mut ExchangeSink) {
    if observation.has_value("type", "generation") {
        sink(parse_generation(&remove_underscores(observation), trace, hints));
    }
}

/// An export has `start_time` where the API has `startTime`, and field names match in any letter case.
fn remove_underscores<'a>(object: &RawObject<'a>) -> RawObject<'a> {
    let fields = object.iter_fields().map(|(name, json)| (Cow::Owned(name.replace('_', "")), json));
    fields.collect::<Vec<_>>().into()
}

fn parse_generation(generation: &RawObject, trace: &RawObject, hints: &Hints) -> Result<Exchange<'static>, Unrecorded> {
    let model = generation.get_string("model").or(generation.get_string("providedModelName"));
    if !is_claude_call("", &model) {
        return Err(Unrecorded::OTHER_VENDOR);
    }
    let zone = hints.zone.clone().unwrap_or(TimeZone::UTC);
    let parse_time = |name| parse_timestamp_field(generation, name, Some(&zone));
    let at = parse_time("startTime")?;
    let ids = SpanIds::parse(generation, ["traceId", "id", "parentObservationId"]);
    let get_label = |name| generation.get_string(name).or(trace.get_string(name)).unwrap_or_default();
    let mut warnings = Warnings::new();
    let tags = parse_tags(if generation.has_field("tags") { generation } else { trace }, "tags", &mut warnings);
    Ok(Exchange {
        format: LogFormat::Langfuse,
        at,
        duration_ms: compute_elapsed_ms(at, parse_time("endTime").unwrap_or_default()),
        first_byte_ms: compute_elapsed_ms(at, parse_time("completionStartTime").unwrap_or_default()),
        labels: Labels { user: get_label("userId"), conversation: get_label("sessionId"), tags, ..Labels::default() },
        warnings,
        join_keys: ids.list_join_keys(),
        requested_model: model,
        logged_cost: generation.get_number("totalCost").or(generation.get_number("calculatedTotalCost")),
        request_id: ids.span,
        response: Response::Message(parse_message(generation)?),
        ..Exchange::default()
    })
}

fn parse_message(generation: &RawObject) -> Result<Message, Unrecorded> {
    // An integration can log the API's whole response as the output.
    if let Some(Ok(message)) = generation.get_raw("output").map(parse_response_field)
        && message.usage.has_tokens()
    {
        return Ok(message);
    }
    for name in ["usageDetails", "providedUsageDetails", "usage"] {
        let json = generation.get_raw(name).map(unquote_document).unwrap_or_default();
        let details = flatten_object(&RawObject::parse(&json).unwrap_or_default());
        let usage = Usage::from(normalize_usage(&details, usage::LANGFUSE)?);
        if usage.has_tokens() {
            return Ok(Message::from_usage(usage));
        }
    }
    if generation.has_value("level", "error") {
        let error = ApiError::from_kind(ApiError::GENERIC_KIND).with_message(generation.get_string("statusMessage"));
        return Ok(Message::from_error(error));
    }
    Err(Unrecorded::Skipped("a Langfuse generation without token counts"))
}
