//! Whether two records that have no id in common are one call.

use crate::domain::{Call, CallStatus, JoinKey, LogFormat, Micros, time};

/// Between the times at which two loggers in one process record a call.
const MAX_TIME_DIFFERENCE: Micros = 5 * time::SECOND;
/// Some instrumentations add the placeholder in a stream's first event to its final output count.
const MAX_PLACEHOLDER_OUTPUT_TOKENS: u64 = 16;

/// `None` when the records share no join key that could make them one call.
pub(super) fn compare_by_join_keys(first: &Call, second: &Call) -> Option<bool> {
    let mut result = None;
    for key in &first.join_keys {
        let has_key = |key| second.join_keys.contains(&key);
        let is_same_call = match *key {
            JoinKey::SessionCounts(_) if has_key(*key) => is_same_session_call(first, second),
            JoinKey::RecordId(_) if has_key(*key) => true,
            JoinKey::RecordId(span) if has_key(JoinKey::ParentSpan(span)) => is_same_nested_call(first, second),
            JoinKey::ParentSpan(span) if has_key(JoinKey::RecordId(span)) => is_same_nested_call(first, second),
            JoinKey::ParentSpan(_) if has_key(*key) => false,
            _ => continue,
        };
        if is_same_call {
            return Some(true);
        }
        result = Some(false);
    }
    result
}

/// Whether two spans of one trace overlap in time. With one response id, they are two instrumentations of a call.
pub(super) fn are_concurrent_spans(first: &Call, second: &Call) -> bool {
    let is_shared_trace = |key: &JoinKey| matches!(key, JoinKey::Scope(_)) && second.join_keys.contains(key);
    first.join_keys.iter().any(is_shared_trace) && first.at < second.get_end_time() && second.at < first.get_end_time()
}

fn is_same_session_call(first: &Call, second: &Call) -> bool {
    if first.format == second.format && first.format != LogFormat::ClaudeCodeEvent {
        return first.hash_content() == second.hash_content();
    }
    let are_times_logged = first.has_logged_time() && second.has_logged_time();
    let are_finished = first.status == CallStatus::Finished && second.status == CallStatus::Finished;
    let are_events = first.format == LogFormat::ClaudeCodeEvent && second.format == LogFormat::ClaudeCodeEvent;
    let is_same_time = if are_events && are_finished {
        first.at == second.at
    } else {
        first.at <= second.get_end_time() + MAX_TIME_DIFFERENCE
            && second.at <= first.get_end_time() + MAX_TIME_DIFFERENCE
    };
    let are_request_ids_different =
        first.request_id.is_some() && second.request_id.is_some() && first.request_id != second.request_id;
    !are_request_ids_different
        && (!are_times_logged || is_same_time)
        && (!are_finished || sum_output(first) == sum_output(second))
        && !are_models_different(first, second)
}

fn is_same_nested_call(first: &Call, second: &Call) -> bool {
    first.is_failed() == second.is_failed()
        && sum_output(first).abs_diff(sum_output(second)) <= MAX_PLACEHOLDER_OUTPUT_TOKENS
}

/// An unpriced name can be a deployment of any model.
fn are_models_different(first: &Call, second: &Call) -> bool {
    first.rate.is_priced() && second.rate.is_priced() && first.rate.model != second.rate.model
}

fn sum_output(call: &Call) -> u64 {
    call.get_top_level_tokens().output
}
