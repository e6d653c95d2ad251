//! The queue of calls that wait for analysis.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{
    error::Result,
    sql::{define_row, sql, values},
    transaction::{ReadTransaction, WriteTransaction},
};
use crate::{
    analysis::{Link, MAX_LINKED_CALLS},
    domain::{Call, CallPosition, CallRecord, Digest, Micros, time},
};

const MAX_ENTRIES_PER_ROUND: i64 = 10_000;
/// Calls of one app that are at most this far apart share an entry.
const MAX_GAP_WITHIN_ENTRY: Micros = time::HOUR;

define_row! {
    /// A time range in which calls of `app` were added, changed or removed.
    pub struct QueueEntry in "analysis_queue" {
        id: i64,
        app: String,
        from_at: i64,
        from_rank: i64,
        to_at: i64,
        call_count: i64,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueuedCall {
    pub app: String,
    pub position: CallPosition,
}

/// A call that was added, removed or analyzed anew.
pub struct ChangedCall<'a> {
    pub call: &'a Call,
    pub prefix_keys: &'a [Digest],
}

impl<'a> ChangedCall<'a> {
    pub fn from_record(record: &'a CallRecord) -> ChangedCall<'a> {
        let prefix_keys = record.analysis.as_ref().map_or_default(|analysis| analysis.prefix_keys.as_slice());
        ChangedCall { call: &record.call, prefix_keys }
    }
}

/// From a row of a call's app, time and rank.
impl From<(String, Micros, i64)> for QueuedCall {
    fn from((app, at, rank): (String, Micros, i64)) -> QueuedCall {
        QueuedCall { app, position: CallPosition { at, rank } }
    }
}

impl QueueEntry {
    pub fn get_start(&self) -> CallPosition {
        CallPosition { at: self.from_at, rank: self.from_rank }
    }
}

impl ReadTransaction {
    pub async fn count_pending_calls(&mut self) -> Result<i64> {
        let query = sql!("SELECT CAST(sum(call_count) AS BIGINT) FROM analysis_queue");
        Ok(self.inner.fetch_integer(query).await?.unwrap_or(0))
    }

    /// Whether every entry older than `id` is done, and a newer call has been stored since.
    pub async fn has_only_entries_since(&mut self, id: i64) -> Result<bool> {
        let text =
            "SELECT id FROM calls WHERE id >= ? AND NOT EXISTS (SELECT 1 FROM analysis_queue WHERE id < ?) LIMIT 1";
        Ok(self.inner.fetch_integer(sql!(text, id, id)).await?.is_some())
    }

    pub async fn list_queued_apps(&mut self) -> Result<Vec<String>> {
        let rows = self.inner.fetch_all(sql!("SELECT DISTINCT app FROM analysis_queue")).await?;
        Ok(rows.into_iter().map(|(app,)| app).collect())
    }

    /// The app's earliest entries, in order.
    pub async fn list_queue_entries(&mut self, app: &str) -> Result<Vec<QueueEntry>> {
        let text = "SELECT * FROM analysis_queue WHERE app = ? ORDER BY from_at, from_rank LIMIT ?";
        self.inner.fetch_all(sql!(text, app, MAX_ENTRIES_PER_ROUND)).await
    }

    /// The number of committed rounds of each of `apps` that has had one.
    pub async fn get_round_numbers(&mut self, apps: &[String]) -> Result<HashMap<String, i64>> {
        let query = sql!("SELECT app, round FROM analysis_rounds WHERE app IN ({})");
        Ok(self.inner.fetch_by_keys::<(String, i64)>(query, apps).await?.into_iter().collect())
    }

    /// The calls that found one of `changed_calls` outside their window, or would find it now.
    /// With `after`, only those from that time on.
    pub async fn find_dependent_calls(
        &mut self,
        changed_calls: &[ChangedCall<'_>],
        after: Option<Micros>,
    ) -> Result<Vec<QueuedCall>> {
        let mut links = Vec::new();
        let mut prefix_keys = Vec::new();
        for changed in changed_calls {
            let start = after.unwrap_or(changed.call.at);
            links.extend(Link::from_call(changed.call).map(|link| (link.compute_key(), start, changed.call.at)));
            prefix_keys.extend(changed.prefix_keys.iter().map(|key| (*key, start)));
        }
        // Of the changes with one link, the latest affects the most calls.
        links.sort_unstable_by_key(|&(key, start, changed_at)| (key, start, Reverse(changed_at)));
        links.dedup_by_key(|&mut (key, start, _)| (key, start));
        let link_query = sql!(format!(
            "SELECT c.app, c.at, c.rank FROM (VALUES {{}}) AS k CROSS JOIN analyses a CROSS JOIN calls c \
             WHERE a.awaited_link = k.column1 AND a.awaited_at >= k.column2 AND a.awaited_at <= coalesce(\
             (SELECT n.awaited_at FROM analyses n WHERE n.awaited_link = k.column1 AND n.awaited_at >= k.column2 \
             ORDER BY n.awaited_at LIMIT 1 OFFSET {MAX_LINKED_CALLS}), {}) \
             AND coalesce(a.parent_at, 0) <= k.column3 AND c.id = a.call_id",
            time::LATEST
        ));
        let link_rows = links.into_iter().map(|(key, start, changed_at)| values![key, start, changed_at]).collect();
        let mut rows: Vec<(String, i64, i64)> = self.inner.fetch_by_rows(link_query, link_rows).await?;
        rows.extend(self.find_next_prefix_uses(prefix_keys).await?);
        Ok(rows.into_iter().map(QueuedCall::from).collect())
    }
}

impl WriteTransaction {
    pub async fn enqueue_calls(&mut self, mut calls: Vec<QueuedCall>) -> Result<()> {
        calls.sort_unstable();
        calls.dedup();
        let is_same_entry = |earlier: &QueuedCall, later: &QueuedCall| {
            earlier.app == later.app && later.position.at - earlier.position.at <= MAX_GAP_WITHIN_ENTRY
        };
        let mut entries = Vec::new();
        for group in calls.chunk_by(is_same_entry) {
            entries.push(QueueEntry {
                id: self.allocate_id(),
                app: group[0].app.clone(),
                from_at: group[0].position.at,
                from_rank: group[0].position.rank,
                to_at: group[group.len() - 1].position.at,
                call_count: group.len() as i64,
            });
        }
        self.inner.insert_rows(entries, "").await.map(drop)
    }

    /// Counts a round for each of `apps`, and replaces the entries `done_ids` by `remainders`.
    pub async fn finish_rounds(
        &mut self,
        apps: &[String],
        done_ids: &[i64],
        remainders: Vec<QueueEntry>,
    ) -> Result<()> {
        self.inner.execute_by_keys(sql!("DELETE FROM analysis_queue WHERE id IN ({})"), done_ids).await?;
        self.inner.insert_rows(remainders, "").await?;
        let upsert = "INSERT INTO analysis_rounds (app, round) VALUES {} \
            ON CONFLICT (app) DO UPDATE SET round = analysis_rounds.round + 1";
        self.inner.execute_by_rows(upsert, apps.iter().map(|app| values![app, 1]).collect()).await.map(drop)
    }
}
