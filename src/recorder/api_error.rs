//! Classifies an API error by its message, so that the message does not have to be stored.

use super::sanitize::sanitize_code;
use crate::{
    domain::{CallError, Fault, RequestPath},
    formats::anthropic::ApiError,
};

/// Substrings of `code:{code} {message}`. The first match determines the fault.
const FAULT_PATTERNS: [(&str, Fault); 24] = [
    ("compaction_block_misplaced", Fault::CompactionBlockMisplaced),
    ("compaction_block_ambiguous", Fault::CompactionBlockMisplaced),
    ("compaction_signature_invalid", Fault::CompactionBlockAltered),
    ("compaction_content_mismatch", Fault::CompactionBlockAltered),
    ("compaction_tool_changes_mismatch", Fault::CompactionBlockAltered),
    ("compaction_incomplete_turn", Fault::CompactionRequestInvalid),
    ("compaction_nothing_to_summarize", Fault::CompactionRequestInvalid),
    ("compaction_too_many_tool_references", Fault::CompactionRequestInvalid),
    ("code:thread_", Fault::ThreadMisused),
    ("bound to a different conversation", Fault::ThinkingPrefixChanged),
    ("Invalid `signature` in `thinking` block", Fault::ThinkingModified),
    ("in the latest assistant message cannot be modified", Fault::ThinkingModified),
    ("block_binding: Extra inputs are not permitted", Fault::BetaHeaderMissing),
    ("compaction.citations: Extra inputs are not permitted", Fault::CompactionNullFields),
    ("compaction.text: Extra inputs are not permitted", Fault::CompactionNullFields),
    ("requires anthropic-beta: compact-", Fault::BetaHeaderMissing),
    ("tag 'compaction' found", Fault::BetaHeaderMissing),
    ("blocks with cache_control may be provided", Fault::BreakpointsInvalid),
    ("cache_control block must not come after", Fault::BreakpointsInvalid),
    ("cache_control cannot be set", Fault::BreakpointsInvalid),
    ("both defer_loading=true and cache_control", Fault::BreakpointsInvalid),
    ("prompt is too long", Fault::PromptTooLong),
    ("does not support assistant message prefill", Fault::PrefillUnsupported),
    ("unexpected block type `compaction`", Fault::BetaHeaderMissing),
];

pub fn classify_error(http_status: Option<u16>, error: Option<&ApiError>) -> CallError {
    let Some(error) = error else {
        return CallError { http_status, kind: ApiError::GENERIC_KIND.into(), fault: None, path: None };
    };
    let text = format!("code:{} {}", error.code.as_deref().unwrap_or_default(), error.message);
    CallError {
        http_status,
        kind: sanitize_code(error.code.as_ref().unwrap_or(&error.kind)),
        fault: FAULT_PATTERNS.iter().find(|(pattern, _)| text.contains(pattern)).map(|(_, fault)| *fault),
        path: parse_leading_path(&error.message),
    }
}

/// Parses the prefix of most validation errors, such as `messages.1.content.0`.
fn parse_leading_path(error_message: &str) -> Option<RequestPath> {
    match error_message.split([':', '.']).take(4).collect::<Vec<_>>()[..] {
        ["messages", message_index, "content", block_index] => {
            Some(RequestPath::Message(message_index.parse().ok()?, block_index.parse().ok()?))
        }
        _ => None,
    }
}
