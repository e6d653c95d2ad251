//! Copies the usage of waiting records to the spool, so that it survives SIGKILL. The records stay in memory.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use tokio::{sync::mpsc::UnboundedReceiver, task::block_in_place, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    record::Record,
    spool::{BackupFile, Spool},
};
use crate::domain::limits::MIB;

/// A healthy server acknowledges a record sooner, so that nothing is written.
const BACKUP_DELAY: Duration = Duration::from_millis(500);
const BACKUP_INTERVAL: Duration = Duration::from_millis(250);
/// Each file stays open while one of its records waits, and is later sent as one request.
const MAX_FILE_BYTES: u64 = 4 * MIB as u64;

pub struct PendingBackup {
    record: Weak<Record>,
    due_at: Instant,
}

impl PendingBackup {
    pub fn new(record: &Arc<Record>) -> PendingBackup {
        PendingBackup { record: Arc::downgrade(record), due_at: Instant::now() + BACKUP_DELAY }
    }
}

/// Runs until `stop` is cancelled. After an error, it retries in the next interval.
pub async fn run_backup_loop(spool: Spool, mut receiver: UnboundedReceiver<PendingBackup>, stop: CancellationToken) {
    let mut pending = VecDeque::new();
    let mut current_file = Weak::new();
    let mut has_error = false;
    while stop.run_until_cancelled(sleep(BACKUP_INTERVAL)).await.is_some() {
        pending.extend(std::iter::from_fn(|| receiver.try_recv().ok()));
        pending.retain(|entry| entry.record.strong_count() > 0);
        if pending.is_empty() {
            continue;
        }
        let result = block_in_place(|| write_due_records(&spool, &mut pending, &mut current_file));
        if let Err(error) = &result {
            // The file can end in a partial line.
            current_file = Weak::new();
            if !has_error {
                spool.log_write_error(error);
            }
        }
        has_error = result.is_err();
    }
}

fn write_due_records(
    spool: &Spool,
    pending: &mut VecDeque<PendingBackup>,
    current_file: &mut Weak<BackupFile>,
) -> io::Result<()> {
    let now = Instant::now();
    while let Some(entry) = pending.front().filter(|entry| entry.due_at <= now) {
        if let Some(record) = entry.record.upgrade()
            && record.backup.get().is_none()
        {
            let file = match current_file.upgrade() {
                Some(file) if file.get_size_bytes()? < MAX_FILE_BYTES => file,
                _ => Arc::new(spool.create_backup_file()?),
            };
            file.append_line(&record.to_usage_only_line())?;
            *current_file = Arc::downgrade(&file);
            _ = record.backup.set(file);
        }
        pending.pop_front();
    }
    Ok(())
}
