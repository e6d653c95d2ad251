//! The index of calls by app, prefix and time.

use super::{
    call_rows::StoredCall,
    error::Result,
    sql::{sql, values},
    transaction::{ReadTransaction, WriteTransaction},
};
use crate::domain::{CallPosition, Digest, Micros};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PrefixRow {
    key: i64,
    at: Micros,
    call_id: i64,
}

pub(super) fn list_prefix_rows(call_id: i64, at: Micros, keys: &[Digest]) -> impl Iterator<Item = PrefixRow> {
    keys.iter().map(move |key| PrefixRow { key: key.to_i64(), at, call_id })
}

impl ReadTransaction {
    /// For each of `keys`, the latest call that has it, from `start` until `end`.
    pub async fn find_latest_prefix_uses(
        &mut self,
        keys: impl Iterator<Item = Digest>,
        start: Micros,
        end: CallPosition,
    ) -> Result<Vec<StoredCall>> {
        let query = sql!(
            "SELECT (SELECT p.call_id FROM prefix_uses p CROSS JOIN calls c WHERE p.key = k.column1 AND p.at >= ? \
             AND p.at <= ? AND c.id = p.call_id AND (p.at < ? OR c.rank < ?) ORDER BY p.at DESC, c.rank DESC LIMIT 1) \
             FROM (VALUES {}) AS k",
            start,
            end.at,
            end.at,
            end.rank
        );
        let rows: Vec<(Option<i64>,)> = self.inner.fetch_by_rows(query, keys.map(|key| values![key]).collect()).await?;
        self.load_calls_by_id(rows.into_iter().filter_map(|(call_id,)| call_id).collect()).await
    }

    /// For each key and time, the app, time and rank of the first later call that has the key.
    pub(super) async fn find_next_prefix_uses(
        &mut self,
        mut keys: Vec<(Digest, Micros)>,
    ) -> Result<Vec<(String, Micros, i64)>> {
        keys.sort_unstable();
        keys.dedup();
        let query = sql!(
            "SELECT c.app, c.at, c.rank FROM (VALUES {}) AS k CROSS JOIN calls c WHERE c.id = \
             (SELECT p.call_id FROM prefix_uses p WHERE p.key = k.column1 AND p.at > k.column2 ORDER BY p.at LIMIT 1)"
        );
        self.inner.fetch_by_rows(query, keys.into_iter().map(|(key, at)| values![key, at]).collect()).await
    }
}

impl WriteTransaction {
    pub(super) async fn insert_prefix_uses(&mut self, rows: Vec<PrefixRow>) -> Result<()> {
        self.execute_by_prefix_rows("INSERT INTO prefix_uses (key, at, call_id) VALUES {}", rows).await
    }

    pub(super) async fn delete_prefix_uses(&mut self, rows: Vec<PrefixRow>) -> Result<()> {
        let delete = "DELETE FROM prefix_uses WHERE (key, at, call_id) IN (SELECT * FROM (VALUES {}) AS removed)";
        self.execute_by_prefix_rows(delete, rows).await
    }

    async fn execute_by_prefix_rows(&mut self, statement: &str, mut rows: Vec<PrefixRow>) -> Result<()> {
        rows.sort_unstable();
        let rows = rows.into_iter().map(|row| values![row.key, row.at, row.call_id]).collect();
        self.inner.execute_by_rows(statement, rows).await.map(drop)
    }
}
