//! Decides whether the log holds enough to project a policy.

use super::{
    modeled_call::UnmodeledReason,
    policy::{CompactionPolicy, Policy},
    replay::{Outcome, Replay},
    turn::Turn,
};
use crate::domain::{MissCause, Ttl, Usd};

/// A projection is withheld if what the log leaves open could change its saving by more than this share,
const MAX_UNCERTAIN_SAVING: f64 = 0.1;
/// or if calls that it cannot follow have more than this share of the cost.
const MAX_UNFOLLOWED_COST: f64 = 0.1;
/// A longer life of entries is not projected if unexplained misses have more than this share of the cost.
const MAX_UNEXPLAINED_COST: f64 = 0.33;
/// Calls that wait for analysis withhold a projection above this share.
const MAX_PENDING_COST: f64 = 0.01;
/// Calls that no policy changes are reported, and withhold a projection only above this share.
const MAX_UNMODELED_COST: f64 = 0.5;

/// Why the log holds too little to project a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WithheldReason {
    Unmodeled(UnmodeledReason),
    NoConversationIds,
    UnknownSystemPrompt,
    UnknownSharedPrefix,
    UnexplainedMisses,
    EmptySample,
}

impl Replay {
    /// `outcome` is that of `policy`.
    pub fn find_withheld_reason(&self, policy: &Policy, outcome: &Outcome) -> Option<WithheldReason> {
        let sample_cost = self.run_costs.sum_runs();
        let exceeds_share = |share, is_counted: &dyn Fn(&Turn) -> bool| {
            self.turns.iter().filter(|turn| is_counted(turn)).map(|turn| turn.cost).sum::<Usd>()
                > sample_cost.scale_by(share)
        };
        if self.is_sampled && sample_cost == Usd::ZERO && self.period_cost > Usd::ZERO {
            return Some(WithheldReason::EmptySample);
        }
        let first_reason = self.turns.iter().filter_map(|turn| turn.unmodeled_reason).min();
        if let Some(reason) = first_reason {
            let max_share =
                if reason == UnmodeledReason::NotYetAnalyzed { MAX_PENDING_COST } else { MAX_UNMODELED_COST };
            let is_all_unmodeled = self.turns.iter().all(|turn| turn.call.is_none());
            if is_all_unmodeled || exceeds_share(max_share, &|turn| turn.unmodeled_reason.is_some()) {
                return Some(WithheldReason::Unmodeled(reason));
            }
        }
        let is_unlogged = |turn: &Turn| turn.call.is_some() && !turn.has_request;
        if policy.cache.adds_system_breakpoint
            && !self.has_shared_prefix
            && exceeds_share(MAX_UNFOLLOWED_COST, &is_unlogged)
        {
            return Some(WithheldReason::UnknownSystemPrompt);
        }
        let has_trigger = matches!(policy.compaction, CompactionPolicy::Trigger(_));
        let is_unthreaded = |turn: &Turn| turn.is_unthreaded && turn.family.is_some() && turn.call.is_some();
        if outcome.unthreaded_change > outcome.total_change.scale_by(MAX_UNCERTAIN_SAVING)
            || (has_trigger && exceeds_share(MAX_UNFOLLOWED_COST, &is_unthreaded))
        {
            return Some(WithheldReason::NoConversationIds);
        }
        // What causes these misses would also affect the turns whose entries the policy keeps alive.
        let extends_entries = policy.cache.ttl == Some(Ttl::OneHour) || policy.refresh_count > 0;
        if extends_entries
            && outcome.changed_count > 0
            && exceeds_share(MAX_UNEXPLAINED_COST, &|turn| turn.cause == Some(MissCause::Unexplained))
        {
            return Some(WithheldReason::UnexplainedMisses);
        }
        if self.turns.iter().all(|turn| turn.assumed_reuse.is_none()) {
            return None;
        }
        let saving = outcome.saving.sum_runs();
        let difference = self.simulate_turns(policy, true).saving.sum_runs() - saving;
        (difference.abs() > saving.abs().scale_by(MAX_UNCERTAIN_SAVING)).then_some(WithheldReason::UnknownSharedPrefix)
    }
}
