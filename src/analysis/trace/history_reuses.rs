//! The prefixes that a call has in common with its parent.

use crate::{
    analysis::{
        analyzed_call::{AnalyzedCall, PromptOutline},
        cache,
        context::AnalysisContext,
        miss_classification::RepeatedPrefix,
        prompt_layout::Breakpoint,
    },
    domain::{
        Anchor, BlockChain, FindingCategory, FindingCode, Micros, MissCause, PromptTrace, Reuse, Segments, Verdict,
    },
};

const LOOKBACK: FindingCategory = FindingCategory::from_cause(MissCause::Lookback);

/// What a request could read of `parent`'s prompt, `idle_time` after it, if it only appended to it.
pub fn describe_history(parent: &AnalyzedCall, outline: PromptOutline, idle_time: Micros) -> Vec<Reuse> {
    let analysis = parent.get_analysis();
    if let Some(summarized) = &analysis.state.summarized_history {
        return summarized
            .reuses
            .iter()
            .map(|reuse| Reuse { idle_time: reuse.idle_time + idle_time, ..*reuse })
            .collect();
    }
    let Some(trace) = &analysis.trace else { return Vec::new() };
    let mut reuses = Vec::new();
    // With request bodies, a shorter entry is found by its key.
    if trace.caches_history || (outline.size.is_none() && outline.cached_prefix.is_some()) {
        let access = outline.cached_prefix.map(|entry| entry.access);
        reuses.push(Reuse {
            ttl: Some(access.map_or(analysis.state.ttl, |access| access.ttl)),
            is_history: trace.caches_history,
            ..Reuse::new(access.map_or(0, |access| access.tokens), idle_time)
        });
    }
    if !trace.has_trailing_breakpoint {
        reuses.push(Reuse { anchor: Some(Anchor::End), is_history: true, ..Reuse::new(outline.tokens, idle_time) });
    }
    reuses
}

/// Appends to `trace.reuses`, and sets `trace.truncated_tokens`. `trace.prefix` must be set.
pub fn add_history_reuses(context: &AnalysisContext, verdict: &Verdict, uses_summary: bool, trace: &mut PromptTrace) {
    let Some((parent, outline)) = context.get_parent_with_prompt() else { return };
    let elapsed_time = context.compute_time_since(parent).unwrap_or(0);
    for mut reuse in describe_history(parent, outline, elapsed_time) {
        if uses_summary {
            reuse.obstacle = reuse.is_history.then_some(FindingCategory::SUMMARY);
        } else if let Some(obstacle) = find_change_from_parent(context, verdict, parent) {
            reuse.obstacle = Some(obstacle);
            if obstacle.code == FindingCode::Cause(MissCause::MessagesChanged) {
                fit_to_edited_history(context, verdict, outline, &mut reuse, trace);
            } else if has_changed_messages(context, parent) {
                continue;
            }
        } else if !fit_to_unchanged_history(context, outline, &mut reuse) {
            continue;
        }
        trace.reuses.push(reuse);
    }
}

fn find_change_from_parent(
    context: &AnalysisContext,
    verdict: &Verdict,
    parent: &AnalyzedCall,
) -> Option<FindingCategory> {
    let obstacle = verdict.find_obstacle()?;
    let is_about_parent = verdict.compared_with == Some(parent.record.position);
    let is_timing = matches!(obstacle.code, FindingCode::Cause(MissCause::Concurrent));
    (!is_timing && (is_about_parent || RepeatedPrefix::from_parent(context).is_none())).then_some(obstacle)
}

/// Returns false if the prompt does not begin with the prefix of `reuse`.
fn fit_to_unchanged_history(context: &AnalysisContext, outline: PromptOutline, reuse: &mut Reuse) -> bool {
    let layout = context.get_layout();
    let has_both_prompts = layout.has_blocks() && outline.size.is_some();
    if reuse.anchor == Some(Anchor::End) {
        let last = Breakpoint { prefix_index: layout.prefixes.len() - 1, ttl: Default::default() };
        let parent_end = layout.find_prefix_index(outline.key).filter(|_| has_both_prompts);
        if parent_end.is_some_and(|index| !cache::is_within_lookback(layout, &[last], index)) {
            reuse.obstacle = Some(LOOKBACK);
        }
        return RepeatedPrefix::from_parent(context).is_some();
    }
    let Some(entry) = outline.cached_prefix else { return true };
    if let Some(renewal) = context.find_ready_entry(entry.key) {
        reuse.idle_time = reuse.idle_time.min(context.compute_idle_time(&renewal));
    }
    if has_both_prompts {
        let Some(index) = layout.find_prefix_index(entry.key) else { return false };
        if !cache::is_within_lookback(layout, &layout.breakpoints, index) {
            reuse.obstacle = Some(LOOKBACK);
        }
        return true;
    }
    if let Some(kept_tokens) = context.count_tokens_before_stripped_thinking() {
        reuse.tokens = reuse.tokens.min(kept_tokens);
    }
    let has_same_model =
        context.parent.is_some_and(|parent| parent.get_call().rate.model == context.get_call().rate.model);
    // A prompt that is shorter than the entry does not begin with it, so no TTL makes it readable.
    let is_shorter = context.estimate_request_tokens().is_some_and(|tokens| tokens < reuse.tokens);
    has_same_model && (!is_shorter || reuse.is_readable())
}

/// The fix is to keep the history whole or, if only its end changes, to put the breakpoint before that.
fn fit_to_edited_history(
    context: &AnalysisContext,
    verdict: &Verdict,
    outline: PromptOutline,
    reuse: &mut Reuse,
    trace: &mut PromptTrace,
) {
    let layout = context.get_layout();
    let (Some(turn_start), Some(parent_size)) = (context.find_new_turn_start(), outline.size) else { return };
    let history = &layout.blocks[..turn_start];
    let last_message_start = history.iter().rposition(|located| located.block.is_message_start).unwrap_or(0);
    let changed_index = layout.blocks.iter().position(|located| Some(located.path) == verdict.path);
    if let Some(index) = changed_index.filter(|index| *index >= last_message_start && *index > layout.system_end) {
        reuse.tokens = reuse.tokens.min(layout.count_tokens_before(index));
        return;
    }
    let history_size = layout.prefixes[..turn_start].last().map_or(0, |prefix| prefix.size);
    let Some(prefix) = trace.get_logged_prefix() else { return };
    let message_tokens = outline.tokens.saturating_sub(prefix.tokens);
    let message_bytes = parent_size.saturating_sub(prefix.bytes).max(1);
    trace.truncated_tokens = parent_size.saturating_sub(history_size) * message_tokens / message_bytes;
}

/// Whether the messages differ too, so that fixing an earlier section would not make the history readable.
fn has_changed_messages(context: &AnalysisContext, parent: &AnalyzedCall) -> bool {
    let (Some(old), Some(new)) = (&parent.get_call().prompt, &context.get_call().prompt) else { return false };
    context.get_layout().has_blocks()
        && parent.get_analysis().compactions.is_empty()
        && !is_prefix_of(&old.messages, &new.messages, context.segments)
}

fn is_prefix_of(prefix: &BlockChain, chain: &BlockChain, segments: &Segments) -> bool {
    let mut blocks = chain.iter_blocks(segments);
    prefix.iter_blocks(segments).all(|block| blocks.next().is_some_and(|other| other.digest == block.digest))
}
