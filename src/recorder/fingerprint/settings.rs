//! The request parameters that affect caching, compaction and deduplication.

use super::block::BILLING_HEADER_PREFIX;
use crate::{
    domain::{CompactionRequest, Digest, Setting, Thread},
    formats::{
        Exchange,
        json::{RawObject, decode_value},
    },
};

/// The API's default for `trigger.value`.
const DEFAULT_COMPACTION_TRIGGER_TOKENS: u64 = 150_000;

/// Hashes the settings that differ from their default.
/// The default effort depends on the model, so the pricer removes it.
pub fn hash_settings(request: &RawObject, exchange: &Exchange) -> Vec<(Setting, Digest)> {
    let output_config = request.get_object("output_config");
    let tool_choice = request.get_object("tool_choice");
    let is_default_tool_choice =
        tool_choice.has_value("type", "auto") && !tool_choice.has_value("disable_parallel_tool_use", "true");
    let parameters = [
        (Setting::Speed, if request.has_value("speed", "fast") { request.get_raw("speed") } else { None }),
        (Setting::ToolChoice, if is_default_tool_choice { None } else { request.get_raw("tool_choice") }),
        (Setting::Thinking, request.get_raw("thinking")),
        (Setting::Effort, output_config.get_raw("effort")),
        (Setting::OutputFormat, output_config.get_raw("format").or(request.get_raw("output_format"))),
        (Setting::ContextManagement, request.get_raw("context_management")),
    ];
    let mut settings = Vec::new();
    for (setting, json) in parameters {
        if let Some(json) = json {
            settings.push((setting, hash_canonical_json(json)));
        }
    }
    for (setting, header) in [(Setting::Workspace, &exchange.workspace), (Setting::Betas, &exchange.betas)] {
        if let Some(header) = header {
            settings.push((setting, hash_header_values(header)));
        }
    }
    settings.extend(hash_attribution(request, exchange).map(|digest| (Setting::Attribution, digest)));
    settings
}

/// Anthropic's own hosts remove the attribution block. Another upstream can keep it in the prompt.
fn hash_attribution(request: &RawObject, exchange: &Exchange) -> Option<Digest> {
    if exchange.url.as_ref().is_none_or(|url| url.contains(".anthropic.com") || !url.contains("://")) {
        return None;
    }
    let first_block = request.iter_objects("system").next()?;
    let text = first_block.get_text("text")?;
    text.starts_with(BILLING_HEADER_PREFIX).then(|| Digest::from_bytes(text.as_ref()))
}

/// Whether the API would reject the request with `max_tokens: 0`.
pub fn rejects_refresh(request: &RawObject) -> bool {
    let tool_choice = request.get_object("tool_choice");
    request.get_object("thinking").has_value("type", "enabled")
        || request.get_object("output_config").get_raw("format").or(request.get_raw("output_format")).is_some()
        || tool_choice.has_value("type", "any")
        || tool_choice.has_value("type", "tool")
        || request.get_raw("compaction").is_some()
}

/// Independent of whitespace and key order.
fn hash_canonical_json(json: &str) -> Digest {
    let mut value = decode_value(json).unwrap_or_default();
    value.sort_all_objects();
    Digest::from_bytes(value.to_string())
}

/// Independent of the order of the comma-separated values.
fn hash_header_values(header: &str) -> Digest {
    Digest(header.split(',').map(|value| Digest::from_bytes(value.trim()).0).fold(0, u64::wrapping_add))
}

pub fn hash_response_limits(request: &RawObject) -> u16 {
    let stop_sequences = request.get_raw("stop_sequences").map_or_default(hash_canonical_json);
    let max_tokens = request.get_number("max_tokens").unwrap_or_default();
    stop_sequences.chain_digest(Digest(max_tokens.to_bits())).0 as u16
}

pub fn parse_thread(request: &RawObject) -> Option<Thread> {
    let thread = request.get_object("thread");
    match thread.get_text("previous_message_id") {
        Some(id) => Some(Thread::Continue(Digest::from_bytes(id.as_ref()))),
        None => thread.has_value("type", "create").then_some(Thread::Create),
    }
}

pub fn parse_compaction_request(request: &RawObject) -> Option<CompactionRequest> {
    if request.get_raw("compaction").is_some() {
        return Some(CompactionRequest::OnDemand);
    }
    let mut edits = request.get_object("context_management").iter_objects("edits");
    let edit = edits.find(|edit| edit.get_text("type").is_some_and(|edit_type| edit_type.starts_with("compact_")))?;
    let trigger = edit.get_object("trigger").get_count("value").ok().flatten();
    Some(CompactionRequest::Threshold { trigger: trigger.unwrap_or(DEFAULT_COMPACTION_TRIGGER_TOKENS) })
}
