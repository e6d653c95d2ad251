//! Responses and stream events of Bedrock's Converse API, which has its own schema.

use std::collections::{BTreeMap, btree_map::Entry};

use super::{content::MessageBlock, message::Message};
use crate::{
    domain::limits::{MAX_BLOCKS, compute_max_block_count},
    formats::{
        json::RawObject,
        usage::{self, TokenCounts, WritesByTtl, normalize_usage},
    },
};

const EVENT_TYPES: [&str; 4] = ["contentBlockStart", "contentBlockDelta", "messageStop", "metadata"];

pub fn parse_response(response: &RawObject) -> Result<Message, String> {
    let content = response.get_object("output").get_object("message").iter_objects("content");
    let max_block_count = compute_max_block_count(response.get_raw("output").map_or(0, str::len));
    let blocks = content.take(max_block_count).map(|block| MessageBlock::parse_converse(&block)).collect();
    let mut message = Message { blocks, has_content: true, ..Message::default() };
    update_stop_reason_and_usage(&mut message, response)?;
    Ok(message)
}

/// Applies an event, which can be wrapped in an object that names its type.
pub fn apply_event(
    message: &mut Message,
    blocks_by_index: &mut BTreeMap<u64, MessageBlock>,
    event: &RawObject,
) -> Result<(), String> {
    let unwrapped = EVENT_TYPES.into_iter().find(|name| event.has_field(name)).map(|name| event.get_object(name));
    let event = unwrapped.as_ref().unwrap_or(event);
    if let Some(index) = event.get_number("contentBlockIndex")
        && blocks_by_index.len() < MAX_BLOCKS
    {
        let content = event.get_object(if event.has_field("start") { "start" } else { "delta" });
        match blocks_by_index.entry(index as u64) {
            Entry::Occupied(block) => block.into_mut().apply_converse_delta(&content),
            // Text and reasoning blocks have no start event.
            Entry::Vacant(entry) => {
                entry.insert(MessageBlock::parse_converse(&content));
            }
        }
    }
    update_stop_reason_and_usage(message, event)
}

fn update_stop_reason_and_usage(message: &mut Message, object: &RawObject) -> Result<(), String> {
    message.stop_reason = object.get_string("stopReason").or(message.stop_reason.take());
    let service_tier = object.get_object("serviceTier").get_string("type").map(|tier| tier.to_ascii_lowercase());
    message.usage.service_tier = service_tier.or(message.usage.service_tier.take());
    let usage = object.get_object("usage");
    if !usage.is_empty() {
        message.usage.counts = parse_counts(&usage)?;
        message.is_finished = true;
    }
    Ok(())
}

fn parse_counts(usage: &RawObject) -> Result<TokenCounts, String> {
    let mut writes_by_ttl: Option<WritesByTtl> = None;
    for detail in usage.iter_objects("cacheDetails") {
        let count = detail.get_count("inputTokens")?.unwrap_or(0);
        let writes = writes_by_ttl.get_or_insert_default();
        if detail.has_value("ttl", "1h") {
            writes.one_hour += count;
        } else {
            writes.five_minutes += count;
        }
    }
    Ok(TokenCounts { writes_by_ttl, ..normalize_usage(usage, usage::BEDROCK)?.counts })
}
