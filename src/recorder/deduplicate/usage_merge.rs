//! Combines the usage of two copies, each of which can lack a fact that the price depends on.

use crate::domain::{Assumption, Call, CallStatus, LogFormat, Tokens};

/// Whether the format logs the API's own `usage`, as opposed to counts that a tool derived from it.
pub(super) fn has_api_usage(call: &Call) -> bool {
    call.format >= LogFormat::Transcript
        || call.format == LogFormat::SdkSpan
        || (call.format == LogFormat::OpenInference && call.response.has_content)
}

/// `None` for a call with several iterations, whose top-level counts are not all that it is billed for.
fn get_only_tokens(call: &Call) -> Option<Tokens> {
    match &call.iterations[..] {
        [only] if call.top_level_tokens.is_none() => Some(only.tokens),
        _ => None,
    }
}

/// Whether `truncated` is the more detailed copy, and lacks only the output count that `finished` has.
pub(super) fn lacks_only_output(truncated: &Call, finished: &Call) -> bool {
    let get_prompt_counts =
        |call| get_only_tokens(call).map(|tokens| [tokens.input, tokens.read, tokens.sum_written()]);
    truncated.status == CallStatus::Truncated
        && finished.status == CallStatus::Finished
        && has_api_usage(truncated)
        && !has_api_usage(finished)
        && get_prompt_counts(truncated).is_some()
        && get_prompt_counts(truncated) == get_prompt_counts(finished)
}

/// Gives `merged` the facts that it lacks or assumes and `other` shows. Returns whether it has changed.
pub(super) fn adopt_billing_facts(merged: &mut Call, other: &Call) -> bool {
    let has_new_region = adopt_region(merged, other);
    let Some((tokens, other_tokens)) = get_only_tokens(merged).zip(get_only_tokens(other)) else {
        return has_new_region;
    };
    let previous_iteration = merged.iterations[0].clone();
    let previous_status = merged.status.clone();
    if lacks_only_output(merged, other) {
        merged.status = CallStatus::Finished;
        merged.iterations[0].tokens.output = other_tokens.output;
        merged.web_searches = merged.web_searches.max(other.web_searches);
    }
    if tokens.sum_written() == other_tokens.sum_written() && remove_assumption(merged, other, Assumption::WriteTtl) {
        merged.iterations[0].tokens.write_5m = other_tokens.write_5m;
        merged.iterations[0].tokens.write_1h = other_tokens.write_1h;
    }
    adopt_refusal(merged, other);
    has_new_region || merged.status != previous_status || merged.iterations[0] != previous_iteration
}

/// Removes `assumption` if `merged` needs it and `other` does not.
fn remove_assumption(merged: &mut Call, other: &Call, assumption: Assumption) -> bool {
    let is_resolved = merged.assumptions.contains(&assumption) && !other.assumptions.contains(&assumption);
    if is_resolved {
        merged.assumptions.retain(|own| *own != assumption);
    }
    is_resolved
}

fn adopt_region(merged: &mut Call, other: &Call) -> bool {
    let is_region_shown =
        merged.is_region_assumed && !other.is_region_assumed && merged.rate.terms.platform == other.rate.terms.platform;
    if is_region_shown {
        merged.logged_region = other.logged_region;
        merged.is_region_assumed = false;
    }
    is_region_shown
}

fn adopt_refusal(merged: &mut Call, other: &Call) {
    let Some(category) = &other.iterations[0].refusal_category else { return };
    if merged.iterations[0].refusal_category.is_some() {
        if remove_assumption(merged, other, Assumption::RefusalCategory) {
            merged.iterations[0].refusal_category = Some(category.clone());
        }
    } else if merged.iterations[0].tokens.output == 0 {
        merged.iterations[0].refusal_category = Some(category.clone());
        if other.assumptions.contains(&Assumption::RefusalCategory) {
            merged.assumptions.push(Assumption::RefusalCategory);
        }
    }
}
