//! Follows summaries into later requests: which request first uses one, and how many tokens that removes.

use foldhash::HashSet;

use crate::{
    analysis::{analyzed_call::AnalyzedCall, context::AnalysisContext, prompt_layout::LocatedBlock, threading, trace},
    domain::{
        Analysis, CallPosition, Compaction, CompactionKind, Fault, FindingCode, IgnoredSummary, PromptTrace,
        SummaryCall, Tokens, Usd,
    },
};

/// A single summarized block after a summary is a repeated question, not leftover history.
const MIN_LEFTOVER_BLOCKS: usize = 2;
/// How many of the app's last calls are searched for a client's summary call.
const MAX_SUMMARY_CALL_DISTANCE: usize = 200;

/// The first request that runs on a summary from an earlier call or from the client.
pub struct SummaryUse {
    pub origin: CallPosition,
    pub compaction: Compaction,
    /// By how much the request is shorter than it would be without the summary.
    pub removed_tokens: u64,
    /// The part of the request that is new input.
    pub input_tokens: u64,
    /// Summarized tokens that are still sent after the summary.
    pub leftover_tokens: u64,
    pub summary_call: Option<SummaryCall>,
}

pub fn find_summary_use(context: &AnalysisContext) -> Option<SummaryUse> {
    let prompt_tokens = context.prompt.tokens.sum_prompt();
    let Some(source) = find_unused_summary_source(context) else { return find_rewritten_history(context) };
    let compaction = source.get_analysis().compactions.last()?.clone();
    // The conversation can grow while a summary is produced in the background.
    let previous = context.parent.unwrap_or(source);
    let history_tokens =
        if previous.ends_with_summary() { compaction.tokens_before.unwrap_or(0) } else { previous.final_prompt.tokens };
    let input_tokens = if context.get_layout().has_blocks() && previous.final_prompt.size.is_some() {
        count_new_tokens(context, previous, compaction.summary_tokens)
    } else {
        source.get_analysis().state.summarized_history.as_ref().map_or(0, |history| history.next_input_tokens)
    };
    Some(SummaryUse {
        origin: source.record.position,
        removed_tokens: (history_tokens + input_tokens).saturating_sub(prompt_tokens),
        input_tokens: input_tokens.min(prompt_tokens),
        leftover_tokens: if compaction.kind == CompactionKind::OnDemand {
            count_leftover_tokens(context, source)
        } else {
            0
        },
        summary_call: describe_compaction_call(context, source),
        compaction,
    })
}

fn describe_compaction_call(context: &AnalysisContext, source: &AnalyzedCall) -> Option<SummaryCall> {
    let usage = source.get_call().iter_compactions().next()?.tokens;
    let written_tokens = context.prompt.tokens.read.min(usage.sum_cached()).saturating_sub(usage.read);
    let write_1h = written_tokens.min(usage.write_1h);
    let write_cost =
        context.prompt.compute_cost(Tokens { write_1h, write_5m: written_tokens - write_1h, ..Tokens::default() });
    Some(SummaryCall::Compaction { prefix_cost: write_cost - context.prompt.compute_read_cost(written_tokens) })
}

/// A client's own summary, which only the difference from the parent's request shows.
fn find_rewritten_history(context: &AnalysisContext) -> Option<SummaryUse> {
    let parent = context.parent.filter(|_| context.is_rewritten_by_client())?;
    let layout = context.get_layout();
    let prompt_tokens = context.prompt.tokens.sum_prompt();
    let summary_call = find_summary_call(context, parent);
    let is_parent_summary = summary_call.is_some_and(|call| call.record.position == parent.record.position);
    let tokens_before = if is_parent_summary { parent.final_prompt.tokens } else { parent.count_final_tokens() };
    let last_message_start = layout.blocks.iter().rposition(|located| located.block.is_message_start)?;
    let input_blocks = &layout.blocks[last_message_start.max(layout.system_end + 1)..];
    let input_tokens = estimate_tokens(input_blocks.iter(), parent).min(prompt_tokens);
    let tokens_after = prompt_tokens - input_tokens;
    Some(SummaryUse {
        origin: context.record.position,
        compaction: Compaction {
            tokens_before: Some(tokens_before),
            tokens_after: Some(tokens_after),
            summary_tokens: summary_call.map_or(0, |call| call.get_call().get_top_level_tokens().output),
            summary_cost: summary_call.map_or(Usd::ZERO, |call| call.get_call().compute_cost()),
            interval: parent.get_analysis().state.since_compaction,
            ..Compaction::new(CompactionKind::Client)
        },
        removed_tokens: tokens_before.saturating_sub(tokens_after),
        input_tokens,
        leftover_tokens: 0,
        summary_call: summary_call.map(|call| SummaryCall::Ordinary {
            cost: call.get_call().compute_cost(),
            is_turn: call.get_analysis().parent.is_some(),
        }),
    })
}

/// The ordinary call in which the client asked for its summary: its reply is as long as the first message.
fn find_summary_call<'a>(context: &AnalysisContext<'a>, parent: &'a AnalyzedCall) -> Option<&'a AnalyzedCall> {
    let request = context.get_call().prompt.as_ref()?;
    let first_block = context.get_layout().blocks[context.get_layout().system_end].block;
    let recent_calls = context.history.calls[context.window.start..].iter().rev().take(MAX_SUMMARY_CALL_DISTANCE);
    let conversation = &context.get_call().labels.conversation;
    let is_related = |call: &&AnalyzedCall| {
        let has_same_id = !conversation.is_empty() && call.get_call().labels.conversation == *conversation;
        call.record.position > parent.record.position
            && (has_same_id || call.get_analysis().parent == Some(parent.record.position))
    };
    recent_calls.filter(is_related).chain([parent]).find(|call| {
        let response = &call.get_call().response;
        let is_kept_turn = request.recent_turns.iter().any(|turn| Some(turn.fingerprint) == response.fingerprint);
        !is_kept_turn && threading::is_reply_quoted_in(call.get_call(), first_block.size)
    })
}

/// The tokens of `blocks`, at the density of the messages that `previous` sent.
fn estimate_tokens<'a>(blocks: impl Iterator<Item = &'a LocatedBlock<'a>>, previous: &AnalyzedCall) -> u64 {
    let bytes: u64 = blocks.map(|located| u64::from(located.block.size)).sum();
    let prefix = previous.get_analysis().trace.as_ref().and_then(|trace| trace.get_logged_prefix());
    let message_tokens = previous.final_prompt.tokens.saturating_sub(prefix.map_or(0, |prefix| prefix.tokens));
    let message_bytes = previous.final_prompt.size.unwrap_or(0).saturating_sub(prefix.map_or(0, |prefix| prefix.bytes));
    (bytes * message_tokens).checked_div(message_bytes).unwrap_or(0)
}

/// The call that produced this prompt's summary, if neither that call nor the parent has used the summary.
fn find_unused_summary_source<'a>(context: &AnalysisContext<'a>) -> Option<&'a AnalyzedCall> {
    let layout = context.get_layout();
    let source = if !layout.has_blocks() {
        context.parent.filter(|_| context.has_new_summary())?
    } else if context.parent.is_some_and(|parent| parent.final_prompt.summary == layout.get_summary_digest()) {
        return None;
    } else {
        context.find_summary_source()?
    };
    source.ends_with_summary().then_some(source)
}

/// The tokens of the blocks after the summary that `previous` did not send.
fn count_new_tokens(context: &AnalysisContext, previous: &AnalyzedCall, summary_tokens: u64) -> u64 {
    let layout = context.get_layout();
    let sent_digests: HashSet<_> = previous.iter_message_blocks(context.segments).map(|block| block.digest).collect();
    let later_blocks = layout.blocks.get(layout.system_end + 1..).unwrap_or_default();
    let new_blocks: Vec<_> =
        later_blocks.iter().filter(|located| !sent_digests.contains(&located.block.digest)).collect();
    let prefix = trace::measure_prefix(context);
    if prefix.unmeasured_bytes == 0 && !new_blocks.is_empty() && new_blocks.len() == later_blocks.len() {
        return context.prompt.tokens.sum_prompt().saturating_sub(prefix.tokens + summary_tokens);
    }
    estimate_tokens(new_blocks.into_iter(), previous)
}

/// The tokens of the blocks directly after the summary that `source` had already summarized.
fn count_leftover_tokens(context: &AnalysisContext, source: &AnalyzedCall) -> u64 {
    let layout = context.get_layout();
    let summary_index = layout.system_end;
    let summarized_digests: HashSet<_> =
        source.iter_message_blocks(context.segments).map(|block| block.digest).collect();
    let later_blocks = layout.blocks.iter().skip(summary_index + 1);
    let leftover_count = later_blocks.take_while(|located| summarized_digests.contains(&located.block.digest)).count();
    if leftover_count < MIN_LEFTOVER_BLOCKS {
        return 0;
    }
    layout.count_tokens_through(summary_index + leftover_count) - layout.count_tokens_through(summary_index)
}

/// Sets the fields for compaction in `trace`, and returns the total at the end of the call.
pub fn track_removed_tokens(
    context: &AnalysisContext,
    summary_use: Option<&SummaryUse>,
    trace: &mut PromptTrace,
) -> u64 {
    trace.history_removed_tokens = match context.parent.map(AnalyzedCall::get_analysis) {
        Some(Analysis { trace: Some(parent_trace), .. }) if context.drops_parent_summary() => {
            parent_trace.removed_tokens
        }
        Some(parent) => parent.state.removed_tokens,
        None => 0,
    };
    trace.removed_tokens = trace.history_removed_tokens + summary_use.map_or(0, |summary| summary.removed_tokens);
    trace.summary_call = summary_use.and_then(|summary| summary.summary_call);
    let final_tokens = context.prompt_after_summary.map_or(trace.request_tokens, |prompt| prompt.tokens.sum_prompt());
    trace.removed_tokens + trace.request_tokens.saturating_sub(final_tokens)
}

/// Counts the turns that send a history in full after an on-demand summary of it.
pub fn track_ignored_summary(context: &AnalysisContext, analysis: &Analysis) -> Option<IgnoredSummary> {
    if !analysis.compactions.is_empty() || context.has_new_summary() || context.get_call().is_cache_refresh() {
        return None;
    }
    let inherited = context.parent.and_then(|parent| parent.get_analysis().state.ignored_summary.as_deref());
    let source = context.find_history_summary().or(context.parent.filter(|parent| parent.ends_with_summary()));
    match (source, inherited) {
        (Some(source), _) if inherited.is_none_or(|inherited| inherited.origin < source.record.position) => {
            let source_analysis = source.get_analysis();
            let dropped = FindingCode::Fault(Fault::CompactionDropped);
            let is_reported = source_analysis.findings.iter().any(|finding| finding.category.code == dropped);
            let cost = source_analysis.compactions.last().filter(|_| !is_reported)?.summary_cost;
            Some(IgnoredSummary { origin: source.record.position, cost, turn_count: 1 })
        }
        _ => inherited.map(|inherited| IgnoredSummary { turn_count: inherited.turn_count + 1, ..*inherited }),
    }
}
