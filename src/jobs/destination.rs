use std::{io, sync::Arc};

use futures_util::future::BoxFuture;

use super::{ingest_options::IngestOptions, summary::Summary};
use crate::{recorder::Batch, store};

#[derive(Debug, thiserror::Error)]
pub enum IngestError {
    /// The summary is of the records before the failure, which were stored.
    #[error("{0}")]
    Input(io::Error, Box<Summary>),
    #[error("{0}")]
    Store(Arc<store::Error>),
    /// Of a destination other than the store.
    #[error("{0}")]
    Upload(anyhow::Error),
    #[error("ingest has stopped")]
    Stopped,
}

/// Where ingest puts its batches: a database, or a server.
pub trait Destination: Send + Sync {
    /// Returns when the batch is on disk.
    fn write_batch<'a>(
        &'a self,
        batch: Batch,
        options: &'a IngestOptions,
    ) -> BoxFuture<'a, Result<Summary, IngestError>>;
}
