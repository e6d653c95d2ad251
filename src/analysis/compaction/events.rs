//! Lists a call's compactions and context edits, with the context size before and after each.

use super::summary_use::SummaryUse;
use crate::{
    analysis::{analyzed_call::AnalyzedCall, context::AnalysisContext, trace::describe_history},
    domain::{
        Analysis, Call, CallStatus, Compaction, CompactionInterval, CompactionKind, CompactionRequest, Iteration,
        IterationKind, Micros, Reuse, SummarizedHistory, Ttl,
    },
};

/// A summarized context that exceeds the last turn and its reply by more than this has the next turn's input.
const MAX_INSTRUCTION_TOKENS: u64 = 500;
/// The turns from which the size of an unlogged input is estimated.
const MAX_RECENT_INPUTS: usize = 3;

/// Records a client's own compaction if `call` is a boundary.
pub fn record_boundary(call: &Call, parent: Option<&AnalyzedCall>, analysis: &mut Analysis) {
    let CallStatus::Boundary { before, after } = call.status else { return };
    let tokens_before = before.or(parent.map(AnalyzedCall::count_final_tokens));
    analysis.compactions.push(Compaction {
        tokens_before,
        tokens_after: after,
        interval: parent.and_then(|parent| parent.get_analysis().state.since_compaction),
        ..Compaction::new(CompactionKind::Client)
    });
    analysis.state.since_compaction = Some(CompactionInterval::default());
    analysis.state.summarized_history = Some(match parent {
        Some(parent) => describe_summarized_history(parent, tokens_before, call.at - parent.get_start_time()),
        // The log begins here, so the history is assumed to have been cached.
        None => describe_unlogged_history(tokens_before.unwrap_or(0)),
    });
}

/// Sets `analysis.compactions`, and the fields of `analysis.state` that describe the context's growth.
pub fn record_compactions(context: &AnalysisContext, summary_use: Option<&SummaryUse>, analysis: &mut Analysis) {
    let call = context.get_call();
    let request_tokens = context.estimate_request_tokens();
    let interval = match summary_use {
        Some(summary) => Some(CompactionInterval { turns: 1, tokens: summary.input_tokens }),
        None => extend_parent_interval(context, request_tokens),
    };
    let compactions = list_compaction_iterations(context, request_tokens, interval);
    let has_summary = compactions.iter().any(|compaction| !compaction.has_no_summary);
    analysis.state.since_compaction = if has_summary { Some(CompactionInterval::default()) } else { interval };

    if has_summary && !call.iterations.iter().any(Iteration::is_answer) {
        let elapsed_time = context.parent.and_then(|parent| context.compute_time_since(parent)).unwrap_or(0);
        let read_tokens = context.prompt.tokens.read;
        analysis.state.summarized_history = Some(match context.parent {
            Some(parent) => describe_summarized_history(parent, request_tokens, elapsed_time),
            None => describe_unlogged_history(read_tokens),
        });
    } else if let Some(parent) = context.parent.filter(|_| summary_use.is_none() && !call.is_cache_refresh()) {
        let input_tokens = request_tokens.unwrap_or(0).saturating_sub(parent.count_final_tokens());
        let recent_inputs = &mut analysis.state.recent_input_tokens;
        recent_inputs.insert(0, input_tokens);
        recent_inputs.truncate(MAX_RECENT_INPUTS);
    }

    let inherited_leftover =
        context.parent.filter(|_| !has_summary).map(|parent| parent.get_analysis().state.leftover_tokens);
    analysis.state.leftover_tokens =
        summary_use.map(|summary| summary.leftover_tokens).or(inherited_leftover).unwrap_or(0);

    let rewrite = summary_use.filter(|summary| summary.origin == context.record.position);
    analysis.compactions.extend(find_context_edit(context));
    analysis.compactions.extend(rewrite.map(|summary| summary.compaction.clone()));
    analysis.compactions.extend(compactions);
}

/// For a summary without an earlier turn, whose history had `cached_tokens` in the cache.
fn describe_unlogged_history(cached_tokens: u64) -> Box<SummarizedHistory> {
    let entry = Reuse { ttl: Some(Ttl::FiveMinutes), is_history: true, ..Reuse::new(cached_tokens, 0) };
    Box::new(SummarizedHistory { reuses: vec![entry], next_input_tokens: 0 })
}

/// For a summary of `context_tokens` that was requested `elapsed_time` after `parent`.
fn describe_summarized_history(
    parent: &AnalyzedCall,
    context_tokens: Option<u64>,
    elapsed_time: Micros,
) -> Box<SummarizedHistory> {
    let context_tokens = context_tokens.unwrap_or(0);
    let mean_input_tokens = parent.get_analysis().state.compute_mean_input_tokens().unwrap_or(0);
    let added_tokens = context_tokens.saturating_sub(parent.count_final_tokens());
    let has_next_input = added_tokens > MAX_INSTRUCTION_TOKENS.min(mean_input_tokens / 2);
    Box::new(SummarizedHistory {
        reuses: describe_history(parent, parent.final_prompt, elapsed_time),
        next_input_tokens: if has_next_input { 0 } else { mean_input_tokens },
    })
}

/// Adds this turn to the parent's interval. `None` before the conversation's first compaction.
fn extend_parent_interval(context: &AnalysisContext, request_tokens: Option<u64>) -> Option<CompactionInterval> {
    let parent = context.parent?;
    let interval = parent.get_analysis().state.since_compaction?;
    let new_tokens = request_tokens.map_or(0, |tokens| tokens.saturating_sub(parent.final_prompt.tokens));
    let call = context.get_call();
    let new_turn_count = u32::from(call.iterations.iter().any(Iteration::is_answer) && !call.is_cache_refresh());
    Some(CompactionInterval { turns: interval.turns + new_turn_count, tokens: interval.tokens + new_tokens })
}

/// One [`Compaction`] for each compaction iteration. `interval` belongs to the first.
fn list_compaction_iterations(
    context: &AnalysisContext,
    request_tokens: Option<u64>,
    mut interval: Option<CompactionInterval>,
) -> Vec<Compaction> {
    let call = context.get_call();
    let has_answer = call.iterations.iter().any(Iteration::is_answer);
    let (kind, trigger) = match call.prompt.as_ref().and_then(|prompt| prompt.compaction) {
        Some(CompactionRequest::Threshold { trigger }) => (CompactionKind::Threshold, Some(trigger)),
        None if has_answer => (CompactionKind::Threshold, None),
        _ => (CompactionKind::OnDemand, None),
    };
    let has_whole_response = call.response.has_content && call.status == CallStatus::Finished;
    let mut context_tokens = request_tokens;
    let mut compactions = Vec::new();
    for (index, iteration) in call.iterations.iter().enumerate() {
        if iteration.is_answer() {
            context_tokens = Some(iteration.tokens.sum_prompt() + iteration.tokens.output);
        }
        if iteration.kind != IterationKind::Compaction {
            continue;
        }
        let compaction_block = call.response.summaries.get(compactions.len());
        // A failed compaction returns a block without content by threshold, and no block on demand.
        let lacks_summary = match compaction_block {
            Some(summary) => summary.is_none(),
            None => !has_answer,
        };
        let next_answer = call.iterations[index..].iter().find(|next| next.is_answer());
        compactions.push(Compaction {
            kind,
            trigger_tokens: trigger,
            tokens_before: context_tokens.map(|tokens| tokens.max(trigger.unwrap_or(0))),
            tokens_after: next_answer.map(|answer| answer.tokens.sum_prompt()),
            summary: compaction_block.and_then(Option::as_ref).map(|summary| summary.digest),
            summary_tokens: iteration.tokens.output,
            has_no_summary: lacks_summary && has_whole_response,
            summary_cost: iteration.compute_cost(),
            interval,
        });
        interval = Some(CompactionInterval::default());
    }
    compactions
}

/// The API applies context edits again on each request, so only tokens beyond the parent's count are a new edit.
fn find_context_edit(context: &AnalysisContext) -> Option<Compaction> {
    let parent_cleared_tokens = context.parent.map_or(0, |parent| parent.get_call().response.cleared_tokens);
    let removed_tokens = context.get_call().response.cleared_tokens.saturating_sub(parent_cleared_tokens);
    if removed_tokens == 0 {
        return None;
    }
    let tokens_after = context.prompt.tokens.sum_prompt();
    Some(Compaction {
        tokens_before: Some(tokens_after + removed_tokens),
        tokens_after: Some(tokens_after),
        ..Compaction::new(CompactionKind::ContextEdit)
    })
}
