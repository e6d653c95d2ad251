//! Opens a store, and completes its migration from an earlier format.

use std::time::Duration;

use tokio::time::Instant;

use super::analyze::analyze_pending_calls;
use crate::store::{MigrationStage, Result, Store};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// Opens a SQLite file, which is created if missing, or a `postgres://` URL.
pub async fn open_store(database: &str) -> Result<Store> {
    complete_migration(Store::connect(database).await?).await
}

/// The store exists only in this process.
pub async fn open_in_memory_store() -> Result<Store> {
    complete_migration(Store::connect_in_memory().await?).await
}

/// Each step is a transaction, so an interrupted migration resumes at the next open.
async fn complete_migration(store: Store) -> Result<Store> {
    let mut last_logged: Option<(MigrationStage, Instant)> = None;
    while let Some(progress) = store.get_migration_progress().await? {
        let is_log_due =
            last_logged.is_none_or(|(stage, at)| stage != progress.stage || at.elapsed() >= PROGRESS_INTERVAL);
        if is_log_due && progress.has_calls {
            tracing::info!("migrating the database to format 2: {progress}");
            last_logged = Some((progress.stage, Instant::now()));
        }
        if progress.stage == MigrationStage::Analysis {
            tokio::select! {
                result = analyze_pending_calls(&store) => result?,
                result = log_pending_calls(&store) => result?,
            }
        }
        store.run_migration_step(progress.stage).await?;
    }
    if last_logged.is_some() {
        store.vacuum_if_small().await?;
        store.checkpoint_wal().await?;
        tracing::info!("the database migration is complete");
    }
    Ok(store)
}

/// Returns only with an error.
async fn log_pending_calls(store: &Store) -> Result<()> {
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let pending_count = store.begin_read().await?.count_pending_calls().await?;
        tracing::info!("migrating the database to format 2: {pending_count} calls are left to analyze");
    }
}
