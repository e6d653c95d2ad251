//! Sends batches to a server as reduced records.

use std::{io, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{sync::Semaphore, task::spawn_blocking};

use crate::{
    client::remote::{RemoteClient, RemoteError},
    domain::{LogFormat, ResponseMetadata},
    jobs::{Destination, IngestError, IngestOptions, Summary, Warning},
    pricing::{PriceCatalog, Pricer},
    query::Params,
    recorder::{Batch, deduplicate::Deduplicator, reduced::encode_batch},
};

const MAX_CONCURRENT_REQUESTS: usize = 4;

pub struct Uploader {
    remote: RemoteClient,
    request_permits: Semaphore,
    /// The built-in prices, by which copies of a call are compared. The server has its own.
    catalog: Arc<PriceCatalog>,
}

impl Destination for Uploader {
    fn write_batch<'a>(
        &'a self,
        batch: Batch,
        options: &'a IngestOptions,
    ) -> BoxFuture<'a, Result<Summary, IngestError>> {
        self.upload_batch(batch, options).boxed()
    }
}

/// Posts an empty record, which also shows whether the server reads this release's reduced records.
pub async fn fetch_ledger_id(remote: &RemoteClient) -> Result<Option<u64>, RemoteError> {
    let body = RemoteClient::compress_log(&encode_batch(&Batch::default()));
    let summary = remote.post_log_with_retries(body, &Params::default().with("with_ledger_id", "true")).await?;
    if !summary.rejected.is_empty() {
        return Err(RemoteError::Refused("it runs another release of Tollbook; use the same one here".into()));
    }
    Ok(summary.ledger_id.and_then(|id| u64::from_str_radix(&id, 16).ok()))
}

/// Returns false if the batch has nothing but usage.
fn remove_fingerprints(batch: &mut Batch) -> bool {
    let mut has_removed = !batch.transcript_inputs.is_empty();
    batch.transcript_inputs.clear();
    for call in &mut batch.calls {
        has_removed |= call.prompt.take().is_some() || !call.response.blocks.is_empty();
        call.response =
            ResponseMetadata { blocks: Vec::new(), summaries: Vec::new(), has_content: false, ..call.response.clone() };
    }
    batch.remove_unreferenced_prompt_data();
    has_removed
}

impl Uploader {
    pub fn new(remote: RemoteClient) -> Uploader {
        Uploader { remote, request_permits: Semaphore::new(MAX_CONCURRENT_REQUESTS), catalog: Arc::default() }
    }

    /// A request that is answered with 413 is halved, down to one call's usage.
    async fn upload_batch(&self, mut batch: Batch, options: &IngestOptions) -> Result<Summary, IngestError> {
        let _permit = self.request_permits.acquire().await.map_err(|_| IngestError::Stopped)?;
        let mut total = self.merge_copies(&mut batch);
        let skip_deleted = options.skip_deleted || options.is_relabel_only;
        let params = Params::default().with("skip_deleted", skip_deleted.to_string());
        let mut parts = vec![batch];
        while let Some(part) = parts.pop() {
            let encoding = spawn_blocking(move || (RemoteClient::compress_log(&encode_batch(&part)), part));
            let (body, mut part) = encoding.await.map_err(|_| IngestError::Stopped)?;
            match self.remote.post_log_with_retries(body, &params).await {
                // The calls were valid here, so the cause is the server's. The next import sends the file again.
                Ok(summary) if !summary.rejected.is_empty() => {
                    let error = io::Error::other(format!("the server rejected a call: {}", summary.rejected[0].error));
                    return Err(IngestError::Input(error, Box::new(total)));
                }
                Ok(summary) => total.add_summary(summary),
                Err(RemoteError::TooLarge) if let Some(second_half) = part.split_off_half() => {
                    for mut half in [second_half, part] {
                        half.remove_unreferenced_prompt_data();
                        parts.push(half);
                    }
                }
                Err(RemoteError::TooLarge) if remove_fingerprints(&mut part) => {
                    let message = "the server or a gateway answered 413, so only the usage was sent".into();
                    total.add_warning(Warning { line: part.lines.first().copied().unwrap_or(1), message, count: 1 });
                    parts.push(part);
                }
                Err(error) => return Err(IngestError::Upload(error.into())),
            }
        }
        Ok(total)
    }

    /// A transcript has several lines for each call, which are sent as one.
    fn merge_copies(&self, batch: &mut Batch) -> Summary {
        let mut summary = Summary::default();
        let mut pricer = Pricer::new(self.catalog.clone());
        let mut deduplicator = Deduplicator::new(Vec::new(), &mut pricer);
        let calls = std::mem::take(&mut batch.calls);
        let lines = std::mem::take(&mut batch.lines);
        for (call, line) in calls.into_iter().zip(lines) {
            if call.format != LogFormat::Transcript {
                batch.calls.push(call);
                batch.lines.push(line);
            } else if !deduplicator.add_call(call) {
                summary.repeated_lines += 1;
            }
        }
        batch.calls.extend(deduplicator.finish().added.into_iter().map(|record| record.call));
        batch.lines.resize(batch.calls.len(), 1);
        summary
    }
}
