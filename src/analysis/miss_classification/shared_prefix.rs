//! The verdict on a call that has no parent entry to read, so it can read only prefixes that other calls in
//! the window share. The first rule that applies decides:
//!
//! 1. It missed the longest entry that was readable or still being written: `concurrent`, `lookback`,
//!    `parameters_changed` or `unexplained`.
//! 2. A recent call has almost the same marked prefix: the `*_changed` cause of the first difference.
//! 3. A recent call has the same cacheable prefix, and no breakpoint ends it: `breakpoint_misplaced`.
//! 4. It missed the longest entry in any state: `expired`, or as in rule 1.
//! 5. As rule 2, but the other call is older than the TTL: `expired`, with the change.
//! 6. It read tokens: a hit, because traffic that is not in the log also writes the cache.
//! 7. The log cannot distinguish a first use from a miss: `unexplained`.
//! 8. Otherwise `first_use`.

use super::{
    prompt_diff, similar_prefix,
    verdicts::{self, CacheMiss},
};
use crate::{
    analysis::{
        cache::{self, EntryMatch, EntryState, MAX_TTL_DURATION},
        context::AnalysisContext,
        percent::exceeds_percent,
    },
    domain::{MissCause, Verdict},
};

/// A write up to this share of an earlier entry's length can be that entry plus one turn.
const MAX_REPEATED_WRITE_PERCENT: u64 = 125;
/// The number of recent calls that are compared by size alone. More would match by coincidence in a busy app.
const MAX_CALLS_COMPARED_BY_SIZE: usize = 16;

pub fn classify_call_in_window(context: &AnalysisContext) -> Verdict {
    let entries: Vec<_> = context.iter_cache_matches().collect();
    let unexpired_entry =
        entries.iter().find(|entry| matches!(entry.state, EntryState::Readable | EntryState::Pending));
    let verdict = unexpired_entry
        .and_then(|entry| classify_missed_entry(context, entry))
        .or_else(|| detect_changed_prefix(context))
        .or_else(|| detect_misplaced_breakpoint(context))
        .or_else(|| classify_missed_entry(context, entries.first()?))
        .or_else(|| detect_expired_change(context));
    if let Some(verdict) = verdict {
        verdict
    } else if context.prompt.tokens.read > 0 {
        verdicts::build_hit()
    } else if is_possible_repeated_write(context) {
        verdicts::build_miss(context, MissCause::Unexplained)
    } else {
        verdicts::build_miss(context, MissCause::FirstUse)
    }
}

/// Detects that the call missed its longest matching entry because another call was still writing it.
pub fn detect_concurrent_write(context: &AnalysisContext) -> Option<Verdict> {
    let longest_entry = context.iter_cache_matches().next()?;
    if !context.get_layout().has_blocks() || longest_entry.state != EntryState::Pending {
        return None;
    }
    classify_missed_entry(context, &longest_entry)
}

/// Returns `None` unless the usage shows that the call missed `entry`.
fn classify_missed_entry(context: &AnalysisContext, entry: &EntryMatch) -> Option<Verdict> {
    let prompt = context.prompt;
    let layout = context.get_layout();
    let earlier_call = &context.history.calls[entry.access.call_index];
    let missed_tokens = verdicts::count_missed_tokens(prompt, &entry.access)?;
    let has_read = prompt.tokens.read > 0;
    // The shared prefix was read, and the rest is a short question that two calls have by coincidence.
    if has_read && missed_tokens < prompt.get_min_cacheable_tokens() {
        return None;
    }
    // Only this entry can have been read, so its estimated length is wrong.
    if has_read && !entry.access.is_length_reported && layout.is_first_breakpoint(entry.prefix_index) {
        return None;
    }
    // A server-tool loop writes at its own breakpoints, so its usage does not prove that this entry exists.
    if earlier_call.get_call().response.is_usage_summed && !entry.access.is_length_reported {
        return None;
    }
    let miss = CacheMiss { context, missed_tokens, compared_with: earlier_call };
    Some(match entry.state {
        EntryState::Expired { idle_time } => miss.to_expired_verdict(idle_time),
        EntryState::Pending => miss.to_avoidable_verdict(MissCause::Concurrent),
        EntryState::Readable if !cache::is_within_lookback(layout, &layout.breakpoints, entry.prefix_index) => {
            miss.to_avoidable_verdict(MissCause::Lookback)
        }
        EntryState::Readable => match prompt_diff::find_any_setting_difference(context, earlier_call.get_call()) {
            Some(difference) => miss.to_prompt_change_verdict(difference),
            None => miss.to_unexplained_verdict(),
        },
        EntryState::Unknown => miss.to_unexplained_verdict(),
    })
}

/// Rule 2: a recent call shares most of the prefix, but an early difference invalidates much of it.
fn detect_changed_prefix(context: &AnalysisContext) -> Option<Verdict> {
    if context.parent.is_some_and(|parent| parent.final_prompt.tokens > 0) {
        return None;
    }
    let changed = similar_prefix::find_changed_marked_prefix(context).or_else(|| {
        similar_prefix::find_changed_system_prefix(context)
            .filter(|changed| context.is_within_ttl(changed.similar_call))
    })?;
    let miss = CacheMiss { context, missed_tokens: changed.missed_tokens, compared_with: changed.similar_call };
    Some(miss.to_prompt_change_verdict(changed.difference))
}

/// Rule 5: as rule 2, for a call that is older than the TTL.
fn detect_expired_change(context: &AnalysisContext) -> Option<Verdict> {
    let changed = similar_prefix::find_changed_system_prefix(context)?;
    let idle_time =
        context.compute_time_since(changed.similar_call).filter(|_| !context.is_within_ttl(changed.similar_call))?;
    let miss = CacheMiss { context, missed_tokens: changed.missed_tokens, compared_with: changed.similar_call };
    Some(miss.to_expired_change_verdict(changed.difference, idle_time))
}

/// Rule 3: a recent call also sent a prefix that has a cacheable length beyond its last effective breakpoint.
fn detect_misplaced_breakpoint(context: &AnalysisContext) -> Option<Verdict> {
    let prompt = context.prompt;
    let layout = context.get_layout();
    if context.parent.is_some() || !prompt.is_single_run {
        return None;
    }
    let (shared_index, earlier_call) = context.find_shared_prefix()?;
    let first_unshared = layout.blocks.get(shared_index + 1)?;
    let shared_tokens = layout.count_tokens_through(shared_index);
    let min_tokens = prompt.get_min_cacheable_tokens();
    let marked_indexes = layout.breakpoints.iter().map(|breakpoint| breakpoint.prefix_index);
    let marked_sizes =
        marked_indexes.filter(|index| *index <= shared_index).map(|index| layout.count_tokens_through(index));
    let cached_tokens = marked_sizes.filter(|tokens| *tokens >= min_tokens).max().unwrap_or(0).max(prompt.tokens.read);
    let missed_tokens = shared_tokens.saturating_sub(cached_tokens);
    if missed_tokens < min_tokens || !context.is_within_ttl(earlier_call) {
        return None;
    }
    let miss = CacheMiss { context, missed_tokens, compared_with: earlier_call };
    Some(Verdict { path: Some(first_unshared.path), ..miss.to_avoidable_verdict(MissCause::BreakpointMisplaced) })
}

/// Rule 7: the call has neither a request body nor a conversation id, and writes about as much as a recent call.
fn is_possible_repeated_write(context: &AnalysisContext) -> bool {
    let call = context.get_call();
    if context.get_layout().has_blocks() || !call.labels.conversation.is_empty() {
        return false;
    }
    let written_tokens = context.prompt.tokens.sum_written();
    let window = &context.history.calls[context.window.start..];
    window.iter().rev().take(MAX_CALLS_COMPARED_BY_SIZE).any(|earlier_call| {
        let Some(cached) = earlier_call.final_prompt.cached_prefix else { return false };
        earlier_call.get_call().rate.model == call.rate.model
            && written_tokens >= cached.access.tokens
            && !exceeds_percent(written_tokens, cached.access.tokens, MAX_REPEATED_WRITE_PERCENT)
            && context.compute_time_since(earlier_call).is_none_or(|elapsed| elapsed <= MAX_TTL_DURATION)
    })
}
