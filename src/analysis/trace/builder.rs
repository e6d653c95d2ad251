//! Describes a prompt's breakpoints, and collects the prefixes that it could read.

use super::{calibration, history_reuses, shared_reuses};
use crate::{
    analysis::{
        context::AnalysisContext,
        miss_classification::find_second_change,
        percent::reaches_percent,
        tokenized_prompt::{TRAILING_INPUT_PERCENT, TokenizedPrompt},
    },
    domain::{Analysis, IterationKind, LogFormat, PrefixTrace, PreviousTurn, PromptTrace, Ttl},
};

/// A breakpoint follows the conversation if it is on one of this many last blocks.
const MAX_TRAILING_BLOCKS: usize = 8;

/// The verdict must be set. `uses_summary` is true for the first request after a summary from another call or
/// from the client. The fields for removed tokens are left at 0.
pub fn build_trace(context: &AnalysisContext, analysis: &Analysis, uses_summary: bool) -> PromptTrace {
    let prompt = context.prompt;
    let request_tokens = context.estimate_request_tokens().unwrap_or(prompt.tokens.sum_prompt());
    let mut trace = PromptTrace {
        request_tokens,
        has_typical_usage: has_typical_usage(context, request_tokens),
        one_hour_tokens: count_one_hour_tokens(prompt, analysis.state.ttl),
        second_obstacle: find_second_change(context, &analysis.verdict),
        previous_turn: find_previous_turn(context),
        ..PromptTrace::default()
    };
    describe_breakpoints(context, &mut trace);

    let obstacle = analysis.verdict.find_obstacle();
    trace.prefix = if prompt.layout.has_blocks() {
        PrefixTrace::Logged(shared_reuses::measure_prefix(context))
    } else {
        PrefixTrace::Unlogged {
            idle_time: context.find_family_call().and_then(|call| context.compute_time_since(call)),
        }
    };
    history_reuses::add_history_reuses(context, &analysis.verdict, uses_summary, &mut trace);
    if let PrefixTrace::Logged(prefix) = &mut trace.prefix {
        shared_reuses::add_shared_reuses(context, &analysis.verdict, prefix, &mut trace.reuses);
    }
    if trace.has_typical_usage {
        calibration::calibrate_reuses(context, analysis, obstacle, &mut trace);
    }
    trace
}

/// A compaction iteration can report less than the context, or no caching although the conversation has it.
fn has_typical_usage(context: &AnalysisContext, request_tokens: u64) -> bool {
    let tokens = context.prompt.tokens;
    if context.prompt.iteration.kind != IterationKind::Compaction {
        return true;
    }
    let is_parent_cached = context.parent.is_some_and(|parent| parent.final_prompt.cached_prefix.is_some());
    tokens.sum_prompt() == request_tokens && (tokens.sum_cached() > 0 || !is_parent_cached)
}

fn count_one_hour_tokens(prompt: &TokenizedPrompt, ttl: Ttl) -> u64 {
    let tokens = prompt.tokens;
    if tokens.write_1h > 0 || (tokens.write_5m == 0 && ttl == Ttl::OneHour) {
        return tokens.read + tokens.write_1h;
    }
    let last_one_hour = prompt.layout.breakpoints.iter().rfind(|breakpoint| breakpoint.ttl == Ttl::OneHour);
    last_one_hour.map_or(0, |breakpoint| prompt.layout.count_tokens_through(breakpoint.prefix_index).min(tokens.read))
}

fn find_previous_turn(context: &AnalysisContext) -> Option<PreviousTurn> {
    let parent = context.parent.filter(|parent| !context.was_continued(parent))?;
    Some(PreviousTurn { prompt_tokens: parent.final_prompt.tokens, elapsed_time: context.compute_time_since(parent)? })
}

/// Sets `caches_history` and `has_trailing_breakpoint`.
fn describe_breakpoints(context: &AnalysisContext, trace: &mut PromptTrace) {
    let layout = context.get_layout();
    let tokens = context.prompt.tokens;
    let parent_trace = context.parent.and_then(|parent| parent.get_analysis().trace.as_ref());
    let is_too_short = tokens.sum_prompt() < context.prompt.get_min_cacheable_tokens();
    if layout.has_blocks() {
        let marked_end = layout.get_marked_end();
        trace.has_trailing_breakpoint = marked_end == layout.blocks.len();
        trace.caches_history =
            marked_end > layout.system_end && marked_end + MAX_TRAILING_BLOCKS >= layout.blocks.len();
    } else if let Some(parent_trace) = parent_trace.filter(|_| is_too_short || !trace.has_typical_usage) {
        trace.has_trailing_breakpoint = parent_trace.has_trailing_breakpoint;
        trace.caches_history = parent_trace.caches_history;
    } else {
        let parent_entry = context.parent.and_then(|parent| parent.final_prompt.cached_prefix);
        let has_fixed_entry = parent_entry.is_none_or(|entry| entry.access.tokens == tokens.sum_cached());
        let has_long_tail = reaches_percent(tokens.input, tokens.sum_cached(), TRAILING_INPUT_PERCENT);
        // Claude Code places its own breakpoints.
        trace.has_trailing_breakpoint = !has_long_tail || context.get_call().format == LogFormat::Transcript;
        trace.caches_history = tokens.sum_cached() > 0 && (trace.has_trailing_breakpoint || !has_fixed_entry);
    }
}
