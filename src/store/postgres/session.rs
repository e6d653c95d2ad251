//! A pooled connection whose every wait is bounded. sqlx's own transaction would wait indefinitely
//! for its rollback on a silent connection, and so never return it to the pool.

use sqlx::{AssertSqlSafe, PgConnection, PgPool, Postgres, Row, pool::PoolConnection};
use tokio::time::timeout;

use super::backend::{Backend, RESPONSE_TIMEOUT, run_with_timeout};
use crate::store::error::Result;

/// Rolls back when it is dropped without a commit.
pub struct PostgresSession {
    /// `None` only when the session ends.
    connection: Option<PoolConnection<Postgres>>,
    /// `None` until the server has answered the first statement.
    backend: Option<Backend>,
    is_in_transaction: bool,
}

impl PostgresSession {
    /// `begin_script` is empty, or begins a transaction without waiting.
    pub async fn open(pool: &PgPool, begin_script: &str) -> Result<PostgresSession> {
        let mut session =
            PostgresSession { connection: None, backend: None, is_in_transaction: !begin_script.is_empty() };
        let connection = session.connection.insert(pool.acquire().await?);
        let script = format!("{begin_script}; SELECT pg_backend_pid(), CAST(clock_timestamp() AS TEXT)");
        let rows = run_with_timeout(sqlx::raw_sql(AssertSqlSafe(script)).fetch_all(&mut **connection)).await?;
        let row = rows.last().ok_or(sqlx::Error::RowNotFound)?;
        session.backend =
            Some(Backend { options: pool.connect_options(), pid: row.try_get(0)?, identified_at: row.try_get(1)? });
        Ok(session)
    }

    /// Every use of the connection must go through [`Backend::wait_for_response`].
    pub fn get_parts(&mut self) -> (&mut PgConnection, &Backend) {
        let connection = self.connection.as_mut().expect("an open session has a connection");
        (connection, self.backend.as_ref().expect("an open session has a backend"))
    }

    pub async fn execute_script(&mut self, script: String) -> Result<()> {
        let (connection, backend) = self.get_parts();
        backend.wait_for_response(sqlx::raw_sql(AssertSqlSafe(script)).execute(connection)).await.map(drop)
    }

    /// Closes the connection instead of returning it to the pool.
    pub fn discard_connection(mut self) {
        drop(self.connection.take().map(PoolConnection::detach));
    }

    pub async fn commit(mut self) -> Result<()> {
        self.execute_script("COMMIT".into()).await?;
        self.is_in_transaction = false;
        Ok(())
    }
}

impl Drop for PostgresSession {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            tokio::spawn(release_connection(connection, self.backend.take(), self.is_in_transaction));
        }
    }
}

async fn release_connection(
    mut connection: PoolConnection<Postgres>,
    backend: Option<Backend>,
    is_in_transaction: bool,
) {
    if !is_in_transaction || run_with_timeout(sqlx::raw_sql("ROLLBACK").execute(&mut *connection)).await.is_ok() {
        // This pings the server. Canceling it closes the connection.
        _ = timeout(RESPONSE_TIMEOUT, connection.return_to_pool()).await;
        return;
    }
    drop(connection.detach());
    if let Some(backend) = backend {
        backend.terminate().await;
    }
}
