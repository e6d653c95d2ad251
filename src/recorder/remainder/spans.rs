//! An agent's span is billed whole, if nothing else shows its run. Its counts are not compared with those of
//! its calls, because instrumentations count cached tokens differently.

use super::remainder_call::build_remainder;
use crate::domain::{Assumption, Call, JoinKey, Micros, SummedCounts, time};

/// Between the clocks of an agent and of the process that makes its calls.
const MAX_CLOCK_SKEW: Micros = time::SECOND;

/// `calls` are in time order.
pub(super) fn list_remainders(totals: &[&Call], calls: &[&Call]) -> Vec<Call> {
    if calls.iter().any(|call| !call.has_logged_time()) {
        return Vec::new();
    }
    let is_only_record =
        |total: &&&Call| !has_call(total, calls) && !totals.iter().any(|outer| is_nested_in(total, outer));
    totals.iter().filter(is_only_record).map(|total| build_span_remainder(total)).collect()
}

fn build_span_remainder(total: &Call) -> Call {
    let mut remainder = build_remainder(total, get_counts(total));
    remainder.assumptions.push(Assumption::SummedTerms);
    remainder
}

fn get_counts(total: &Call) -> SummedCounts {
    total.get_total().map_or_default(|total| total.counts)
}

fn has_call(total: &Call, calls: &[&Call]) -> bool {
    let first_index = calls.partition_point(|call| call.at < total.at - MAX_CLOCK_SKEW);
    calls.get(first_index).is_some_and(|call| call.at < total.get_end_time())
}

/// Agents that run in parallel have the same parent.
fn is_nested_in(inner: &Call, outer: &Call) -> bool {
    let find_parent = |call: &Call| call.join_keys.iter().copied().find(|key| matches!(key, JoinKey::ParentSpan(_)));
    let rank_extent = |call: &Call| (call.duration_ms, call.digest);
    outer.at <= inner.at
        && inner.get_end_time() <= outer.get_end_time()
        && rank_extent(inner) < rank_extent(outer)
        && get_counts(inner).output <= get_counts(outer).output
        && find_parent(inner) != find_parent(outer)
}
