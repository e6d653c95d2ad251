//! Finds the totals of sessions and traces, and the calls that they sum.

use itertools::Itertools;

use super::{call_rows::StoredCall, error::Result, sql::sql, transaction::ReadTransaction};
use crate::domain::{Digest, hash_session, hash_total_key};

impl ReadTransaction {
    /// The totals that can include a call of one of `scopes`.
    pub async fn find_totals(&mut self, scopes: &[Digest]) -> Result<Vec<StoredCall>> {
        // Most databases have none, and one probe is faster than a search for each scope.
        let probe = sql!("SELECT call_id FROM usage_totals LIMIT 1");
        if scopes.is_empty() || self.inner.fetch_integer(probe).await?.is_none() {
            return Ok(Vec::new());
        }
        let keys: Vec<_> = scopes.iter().copied().unique().map(hash_total_key).collect();
        let call_ids = self.list_indexed_call_ids(&keys).await?;
        self.load_calls_by_id(call_ids).await
    }

    /// All records in the scopes of `totals`.
    pub async fn find_scope_records(&mut self, totals: &[StoredCall]) -> Result<Vec<StoredCall>> {
        let mut keys = Vec::new();
        let mut conversations = Vec::new();
        for call in totals.iter().map(|stored| &stored.record.call) {
            let scopes = call.list_summed_scopes();
            keys.extend(scopes.iter().flat_map(|scope| [*scope, hash_total_key(*scope)]));
            if scopes.contains(&hash_session(&call.labels.conversation)) {
                conversations.push(call.labels.conversation.clone());
            }
        }
        let mut call_ids = self.list_indexed_call_ids(&keys.into_iter().unique().collect_vec()).await?;
        let query = sql!(
            "SELECT c.id FROM conversations v CROSS JOIN calls c WHERE v.name IN ({}) AND c.conversation_id = v.id"
        );
        let rows: Vec<(i64,)> =
            self.inner.fetch_by_keys(query, &conversations.into_iter().unique().collect_vec()).await?;
        call_ids.extend(rows.into_iter().map(|(call_id,)| call_id));
        self.load_calls_by_id(call_ids).await
    }

    async fn list_indexed_call_ids(&mut self, keys: &[Digest]) -> Result<Vec<i64>> {
        let query = sql!("SELECT call_id FROM identities WHERE key IN ({})");
        let rows: Vec<(i64,)> = self.inner.fetch_by_keys(query, keys).await?;
        Ok(rows.into_iter().map(|(call_id,)| call_id).collect())
    }
}
