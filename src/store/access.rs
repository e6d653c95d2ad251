//! Access keys and browser sessions. Only hashes of their secrets are stored.

use strum::{Display, EnumString};

use super::{
    error::Result,
    sql::{define_row, parse_column, sql},
    transaction::{ReadTransaction, WriteTransaction},
};
use crate::domain::Micros;

#[derive(Clone, Copy, Debug, PartialEq, Display, EnumString, clap::ValueEnum)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    /// Send logs
    Ingest,
    /// See pages, reports and metrics
    Read,
    /// Do both, and delete calls
    Admin,
}

#[derive(Clone, Debug)]
pub struct AccessKey {
    pub name: String,
    pub role: Role,
    pub hash: String,
    pub created_at: Micros,
}

define_row! {
    pub(super) struct AccessKeyRow in "access_keys" {
        name: String,
        role: String,
        hash: String,
        created_at: i64,
    }
}

impl ReadTransaction {
    pub async fn list_access_keys(&mut self) -> Result<Vec<AccessKey>> {
        let to_key = |row: AccessKeyRow| {
            Ok(AccessKey { name: row.name, role: parse_column(&row.role)?, hash: row.hash, created_at: row.created_at })
        };
        self.inner
            .fetch_all(sql!("SELECT * FROM access_keys ORDER BY created_at"))
            .await?
            .into_iter()
            .map(to_key)
            .collect()
    }

    /// The hash of the key that created the session, unless the session has expired.
    pub async fn find_session_key_hash(&mut self, session_hash: &str, now: Micros) -> Result<Option<String>> {
        let query = sql!("SELECT key_hash FROM sessions WHERE hash = ? AND expires_at > ?", session_hash, now);
        Ok(self.inner.fetch_all(query).await?.pop().map(|(key_hash,)| key_hash))
    }
}

impl WriteTransaction {
    /// Returns false when a key with that name exists.
    pub async fn insert_access_key(&mut self, key: AccessKey) -> Result<bool> {
        let row =
            AccessKeyRow { name: key.name, role: key.role.to_string(), hash: key.hash, created_at: key.created_at };
        Ok(self.inner.insert_rows(vec![row], "ON CONFLICT DO NOTHING").await? > 0)
    }

    /// Returns false when there is no such key.
    pub async fn delete_access_key(&mut self, name: &str) -> Result<bool> {
        Ok(self.inner.execute(sql!("DELETE FROM access_keys WHERE name = ?", name)).await? > 0)
    }

    /// Also deletes the sessions that have expired.
    pub async fn insert_session(
        &mut self,
        session_hash: &str,
        key_hash: &str,
        now: Micros,
        expires_at: Micros,
    ) -> Result<()> {
        self.inner.execute(sql!("DELETE FROM sessions WHERE expires_at <= ?", now)).await?;
        let insert = "INSERT INTO sessions (hash, key_hash, expires_at) VALUES (?, ?, ?)";
        self.inner.execute(sql!(insert, session_hash, key_hash, expires_at)).await.map(drop)
    }

    pub async fn delete_session(&mut self, session_hash: &str) -> Result<()> {
        self.inner.execute(sql!("DELETE FROM sessions WHERE hash = ?", session_hash)).await.map(drop)
    }
}
