//! Detects faults that the cache verdict does not show. An amount that one finding has is not added to another.

use super::{
    analyzed_call::AnalyzedCall, context::AnalysisContext, miss_classification::RepeatedPrefix,
    percent::exceeds_percent,
};
use crate::domain::{
    Analysis, CacheOutcome, CallError, CallFinding, Compaction, CompactionKind, Fault, FindingCategory, FindingCode,
    MissCause, RequestPath, Tokens, Ttl, Usd,
};

/// A shorter repeated history saves too little to justify another breakpoint.
const MIN_UNCACHED_HISTORY_TOKENS: u64 = 1024;
/// A smaller uncached summary, or leftover of summarized blocks, is too small to report.
const MIN_COMPACTION_WASTE_TOKENS: u64 = 200;
/// A compaction within this many turns of the previous one shows that the trigger is too close to the compacted size.
const MAX_LOOP_TURNS: u32 = 2;
/// A compaction ran on a cold cache if more than this share of its prompt had expired.
const COLD_PROMPT_PERCENT: u64 = 50;
/// A client that summarizes in the background has swapped the summary in before this turn.
const IGNORED_SUMMARY_TURN: u32 = 4;

/// The finding for an API error that has a known fault.
pub fn convert_error_to_finding(error: &CallError) -> Option<CallFinding> {
    let mut finding = build_finding(error.fault?, Usd::ZERO);
    if error.path.is_some() {
        finding.category.path = Some(RequestPath::Messages);
    }
    Some(finding)
}

/// Detects a loop of a client's own compactions. `analysis` must have the call's compactions.
pub fn detect_client_loop(parent: Option<&AnalyzedCall>, analysis: &Analysis) -> Option<CallFinding> {
    let compaction = analysis.compactions.iter().find(|compaction| compaction.kind == CompactionKind::Client)?;
    (parent.is_some() && is_loop(compaction)).then(|| build_finding(Fault::CompactionLoop, Usd::ZERO))
}

fn is_loop(compaction: &Compaction) -> bool {
    compaction.interval.is_some_and(|interval| interval.turns <= MAX_LOOP_TURNS)
}

/// Appends to `analysis.findings`. The verdict, the compactions and the paybacks must be set.
pub fn detect_faults(context: &AnalysisContext, analysis: &mut Analysis) {
    // All run before any is appended, so each sees only the verdict's findings.
    let uncached_history = detect_uncached_history(context, analysis);
    let wasted_compaction = detect_wasted_compaction(context, analysis);
    let leftover = detect_resent_summarized_history(context, analysis);
    let ignored_summary = detect_ignored_summary(analysis);
    let client_loop = detect_client_loop(context.parent, analysis);
    analysis
        .findings
        .extend([uncached_history, wasted_compaction, leftover, ignored_summary, client_loop].into_iter().flatten());
}

fn build_finding(fault: Fault, cost: Usd) -> CallFinding {
    CallFinding { category: FindingCategory::from_fault(fault), miss_cost: cost, avoidable_cost: cost }
}

fn detect_ignored_summary(analysis: &Analysis) -> Option<CallFinding> {
    let ignored = analysis.state.ignored_summary.as_deref()?;
    (ignored.turn_count == IGNORED_SUMMARY_TURN).then(|| build_finding(Fault::CompactionDropped, ignored.cost))
}

/// Detects repeated history after the last breakpoint, and sets `potential_read_tokens` for it.
fn detect_uncached_history(context: &AnalysisContext, analysis: &mut Analysis) -> Option<CallFinding> {
    let prompt = context.prompt;
    let layout = context.get_layout();
    let verdict = &analysis.verdict;
    let has_no_other_cause = verdict.outcome == CacheOutcome::Hit || verdict.cause == Some(MissCause::BelowMinimum);
    if !has_no_other_cause || !prompt.is_single_run || prompt.tokens.input == 0 {
        return None;
    }
    let repeated = RepeatedPrefix::from_parent(context)?;
    let uncached_tokens = repeated.tokens.saturating_sub(prompt.tokens.sum_cached());
    let is_summary_uncached = layout.get_summary_digest().is_some() && layout.get_marked_end() <= layout.system_end;
    let (fault, min_uncached_tokens) = if is_summary_uncached {
        (Fault::SummaryNotCached, MIN_COMPACTION_WASTE_TOKENS)
    } else {
        (Fault::HistoryNotCached, MIN_UNCACHED_HISTORY_TOKENS)
    };
    if uncached_tokens < min_uncached_tokens
        || repeated.tokens < prompt.get_min_cacheable_tokens()
        || !repeated.is_within(context, Ttl::OneHour)
    {
        return None;
    }
    let mut finding = CallFinding {
        category: FindingCategory { code: FindingCode::Fault(fault), path: Some(RequestPath::Messages) },
        miss_cost: prompt.compute_cost(Tokens { input: uncached_tokens, ..Tokens::default() })
            - prompt.compute_read_cost(uncached_tokens),
        avoidable_cost: Usd::ZERO,
    };
    if repeated.is_within(context, Ttl::FiveMinutes) {
        analysis.state.potential_read_tokens = repeated.tokens;
        finding.avoidable_cost = repeated.compute_saving(context);
    }
    Some(finding)
}

/// Returns the first that applies of: empty, dropped, loop and cold.
fn detect_wasted_compaction(context: &AnalysisContext, analysis: &Analysis) -> Option<CallFinding> {
    let compactions: Vec<_> = analysis.compactions.iter().filter(|compaction| compaction.kind.is_iteration()).collect();
    // A lost system prompt is paid for after the summary, so it is no part of the summary's cost.
    let already_reported: Usd = analysis
        .findings
        .iter()
        .filter(|finding| finding.category.code != FindingCode::Cause(MissCause::SystemLostToCompaction))
        .map(|finding| finding.miss_cost)
        .sum();
    let report_waste = |fault, cost: Usd| Some(build_finding(fault, (cost - already_reported).clamp_to_zero()));

    if compactions.iter().any(|compaction| compaction.has_no_summary) {
        let empty_compactions = compactions.iter().filter(|compaction| compaction.has_no_summary);
        return report_waste(Fault::CompactionEmpty, empty_compactions.map(|empty| empty.summary_cost).sum());
    }
    let summary_cost = compactions.iter().map(|compaction| compaction.summary_cost).sum();
    let is_on_demand = compactions.first().is_some_and(|compaction| compaction.trigger_tokens.is_none());
    if context.drops_parent_summary() || (is_on_demand && context.find_history_summary().is_some()) {
        return report_waste(Fault::CompactionDropped, summary_cost);
    }
    let first_compaction = compactions.first()?;
    if is_loop(first_compaction) {
        return report_waste(Fault::CompactionLoop, summary_cost);
    }
    let verdict = &analysis.verdict;
    if verdict.cause == Some(MissCause::Expired)
        && exceeds_percent(verdict.missed_tokens, context.prompt.tokens.sum_prompt(), COLD_PROMPT_PERCENT)
    {
        return report_waste(Fault::CompactionCold, context.prompt.compute_cost_above_read(verdict.missed_tokens));
    }
    None
}

/// Detects summarized blocks that are still sent after the summary.
fn detect_resent_summarized_history(context: &AnalysisContext, analysis: &Analysis) -> Option<CallFinding> {
    let leftover_tokens = analysis.state.leftover_tokens;
    if leftover_tokens < MIN_COMPACTION_WASTE_TOKENS {
        return None;
    }
    let mut avoidable = context.prompt.compute_read_cost(leftover_tokens);
    // The first turn also writes them. If there is another finding, it has that cost.
    if context.has_new_summary() && analysis.findings.is_empty() {
        avoidable += context.prompt.compute_cost_above_read(leftover_tokens);
    }
    Some(build_finding(Fault::CompactionLeftover, avoidable))
}
