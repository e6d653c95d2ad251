//! Transactions and rows of either engine.

use std::{fmt::Write as _, time::Duration};

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, FromRow, Row as _, Sqlite, postgres::PgRow, sqlite::SqliteRow};

use super::{
    error::{Error, Result},
    location::DatabaseLocation,
    pool_set::ReaderKind,
    postgres::{PostgresDatabase, PostgresSession},
    sql::{Sql, Value},
    sqlite::SqliteDatabase,
};

pub enum Database {
    Sqlite(SqliteDatabase),
    Postgres(PostgresDatabase),
}

pub enum Transaction {
    Sqlite(sqlx::Transaction<'static, Sqlite>),
    Postgres(PostgresSession),
}

pub enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

/// A struct or tuple that both drivers can decode.
pub trait FromAnyRow: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send {}

impl<T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send> FromAnyRow for T {}

/// Expands one expression for both drivers.
macro_rules! match_engine {
    ($enum:ident, $value:expr, $inner:pat => $body:expr) => {
        match $value {
            $enum::Sqlite($inner) => $body,
            $enum::Postgres($inner) => $body,
        }
    };
}

macro_rules! bind_values {
    ($text:expr, $values:expr) => {{
        let mut query = sqlx::query(AssertSqlSafe($text));
        for value in $values {
            let result = match value {
                Value::Integer(number) => query.try_bind(number),
                Value::Real(number) => query.try_bind(number),
                Value::Boolean(flag) => query.try_bind(flag),
                Value::Text(text) => query.try_bind(text),
                Value::Bytes(bytes) => query.try_bind(bytes),
            };
            result.map_err(sqlx::Error::Encode)?;
        }
        query
    }};
}

impl Database {
    /// Applies the SQL migrations.
    pub async fn connect(location: &DatabaseLocation) -> Result<Database> {
        Ok(match location {
            DatabaseLocation::Sqlite(path) => Database::Sqlite(SqliteDatabase::open(path).await?),
            DatabaseLocation::Postgres(url) => Database::Postgres(PostgresDatabase::connect(url).await?),
        })
    }

    pub async fn connect_in_memory() -> Result<Database> {
        Ok(Database::Sqlite(SqliteDatabase::open_in_memory().await?))
    }

    pub async fn begin_read(&self, kind: ReaderKind) -> Result<Transaction> {
        Ok(match self {
            Database::Sqlite(database) => Transaction::Sqlite(database.begin_read(kind).await?),
            Database::Postgres(database) => Transaction::Postgres(database.begin_read(kind).await?),
        })
    }

    pub async fn begin_write(&self) -> Result<Transaction> {
        Ok(match self {
            Database::Sqlite(database) => Transaction::Sqlite(database.begin_write().await?),
            Database::Postgres(database) => Transaction::Postgres(database.begin_write().await?),
        })
    }

    pub async fn require_writable(&self) -> Result<()> {
        let Database::Postgres(database) = self else { return Ok(()) };
        database.require_writable().await
    }

    pub async fn checkpoint_wal(&self) -> Result<()> {
        let Database::Sqlite(database) = self else { return Ok(()) };
        database.checkpoint_wal(Duration::ZERO).await.map(drop)
    }

    pub async fn vacuum_if_small(&self) -> Result<()> {
        let Database::Sqlite(database) = self else { return Ok(()) };
        database.vacuum_if_small().await
    }

    pub async fn purge_deleted_rows(&self) -> Result<()> {
        match_engine!(Database, self, database => database.purge_deleted_rows().await)
    }

    pub async fn write_backup(&self, path: &str) -> Result<()> {
        let Database::Sqlite(database) = self else {
            return Err(Error::Unsupported("back PostgreSQL up with pg_dump".into()));
        };
        database.write_backup(path).await
    }

    pub async fn close(&self) {
        match_engine!(Database, self, database => database.pools.close().await);
    }
}

impl Transaction {
    /// PostgreSQL needs numbered placeholders. SQLite accepts them too, but finds each by a linear search.
    fn convert_placeholders(&self, text: String) -> String {
        let Transaction::Postgres(_) = self else { return text };
        let mut parts = text.split('?');
        let mut converted = parts.next().unwrap_or_default().to_owned();
        for (index, part) in parts.enumerate() {
            _ = write!(converted, "${}{part}", index + 1);
        }
        converted
    }

    /// Returns the number of changed rows.
    pub async fn execute(&mut self, statement: Sql) -> Result<u64> {
        let text = self.convert_placeholders(statement.text);
        match self {
            Transaction::Sqlite(transaction) => {
                Ok(bind_values!(text, statement.values).execute(&mut **transaction).await?.rows_affected())
            }
            Transaction::Postgres(session) => {
                let (connection, backend) = session.get_parts();
                let execution = bind_values!(text, statement.values).execute(connection);
                Ok(backend.wait_for_response(execution).await?.rows_affected())
            }
        }
    }

    pub async fn visit_rows(
        &mut self,
        statement: Sql,
        visit: &mut (dyn FnMut(&Row) -> Result<()> + Send),
    ) -> Result<()> {
        let text = self.convert_placeholders(statement.text);
        match self {
            Transaction::Sqlite(transaction) => {
                let mut rows = bind_values!(text, statement.values).fetch(&mut **transaction);
                while let Some(row) = rows.try_next().await? {
                    visit(&Row::Sqlite(row))?;
                }
            }
            Transaction::Postgres(session) => {
                let (connection, backend) = session.get_parts();
                let mut rows = bind_values!(text, statement.values).fetch(connection);
                while let Some(row) = backend.wait_for_response(rows.try_next()).await? {
                    visit(&Row::Postgres(row))?;
                }
            }
        }
        Ok(())
    }

    pub async fn commit(self) -> Result<()> {
        match self {
            Transaction::Sqlite(transaction) => Ok(transaction.commit().await?),
            Transaction::Postgres(session) => session.commit().await,
        }
    }
}

impl Row {
    pub fn decode<T: FromAnyRow>(&self) -> Result<T> {
        match_engine!(Row, self, row => Ok(T::from_row(row)?))
    }

    /// For queries whose number of columns varies.
    pub fn get_integer(&self, index: usize) -> Result<i64> {
        match_engine!(Row, self, row => Ok(row.try_get(index)?))
    }

    pub fn get_text(&self, index: usize) -> Result<String> {
        match_engine!(Row, self, row => Ok(row.try_get(index)?))
    }
}
