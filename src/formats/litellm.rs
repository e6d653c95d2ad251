//! LiteLLM's `StandardLoggingPayload`, and the rows of its spend logs.

use std::borrow::Cow;

use jiff::tz::TimeZone;

use super::{
    anthropic::{ApiError, Message, Usage, parse_response_field},
    exchange::{Exchange, Hints, Response, Unrecorded},
    json::{RawObject, unquote_document},
    labels::{parse_label, parse_tags},
    provider::{is_claude_call, parse_platform},
    timestamp::{compute_elapsed_ms, parse_timestamp_field},
    usage::{TokenCounts, WritesByTtl},
};
use crate::domain::{IterationKind, Labels, LogFormat, Warnings};

const TOTAL_FIELDS: [&str; 3] = ["prompt_tokens", "completion_tokens", "total_tokens"];
/// Of a UUID or a W3C trace id.
const GENERATED_ID_DIGITS: usize = 32;

pub fn matches_format(record: &RawObject) -> bool {
    record.has_field("call_type") && record.has_field("startTime")
}

pub fn parse_exchange(payload: &RawObject, hints: &Hints) -> Result<Exchange<'static>, Unrecorded> {
    // A row of the spend logs can have its JSON columns as text.
    let metadata = payload.get_raw("metadata").map_or(Cow::Borrowed("{}"), unquote_document);
    let metadata = RawObject::parse(if metadata.is_empty() { "{}" } else { &metadata })
        .map_err(|_| "LiteLLM's legacy payload of Python strings is not supported; disable `generic_api_use_v1`")?;
    if payload.has_value("cache_hit", "true") {
        return Err(Unrecorded::Skipped("a response from LiteLLM's own cache"));
    }
    let model = payload.get_string("model");
    let provider = payload.get_string("custom_llm_provider").unwrap_or_default();
    let platform = parse_platform(&provider);
    // A Foundry deployment can have any name.
    if !is_claude_call(&provider, &model) && !provider.eq_ignore_ascii_case("azure_ai") {
        return Err(Unrecorded::OTHER_VENDOR);
    }
    let message = parse_message(payload, &metadata)?;
    // The spend logs are in UTC, and a database dump does not say so.
    let is_spend_log = payload.has_field("spend");
    let zone = hints.zone.clone().or(is_spend_log.then_some(TimeZone::UTC));
    let parse_time = |name| parse_timestamp_field(payload, name, zone.as_ref());
    let at = parse_time("startTime")?;
    let headers = payload.get_object("hidden_params").get_object("additional_headers");
    let mut warnings = Warnings::new();
    Ok(Exchange {
        format: LogFormat::Litellm,
        at,
        duration_ms: compute_elapsed_ms(at, parse_time("endTime").unwrap_or_default()),
        first_byte_ms: compute_elapsed_ms(at, parse_time("completionStartTime").unwrap_or_default()),
        labels: parse_labels(payload, &metadata, &mut warnings),
        warnings,
        url: payload.get_string("api_base"),
        platform,
        requested_model: model,
        // It can be Claude Code's, which LiteLLM takes from a header.
        session_id: payload.get_string("session_id").or(payload.get_string("trace_id")),
        logged_cost: payload.get_number("spend").or(payload.get_number("response_cost")),
        request_id: headers
            .get_string("llm_provider-request-id")
            .or(headers.get_string("llm_provider-x-amzn-requestid")),
        response: Response::Message(message),
        ..Exchange::default()
    })
}

fn parse_message(payload: &RawObject, metadata: &RawObject) -> Result<Message, Unrecorded> {
    let response = payload.get_raw("response").and_then(|json| parse_response_field(json).ok()).unwrap_or_default();
    let mut message = Message {
        id: payload
            .get_string("id")
            .or(payload.get_string("request_id"))
            .map(|id| id.trim_suffix("_batch_cost").into()),
        stop_reason: response.stop_reason,
        refusal_category: response.refusal_category,
        is_refusal_category_unknown: response.is_refusal_category_unknown,
        is_finished: true,
        ..Message::default()
    };
    let usage = parse_usage(payload, metadata);
    if payload.has_value("status", "failure") {
        let error =
            if payload.has_field("error_information") { payload } else { metadata }.get_object("error_information");
        let kind = error.get_string("error_class").unwrap_or_else(|| ApiError::GENERIC_KIND.into());
        message.error = Some(ApiError::from_kind(kind).with_message(error.get_string("error_message")));
        // Only a stream that has started has these counts. A prompt count alone is LiteLLM's estimate.
        if let Ok(usage) = usage
            && [usage.counts.output, usage.counts.read, usage.counts.written]
                .into_iter()
                .flatten()
                .any(|count| count > 0)
        {
            message.usage = usage;
            message.is_finished = false;
        }
        return Ok(message);
    }
    message.usage = usage?;
    if payload.get_text("call_type").is_some_and(|call_type| call_type.contains("_batch")) {
        if !message.usage.has_tokens() {
            return Err(Unrecorded::Skipped("a batch or its request, not a result"));
        }
        message.usage.service_tier = Some("batch".into());
        message.usage.is_aggregate = true;
    }
    Ok(message)
}

fn parse_usage(payload: &RawObject, metadata: &RawObject) -> Result<Usage, String> {
    let mut reported = metadata.get_object("usage_object");
    if reported.is_empty() {
        let details = metadata.get_object("additional_usage_values");
        let totals = TOTAL_FIELDS.into_iter().filter_map(|name| Some((name, payload.get_raw(name)?)));
        let fields = details.iter_fields().chain(totals).map(|(name, json)| (Cow::Owned(name.into()), json));
        reported = RawObject::from(fields.collect::<Vec<_>>());
    }
    let mut usage = Usage::parse(&reported)?;
    if reported.has_field("prompt_tokens") {
        subtract_compactions(&mut usage);
    }
    Ok(usage)
}

/// LiteLLM can sum all iterations. Hidden cost is relative to the API's top-level usage, which excludes compactions.
fn subtract_compactions(usage: &mut Usage) {
    let summed_output: Option<u64> = usage.iterations.iter().map(|entry| entry.counts.output).sum();
    if summed_output != usage.counts.output {
        return;
    }
    for compaction in usage.iterations.iter().filter(|entry| entry.kind == IterationKind::Compaction) {
        usage.counts = subtract_counts(usage.counts, compaction.counts);
    }
}

fn subtract_counts(total: TokenCounts, part: TokenCounts) -> TokenCounts {
    let subtract_count = |total: Option<u64>, part: Option<u64>| Some(total?.saturating_sub(part.unwrap_or(0)));
    let part_writes = part.writes_by_ttl.unwrap_or_default();
    TokenCounts {
        input: subtract_count(total.input, part.input),
        output: subtract_count(total.output, part.output),
        read: subtract_count(total.read, part.read),
        written: subtract_count(total.written, part.written),
        writes_by_ttl: total.writes_by_ttl.map(|writes| WritesByTtl {
            five_minutes: writes.five_minutes.saturating_sub(part_writes.five_minutes),
            one_hour: writes.one_hour.saturating_sub(part_writes.one_hour),
        }),
    }
}

fn parse_labels(payload: &RawObject, metadata: &RawObject, warnings: &mut Warnings) -> Labels {
    let mut tags = parse_tags(payload, "request_tags", warnings);
    tags.retain(|name, _| !name.starts_with("User-Agent"));
    let team_alias = metadata.get_string("user_api_key_team_alias");
    if let Some(team) = team_alias.or(metadata.get_string("user_api_key_team_id")).or(payload.get_string("team_id")) {
        tags.insert("team".into(), team);
    }
    tags.extend(parse_tags(metadata, "spend_logs_metadata", warnings));
    let end_user = parse_label(payload, "end_user", warnings);
    let key_user = metadata.get_string("user_api_key_user_id").or(payload.get_string("user"));
    Labels {
        app: parse_label(metadata, "user_api_key_alias", warnings).unwrap_or_default(),
        user: end_user.or(key_user).unwrap_or_default(),
        conversation: find_conversation(payload, metadata, warnings).unwrap_or_default(),
        tags,
        ..Labels::default()
    }
}

/// A payload's `trace_id` and a row's `session_id` are new on each call, unless the client sends a session.
fn find_conversation(payload: &RawObject, metadata: &RawObject, warnings: &mut Warnings) -> Option<String> {
    let is_spend_log = payload.has_field("spend");
    let session_id = parse_label(payload, "session_id", warnings);
    if session_id.is_some() && !is_spend_log {
        return session_id;
    }
    let id = session_id.or(payload.get_string("trace_id"))?;
    let mut client_fields =
        ["requester_custom_headers", "requester_metadata"].into_iter().filter_map(|name| metadata.get_raw(name));
    let is_from_client = client_fields.any(|json| json.contains(&id));
    let has_empty_session = payload.has_field("session_id") && !is_spend_log;
    let is_generated = id.bytes().filter(|byte| *byte != b'-').count() == GENERATED_ID_DIGITS
        && id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    (is_from_client || !(has_empty_session || is_generated)).then_some(id)
}
