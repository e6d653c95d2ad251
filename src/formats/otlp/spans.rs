//! Spans in the GenAI and OpenInference conventions. An inference span is a call, and an agent's span is a total.

use super::{
    item::TelemetryItem,
    span_usage::{has_usage, parse_usage},
};
use crate::{
    domain::{Assumption, Labels, LogFormat, TotalKind, UsageTotal, hash_session},
    formats::{
        anthropic::{ApiError, Message, RequestBody, parse_response_field},
        exchange::{Exchange, ExchangeSink, Hints, Response, Unrecorded},
        http,
        provider::{is_claude_call, parse_platform},
        span_ids::SpanIds,
        timestamp::{compute_elapsed_ms, parse_seconds_as_ms, parse_timestamp_field},
    },
    pricing::{is_plain_model_name, is_same_model},
};

const PROVIDER_ATTRIBUTES: [&str; 5] =
    ["gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system", "ai.model.provider"];
const MODEL_ATTRIBUTES: [&str; 4] =
    ["gen_ai.request.model", "llm.model_name", "ai.model.id", "langfuse.observation.model.name"];
const USER_ATTRIBUTES: [&str; 4] =
    ["user.id", "enduser.id", "ai.telemetry.metadata.userId", "traceloop.association.properties.user_id"];
const CONVERSATION_ATTRIBUTES: [&str; 4] = [
    "gen_ai.conversation.id",
    "session.id",
    "ai.telemetry.metadata.sessionId",
    "traceloop.association.properties.session_id",
];
const INFERENCE_OPERATIONS: [&str; 3] = ["chat", "text_completion", "generate_content"];
/// Agent spans that predate `gen_ai.operation.name` have one of these.
const AGENT_ATTRIBUTES: [&str; 3] = ["agent_name", "gen_ai.agent.name", "traceloop.entity.name"];
/// The numeric form of `STATUS_CODE_ERROR`.
const ERROR_STATUS_CODE: &str = "2";

#[derive(PartialEq)]
enum SpanKind {
    Inference,
    Agent,
    Other,
}

pub fn parse_span(span: TelemetryItem, hints: &Hints, sink: &mut ExchangeSink) {
    let has_usage = has_usage(&span);
    let has_result = has_usage || is_failed(&span) || span.attributes.has_field("output.value");
    match classify_span(&span, has_usage) {
        SpanKind::Inference if has_result => sink(parse_call(span, hints)),
        SpanKind::Agent if has_usage => sink(parse_total(span, hints)),
        _ if span.has_token_counts() => sink(Err(Unrecorded::USAGE_WITHOUT_CALL)),
        _ => {}
    }
}

fn classify_span(span: &TelemetryItem, has_usage: bool) -> SpanKind {
    let attributes = &span.attributes;
    let name = span.fields.get_text("name").unwrap_or_default();
    let select_kind = |is_inference, is_agent| match (is_inference, is_agent) {
        (true, _) => SpanKind::Inference,
        (false, true) => SpanKind::Agent,
        (false, false) => SpanKind::Other,
    };
    if name.starts_with("claude_code.") {
        SpanKind::Other
    } else if let Some(kind) = attributes.get_string("openinference.span.kind") {
        select_kind(kind == "LLM", kind == "AGENT")
    } else if let Some(operation) = attributes.get_string("gen_ai.operation.name") {
        select_kind(INFERENCE_OPERATIONS.contains(&operation.as_str()), operation == "invoke_agent")
    } else if name.starts_with("ai.") || attributes.has_field("ai.operationId") {
        // Vercel's `ai.generateText` repeats the counts of its `ai.generateText.doGenerate`.
        let operation = attributes.get_text("ai.operationId").unwrap_or(name);
        select_kind(operation.ends_with(".doGenerate") || operation.ends_with(".doStream"), false)
    } else {
        let has_response = attributes.has_field("gen_ai.response.id") || attributes.has_field("gen_ai.response.model");
        let is_agent = !has_response && AGENT_ATTRIBUTES.iter().any(|name| attributes.has_field(name));
        select_kind(has_usage && !is_agent, is_agent)
    }
}

fn is_failed(span: &TelemetryItem) -> bool {
    let code = span.fields.get_object("status").get_text("code");
    code.is_some_and(|code| code == ERROR_STATUS_CODE || code.ends_with("ERROR"))
}

fn get_ids(span: &TelemetryItem) -> SpanIds {
    SpanIds::parse(&span.fields, ["traceId", "spanId", "parentSpanId"])
}

/// The fields that a call and a total share.
fn start_exchange<'a>(span: &TelemetryItem<'a>) -> Result<Exchange<'a>, Unrecorded> {
    let attributes = &span.attributes;
    let provider = span.find_string(&PROVIDER_ATTRIBUTES).unwrap_or_default();
    let requested_model = span.find_string(&MODEL_ATTRIBUTES);
    let response_model = attributes.get_string("gen_ai.response.model");
    if !is_claude_call(&provider, requested_model.iter().chain(&response_model)) {
        return Err(Unrecorded::OTHER_VENDOR);
    }
    let at = parse_timestamp_field(&span.fields, "startTimeUnixNano", None)?;
    let ended_at = parse_timestamp_field(&span.fields, "endTimeUnixNano", None).unwrap_or_default();
    Ok(Exchange {
        at,
        duration_ms: compute_elapsed_ms(at, ended_at),
        join_keys: get_ids(span).list_join_keys(),
        url: attributes.get_string("url.full"),
        platform: parse_platform(&provider),
        requested_model,
        labels: Labels {
            user: span.find_string(&USER_ATTRIBUTES).unwrap_or_default(),
            conversation: span.find_string(&CONVERSATION_ATTRIBUTES).unwrap_or_default(),
            ..span.resource.labels.clone()
        },
        warnings: span.resource.warnings.clone(),
        ..Exchange::default()
    })
}

fn parse_call<'a>(span: TelemetryItem<'a>, hints: &Hints) -> Result<Exchange<'a>, Unrecorded> {
    let attributes = &span.attributes;
    let exchange = start_exchange(&span)?;
    let mut message = parse_message(&span, hints)?;
    let sdk_request_id = attributes.get_string("anthropic.request.id");
    let format = if attributes.has_field("openinference.span.kind") {
        LogFormat::OpenInference
    } else if sdk_request_id.is_some() {
        LogFormat::SdkSpan
    } else {
        LogFormat::Span
    };
    // The SDK sums the attempts of a fallback, and shows it only by the model that answered.
    if format == LogFormat::SdkSpan
        && let Some((requested, answered)) = exchange.requested_model.as_ref().zip(message.model.as_ref())
        && is_plain_model_name(requested)
        && !is_same_model(requested, answered)
    {
        message.usage.assumptions.push(Assumption::FallbackSummed);
    }
    Ok(Exchange {
        format,
        first_byte_ms: parse_seconds_as_ms(attributes, "gen_ai.response.time_to_first_chunk"),
        http_status: http::parse_status(attributes, "http.response.status_code"),
        request_id: sdk_request_id.or(get_ids(&span).span.filter(|_| message.id.is_none())),
        logged_cost: ["llm.cost.total", "gen_ai.cost.total_cost", "operation.cost"]
            .iter()
            .find_map(|name| attributes.get_number(name)),
        workspace: attributes.get_string("anthropic.workspace.id"),
        request: attributes.get_raw("input.value").map(RequestBody::from_raw),
        response: Response::Message(message),
        ..exchange
    })
}

fn parse_total<'a>(span: TelemetryItem<'a>, hints: &Hints) -> Result<Exchange<'a>, Unrecorded> {
    let exchange = start_exchange(&span).map_err(|_| Unrecorded::USAGE_WITHOUT_CALL)?;
    let ids = get_ids(&span);
    let usage = parse_usage(&span, hints)?;
    let (Some(trace), Some(record_id), Some(_), true) =
        (ids.hash_trace(), ids.hash_span(), exchange.at, usage.has_tokens())
    else {
        return Err(Unrecorded::USAGE_WITHOUT_CALL);
    };
    // The Agent SDK runs Claude Code, whose own logs of the session can have the same calls.
    let is_agent_sdk = span.scope_name.replace('-', "_").contains("claude_agent_sdk");
    let session = &exchange.labels.conversation;
    let total = UsageTotal {
        record_id,
        kind: TotalKind::Span,
        scope: if is_agent_sdk && !session.is_empty() { hash_session(session) } else { trace },
        counts: usage.to_summed_counts(),
        has_turn_ttls: false,
        turn_prompt_tokens: None,
        last_message_id: None,
        started_at: None,
    };
    let message = Message { model: span.attributes.get_string("gen_ai.response.model"), ..Message::from_usage(usage) };
    Ok(Exchange {
        format: LogFormat::Total,
        request_id: Some(total.format_id(None)),
        response: Response::Total { total, message },
        ..exchange
    })
}

fn parse_message(span: &TelemetryItem, hints: &Hints) -> Result<Message, String> {
    let attributes = &span.attributes;
    // OpenInference for Python logs the whole response, which has more detail than the attributes.
    if let Some(json) = attributes.get_raw("output.value")
        && let Ok(message) = parse_response_field(json)
        && !message.usage.is_empty()
    {
        return Ok(message);
    }
    let mut message = Message {
        id: span.find_string(&["gen_ai.response.id", "ai.response.id"]),
        model: span.find_string(&["gen_ai.response.model", "ai.response.model"]),
        usage: parse_usage(span, hints)?,
        stop_reason: attributes.get_string("anthropic.message.stop_reason"),
        refusal_category: attributes.get_string("anthropic.message.stop_details.category"),
        ..Message::default()
    };
    // Anthropic's SDK, which sets the request id, also sets the stop reason of every completed stream.
    message.is_finished = message.stop_reason.is_some() || !attributes.has_field("anthropic.request.id");
    if message.usage.is_empty() && is_failed(span) {
        let kind = attributes.get_string("error.type").unwrap_or_else(|| ApiError::GENERIC_KIND.into());
        message.error =
            Some(ApiError::from_kind(kind).with_message(span.fields.get_object("status").get_string("message")));
    }
    Ok(message)
}
