//! Tells which of a session's totals include an earlier one, and which restart at zero.

use std::collections::BTreeMap;

use crate::domain::{Call, SummedCounts, UsageTotal};

/// The number of next smaller records that are tested as the predecessor of a record.
const MAX_PREDECESSOR_CANDIDATES: usize = 64;

/// By model id.
pub(super) type CountsByModel<'a> = BTreeMap<&'a str, SummedCounts>;

/// One `result` or `cost-state` line.
pub(super) struct TotalRecord<'a> {
    /// The sum of one of its models, for the fields that all of them share.
    pub call: &'a Call,
    pub total: &'a UsageTotal,
    pub counts: CountsByModel<'a>,
    /// The number of the session's calls that precede it.
    pub call_count: usize,
    /// The prompt tokens of those calls, if the log shows both the record's position and their times.
    pub preceding_prompt_tokens: Option<u64>,
}

impl TotalRecord<'_> {
    pub fn sum_counts(&self) -> SummedCounts {
        self.counts.values().copied().sum()
    }

    fn has_no_smaller_count(&self, earlier: &TotalRecord) -> bool {
        earlier.counts.iter().all(|(model, counts)| {
            !counts.subtract_saturating(self.counts.get(model).copied().unwrap_or_default()).has_usage()
        })
    }

    /// Whether it is closer to `earlier` plus `new_prompt_tokens` than to those tokens alone.
    pub fn has_grown_from(&self, earlier: &TotalRecord, new_prompt_tokens: u64) -> bool {
        let earlier_tokens = earlier.sum_counts().sum_prompt();
        let growth = self.sum_counts().sum_prompt().saturating_sub(earlier_tokens);
        self.has_no_smaller_count(earlier) && new_prompt_tokens.saturating_sub(growth) * 2 <= earlier_tokens
    }

    /// `None` unless it continues `earlier`. Of several such records, the one with the least mismatch is its predecessor.
    fn compute_mismatch(&self, earlier: &TotalRecord) -> Option<Mismatch> {
        let start_times = self.total.started_at.zip(earlier.total.started_at);
        let new_tokens = match (start_times, self.preceding_prompt_tokens.zip(earlier.preceding_prompt_tokens)) {
            (Some((at, earlier_at)), _) if at != earlier_at => return None,
            (Some(_), _) => 0,
            (None, Some((tokens, earlier_tokens))) => tokens.checked_sub(earlier_tokens)?,
            (None, None) => self.total.turn_prompt_tokens.unwrap_or(0),
        };
        let expected_tokens = earlier.sum_counts().sum_prompt() + new_tokens;
        let tokens = self.sum_counts().sum_prompt();
        let mismatch = Mismatch {
            shortfall: expected_tokens.saturating_sub(tokens),
            surplus: tokens.saturating_sub(expected_tokens),
        };
        self.has_grown_from(earlier, new_tokens).then_some(mismatch)
    }
}

/// In prompt tokens. A surplus is the likelier, because side calls cause it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Mismatch {
    shortfall: u64,
    surplus: u64,
}

/// Replaces the counts of each record by those that no other record of its run has.
pub(super) fn subtract_predecessors(records: &mut [TotalRecord]) {
    // A `cost-state` line follows the `result` that it repeats.
    records.sort_by_cached_key(|record| {
        let counts = record.sum_counts();
        (counts.sum_prompt() + counts.output, record.total.started_at.is_some(), record.total.record_id)
    });
    let mut last_of_each_run: Vec<usize> = Vec::new();
    let mut predecessors = Vec::new();
    for (index, record) in records.iter().enumerate() {
        let candidates = last_of_each_run.iter().enumerate().rev().take(MAX_PREDECESSOR_CANDIDATES);
        let matches =
            candidates.filter_map(|(run, candidate)| Some((run, record.compute_mismatch(&records[*candidate])?)));
        let run = matches.min_by(|(_, first), (_, second)| first.cmp(second)).map(|(run, _)| run);
        predecessors.push(run.map(|run| last_of_each_run.remove(run)));
        last_of_each_run.push(index);
    }
    // In reverse, so that each predecessor still has its logged counts.
    for (index, predecessor) in predecessors.into_iter().enumerate().rev() {
        let Some(predecessor) = predecessor else { continue };
        let earlier_counts = records[predecessor].counts.clone();
        let record = &mut records[index];
        for (model, counts) in &mut record.counts {
            let mut earlier = earlier_counts.get(model).copied().unwrap_or_default();
            if record.total.has_turn_ttls {
                earlier = SummedCounts { write_5m: 0, write_1h: 0, ..earlier };
            }
            *counts = counts.subtract_saturating(earlier);
        }
    }
}
