//! Runs the calls of one app under a policy.

use foldhash::HashSet;

use super::{
    compaction_model::CompactionModel,
    context_simulation::{CallSimulation, ContextState},
    estimate::{Estimate, RunAmounts},
    modeled_call::ModeledCall,
    policy::{CompactionPolicy, Policy},
    prefix_calibration, prefix_inference,
    turn::{Turn, TurnParent},
    turn_list::TurnList,
};
use crate::domain::Usd;

pub struct Replay {
    /// In time order.
    pub turns: Vec<Turn>,
    pub compaction_model: CompactionModel,
    /// The real cost of all calls in the period.
    pub period_cost: Usd,
    /// Whether `turns` are a sample of them.
    pub is_sampled: bool,
    pub(super) run_costs: RunAmounts,
    /// Whether calls without a request body were seen to read a prefix of other conversations.
    pub(super) has_shared_prefix: bool,
    /// The cost of each turn's modeled part with nothing changed.
    replayed_costs: Vec<Usd>,
}

/// The effect of a policy on the replayed calls.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub saving: RunAmounts,
    /// The calls whose cost it changes.
    pub changed_count: u64,
    /// The sum of the absolute changes, and its part on calls whose parent is unknown.
    pub(super) total_change: Usd,
    pub(super) unthreaded_change: Usd,
    /// Under a trigger.
    pub compaction_count: u64,
    /// The conversations with a request that exceeds the model's context window.
    pub overflow_count: u64,
}

impl Replay {
    /// `sample_run_count` is `None` if `list` has all calls of the period.
    pub fn new(list: TurnList, period_cost: Usd, sample_run_count: Option<usize>) -> Replay {
        let TurnList { mut turns, observations, .. } = list;
        prefix_calibration::calibrate_logged_prefixes(&mut turns);
        let shared_tokens = prefix_inference::infer_unlogged_prefixes(&mut turns);
        disable_second_refreshes(&mut turns);
        let mut replay = Replay {
            compaction_model: observations.into_model(&turns, shared_tokens),
            turns,
            period_cost,
            is_sampled: sample_run_count.is_some(),
            run_costs: RunAmounts::new(sample_run_count.unwrap_or(1)),
            has_shared_prefix: shared_tokens > 0,
            replayed_costs: Vec::new(),
        };
        replay.run_costs = replay.sum_by_run(|turn| turn.cost);
        let unchanged = Policy::default();
        let simulate_turn =
            |turn| Some(replay.prepare_turn(turn, &unchanged, false)?.simulate_call(ContextState::default()).cost);
        replay.replayed_costs = replay.turns.iter().map(|turn| simulate_turn(turn).unwrap_or_default()).collect();
        replay
    }

    pub fn sum_by_run(&self, get_amount: impl Fn(&Turn) -> Usd) -> RunAmounts {
        let mut amounts = RunAmounts::new(self.run_costs.0.len());
        for turn in &self.turns {
            amounts.0[turn.run_index] += get_amount(turn);
        }
        amounts
    }

    /// Scales `amounts` to the period, in proportion to cost.
    pub fn estimate_period(&self, amounts: &RunAmounts) -> Estimate {
        if self.is_sampled {
            amounts.estimate_period(&self.run_costs, self.period_cost).unwrap_or_default()
        } else {
            Estimate { amount: amounts.sum_runs(), error: Usd::ZERO }
        }
    }

    /// Scales a number of events to the period.
    pub fn estimate_count(&self, count: u64) -> u64 {
        let sample_cost = self.run_costs.sum_runs().to_f64();
        if self.is_sampled && sample_cost > 0.0 {
            (count as f64 * self.period_cost.to_f64() / sample_cost).round() as u64
        } else {
            count
        }
    }

    /// The simulated cost of the period with nothing changed.
    pub fn compute_replayed_cost(&self) -> Usd {
        let mut errors = RunAmounts::new(self.run_costs.0.len());
        for (turn, replayed_cost) in self.turns.iter().zip(&self.replayed_costs) {
            errors.0[turn.run_index] += *replayed_cost - turn.call.as_ref().map_or(Usd::ZERO, |call| call.real_cost);
        }
        self.period_cost + self.estimate_period(&errors).amount
    }

    /// A prefix that the log neither shows nor rules out counts as not shared.
    pub fn simulate_policy(&self, policy: &Policy) -> Outcome {
        self.simulate_turns(policy, false)
    }

    fn prepare_turn<'a>(
        &'a self,
        turn: &'a Turn,
        policy: &'a Policy,
        assumes_sharing: bool,
    ) -> Option<CallSimulation<'a>> {
        Some(CallSimulation {
            call: turn.call.as_ref()?,
            policy,
            compaction_model: &self.compaction_model,
            assumed_reuse: turn.assumed_reuse.filter(|_| assumes_sharing),
        })
    }

    /// With `assumes_sharing`, such a prefix counts as shared.
    pub(super) fn simulate_turns(&self, policy: &Policy, assumes_sharing: bool) -> Outcome {
        let run_count = self.run_costs.0.len();
        let mut outcome = Outcome { saving: RunAmounts::new(run_count), ..Outcome::default() };
        let mut summary_costs = RunAmounts::new(run_count);
        let mut overflowing_conversations = HashSet::default();
        // `None` after calls that were not simulated.
        let mut states: Vec<Option<ContextState>> = Vec::with_capacity(self.turns.len());
        for (turn, replayed_cost) in self.turns.iter().zip(&self.replayed_costs) {
            let parent_state = match turn.parent {
                TurnParent::None => Some(ContextState::default()),
                TurnParent::NotLoaded => None,
                TurnParent::Index(index) => states[index],
            };
            let Some(simulation) = self.prepare_turn(turn, policy, assumes_sharing) else {
                states.push(parent_state);
                continue;
            };
            let result = simulation.simulate_call(parent_state.unwrap_or_else(|| simulation.estimate_parent_state()));
            states.push(Some(result.state));
            let saving = *replayed_cost - result.cost + sum_removed_waste(turn, policy);
            outcome.saving.0[turn.run_index] += saving;
            outcome.changed_count += u64::from(saving != Usd::ZERO);
            outcome.total_change += saving.abs();
            if turn.is_unthreaded {
                outcome.unthreaded_change += saving.abs();
            }
            if let Some(summary_cost) = result.summary_cost {
                outcome.compaction_count += 1;
                summary_costs.0[turn.run_index] += summary_cost;
            }
            if result.request_tokens > simulation.call.context_window.max(simulation.call.trace.request_tokens) {
                overflowing_conversations.insert(turn.conversation);
            }
        }
        // The summaries that replace a client's unlogged ones add nothing to the logged cost.
        let replaced_count = self.compaction_model.unbilled_count.min(outcome.compaction_count);
        for (saving, summary_cost) in outcome.saving.0.iter_mut().zip(summary_costs.0) {
            *saving += summary_cost.scale_by(replaced_count as f64 / outcome.compaction_count.max(1) as f64);
        }
        Outcome { overflow_count: overflowing_conversations.len() as u64, ..outcome }
    }
}

/// Refreshes cannot be added to a route of the app that already sends them.
fn disable_second_refreshes(turns: &mut [Turn]) {
    let is_refresh =
        |turn: &&Turn| turn.parent != TurnParent::None && turn.call.as_ref().is_some_and(ModeledCall::is_refresh);
    let families: HashSet<_> = turns.iter().filter(is_refresh).map(|turn| turn.family).collect();
    for turn in turns.iter_mut().filter(|turn| families.contains(&turn.family)) {
        if let Some(call) = &mut turn.call {
            call.accepts_refresh = false;
        }
    }
}

/// What the turn's findings waste on or after the logged compactions, where `policy` fixes them.
fn sum_removed_waste(turn: &Turn, policy: &Policy) -> Usd {
    if policy.fixes.is_empty() || policy.compaction != CompactionPolicy::Unchanged {
        return Usd::ZERO;
    }
    let fixed = turn
        .findings
        .iter()
        .filter(|finding| !finding.category.code.is_obstacle() && policy.fixes.contains(&finding.category));
    fixed.map(|finding| finding.avoidable_cost).sum()
}
