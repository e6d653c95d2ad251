//! The verdict on a call that could have read its parent's cache entry. The first rule that applies decides:
//!
//! 1. The prompt starts from a new summary: `compaction`, or a hit if nothing was written.
//! 2. The call read the parent's whole entry: a hit, or `concurrent` if a longer entry was still being written.
//! 3. The prompt differs within the parent's entry: an unavoidable cause if there is one, `expired` if the
//!    entry had also expired, else the `*_changed` cause of the first difference.
//! 4. The API removed blocks since the parent: `context_edited`.
//! 5. The entry had expired: `expired`.
//! 6. The API cleared as many tokens as it did for the parent, or a transcript shows that it stripped thinking:
//!    `context_edited`.
//! 7. The entry is too far before every breakpoint: `lookback`.
//! 8. Any setting differs: `parameters_changed`.
//! 9. The log does not show both prompts: the API's own diagnosis, if it names a change.
//! 10. Otherwise a hit if the miss is negligible, else the cause that a transcript shows, else `unexplained`.

use super::{
    prompt_diff::{self, PromptDifference},
    shared_prefix, transcript_evidence,
    verdicts::{self, CacheMiss},
};
use crate::{
    analysis::{
        analyzed_call::{AnalyzedCall, CachedPrefix},
        cache::{self, EntryState},
        context::AnalysisContext,
        tokenized_prompt::CallPrompts,
    },
    domain::{BlockKind, Call, IterationKind, Micros, MissCause, PromptChange, Verdict},
};

/// The causes that have the same name in the API's `cache_miss_reason`.
const DIAGNOSED_CAUSES: [MissCause; 4] =
    [MissCause::ModelChanged, MissCause::ToolsChanged, MissCause::SystemChanged, MissCause::MessagesChanged];

/// Returns `None` if there is no parent, the parent cached nothing, or its entry ends after the last breakpoint.
pub fn classify_continuation(context: &AnalysisContext) -> Option<Verdict> {
    let (parent, parent_prompt) = context.get_parent_with_prompt()?;
    let layout = context.get_layout();
    if context.has_new_summary() {
        let has_writes = context.prompt.tokens.sum_written() > 0;
        return Some(if has_writes {
            verdicts::build_miss(context, MissCause::Compaction)
        } else {
            verdicts::build_hit()
        });
    }

    let parent_entry = parent_prompt.cached_prefix?;
    let Some(missed_tokens) = verdicts::count_missed_tokens(context.prompt, &parent_entry.access) else {
        return Some(shared_prefix::detect_concurrent_write(context).unwrap_or_else(verdicts::build_hit));
    };
    let entry_index = layout.find_prefix_index(parent_entry.key);
    if entry_index.is_some_and(|index| index >= layout.get_marked_end()) {
        return None;
    }
    let miss = CacheMiss { context, missed_tokens, compared_with: parent };
    let idle_time = find_expired_idle_time(context, parent_entry);
    Some(match find_difference_from_parent(context, parent, parent_entry) {
        Some(difference) => classify_changed_prompt(miss, difference, idle_time),
        None => classify_unchanged_prompt(miss, entry_index, idle_time),
    })
}

/// Rule 3. `idle_time` is set if the parent's entry had expired.
fn classify_changed_prompt(mut miss: CacheMiss, difference: PromptDifference, idle_time: Option<Micros>) -> Verdict {
    let context = miss.context;
    if let Some(cause) = find_unavoidable_cause(context, miss.compared_with, &difference) {
        return miss.to_verdict_without_cost(cause);
    }
    // A truncated history is shorter than the parent's entry, and the new turn must be written in any case.
    if difference.cause == MissCause::MessagesChanged
        && let Some(turn_start) = context.find_new_turn_start()
    {
        let history_tokens = context.get_layout().count_tokens_before(turn_start);
        let resent_tokens = history_tokens.saturating_sub(context.prompt.tokens.read);
        miss.missed_tokens = miss.missed_tokens.min(resent_tokens);
    }
    match idle_time {
        Some(idle_time) => miss.to_expired_change_verdict(difference, idle_time),
        None => miss.to_prompt_change_verdict(difference),
    }
}

/// Rules 4 to 10. `entry_index` is the prefix of this prompt that equals the parent's entry.
fn classify_unchanged_prompt(mut miss: CacheMiss, entry_index: Option<usize>, idle_time: Option<Micros>) -> Verdict {
    let context = miss.context;
    let parent = miss.compared_with;
    let call = context.get_call();
    let layout = context.get_layout();

    if call.response.cleared_tokens != parent.get_call().response.cleared_tokens
        || call.response.has_dropped_thinking
        || entry_index.is_some_and(|index| is_thinking_stripped_by_api(context, index))
    {
        return miss.to_verdict_without_cost(MissCause::ContextEdited);
    }
    let kept_tokens = context.count_tokens_before_stripped_thinking();
    if let Some(idle_time) = idle_time {
        if let Some(kept_tokens) = kept_tokens {
            miss.missed_tokens = miss.missed_tokens.min(kept_tokens.saturating_sub(context.prompt.tokens.read));
        }
        return miss.to_expired_verdict(idle_time);
    }
    if call.response.cleared_tokens > 0 || kept_tokens.is_some() {
        return miss.to_verdict_without_cost(MissCause::ContextEdited);
    }
    if entry_index.is_some_and(|index| !cache::is_within_lookback(layout, &layout.breakpoints, index)) {
        return miss.to_avoidable_verdict(MissCause::Lookback);
    }
    if let Some(difference) = prompt_diff::find_any_setting_difference(context, parent.get_call()) {
        return miss.to_prompt_change_verdict(difference);
    }
    let has_both_prompts = layout.has_blocks() && parent.final_prompt.size.is_some();
    let diagnosis = call.response.diagnosis.as_deref();
    if !has_both_prompts && let Some(cause) = DIAGNOSED_CAUSES.into_iter().find(|cause| diagnosis == Some(cause.into()))
    {
        return miss.to_avoidable_verdict(cause);
    }
    let verdict = miss.to_unexplained_verdict();
    match transcript_evidence::find_rewrite(context, parent) {
        Some((cause, kind)) if verdict.cause.is_some() => {
            Verdict { cause: Some(cause), change: Some(PromptChange::new(kind, None)), ..verdict }
        }
        _ => verdict,
    }
}

/// The time since the last use of `entry`, if it had expired.
fn find_expired_idle_time(context: &AnalysisContext, entry: CachedPrefix) -> Option<Micros> {
    let reader = context.to_cache_access();
    match context.history.cache.look_up_entry(entry.key, &reader, &context.window, Some(entry.access))? {
        (_, EntryState::Expired { idle_time }) => Some(idle_time),
        _ => None,
    }
}

fn find_difference_from_parent(
    context: &AnalysisContext,
    parent: &AnalyzedCall,
    parent_entry: CachedPrefix,
) -> Option<PromptDifference> {
    let prompts = CallPrompts::from_record(&parent.record, context.segments)?;
    let parent_prompt = match prompts.after_summary {
        Some(after_summary) if !context.drops_parent_summary() => after_summary,
        _ => prompts.first,
    };
    prompt_diff::find_first_difference(context, parent.get_call(), &parent_prompt, parent_entry.prefix_index)
}

/// The cause of a difference that is not a defect in the request.
fn find_unavoidable_cause(
    context: &AnalysisContext,
    parent: &AnalyzedCall,
    difference: &PromptDifference,
) -> Option<MissCause> {
    match difference.cause {
        MissCause::ModelChanged if has_fallback(context.get_call()) || has_fallback(parent.get_call()) => {
            Some(MissCause::FirstUse)
        }
        MissCause::MessagesChanged if is_thinking_removed_by_client(context, parent, difference) => {
            Some(MissCause::ContextEdited)
        }
        _ => None,
    }
}

fn has_fallback(call: &Call) -> bool {
    call.iterations.iter().any(|iteration| iteration.kind == IterationKind::FallbackMessage)
}

/// Whether the difference is in a thinking block that the model would have stripped in any case.
fn is_thinking_removed_by_client(
    context: &AnalysisContext,
    parent: &AnalyzedCall,
    difference: &PromptDifference,
) -> bool {
    let old_digest = difference.change.as_ref().and_then(|change| change.block_before);
    context.prompt.iteration.rate.traits.strips_thinking
        && parent
            .iter_message_blocks(context.segments)
            .any(|block| block.kind == BlockKind::Thinking && Some(block.digest) == old_digest)
}

/// Older models strip cached thinking blocks when the last message has content other than tool results.
fn is_thinking_stripped_by_api(context: &AnalysisContext, entry_index: usize) -> bool {
    let Some((cached_blocks, new_blocks)) = context.get_layout().blocks.split_at_checked(entry_index + 1) else {
        return false;
    };
    let last_message_start = new_blocks.iter().rposition(|located| located.block.is_message_start).unwrap_or(0);
    context.prompt.iteration.rate.traits.strips_thinking
        && cached_blocks.iter().any(|located| located.block.kind == BlockKind::Thinking)
        && new_blocks[last_message_start..].iter().any(|located| located.block.kind == BlockKind::Content)
}
