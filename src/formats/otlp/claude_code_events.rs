//! Claude Code's OpenTelemetry events. Its metrics and spans are ignored, because they repeat the same usage.

use std::mem;

use super::item::TelemetryItem;
use crate::{
    domain::{CLAUDE_CODE_APP, Labels, LogFormat, SKILL_TAG, SUBAGENT_TAG, time::MILLISECOND},
    formats::{
        anthropic::{ApiError, Message, parse_response_body},
        exchange::{Exchange, ExchangeSink, Hints, Response, Unrecorded},
        http,
        json::RawObject,
        timestamp::{parse_duration_ms, parse_timestamp_field},
        usage::{self, normalize_usage},
    },
};

pub fn parse_event(event: TelemetryItem, hints: &Hints, sink: &mut ExchangeSink) {
    let attributes = &event.attributes;
    let name =
        attributes.get_string("event.name").or_else(|| event.fields.get_object("body").get_string("stringValue"));
    let response = match name.unwrap_or_default().trim_start_matches("claude_code.") {
        "api_request" => parse_api_request(attributes).map(Response::Message),
        "api_refusal" if !attributes.has_value("server_fallback_hop", "true") => {
            Ok(Response::Message(parse_refusal(attributes)))
        }
        "api_error" => Ok(Response::Message(Message::from_error(ApiError::from_kind("api_error")))),
        // Bodies are truncated at 60 KB, which most responses fit. The file that `body_ref` names is never opened.
        "api_response_body" if !attributes.has_value("body_truncated", "true") => match attributes.get_text("body") {
            Some(body) => parse_response_body(&body).map(Response::Message),
            None => return,
        },
        "compaction" if !attributes.has_value("success", "false") => parse_boundary(attributes),
        _ if event.has_token_counts() => return sink(Err(Unrecorded::USAGE_WITHOUT_CALL)),
        _ => return,
    };
    sink(response.and_then(|response| build_exchange(event, response, hints)).map_err(Unrecorded::from));
}

fn parse_api_request(attributes: &RawObject) -> Result<Message, String> {
    let mut message = Message::from_usage(normalize_usage(attributes, usage::CLAUDE_CODE)?);
    message.usage.speed = attributes.get_string("speed");
    Ok(message)
}

/// The event has no counts. It is a truncated copy of its call, which takes the category from it.
fn parse_refusal(attributes: &RawObject) -> Message {
    let mut message = Message {
        stop_reason: Some("refusal".into()),
        refusal_category: attributes.get_string("category"),
        ..Message::default()
    };
    message.usage.counts.output = Some(0);
    message.is_refusal_category_unknown =
        message.refusal_category.is_none() && !attributes.has_value("has_category", "false");
    message
}

fn parse_boundary(attributes: &RawObject) -> Result<Response, String> {
    let before = attributes.get_count("pre_tokens")?;
    let after = attributes.get_count("post_tokens")?;
    Ok(Response::Boundary { id: None, before, after })
}

/// An event can have redacted names, so those of a transcript take precedence.
fn build_default_labels(attributes: &RawObject) -> Labels {
    let is_main_thread = |source: &str| source.starts_with("repl_main_thread") || source == "sdk";
    let agent = attributes.get_string("query_source").filter(|source| !is_main_thread(source)).unwrap_or_default();
    let mut labels = Labels { agent, ..Labels::default() };
    for (tag, name) in [(SUBAGENT_TAG, "agent.name"), (SKILL_TAG, "skill.name")] {
        if let Some(value) = attributes.get_string(name) {
            labels.tags.insert(tag.into(), value);
        }
    }
    labels
}

fn build_exchange(event: TelemetryItem, response: Response, hints: &Hints) -> Result<Exchange<'static>, String> {
    let attributes = &event.attributes;
    let ended_at = parse_timestamp_field(attributes, "event.timestamp", hints.zone.as_ref())?
        .or_else(|| parse_timestamp_field(&event.fields, "timeUnixNano", None).unwrap_or_default());
    let duration_ms = match response {
        Response::Message(_) => parse_duration_ms(attributes, "duration_ms"),
        _ => None,
    };
    let has_response_body = matches!(&response, Response::Message(message) if message.id.is_some());
    let mut labels = Labels {
        user: event.find_string(&["user.email", "user.account_uuid", "user.id"]).unwrap_or_default(),
        conversation: attributes.get_string("session.id").unwrap_or_default(),
        ..event.resource.labels.clone()
    };
    let mut default_labels = build_default_labels(attributes);
    if labels.app == CLAUDE_CODE_APP {
        default_labels.app = mem::take(&mut labels.app);
    }
    Ok(Exchange {
        format: if has_response_body { LogFormat::Exchange } else { LogFormat::ClaudeCodeEvent },
        at: ended_at.map(|ended_at| ended_at - duration_ms.unwrap_or(0).cast_signed() * MILLISECOND),
        duration_ms,
        requested_model: attributes.get_string("model"),
        http_status: http::parse_status(attributes, "status_code"),
        request_id: attributes.get_string("request_id"),
        first_byte_ms: parse_duration_ms(attributes, "ttft_ms"),
        session_id: attributes.get_string("session.id"),
        labels,
        default_labels,
        warnings: event.resource.warnings.clone(),
        response,
        ..Exchange::default()
    })
}
