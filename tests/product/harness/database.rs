//! Direct SQL access to a test database, on either engine.

use std::{collections::BTreeMap, fs, path::Path};

use sqlx::{
    AssertSqlSafe, Connection, PgConnection, Row, SqliteConnection, TypeInfo, ValueRef, postgres::PgRow,
    sqlite::SqliteRow,
};

pub const POSTGRES_URL_VARIABLE: &str = "TOLLBOOK_TEST_POSTGRES";

/// Each value as text, or `None` for NULL. Binary values have PostgreSQL's form, such as `\x00ff`.
pub type TextRow = Vec<Option<String>>;

pub struct Database {
    /// A SQLite file's path or a `postgres://` URL.
    pub location: String,
}

impl Database {
    pub fn from_sqlite_path(path: &Path) -> Database {
        Database { location: path.display().to_string() }
    }

    /// The database in which tests create and alter their own.
    pub fn get_postgres_admin() -> Database {
        let location = std::env::var(POSTGRES_URL_VARIABLE)
            .unwrap_or_else(|_| panic!("set {POSTGRES_URL_VARIABLE} to a URL whose user may create databases"));
        Database { location }
    }

    pub fn create_on_postgres() -> Database {
        Database::create_on_postgres_with("")
    }

    /// `options` are those of `CREATE DATABASE`.
    pub fn create_on_postgres_with(options: &str) -> Database {
        let admin = Database::get_postgres_admin();
        let name = format!("tollbook_{:x}", fastrand::u64(..));
        admin.execute_sql(&format!("CREATE DATABASE {name} {options}"));
        let mut url: reqwest::Url = admin.location.parse().unwrap();
        url.set_path(&name);
        Database { location: url.into() }
    }

    pub fn is_postgres(&self) -> bool {
        self.location.contains("://")
    }

    /// The content of the SQLite file and its write-ahead log.
    pub fn read_file_bytes(&self) -> Vec<u8> {
        let mut bytes = fs::read(&self.location).unwrap_or_default();
        bytes.extend(fs::read(format!("{}-wal", self.location)).unwrap_or_default());
        bytes
    }

    #[track_caller]
    pub fn execute_sql(&self, script: &str) {
        self.query_rows(script);
    }

    #[track_caller]
    pub fn query_rows(&self, sql: &str) -> Vec<TextRow> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        match runtime.block_on(self.fetch_rows(sql)) {
            Ok(rows) => rows,
            Err(error) => panic!("{error} in: {sql:.600}"),
        }
    }

    async fn fetch_rows(&self, sql: &str) -> sqlx::Result<Vec<TextRow>> {
        let query = sqlx::raw_sql(AssertSqlSafe(sql));
        if self.is_postgres() {
            let mut connection = PgConnection::connect(&self.location).await?;
            let rows = query.fetch_all(&mut connection).await?;
            connection.close().await?;
            Ok(rows.iter().map(convert_postgres_row).collect())
        } else {
            let mut connection = SqliteConnection::connect(&self.location).await?;
            let rows = query.fetch_all(&mut connection).await?.iter().map(convert_sqlite_row).collect();
            connection.close().await?;
            Ok(rows)
        }
    }

    /// The sorted rows of each table, by table name.
    pub fn dump_tables(&self) -> BTreeMap<String, Vec<TextRow>> {
        let table_query = if self.is_postgres() {
            "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
        } else {
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        };
        let mut tables = BTreeMap::new();
        for name in self.query_rows(table_query).into_iter().flatten().flatten() {
            let mut rows = self.query_rows(&format!(r#"SELECT * FROM "{name}""#));
            rows.sort();
            tables.insert(name, rows);
        }
        tables
    }
}

/// An unprepared query returns every type as text.
fn convert_postgres_row(row: &PgRow) -> TextRow {
    (0..row.len()).map(|index| row.get_unchecked(index)).collect()
}

fn convert_sqlite_row(row: &SqliteRow) -> TextRow {
    let convert_value = |index: usize| {
        let value = row.try_get_raw(index).unwrap();
        if !value.is_null() && value.type_info().name() == "BLOB" {
            Some(format!("\\x{}", to_hex(row.get(index))))
        } else {
            row.get_unchecked::<Option<String>, _>(index)
        }
    };
    (0..row.len()).map(convert_value).collect()
}

pub fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
