//! Checks that every rollup equals the sum of its calls, in one pass and in constant memory.
//!
//! Each side is reduced to a checksum: the sum of every counter times a hash of its row and column.
//! The checksum is linear, so it does not depend on how contributions were grouped into rows.

use itertools::Itertools;

use super::{
    call_rows::StoredCall,
    connection::Row,
    conversations::{ConversationDeltas, ConversationKey, ROLLUP_KEY_COLUMNS},
    counters::{RowDelta, Totals},
    error::Result,
    rollups::{KEY_COLUMNS, RollupDeltas, RollupMetric},
    sql::{Value, sql},
    transaction::ReadTransaction,
};
use crate::domain::{CacheCounts, CompactionCounts, ConversationCounts, Counters, Digest, FindingCounts, SpendCounts};

const CALLS_PER_PAGE: usize = 5000;
/// No label contains a control character.
const KEY_SEPARATOR: &str = "\t";

#[derive(Clone, Copy, Default, PartialEq)]
struct Checksum(i128);

impl Checksum {
    fn add_row<C: Counters>(&mut self, key: &str, totals: &Totals<C>) {
        let counts = totals.counters.iter_counts().chain([totals.contribution_count]).map(i128::from);
        let mut weight = Digest::from_bytes(key);
        for value in counts.chain(totals.counters.iter_amounts().map(|amount| amount.0)) {
            weight = weight.chain_bytes("column");
            self.0 = self.0.wrapping_add(value.wrapping_mul((weight.0 | 1).into()));
        }
    }

    fn add_deltas<C: Counters>(&mut self, deltas: Vec<RowDelta<C>>) {
        let format_value = |value: Value| match value {
            Value::Integer(Some(number)) => number.to_string(),
            Value::Text(Some(text)) => text,
            other => unreachable!("a rollup key has the value {other:?}"),
        };
        for delta in deltas {
            self.add_row(&delta.key.into_iter().map(format_value).join(KEY_SEPARATOR), &delta.totals);
        }
    }

    fn add_calls<M: RollupMetric>(&mut self, calls: &[StoredCall]) {
        let mut deltas = RollupDeltas::<M>::default();
        for stored in calls {
            deltas.add_record(&stored.record, 1);
        }
        self.add_deltas(deltas.to_row_deltas());
    }

    fn add_conversations(&mut self, calls: &[StoredCall]) {
        let mut deltas = ConversationDeltas::default();
        for stored in calls {
            deltas.add_record(&stored.record, 1);
        }
        let ids =
            calls.iter().filter_map(|stored| ConversationKey::from_record(&stored.record).zip(stored.conversation_id));
        self.add_deltas(deltas.to_row_deltas(&ids.collect()));
    }
}

impl ReadTransaction {
    /// The names of the rollup tables that differ from the calls.
    pub async fn find_inconsistent_rollups(&mut self) -> Result<Vec<&'static str>> {
        let [mut spend, mut cache, mut findings, mut compactions, mut conversations] = [Checksum::default(); 5];
        let mut cursor = 0;
        while let calls @ [_, ..] = &self.fetch_calls_by_id(&mut cursor, CALLS_PER_PAGE).await?[..] {
            spend.add_calls::<SpendCounts>(calls);
            cache.add_calls::<CacheCounts>(calls);
            findings.add_calls::<FindingCounts>(calls);
            compactions.add_calls::<CompactionCounts>(calls);
            conversations.add_conversations(calls);
        }
        let stored_conversations =
            self.compute_checksum::<ConversationCounts>("conversation_rollups", &ROLLUP_KEY_COLUMNS).await?;
        let results = [
            (SpendCounts::TABLE, spend == self.compute_rollup_checksum::<SpendCounts>().await?),
            (CacheCounts::TABLE, cache == self.compute_rollup_checksum::<CacheCounts>().await?),
            (FindingCounts::TABLE, findings == self.compute_rollup_checksum::<FindingCounts>().await?),
            (CompactionCounts::TABLE, compactions == self.compute_rollup_checksum::<CompactionCounts>().await?),
            ("conversation_rollups", conversations == stored_conversations),
        ];
        Ok(results.into_iter().filter(|(_, is_equal)| !is_equal).map(|(table, _)| table).collect())
    }

    async fn compute_rollup_checksum<M: RollupMetric>(&mut self) -> Result<Checksum> {
        self.compute_checksum::<M>(M::TABLE, &[&KEY_COLUMNS[..], M::CATEGORY_COLUMNS].concat()).await
    }

    async fn compute_checksum<C: Counters>(&mut self, table: &str, key_columns: &[&str]) -> Result<Checksum> {
        let key = key_columns.join(&format!(" || '{KEY_SEPARATOR}' || "));
        let query = sql!(format!("SELECT {key}, {} FROM {table}", Totals::<C>::list_columns().join(", ")));
        let mut checksum = Checksum::default();
        let mut add_row = |row: &Row| {
            checksum.add_row(&row.get_text(0)?, &Totals::<C>::from_row(row, 1)?);
            Ok(())
        };
        self.inner.visit_rows(query, &mut add_row).await?;
        Ok(checksum)
    }
}
