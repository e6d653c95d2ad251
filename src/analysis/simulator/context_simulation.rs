//! Simulates one call: the size of its context, whether it compacts, and the refreshes after it.

use std::sync::Arc;

use super::{
    cache_simulation::{PromptShape, SimulatedPrompt, simulate_prompt},
    compaction_model::CompactionModel,
    modeled_call::{CallRole, ModeledCall},
    policy::{CompactionPolicy, Policy, REFRESH_INTERVAL},
};
use crate::{
    domain::{Analysis, Anchor, Call, Reuse, SummaryCall, Tokens, Ttl, Usd, time},
    pricing::TieredPrices,
};

/// How a conversation's simulated context differs from the one that nothing was ever removed from.
#[derive(Clone, Copy, Debug, Default)]
pub struct ContextState {
    /// By simulated compactions.
    removed_tokens: u64,
    /// What a fix keeps the client from cutting.
    restored_tokens: u64,
}

#[derive(Debug, Default)]
pub struct CallOutcome {
    /// Replaces [`ModeledCall::real_cost`].
    pub cost: Usd,
    pub state: ContextState,
    pub request_tokens: u64,
    /// Set if the policy's trigger compacted the context.
    pub summary_cost: Option<Usd>,
}

pub struct CallSimulation<'a> {
    pub call: &'a ModeledCall,
    pub policy: &'a Policy,
    pub compaction_model: &'a CompactionModel,
    /// A prefix that the call may share with others, although the log does not show it.
    pub assumed_reuse: Option<Reuse>,
}

/// What the call would cost if its conversation had never been compacted, less what it did cost.
pub fn compute_compaction_saving(call: &Call, analysis: &Analysis) -> Usd {
    let prices = Arc::new(TieredPrices::from_rate(&call.iterations[0].rate, time::to_utc_date(call.at)));
    let Some(modeled) = analysis.trace.clone().and_then(|trace| ModeledCall::new(call, trace, prices)) else {
        return Usd::ZERO;
    };
    let simulation = CallSimulation {
        call: &modeled,
        policy: &Policy::from_compaction(CompactionPolicy::Never),
        compaction_model: &CompactionModel::default(),
        assumed_reuse: None,
    };
    simulation.simulate_call(ContextState::default()).cost - modeled.real_cost
}

impl CallSimulation<'_> {
    /// `parent` is the state after the call that this one continues.
    pub fn simulate_call(&self, parent: ContextState) -> CallOutcome {
        let trace = &self.call.trace;
        let is_truncation_fixed = trace.truncated_tokens > 0
            && trace
                .reuses
                .iter()
                .filter_map(|reuse| reuse.obstacle)
                .any(|obstacle| self.policy.fixes.contains(&obstacle));
        let restored_tokens = parent.restored_tokens + if is_truncation_fixed { trace.truncated_tokens } else { 0 };
        match self.policy.compaction {
            CompactionPolicy::Never => self.simulate_new_compactions(parent, restored_tokens, u64::MAX),
            CompactionPolicy::Trigger(trigger) if self.call.can_compact => {
                self.simulate_new_compactions(parent, restored_tokens, trigger)
            }
            _ => self.simulate_logged_compactions(parent, restored_tokens),
        }
    }

    /// The state of a parent that is not simulated, if the policy had applied since its conversation began.
    pub fn estimate_parent_state(&self) -> ContextState {
        let trace = &self.call.trace;
        let CompactionPolicy::Trigger(trigger) = self.policy.compaction else { return ContextState::default() };
        let parent_tokens = trace.previous_turn.map_or(trace.request_tokens, |previous| previous.prompt_tokens);
        let whole_tokens = parent_tokens + trace.history_removed_tokens;
        let compacted_tokens = self.compaction_model.count_compacted_tokens(self.call);
        let Some(excess_tokens) = whole_tokens.checked_sub(trigger) else { return ContextState::default() };
        // A context overshoots the trigger by half a turn on average.
        let growth_tokens = trace.request_tokens.saturating_sub(parent_tokens);
        let cycle_tokens = trigger.saturating_sub(compacted_tokens) + growth_tokens / 2;
        let context_tokens = compacted_tokens + excess_tokens % cycle_tokens.max(1);
        ContextState { removed_tokens: whole_tokens.saturating_sub(context_tokens.min(trigger)), restored_tokens: 0 }
    }

    fn simulate_logged_compactions(&self, parent: ContextState, restored_tokens: u64) -> CallOutcome {
        let call = self.call;
        let request_tokens = call.trace.request_tokens + restored_tokens;
        let mut outcome = CallOutcome { request_tokens, ..CallOutcome::default() };
        if call.trace.has_typical_usage {
            let request = self.simulate_request(request_tokens, parent.restored_tokens.cast_signed());
            outcome.cost = self.compute_run_cost(&request, call.usage.output) + self.compute_refresh_cost(&request);
        } else {
            outcome.cost = call.compute_cost(call.usage);
        }
        match call.role {
            CallRole::SummaryAndAnswer(usage) => {
                let answer = self.simulate_compacted_prompt(PromptShape::from_answer(call, usage), usage.read);
                outcome.cost += self.compute_run_cost(&answer, usage.output);
            }
            CallRole::SummaryOnly => {}
            CallRole::Answer | CallRole::Refresh => outcome.state.restored_tokens = restored_tokens,
        }
        outcome
    }

    /// Undoes the logged compactions, and compacts above `trigger`.
    fn simulate_new_compactions(&self, parent: ContextState, restored_tokens: u64, trigger: u64) -> CallOutcome {
        let call = self.call;
        let trace = &call.trace;
        let model = self.compaction_model;
        let answer_usage = match call.role {
            CallRole::SummaryOnly => return CallOutcome { state: parent, ..CallOutcome::default() },
            CallRole::SummaryAndAnswer(usage) => usage,
            CallRole::Answer | CallRole::Refresh => call.usage,
        };
        let whole_tokens = trace.request_tokens + trace.removed_tokens + restored_tokens;
        let compacted_tokens = model.count_compacted_tokens(call);
        // A history can also shrink by itself, but not below what a summary leaves.
        let request_tokens = whole_tokens.saturating_sub(parent.removed_tokens).max(compacted_tokens.min(whole_tokens));
        let history_shift =
            (trace.history_removed_tokens + parent.restored_tokens).cast_signed() - parent.removed_tokens.cast_signed();
        let summarized_tokens = request_tokens.saturating_sub(model.input_tokens);
        let is_compacted = summarized_tokens > trigger && request_tokens > compacted_tokens && !call.is_refresh();

        let mut outcome = CallOutcome { request_tokens, ..CallOutcome::default() };
        let answer = if is_compacted {
            let summary = self.simulate_request(summarized_tokens, history_shift);
            outcome.summary_cost = Some(self.compute_run_cost(&summary, model.summary_tokens));
            let shape = PromptShape::from_request(call, compacted_tokens);
            self.simulate_compacted_prompt(shape, model.count_surviving_tokens(call))
        } else {
            self.simulate_request(request_tokens, history_shift)
        };
        let final_tokens = answer.usage.sum_prompt();
        outcome.state = ContextState { removed_tokens: whole_tokens - final_tokens, restored_tokens };
        outcome.cost = outcome.summary_cost.unwrap_or_default()
            + self.compute_run_cost(&answer, answer_usage.output)
            + self.compute_refresh_cost(&answer)
            + self.correct_for_summary_call(&answer, history_shift);
        if call.later_run_count > 0 {
            let logged_tokens = answer_usage.sum_prompt();
            let difference = self.compute_rereading_cost(&answer, final_tokens)
                - self.compute_rereading_cost(&answer, logged_tokens);
            outcome.cost += difference.multiply_by(call.later_run_count);
        }
        outcome
    }

    /// What leaving out the logged call that wrote this request's summary adds to the cost.
    fn correct_for_summary_call(&self, prompt: &SimulatedPrompt, history_shift: i64) -> Usd {
        match self.call.trace.summary_call {
            None => Usd::ZERO,
            Some(SummaryCall::Compaction { prefix_cost }) => prefix_cost,
            Some(SummaryCall::Ordinary { cost, is_turn }) => {
                let shift_cost = self.compute_rereading_cost(prompt, history_shift.unsigned_abs());
                -cost - shift_cost.multiply_by(if is_turn { history_shift.signum() } else { 0 })
            }
        }
    }

    /// The request with a size of `tokens`, when the entries of its history are longer by `history_shift`.
    fn simulate_request(&self, tokens: u64, history_shift: i64) -> SimulatedPrompt {
        let reuses = self.call.trace.reuses.iter().copied().chain(self.assumed_reuse).map(|mut reuse| {
            if reuse.is_history {
                reuse.tokens = reuse.tokens.saturating_add_signed(history_shift);
            }
            reuse
        });
        simulate_prompt(self.call, self.policy, PromptShape::from_request(self.call, tokens), reuses)
    }

    /// The first prompt on a new summary. It reads `surviving_tokens`, or up to an added system breakpoint.
    fn simulate_compacted_prompt(&self, shape: PromptShape, surviving_tokens: u64) -> SimulatedPrompt {
        let system_tokens = self.call.trace.get_logged_prefix().map_or(0, |prefix| prefix.tokens);
        let mut reuses = vec![Reuse { ttl: Some(Ttl::FiveMinutes), ..Reuse::new(surviving_tokens, 0) }];
        if surviving_tokens == 0 || self.policy.cache.removes_breakpoints || !self.has_system_breakpoint() {
            reuses.push(Reuse { anchor: Some(Anchor::System), ..Reuse::new(system_tokens, 0) });
        }
        simulate_prompt(self.call, self.policy, shape, reuses.into_iter())
    }

    fn has_system_breakpoint(&self) -> bool {
        self.call.trace.get_logged_prefix().is_some_and(|prefix| prefix.has_breakpoint)
    }

    fn compute_run_cost(&self, prompt: &SimulatedPrompt, output: u64) -> Usd {
        self.call.compute_cost(Tokens { output, ..prompt.usage })
    }

    /// The cost of sending a context of `tokens` again, directly after `prompt`.
    fn compute_rereading_cost(&self, prompt: &SimulatedPrompt, tokens: u64) -> Usd {
        let input = if prompt.usage.sum_cached() > 0 { prompt.usage.input.min(tokens) } else { tokens };
        self.call.compute_cost(Tokens { input, read: tokens - input, ..Tokens::default() })
    }

    /// A call pays for all refreshes after it, as a last call must. The next turn credits those that it preempts.
    fn compute_refresh_cost(&self, prompt: &SimulatedPrompt) -> Usd {
        let max_count = i64::from(self.policy.refresh_count);
        if max_count == 0 || !prompt.is_refreshable || self.call.is_refresh() {
            return Usd::ZERO;
        }
        let trace = &self.call.trace;
        let tokens = prompt.usage.sum_prompt();
        let mut cost = self.compute_rereading_cost(prompt, tokens).multiply_by(max_count);
        if let Some(previous) = trace.previous_turn {
            let parent_tokens = (previous.prompt_tokens + tokens).saturating_sub(trace.request_tokens);
            if parent_tokens >= self.call.min_cacheable_tokens {
                let preempted_count = max_count - max_count.min(previous.elapsed_time / REFRESH_INTERVAL);
                cost -= self.compute_rereading_cost(prompt, parent_tokens).multiply_by(preempted_count);
            }
        }
        cost
    }
}
