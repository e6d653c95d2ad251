//! Copies and rebuilds a whole database.

use super::{
    access::AccessKeyRow,
    alerts::AlertRow,
    bookmarks::Bookmark,
    changes::CallChanges,
    connection::{FromAnyRow, Transaction},
    conversation_labels::ConversationLabelRow,
    error::{Error, Result},
    price_config::PriceConfigRow,
    prompts::{SegmentRow, TextRow, TranscriptInputRow},
    sql::{TableRow, Value, sql},
    tombstones::TombstoneRow,
    transaction::{Store, WriteTransaction},
};

const ROWS_PER_PAGE: usize = 5000;
/// The derived tables that `rebuild` can empty at once. It still needs the names in `conversations`.
const DERIVED_TABLES: [&str; 10] = [
    "analyses",
    "call_codes",
    "prefix_uses",
    "analysis_queue",
    "identities",
    "spend_rollups",
    "cache_rollups",
    "finding_rollups",
    "compaction_rollups",
    "conversation_rollups",
];

impl Store {
    /// Copies everything into an empty database, in one transaction. The copied calls are queued for analysis.
    pub async fn copy_to(&self, target: &Store, mut report_progress: impl FnMut(usize)) -> Result<()> {
        let mut source = self.begin_read().await?;
        let mut target = target.begin_write().await?;
        if target.inner.fetch_integer(sql!("SELECT id FROM calls LIMIT 1")).await?.is_some() {
            return Err(Error::Unsupported("the target database already holds calls; copy into an empty one".into()));
        }
        copy_table::<SegmentRow>(&mut source.inner, &mut target.inner).await?;
        copy_table::<TextRow>(&mut source.inner, &mut target.inner).await?;
        copy_table::<TranscriptInputRow>(&mut source.inner, &mut target.inner).await?;
        copy_table::<ConversationLabelRow>(&mut source.inner, &mut target.inner).await?;
        copy_table::<Bookmark>(&mut source.inner, &mut target.inner).await?;
        copy_table::<TombstoneRow>(&mut source.inner, &mut target.inner).await?;
        copy_table::<AccessKeyRow>(&mut source.inner, &mut target.inner).await?;
        copy_table::<AlertRow>(&mut source.inner, &mut target.inner).await?;
        copy_table::<PriceConfigRow>(&mut source.inner, &mut target.inner).await?;
        let mut cursor = 0;
        while let calls @ [_, ..] = &source.fetch_calls_by_id(&mut cursor, ROWS_PER_PAGE).await?[..] {
            let added = calls.iter().map(|stored| stored.record.without_analysis()).collect();
            target.apply_changes(CallChanges { added, removed: Vec::new() }).await?;
            report_progress(calls.len());
        }
        target.commit().await
    }
}

async fn copy_table<T: TableRow + FromAnyRow + Clone>(
    source: &mut Transaction,
    target: &mut Transaction,
) -> Result<()> {
    let key_column = T::COLUMNS[0];
    let mut last_key: Option<Value> = None;
    loop {
        let mut query = sql!(format!("SELECT * FROM {}", T::TABLE));
        if let Some(key) = last_key {
            query.append(sql!(format!(" WHERE {key_column} > ?"), key));
        }
        query.append(sql!(format!(" ORDER BY {key_column} LIMIT ?"), ROWS_PER_PAGE as i64));
        let rows: Vec<T> = source.fetch_all(query).await?;
        let Some(last) = rows.last() else { return Ok(()) };
        last_key = last.clone().into_values().into_iter().next();
        target.insert_rows(rows, "ON CONFLICT DO NOTHING").await?;
    }
}

impl WriteTransaction {
    /// Deletes all derived data and stores every call again, which queues it for analysis.
    pub async fn rebuild_derived_data(&mut self) -> Result<()> {
        for table in DERIVED_TABLES {
            self.inner.execute(sql!(format!("DELETE FROM {table}"))).await?;
        }
        let reset = "UPDATE conversations SET contribution_count = 0, calls = 0, compactions = 0, cost_nanos = 0, avoidable_nanos = 0";
        self.inner.execute(sql!(reset)).await?;
        let end_id = self.get_next_id().await?;
        let mut cursor = 0;
        loop {
            let mut calls = self.fetch_calls_by_id(&mut cursor, ROWS_PER_PAGE).await?;
            calls.retain(|stored| stored.id < end_id);
            if calls.is_empty() {
                break;
            }
            self.delete_call_rows(&calls).await?;
            let added = calls.into_iter().map(|stored| stored.record).collect();
            self.apply_changes(CallChanges { added, removed: Vec::new() }).await?;
        }
        self.inner.execute(sql!("DELETE FROM conversations WHERE contribution_count = 0")).await.map(drop)
    }
}
