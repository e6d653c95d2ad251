//! A fork starts with the totals of its parent, and keeps their start time.

use super::runs::TotalRecord;
use crate::domain::Call;

/// The largest of another session's `candidates` that the session's `records` have restored.
pub(super) fn find_restored_record<'r, 'a>(
    records: &[TotalRecord],
    candidates: &'r [TotalRecord<'a>],
    calls: &[&Call],
) -> Option<&'r TotalRecord<'a>> {
    let is_restored = |candidate: &&TotalRecord| {
        let started_at = candidate.total.started_at;
        let same_run = records.iter().filter(|record| started_at.is_some() && record.total.started_at == started_at);
        let Some(first) = same_run.min_by_key(|record| record.sum_counts().sum_prompt()) else { return false };
        let own_calls = calls[..first.call_count].iter().filter(|call| !is_in_scope_of(call, candidate));
        let own_tokens = own_calls.map(|call| call.sum_prompt_tokens()).sum();
        // Of two equal records without calls of their own, only one is the fork's.
        let is_tie = own_tokens == 0 && first.sum_counts() == candidate.sum_counts();
        first.has_grown_from(candidate, own_tokens) && (!is_tie || candidate.total.scope < first.total.scope)
    };
    candidates
        .iter()
        .filter(is_restored)
        .max_by_key(|record| (record.sum_counts().sum_prompt(), record.total.record_id))
}

pub(super) fn is_in_scope_of(call: &Call, record: &TotalRecord) -> bool {
    call.iter_scopes().any(|scope| scope == record.total.scope)
}
