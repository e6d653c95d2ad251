//! The `stream_event` lines of `stream-json` output. Each has one event of the API's stream.

use super::session::Session;
use crate::formats::{
    anthropic::{Message, parse_events},
    exchange::Unrecorded,
    json::RawObject,
};

/// The start of a stream, its fallback blocks and its deltas.
const MAX_KEPT_EVENTS: usize = 8;

/// Returns the call as far as the stream has shown it. `None` for an event that does not affect its usage.
pub(super) fn parse_event(json: &str, session: &mut Session, agent: &str) -> Result<Option<Message>, Unrecorded> {
    let event = RawObject::parse(json).unwrap_or_default();
    let event_type = event.get_text("type").unwrap_or_default();
    let events = session.open_streams.entry(agent.into()).or_default();
    match &*event_type {
        "message_start" | "message_stop" => events.clear(),
        "message_delta" if events.is_empty() => return parse_isolated_delta(json).map(Some),
        "message_delta" => {}
        "content_block_start"
            if !events.is_empty() && event.get_object("content_block").has_value("type", "fallback") => {}
        _ => return Ok(None),
    }
    if event_type == "message_stop" {
        return Ok(None);
    }
    events.truncate(MAX_KEPT_EVENTS - 1);
    events.push(json.into());
    let mut message = parse_events(events.iter().map(String::as_str))?;
    message.has_content = !message.blocks.is_empty();
    Ok(Some(message))
}

/// Without its `message_start`, only the prompt counts can join a delta to its call. Those of a loop have grown since.
fn parse_isolated_delta(json: &str) -> Result<Message, Unrecorded> {
    let mut message = parse_events([json])?;
    let usage = &mut message.usage;
    let is_loop = usage.iterations.len() > 1 || usage.web_searches.unwrap_or(0) + usage.web_fetches.unwrap_or(0) > 0;
    if usage.counts.sum_prompt() == 0 || is_loop {
        return Err(Unrecorded::Skipped("a `message_delta` without its `message_start`"));
    }
    message.has_content = false;
    Ok(message)
}
