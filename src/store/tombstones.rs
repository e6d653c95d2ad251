//! The `tombstones` table: the hashes by which an import recognizes deleted calls.

use super::{
    call_rows::StoredCall,
    error::Result,
    sql::{define_row, get_variant_name, parse_column, sql},
    transaction::{ReadTransaction, WriteTransaction},
};
use crate::{
    domain::{Digest, FieldHasher},
    recorder::deduplicate::{Tombstone, TombstoneSet, list_tombstones},
};

define_row! {
    pub(super) struct TombstoneRow in "tombstones" {
        id: i64,
        key: i64,
        format: String,
        logged_at: Option<i64>,
        prompt_tokens: Option<i64>,
        usage_digest: Option<i64>,
    }
}

impl From<Tombstone> for TombstoneRow {
    fn from(tombstone: Tombstone) -> TombstoneRow {
        let row = TombstoneRow {
            id: 0,
            key: tombstone.key.to_i64(),
            format: get_variant_name(tombstone.format),
            logged_at: tombstone.logged_at,
            prompt_tokens: tombstone.prompt_tokens.map(u64::cast_signed),
            usage_digest: tombstone.usage_digest.map(Digest::to_i64),
        };
        let mut hasher = FieldHasher::default();
        hasher.add_number("key", Some(row.key));
        hasher.add_text("format", &row.format);
        hasher.add_number("logged_at", row.logged_at);
        hasher.add_number("prompt_tokens", row.prompt_tokens);
        hasher.add_number("usage_digest", row.usage_digest);
        TombstoneRow { id: hasher.finish().to_i64(), ..row }
    }
}

impl ReadTransaction {
    /// Most databases have none, and one probe is faster than a search for each key.
    pub async fn has_tombstones(&mut self) -> Result<bool> {
        Ok(self.inner.fetch_integer(sql!("SELECT key FROM tombstones LIMIT 1")).await?.is_some())
    }

    pub async fn find_tombstones(&mut self, keys: &[Digest]) -> Result<TombstoneSet> {
        let query = sql!("SELECT * FROM tombstones WHERE key IN ({})");
        let mut tombstones = Vec::new();
        for row in self.inner.fetch_by_keys::<TombstoneRow>(query, keys).await? {
            tombstones.push(Tombstone {
                key: row.key.into(),
                format: parse_column(&row.format)?,
                logged_at: row.logged_at,
                prompt_tokens: row.prompt_tokens.map(i64::cast_unsigned),
                usage_digest: row.usage_digest.map(Digest::from),
            });
        }
        Ok(TombstoneSet::new(tombstones))
    }
}

impl WriteTransaction {
    pub async fn save_tombstones(&mut self, deleted: &[StoredCall]) -> Result<()> {
        let tombstones = deleted.iter().flat_map(|stored| list_tombstones(&stored.record.call));
        let rows = tombstones.map(TombstoneRow::from).collect();
        self.inner.insert_rows(rows, "ON CONFLICT DO NOTHING").await.map(drop)
    }
}
