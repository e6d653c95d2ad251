//! Fits a call's reuses to the read that the API reported, so that the unchanged replay equals the bill.
//! A miss that the model cannot explain stays a miss under every policy, and such a hit stays a hit.

use crate::{
    analysis::{context::AnalysisContext, miss_classification::TOKEN_COUNT_TOLERANCE, percent::exceeds_percent},
    domain::{Analysis, FindingCategory, MissCause, PrefixTrace, PromptTrace, Reuse, Verdict},
};

/// A read that exceeds a readable prefix's estimated length by at most this share is a read of that prefix.
const MAX_UNDERESTIMATE_PERCENT: u64 = 50;

/// `obstacle` is the verdict's.
pub fn calibrate_reuses(
    context: &AnalysisContext,
    analysis: &Analysis,
    obstacle: Option<FindingCategory>,
    trace: &mut PromptTrace,
) {
    let read_tokens = context.prompt.tokens.read;
    let is_capped = obstacle.is_none() && is_miss_under_any_policy(&analysis.verdict);
    for reuse in trace.reuses.iter_mut().filter(|reuse| reuse.obstacle != Some(FindingCategory::SUMMARY)) {
        if read_tokens > 0
            && reuse.tokens.abs_diff(read_tokens) <= TOKEN_COUNT_TOLERANCE
            && let Some(ttl) = reuse.ttl
        {
            // A TTL is a minimum, and other traffic can renew an entry.
            *reuse = Reuse {
                tokens: read_tokens,
                idle_time: reuse.idle_time.min(ttl.get_duration()),
                obstacle: None,
                ..*reuse
            };
        } else if reuse.tokens > read_tokens && reuse.is_readable() && obstacle.is_some() {
            reuse.obstacle = obstacle;
        } else if reuse.tokens > read_tokens && (is_capped || reuse.is_readable()) {
            // A miss of the history's end keeps its size when the history grows. A larger one keeps its offset.
            reuse.is_history &= reuse.tokens - read_tokens < read_tokens;
            reuse.tokens = read_tokens;
        }
    }
    explain_read(read_tokens, analysis, trace);
}

fn is_miss_under_any_policy(verdict: &Verdict) -> bool {
    let is_rewrite = verdict.change.as_ref().is_some_and(|change| change.kind.is_client_rewrite());
    is_rewrite || matches!(verdict.cause, Some(MissCause::Unexplained | MissCause::ContextEdited))
}

/// Makes the longest readable prefix as long as the read.
fn explain_read(read_tokens: u64, analysis: &Analysis, trace: &mut PromptTrace) {
    let longest = trace.reuses.iter_mut().filter(|reuse| reuse.is_readable()).max_by_key(|reuse| reuse.tokens);
    let explained_tokens = longest.as_ref().map_or(0, |reuse| reuse.tokens);
    if !exceeds_percent(read_tokens - explained_tokens, explained_tokens, MAX_UNDERESTIMATE_PERCENT) {
        if let Some(reuse) = longest {
            reuse.tokens = read_tokens;
        }
        return;
    }
    // The entry is from a call that is not in the log, unless one without a request body can have written it.
    let ttl = analysis.state.ttl;
    let idle_time = match trace.prefix {
        PrefixTrace::Unlogged { idle_time: Some(idle_time) } if idle_time <= ttl.get_duration() => idle_time,
        _ => 0,
    };
    trace.reuses.push(Reuse { ttl: Some(ttl), ..Reuse::new(read_tokens, idle_time) });
}
