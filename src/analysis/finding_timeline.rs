//! When a finding was seen, and whether later traffic shows that it has been fixed.

use foldhash::HashSet;

use super::simulator::{Replay, Turn, TurnParent};
use crate::domain::{Digest, Fault, FindingCategory, FindingCode, Micros, MissCause, Ttl, Usd, time};

/// A finding is resolved when, at its earlier rate, later calls would have shown it this many times.
/// The chance of none is then below 1%.
const MIN_EXPECTED_RECURRENCES: f64 = 5.0;
/// Fewer give no rate.
const MIN_OCCURRENCES: usize = 3;
/// Later calls can be larger than the earlier ones, but the saving of each is bounded by this factor.
const MAX_SAVING_GROWTH: f64 = 2.0;
/// Counted as calls without the finding, so that a few calls do not give a high rate.
const PRIOR_OPPORTUNITY_COUNT: usize = 5;

#[derive(Clone, Copy, Debug)]
pub struct Resolution {
    /// The first later call that would have shown the finding.
    pub at: Micros,
    /// What the later calls would have cost more, at the rate of the earlier ones.
    pub saving_since: Usd,
}

/// The finding was seen from `first_seen` through `last_seen`, and its fix would have saved `avoidable` then.
pub fn find_resolution(
    replay: &Replay,
    category: FindingCategory,
    first_seen: Micros,
    last_seen: Micros,
    avoidable: Usd,
) -> Option<Resolution> {
    let (earlier, later) = replay.turns.split_at(replay.turns.partition_point(|turn| turn.position.at <= last_seen));
    let occurrences: Vec<_> = earlier.iter().filter(|turn| turn.has_finding(category)).collect();
    // Parallel calls race only on a cold cache, so a single burst of them is one occurrence.
    let is_single_burst =
        category.code == FindingCode::Cause(MissCause::Concurrent) && last_seen - first_seen < time::HOUR;
    if occurrences.len() < MIN_OCCURRENCES || is_single_burst {
        return None;
    }
    // Another route of the app, which ran before without the finding, says nothing about it.
    let affected_families: HashSet<_> = occurrences.iter().map(|turn| turn.family).collect();
    let other_families: HashSet<Option<Digest>> =
        earlier.iter().map(|turn| turn.family).filter(|family| !affected_families.contains(family)).collect();
    let is_relevant = |turn: &&Turn| category.code.is_api_error() || !other_families.contains(&turn.family);

    let is_earlier_opportunity = |turn: &&Turn| turn.has_finding(category) || would_show(turn, category.code);
    let earlier_count = earlier.iter().filter(is_relevant).filter(is_earlier_opportunity).count();
    let rate = occurrences.len() as f64 / (earlier_count + PRIOR_OPPORTUNITY_COUNT) as f64;
    let later_opportunities: Vec<_> =
        later.iter().filter(is_relevant).filter(|turn| would_show(turn, category.code)).collect();
    let quiet_time = later_opportunities.last()?.position.at - last_seen;
    let has_recurred_later = occurrences.array_windows().any(|[first, second]| {
        second.position.at - first.position.at >= quiet_time
            && has_opportunity_between(earlier, first, second, category)
    });
    if rate * (later_opportunities.len() as f64) < MIN_EXPECTED_RECURRENCES || has_recurred_later {
        return None;
    }

    let is_affected = |turn: &Turn| is_relevant(&turn) && (first_seen..=last_seen).contains(&turn.position.at);
    let sum_costs = |is_counted: &dyn Fn(&Turn) -> bool| {
        let costs = replay.sum_by_run(|turn| if is_counted(turn) { turn.cost } else { Usd::ZERO });
        replay.estimate_period(&costs).amount
    };
    let fixed_cost = sum_costs(&is_affected) - avoidable;
    let later_cost = sum_costs(&|turn| is_relevant(&turn) && turn.position.at > last_seen);
    let saving_since =
        if fixed_cost > Usd::ZERO { avoidable.scale_by(later_cost.to_f64() / fixed_cost.to_f64()) } else { Usd::ZERO };
    let max_saving = avoidable.scale_by(MAX_SAVING_GROWTH * later_opportunities.len() as f64 / earlier_count as f64);
    Some(Resolution { at: later_opportunities[0].position.at, saving_since: saving_since.min(max_saving) })
}

/// A finding that once paused while traffic went on is intermittent. A pause of the traffic shows nothing.
fn has_opportunity_between(turns: &[Turn], first: &Turn, second: &Turn, category: FindingCategory) -> bool {
    let start_index = turns.partition_point(|turn| turn.position <= first.position);
    let end_index = turns.partition_point(|turn| turn.position < second.position);
    turns[start_index..end_index].iter().any(|turn| would_show(turn, category.code))
}

/// Whether the turn would have had the finding if its cause were still there.
fn would_show(turn: &Turn, code: FindingCode) -> bool {
    if code.is_api_error() {
        return !turn.is_failed;
    }
    if code.is_compaction_related() {
        return turn.has_compaction;
    }
    let Some(call) = &turn.call else { return false };
    let has_read = call.usage.read > 0;
    match code {
        FindingCode::Cause(MissCause::Expired) => {
            let default_ttl = Ttl::FiveMinutes.get_duration();
            let mut reuses = call.trace.reuses.iter();
            let has_read_after_pause =
                reuses.any(|reuse| reuse.tokens == call.usage.read && reuse.idle_time > default_ttl);
            has_read && (has_read_after_pause || call.is_refresh())
        }
        FindingCode::Fault(Fault::WriteNeverRead) => {
            has_read || (turn.family.is_some() && call.usage.sum_cached() == 0)
        }
        FindingCode::Cause(MissCause::MessagesChanged | MissCause::Lookback | MissCause::ModelChanged)
        | FindingCode::Fault(Fault::HistoryNotCached) => has_read && turn.parent != TurnParent::None,
        // An uncached call shows a stable prefix by repeating it.
        code if code.is_obstacle() => has_read || turn.cause == Some(MissCause::NoBreakpoint),
        _ => has_read,
    }
}
