//! Decides whether a call read all that it could have read from the cache and, if not, why.
//!
//! The reported usage decides the outcome; the cache model only supplies the cause. The first rule that
//! applies gives the verdict:
//!
//! 1. No tokens were cached and the request has no breakpoint: caching is off. The cause is a change
//!    in the tools or the system prompt, else `no_breakpoint` if a prefix was repeated, else `first_use`
//!    ([`uncached`]).
//! 2. No tokens were cached despite a breakpoint: `below_minimum`, else `unexplained`
//!    ([`classify_ineffective_breakpoints`]).
//! 3. The call has a parent, and either starts from a new summary or could have read the parent's cache
//!    entry: it is compared with the parent ([`continuation`]).
//! 4. Otherwise it is compared with the other calls in the window ([`shared_prefix`]).
//!
//! The modules of rules 3 and 4 state their own order. One more check follows: if the first iteration after
//! a summary paid for the tools and system prompt again, that is a `system_lost_to_compaction` finding. It
//! replaces the verdict unless the verdict has an avoidable cost.

use super::{
    continuation, prompt_diff, shared_prefix, transcript_evidence,
    uncached::{self, RepeatedPrefix},
    verdicts::{self, TOKEN_COUNT_TOLERANCE},
};
use crate::{
    analysis::{
        cache::{EntryState, MAX_TTL_DURATION},
        context::AnalysisContext,
        percent::exceeds_percent,
        tokenized_prompt::HIGHEST_MIN_CACHEABLE_TOKENS,
    },
    domain::{Analysis, CallFinding, Digest, FindingCode, MissCause, Platform, Ttl, Usd, Verdict},
};

/// A marked prefix that is the whole prompt counts as too short below this share of the minimum.
/// The margin covers tokens that the reported count includes and the cached prefix does not.
const REPORTED_LENGTH_MARGIN_PERCENT: u64 = 125;
/// The same for a shorter marked prefix, whose length is estimated from bytes and can be twice the real one.
const ESTIMATED_LENGTH_MARGIN_PERCENT: u64 = 200;
/// The length of tools and system prompt is an estimate, so they count as missed only if more than this share is unread.
const MAX_UNREAD_SYSTEM_PERCENT: u64 = 25;

/// Sets `analysis.verdict`, its findings, and the cache fields of `analysis.state`.
pub fn classify_cache_outcome(context: &AnalysisContext, analysis: &mut Analysis) {
    let has_cached_tokens = context.prompt.tokens.sum_cached() > 0;
    let request = context.get_call().prompt.as_ref();
    let has_breakpoint = request.is_some_and(|request| request.iter_breakpoints().next().is_some());

    analysis.verdict = if !has_cached_tokens && !has_breakpoint {
        uncached::classify_uncached_call(context, &mut analysis.state)
    } else if !has_cached_tokens {
        classify_ineffective_breakpoints(context)
    } else if let Some(verdict) = continuation::classify_continuation(context) {
        verdict
    } else {
        shared_prefix::classify_call_in_window(context)
    };
    analysis.verdict.miss_cost = context.prompt.compute_cost_above_read(analysis.verdict.missed_tokens);
    analysis.findings.extend(convert_verdict_to_finding(&analysis.verdict));
    // Another model's calls are expected to have their own system prompt.
    if analysis.findings.iter().any(|finding| finding.category.code == FindingCode::Cause(MissCause::ToolsChanged))
        && let Some(category) = prompt_diff::find_second_change(context, &analysis.verdict)
    {
        analysis.findings.push(CallFinding { category, miss_cost: Usd::ZERO, avoidable_cost: Usd::ZERO });
    }
    analysis.state.refreshed_entry = find_refreshed_entry(context);
    analysis.state.tokens_before_thinking = transcript_evidence::track_thinking(context);

    if has_cached_tokens && let Some(verdict) = detect_system_cache_miss(context, analysis.verdict.cause) {
        analysis.findings.extend(convert_verdict_to_finding(&verdict));
        if analysis.verdict.avoidable_cost == Usd::ZERO && analysis.verdict.change_cause.is_none() {
            analysis.verdict = verdict;
        }
    }
}

/// The verdict on a request that has breakpoints but neither read nor wrote the cache.
fn classify_ineffective_breakpoints(context: &AnalysisContext) -> Verdict {
    let prompt = context.prompt;
    let layout = context.get_layout();
    let mut min_tokens = prompt.get_min_cacheable_tokens();
    if prompt.iteration.rate.terms.platform != Platform::Anthropic {
        // Cloud platforms set their own minimums.
        min_tokens = min_tokens.max(HIGHEST_MIN_CACHEABLE_TOKENS);
    }
    let is_estimated = layout.get_marked_end() < layout.prefixes.len();
    let margin_percent = if is_estimated { ESTIMATED_LENGTH_MARGIN_PERCENT } else { REPORTED_LENGTH_MARGIN_PERCENT };
    let marked_tokens = layout.count_tokens_before(layout.get_marked_end());
    if prompt.is_single_run && marked_tokens >= min_tokens.saturating_mul(margin_percent) / 100 {
        let repeated =
            RepeatedPrefix::from_parent(context).filter(|repeated| repeated.is_within(context, Ttl::FiveMinutes));
        let missed_tokens = repeated.map_or(0, |repeated| repeated.tokens.min(marked_tokens));
        return Verdict { missed_tokens, ..verdicts::build_miss(context, MissCause::Unexplained) };
    }
    let last_marked = layout.breakpoints.last().and_then(|breakpoint| layout.blocks.get(breakpoint.prefix_index));
    Verdict { path: last_marked.map(|located| located.path), ..verdicts::build_miss(context, MissCause::BelowMinimum) }
}

/// Detects that the first iteration after a summary did not read the tools and system prompt, because no
/// breakpoint ends them. `cause` is that of the call's verdict so far.
fn detect_system_cache_miss(context: &AnalysisContext, cause: Option<MissCause>) -> Option<Verdict> {
    let prompt = match context.prompt_after_summary {
        Some(prompt) => prompt,
        None if cause == Some(MissCause::Compaction) && !has_parent_entry_expired(context) => context.prompt,
        None => return None,
    };
    let layout = &prompt.layout;
    let last_index = layout.system_end.checked_sub(1)?;
    let system_tokens = layout.count_tokens_through(last_index);
    let missed_tokens = system_tokens.saturating_sub(prompt.tokens.read);
    let has_breakpoint = layout.breakpoints.iter().any(|breakpoint| breakpoint.prefix_index == last_index);
    if has_breakpoint
        || system_tokens < prompt.get_min_cacheable_tokens()
        || !exceeds_percent(missed_tokens, system_tokens, MAX_UNREAD_SYSTEM_PERCENT)
    {
        return None;
    }
    let miss_cost = prompt.compute_cost_above_read(missed_tokens);
    Some(Verdict {
        path: Some(layout.blocks[last_index].path),
        missed_tokens,
        miss_cost,
        avoidable_cost: miss_cost,
        ..verdicts::build_miss(context, MissCause::SystemLostToCompaction)
    })
}

fn has_parent_entry_expired(context: &AnalysisContext) -> bool {
    let Some(parent) = context.parent else { return false };
    let ttl = parent.get_analysis().state.ttl;
    context.compute_time_since(parent).is_some_and(|elapsed| elapsed > ttl.get_duration())
}

/// The key and TTL of the entry whose length equals the call's cache read. The read restarts that TTL.
fn find_refreshed_entry(context: &AnalysisContext) -> Option<(Digest, Ttl)> {
    let layout = context.get_layout();
    let read_tokens = context.prompt.tokens.read;
    if read_tokens == 0 {
        return None;
    }
    let matches_read = |entry_tokens: u64| entry_tokens.abs_diff(read_tokens) <= TOKEN_COUNT_TOLERANCE;
    if let Some((_, parent_prompt)) = context.get_parent_with_prompt()
        && let Some(cached) = parent_prompt.cached_prefix
        && matches_read(cached.access.tokens)
        && layout.find_prefix_index(cached.key).is_some()
    {
        return Some((cached.key, cached.access.ttl));
    }
    let entry = context
        .iter_cache_matches()
        .find(|entry| matches_read(entry.access.tokens) && entry.state != EntryState::Pending)?;
    Some((layout.prefixes[entry.prefix_index].key, entry.access.ttl))
}

/// Returns `None` for a miss that is expected.
fn convert_verdict_to_finding(verdict: &Verdict) -> Option<CallFinding> {
    let is_reported = match verdict.cause? {
        MissCause::FirstUse | MissCause::Compaction | MissCause::ContextEdited => false,
        MissCause::BelowMinimum | MissCause::Unexplained => true,
        _ => verdict.missed_tokens > 0 && verdict.idle_time.is_none_or(|idle_time| idle_time <= MAX_TTL_DURATION),
    };
    let category = verdict.to_finding_category().filter(|_| is_reported)?;
    Some(CallFinding { category, miss_cost: verdict.miss_cost, avoidable_cost: verdict.avoidable_cost })
}
