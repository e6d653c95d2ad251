//! The records that wait for the server, in bounded memory. Enqueuing never waits for the server:
//! a full queue drops the bodies of a new call, and moves usage to the spool.

use std::sync::{Arc, Mutex, MutexGuard};

use serde::Serialize;
use tokio::{
    sync::{Notify, mpsc::UnboundedSender},
    task::block_in_place,
};

use super::{
    backup::PendingBackup,
    record::{Record, Records},
    recording::Recording,
    spool::Spool,
};
use crate::domain::limits::MIB;

const MAX_BATCH_BYTES: usize = 4 * MIB;
/// Usage-only records move to the spool when they exceed this size.
const SPOOL_THRESHOLD_BYTES: usize = MIB;
/// Bounds the usage-only records in memory while the spool cannot be written.
const MAX_USAGE_ONLY_BYTES: usize = 64 * MIB;

/// The response of `GET /_tollbook/status`. Its counts are of calls.
#[derive(Clone, Copy, Default, Serialize)]
pub struct QueueStatus {
    /// In memory, including the batch in flight.
    pub queued: usize,
    pub queued_bytes: usize,
    pub sent: u64,
    /// Reduced to their usage, because the queue was full or the server answered 413.
    pub without_bodies: u64,
    /// Moved from memory to the spool.
    pub spooled: u64,
    /// Lost, because the spool could not be written.
    pub dropped: u64,
    /// Rejected by the server.
    pub rejected: u64,
}

/// Records and their total size.
#[derive(Default)]
struct RecordBuffer {
    records: Records,
    size_bytes: usize,
}

#[derive(Default)]
struct QueueState {
    full: RecordBuffer,
    usage_only: RecordBuffer,
    in_flight_count: usize,
    in_flight_bytes: usize,
    has_spool_error: bool,
    /// `queued` and `queued_bytes` are not maintained here.
    counters: QueueStatus,
}

pub struct UploadQueue {
    state: Mutex<QueueState>,
    capacity_bytes: usize,
    enqueued: Notify,
    backup_sender: UnboundedSender<PendingBackup>,
    pub spool: Spool,
}

impl RecordBuffer {
    fn push_record(&mut self, record: Arc<Record>) {
        self.size_bytes += record.estimate_size_bytes();
        self.records.push_back(record);
    }

    /// A record larger than [`MAX_BATCH_BYTES`] forms a batch by itself.
    fn take_batch(&mut self) -> Records {
        let mut batch = RecordBuffer::default();
        while let Some(record) = self.records.pop_front_if(|next| {
            batch.records.is_empty() || batch.size_bytes + next.estimate_size_bytes() <= MAX_BATCH_BYTES
        }) {
            batch.push_record(record);
        }
        self.size_bytes -= batch.size_bytes;
        batch.records
    }
}

impl QueueState {
    fn set_in_flight(&mut self, batch: &Records) {
        self.in_flight_count = batch.len();
        self.in_flight_bytes = batch.iter().map(|record| record.estimate_size_bytes()).sum();
    }

    fn take_batch(&mut self) -> Records {
        if self.full.records.is_empty() { self.usage_only.take_batch() } else { self.full.take_batch() }
    }
}

impl UploadQueue {
    pub fn new(capacity_bytes: usize, spool: Spool, backup_sender: UnboundedSender<PendingBackup>) -> UploadQueue {
        UploadQueue { state: Mutex::default(), capacity_bytes, enqueued: Notify::new(), backup_sender, spool }
    }

    /// The usage of `record` is copied to the spool, unless the result is dropped soon.
    pub fn schedule_backup(&self, record: Record) -> Arc<Record> {
        let record = Arc::new(record);
        _ = self.backup_sender.send(PendingBackup::new(&record));
        record
    }

    pub fn get_status(&self) -> QueueStatus {
        let state = self.lock_state();
        QueueStatus {
            queued: state.full.records.len() + state.usage_only.records.len() + state.in_flight_count,
            queued_bytes: state.full.size_bytes + state.usage_only.size_bytes + state.in_flight_bytes,
            ..state.counters
        }
    }

    pub fn enqueue_recording(&self, recording: Recording) {
        let mut state = self.lock_state();
        if state.full.size_bytes + state.in_flight_bytes + recording.estimate_size_bytes() <= self.capacity_bytes {
            state.full.push_record(self.schedule_backup(Record::from_recording(recording)));
        } else {
            drop(state);
            // This runs in the call's own task, so that no backlog of bodies can form.
            block_in_place(|| self.enqueue_usage(&recording));
        }
        self.enqueued.notify_one();
    }

    fn enqueue_usage(&self, recording: &Recording) {
        let record = self.schedule_backup(Record::from_usage_only_line(recording.to_usage_only_line()));
        self.count_reduction("the queue is full (--queue-mib)");
        let mut state = self.lock_state();
        state.usage_only.push_record(record);
        if state.usage_only.size_bytes > SPOOL_THRESHOLD_BYTES {
            let batch = state.usage_only.take_batch();
            drop(state);
            self.spool_or_requeue(batch);
        }
    }

    pub async fn wait_for_record(&self) {
        self.enqueued.notified().await;
    }

    /// The batch counts as queued until [`UploadQueue::set_in_flight`] is called without its records.
    pub fn dequeue_batch(&self) -> Records {
        let mut state = self.lock_state();
        let batch = state.take_batch();
        state.set_in_flight(&batch);
        batch
    }

    pub fn set_in_flight(&self, batch: &Records) {
        self.lock_state().set_in_flight(batch);
    }

    pub fn count_acknowledgement(&self, record_count: u64, rejected_count: u64) {
        let counters = &mut self.lock_state().counters;
        counters.sent += record_count.saturating_sub(rejected_count);
        counters.rejected += rejected_count;
    }

    pub fn count_reduction(&self, cause: &str) {
        let counters = &mut self.lock_state().counters;
        counters.without_bodies += 1;
        // Logging only at powers of two bounds the log volume.
        if counters.without_bodies.is_power_of_two() {
            tracing::warn!(without_bodies = counters.without_bodies, "{cause}; keeping the usage without the bodies");
        }
    }

    /// Blocks. If the spool cannot be written, the usage-only `records` stay in memory while they fit.
    pub fn spool_or_requeue(&self, records: Records) {
        if self.try_spool(&records) {
            return;
        }
        let mut state = self.lock_state();
        for record in records {
            if state.usage_only.size_bytes < MAX_USAGE_ONLY_BYTES {
                state.usage_only.push_record(record);
                continue;
            }
            state.counters.dropped += 1;
            if state.counters.dropped.is_power_of_two() {
                tracing::error!(dropped = state.counters.dropped, "the queue is full and has no spool; dropping usage");
            }
        }
    }

    /// Blocks. Empties the queue at exit; `in_flight` is the unacknowledged part of the last batch.
    pub fn spool_remainder(&self, in_flight: Records) {
        self.set_in_flight(&Records::new());
        let mut batch = in_flight;
        loop {
            let record_count = batch.len();
            batch.retain(|record| !record.backup.get().is_some_and(|file| file.try_keep()));
            self.lock_state().counters.spooled += (record_count - batch.len()) as u64;
            if !batch.is_empty() && !self.try_spool(&batch) {
                self.lock_state().counters.dropped += batch.len() as u64;
            }
            batch = self.lock_state().take_batch();
            if batch.is_empty() {
                return;
            }
        }
    }

    /// Returns whether `records` were written. Logs only the first of consecutive errors.
    fn try_spool(&self, records: &Records) -> bool {
        let result = self.spool.write_file(records.iter().map(|record| record.to_usage_only_line()));
        let mut state = self.lock_state();
        match &result {
            Ok(()) => state.counters.spooled += records.len() as u64,
            Err(_) if state.has_spool_error => {}
            Err(error) => self.spool.log_write_error(error),
        }
        state.has_spool_error = result.is_err();
        result.is_ok()
    }

    fn lock_state(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock().expect("the mutex is never poisoned")
    }
}
