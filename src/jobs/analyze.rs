//! Processes the analysis queue in rounds.
//!
//! A round reads a range of one app's calls and analyzes them without a lock. It commits only if no other
//! round for that app has committed meanwhile. So any number of servers can work at once, and one that
//! crashes leaves nothing to clean up. The rounds of small apps share a transaction.

use std::time::Duration;

use tokio::{sync::watch, task::JoinHandle, time::timeout};

use super::{analysis_round::analyze_calls, thread::spawn_thread};
use crate::{
    analysis::{WINDOW_CALLS, WINDOW_DURATION},
    domain::{CallPosition, LabelKey},
    store::{
        CallFilter, CallScan, ChangedCall, LabelFilter, NewAnalysis, QueueEntry, ReadTransaction, Result, Store,
        WriteTransaction,
    },
};

const MAX_CALLS_PER_ROUND: usize = 6000;
/// A transaction takes more rounds until they have read this many calls.
const MIN_CALLS_PER_COMMIT: usize = 2000;
/// Each round first reads a window of older calls, so the worker waits until ingest has been idle this long,
const DEBOUNCE_DELAY: Duration = Duration::from_millis(30);
/// but no longer than this.
const MAX_DEBOUNCE_DELAY: Duration = Duration::from_secs(1);
/// How often the worker looks for entries that another process has queued.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The result of one round for each queued app.
#[derive(PartialEq)]
enum PassOutcome {
    QueueWasEmpty,
    Finished,
    HasBacklog,
}

/// The uncommitted result of a round.
struct Round {
    app: String,
    /// The queue entries that the round replaces.
    done_ids: Vec<i64>,
    remainder: Option<QueueEntry>,
    /// The last call that it read, unless that is the app's last call.
    end: Option<CallPosition>,
    read_count: usize,
    /// Only those that are new or have changed.
    analyses: Vec<NewAnalysis>,
}

/// Returns when the queue is empty, or has only calls that another process has ingested since.
pub async fn analyze_pending_calls(store: &Store) -> Result<()> {
    let first_later_id = store.begin_read().await?.get_next_id().await?;
    while run_pass(store).await? != PassOutcome::QueueWasEmpty {
        if store.begin_read().await?.has_only_entries_since(first_later_id).await? {
            break;
        }
    }
    Ok(())
}

/// Runs until the sender of `commit_count` is dropped.
pub fn spawn_analysis_worker(store: Store, mut commit_count: watch::Receiver<u64>) -> JoinHandle<()> {
    spawn_thread(async move {
        let mut needs_checkpoint = true;
        while commit_count.has_changed().is_ok() {
            commit_count.mark_unchanged();
            let result = match run_pass(&store).await {
                Ok(PassOutcome::HasBacklog) => {
                    needs_checkpoint = true;
                    continue;
                }
                Ok(PassOutcome::Finished) => {
                    needs_checkpoint = true;
                    Ok(())
                }
                Ok(PassOutcome::QueueWasEmpty) if needs_checkpoint && !commit_count.has_changed().unwrap_or(true) => {
                    store.checkpoint_wal().await.inspect(|()| needs_checkpoint = false)
                }
                other => other.map(drop),
            };
            if let Err(error) = result {
                tracing::error!(error = error.to_string(), "analysis failed and will be retried");
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            if timeout(POLL_INTERVAL, commit_count.changed()).await.is_ok() {
                let wait_until_idle =
                    async { while let Ok(Ok(())) = timeout(DEBOUNCE_DELAY, commit_count.changed()).await {} };
                _ = timeout(MAX_DEBOUNCE_DELAY, wait_until_idle).await;
            }
        }
    })
}

async fn run_pass(store: &Store) -> Result<PassOutcome> {
    let mut queued_apps = store.begin_read().await?.list_queued_apps().await?;
    if queued_apps.is_empty() {
        return Ok(PassOutcome::QueueWasEmpty);
    }
    // In a random order, two servers rarely work on the same app.
    fastrand::shuffle(&mut queued_apps);
    let mut outcome = PassOutcome::Finished;
    while !queued_apps.is_empty() {
        let mut read = store.begin_read().await?;
        let mut rounds = Vec::new();
        let mut read_count = 0;
        while read_count < MIN_CALLS_PER_COMMIT
            && let Some(app) = queued_apps.pop()
        {
            let Some(round) = run_round(&mut read, app).await? else { continue };
            read_count += round.read_count;
            rounds.push(round);
        }
        let apps: Vec<_> = rounds.iter().map(|round| round.app.clone()).collect();
        let numbers_at_read = read.get_round_numbers(&apps).await?;
        drop(read);

        let mut write = store.begin_write().await?;
        let current_numbers = write.get_round_numbers(&apps).await?;
        rounds.retain(|round| numbers_at_read.get(&round.app) == current_numbers.get(&round.app));
        let rounds = drop_stale_rounds(&mut write, rounds).await?;
        if rounds.len() < apps.len() || rounds.iter().any(|round| round.end.is_some()) {
            outcome = PassOutcome::HasBacklog;
        }
        commit_rounds(write, rounds).await?;
    }
    Ok(outcome)
}

/// Drops the rounds that analyzed a call which has been replaced or deleted since.
async fn drop_stale_rounds(write: &mut WriteTransaction, mut rounds: Vec<Round>) -> Result<Vec<Round>> {
    let calls: Vec<_> = rounds.iter().flat_map(|round| &round.analyses).map(|result| &result.stored).collect();
    let stale_apps = write.find_apps_of_removed_calls(&calls).await?;
    rounds.retain(|round| !stale_apps.contains(&round.app));
    Ok(rounds)
}

async fn commit_rounds(mut write: WriteTransaction, rounds: Vec<Round>) -> Result<()> {
    let mut apps = Vec::new();
    let mut done_ids = Vec::new();
    let mut remainders = Vec::new();
    let mut analyses = Vec::new();
    for round in rounds {
        if let Some(end) = round.end {
            let changed_calls: Vec<_> = round
                .analyses
                .iter()
                .map(|result| ChangedCall {
                    call: &result.stored.record.call,
                    prefix_keys: &result.analysis.prefix_keys,
                })
                .collect();
            let mut dependents = write.find_dependent_calls(&changed_calls, Some(end.at)).await?;
            dependents.retain(|dependent| dependent.position > end);
            write.enqueue_calls(dependents).await?;
        }
        apps.push(round.app);
        done_ids.extend(round.done_ids);
        remainders.extend(round.remainder);
        analyses.extend(round.analyses);
    }
    write.finish_rounds(&apps, &done_ids, remainders).await?;
    write.save_analyses(analyses).await?;
    write.commit().await
}

/// `None` when the app has no queue entry.
async fn run_round(read: &mut ReadTransaction, app: String) -> Result<Option<Round>> {
    let mut entries = read.list_queue_entries(&app).await?;
    let Some(start) = entries.first().map(QueueEntry::get_start) else { return Ok(None) };
    let app_filter = CallFilter { labels: vec![LabelFilter::new(LabelKey::App, &app)], ..CallFilter::default() };
    let queued_count: i64 = entries.iter().map(|entry| entry.call_count).sum();
    let mut limit = (queued_count as usize + 2 * WINDOW_CALLS).min(MAX_CALLS_PER_ROUND);
    let just_before_start = CallPosition { rank: start.rank - 1, ..start };
    let mut scan = CallScan::new(app_filter.clone()).with_cursor(Some(just_before_start));
    let mut calls = scan.fetch_calls(read, limit).await?;
    // A backfill's entries span far more calls than they count.
    let last_at = calls.last().map_or(start.at, |last| last.record.position.at);
    if entries.iter().any(|entry| entry.from_at <= last_at && last_at < entry.to_at) {
        calls.extend(scan.fetch_calls(read, MAX_CALLS_PER_ROUND - limit).await?);
        limit = MAX_CALLS_PER_ROUND;
    }
    let positions: Vec<_> = calls.iter().map(|stored| stored.record.position).collect();
    let analyses = analyze_calls(read, &app_filter, start, calls).await?;

    let end = if positions.len() < limit { None } else { positions.last().copied() };
    entries.retain(|entry| end.is_none_or(|end| entry.get_start() <= end));
    let last_changed = analyses.last().map(|result| result.stored.record.position);
    Ok(Some(Round {
        app,
        done_ids: entries.iter().map(|entry| entry.id).collect(),
        remainder: end.and_then(|end| compute_remainder(&entries, &positions, last_changed, end)),
        end,
        read_count: positions.len().max(1),
        analyses,
    }))
}

/// The entry that continues a round which stopped at `end`. It is needed if an entry reaches further,
/// or if later calls still have a changed call in their window.
fn compute_remainder(
    entries: &[QueueEntry],
    read_positions: &[CallPosition],
    last_changed: Option<CallPosition>,
    end: CallPosition,
) -> Option<QueueEntry> {
    let last_change_at =
        entries.iter().map(|entry| entry.to_at).chain(last_changed.map(|position| position.at)).max()?;
    let unchanged_count =
        read_positions.len() - read_positions.partition_point(|position| position.at <= last_change_at);
    if unchanged_count >= WINDOW_CALLS || end.at - last_change_at > WINDOW_DURATION {
        return None;
    }
    // It takes the id, and so the age, of the oldest unfinished entry.
    let oldest_unfinished_id = entries.iter().filter(|entry| entry.to_at >= end.at).map(|entry| entry.id).min();
    let queued_count: i64 = entries.iter().map(|entry| entry.call_count).sum();
    Some(QueueEntry {
        id: oldest_unfinished_id.or(entries.iter().map(|entry| entry.id).max())?,
        app: entries.first()?.app.clone(),
        from_at: end.at,
        from_rank: end.rank + 1,
        to_at: end.at.max(last_change_at),
        call_count: (queued_count - read_positions.len() as i64).max(1),
    })
}
