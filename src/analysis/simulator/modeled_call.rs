//! The part of a call that the simulator can change.

use std::sync::Arc;

use strum::IntoStaticStr;

use crate::{
    analysis::tokenized_prompt::HIGHEST_MIN_CACHEABLE_TOKENS,
    domain::{Call, CallRecord, IterationKind, LogFormat, PromptTrace, Tokens, Usd},
    pricing::{self, TieredPrices},
};

#[derive(Debug)]
pub struct ModeledCall {
    pub trace: PromptTrace,
    pub prices: Arc<TieredPrices>,
    pub min_cacheable_tokens: u64,
    /// Of the first iteration.
    pub usage: Tokens,
    pub role: CallRole,
    /// The later iterations that read the context again. They keep their cost, apart from that read.
    pub later_run_count: u64,
    /// Of the first iteration and, after a summary, of the answer.
    pub real_cost: Usd,
    pub is_claude_code: bool,
    pub accepts_refresh: bool,
    /// Whether the API or the client can compact the context.
    pub can_compact: bool,
    pub context_window: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallRole {
    Answer,
    Refresh,
    SummaryOnly,
    /// With the usage of the answer.
    SummaryAndAnswer(Tokens),
}

/// Why a call keeps its actual cost under every policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum UnmodeledReason {
    #[strum(serialize = "not_yet_analysed")]
    NotYetAnalyzed,
    NoTimestamp,
    Batch,
    Aggregate,
    ServerToolLoop,
    Unpriced,
}

impl ModeledCall {
    /// `prices` are those of the call's first iteration. `None` if that iteration was not billed.
    pub fn new(call: &Call, trace: PromptTrace, prices: Arc<TieredPrices>) -> Option<ModeledCall> {
        let mut runs = call.iterations.iter().filter(|iteration| iteration.kind != IterationKind::AdvisorMessage);
        let first = runs.next().filter(|first| first.is_billed)?;
        let usage = call.response.first_run_tokens.unwrap_or(first.tokens);
        let mut real_cost = first.rate.get_contract_prices().compute_cost(usage);
        let mut answers = runs.filter(|iteration| iteration.is_answer() && iteration.is_billed);
        let role = if first.kind != IterationKind::Compaction {
            if call.is_cache_refresh() { CallRole::Refresh } else { CallRole::Answer }
        } else if let Some(answer) = answers.next() {
            real_cost += answer.compute_cost();
            CallRole::SummaryAndAnswer(answer.tokens)
        } else {
            CallRole::SummaryOnly
        };
        let is_claude_code = matches!(call.format, LogFormat::Transcript | LogFormat::ClaudeCodeEvent);
        Some(ModeledCall {
            trace,
            prices,
            min_cacheable_tokens: first.rate.traits.min_cacheable_tokens.unwrap_or(HIGHEST_MIN_CACHEABLE_TOKENS),
            usage,
            role,
            later_run_count: answers.count() as u64,
            real_cost,
            is_claude_code,
            accepts_refresh: !is_claude_code && call.prompt.as_ref().is_none_or(|prompt| !prompt.rejects_refresh),
            can_compact: is_claude_code || pricing::supports_compaction(&first.rate.model),
            context_window: pricing::get_context_window(&first.rate.model),
        })
    }

    pub fn is_refresh(&self) -> bool {
        self.role == CallRole::Refresh
    }

    pub fn compute_cost(&self, usage: Tokens) -> Usd {
        self.prices.select_prices(usage.sum_prompt()).compute_cost(usage)
    }
}

impl UnmodeledReason {
    pub fn from_record(record: &CallRecord) -> Option<UnmodeledReason> {
        let call = &record.call;
        if call.is_failed() || !call.is_api_call() {
            None
        } else if record.analysis.is_none() {
            Some(UnmodeledReason::NotYetAnalyzed)
        } else if call.rate.terms.batch {
            Some(UnmodeledReason::Batch)
        } else if !call.is_turn() {
            Some(UnmodeledReason::Aggregate)
        } else if !call.has_logged_time() {
            Some(UnmodeledReason::NoTimestamp)
        } else if call.response.is_usage_summed && call.response.first_run_tokens.is_none() {
            Some(UnmodeledReason::ServerToolLoop)
        } else if !call.rate.is_priced() {
            Some(UnmodeledReason::Unpriced)
        } else {
            None
        }
    }
}
