//! Individual compactions, each with its cost and its saving so far.

use std::rc::Rc;

use foldhash::HashMap;
use serde::Serialize;
use utoipa::ToSchema;

use super::serialization::{UtcTime, serialize_name};
use crate::domain::{CallPosition, CallRecord, Compaction, CompactionKind, Iteration, PaybackStart, Usd};

const MAX_EVENTS: usize = 200;

#[derive(Debug, Serialize, ToSchema)]
pub struct CompactionEvent {
    /// Null when the log has only the client's record of the compaction.
    pub call_id: Option<String>,
    pub timestamp: UtcTime,
    #[serde(serialize_with = "serialize_name")]
    #[schema(value_type = String)]
    pub kind: CompactionKind,
    pub trigger: Option<u64>,
    pub tokens_before: Option<u64>,
    pub is_tokens_before_estimated: bool,
    pub tokens_after: Option<u64>,
    /// These two are null unless the API wrote the summary.
    pub summary_tokens: Option<u64>,
    pub summary_usd: Option<Usd>,
    /// These two are null unless a later turn used the shorter context.
    pub cache_rebuild_usd: Option<Usd>,
    pub gross_saving_usd: Option<Usd>,
    pub break_even: BreakEven,
}

/// Whether a compaction's saving has reached its cost. Turn 1 is the first on the shorter context.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum BreakEven {
    Reached {
        turn: u32,
    },
    NotReached {
        turn_count: u32,
    },
    /// No later turn used the shorter context.
    Unused,
    /// The API returned no summary.
    EmptySummary,
}

/// The savings of one compaction over the turns that descend from it.
#[derive(Clone, Copy)]
struct EventProgress {
    start: PaybackStart,
    saved: Usd,
    turn_count: u32,
    break_even_turn: Option<u32>,
}

/// Lists the compactions of `records`. Savings are taken from `records` and from `subsequent_calls`.
pub(super) fn list_compaction_events(records: &[CallRecord], subsequent_calls: &[CallRecord]) -> Vec<CompactionEvent> {
    let all_compactions = records.iter().flat_map(|record| {
        let compactions = record.analysis.as_ref().map_or_default(|analysis| analysis.compactions.as_slice());
        compactions.iter().map(move |compaction| (record, compaction))
    });
    let compactions: Vec<_> = all_compactions.take(MAX_EVENTS).collect();
    let mut progress = vec![None; compactions.len()];
    // For each call, the indexes of the events that have shortened its context.
    let mut events_by_call = HashMap::<CallPosition, Rc<Vec<usize>>>::default();
    for record in records.iter().chain(subsequent_calls) {
        let Some(analysis) = &record.analysis else { continue };
        let mut event_indexes =
            analysis.parent.and_then(|parent| events_by_call.get(&parent)).cloned().unwrap_or_default();
        if analysis.trace.as_ref().is_some_and(|trace| trace.history_removed_tokens == 0) {
            Rc::make_mut(&mut event_indexes).retain(|index| !compactions[*index].1.kind.is_summary());
        }
        let is_turn = record.call.iterations.iter().any(Iteration::is_answer);
        for payback in analysis.paybacks.iter().filter(|_| is_turn) {
            let is_same_group = |compaction: &Compaction| compaction.kind.is_summary() == payback.kind.is_summary();
            for &index in event_indexes.iter().filter(|index| is_same_group(compactions[**index].1)) {
                let Some(event): Option<&mut EventProgress> = progress[index].as_mut() else { continue };
                event.add_turn(payback.compute_share(event.start.removed_tokens), compactions[index].1);
            }
            // Later turns use only the last summary of a call.
            if let Some(start) = payback.start
                && let Some(index) = compactions
                    .iter()
                    .rposition(|(source, compaction)| source.position == start.origin && is_same_group(compaction))
            {
                let event = progress[index].get_or_insert(EventProgress {
                    start,
                    saved: Usd::ZERO,
                    turn_count: 0,
                    break_even_turn: None,
                });
                event.add_turn(start.saved, compactions[index].1);
                Rc::make_mut(&mut event_indexes).push(index);
            }
        }
        events_by_call.insert(record.position, event_indexes);
    }
    let events = compactions.into_iter().zip(progress);
    events.map(|((record, compaction), progress)| CompactionEvent::new(record, compaction, progress)).collect()
}

impl EventProgress {
    fn add_turn(&mut self, saved: Usd, compaction: &Compaction) {
        self.saved += saved;
        self.turn_count += 1;
        if self.saved >= compaction.summary_cost + self.start.cache_rebuild_cost {
            self.break_even_turn.get_or_insert(self.turn_count);
        }
    }
}

impl CompactionEvent {
    fn new(record: &CallRecord, compaction: &Compaction, progress: Option<EventProgress>) -> CompactionEvent {
        let is_billed = compaction.kind.is_iteration();
        let break_even = match progress {
            _ if compaction.has_no_summary => BreakEven::EmptySummary,
            Some(EventProgress { break_even_turn: Some(turn), .. }) => BreakEven::Reached { turn },
            Some(EventProgress { turn_count, .. }) => BreakEven::NotReached { turn_count },
            None => BreakEven::Unused,
        };
        CompactionEvent {
            call_id: record.call.is_api_call().then(|| record.position.to_string()),
            timestamp: UtcTime(record.call.at),
            kind: compaction.kind,
            trigger: compaction.trigger_tokens,
            tokens_before: compaction.tokens_before,
            is_tokens_before_estimated: is_billed,
            tokens_after: compaction.tokens_after.or(progress.map(|event| event.start.tokens_after)),
            summary_tokens: (is_billed && !compaction.has_no_summary).then_some(compaction.summary_tokens),
            summary_usd: is_billed.then_some(compaction.summary_cost),
            cache_rebuild_usd: progress.map(|event| event.start.cache_rebuild_cost),
            gross_saving_usd: progress.map(|event| event.saved),
            break_even,
        }
    }
}
