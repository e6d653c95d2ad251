//! Sends the queue and the spool to the server. A record leaves either only when the server has acknowledged it.

use std::{mem, path::Path, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::{
    task::{block_in_place, spawn_blocking},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    queue::UploadQueue,
    record::{Record, Records},
    spool::SpoolFile,
};
use crate::{
    client::remote::{RemoteClient, RemoteError},
    jobs::Summary,
    query::Params,
};

/// Collects a burst of calls into one request, and keeps serialization from delaying the call that just ended.
const BATCH_DELAY: Duration = Duration::from_millis(100);
const UPLOAD_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();
const SPOOL_SCAN_INTERVAL: Duration = Duration::from_secs(5);
/// How long uploading continues after the input is closed.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
/// Replaces the backoff then, whose delay can exceed [`DRAIN_TIMEOUT`].
const DRAIN_RETRY_DELAY: Duration = Duration::from_millis(500);

pub struct Uploader {
    pub remote: RemoteClient,
    pub queue: Arc<UploadQueue>,
    /// Cancelled when no more calls can be enqueued.
    pub input_closed: CancellationToken,
}

impl Uploader {
    /// Uploads until the input is closed and nothing is left, or until [`DRAIN_TIMEOUT`].
    /// Returns the dequeued records that are not acknowledged.
    pub async fn upload_until_drained(self) -> Records {
        let mut batch = Records::new();
        let upload = async { tokio::join!(self.upload_queue(&mut batch), self.upload_spool()) };
        let drain_timeout = async {
            self.input_closed.cancelled().await;
            sleep(DRAIN_TIMEOUT).await;
        };
        tokio::select! {
            _ = upload => {}
            () = drain_timeout => {}
        }
        batch
    }

    /// Returns when the input is closed and the queue is empty.
    /// If the future is dropped earlier, `batch` holds the dequeued records that are not acknowledged.
    async fn upload_queue(&self, batch: &mut Records) {
        loop {
            let is_closed = self.input_closed.is_cancelled();
            *batch = self.queue.dequeue_batch();
            if !batch.is_empty() {
                self.upload_with_retries(batch).await;
            } else if is_closed {
                return;
            } else if self.input_closed.run_until_cancelled(self.queue.wait_for_record()).await.is_some() {
                sleep(BATCH_DELAY).await;
            }
        }
    }

    /// Sends the spool's files periodically, and a last time when the input is closed.
    async fn upload_spool(&self) {
        loop {
            let is_closed = self.input_closed.is_cancelled();
            if let Err(error) = self.upload_spool_files().await {
                tracing::warn!(error = error.to_string(), "cannot send the spool; its files stay for a retry");
            }
            if is_closed {
                return;
            }
            _ = timeout(SPOOL_SCAN_INTERVAL, self.input_closed.cancelled()).await;
        }
    }

    /// Any error can come from a gateway that is being reconfigured, so none is permanent.
    async fn upload_with_retries(&self, batch: &mut Records) {
        for delay in UPLOAD_BACKOFF.build() {
            let result = self.upload_records(batch).await;
            self.queue.set_in_flight(batch);
            match result {
                Ok(()) => return,
                // In the spool, these records are retried without blocking the queue.
                Err(RemoteError::TooLarge) => {
                    tracing::warn!(record_count = batch.len(), "the server answers 413 even without bodies");
                    block_in_place(|| self.queue.spool_or_requeue(mem::take(batch)));
                    self.queue.set_in_flight(batch);
                    sleep(delay).await;
                    return;
                }
                Err(error) => {
                    tracing::warn!(error = error.to_string(), "upload failed; the records stay queued for a retry")
                }
            }
            if self.input_closed.is_cancelled() {
                sleep(DRAIN_RETRY_DELAY).await;
            } else {
                self.input_closed.run_until_cancelled(sleep(delay)).await;
            }
        }
    }

    /// Continues after an error that can be specific to one file.
    async fn upload_spool_files(&self) -> anyhow::Result<()> {
        let mut result = Ok(());
        for path in block_in_place(|| self.queue.spool.list_files())? {
            let Err(error) = self.upload_spool_file(&path).await else { continue };
            if matches!(error.downcast_ref(), Some(RemoteError::Unavailable(_) | RemoteError::Unauthorized)) {
                return Err(error);
            }
            result = Err(anyhow::anyhow!("{}: {error}", path.display()));
        }
        result
    }

    async fn upload_spool_file(&self, path: &Path) -> anyhow::Result<()> {
        let Some(file) = block_in_place(|| SpoolFile::open(path))? else { return Ok(()) };
        let mut records = file.lines.iter().cloned().map(Record::from_usage_only_line).map(Arc::new).collect();
        self.upload_records(&mut records).await?;
        Ok(block_in_place(|| std::fs::remove_file(path))?)
    }

    /// Removes the acknowledged records from `records`. After a 413 it halves the request, and then drops the bodies
    /// of a single record. [`RemoteError::TooLarge`] means that the remaining records are too large even so.
    async fn upload_records(&self, records: &mut Records) -> Result<(), RemoteError> {
        let mut start = 0;
        let mut max_count = records.len();
        while start < records.len() {
            let count = max_count.min(records.len() - start);
            let range = start..start + count;
            match self.post_records(records.range(range.clone()).cloned().collect()).await {
                Ok(summary) => {
                    if let Some(rejection) = summary.rejected.first() {
                        tracing::warn!(error = rejection.error, "the server rejected a record");
                    }
                    for warning in &summary.warnings {
                        tracing::warn!(
                            warning = warning.message,
                            count = warning.count,
                            "the server kept part of a call"
                        );
                    }
                    self.queue.count_acknowledgement(count as u64, summary.count_rejections());
                    records.drain(range);
                    // One large record must not make every later request small.
                    max_count = count * 2;
                }
                Err(RemoteError::TooLarge) if count > 1 => max_count = count / 2,
                Err(RemoteError::TooLarge) if records[start].has_bodies() => {
                    records[start] = self.queue.schedule_backup(block_in_place(|| records[start].to_usage_only()));
                    self.queue.count_reduction("the server answered 413 to one call");
                }
                Err(RemoteError::TooLarge) => start += 1,
                Err(error) => return Err(error),
            }
        }
        if records.is_empty() { Ok(()) } else { Err(RemoteError::TooLarge) }
    }

    async fn post_records(&self, records: Vec<Arc<Record>>) -> Result<Summary, RemoteError> {
        let encode_log = move || {
            let lines: Vec<_> = records.iter().map(|record| record.to_json_line()).collect();
            RemoteClient::compress_log(&lines.concat())
        };
        let body = spawn_blocking(encode_log).await.expect("encoding does not panic");
        self.remote.post_log(body, &Params::default()).await
    }
}
