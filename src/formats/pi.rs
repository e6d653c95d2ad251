//! The sessions of the coding agent pi, and the output of its JSON mode.

use super::{
    anthropic::{ApiError, Message, Usage},
    exchange::{Exchange, ExchangeSink, Hints, Response, Unrecorded},
    json::RawObject,
    project::name_project,
    provider::{is_claude_call, parse_platform},
    timestamp::{parse_duration_ms, parse_timestamp_field},
    usage::{self, normalize_usage},
};
use crate::domain::{Digest, Labels, LogFormat, PROJECT_TAG};

const APP: &str = "pi";
/// The entries that have a `usage` of their own.
const BILLED_ENTRY_TYPES: [&str; 3] = ["usage", "compaction", "branch_summary"];

/// What the earlier lines of a session have shown.
#[derive(Clone, Debug, Default)]
pub struct PiSession {
    labels: Labels,
    provider: String,
    model: Option<String>,
}

/// Matches the lines that no other format has. After a session's header, any line with a `type` is pi's.
pub fn matches_format(record: &RawObject) -> bool {
    let message = if record.has_field("type") && !record.has_field("uuid") {
        record.get_object("message")
    } else {
        return false;
    };
    let is_header = record.has_value("type", "session") && record.has_field("id");
    let has_pi_usage = message.get_object("usage").has_field("cacheRead");
    let is_other_entry =
        record.has_field("parentId") || (record.has_value("type", "message") && message.has_field("role"));
    is_header || has_pi_usage || (is_other_entry && !message.has_field("usage"))
}

pub fn parse_line(entry: &RawObject, session: &mut Option<PiSession>, hints: &Hints, sink: &mut ExchangeSink) {
    let session = session.get_or_insert_default();
    let entry_type = entry.get_text("type").unwrap_or_default().trim().to_ascii_lowercase();
    let message = entry.get_object("message");
    match &*entry_type {
        "session" => *session = parse_header(entry, hints),
        "model_change" => session.update_model(entry, "modelId"),
        // The JSON mode repeats a message in several events.
        "message" | "message_end" if message.has_field("usage") && !message.has_value("role", "toolResult") => {
            sink(parse_call(entry, &message, session, hints));
        }
        "compaction_end" if entry.get_object("result").get_raw("usage").is_some() => {
            sink(parse_call(entry, &entry.get_object("result"), session, hints));
        }
        _ if BILLED_ENTRY_TYPES.contains(&&*entry_type) && entry.get_raw("usage").is_some() => {
            sink(parse_call(entry, entry, session, hints));
        }
        _ => {}
    }
}

fn parse_header(header: &RawObject, hints: &Hints) -> PiSession {
    let mut labels = Labels { conversation: header.get_string("id").unwrap_or_default(), ..Labels::default() };
    if let Some(project) = header.get_text("cwd").and_then(|directory| name_project(&directory, hints)) {
        labels.tags.insert(PROJECT_TAG.into(), project);
    }
    PiSession { labels, ..PiSession::default() }
}

impl PiSession {
    fn update_model(&mut self, object: &RawObject, name: &str) {
        if let Some(model) = object.get_string(name) {
            self.model = Some(model);
            self.provider = object.get_string("provider").unwrap_or_default();
        }
    }
}

/// `body` has the usage. It is `entry` itself, or its message.
fn parse_call(
    entry: &RawObject,
    body: &RawObject,
    session: &mut PiSession,
    hints: &Hints,
) -> Result<Exchange<'static>, Unrecorded> {
    session.update_model(body, "model");
    let response_model = body.get_string("responseModel");
    if session.model.is_some() && !is_claude_call(&session.provider, session.model.iter().chain(&response_model)) {
        return Err(Unrecorded::OTHER_VENDOR);
    }
    let usage = Usage::from(normalize_usage(&body.get_object("usage"), usage::PI)?);
    // A message has the time of its request, and an entry that of its end.
    let parse_time = |object| parse_timestamp_field(object, "timestamp", hints.zone.as_ref());
    let at = parse_time(body)?.or(parse_time(entry)?);
    // A fork copies entries into another session, and an entry's id is unique only in its file.
    let counts = [usage.counts.sum_prompt(), usage.counts.output.unwrap_or(0)].map(Digest);
    let derived_id = at.map(|at| counts.into_iter().fold(Digest::from(at), Digest::chain_digest));
    let is_stopped = body.has_value("stopReason", "error") || body.has_value("stopReason", "aborted");
    let mut message = if is_stopped && !usage.has_tokens() {
        Message::from_error(ApiError::from_kind(ApiError::GENERIC_KIND).with_message(body.get_string("errorMessage")))
    } else {
        Message { is_finished: !is_stopped, ..Message::from_usage(usage) }
    };
    message.id = body.get_string("responseId");
    message.model = response_model;
    Ok(Exchange {
        format: LogFormat::Pi,
        at,
        duration_ms: parse_duration_ms(body, "durationMs"),
        labels: session.labels.clone(),
        default_labels: Labels { app: APP.into(), ..Labels::default() },
        platform: parse_platform(&session.provider),
        requested_model: session.model.clone(),
        request_id: derived_id.filter(|_| message.id.is_none()).map(|id| format!("pi-{:016x}", id.0)),
        response: Response::Message(message),
        ..Exchange::default()
    })
}
