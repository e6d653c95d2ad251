//! Detects a connection that has gone silent. A fixed timeout would also end a long statement, so a
//! second connection asks the server whether it is still working on it.

use std::{io, sync::Arc, time::Duration};

use backon::{ConstantBuilder, Retryable};
use sqlx::{ConnectOptions, Connection, postgres::PgConnectOptions};
use tokio::time::{sleep, timeout};

use crate::store::error::{Error, Result};

/// For connecting, and for the statements that do no work.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// The time for a response that the server has just sent to arrive.
const RESPONSE_GRACE_PERIOD: Duration = Duration::from_secs(2);
/// Attempts are `PROBE_INTERVAL` apart, so they outlast an outage of an hour.
const MAX_TERMINATION_RETRIES: usize = 360;

const ACTIVITY_QUERY: &str = "SELECT wait_event_type IS DISTINCT FROM 'Client' FROM pg_stat_activity \
    WHERE pid = $1 AND backend_start <= CAST($2 AS TIMESTAMPTZ)";
const TERMINATION_QUERY: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
    WHERE pid = $1 AND backend_start <= CAST($2 AS TIMESTAMPTZ) AND usename = session_user";

/// The server process of one connection.
pub struct Backend {
    pub options: Arc<PgConnectOptions>,
    pub pid: i32,
    /// A server time at which `pid` was this process, and not a later one with the same id.
    pub identified_at: String,
}

impl Backend {
    /// Waits for as long as the server works on `operation`.
    pub async fn wait_for_response<T>(&self, operation: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            result = operation => Ok(result?),
            () = self.wait_until_silent() => {
                Err(Error::Unavailable("the connection to PostgreSQL has stopped responding".into()))
            }
        }
    }

    async fn wait_until_silent(&self) {
        loop {
            sleep(PROBE_INTERVAL).await;
            // Boxed, because this future is part of every statement's.
            match Box::pin(self.query_activity(ACTIVITY_QUERY)).await {
                // A refusal, such as for too many connections, says nothing about this backend.
                Ok(Some(true)) | Err(sqlx::Error::Database(_)) => {}
                Ok(Some(false) | None) | Err(_) => break,
            }
        }
        sleep(RESPONSE_GRACE_PERIOD).await;
    }

    /// Releases the locks of an abandoned connection. The server's own idle timeout does not apply
    /// in the middle of a statement's messages.
    pub async fn terminate(&self) {
        let backoff = ConstantBuilder::new().with_delay(PROBE_INTERVAL).with_max_times(MAX_TERMINATION_RETRIES);
        if let Err(error) = (|| self.query_activity(TERMINATION_QUERY)).retry(backoff).await {
            tracing::warn!(%error, pid = self.pid, "cannot terminate an abandoned PostgreSQL session");
        }
    }

    /// Runs `query` on a new connection. `None` if the backend has exited.
    async fn query_activity(&self, query: &'static str) -> sqlx::Result<Option<bool>> {
        run_with_timeout(async {
            let mut connection = self.options.connect().await?;
            let query = sqlx::query_scalar(query).bind(self.pid).bind(&self.identified_at);
            let result = query.fetch_optional(&mut connection).await;
            _ = connection.close().await;
            result
        })
        .await
    }
}

/// Fails after [`RESPONSE_TIMEOUT`].
pub async fn run_with_timeout<T>(operation: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    timeout(RESPONSE_TIMEOUT, operation).await.map_err(io::Error::from)?
}
