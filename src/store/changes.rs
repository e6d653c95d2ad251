//! The only code that changes calls. It updates their rollups, conversations and queue entries in
//! the same transaction.

use foldhash::HashMap;
use itertools::Itertools;

use super::{
    call_rows::{CallRow, ChildRows, StoredCall},
    conversations::{ConversationDeltas, ConversationKey},
    encoding::Versioned,
    error::Result,
    filter::COMPACTED_CODE,
    prefix_uses::list_prefix_rows,
    queue::{ChangedCall, QueuedCall},
    rollups::RollupDeltas,
    sql::{Value, define_row, sql, values},
    transaction::WriteTransaction,
};
use crate::{
    domain::{Analysis, CacheCounts, Call, CallRecord, CompactionCounts, Digest, FindingCounts, SpendCounts},
    recorder::deduplicate::list_indexed_keys,
};

#[derive(Default)]
pub struct CallChanges {
    pub removed: Vec<StoredCall>,
    /// They must not have an analysis.
    pub added: Vec<CallRecord>,
}

pub struct NewAnalysis {
    /// The call with its previous analysis, if it had one.
    pub stored: StoredCall,
    pub analysis: Analysis,
}

define_row! {
    struct AnalysisRow in "analyses" {
        call_id: i64,
        awaited_link: Option<i64>,
        awaited_at: Option<i64>,
        parent_at: Option<i64>,
        result: Vec<u8>,
    }
}

/// Changes to the rollups that depend on analysis.
#[derive(Default)]
struct AnalysisDeltas {
    cache: RollupDeltas<CacheCounts>,
    findings: RollupDeltas<FindingCounts>,
    compactions: RollupDeltas<CompactionCounts>,
}

impl AnalysisDeltas {
    fn add_record(&mut self, record: &CallRecord, sign: i64) {
        self.cache.add_record(record, sign);
        self.findings.add_record(record, sign);
        self.compactions.add_record(record, sign);
    }
}

impl WriteTransaction {
    pub async fn apply_changes(&mut self, changes: CallChanges) -> Result<()> {
        let mut spend_deltas = RollupDeltas::<SpendCounts>::default();
        let mut analysis_deltas = AnalysisDeltas::default();
        let mut conversation_deltas = ConversationDeltas::default();
        let mut queued_calls = Vec::new();
        let removals = changes.removed.iter().map(|stored| (&stored.record, -1));
        for (record, sign) in removals.chain(changes.added.iter().map(|record| (record, 1))) {
            spend_deltas.add_record(record, sign);
            analysis_deltas.add_record(record, sign);
            conversation_deltas.add_record(record, sign);
            queued_calls.push(QueuedCall { app: record.call.labels.app.clone(), position: record.position });
        }

        let conversation_ids = self.update_conversations(conversation_deltas).await?;
        self.delete_call_rows(&changes.removed).await?;
        self.insert_call_rows(&changes.added, &conversation_ids).await?;
        self.update_rollups(spend_deltas).await?;
        self.update_analysis_rollups(analysis_deltas).await?;
        let removed_calls: Vec<_> =
            changes.removed.iter().map(|stored| ChangedCall::from_record(&stored.record)).collect();
        queued_calls.extend(self.find_dependent_calls(&removed_calls, None).await?);
        self.enqueue_calls(queued_calls).await
    }

    pub async fn save_analyses(&mut self, mut results: Vec<NewAnalysis>) -> Result<()> {
        results.sort_unstable_by_key(|result| result.stored.id);
        let mut analysis_deltas = AnalysisDeltas::default();
        let mut conversation_deltas = ConversationDeltas::default();
        let mut analysis_rows = Vec::with_capacity(results.len());
        let mut code_rows = Vec::new();
        let mut removed_prefix_rows = Vec::new();
        let mut added_prefix_rows = Vec::new();
        let mut reanalyzed_ids = Vec::new();
        let mut moved_calls = Vec::new();
        for NewAnalysis { stored: StoredCall { id, mut record, .. }, analysis } in results {
            let previous_root = record.analysis.as_ref().and_then(|previous| previous.conversation_root);
            let is_moved = previous_root != analysis.conversation_root;
            let changes_conversation = is_moved || record.sum_avoidable() != analysis.sum_avoidable();
            if record.analysis.is_some() {
                reanalyzed_ids.push(id);
            }
            let awaited_link = analysis.awaited_link.map(Digest::to_i64);
            analysis_rows.push(AnalysisRow {
                call_id: id,
                awaited_link,
                awaited_at: awaited_link.and(Some(record.position.at)),
                parent_at: awaited_link.and(analysis.parent).map(|parent| parent.at),
                result: analysis.encode(),
            });
            let previous_keys = record.analysis.as_ref().map_or_default(|previous| previous.prefix_keys.as_slice());
            if previous_keys != analysis.prefix_keys {
                removed_prefix_rows.extend(list_prefix_rows(id, record.position.at, previous_keys));
                added_prefix_rows.extend(list_prefix_rows(id, record.position.at, &analysis.prefix_keys));
            }
            code_rows.extend(list_codes(&analysis).map(|code| values![id, code]));

            analysis_deltas.add_record(&record, -1);
            if changes_conversation {
                conversation_deltas.add_record(&record, -1);
            }
            record.analysis = Some(analysis);
            analysis_deltas.add_record(&record, 1);
            if changes_conversation {
                conversation_deltas.add_record(&record, 1);
            }
            if is_moved && let Some(key) = ConversationKey::from_record(&record) {
                moved_calls.push((id, key));
            }
        }

        let conversation_ids = self.update_conversations(conversation_deltas).await?;
        let moves = moved_calls.into_iter().map(|(id, key)| values![id, conversation_ids[&key]]).collect();
        let update =
            "UPDATE calls SET conversation_id = moved.column2 FROM (VALUES {}) AS moved WHERE calls.id = moved.column1";
        self.inner.execute_by_rows(update, moves).await?;
        self.inner.upsert_rows(analysis_rows).await?;
        self.inner.execute_by_keys(sql!("DELETE FROM call_codes WHERE call_id IN ({})"), &reanalyzed_ids).await?;
        self.inner.execute_by_rows("INSERT INTO call_codes (call_id, code) VALUES {}", code_rows).await?;
        self.delete_prefix_uses(removed_prefix_rows).await?;
        self.insert_prefix_uses(added_prefix_rows).await?;
        self.update_analysis_rollups(analysis_deltas).await
    }

    async fn update_analysis_rollups(&mut self, deltas: AnalysisDeltas) -> Result<()> {
        self.update_rollups(deltas.cache).await?;
        self.update_rollups(deltas.findings).await?;
        self.update_rollups(deltas.compactions).await
    }

    pub(super) async fn delete_call_rows(&mut self, calls: &[StoredCall]) -> Result<()> {
        let ids: Vec<_> = calls.iter().map(|stored| stored.id).collect();
        self.inner.execute_by_keys(sql!("DELETE FROM calls WHERE id IN ({})"), &ids).await?;
        for table in ["iterations", "call_errors", "boundaries", "usage_totals", "analyses", "call_codes"] {
            self.inner.execute_by_keys(sql!(format!("DELETE FROM {table} WHERE call_id IN ({{}})")), &ids).await?;
        }
        let mut prefix_rows = Vec::new();
        for StoredCall { id, record, .. } in calls {
            let keys = record.analysis.as_ref().map_or_default(|analysis| analysis.prefix_keys.as_slice());
            prefix_rows.extend(list_prefix_rows(*id, record.position.at, keys));
        }
        self.delete_prefix_uses(prefix_rows).await?;
        let identities = list_identity_rows(calls.iter().map(|stored| (stored.id, &stored.record.call)));
        let delete =
            "DELETE FROM identities WHERE (key, prompt_tokens, call_id) IN (SELECT * FROM (VALUES {}) AS removed)";
        self.inner.execute_by_rows(delete, identities).await.map(drop)
    }

    async fn insert_call_rows(
        &mut self,
        records: &[CallRecord],
        conversation_ids: &HashMap<ConversationKey, i64>,
    ) -> Result<()> {
        let mut call_rows = Vec::with_capacity(records.len());
        let mut child_rows = ChildRows::default();
        for record in records {
            let id = self.allocate_id();
            let conversation_id = ConversationKey::from_record(record).map(|key| conversation_ids[&key]);
            call_rows.push(CallRow::from_record(id, conversation_id, record));
            child_rows.add_call(id, &record.call);
        }
        let identities = list_identity_rows(call_rows.iter().zip(records).map(|(row, record)| (row.id, &record.call)));
        self.insert_rates(records.iter().flat_map(|record| record.call.iter_rates()).collect()).await?;
        self.insert_tag_sets(records.iter().map(|record| &record.call.labels.tags).collect()).await?;
        self.inner.insert_rows(call_rows, "").await?;
        self.inner.insert_rows(child_rows.iterations, "").await?;
        self.inner.insert_rows(child_rows.errors, "").await?;
        self.inner.insert_rows(child_rows.boundaries, "").await?;
        self.inner.insert_rows(child_rows.totals, "").await?;
        let insert = "INSERT INTO identities (key, prompt_tokens, call_id) VALUES {}";
        self.inner.execute_by_rows(insert, identities).await.map(drop)
    }
}

/// In key order.
fn list_identity_rows<'a>(calls: impl Iterator<Item = (i64, &'a Call)>) -> Vec<Vec<Value>> {
    let keys = calls.flat_map(|(id, call)| list_indexed_keys(call).into_iter().map(move |key| (key, id)));
    let sorted_keys = keys.sorted_unstable_by_key(|(key, _)| key.digest.to_i64());
    sorted_keys.map(|(key, id)| values![key.digest, key.prompt_tokens, id]).collect()
}

/// The codes under which the rollups count the call.
fn list_codes(analysis: &Analysis) -> impl Iterator<Item = &'static str> {
    let mut codes: Vec<_> = analysis.findings.iter().map(|finding| finding.category.code.as_str()).collect();
    if let Some(cause) = analysis.verdict.cause
        && analysis.is_cache_relevant()
    {
        codes.push(cause.into());
    }
    if !analysis.compactions.is_empty() {
        codes.push(COMPACTED_CODE);
    }
    codes.into_iter().sorted_unstable().dedup()
}
