//! Connects to PostgreSQL, and begins transactions.

use std::{
    io,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use sqlx::{
    ConnectOptions, Connection, PgConnection, PgPool, Postgres,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::time::timeout;

use super::{backend::RESPONSE_TIMEOUT, options::parse_url, session::PostgresSession};
use crate::store::{
    error::{Error, Result},
    pool_set::{
        INTERNAL_READER_CONNECTIONS, LOCK_TIMEOUT, PoolSet, QUERY_READER_CONNECTIONS, ReaderKind,
        STATEMENT_CACHE_CAPACITY,
    },
    schema::{POSTGRES_DIALECT, build_migrator},
};

const WRITER_CONNECTIONS: u32 = 3;
/// Long enough for a serverless database to resume.
const FIRST_CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// Shorter than the pool's timeout, so that a new connection can replace a silent one.
const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// `SQL_ASCII` stores any bytes unchanged.
const SUPPORTED_ENCODINGS: [&str; 2] = ["UTF8", "SQL_ASCII"];
/// These are statements, because PgBouncer refuses them as startup parameters. Compiling a query takes longer
/// than any query here runs. The TCP settings end the session of a host that has disappeared.
const SESSION_SETTINGS: &str = "SET jit = off; SET synchronous_commit = on; \
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3";
/// An abandoned write transaction must release the lock before other writers reach `LOCK_TIMEOUT`.
const WRITER_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const READ_ONLY_SQLSTATE: &str = "25006";
/// The tables from which a deletion removes rows.
const PURGED_TABLES: &str = "texts, segments, transcript_inputs, tags, calls, iterations, call_errors, boundaries, \
    identities, analyses, call_codes, prefix_uses, analysis_queue, analysis_rounds, conversations, \
    conversation_rollups, spend_rollups, cache_rollups, finding_rollups, compaction_rollups, alerts";

pub struct PostgresDatabase {
    pub pools: PoolSet<Postgres>,
    /// The last attempt to write was refused, because its session was read-only.
    is_read_only: AtomicBool,
}

impl PostgresDatabase {
    /// Applies the SQL migrations.
    pub async fn connect(url: &str) -> Result<PostgresDatabase> {
        // PgBouncer refuses `extra_float_digits`, which has no effect on the binary protocol.
        let options = parse_url(url)?
            .extra_float_digits(None)
            .statement_cache_capacity(STATEMENT_CACHE_CAPACITY)
            .disable_statement_logging();
        let mut connection = open_first_connection(&options).await?;
        require_supported_encoding(&mut connection).await?;
        build_migrator(&POSTGRES_DIALECT).run(&mut connection).await?;
        connection.close().await?;
        let pools = PoolSet {
            writers: build_pool(&options, WRITER_CONNECTIONS),
            internal_readers: build_pool(&options, INTERNAL_READER_CONNECTIONS),
            query_readers: build_pool(&options, QUERY_READER_CONNECTIONS),
        };
        Ok(PostgresDatabase { pools, is_read_only: AtomicBool::new(false) })
    }

    pub async fn begin_read(&self, kind: ReaderKind) -> Result<PostgresSession> {
        PostgresSession::open(self.pools.get_readers(kind), "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await
    }

    pub async fn begin_write(&self) -> Result<PostgresSession> {
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = {}",
            WRITER_IDLE_TIMEOUT.as_millis()
        );
        let session = PostgresSession::open(&self.pools.writers, &begin).await?;
        let lock = format!(
            "SET LOCAL lock_timeout = {}; SELECT 1 FROM state FOR UPDATE; SET LOCAL lock_timeout TO DEFAULT",
            LOCK_TIMEOUT.as_millis()
        );
        self.execute_first_write(session, lock).await
    }

    /// Fails while PostgreSQL still refuses writes, once it has refused one. It does not wait for the write lock.
    pub async fn require_writable(&self) -> Result<()> {
        if self.is_read_only.load(Ordering::Relaxed) {
            let session = PostgresSession::open(&self.pools.writers, "").await?;
            self.execute_first_write(session, "SELECT 1 FROM state WHERE false FOR UPDATE".into()).await?;
        }
        Ok(())
    }

    /// A read-only session is closed: it would keep that setting, or its standby server, after a failover has ended.
    async fn execute_first_write(&self, mut session: PostgresSession, script: String) -> Result<PostgresSession> {
        let result = session.execute_script(script).await;
        let is_read_only = result.as_ref().is_err_and(is_read_only_error);
        self.is_read_only.store(is_read_only, Ordering::Relaxed);
        if is_read_only {
            session.discard_connection();
            return Err(Error::Unavailable(
                "the database is read-only, as during a failover; retry the request".into(),
            ));
        }
        result.map(|()| session)
    }

    /// Removes dead rows, and samples the planner's statistics again, as they contain labels.
    pub async fn purge_deleted_rows(&self) -> Result<()> {
        // `VACUUM` cannot run in a transaction.
        let mut session = PostgresSession::open(&self.pools.writers, "").await?;
        session.execute_script(format!("VACUUM (ANALYZE) {PURGED_TABLES}")).await
    }
}

fn is_read_only_error(error: &Error) -> bool {
    matches!(error, Error::Database(sqlx::Error::Database(cause)) if cause.code().as_deref() == Some(READ_ONLY_SQLSTATE))
}

/// A pool retries without reporting the cause, so the first connection is made directly.
async fn open_first_connection(options: &PgConnectOptions) -> Result<PgConnection> {
    let Ok(result) = timeout(FIRST_CONNECTION_TIMEOUT, options.connect()).await else {
        let seconds = FIRST_CONNECTION_TIMEOUT.as_secs();
        return Err(Error::Unavailable(format!("PostgreSQL did not respond within {seconds} seconds")));
    };
    result.map_err(|error| match error.as_database_error() {
        Some(cause) => Error::Unsupported(format!("PostgreSQL says: {}", cause.message())),
        None => error.into(),
    })
}

async fn require_supported_encoding(connection: &mut PgConnection) -> Result<()> {
    let encoding: String = sqlx::query_scalar("SHOW server_encoding").fetch_one(connection).await?;
    if SUPPORTED_ENCODINGS.contains(&encoding.as_str()) {
        return Ok(());
    }
    Err(Error::Unsupported(format!(
        "its encoding is {encoding}, which cannot store every label; \
         use a database made by `createdb --encoding UTF8 --template template0`"
    )))
}

fn build_pool(options: &PgConnectOptions, max_connections: u32) -> PgPool {
    PgPoolOptions::new()
        .max_connections(max_connections)
        .acquire_timeout(RESPONSE_TIMEOUT)
        .after_connect(|connection, _| {
            Box::pin(async move { sqlx::raw_sql(SESSION_SETTINGS).execute(connection).await.map(drop) })
        })
        .test_before_acquire(false)
        .before_acquire(|connection, _| {
            Box::pin(async move {
                timeout(PING_TIMEOUT, connection.ping()).await.map_err(io::Error::from)??;
                Ok(true)
            })
        })
        .connect_lazy_with(options.clone())
}
