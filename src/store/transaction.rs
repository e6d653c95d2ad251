//! The store and its transactions. The other files of this module add queries to them.

use std::sync::{Arc, RwLock};

use foldhash::HashMap;

use super::{
    connection::{Database, Transaction},
    error::{Error, Result},
    location::DatabaseLocation,
    pool_set::ReaderKind,
    sql::sql,
};
use crate::domain::{Digest, Rate};

/// Rates by id. An id is the hash of its rate, so an entry is never stale. It does not imply that the row exists.
pub(super) type RateCache = Arc<RwLock<HashMap<Digest, Arc<Rate>>>>;

#[derive(Clone)]
pub struct Store {
    database: Arc<Database>,
    rate_cache: RateCache,
    /// `None` unless the store was opened for ingest with a config.
    pub price_source: Option<PriceSource>,
}

/// Where the prices of this process came from.
#[derive(Clone)]
pub struct PriceSource {
    /// The absolute path of its config file.
    pub path: Option<String>,
    /// Its own prices, as TOML.
    pub price_tables: Option<String>,
    /// It has list prices, and no `--config` asked for them.
    pub is_default: bool,
    /// The digest in `price_config` when the prices were loaded.
    pub stored_digest: Option<i64>,
}

/// A consistent snapshot of the database.
pub struct ReadTransaction {
    pub(super) inner: Transaction,
    pub(super) rate_cache: RateCache,
}

/// The only writer, across all processes, until it commits or is dropped. It can also read.
pub struct WriteTransaction {
    read: ReadTransaction,
    next_id: i64,
    /// The digest in `price_config` when the transaction began.
    pub price_digest: Option<i64>,
}

impl Store {
    /// Connects to a SQLite file, which is created if missing, or to a `postgres://` URL.
    /// `jobs::open_store` calls this and then completes the data migration.
    pub(crate) async fn connect(database: &str) -> Result<Store> {
        let database = Database::connect(&DatabaseLocation::parse(database)?).await?;
        Ok(Store { database: Arc::new(database), rate_cache: RateCache::default(), price_source: None })
    }

    /// It has one connection, so readers and writers wait for each other.
    pub(crate) async fn connect_in_memory() -> Result<Store> {
        Ok(Store {
            database: Arc::new(Database::connect_in_memory().await?),
            rate_cache: RateCache::default(),
            price_source: None,
        })
    }

    /// For authentication, health checks and jobs.
    pub async fn begin_read(&self) -> Result<ReadTransaction> {
        let inner = self.database.begin_read(ReaderKind::Internal).await?;
        Ok(ReadTransaction { inner, rate_cache: self.rate_cache.clone() })
    }

    /// For pages and reports. It never takes a connection that [`Store::begin_read`] needs.
    pub async fn begin_query(&self) -> Result<ReadTransaction> {
        let inner = self.database.begin_read(ReaderKind::Query).await?;
        Ok(ReadTransaction { inner, rate_cache: self.rate_cache.clone() })
    }

    pub async fn begin_write(&self) -> Result<WriteTransaction> {
        let mut read =
            ReadTransaction { inner: self.database.begin_write().await?, rate_cache: self.rate_cache.clone() };
        let query = sql!("SELECT next_id, (SELECT digest FROM price_config) FROM state");
        let (next_id, price_digest) = read.inner.fetch_all(query).await?.pop().ok_or_else(build_empty_state_error)?;
        Ok(WriteTransaction { read, next_id, price_digest })
    }

    /// Fails if PostgreSQL has refused a write as read-only, and still does.
    pub async fn require_writable(&self) -> Result<()> {
        self.database.require_writable().await
    }

    /// Moves SQLite's write-ahead log into the database file, if that needs no waiting.
    pub async fn checkpoint_wal(&self) -> Result<()> {
        self.database.checkpoint_wal().await
    }

    /// Removes what the engine retains of deleted rows. On SQLite, writers wait while the file is rewritten.
    pub async fn purge_deleted_rows(&self) -> Result<()> {
        self.database.purge_deleted_rows().await
    }

    /// Returns the free space of a SQLite file to the file system, if that is quick.
    pub async fn vacuum_if_small(&self) -> Result<()> {
        self.database.vacuum_if_small().await
    }

    /// Writes a consistent copy of a live SQLite database to the empty file at `path`.
    pub async fn write_backup(&self, path: &str) -> Result<()> {
        self.database.write_backup(path).await
    }

    pub async fn close(&self) {
        self.database.close().await;
    }
}

impl ReadTransaction {
    /// Calls and queue entries that are stored after this snapshot have at least this id.
    pub async fn get_next_id(&mut self) -> Result<i64> {
        let next_id = self.inner.fetch_integer(sql!("SELECT next_id FROM state")).await?;
        next_id.ok_or_else(build_empty_state_error)
    }

    pub async fn get_ledger_id(&mut self) -> Result<i64> {
        self.inner.fetch_integer(sql!("SELECT ledger_id FROM state")).await?.ok_or_else(build_empty_state_error)
    }
}

fn build_empty_state_error() -> Error {
    Error::Unavailable("the table `state` is empty, as during a restore".into())
}

impl WriteTransaction {
    pub(super) fn allocate_id(&mut self) -> i64 {
        self.next_id += 1;
        self.next_id - 1
    }

    pub async fn commit(mut self) -> Result<()> {
        let update = sql!("UPDATE state SET next_id = ?", self.next_id);
        self.inner.execute(update).await?;
        self.read.inner.commit().await
    }

    /// Commits without updating `state`, for a transaction that has replaced that table.
    pub(super) async fn commit_schema_change(self) -> Result<()> {
        self.read.inner.commit().await
    }
}

impl std::ops::Deref for WriteTransaction {
    type Target = ReadTransaction;

    fn deref(&self) -> &ReadTransaction {
        &self.read
    }
}

impl std::ops::DerefMut for WriteTransaction {
    fn deref_mut(&mut self) -> &mut ReadTransaction {
        &mut self.read
    }
}
