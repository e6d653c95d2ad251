//! Whether two records describe the same call. The answer does not depend on which arrived first.

use super::joins::{are_concurrent_spans, compare_by_join_keys};
use crate::domain::{Call, CallStatus, LabelKey, LogFormat, Micros, Prompt, Setting, is_api_message_id, time::HOUR};

/// Records with one id that are further apart are different calls. A wrong time zone shifts a copy by less.
pub(super) const MAX_TIME_BETWEEN_COPIES: Micros = 18 * HOUR;
/// The same for records that name different apps. Two loggers of one call differ by at most its duration.
const MAX_TIME_BETWEEN_COPIES_OF_TWO_APPS: Micros = HOUR;

pub(super) fn has_id(call: &Call) -> bool {
    call.message_id.is_some() || call.request_id.is_some()
}

fn have_common_id(first: &Call, second: &Call) -> bool {
    let is_id_of_second = |id: &String| second.message_id.iter().chain(&second.request_id).any(|other| other == id);
    first.message_id.iter().chain(&first.request_id).any(is_id_of_second)
}

/// For two records that share a key. Some gateways give many calls the same id.
pub(super) fn is_same_call(first: &Call, second: &Call) -> bool {
    if first.is_boundary() != second.is_boundary()
        || first.is_api_call() != second.is_api_call()
        || first.is_remainder()
        || second.is_remainder()
        || are_message_ids_different(first, second)
        || are_too_far_apart(first, second)
    {
        return false;
    }
    if !have_common_id(first, second)
        && let Some(is_same) = compare_by_join_keys(first, second)
    {
        return is_same;
    }
    // Formats count tokens and quote prompts differently, so between formats only the id decides.
    if first.format != second.format || are_concurrent_spans(first, second) {
        return first.is_failed() == second.is_failed();
    }
    if have_different_requests(first, second) {
        return false;
    }
    if first.status == CallStatus::Truncated || second.status == CallStatus::Truncated {
        return !are_conflicting(get_known_prompt_tokens(first), get_known_prompt_tokens(second));
    }
    // A log with requests has whole responses, so two different responses are two calls.
    let get_response = |call: &Call| call.prompt.as_ref().and(call.response.fingerprint);
    have_same_model(first, second)
        && iter_token_counts(first).eq(iter_token_counts(second))
        && get_error_kind(first) == get_error_kind(second)
        && !are_conflicting(get_response(first), get_response(second))
}

/// A gateway's own id can stand for any id of the API.
fn are_message_ids_different(first: &Call, second: &Call) -> bool {
    let ids = first.message_id.as_ref().zip(second.message_id.as_ref());
    ids.is_some_and(|(first, second)| first != second && is_api_message_id(first) == is_api_message_id(second))
}

/// Whether both values are known and differ.
pub(super) fn are_conflicting<T: PartialEq>(first: Option<T>, second: Option<T>) -> bool {
    first.zip(second).is_some_and(|(first, second)| first != second)
}

fn are_too_far_apart(first: &Call, second: &Call) -> bool {
    // A resumed transcript repeats old lines, and two equal ids are not a coincidence.
    let is_transcript = first.format == LogFormat::Transcript || second.format == LogFormat::Transcript;
    let share_both_ids = first.message_id.is_some()
        && first.request_id.is_some()
        && first.message_id == second.message_id
        && first.request_id == second.request_id;
    if is_transcript || share_both_ids || !first.has_logged_time() || !second.has_logged_time() {
        return false;
    }
    let are_apps_different = are_conflicting(get_logged_app(first), get_logged_app(second));
    let max_time = if are_apps_different { MAX_TIME_BETWEEN_COPIES_OF_TWO_APPS } else { MAX_TIME_BETWEEN_COPIES };
    (first.at - second.at).abs() > max_time
}

fn get_logged_app(call: &Call) -> Option<&str> {
    let is_logged = !call.labels.app.is_empty() && call.get_label_priority(&LabelKey::App).is_logged();
    is_logged.then_some(&call.labels.app)
}

fn have_different_requests(first: &Call, second: &Call) -> bool {
    let (Some(first_prompt), Some(second_prompt)) = (&first.prompt, &second.prompt) else { return false };
    // An effort equal to the model's default is omitted, so efforts are comparable only under one model.
    let is_effort_comparable = first.rate.model == second.rate.model;
    let list_settings = |prompt: &Prompt| {
        let is_compared =
            |setting: Setting| !setting.is_header() && (setting != Setting::Effort || is_effort_comparable);
        prompt.settings.iter().filter(|(setting, _)| is_compared(*setting)).copied().collect::<Vec<_>>()
    };
    if first_prompt.compute_digest() != second_prompt.compute_digest()
        || first_prompt.response_limits != second_prompt.response_limits
        || list_settings(first_prompt) != list_settings(second_prompt)
    {
        return true;
    }
    // A logger can omit `stream`, or markers that a gateway adds, so these count only between records without a time.
    if first.has_logged_time() || second.has_logged_time() {
        return false;
    }
    first_prompt.is_streamed != second_prompt.is_streamed
        || first_prompt.iter_breakpoints().ne(second_prompt.iter_breakpoints())
}

/// A finished server-tool loop reports sums, unlike the first event of its stream.
pub(super) fn get_known_prompt_tokens(call: &Call) -> Option<u64> {
    let tokens = call.get_first_prompt_tokens();
    (tokens > 0 && !call.response.is_usage_summed).then_some(tokens)
}

/// The rate's model depends on the aliases at the time of recording, so logged names are compared too.
fn have_same_model(first: &Call, second: &Call) -> bool {
    if first.rate.model == second.rate.model {
        return true;
    }
    match (&first.logged_model, &second.logged_model) {
        (Some(first_name), Some(second_name)) => first_name == second_name,
        (None, None) => false,
        // One is from format 1, which did not store the logged name.
        _ => {
            has_id(first)
                || first.rate.is_priced() != second.rate.is_priced()
                || (first.deployment.is_some() && first.deployment == second.deployment)
        }
    }
}

/// Loggers can split cache writes by TTL differently, so their sum is compared.
pub(super) fn iter_token_counts(call: &Call) -> impl Iterator<Item = [u64; 4]> {
    let tokens = call.iterations.iter().map(|iteration| iteration.tokens);
    tokens.map(|tokens| [tokens.input, tokens.sum_written(), tokens.read, tokens.output])
}

fn get_error_kind(call: &Call) -> Option<&str> {
    if let CallStatus::Failed(error) = &call.status { Some(&error.kind) } else { None }
}
