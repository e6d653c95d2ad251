//! Tracks the cost of a conversation's compactions against what its later turns save.
//!
//! The simulator gives the cost of a turn without any summary. A context edit saves the cleared tokens, at the
//! rate that the turn paid for its history.

use super::summary_use::SummaryUse;
use crate::{
    analysis::{analyzed_call::AnalyzedCall, context::AnalysisContext, simulator, tokenized_prompt::TokenizedPrompt},
    domain::{
        Analysis, CacheOutcome, CompactionKind, MissCause, Payback, PaybackBalance, PaybackStart, SummaryCall, Tokens,
        Usd, Verdict,
    },
};

/// Beyond this many reductions that have not broken even, the oldest is no longer followed.
const MAX_OPEN_BALANCES: usize = 16;

/// The paybacks of a call that is no turn on the context, so it saves nothing and only passes them on.
pub fn inherit_paybacks(parent: Option<&AnalyzedCall>) -> Vec<Payback> {
    let paybacks = parent.map_or_default(|parent| parent.get_analysis().paybacks.as_slice());
    let inherit = |payback: &Payback| Payback {
        kind: payback.kind,
        saved: Usd::ZERO,
        earlier_removed_tokens: 0,
        start: None,
        balances: payback.balances.iter().filter(|balance| !balance.has_broken_even()).copied().collect(),
    };
    paybacks.iter().map(inherit).collect()
}

/// The trace, the compactions and `state.removed_tokens` must be set.
pub fn compute_paybacks(
    context: &AnalysisContext,
    analysis: &Analysis,
    summary_use: Option<&SummaryUse>,
) -> Vec<Payback> {
    let inherited = inherit_paybacks(context.parent);
    if !context.get_call().iterations.iter().any(|iteration| iteration.is_answer()) {
        return inherited;
    }
    let (mut summaries, mut edits): (Vec<_>, Vec<_>) =
        inherited.into_iter().partition(|payback| payback.kind.is_summary());
    let summary_payback = compute_summary_payback(context, analysis, summary_use, summaries.pop());
    summary_payback.into_iter().chain(compute_edit_payback(context, analysis, edits.pop())).collect()
}

fn compute_summary_payback(
    context: &AnalysisContext,
    analysis: &Analysis,
    summary_use: Option<&SummaryUse>,
    inherited: Option<Payback>,
) -> Option<Payback> {
    let trace = analysis.trace.as_ref()?;
    let own_compaction = analysis.compactions.iter().rfind(|compaction| compaction.kind.is_iteration());
    let latest = own_compaction.or(summary_use.map(|summary| &summary.compaction));
    let kind = latest.map(|compaction| compaction.kind).or(inherited.as_ref().map(|payback| payback.kind))?;
    let mut start = match (context.prompt_after_summary, summary_use) {
        (Some(prompt), _) => Some(PaybackStart {
            removed_tokens: analysis.state.removed_tokens - trace.removed_tokens,
            ..start_payback(context, prompt, 0)
        }),
        (None, Some(summary)) => Some(PaybackStart {
            origin: summary.origin,
            removed_tokens: summary.removed_tokens,
            ..start_payback(context, context.prompt, summary.input_tokens)
        }),
        (None, None) => None,
    };

    let own_summary_cost: Usd = context.get_call().iter_compactions().map(|iteration| iteration.compute_cost()).sum();
    let client_summary_cost =
        if let Some(SummaryCall::Ordinary { cost, .. }) = trace.summary_call { cost } else { Usd::ZERO };
    let rebuild_cost = start.map_or(Usd::ZERO, |start| start.cache_rebuild_cost);
    let net_saving = simulator::compute_compaction_saving(context.get_call(), analysis);
    let saved = net_saving + own_summary_cost + client_summary_cost + rebuild_cost;
    let earlier_removed_tokens = analysis.state.removed_tokens - start.map_or(0, |start| start.removed_tokens);
    if let Some(start) = &mut start {
        let earlier_saved = compute_history_cost(context.prompt, &analysis.verdict, earlier_removed_tokens);
        start.saved = saved - earlier_saved.min(saved.clamp_to_zero());
    }
    let balances = inherited.filter(|_| !context.drops_parent_summary()).map_or_default(|payback| payback.balances);
    let payback = Payback { kind, saved, earlier_removed_tokens, start, balances };
    Some(update_balances(payback, latest.map_or(Usd::ZERO, |compaction| compaction.summary_cost)))
}

/// `prompt` is the first on the shorter context. Its `input_tokens` are paid for with or without the compaction.
fn start_payback(context: &AnalysisContext, prompt: &TokenizedPrompt, input_tokens: u64) -> PaybackStart {
    let tokens_after = prompt.tokens.sum_prompt() - input_tokens;
    let is_cached = prompt.tokens.sum_cached() > 0;
    let unread_tokens = if is_cached { tokens_after.saturating_sub(prompt.tokens.read) } else { 0 };
    PaybackStart {
        origin: context.record.position,
        tokens_after,
        removed_tokens: 0,
        input_tokens,
        cache_rebuild_cost: prompt.compute_cost_above_read(unread_tokens),
        saved: Usd::ZERO,
    }
}

/// The API applies context edits again on each request, and reports all that they cleared.
fn compute_edit_payback(context: &AnalysisContext, analysis: &Analysis, inherited: Option<Payback>) -> Option<Payback> {
    let cleared_tokens = context.get_call().response.cleared_tokens;
    if cleared_tokens == 0 {
        return None;
    }
    let verdict = &analysis.verdict;
    let edit = analysis.compactions.iter().find(|compaction| compaction.kind == CompactionKind::ContextEdit);
    let start = edit.and_then(|edit| {
        let removed_tokens = edit.tokens_before? - edit.tokens_after?;
        // A miss with another cause is not a cost of the edit.
        let is_own_miss = verdict.cause == Some(MissCause::ContextEdited);
        Some(PaybackStart {
            removed_tokens,
            cache_rebuild_cost: if is_own_miss { verdict.miss_cost } else { Usd::ZERO },
            saved: compute_history_cost(context.prompt, verdict, removed_tokens),
            ..start_payback(context, context.prompt, 0)
        })
    });
    let payback = Payback {
        kind: CompactionKind::ContextEdit,
        saved: compute_history_cost(context.prompt, verdict, cleared_tokens),
        earlier_removed_tokens: cleared_tokens - start.map_or(0, |start| start.removed_tokens),
        start,
        balances: inherited.map_or_default(|payback| payback.balances),
    };
    Some(update_balances(payback, Usd::ZERO))
}

/// Adds this turn to each balance, and opens one for `payback.start`, whose summary cost `summary_cost`.
fn update_balances(mut payback: Payback, summary_cost: Usd) -> Payback {
    let mut balances = std::mem::take(&mut payback.balances);
    for balance in &mut balances {
        balance.turn += 1;
        balance.net_saving += payback.compute_share(balance.removed_tokens);
    }
    if let Some(start) = payback.start {
        let net_saving = start.saved - start.cache_rebuild_cost - summary_cost;
        balances.push(PaybackBalance { removed_tokens: start.removed_tokens, net_saving, turn: 1 });
    }
    balances.drain(..balances.len().saturating_sub(MAX_OPEN_BALANCES));
    Payback { balances, ..payback }
}

/// What `token_count` more tokens of history would have cost on this turn.
fn compute_history_cost(prompt: &TokenizedPrompt, verdict: &Verdict, token_count: u64) -> Usd {
    let usage = prompt.tokens;
    let is_reduction = matches!(
        verdict.cause,
        Some(MissCause::ContextEdited | MissCause::Compaction | MissCause::SystemLostToCompaction)
    );
    prompt.compute_cost(if usage.sum_cached() == 0 {
        Tokens { input: token_count, ..Tokens::default() }
    } else if verdict.outcome == CacheOutcome::Hit || is_reduction {
        Tokens { read: token_count, ..Tokens::default() }
    } else if usage.write_1h > 0 && usage.write_5m == 0 {
        Tokens { write_1h: token_count, ..Tokens::default() }
    } else {
        Tokens { write_5m: token_count, ..Tokens::default() }
    })
}
