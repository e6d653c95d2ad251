//! The tables `conversations` and `conversation_rollups`: updates, and lookups by key.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::{
    connection::Row,
    counters::{RowDelta, Totals},
    error::Result,
    filter::CallFilter,
    sql::{define_row, sql, values},
    statements::expand_keys,
    tags::compute_tag_set_id,
    transaction::{ReadTransaction, WriteTransaction},
};
use crate::domain::{CallRecord, ConversationCounts, Digest, LabelKey, Metric, Micros, Usd, time};

/// The value of a `sole_*` column when the conversation's calls differ in it.
pub(super) const MIXED: i64 = -1;
pub(super) const ROLLUP_KEY_COLUMNS: [&str; 5] = ["conversation_id", "start", "end_user", "tag_set_id", "rate_id"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, sqlx::FromRow)]
pub struct ConversationKey {
    pub name: String,
    pub app: String,
}

impl ConversationKey {
    /// `None` until analysis has derived a conversation that the log does not name.
    pub fn from_record(record: &CallRecord) -> Option<ConversationKey> {
        Some(ConversationKey { name: record.get_conversation_name()?, app: record.call.labels.app.clone() })
    }
}

define_row! {
    struct ConversationRow in "conversations" {
        id: i64,
        name: String,
        app: String,
        first_at: i64,
        last_at: i64,
        sole_model_digest: i64,
        sole_user_digest: i64,
        sole_tag_set_id: i64,
        contribution_count: i64,
        calls: i64,
        compactions: i64,
        cost_nanos: f64,
        avoidable_nanos: f64,
    }
}

/// Merges a delta into the stored row in the way that [`ConversationRow::merge`] merges two deltas.
const MERGE_CLAUSE: &str = "ON CONFLICT (id) DO UPDATE SET \
    first_at = CASE WHEN excluded.first_at < conversations.first_at THEN excluded.first_at ELSE conversations.first_at END, \
    last_at = CASE WHEN excluded.last_at > conversations.last_at THEN excluded.last_at ELSE conversations.last_at END, \
    sole_model_digest = CASE excluded.sole_model_digest WHEN conversations.sole_model_digest THEN excluded.sole_model_digest ELSE -1 END, \
    sole_user_digest = CASE excluded.sole_user_digest WHEN conversations.sole_user_digest THEN excluded.sole_user_digest ELSE -1 END, \
    sole_tag_set_id = CASE excluded.sole_tag_set_id WHEN conversations.sole_tag_set_id THEN excluded.sole_tag_set_id ELSE -1 END, \
    contribution_count = conversations.contribution_count + excluded.contribution_count, \
    calls = conversations.calls + excluded.calls, \
    compactions = conversations.compactions + excluded.compactions, \
    cost_nanos = conversations.cost_nanos + excluded.cost_nanos, \
    avoidable_nanos = conversations.avoidable_nanos + excluded.avoidable_nanos";

impl ConversationRow {
    fn merge(&mut self, other: &ConversationRow) {
        let merge_sole = |own: i64, other: i64| if own == other { own } else { MIXED };
        self.first_at = self.first_at.min(other.first_at);
        self.last_at = self.last_at.max(other.last_at);
        self.sole_model_digest = merge_sole(self.sole_model_digest, other.sole_model_digest);
        self.sole_user_digest = merge_sole(self.sole_user_digest, other.sole_user_digest);
        self.sole_tag_set_id = merge_sole(self.sole_tag_set_id, other.sole_tag_set_id);
        self.contribution_count += other.contribution_count;
        self.calls += other.calls;
        self.compactions += other.compactions;
        self.cost_nanos += other.cost_nanos;
        self.avoidable_nanos += other.avoidable_nanos;
    }
}

/// The key of a row of `conversation_rollups` within its conversation.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct DayKey {
    start: Micros,
    user: String,
    tag_set_id: i64,
    rate_id: Digest,
}

struct ConversationDelta {
    lifetime: ConversationRow,
    days: HashMap<DayKey, Totals<ConversationCounts>>,
}

#[derive(Default)]
pub(super) struct ConversationDeltas(HashMap<ConversationKey, ConversationDelta>);

fn round_up_to_nanos(amount: Usd) -> f64 {
    amount.clamp_to_zero().0.cast_unsigned().div_ceil(Usd::NANODOLLAR.0.cast_unsigned()) as f64
}

impl ConversationDeltas {
    /// Adds the record's contributions for a `sign` of 1, and removes them for -1.
    pub fn add_record(&mut self, record: &CallRecord, sign: i64) {
        let call = &record.call;
        let tag_set_id = compute_tag_set_id(&call.labels.tags);
        ConversationCounts::visit_contributions(record, &mut |rate, (), counts| {
            let Some(key) = ConversationKey::from_record(record) else { return };
            let lifetime = ConversationRow {
                first_at: call.at,
                last_at: call.at,
                sole_model_digest: Digest::from_bytes(&rate.model).to_i64(),
                sole_user_digest: Digest::from_bytes(&call.labels.user).to_i64(),
                sole_tag_set_id: tag_set_id,
                contribution_count: sign,
                calls: counts.calls * sign,
                compactions: counts.compactions * sign,
                cost_nanos: round_up_to_nanos(counts.cost) * sign as f64,
                avoidable_nanos: round_up_to_nanos(counts.avoidable) * sign as f64,
                ..ConversationRow::default()
            };
            let delta = self
                .0
                .entry(key)
                .and_modify(|delta| delta.lifetime.merge(&lifetime))
                .or_insert_with(|| ConversationDelta { lifetime, days: HashMap::default() });
            let start = time::round_down(call.at, time::DAY);
            let day_key = DayKey { start, user: call.labels.user.clone(), tag_set_id, rate_id: rate.id };
            *delta.days.entry(day_key).or_default() += Totals::from_contribution(counts, sign);
        });
    }

    /// The changes to `conversation_rollups`, for conversations with these `ids`.
    pub fn to_row_deltas(&self, ids: &HashMap<ConversationKey, i64>) -> Vec<RowDelta<ConversationCounts>> {
        let mut changes = Vec::new();
        for (key, delta) in &self.0 {
            let id = ids.get(key).copied().unwrap_or_default();
            changes.extend(
                delta.days.iter().filter(|(_, totals)| !totals.is_zero()).map(|(day, totals)| (id, day, totals)),
            );
        }
        changes.sort_unstable_by_key(|(id, day, _)| (*id, *day));
        let to_delta = |(id, day, totals): (i64, &DayKey, &Totals<ConversationCounts>)| RowDelta {
            key: values![id, day.start, &day.user, day.tag_set_id, day.rate_id],
            totals: *totals,
        };
        changes.into_iter().map(to_delta).collect()
    }
}

impl WriteTransaction {
    /// Returns the id of each conversation in `deltas`.
    pub(super) async fn update_conversations(
        &mut self,
        deltas: ConversationDeltas,
    ) -> Result<HashMap<ConversationKey, i64>> {
        let mut ids = self.find_conversation_ids(deltas.0.keys()).await?;
        let mut rows = Vec::with_capacity(deltas.0.len());
        let mut reduced_ids = Vec::new();
        for (key, delta) in deltas.0.iter().sorted_unstable_by_key(|(key, delta)| (delta.lifetime.first_at, *key)) {
            let id = match ids.get(key) {
                Some(id) => *id,
                None => *ids.entry(key.clone()).or_insert(self.allocate_id()),
            };
            if delta.lifetime.contribution_count < 0 {
                reduced_ids.push(id);
            }
            rows.push(ConversationRow { id, name: key.name.clone(), app: key.app.clone(), ..delta.lifetime });
        }
        self.inner.insert_rows(rows, MERGE_CLAUSE).await?;
        let delete = sql!("DELETE FROM conversations WHERE contribution_count = 0 AND id IN ({})");
        self.inner.execute_by_keys(delete, &reduced_ids).await?;
        self.inner.add_to_counters("conversation_rollups", &ROLLUP_KEY_COLUMNS, deltas.to_row_deltas(&ids)).await?;
        Ok(ids)
    }
}

impl ReadTransaction {
    pub(super) async fn find_conversation_ids(
        &mut self,
        keys: impl Iterator<Item = &ConversationKey>,
    ) -> Result<HashMap<ConversationKey, i64>> {
        let rows = keys.sorted_unstable().map(|key| values![&key.name, &key.app]).collect();
        let query = sql!(
            "SELECT v.name, v.app, v.id FROM (VALUES {}) AS k CROSS JOIN conversations v \
             WHERE v.name = k.column1 AND v.app = k.column2"
        );
        let found: Vec<(String, String, i64)> = self.inner.fetch_by_rows(query, rows).await?;
        Ok(found.into_iter().map(|(name, app, id)| (ConversationKey { name, app }, id)).collect())
    }

    /// Replaces the conditions on the conversation name and the app by the ids that they select.
    pub async fn resolve_conversation_filter(&mut self, filter: &CallFilter) -> Result<CallFilter> {
        let mut query = sql!("SELECT c.id FROM conversations c WHERE true");
        for label in &filter.labels {
            match label.key {
                LabelKey::Conversation => query.append(sql!(" AND c.name")),
                LabelKey::App => query.append(sql!(" AND c.app")),
                _ => continue,
            }
            query.append_in_list(&label.values);
        }
        let mut ids: Vec<i64> = self.inner.fetch_all(query).await?.into_iter().map(|(id,)| id).collect();
        if let Some(allowed_ids) = &filter.conversation_ids {
            ids.retain(|id| allowed_ids.contains(id));
        }
        Ok(CallFilter {
            conversation_ids: Some(ids),
            ..filter.without_labels(&[LabelKey::Conversation, LabelKey::App])
        })
    }

    /// Those of `keys` that have no call at or after `at`.
    pub async fn find_ended_conversations(
        &mut self,
        keys: Vec<&ConversationKey>,
        at: Micros,
    ) -> Result<HashSet<ConversationKey>> {
        let rows = keys.into_iter().map(|key| values![&key.name, &key.app]).collect();
        let query = sql!(
            "SELECT v.name, v.app, v.last_at FROM (VALUES {}) AS k CROSS JOIN conversations v \
             WHERE v.name = k.column1 AND v.app = k.column2"
        );
        let mut found: Vec<(String, String, Micros)> = self.inner.fetch_by_rows(query, rows).await?;
        found.retain(|(_, _, last_at)| *last_at < at);
        Ok(found.into_iter().map(|(name, app, _)| ConversationKey { name, app }).collect())
    }

    /// Sums the UTC days that start in `days`, for each of `ids` that has a matching row.
    pub async fn sum_conversation_rollups(
        &mut self,
        filter: &CallFilter,
        ids: &[i64],
        days: &Range<Micros>,
    ) -> Result<Vec<(i64, ConversationCounts)>> {
        let sums = Totals::<ConversationCounts>::build_sum_columns("");
        let mut query = sql!(
            format!("SELECT c.conversation_id, {sums} FROM conversation_rollups c WHERE c.start >= ? AND c.start < ?"),
            days.start,
            days.end
        );
        query.append(filter.without_labels(&[LabelKey::App, LabelKey::Conversation]).build_rollup_conditions());
        query.append(sql!(" AND c.conversation_id IN ({}) GROUP BY c.conversation_id"));
        let read_row = |row: &Row| Ok((row.get_integer(0)?, Totals::from_row(row, 1)?.counters));
        self.inner.map_rows(expand_keys(&query, ids), read_row).await
    }

    /// The time of the last matching call of each of `ids` that has one.
    pub async fn find_last_call_times(&mut self, filter: &CallFilter, ids: &[i64]) -> Result<HashMap<i64, Micros>> {
        let mut query = sql!("SELECT v.id, (SELECT c.at FROM calls c WHERE c.conversation_id = v.id");
        query.append(filter.without_labels(&[LabelKey::App, LabelKey::Conversation]).build_call_conditions());
        query.append(sql!(" ORDER BY c.at DESC LIMIT 1) FROM conversations v WHERE v.id IN ({})"));
        let rows: Vec<(i64, Option<Micros>)> = self.inner.fetch_by_keys(query, ids).await?;
        Ok(rows.into_iter().filter_map(|(id, at)| Some((id, at?))).collect())
    }
}
