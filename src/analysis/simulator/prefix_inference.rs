//! Infers the prefix that calls without a request body share, from the counts of all of them.

use foldhash::HashMap;

use super::{
    compaction_model::compute_median,
    modeled_call::ModeledCall,
    turn::{Turn, TurnParent},
};
use crate::{
    analysis::cache::MAX_TTL_DURATION,
    domain::{Digest, Micros, MissCause, PrefixTrace, Reuse, Ttl, time},
};

/// A call that starts sooner after another can have run in parallel, so its miss rules nothing out.
const MIN_SEQUENTIAL_GAP: Micros = 10 * time::SECOND;
/// The evidence on each side of a call that is compared for agreement.
const NEIGHBOR_COUNT: usize = 20;

/// A call whose counts show the length of its family's shared prefix, which is 0 if they rule one out.
#[derive(Clone, Copy)]
struct Evidence {
    turn_index: usize,
    tokens: u64,
}

/// What the evidence near a call shows. The lengths are `None` if there is none.
#[derive(Clone, Copy)]
struct SharedPrefix {
    tokens: Option<u64>,
    max_tokens: Option<u64>,
    ttl: Ttl,
}

/// Adds the shared prefix to the traces of calls without a request body. Returns its typical length.
pub fn infer_unlogged_prefixes(turns: &mut [Turn]) -> u64 {
    let mut indexes_by_family = HashMap::<Digest, Vec<usize>>::default();
    for (index, turn) in turns.iter().enumerate() {
        if let Some((family, call)) = turn.family.zip(turn.call.as_ref())
            && call.trace.get_logged_prefix().is_none()
        {
            indexes_by_family.entry(family).or_default().push(index);
        }
    }
    let mut shared_sizes = Vec::new();
    for indexes in indexes_by_family.values() {
        let evidence = list_evidence(turns, indexes);
        shared_sizes.extend(evidence.iter().map(|evidence| evidence.tokens));
        let longest_tokens = evidence.iter().map(|evidence| evidence.tokens).max();
        let mut usages = indexes.iter().filter_map(|index| Some(turns[*index].call.as_ref()?.usage));
        let has_mixed_ttls = usages.any(|usage| usage.write_1h > 0 && usage.write_5m > 0);
        for &index in indexes {
            let next = evidence.partition_point(|evidence| evidence.turn_index < index);
            let neighbors = &evidence[next.saturating_sub(NEIGHBOR_COUNT)..evidence.len().min(next + NEIGHBOR_COUNT)];
            let nearest = neighbors.iter().min_by_key(|evidence| evidence.turn_index.abs_diff(index));
            let prefix = SharedPrefix {
                tokens: nearest.map(|evidence| evidence.tokens),
                max_tokens: neighbors
                    .iter()
                    .map(|evidence| evidence.tokens)
                    .max()
                    .filter(|max| *max > 0)
                    .or(longest_tokens),
                ttl: if has_mixed_ttls { Ttl::OneHour } else { turns[index].ttl },
            };
            add_shared_prefix(&mut turns[index], prefix);
        }
    }
    compute_median(shared_sizes).unwrap_or(0)
}

/// The call, if it has no history to read, so that all it reads is shared with other conversations.
fn get_cold_call(turn: &Turn) -> Option<&ModeledCall> {
    let is_cold =
        turn.parent == TurnParent::None || matches!(turn.cause, Some(MissCause::Expired | MissCause::Compaction));
    turn.call.as_ref().filter(|call| is_cold && call.usage.sum_cached() > 0)
}

fn list_evidence(turns: &[Turn], indexes: &[usize]) -> Vec<Evidence> {
    let cold_calls: Vec<_> =
        indexes.iter().filter_map(|index| Some((*index, get_cold_call(&turns[*index])?))).collect();
    let mut counts_by_read = HashMap::<u64, usize>::default();
    let mut input_ranges_by_cached = HashMap::<u64, (u64, u64)>::default();
    for (_, ModeledCall { usage, .. }) in &cold_calls {
        *counts_by_read.entry(usage.read).or_default() += 1;
        let (min, max) = input_ranges_by_cached.entry(usage.sum_cached()).or_insert((usage.input, usage.input));
        *min = usage.input.min(*min);
        *max = usage.input.max(*max);
    }
    let shortest_read = counts_by_read.keys().copied().filter(|read| *read > 0).min();

    let mut evidence = Vec::new();
    for (turn_index, call) in cold_calls {
        let usage = call.usage;
        let (min_input, max_input) = input_ranges_by_cached[&usage.sum_cached()];
        let could_have_read = match call.trace.prefix {
            PrefixTrace::Unlogged { idle_time: Some(idle_time) } => {
                (MIN_SEQUENTIAL_GAP..=turns[turn_index].ttl.get_duration()).contains(&idle_time)
            }
            _ => false,
        };
        let tokens = if usage.read > 0 {
            // A resumed conversation reads its own history, whose length no other call has.
            Some(usage.read).filter(|read| counts_by_read[read] > 1 || Some(*read) == shortest_read)
        } else if could_have_read {
            Some(0)
        } else {
            // Equal writes before inputs of different sizes are one marked prefix.
            (min_input < max_input).then_some(usage.sum_cached())
        };
        evidence.extend(tokens.map(|tokens| Evidence { turn_index, tokens }));
    }
    evidence
}

fn add_shared_prefix(turn: &mut Turn, prefix: SharedPrefix) {
    let is_cold = get_cold_call(turn).is_some();
    let Some(ModeledCall { trace, usage, is_claude_code, .. }) = &mut turn.call else { return };
    let cached_tokens = usage.sum_cached();
    // With nothing cached but the shared prefix, the parent makes no difference.
    turn.is_unthreaded &= cached_tokens == 0 || prefix.tokens != Some(cached_tokens);
    let PrefixTrace::Unlogged { idle_time: Some(idle_time @ ..=MAX_TTL_DURATION) } = trace.prefix else { return };
    let mut reuse = Reuse { ttl: Some(prefix.ttl), ..Reuse::new(prefix.tokens.unwrap_or(0), idle_time) };
    if reuse.is_readable() {
        reuse.tokens = reuse.tokens.min(usage.read);
        // It explains a read that the trace attributes to a call outside the log.
        trace.reuses.retain(|other| other.is_history || other.tokens != reuse.tokens || other.idle_time > 0);
    }
    if prefix.ttl > turn.ttl {
        trace.one_hour_tokens = trace.one_hour_tokens.max(reuse.tokens);
    }
    trace.reuses.push(reuse);

    // Where the counts differ, the app has several prefixes, and this call's can have been idle for longer than
    // the family. Claude Code's differ only by version and project, which is too little to matter.
    let has_several_prefixes = !*is_claude_code && prefix.max_tokens > Some(reuse.tokens);
    if is_cold && (prefix.tokens.is_none() || has_several_prefixes) {
        let tokens = prefix.max_tokens.unwrap_or(cached_tokens);
        turn.assumed_reuse = Some(Reuse { tokens, idle_time: idle_time.max(prefix.ttl.get_duration() + 1), ..reuse });
    }
}
