//! Tells Claude Code's lines from the records of other logs.

use crate::formats::json::RawObject;

const ID_FIELDS: [&str; 7] = ["sessionId", "session_id", "uuid", "leafUuid", "messageId", "parentUuid", "agentId"];
/// Unlike `uuid` and `session_id`, these are rare in other logs.
const DISTINCTIVE_FIELDS: [&str; 3] = ["sessionId", "parentUuid", "isSidechain"];
/// The types of the lines that can mention token counts without being a call.
const NON_CALL_TYPES: [&str; 8] =
    ["result", "system", "stream_event", "cost-state", "progress", "user", "summary", "file-history-snapshot"];

/// Whether the record is Claude Code's, even though it has a `usage` like a response.
pub fn is_distinct_line(record: &RawObject) -> bool {
    let is_assistant_line =
        if record.has_field("type") { record.has_value("type", "assistant") } else { has_distinctive_field(record) };
    if is_assistant_line {
        return record.has_field("message") && !has_only_top_level_usage(record);
    }
    if record.has_value("type", "user") {
        return matches_format(record) && !record.has_field("usage");
    }
    // A run's `result` has a `usage` that repeats its calls. Unlike a response, it names no model.
    is_non_call_line(record) && !record.has_field("model") && !record.get_object("message").has_field("usage")
}

fn has_only_top_level_usage(record: &RawObject) -> bool {
    record.has_field("usage") && !record.get_object("message").has_field("usage")
}

/// Whether a record that matches the format is certainly Claude Code's.
pub fn is_from_claude_code(record: &RawObject) -> bool {
    has_distinctive_field(record) || is_non_call_line(record)
}

fn has_distinctive_field(record: &RawObject) -> bool {
    DISTINCTIVE_FIELDS.iter().any(|name| record.has_field(name))
}

fn is_non_call_line(record: &RawObject) -> bool {
    matches_format(record) && NON_CALL_TYPES.iter().any(|line_type| record.has_value("type", line_type))
}

/// Matches the lines of every type, and also records of other logs that have a type and an id.
pub fn matches_format(record: &RawObject) -> bool {
    record.has_field("type") && ID_FIELDS.iter().any(|name| record.has_field(name))
}
