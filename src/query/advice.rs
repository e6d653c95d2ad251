//! The title and the fix of each miss cause and fault.

use crate::domain::{Fault, FindingCode, MissCause};

pub struct Advice {
    pub title: &'static str,
    pub fix: &'static str,
}

pub fn get_advice(code: FindingCode) -> Advice {
    let (title, fix) = match code {
        FindingCode::Cause(cause) => get_cause_advice(cause),
        FindingCode::Fault(fault) => get_fault_advice(fault),
    };
    Advice { title, fix }
}

/// The title and the fix.
fn get_cause_advice(cause: MissCause) -> (&'static str, &'static str) {
    match cause {
        MissCause::FirstUse => ("First use", "Nothing earlier could have been read, so there is nothing to fix."),
        MissCause::Compaction => ("New summary", "A new summary has to be written once, so there is nothing to fix."),
        MissCause::ContextEdited => (
            "Context edited by the server",
            "The server cleared or dropped blocks. If that is frequent, raise `clear_at_least` so that each edit removes more.",
        ),
        MissCause::Expired => (
            "Cache expired between calls",
            r#"The pause outlasted the TTL. `"cache_control": {"type": "ephemeral", "ttl": "1h"}` bridges it but makes every write more expensive, so switch only if the what-if for `ttl_1h` shows a net saving."#,
        ),
        MissCause::Concurrent => (
            "Parallel calls each wrote the same prefix",
            r#"Send one call first and start the others once its response has begun, or warm the cache beforehand with a `"max_tokens": 0` request."#,
        ),
        MissCause::ModelChanged => (
            "Model changed in mid-conversation",
            "Each model has its own cache. Keep one `model` for a conversation, and give other models side tasks with short prompts of their own.",
        ),
        MissCause::PlatformChanged => (
            "Platform changed in mid-conversation",
            "Each platform has its own cache. Route all calls of a conversation to one provider, and fail over only on errors.",
        ),
        MissCause::ToolsChanged => (
            "Tools changed between calls",
            r#"Send the same `tools`, in the same order and with the same key order, on every call: sort them once. Declare tools that come later up front with `"defer_loading": true`."#,
        ),
        MissCause::SystemChanged => (
            "System prompt changed between calls",
            "Keep `system` the same from call to call. Move the part that varies, such as the time or a name, into the newest user message.",
        ),
        MissCause::ParametersChanged => (
            "A parameter changed between calls",
            "This parameter is part of the cache key. Set it once and keep it for the whole conversation.",
        ),
        MissCause::MessagesChanged => (
            "Earlier messages were changed",
            "Only append to `messages`, and send earlier turns back exactly as they were. To shorten a history, cut it rarely and by a lot, or use compaction. If its end must change, put the breakpoint before that.",
        ),
        MissCause::Lookback => (
            "Too many new blocks after the cached prefix",
            r#"A breakpoint looks back only 20 blocks. Keep a `"cache_control": {"type": "ephemeral"}` on the last block of the previous request as well as on the newest."#,
        ),
        MissCause::BreakpointMisplaced => (
            "Breakpoint sits after the part that changes",
            r#"Put `"cache_control": {"type": "ephemeral"}` on the last block that all calls share, just before this one. For a system prompt: `"system": [{"type": "text", "text": "…", "cache_control": {"type": "ephemeral"}}]`."#,
        ),
        MissCause::NoBreakpoint => (
            "Caching is off although prompts repeat",
            r#"For conversations, add `"cache_control": {"type": "ephemeral"}` at the top level of the request. For single calls that share a prefix, put it on the last block that they share, usually the end of `system`."#,
        ),
        MissCause::BelowMinimum => (
            "Marked prefix is below the model's minimum",
            "Nothing this short is cached, and the marker costs nothing. To cache, move `cache_control` to a later block that stays the same, or use a model with a lower minimum.",
        ),
        MissCause::SystemLostToCompaction => (
            "Tools and system paid for again after a summary",
            r#"End `system` with a breakpoint of its own: `"system": [{"type": "text", "text": "…", "cache_control": {"type": "ephemeral"}}]`. It survives compaction."#,
        ),
        MissCause::Unexplained => (
            "Miss that the log does not explain",
            r#"Log request bodies and timestamps if you do not yet. Otherwise add `"diagnostics": {"previous_message_id": "msg_…"}` to ask the API, and check that all calls use one workspace."#,
        ),
    }
}

/// The title and the fix.
fn get_fault_advice(fault: Fault) -> (&'static str, &'static str) {
    match fault {
        Fault::HistoryNotCached => (
            "History is sent again after the last breakpoint",
            r#"Add `"cache_control": {"type": "ephemeral"}` at the top level of the request, beside `model`. It follows the conversation as it grows. If four blocks are marked already, unmark one first."#,
        ),
        Fault::WriteNeverRead => (
            "Writes to the cache are never read",
            "Each call caches a prefix that no other call uses. Remove `cache_control`, or move it to a block that the calls share.",
        ),
        Fault::SummaryNotCached => (
            "No breakpoint covers the summary",
            r#"Add `"cache_control": {"type": "ephemeral"}` to the `compaction` block when you send it back, or at the top level of the request."#,
        ),
        Fault::CompactionDropped => (
            "Summary was not sent back",
            "Send the `compaction` block back: append the whole `response.content` to the history, not only its text, or put an on-demand block in place of the messages that it summarised. Otherwise the summary is paid for and never used.",
        ),
        Fault::CompactionEmpty => (
            "Compaction returned no summary",
            r#"Add `"instructions": "Summarise the conversation so far. Do not call any tool."` to the compaction settings, and raise `max_tokens` if the response stopped at it."#,
        ),
        Fault::CompactionLeftover => (
            "Summarised messages are still sent",
            "After an on-demand summary, put its block first and remove every message that went into it. The API does not drop them for you.",
        ),
        Fault::CompactionLoop => (
            "Compacts again within two turns",
            "The context after a summary is too close to the trigger. Raise `trigger.value`, or shorten the tool results and kept turns that fill it again.",
        ),
        Fault::CompactionCold => (
            "Compaction ran on a cold cache",
            r#"The whole history was paid for in full only to be summarised. Compact before a pause, with `"compaction": {"type": "summarize"}`, while the cache is still warm."#,
        ),
        Fault::ThinkingPrefixChanged => (
            "Refused: thinking carried past a compaction or an edit",
            r#"Remove `thinking` and `redacted_thinking` blocks that follow a summary or any changed block, or set `"thinking": {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}`."#,
        ),
        Fault::ThinkingModified => (
            "Refused: a thinking block was altered",
            "Send `thinking` blocks back exactly as received, in their order.",
        ),
        Fault::CompactionNullFields => (
            "Refused: null fields in a compaction block",
            "`model_dump()` adds null fields that the API refuses. Use `to_dict()` or `model_dump(exclude_none=True)`.",
        ),
        Fault::BetaHeaderMissing => (
            "Refused: a beta header is missing",
            "Send `anthropic-beta: compact-2026-09-04` on every request that makes or holds an on-demand summary, and `thinking-binding-controls-2026-08-01` with `block_binding`.",
        ),
        Fault::CompactionBlockMisplaced => (
            "Refused: compaction block in the wrong place",
            "Keep only the newest `compaction` block, put it first, and remove the messages that it summarised.",
        ),
        Fault::CompactionBlockAltered => {
            ("Refused: compaction block was altered", "Send the `compaction` block back exactly as received.")
        }
        Fault::CompactionRequestInvalid => (
            "Refused: history cannot be summarised",
            "Answer every tool call before asking for a summary, send at least one message, and keep the number of distinct tools down.",
        ),
        Fault::ThreadMisused => (
            "Refused: thread lapsed or was misused",
            r#"Start again with `"thread": {"type": "create"}` and the whole history. A thread lapses after five minutes, and each response can be continued once."#,
        ),
        Fault::BreakpointsInvalid => (
            "Refused: invalid breakpoints",
            "Use at most four `cache_control` markers, the one-hour ones first, and none on empty text or a deferred tool. Remove old markers as the conversation grows.",
        ),
        Fault::PromptTooLong => {
            ("Refused: prompt is too long", "Compact earlier: lower `trigger.value`, or turn compaction on.")
        }
        Fault::PrefillUnsupported => ("Refused: prefill is not supported", "End `messages` with a user message."),
    }
}
