//! Collects the calls of one app for a replay.

use std::sync::Arc;

use foldhash::HashMap;

use super::{
    compaction_model::CompactionObservations,
    modeled_call::{ModeledCall, UnmodeledReason},
    turn::{Turn, TurnParent},
};
use crate::{
    domain::{CallRecord, CompactionKind, Digest, Usd, time},
    pricing::TieredPrices,
};

#[derive(Default)]
pub struct TurnList {
    pub(super) turns: Vec<Turn>,
    pub(super) observations: CompactionObservations,
    prices_by_rate: HashMap<Digest, Arc<TieredPrices>>,
}

impl TurnList {
    /// Calls must be added in time order. `cost` is the part of the call's cost that the query counts.
    pub fn add_call(&mut self, record: CallRecord, cost: Usd, run_index: usize) {
        let unmodeled_reason = UnmodeledReason::from_record(&record);
        let CallRecord { position, call, analysis } = record;
        let analysis = analysis.unwrap_or_default();
        self.observations.add_call(self.turns.len(), &call, &analysis);
        let parent = match analysis.parent {
            Some(parent) => match self.turns.binary_search_by_key(&parent, |turn| turn.position) {
                Ok(index) => TurnParent::Index(index),
                Err(_) => TurnParent::NotLoaded,
            },
            None => TurnParent::None,
        };
        let modeled_call = analysis.trace.filter(|_| unmodeled_reason.is_none()).and_then(|trace| {
            let rate = &call.iterations.first()?.rate;
            let build_prices = || Arc::new(TieredPrices::from_rate(rate, time::to_utc_date(call.at)));
            ModeledCall::new(&call, trace, self.prices_by_rate.entry(rate.id).or_insert_with(build_prices).clone())
        });
        self.turns.push(Turn {
            position,
            parent,
            run_index,
            conversation: analysis.conversation_root.unwrap_or_else(|| Digest::from_bytes(&call.labels.conversation)),
            family: analysis.prefix_keys.first().copied(),
            cost,
            ttl: analysis.state.ttl,
            cause: analysis.verdict.cause,
            findings: analysis.findings,
            is_failed: call.is_failed(),
            has_compaction: analysis.compactions.iter().any(|compaction| compaction.kind.is_summary()),
            has_threshold_compaction: analysis
                .compactions
                .iter()
                .any(|compaction| compaction.kind == CompactionKind::Threshold),
            has_request: call.prompt.is_some(),
            is_unthreaded: call.prompt.is_none() && call.labels.conversation.is_empty(),
            unmodeled_reason,
            call: modeled_call,
            assumed_reuse: None,
        });
    }
}
