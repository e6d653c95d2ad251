//! Commits the batches of many senders in one transaction, and answers each sender after the commit.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use itertools::Itertools;
use tokio::sync::{mpsc, oneshot, watch};

use super::{
    destination::{Destination, IngestError},
    ingest_options::IngestOptions,
    price_reload::PriceReloader,
    remainders::plan_remainders,
    summary::{Rejection, Summary},
};
use crate::{
    domain::Call,
    pricing::Pricer,
    recorder::{
        Batch,
        deduplicate::{Deduplicator, TombstoneSet, list_lookup_keys, list_tombstone_keys},
        missing_output::{MissingOutput, estimate_missing_output},
    },
    store::{self, CallChanges, ErrorKind, Store, WriteTransaction},
};

const MAX_CALLS_PER_COMMIT: usize = 8000;
const DELETED_CALL: &str = "a call that was deleted; --force imports it again";

type WriteResult = Result<Summary, Arc<store::Error>>;

pub struct WriteRequest {
    batch: Batch,
    is_relabel_only: bool,
    skip_deleted: bool,
    /// It gets a transaction of its own, so that an error is its own.
    is_isolated: bool,
    result_sender: oneshot::Sender<WriteResult>,
}

impl Destination for mpsc::Sender<WriteRequest> {
    fn write_batch<'a>(
        &'a self,
        batch: Batch,
        options: &'a IngestOptions,
    ) -> BoxFuture<'a, Result<Summary, IngestError>> {
        submit_batch(self, batch, options)
            .map(|result| result.ok_or(IngestError::Stopped)?.map_err(IngestError::Store))
            .boxed()
    }
}

/// Returns when `batch` is committed, or `None` if the writer has stopped. If the database refuses a value,
/// the batch is bisected, so that only the record with that value is rejected.
async fn submit_batch(
    queue: &mpsc::Sender<WriteRequest>,
    batch: Batch,
    options: &IngestOptions,
) -> Option<WriteResult> {
    let mut summary = Summary::default();
    let mut parts = vec![batch];
    let mut is_isolated = false;
    while let Some(mut part) = parts.pop() {
        let (result_sender, result) = oneshot::channel();
        let request = WriteRequest {
            batch: part.clone(),
            is_relabel_only: options.is_relabel_only,
            skip_deleted: options.skip_deleted,
            is_isolated,
            result_sender,
        };
        queue.send(request).await.ok()?;
        match result.await.ok()? {
            Ok(part_summary) => summary.add_summary(part_summary),
            Err(error) if error.get_kind() != ErrorKind::InvalidData => return Some(Err(error)),
            Err(_) if !is_isolated => {
                is_isolated = true;
                parts.push(part);
            }
            Err(error) => match part.split_off_half() {
                Some(second_half) => parts.extend([second_half, part]),
                None => {
                    let line = part.lines.first().copied().unwrap_or_default();
                    summary.add_rejection(Rejection { line, error: format!("cannot store the record: {error}") });
                }
            },
        }
    }
    Some(Ok(summary))
}

pub async fn run_writer(
    store: Store,
    mut pricer: Pricer,
    mut queue: mpsc::Receiver<WriteRequest>,
    commit_count: watch::Sender<u64>,
) {
    let mut price_reloader = PriceReloader::new(store.price_source.clone());
    let mut deferred_request = None;
    loop {
        if deferred_request.is_none() {
            deferred_request = queue.recv().await;
        }
        let Some(first) = deferred_request.take() else { return };
        // The requests that arrive during the wait for the lock join this commit.
        let write = store.begin_write().await;
        let is_shared = !first.is_isolated;
        let mut call_count = first.batch.calls.len();
        let mut requests = vec![first];
        while is_shared
            && call_count < MAX_CALLS_PER_COMMIT
            && let Ok(request) = queue.try_recv()
        {
            if request.is_isolated {
                deferred_request = Some(request);
                break;
            }
            call_count += request.batch.calls.len();
            requests.push(request);
        }
        let result = match write {
            Ok(write) => commit_requests(write, &mut pricer, &mut price_reloader, &mut requests).await,
            Err(error) => Err(error),
        };
        match result.map_err(Arc::new) {
            Ok(summaries) => {
                commit_count.send_modify(|count| *count += 1);
                for (request, summary) in requests.into_iter().zip(summaries) {
                    _ = request.result_sender.send(Ok(summary));
                }
            }
            Err(error) => {
                for request in requests {
                    _ = request.result_sender.send(Err(error.clone()));
                }
            }
        }
    }
}

/// Takes the batch out of each request, and returns a summary for each.
async fn commit_requests(
    mut write: WriteTransaction,
    pricer: &mut Pricer,
    price_reloader: &mut PriceReloader,
    requests: &mut [WriteRequest],
) -> store::Result<Vec<Summary>> {
    price_reloader.reload_prices(&mut write, pricer).await?;
    price_reloader.reprice_calls(requests.iter_mut().flat_map(|request| &mut request.batch.calls), pricer);
    let keys: Vec<_> = requests.iter().flat_map(|request| &request.batch.calls).flat_map(list_lookup_keys).collect();
    let stored_calls = write.find_calls_by_identity(&keys).await?;
    let mut tombstones = TombstoneSet::default();
    if requests.iter().any(|request| request.skip_deleted) && write.has_tombstones().await? {
        let calls = requests.iter().flat_map(|request| &request.batch.calls);
        let keys = calls.flat_map(list_tombstone_keys).unique().collect_vec();
        tombstones = write.find_tombstones(&keys).await?;
    }
    // A remainder counts for a request that has a total, if there is one.
    let has_total = |request: &WriteRequest| request.batch.calls.iter().any(|call| call.get_total().is_some());
    let remainder_index = requests.iter().rposition(has_total);
    let mut deduplicator =
        Deduplicator::new(stored_calls.iter().map(|stored| stored.record.without_analysis()).collect(), pricer);
    let mut prompt_data = Batch::default();
    let mut summaries = Vec::new();
    for request in requests {
        let mut batch = std::mem::take(&mut request.batch);
        let mut summary = Summary::default();
        if request.skip_deleted && !tombstones.is_empty() {
            // A call that was stored again after its deletion has both a tombstone and a copy.
            for _ in batch.extract_calls(|call| tombstones.contains_call(call) && !deduplicator.has_copy(call)) {
                summary.add_skipped_record(DELETED_CALL);
            }
        }
        let previous_missing_output = deduplicator.get_missing_output();
        for call in std::mem::take(&mut batch.calls) {
            if !request.is_relabel_only {
                add_call(&mut deduplicator, call, &mut summary);
            } else if deduplicator.apply_flags(&call) && call.is_api_call() {
                summary.count_copy(call.format);
            }
        }
        summary.add_missing_output(deduplicator.get_missing_output() - previous_missing_output);
        if !request.is_relabel_only {
            prompt_data.append(batch);
        }
        summaries.push(summary);
    }

    let resolution = deduplicator.finish();
    if resolution.added.is_empty() && prompt_data.texts.is_empty() && prompt_data.is_empty() {
        return Ok(summaries);
    }
    let replaced = stored_calls.into_iter().zip(resolution.is_replaced).filter(|(_, is_replaced)| *is_replaced);
    let removed = replaced.map(|(stored, _)| stored).collect();
    write.save_segments(&prompt_data.segments).await?;
    write.save_texts(&prompt_data.texts).await?;
    write.save_transcript_inputs(prompt_data.transcript_inputs).await?;
    let changed_scopes: Vec<_> = resolution.added.iter().flat_map(|record| record.call.iter_scopes()).collect();
    write.apply_changes(CallChanges { removed, added: resolution.added }).await?;
    let remainders = plan_remainders(&mut write, &changed_scopes, pricer).await?;
    if !remainders.added.is_empty() || !remainders.removed.is_empty() {
        if let Some(index) = remainder_index {
            summaries[index].accepted += remainders.added.len().saturating_sub(remainders.removed.len()) as u64;
        }
        summaries[remainder_index.unwrap_or(0)].add_missing_output(compute_missing_output_change(&remainders));
        write.apply_changes(remainders).await?;
    }
    write.save_conversation_labels(prompt_data.conversation_labels).await?;
    write.commit().await?;
    Ok(summaries)
}

fn compute_missing_output_change(changes: &CallChanges) -> MissingOutput {
    let mut change = MissingOutput::default();
    for record in &changes.added {
        change += estimate_missing_output(&record.call);
    }
    for stored in &changes.removed {
        change -= estimate_missing_output(&stored.record.call);
    }
    change
}

fn add_call(deduplicator: &mut Deduplicator, call: Call, summary: &mut Summary) {
    let is_api_call = call.is_api_call();
    let format = call.format;
    let is_untimed = !call.has_logged_time();
    let is_new = deduplicator.add_call(call);
    if !is_api_call {
        summary.other_records += 1;
    } else if is_new {
        summary.accepted += 1;
        summary.untimed += u64::from(is_untimed);
    } else {
        summary.count_copy(format);
    }
}
