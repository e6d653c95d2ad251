//! The stages of the migration. Each step is one transaction that also records its progress in `state`.

use std::fmt;

use strum::{EnumString, IntoStaticStr};

use super::{
    convert::{RatesByOldId, convert_bookmark, convert_call, convert_rate, decode_body},
    totals::find_total_mismatch,
    types as old,
};
use crate::{
    domain::{CallPosition, CallRecord, Digest, Segment},
    store::{
        changes::CallChanges,
        encoding::Versioned,
        error::{Error, Result},
        prompts::SegmentRow,
        sql::{get_variant_name, parse_column, sql},
        transaction::{ReadTransaction, Store, WriteTransaction},
    },
};

const ROWS_PER_STEP: i64 = 8000;
/// The tables that the SQL migration renamed to `format1_…`, because format 2 has tables of these names.
const RENAMED_TABLES: [&str; 7] = ["state", "rates", "calls", "identities", "segments", "conversations", "analyses"];
const OTHER_FORMAT1_TABLES: [&str; 5] = ["imports", "work", "rounds", "peaks", "rollups"];
const OTHER_FORMAT2_TABLES: [&str; 20] = [
    "price_config",
    "tags",
    "iterations",
    "call_errors",
    "boundaries",
    "usage_totals",
    "conversation_labels",
    "transcript_inputs",
    "bookmarks",
    "tombstones",
    "call_codes",
    "prefix_uses",
    "analysis_queue",
    "analysis_rounds",
    "spend_rollups",
    "cache_rollups",
    "finding_rollups",
    "compaction_rollups",
    "conversation_rollups",
    "webhook_state",
];

/// In the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum MigrationStage {
    Segments,
    Calls,
    Comparison,
    Cleanup,
    /// The caller analyzes the migrated calls before it runs this stage's step.
    Analysis,
}

pub struct MigrationProgress {
    pub stage: MigrationStage,
    /// False for a new database, which passes through the same stages.
    pub has_calls: bool,
    /// Of the calls that have been copied.
    percent: i64,
}

impl fmt::Display for MigrationProgress {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.stage {
            MigrationStage::Segments => formatter.write_str("copying prompt fingerprints"),
            MigrationStage::Calls => write!(formatter, "copying calls, {}% done", self.percent),
            MigrationStage::Comparison => formatter.write_str("comparing the totals of each month and rate"),
            MigrationStage::Cleanup => formatter.write_str("the totals are equal; dropping the old tables"),
            MigrationStage::Analysis => formatter.write_str("analyzing the calls"),
        }
    }
}

#[derive(Clone, Copy)]
struct Checkpoint {
    stage: MigrationStage,
    /// The last key that the stage has processed.
    cursor: Option<i64>,
}

impl Checkpoint {
    fn from_stage(stage: MigrationStage) -> Option<Checkpoint> {
        Some(Checkpoint { stage, cursor: None })
    }

    fn get_next_key(self) -> i64 {
        self.cursor.map_or(i64::MIN, |cursor| cursor.saturating_add(1))
    }
}

impl Store {
    /// `None` when the migration is complete.
    pub(crate) async fn get_migration_progress(&self) -> Result<Option<MigrationProgress>> {
        let mut read = self.begin_read().await?;
        let Some(Checkpoint { stage, cursor }) = load_checkpoint(&mut read).await? else { return Ok(None) };
        let table =
            if matches!(stage, MigrationStage::Segments | MigrationStage::Calls) { "format1_calls" } else { "calls" };
        let last_id = read.inner.fetch_integer(sql!(format!("SELECT max(id) FROM {table}"))).await?;
        let mut percent = 0;
        if stage == MigrationStage::Calls {
            percent = cursor.unwrap_or(0) * 100 / last_id.unwrap_or(1).max(1);
        }
        Ok(Some(MigrationProgress { stage, has_calls: last_id.is_some(), percent }))
    }

    /// Does nothing if another process has finished `stage`. If the old data is inconsistent, it restores
    /// format 1 and fails.
    pub(crate) async fn run_migration_step(&self, stage: MigrationStage) -> Result<()> {
        let mut write = self.begin_write().await?;
        let Some(checkpoint) = load_checkpoint(&mut write).await?.filter(|checkpoint| checkpoint.stage == stage) else {
            return Ok(());
        };
        let result = match stage {
            MigrationStage::Segments => copy_segments(&mut write, checkpoint).await,
            MigrationStage::Calls => copy_calls(&mut write, checkpoint).await,
            MigrationStage::Comparison => compare_totals(&mut write).await,
            MigrationStage::Cleanup => drop_old_tables(&mut write, checkpoint).await,
            MigrationStage::Analysis => Ok(None),
        };
        let next = match result {
            Err(Error::Corrupt(cause)) => {
                restore_format1(write).await?;
                return Err(Error::Unsupported(format!(
                    "cannot migrate the database: {cause}. It is still in format 1, and nothing was dropped; \
                     restore a backup, or run `tollbook rebuild` with Tollbook 0.1.0"
                )));
            }
            other => other?,
        };
        let stage_name = next.map(|next| get_variant_name(next.stage));
        let cursor = next.and_then(|next| next.cursor);
        write
            .inner
            .execute(sql!("UPDATE state SET migration_stage = ?, migration_cursor = ?", stage_name, cursor))
            .await?;
        write.commit().await
    }
}

async fn load_checkpoint(read: &mut ReadTransaction) -> Result<Option<Checkpoint>> {
    let query = sql!("SELECT migration_stage, migration_cursor FROM state WHERE migration_stage IS NOT NULL");
    let Some((stage, cursor)) = read.inner.fetch_all::<(String, Option<i64>)>(query).await?.pop() else {
        return Ok(None);
    };
    Ok(Some(Checkpoint { stage: parse_column(&stage)?, cursor }))
}

async fn load_rates(read: &mut ReadTransaction) -> Result<RatesByOldId> {
    let rows: Vec<(i64, Vec<u8>)> = read.inner.fetch_all(sql!("SELECT id, body FROM format1_rates")).await?;
    let convert_row = |(id, body): (i64, Vec<u8>)| {
        Ok((old::Digest(id.cast_unsigned()), convert_rate(decode_body("rates", id, &body)?)))
    };
    rows.into_iter().map(convert_row).collect()
}

async fn copy_segments(write: &mut WriteTransaction, checkpoint: Checkpoint) -> Result<Option<Checkpoint>> {
    let query = sql!(
        "SELECT id, body FROM format1_segments WHERE id >= ? ORDER BY id LIMIT ?",
        checkpoint.get_next_key(),
        ROWS_PER_STEP
    );
    let mut rows = Vec::new();
    for (id, body) in write.inner.fetch_all::<(i64, Vec<u8>)>(query).await? {
        let segment = Segment::from(decode_body::<old::Segment>("segments", id, &body)?);
        let previous_id = segment.previous.map(Digest::to_i64);
        rows.push(SegmentRow { id, previous_id, is_attributed: false, blocks: segment.blocks.encode() });
    }
    let cursor = rows.last().map(|last| last.id);
    let is_done = rows.len() < ROWS_PER_STEP as usize;
    write.inner.upsert_rows(rows).await?;
    Ok(if is_done { Checkpoint::from_stage(MigrationStage::Calls) } else { Some(Checkpoint { cursor, ..checkpoint }) })
}

async fn copy_calls(write: &mut WriteTransaction, checkpoint: Checkpoint) -> Result<Option<Checkpoint>> {
    let rates = load_rates(write).await?;
    let query = sql!(
        "SELECT id, rank, body FROM format1_calls WHERE id >= ? ORDER BY id LIMIT ?",
        checkpoint.get_next_key(),
        ROWS_PER_STEP
    );
    let rows: Vec<(i64, i64, Vec<u8>)> = write.inner.fetch_all(query).await?;
    let cursor = rows.last().map(|(id, ..)| *id);
    let is_done = rows.len() < ROWS_PER_STEP as usize;
    let mut added = Vec::with_capacity(rows.len());
    for (id, rank, body) in rows {
        let call = convert_call(decode_body("calls", id, &body)?, &rates)?;
        added.push(CallRecord { position: CallPosition { at: call.at, rank }, call, analysis: None });
    }
    write.apply_changes(CallChanges { added, removed: Vec::new() }).await?;
    Ok(if is_done {
        Checkpoint::from_stage(MigrationStage::Comparison)
    } else {
        Some(Checkpoint { cursor, ..checkpoint })
    })
}

/// Also copies the rates that no call has any more, and the bookmarks.
async fn compare_totals(write: &mut WriteTransaction) -> Result<Option<Checkpoint>> {
    let rates = load_rates(write).await?;
    if let Some(mismatch) = find_total_mismatch(write, &rates).await? {
        return Err(Error::Corrupt(mismatch));
    }
    write.insert_rates(rates.values().collect()).await?;
    let mut bookmarks = Vec::new();
    for (path_digest, body) in write.inner.fetch_all::<(i64, Vec<u8>)>(sql!("SELECT path, body FROM imports")).await? {
        bookmarks.push(convert_bookmark(path_digest, decode_body("imports", path_digest, &body)?));
    }
    write.save_bookmarks(bookmarks).await?;
    Ok(Checkpoint::from_stage(MigrationStage::Cleanup))
}

/// Drops tables up to the first large one. SQLite writes every freed page to its log, which a
/// single transaction would make as large as the old data.
async fn drop_old_tables(write: &mut WriteTransaction, checkpoint: Checkpoint) -> Result<Option<Checkpoint>> {
    let tables =
        RENAMED_TABLES.map(|name| format!("format1_{name}")).into_iter().chain(OTHER_FORMAT1_TABLES.map(String::from));
    for (index, table) in (0..).zip(tables).filter(|(index, _)| *index >= checkpoint.get_next_key()) {
        let count_query =
            sql!(format!("SELECT count(*) FROM (SELECT 1 FROM {table} LIMIT ?) AS sample"), ROWS_PER_STEP);
        let is_large = write.inner.fetch_integer(count_query).await? == Some(ROWS_PER_STEP);
        write.inner.execute(sql!(format!("DROP TABLE {table}"))).await?;
        if is_large {
            return Ok(Some(Checkpoint { cursor: Some(index), ..checkpoint }));
        }
    }
    Ok(Checkpoint::from_stage(MigrationStage::Analysis))
}

/// Reverts the SQL migration, so that the previous release can open the database again.
async fn restore_format1(mut write: WriteTransaction) -> Result<()> {
    write.inner.execute(sql!("DROP VIEW line_items")).await?;
    for table in RENAMED_TABLES.into_iter().chain(OTHER_FORMAT2_TABLES) {
        write.inner.execute(sql!(format!("DROP TABLE {table}"))).await?;
    }
    for table in RENAMED_TABLES {
        write.inner.execute(sql!(format!("ALTER TABLE format1_{table} RENAME TO {table}"))).await?;
    }
    write.inner.execute(sql!("DELETE FROM _sqlx_migrations WHERE version = 2")).await?;
    write.commit_schema_change().await
}
