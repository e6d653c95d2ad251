//! The database, on SQLite or PostgreSQL. All SQL is here, and each query is written once.

mod access;
mod alerts;
mod bookmarks;
mod calls;
mod changes;
mod conversations;
mod engine;
mod maintenance;
mod prompts;
mod rollup_deltas;
mod rollups;
mod sql;
mod work;

use std::sync::{Arc, RwLock};

use foldhash::HashMap;

use crate::domain::{Digest, Rate};
pub use access::{AccessKey, Role};
pub use alerts::DueAlert;
pub use calls::{Selection, Stored, label_mask};
pub use changes::Changes;
pub use conversations::{Conversation, ConversationOrder, ConversationSelection, ConversationTotals};
use engine::{Pools, Transaction};
pub use rollups::{Rollup, Rollups, Span};
use sql::sql;
pub use work::Work;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database failed: {0}")]
    Database(#[from] sqlx::Error),
    #[error("the database holds a row that cannot be read: {0}")]
    Damaged(String),
    #[error("{0}")]
    Refused(String),
}

pub type Result<T> = std::result::Result<T, Error>;

type DecodeError = postcard::DeserializerError<postcard::UnexpectedEnd, std::convert::Infallible>;
impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Error {
        Error::Damaged(error.to_string())
    }
}

pub type Rates = HashMap<Digest, Arc<Rate>>;

#[derive(Clone)]
pub struct Store {
    pools: Pools,
    /// Every committed rate, as of the latest transaction.
    rates: Arc<RwLock<Arc<Rates>>>,
}

/// One consistent view of the database.
pub struct Read {
    transaction: Transaction,
    pub rates: Arc<Rates>,
}

/// The only writer, across all processes, until it commits or is dropped.
pub struct Write {
    read: Read,
    next_id: i64,
    added_rates: i64,
}

impl Store {
    /// Opens a SQLite file, which is made if missing, or a `postgres://` URL, and brings its schema up to date.
    pub async fn open(database: &str) -> Result<Store> {
        Ok(Store { pools: Pools::open(database).await?, rates: Arc::default() })
    }

    /// Gone with the process. It has one connection, so a reader and a writer wait for each other.
    pub async fn in_memory() -> Result<Store> {
        Ok(Store { pools: Pools::in_memory().await?, rates: Arc::default() })
    }

    pub async fn read(&self) -> Result<Read> {
        Ok(self.begin(self.pools.begin_read().await?).await?.0)
    }

    pub async fn write(&self) -> Result<Write> {
        let (read, next_id) = self.begin(self.pools.begin_write().await?).await?;
        Ok(Write { read, next_id, added_rates: 0 })
    }

    async fn begin(&self, mut transaction: Transaction) -> Result<(Read, i64)> {
        let state =
            transaction.all(sql!("SELECT next_id, rates FROM state"), |row| Ok((row.int(0)?, row.int(1)?))).await?;
        let (next_id, rate_count) = *state.first().ok_or_else(|| Error::Damaged("`state` is empty".into()))?;
        let mut rates = self.rates.read().expect("never poisoned").clone();
        if (rates.len() as i64) < rate_count {
            let unpack = |row: &engine::Row| {
                let id = row.digest(0)?;
                Ok((id, Arc::new(Rate { id, ..row.unpack(1)? })))
            };
            rates = Arc::new(transaction.all(sql!("SELECT id, body FROM rates"), unpack).await?.into_iter().collect());
            *self.rates.write().expect("never poisoned") = rates.clone();
        }
        Ok((Read { transaction, rates }, next_id))
    }

    /// Folds SQLite's log back into its file, if that can be done without waiting.
    pub async fn tidy(&self) -> Result<()> {
        self.pools.tidy().await
    }

    /// SQLite overwrites deleted rows, but not the copies that moving them left in a page's free space.
    pub async fn rewrite_if_small(&self) -> Result<()> {
        self.pools.rewrite_if_small().await
    }

    pub async fn close(&self) {
        self.pools.close().await;
    }
}

fn find_rate(rates: &Rates, id: Digest) -> Result<&Arc<Rate>> {
    rates.get(&id).ok_or_else(|| Error::Damaged(format!("rate {:x} is missing", id.0)))
}

impl Write {
    fn new_id(&mut self) -> i64 {
        self.next_id += 1;
        self.next_id - 1
    }

    pub async fn commit(mut self) -> Result<()> {
        let update = sql!("UPDATE state SET next_id = ?, rates = rates + ?", self.next_id, self.added_rates);
        self.transaction.execute(update).await?;
        self.read.transaction.commit().await
    }
}

impl std::ops::Deref for Write {
    type Target = Read;

    fn deref(&self) -> &Read {
        &self.read
    }
}

impl std::ops::DerefMut for Write {
    fn deref_mut(&mut self) -> &mut Read {
        &mut self.read
    }
}
