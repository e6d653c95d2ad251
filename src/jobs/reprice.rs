//! Gives stored calls the rates of the current price catalog.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    domain::{Call, Confidence, Rate, Usd, time},
    pricing::{PriceCatalog, Pricer},
    query::Filter,
    store::{CallChanges, CallFilter, CallKind, CallScan, Result, Store, StoredCall},
};

/// Small enough that ingest never waits long for the write lock.
const CALLS_PER_TRANSACTION: usize = 4000;

#[derive(Clone, Copy, PartialEq)]
pub enum RepriceMode {
    /// Prices only the iterations that have no price.
    UnpricedOnly,
    /// Computes the changes and writes nothing.
    Preview,
    Apply,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PriceChangeKey {
    /// In UTC, such as `2026-12`.
    pub month: String,
    /// After the change.
    pub model: String,
}

/// The calls of one month and model whose rates change.
#[derive(Clone, Copy, Debug, Default)]
pub struct PriceChange {
    pub call_count: u64,
    pub old_cost: Usd,
    pub new_cost: Usd,
}

type PriceChanges = BTreeMap<PriceChangeKey, PriceChange>;

pub async fn reprice_calls(
    store: &Store,
    catalog: Arc<PriceCatalog>,
    filter: &Filter,
    mode: RepriceMode,
) -> Result<PriceChanges> {
    let mut summary = PriceChanges::new();
    let mut kind = None;
    if mode == RepriceMode::UnpricedOnly {
        let rates = store.begin_read().await?.list_rates().await?;
        if rates.iter().all(|rate| rate.is_priced() || !catalog.has_model(&rate.model)) {
            return Ok(summary);
        }
        kind = Some(CallKind::Unpriced);
    }
    let mut pricer = Pricer::new(catalog);
    let mut scan = CallScan::new(CallFilter { kind, ..filter.to_call_filter() });
    if mode == RepriceMode::Preview {
        let mut read = store.begin_read().await?;
        while let calls = scan.fetch_calls(&mut read, CALLS_PER_TRANSACTION).await?
            && !calls.is_empty()
        {
            compute_changes(calls, &mut pricer, mode, &mut summary);
        }
        return Ok(summary);
    }
    loop {
        let mut write = store.begin_write().await?;
        let calls = scan.fetch_calls(&mut write, CALLS_PER_TRANSACTION).await?;
        if calls.is_empty() {
            return Ok(summary);
        }
        let changes = compute_changes(calls, &mut pricer, mode, &mut summary);
        if !changes.added.is_empty() {
            write.apply_changes(changes).await?;
            write.commit().await?;
        }
    }
}

fn compute_changes(
    calls: Vec<StoredCall>,
    pricer: &mut Pricer,
    mode: RepriceMode,
    summary: &mut PriceChanges,
) -> CallChanges {
    let is_unpriced_only = mode == RepriceMode::UnpricedOnly;
    let mut changes = CallChanges::default();
    for stored in calls.into_iter().filter(|stored| stored.record.call.is_api_call()) {
        let old = &stored.record.call;
        let mut record = stored.record.without_analysis();
        let new = &mut record.call;
        pricer.price_call(new);
        // A price that the catalog lacks, as it does without its config file, is never removed.
        restore_prices(old, new, |new_rate| is_unpriced_only || !new_rate.is_priced());
        let is_still_unpriced =
            new.get_confidence() == Confidence::Unpriced && new.compute_cost() == old.compute_cost();
        if new == old || (is_unpriced_only && is_still_unpriced) {
            continue;
        }
        let month = time::to_utc_date(old.at).strftime("%Y-%m").to_string();
        let change = summary.entry(PriceChangeKey { month, model: new.rate.model.clone() }).or_default();
        change.call_count += 1;
        change.old_cost += old.compute_cost();
        change.new_cost += new.compute_cost();
        changes.added.push(record);
        changes.removed.push(stored);
    }
    changes
}

/// Restores each priced rate of `old` whose replacement in `new` satisfies `should_restore`.
fn restore_prices(old: &Call, new: &mut Call, should_restore: impl Fn(&Rate) -> bool) {
    for (old_iteration, new_iteration) in old.iterations.iter().zip(&mut new.iterations) {
        if old_iteration.rate.is_priced() && should_restore(&new_iteration.rate) {
            new_iteration.clone_from(old_iteration);
        }
    }
    if old.rate.is_priced() && should_restore(&new.rate) {
        new.rate = old.rate.clone();
    }
}
