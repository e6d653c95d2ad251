//! Finds the best fix of each of an app's findings, and what it saves net.
//!
//! A fix is priced alone, but never above what it adds to the fixes before it. So the amounts never add up to
//! more than all fixes save together.

use std::cmp::Reverse;

use super::simulator::{CachePolicy, CompactionPolicy, Estimate, Policy, Replay, RunAmounts, WithheldReason};
use crate::domain::{Fault, FindingCategory, FindingCode, MissCause, Usd};

/// From the API's minimum up to what fits a context window of a million tokens.
pub const TRIGGERS: [u64; 9] = [50_000, 75_000, 100_000, 125_000, 150_000, 200_000, 300_000, 500_000, 800_000];
/// A prompt fix that alone saves less than this share of its misses' cost is tried with breakpoints too.
const MIN_STANDALONE_SAVING: f64 = 0.25;
/// So is one with more than this share of that cost on calls whose entry had also expired.
const MAX_EXPIRED_MISS_COST: f64 = 0.75;
/// Those breakpoints are part of the fix if they alone save less than this share of what both save.
const MAX_BREAKPOINT_ONLY_SAVING: f64 = 0.5;
/// A longer fix is preferred only if it saves this much more.
const MIN_IMPROVEMENT_FACTOR: f64 = 1.001;

const BOTH: CachePolicy = CachePolicy::SYSTEM.combine_with(CachePolicy::AUTOMATIC);
const NEW_BREAKPOINTS: [CachePolicy; 4] = [CachePolicy::AUTOMATIC, CachePolicy::SYSTEM, BOTH, CachePolicy::STEM];
const SHARED_BREAKPOINTS: [CachePolicy; 4] = [
    CachePolicy::SYSTEM,
    CachePolicy::STEM,
    CachePolicy::SYSTEM.combine_with(CachePolicy::NO_CACHE),
    CachePolicy::STEM.combine_with(CachePolicy::NO_CACHE),
];

pub struct FixRequest {
    pub category: FindingCategory,
    /// Over the whole period.
    pub miss_cost: Usd,
}

#[derive(Clone, Debug)]
pub struct PricedFix {
    /// The best of the finding's fixes. `None` if it has none that the simulator can try.
    pub policy: Option<Policy>,
    /// What `policy` saves alone. Negative if it costs more.
    pub standalone_saving: Usd,
    /// Its part of what all fixes save together. Never negative.
    pub saving: Estimate,
    pub withheld_reason: Option<WithheldReason>,
}

struct Trial {
    policy: Policy,
    saving: RunAmounts,
}

/// The results are in the order of `requests`.
pub fn price_fixes(replay: &Replay, requests: &[FixRequest]) -> Vec<PricedFix> {
    let no_fixes = Policy::default();
    let alone: Vec<_> = requests
        .iter()
        .map(|request| find_best_trial(replay, &no_fixes, list_fixes(replay, request.category)))
        .collect();
    let mut order: Vec<_> = (0..requests.len()).collect();
    order.sort_by_key(|index| {
        Reverse((alone[*index].as_ref().map(|trial| trial.saving.sum_runs()), requests[*index].miss_cost))
    });

    let mut ledger = FixLedger {
        replay,
        policy: no_fixes,
        unassigned: replay.sum_by_run(|_| Usd::ZERO),
        joint: replay.sum_by_run(|_| Usd::ZERO),
    };
    let mut results: Vec<_> =
        order.into_iter().map(|index| (index, ledger.price_fix(&requests[index], alone[index].as_ref()))).collect();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, fix)| fix).collect()
}

/// The fixes that have been applied so far.
struct FixLedger<'a> {
    replay: &'a Replay,
    policy: Policy,
    /// What `policy` saves.
    joint: RunAmounts,
    /// The part of `joint` that arises only between fixes, and that no finding has.
    unassigned: RunAmounts,
}

impl FixLedger<'_> {
    fn price_fix(&mut self, request: &FixRequest, alone: Option<&Trial>) -> PricedFix {
        let replay = self.replay;
        let mut fix = PricedFix {
            policy: None,
            standalone_saving: Usd::ZERO,
            saving: Estimate::default(),
            withheld_reason: None,
        };
        let Some(alone) = alone else { return fix };
        fix.standalone_saving = replay.estimate_period(&alone.saving).amount;
        fix.withheld_reason = replay.find_withheld_reason(&alone.policy, &replay.simulate_policy(&alone.policy));
        fix.policy = Some(alone.policy.clone());
        if fix.withheld_reason.is_some() {
            return fix;
        }
        let with_breakpoints = self.add_missing_breakpoints(request, alone);
        let is_priced_alone = with_breakpoints.is_none() && alone.saving.sum_runs() > Usd::ZERO;
        let candidates =
            if is_priced_alone { vec![alone.policy.clone()] } else { list_fixes(replay, request.category) };
        let Some(after) = with_breakpoints.or_else(|| find_best_trial(replay, &self.policy, candidates)) else {
            return fix;
        };
        let added = &after.saving - &self.joint;
        if added.sum_runs() < Usd::ZERO {
            return fix;
        }
        let available = &added + &self.unassigned;
        let share = if !is_priced_alone {
            added
        } else if alone.saving.sum_runs() <= available.sum_runs() {
            alone.saving.clone()
        } else {
            available.clone()
        };
        fix.saving = self.estimate_share(request, &share);
        self.unassigned = &available - &share;
        self.policy = self.policy.combine_with(&after.policy);
        self.joint = after.saving;
        PricedFix { policy: Some(after.policy), ..fix }
    }

    /// A stable prompt saves nothing where caching is off or its entries expire, so the fix must include both.
    fn add_missing_breakpoints(&self, request: &FixRequest, alone: &Trial) -> Option<Trial> {
        let miss_cost = sum_miss_costs(self.replay, request.category).sum_runs();
        let expired_turns = self.replay.turns.iter().filter(|turn| turn.cause == Some(MissCause::Expired));
        let expired_cost: Usd = expired_turns.map(|turn| turn.sum_miss_cost(request.category)).sum();
        let is_enough_alone = alone.saving.sum_runs() >= miss_cost.scale_by(MIN_STANDALONE_SAVING)
            && expired_cost <= miss_cost.scale_by(MAX_EXPIRED_MISS_COST);
        if !request.category.code.is_obstacle() || is_enough_alone {
            return None;
        }
        let caches = add_one_hour_variants([CachePolicy::UNCHANGED].into_iter().chain(NEW_BREAKPOINTS));
        let candidates = caches.into_iter().map(|cache| alone.policy.combine_with(&cache)).collect();
        let best = find_best_trial(self.replay, &self.policy, candidates)?;
        let breakpoints_only =
            self.replay.simulate_policy(&self.policy.combine_with(&Policy::from_cache(best.policy.cache)));
        let added = best.saving.sum_runs() - self.joint.sum_runs();
        let added_by_breakpoints = breakpoints_only.saving.sum_runs() - self.joint.sum_runs();
        (added_by_breakpoints < added.scale_by(MAX_BREAKPOINT_ONLY_SAVING)).then_some(best)
    }

    /// A sample's saving from a prompt fix scales with the cost of its misses, which is known for the period.
    fn estimate_share(&self, request: &FixRequest, share: &RunAmounts) -> Estimate {
        if !self.replay.is_sampled || !request.category.code.is_obstacle() {
            return self.replay.estimate_period(share);
        }
        let estimate = share.estimate_period(&sum_miss_costs(self.replay, request.category), request.miss_cost);
        estimate.unwrap_or(Estimate { amount: Usd::ZERO, error: request.miss_cost })
    }
}

fn sum_miss_costs(replay: &Replay, category: FindingCategory) -> RunAmounts {
    replay.sum_by_run(|turn| turn.sum_miss_cost(category))
}

/// The candidate that saves most together with `base`. Its `saving` includes that of `base`.
fn find_best_trial(replay: &Replay, base: &Policy, candidates: Vec<Policy>) -> Option<Trial> {
    let mut best: Option<Trial> = None;
    for policy in candidates {
        let outcome = replay.simulate_policy(&base.combine_with(&policy));
        let best_saving = best.as_ref().map(|best| best.saving.sum_runs());
        let is_better = best_saving
            .is_none_or(|saving| outcome.saving.sum_runs() > saving.max(saving.scale_by(MIN_IMPROVEMENT_FACTOR)));
        let is_feasible = outcome.overflow_count == 0 || policy.compaction == CompactionPolicy::Unchanged;
        if is_better && is_feasible {
            best = Some(Trial { policy, saving: outcome.saving });
        }
    }
    best
}

fn add_one_hour_variants(caches: impl IntoIterator<Item = CachePolicy> + Clone) -> Vec<Policy> {
    let one_hour = caches.clone().into_iter().map(|cache| cache.combine_with(CachePolicy::ONE_HOUR));
    caches.into_iter().chain(one_hour).map(Policy::from_cache).collect()
}

/// The simplest first.
fn list_fixes(replay: &Replay, category: FindingCategory) -> Vec<Policy> {
    let direct_fix = Policy { fixes: vec![category], ..Policy::default() };
    let current_trigger = replay.compaction_model.current_trigger.map(|trigger| trigger.tokens);
    let compact_at = |trigger| Policy::from_compaction(CompactionPolicy::Trigger(trigger));
    match category.code {
        code if code.is_obstacle() => vec![direct_fix],
        FindingCode::Cause(MissCause::Expired) => vec![Policy::from_cache(CachePolicy::ONE_HOUR)],
        FindingCode::Cause(MissCause::NoBreakpoint) => add_one_hour_variants(NEW_BREAKPOINTS),
        FindingCode::Cause(MissCause::BreakpointMisplaced) => SHARED_BREAKPOINTS.map(Policy::from_cache).into(),
        FindingCode::Cause(MissCause::SystemLostToCompaction) => vec![Policy::from_cache(CachePolicy::SYSTEM)],
        FindingCode::Fault(Fault::HistoryNotCached | Fault::SummaryNotCached) => {
            add_one_hour_variants([CachePolicy::AUTOMATIC])
        }
        FindingCode::Fault(Fault::WriteNeverRead) => vec![Policy::from_cache(CachePolicy::NO_CACHE)],
        FindingCode::Fault(Fault::CompactionDropped | Fault::CompactionEmpty) => {
            // An on-demand summary can simply be left out. A threshold compaction also pays for the turn's prompt.
            let is_on_demand =
                !replay.turns.iter().any(|turn| turn.has_finding(category) && turn.has_threshold_compaction);
            let working_trigger = replay.compaction_model.get_working_trigger();
            is_on_demand.then_some(direct_fix).into_iter().chain(working_trigger.map(compact_at)).collect()
        }
        FindingCode::Fault(Fault::CompactionLoop) => {
            TRIGGERS.into_iter().filter(|trigger| Some(*trigger) > current_trigger).map(compact_at).collect()
        }
        FindingCode::Fault(Fault::CompactionLeftover | Fault::CompactionCold) => vec![direct_fix],
        _ => Vec::new(),
    }
}
