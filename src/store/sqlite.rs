//! Opens and maintains a SQLite file.

use std::{
    fs::{File, TryLockError},
    io,
    path::Path,
    sync::Once,
    time::{Duration, Instant},
};

use backon::{ConstantBuilder, Retryable};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Row, Sqlite, SqlitePool, Transaction,
    sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteRow, SqliteSynchronous},
};

use super::{
    error::{Error, Result},
    pool_set::{
        INTERNAL_READER_CONNECTIONS, LOCK_TIMEOUT, PoolSet, QUERY_READER_CONNECTIONS, ReaderKind,
        STATEMENT_CACHE_CAPACITY,
    },
    schema::{SQLITE_DIALECT, build_migrator},
};

/// `VACUUM` on a larger file would block ingest for more than a few seconds.
const MAX_OPTIONAL_VACUUM_BYTES: i64 = 256 << 20;
/// A checkpoint blocks writers while it waits for readers. It waits this long, and then pauses as long.
const CHECKPOINT_ATTEMPT_TIMEOUT: Duration = Duration::from_millis(500);

pub struct SqliteDatabase {
    pub pools: PoolSet<Sqlite>,
    /// Of the file that was opened. `None` in memory.
    inode: Option<u64>,
}

impl SqliteDatabase {
    /// Creates the file if it is missing, and applies the SQL migrations.
    pub async fn open(path: &Path) -> Result<SqliteDatabase> {
        // SQLite would parse a relative path that starts with `file:` as a URL.
        let path = std::path::absolute(path).map_err(sqlx::Error::Io)?;
        // Closing a descriptor of an existing file would release this process's locks on it.
        if !path.exists() {
            create_private_file(&path).map_err(|error| Error::Unsupported(error.to_string()))?;
        }
        disable_sqlite_memory_statistics();
        let options = SqliteConnectOptions::new()
            .filename(&path)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(LOCK_TIMEOUT)
            .statement_cache_capacity(STATEMENT_CACHE_CAPACITY)
            .row_buffer_size(512)
            .disable_statement_logging();
        // A long write-ahead log spreads each checkpoint's random writes over many commits.
        let writer_options = options
            .clone()
            .pragma("cache_size", "-49152")
            .pragma("wal_autocheckpoint", "8192")
            .pragma("temp_store", "memory");
        let pool_options = SqlitePoolOptions::new().acquire_timeout(LOCK_TIMEOUT).test_before_acquire(false);
        let writers = pool_options.clone().max_connections(1).connect_with(writer_options).await?;
        migrate_sqlite(&writers).await?;
        let build_readers =
            |count| pool_options.clone().max_connections(count).connect_lazy_with(options.clone().read_only(true));
        let pools = PoolSet {
            writers,
            internal_readers: build_readers(INTERNAL_READER_CONNECTIONS),
            query_readers: build_readers(QUERY_READER_CONNECTIONS),
        };
        Ok(SqliteDatabase { pools, inode: get_inode(&path) })
    }

    pub async fn open_in_memory() -> Result<SqliteDatabase> {
        disable_sqlite_memory_statistics();
        let options = SqliteConnectOptions::new()
            .in_memory(true)
            .statement_cache_capacity(STATEMENT_CACHE_CAPACITY)
            .disable_statement_logging();
        let pool = SqlitePoolOptions::new()
            .max_connections(1)
            .acquire_timeout(LOCK_TIMEOUT)
            .idle_timeout(None)
            .max_lifetime(None)
            .connect_with(options)
            .await?;
        migrate_sqlite(&pool).await?;
        let pools = PoolSet { writers: pool.clone(), internal_readers: pool.clone(), query_readers: pool };
        Ok(SqliteDatabase { pools, inode: None })
    }

    pub async fn begin_read(&self, kind: ReaderKind) -> Result<Transaction<'static, Sqlite>> {
        self.require_same_file()?;
        Ok(self.pools.get_readers(kind).begin().await?)
    }

    pub async fn begin_write(&self) -> Result<Transaction<'static, Sqlite>> {
        self.require_same_file()?;
        let _lock = acquire_writer_lock(&self.pools.writers).await;
        Ok(self.pools.writers.begin_with("BEGIN IMMEDIATE").await?)
    }

    /// SQLite would go on committing to a file that no longer has a name.
    fn require_same_file(&self) -> Result<()> {
        if self.inode.is_some() && self.inode != get_inode(self.pools.writers.connect_options().get_filename()) {
            return Err(Error::Unavailable("the database file was replaced or removed; restart Tollbook".into()));
        }
        Ok(())
    }

    /// Moves the write-ahead log into the file, and empties it. False if it is still in use after `timeout`.
    pub async fn checkpoint_wal(&self, timeout: Duration) -> Result<bool> {
        let script = format!(
            "PRAGMA busy_timeout = {}; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA busy_timeout = {}",
            timeout.as_millis(),
            LOCK_TIMEOUT.as_millis()
        );
        let rows = self.run_script(script).await?;
        Ok(rows.iter().any(|row| matches!(row.try_get("busy"), Ok(false))))
    }

    pub async fn vacuum_if_small(&self) -> Result<()> {
        let size_query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        let size: i64 = sqlx::query_scalar(size_query).fetch_one(&self.pools.writers).await?;
        if size <= MAX_OPTIONAL_VACUUM_BYTES { self.vacuum().await } else { Ok(()) }
    }

    /// Deleted rows stay in free space and in the write-ahead log. `secure_delete` would overwrite only some of
    /// them, and would make `DROP TABLE` journal every page in memory.
    pub async fn purge_deleted_rows(&self) -> Result<()> {
        self.vacuum().await?;
        let started_at = Instant::now();
        while !self.checkpoint_wal(CHECKPOINT_ATTEMPT_TIMEOUT).await? {
            if started_at.elapsed() > LOCK_TIMEOUT {
                return Err(Error::Unavailable(
                    "the calls are deleted, but a long read keeps their old pages in the file; \
                     run the deletion again when it has ended"
                        .into(),
                ));
            }
            tokio::time::sleep(CHECKPOINT_ATTEMPT_TIMEOUT).await;
        }
        Ok(())
    }

    /// The temporary copy is as large as the database, so it goes to a file.
    async fn vacuum(&self) -> Result<()> {
        let _lock = acquire_writer_lock(&self.pools.writers).await;
        self.run_script("PRAGMA temp_store = file; VACUUM; PRAGMA temp_store = memory".into()).await.map(drop)
    }

    /// Runs statements that change a setting of the writer and restore it. An error discards the connection.
    async fn run_script(&self, script: String) -> Result<Vec<SqliteRow>> {
        let mut connection = self.pools.writers.acquire().await?;
        let result = sqlx::raw_sql(AssertSqlSafe(script)).fetch_all(&mut *connection).await;
        if result.is_err() {
            connection.close_on_drop();
        }
        Ok(result?)
    }

    pub async fn write_backup(&self, path: &str) -> Result<()> {
        sqlx::query("VACUUM INTO ?").bind(path).execute(&self.pools.query_readers).await?;
        Ok(())
    }
}

/// SQLite gives the `-wal`, `-shm` and `-journal` files the mode of this one.
fn create_private_file(path: &Path) -> io::Result<()> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true).open(path).map(drop)
}

/// Applies to the `-wal` and `-shm` files too, which are beside the target of a symbolic link.
#[cfg(unix)]
fn remove_access_of_others(database_path: &Path) -> io::Result<()> {
    use std::{fs, os::unix::fs::PermissionsExt};
    const OWNER_AND_GROUP_BITS: u32 = 0o770;

    for suffix in ["", "-wal", "-shm"] {
        let mut path = database_path.canonicalize()?.into_os_string();
        path.push(suffix);
        let Ok(metadata) = fs::metadata(&path) else { continue };
        fs::set_permissions(&path, fs::Permissions::from_mode(metadata.permissions().mode() & OWNER_AND_GROUP_BITS))?;
    }
    Ok(())
}

#[cfg(unix)]
fn get_inode(path: &Path) -> Option<u64> {
    path.metadata().ok().as_ref().map(std::os::unix::fs::MetadataExt::ino)
}

/// Windows does not let an open database be replaced.
#[cfg(not(unix))]
fn get_inode(_: &Path) -> Option<u64> {
    None
}

/// SQLite counts its memory under a global mutex, and sqlx allocates once for each value that it reads.
fn disable_sqlite_memory_statistics() {
    static ONCE: Once = Once::new();
    // SAFETY: this runs before this process's first connection. After one, the call would only return an error.
    ONCE.call_once(|| _ = unsafe { libsqlite3_sys::sqlite3_config(libsqlite3_sys::SQLITE_CONFIG_MEMSTATUS, 0) });
}

/// SQLite polls for its write lock, so a busy server would starve other processes. The holder of this
/// file lock writes next. The file is the write-ahead log, which SQLite itself never locks.
async fn acquire_writer_lock(writer: &SqlitePool) -> Option<File> {
    // On Windows, a file lock would block writes to the log.
    if !cfg!(unix) {
        return None;
    }
    let mut path = writer.connect_options().get_filename().as_os_str().to_owned();
    path.push("-wal");
    let file = File::open(path).ok()?;
    let started_at = Instant::now();
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && started_at.elapsed() < LOCK_TIMEOUT {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Some(file)
}

async fn migrate_sqlite(writer: &SqlitePool) -> Result<()> {
    let tables: Vec<String> =
        sqlx::query_scalar("SELECT name FROM sqlite_schema WHERE type = 'table'").fetch_all(writer).await?;
    if !tables.is_empty() && !tables.iter().any(|table| table == "_sqlx_migrations") {
        return Err(Error::Unsupported("the file is another program's database".into()));
    }
    #[cfg(unix)]
    if !tables.is_empty() {
        let version: Option<i64> =
            sqlx::query_scalar("SELECT max(version) FROM _sqlx_migrations").fetch_one(writer).await?;
        // Format 1 created its files with the default mode.
        if version == Some(1)
            && let Err(error) = remove_access_of_others(writer.connect_options().get_filename())
        {
            tracing::warn!(%error, "cannot remove other users' access to the database files; run `chmod o=` on them");
        }
    }
    // sqlx takes no lock on SQLite, and two processes can open a new file at once.
    let lock = acquire_writer_lock(writer).await;
    let mut transaction = writer.begin_with("BEGIN IMMEDIATE").await?;
    drop(lock);
    build_migrator(&SQLITE_DIALECT).run(&mut *transaction).await?;
    transaction.commit().await?;
    // Changing the journal mode ignores the busy timeout.
    let backoff = ConstantBuilder::new().with_delay(Duration::from_millis(20)).with_max_times(100);
    (|| sqlx::query("PRAGMA journal_mode = WAL").execute(writer)).retry(backoff).await?;
    Ok(())
}
