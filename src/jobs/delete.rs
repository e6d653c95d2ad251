//! Deletes calls, and then all data that no call uses. That step does not depend on which calls were
//! deleted, so any deletion completes an interrupted one.

use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::analyze::analyze_pending_calls;
use crate::{
    domain::{Digest, Micros, Segments, Usd},
    query::Filter,
    store::{CallChanges, CallScan, ReadTransaction, Result, Store, StoredCall},
};

/// Small enough that ingest never waits long for the write lock.
const CALLS_PER_TRANSACTION: usize = 4000;
const ORPHANS_PER_TRANSACTION: usize = 20_000;

#[derive(Debug, Default, serde::Serialize, utoipa::ToSchema)]
pub struct Deletion {
    pub calls: u64,
    pub cost_usd: Usd,
}

impl Deletion {
    fn add_calls(&mut self, calls: &[StoredCall]) {
        for stored in calls {
            self.calls += u64::from(stored.record.call.is_api_call());
            self.cost_usd += stored.record.call.compute_cost();
        }
    }
}

/// What [`delete_calls`] would return. A report can differ: under a model filter, it sums only that model's iterations.
pub async fn preview_deletion(store: &Store, filter: &Filter) -> Result<Deletion> {
    let mut deletion = Deletion::default();
    let mut scan = CallScan::new(filter.to_call_filter());
    let mut read = store.begin_read().await?;
    while let calls @ [_, ..] = &scan.fetch_calls(&mut read, CALLS_PER_TRANSACTION).await?[..] {
        deletion.add_calls(calls);
    }
    Ok(deletion)
}

pub async fn delete_calls(store: &Store, filter: &Filter) -> Result<Deletion> {
    let deletion = delete_matching_calls(store, filter).await?;
    // The queue, and the analyses of later calls, still refer to the deleted ones.
    analyze_pending_calls(store).await?;
    delete_orphans(store).await?;
    store.purge_deleted_rows().await?;
    Ok(deletion)
}

async fn delete_matching_calls(store: &Store, filter: &Filter) -> Result<Deletion> {
    let mut deletion = Deletion::default();
    let mut scan = CallScan::new(filter.to_call_filter());
    loop {
        let mut write = store.begin_write().await?;
        let mut removed = scan.fetch_calls(&mut write, CALLS_PER_TRANSACTION).await?;
        if removed.is_empty() {
            return Ok(deletion);
        }
        deletion.add_calls(&removed);
        let time_ranges = get_conversation_time_ranges(&removed);
        write.delete_transcript_inputs(&time_ranges).await?;
        write.delete_conversation_titles(&Vec::from_iter(time_ranges.into_keys())).await?;
        // A total would bill the deleted calls again.
        let scopes: Vec<_> = removed.iter().flat_map(|stored| stored.record.call.iter_scopes()).collect();
        removed.retain(|stored| stored.record.call.get_total().is_none());
        removed.extend(write.find_totals(&scopes).await?);
        write.save_tombstones(&removed).await?;
        write.apply_changes(CallChanges { removed, added: Vec::new() }).await?;
        write.commit().await?;
    }
}

/// Most calls are checked without the write lock, and those stored in the meantime with it.
async fn delete_orphans(store: &Store) -> Result<()> {
    let mut read = store.begin_read().await?;
    let mut orphan_ids = read.list_segment_and_text_ids().await?;
    let mut id_cursor = 0;
    remove_referenced_ids(&mut read, &mut id_cursor, &mut orphan_ids).await?;
    drop(read);
    while !orphan_ids.is_empty() {
        let mut write = store.begin_write().await?;
        remove_referenced_ids(&mut write, &mut id_cursor, &mut orphan_ids).await?;
        let ids: Vec<_> = orphan_ids.extract_if(|_| true).take(ORPHANS_PER_TRANSACTION).collect();
        write.delete_segments_and_texts(&ids).await?;
        write.commit().await?;
    }
    let mut write = store.begin_write().await?;
    write.delete_unused_labels().await?;
    write.commit().await
}

/// By logged conversation id. `calls` are in time order.
fn get_conversation_time_ranges(calls: &[StoredCall]) -> HashMap<String, Range<Micros>> {
    let mut ranges = HashMap::<String, Range<Micros>>::default();
    for call in calls.iter().map(|stored| &stored.record.call).filter(|call| !call.labels.conversation.is_empty()) {
        ranges.entry(call.labels.conversation.clone()).or_insert(call.at..call.at).end = call.at + 1;
    }
    ranges
}

/// Removes from `orphan_ids` those that a call after `id_cursor` refers to.
async fn remove_referenced_ids(
    read: &mut ReadTransaction,
    id_cursor: &mut i64,
    orphan_ids: &mut HashSet<Digest>,
) -> Result<()> {
    while !orphan_ids.is_empty()
        && let calls @ [_, ..] = &read.fetch_calls_by_id(id_cursor, CALLS_PER_TRANSACTION).await?[..]
    {
        for id in list_referenced_ids(read, calls).await? {
            orphan_ids.remove(&id);
        }
    }
    Ok(())
}

/// The ids of the segments and kept texts of `calls`.
async fn list_referenced_ids(read: &mut ReadTransaction, calls: &[StoredCall]) -> Result<Vec<Digest>> {
    let calls: Vec<_> = calls.iter().map(|stored| &stored.record.call).collect();
    let mut segments = Segments::default();
    read.load_segments(calls.iter().copied(), &mut segments).await?;
    let shared_blocks = segments.values().flat_map(|segment| &segment.blocks);
    let prompts = calls.iter().filter_map(|call| call.prompt.as_ref());
    let chains = prompts.flat_map(|prompt| [&prompt.tools, &prompt.system, &prompt.messages]);
    let tail_blocks = chains.flat_map(|chain| &chain.tail);
    let summaries = calls.iter().flat_map(|call| call.response.summaries.iter().flatten());
    let text_ids = shared_blocks.chain(tail_blocks).chain(summaries).map(|block| block.digest);
    Ok(segments.keys().copied().chain(text_ids).collect())
}
