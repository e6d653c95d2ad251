//! Where an import keeps its bookmarks: in the database, or in a file for a server.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::output::print_message;
use crate::{
    client::{
        import::{Importer, SentFiles, fetch_ledger_id},
        remote::RemoteClient,
    },
    domain::Digest,
    jobs,
    store::{Bookmark, Store},
    system::find_state_directory,
};

/// How often `--watch` checks whether the server still has the same database.
const LEDGER_CHECK_INTERVAL: Duration = Duration::from_secs(60);

pub enum ImportTarget {
    Database(Store),
    Server(ServerTarget),
}

pub struct ServerTarget {
    remote: RemoteClient,
    /// Whether the first pass skips what earlier imports have sent.
    uses_bookmarks: bool,
    ledger: Option<CheckedLedger>,
}

struct CheckedLedger {
    id: u64,
    checked_at: Instant,
}

impl ServerTarget {
    pub fn new(remote: RemoteClient, uses_bookmarks: bool) -> ServerTarget {
        ServerTarget { remote, uses_bookmarks, ledger: None }
    }

    fn get_sent_files(&self) -> Option<SentFiles> {
        Some(SentFiles::new(&find_state_directory()?, self.ledger.as_ref()?.id))
    }

    /// Gives `importer` the bookmarks of the server's current database.
    async fn update_bookmarks(&mut self, importer: &mut Importer) -> Result<()> {
        if self.ledger.as_ref().is_some_and(|ledger| ledger.checked_at.elapsed() < LEDGER_CHECK_INTERVAL) {
            return Ok(());
        }
        let url_id = Digest::from_bytes(self.remote.get_ingest_url().as_str()).0;
        let previous_id = self.ledger.as_ref().map(|ledger| ledger.id);
        let id = fetch_ledger_id(&self.remote).await?.or(previous_id).unwrap_or(url_id);
        self.ledger = Some(CheckedLedger { id, checked_at: Instant::now() });
        if previous_id != Some(id) {
            let sent_files = self.get_sent_files().filter(|_| self.uses_bookmarks);
            importer.bookmarks = sent_files.map_or_default(|files| files.load_bookmarks()).into_iter().collect();
        }
        Ok(())
    }
}

impl ImportTarget {
    /// Runs before each pass over the files.
    pub async fn prepare_pass(&mut self, importer: &mut Importer) -> Result<()> {
        match self {
            ImportTarget::Database(_) => Ok(()),
            ImportTarget::Server(server) => server.update_bookmarks(importer).await,
        }
    }

    /// Saves the changed `bookmarks`, and analyzes a database's new calls.
    pub async fn finish_pass(&self, bookmarks: Vec<Bookmark>) -> Result<()> {
        match self {
            ImportTarget::Database(store) => {
                if !bookmarks.is_empty() {
                    let mut write = store.begin_write().await?;
                    write.save_bookmarks(bookmarks).await?;
                    write.commit().await?;
                }
                jobs::analyze_pending_calls(store).await?;
            }
            ImportTarget::Server(server) => {
                if let Some(sent_files) = server.get_sent_files().filter(|_| !bookmarks.is_empty())
                    && let Err(error) = sent_files.save_bookmarks(bookmarks)
                {
                    print_message(format!("warning: {error:#}; the next import sends these files again"));
                }
            }
        }
        Ok(())
    }
}
