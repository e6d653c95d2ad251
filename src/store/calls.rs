//! Loads calls by position, identity or id. `call_scan.rs` loads them by filter.

use foldhash::HashSet;

use super::{
    call_rows::{CallRow, ChildRows, JoinedCallRow, StoredCall},
    connection::Row,
    error::Result,
    sql::{Sql, TableRow, sql, values},
    statements::{expand_keys, expand_rows},
    transaction::ReadTransaction,
};
use crate::{
    domain::CallPosition,
    recorder::deduplicate::{IdentityKey, MAX_CALLS_COMPARED_PER_KEY},
};

/// The start of a query for [`JoinedCallRow`]s. `source` is a `FROM` clause that has `calls c`.
pub(super) fn select_calls(source: &str) -> String {
    format!(
        "SELECT {}, v.name AS conversation_name, a.result AS analysis FROM {source} \
         LEFT JOIN conversations v ON v.id = c.conversation_id LEFT JOIN analyses a ON a.call_id = c.id",
        CallRow::list_columns("c")
    )
}

impl ReadTransaction {
    /// Runs queries that start with [`select_calls`], and adds each call's child rows, tags and rates.
    pub(super) async fn load_calls(&mut self, queries: Vec<Sql>) -> Result<Vec<StoredCall>> {
        let rows: Vec<JoinedCallRow> = self.inner.map_rows(queries, Row::decode).await?;
        let list_ids = |status: &str| -> Vec<_> {
            rows.iter().filter(|row| row.call.status == status).map(|row| row.call.id).collect()
        };
        let all_ids: Vec<_> = rows.iter().map(|row| row.call.id).collect();
        let iteration_query = sql!("SELECT * FROM iterations WHERE call_id IN ({}) ORDER BY call_id, ordinal");
        let children = ChildRows {
            iterations: self.inner.fetch_by_keys(iteration_query, &all_ids).await?,
            errors: self
                .inner
                .fetch_by_keys(sql!("SELECT * FROM call_errors WHERE call_id IN ({})"), &list_ids("failed"))
                .await?,
            boundaries: self
                .inner
                .fetch_by_keys(sql!("SELECT * FROM boundaries WHERE call_id IN ({})"), &list_ids("boundary"))
                .await?,
            totals: self
                .inner
                .fetch_by_keys(sql!("SELECT * FROM usage_totals WHERE call_id IN ({})"), &list_ids("total"))
                .await?,
        };
        let rate_ids = rows.iter().map(|row| row.call.rate_id).chain(children.iterations.iter().map(|row| row.rate_id));
        let rates = self.load_rates(rate_ids.collect()).await?;
        let tag_sets = self.load_tag_sets(rows.iter().map(|row| row.call.tag_set_id).collect()).await?;

        let mut parts_by_call = children.into_parts_by_call(&rates)?;
        let mut calls = Vec::with_capacity(rows.len());
        for row in rows {
            let parts = parts_by_call.remove(&row.call.id).unwrap_or_default();
            let tags = tag_sets.get(&row.call.tag_set_id).cloned().unwrap_or_default();
            calls.push(row.into_stored_call(parts, tags, &rates)?);
        }
        Ok(calls)
    }

    /// `positions` must be distinct.
    pub async fn find_calls_by_position(&mut self, positions: &[CallPosition]) -> Result<Vec<StoredCall>> {
        let select = select_calls("(VALUES {}) AS p CROSS JOIN calls c");
        let query = sql!(format!("{select} WHERE c.at = p.column1 AND c.rank = p.column2"));
        let rows = positions.iter().map(|position| values![position.at, position.rank]).collect();
        self.load_calls(expand_rows(query, rows).collect()).await
    }

    /// The calls that can be copies of calls with these keys.
    pub async fn find_calls_by_identity(&mut self, keys: &[IdentityKey]) -> Result<Vec<StoredCall>> {
        let mut digests: Vec<_> = keys.iter().map(|key| key.digest.to_i64()).collect();
        digests.sort_unstable();
        digests.dedup();
        let count_query = sql!("SELECT key, count(*), min(call_id) FROM identities WHERE key IN ({}) GROUP BY key");
        let counts: Vec<(i64, i64, i64)> = self.inner.fetch_by_keys(count_query, &digests).await?;

        let mut call_ids = Vec::new();
        let mut shared_digests = Vec::new();
        let mut reused_digests = HashSet::default();
        for (digest, call_count, first_call_id) in counts {
            call_ids.push(first_call_id);
            if call_count as usize > MAX_CALLS_COMPARED_PER_KEY {
                reused_digests.insert(digest);
            } else if call_count > 1 {
                shared_digests.push(digest);
            }
        }
        let shared_query = sql!("SELECT call_id FROM identities WHERE key IN ({})");
        let shared: Vec<(i64,)> = self.inner.fetch_by_keys(shared_query, &shared_digests).await?;
        let reused_keys: HashSet<_> = keys.iter().filter(|key| reused_digests.contains(&key.digest.to_i64())).collect();
        let reused_rows = reused_keys.into_iter().map(|key| values![key.digest, key.prompt_tokens]).collect();
        let reused_query = sql!(
            "SELECT i.call_id FROM (VALUES {}) AS k CROSS JOIN identities i \
             WHERE i.key = k.column1 AND i.prompt_tokens = k.column2"
        );
        let reused: Vec<(i64,)> = self.inner.fetch_by_rows(reused_query, reused_rows).await?;

        call_ids.extend(shared.into_iter().chain(reused).map(|(call_id,)| call_id));
        self.load_calls_by_id(call_ids).await
    }

    pub(super) async fn load_calls_by_id(&mut self, mut call_ids: Vec<i64>) -> Result<Vec<StoredCall>> {
        call_ids.sort_unstable();
        call_ids.dedup();
        let query = sql!(format!("{} WHERE c.id IN ({{}})", select_calls("calls c")));
        self.load_calls(expand_keys(&query, &call_ids)).await
    }

    /// The next calls in insertion order after the id `cursor`, which is then advanced. Start it at 0.
    pub async fn fetch_calls_by_id(&mut self, cursor: &mut i64, limit: usize) -> Result<Vec<StoredCall>> {
        let text = format!("{} WHERE c.id > ? ORDER BY c.id LIMIT ?", select_calls("calls c"));
        let calls = self.load_calls(vec![sql!(text, *cursor, limit as i64)]).await?;
        if let Some(last) = calls.last() {
            *cursor = last.id;
        }
        Ok(calls)
    }

    /// The apps of those `calls` that have been replaced or deleted since they were read.
    pub async fn find_apps_of_removed_calls(&mut self, calls: &[&StoredCall]) -> Result<HashSet<String>> {
        let ids: Vec<_> = calls.iter().map(|stored| stored.id).collect();
        let counts: Vec<(i64,)> =
            self.inner.fetch_by_keys(sql!("SELECT count(*) FROM calls WHERE id IN ({})"), &ids).await?;
        if counts.iter().map(|(count,)| count).sum::<i64>() == ids.len() as i64 {
            return Ok(HashSet::default());
        }
        let present: Vec<(i64,)> =
            self.inner.fetch_by_keys(sql!("SELECT id FROM calls WHERE id IN ({})"), &ids).await?;
        let present: HashSet<_> = present.into_iter().map(|(id,)| id).collect();
        let removed = calls.iter().filter(|stored| !present.contains(&stored.id));
        Ok(removed.map(|stored| stored.record.call.labels.app.clone()).collect())
    }
}
