//! The SQL migrations, with the words that differ between the engines substituted.

use std::borrow::Cow;

use sqlx::{
    AssertSqlSafe, SqlSafeStr,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
};

use super::error::Error;

/// A released migration never changes, nor do its substitutions: its checksum covers both.
const MIGRATIONS: [(i64, &str, &str); 2] = [
    (1, "ledger", include_str!("../../migrations/0001_ledger.sql")),
    (2, "relational ledger", include_str!("../../migrations/0002_relational_ledger.sql")),
];

pub type Dialect = [(&'static str, &'static str); 6];

pub const SQLITE_DIALECT: Dialect = [
    ("{KEY}", "INTEGER PRIMARY KEY"),
    ("{BYTES}", "BLOB"),
    ("{CLUSTERED}", "WITHOUT ROWID"),
    ("{LABEL}", "TEXT"),
    ("{RANDOM}", "random()"),
    ("{TIMESTAMP}", "strftime('%Y-%m-%dT%H:%M:%S', c.at / 1000000, 'unixepoch') || printf('.%06dZ', c.at % 1000000)"),
];

pub const POSTGRES_DIALECT: Dialect = [
    ("{KEY}", "BIGINT PRIMARY KEY"),
    ("{BYTES}", "BYTEA"),
    ("{CLUSTERED}", ""),
    ("{LABEL}", "TEXT COLLATE \"C\""),
    ("{RANDOM}", "CAST(random() * 9e18 AS BIGINT)"),
    ("{TIMESTAMP}", "TIMESTAMPTZ 'epoch' + c.at * INTERVAL '1 microsecond'"),
];

pub fn build_migrator(dialect: &Dialect) -> Migrator {
    let mut migrations = Vec::new();
    for (version, description, template) in MIGRATIONS {
        let mut text = template.replace("\r\n", "\n");
        for (placeholder, replacement) in dialect {
            text = text.replace(placeholder, replacement);
        }
        let sql = AssertSqlSafe(text).into_sql_str();
        migrations.push(Migration::new(version, Cow::Borrowed(description), MigrationType::Simple, sql, false));
    }
    Migrator::with_migrations(migrations)
}

impl From<MigrateError> for Error {
    fn from(error: MigrateError) -> Error {
        Error::Unsupported(match error {
            MigrateError::VersionMissing(version) => format!(
                "the database has schema {version}, from a newer Tollbook, and was left untouched; upgrade Tollbook to open it"
            ),
            MigrateError::VersionMismatch(version) => {
                format!("the checksum of schema {version} is not one that this Tollbook knows; it was left untouched")
            }
            other => format!("cannot create the database schema: {other}"),
        })
    }
}
