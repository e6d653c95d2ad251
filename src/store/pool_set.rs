//! The connection pools of one database. Each use has its own, so that none can exhaust another's.

use std::time::Duration;

use sqlx::{Database, Pool};

/// One each for analysis, alerts and a deletion, which leaves one for authentication and health checks.
pub const INTERNAL_READER_CONNECTIONS: u32 = 4;
/// One for each concurrent request that `web/workload.rs` allows, and one for alerts.
pub const QUERY_READER_CONNECTIONS: u32 = 10;
pub const STATEMENT_CACHE_CAPACITY: usize = 300;
/// How long a write waits for another writer.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum ReaderKind {
    /// For authentication, health checks and jobs.
    Internal,
    /// For pages and reports, whose number and duration the caller chooses.
    Query,
}

pub struct PoolSet<Engine: Database> {
    pub writers: Pool<Engine>,
    pub internal_readers: Pool<Engine>,
    pub query_readers: Pool<Engine>,
}

impl<Engine: Database> PoolSet<Engine> {
    pub fn get_readers(&self, kind: ReaderKind) -> &Pool<Engine> {
        match kind {
            ReaderKind::Internal => &self.internal_readers,
            ReaderKind::Query => &self.query_readers,
        }
    }

    /// The writers close last: SQLite's last connection removes the write-ahead log, which a read-only one cannot.
    pub async fn close(&self) {
        self.query_readers.close().await;
        self.internal_readers.close().await;
        self.writers.close().await;
    }
}
