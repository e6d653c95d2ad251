//! Lists conversations in descending order of a lifetime total, which bounds their total in any period.

use strum::{EnumString, IntoStaticStr};

use super::{
    conversation_labels::{build_search_pattern, select_labeled_conversations},
    conversations::{ConversationKey, MIXED},
    error::Result,
    filter::{CallFilter, select_tag},
    sql::{Sql, Value, sql},
    transaction::ReadTransaction,
};
use crate::domain::{Digest, LabelKey, time::DAY};

#[derive(Clone, Copy, Debug, Default, PartialEq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ConversationOrder {
    #[default]
    Cost,
    Recent,
    Calls,
    Avoidable,
    Compactions,
}

/// A sorted range of one index on `conversations`. A ranking merges the ranges that cover its filter.
#[derive(Clone, Debug)]
pub enum ConversationIndex {
    /// By cost: the conversations that use only this model or, for `None`, several models.
    Cost(Option<String>),
    /// By the last call: the conversations that end less than a day after the period.
    EndingInPeriod,
    /// By the last call: the conversations that end later.
    EndingAfterPeriod,
    Calls,
    Avoidable,
    Compactions,
}

/// A conversation that can have calls which match a filter.
#[derive(Clone, Debug, sqlx::FromRow)]
pub struct ConversationCandidate {
    pub id: i64,
    #[sqlx(flatten)]
    pub key: ConversationKey,
    /// The lifetime value of the sort column: a count, nanodollars or a time.
    pub upper_bound: f64,
}

pub struct IndexQuery<'a> {
    pub index: &'a ConversationIndex,
    /// A substring of the name, the app or a label, in any ASCII letter case.
    pub search: Option<&'a str>,
    /// The last candidate of the previous page.
    pub after: Option<&'a ConversationCandidate>,
    pub min_upper_bound: f64,
    pub limit: usize,
}

impl ConversationOrder {
    fn get_column(self) -> &'static str {
        match self {
            ConversationOrder::Cost => "cost_nanos",
            ConversationOrder::Recent => "last_at",
            ConversationOrder::Calls => "calls",
            ConversationOrder::Avoidable => "avoidable_nanos",
            ConversationOrder::Compactions => "compactions",
        }
    }

    /// A bound in the type of the column, which PostgreSQL needs to use its index.
    fn to_column_value(self, bound: f64) -> Value {
        match self {
            ConversationOrder::Cost | ConversationOrder::Avoidable => bound.into(),
            _ => (bound as i64).into(),
        }
    }

    fn select_candidates(self) -> String {
        format!(
            "SELECT c.id, c.name, c.app, CAST(c.{} AS DOUBLE PRECISION) AS upper_bound FROM conversations c",
            self.get_column()
        )
    }
}

impl ReadTransaction {
    /// The next candidates in descending order of their bound and id.
    pub async fn fetch_conversation_candidates(
        &mut self,
        filter: &CallFilter,
        page: IndexQuery<'_>,
    ) -> Result<Vec<ConversationCandidate>> {
        let day_after_period = filter.time.end + DAY;
        let (order, index_condition) = match page.index {
            ConversationIndex::Cost(model) => {
                let digest = model.as_ref().map_or(MIXED, |model| Digest::from_bytes(model).to_i64());
                (ConversationOrder::Cost, sql!("c.sole_model_digest = ?", digest))
            }
            ConversationIndex::EndingInPeriod => (ConversationOrder::Recent, sql!("c.last_at < ?", day_after_period)),
            ConversationIndex::EndingAfterPeriod => (
                ConversationOrder::Recent,
                sql!(format!("c.last_at - c.first_at > {DAY} AND c.last_at >= ?"), day_after_period),
            ),
            ConversationIndex::Calls => (ConversationOrder::Calls, sql!("true")),
            ConversationIndex::Avoidable => (ConversationOrder::Avoidable, sql!("c.avoidable_nanos > 0")),
            ConversationIndex::Compactions => (ConversationOrder::Compactions, sql!("c.compactions > 0")),
        };
        let column = order.get_column();
        let mut query = sql!(order.select_candidates() + " WHERE ");
        if let Some(after) = page.after {
            query.append(sql!(
                format!("(c.{column}, c.id) < (?, ?) AND "),
                order.to_column_value(after.upper_bound),
                after.id
            ));
        }
        if page.min_upper_bound > 0.0 {
            query.append(sql!(format!("c.{column} >= ? AND "), order.to_column_value(page.min_upper_bound)));
        }
        query.append(index_condition);
        query.append(build_overlap_conditions(filter));
        if let Some(search) = page.search {
            query.append(sql!(" AND (lower(c.name || ' ' || c.app) LIKE ? ESCAPE '!'", build_search_pattern(search)));
            query.append(sql!(" OR c.name IN ("));
            query.append(select_labeled_conversations(search));
            query.append(sql!("))"));
        }
        query.append(sql!(format!(" ORDER BY c.{column} DESC, c.id DESC LIMIT ?"), page.limit as i64));
        self.inner.fetch_all(query).await
    }

    /// The candidates with these distinct `ids`, in no particular order.
    pub async fn find_conversation_candidates(
        &mut self,
        ids: &[i64],
        order: ConversationOrder,
    ) -> Result<Vec<ConversationCandidate>> {
        self.inner.fetch_by_keys(sql!(order.select_candidates() + " WHERE c.id IN ({})"), ids).await
    }
}

/// Excludes the conversations that cannot have a call which matches `filter`.
fn build_overlap_conditions(filter: &CallFilter) -> Sql {
    let list_digests = |values: &[String]| {
        values.iter().map(|value| Digest::from_bytes(value).to_i64()).chain([MIXED]).collect::<Vec<_>>()
    };
    let mut conditions = sql!(" AND c.first_at < ? AND c.last_at >= ?", filter.time.end, filter.time.start);
    for label in &filter.labels {
        match &label.key {
            LabelKey::App => label.append_condition(&mut conditions),
            LabelKey::User => {
                conditions.append(sql!(" AND c.sole_user_digest"));
                conditions.append_in_list(list_digests(&label.values));
            }
            LabelKey::Tag(name) => {
                conditions.append(sql!(" AND (c.sole_tag_set_id = ? OR ", MIXED));
                conditions.append(select_tag("c.sole_tag_set_id", name));
                conditions.append_in_list(&label.values);
                conditions.append(sql!(")"));
            }
            LabelKey::Conversation | LabelKey::Agent => {}
        }
    }
    if !filter.models.is_empty() {
        // SQLite would answer an `OR` from the cost index, and then sort every conversation of the model.
        conditions.append(sql!(" AND CASE c.sole_model_digest WHEN ? THEN true ELSE c.sole_model_digest", MIXED));
        conditions.append_in_list(filter.models.iter().map(Digest::from_bytes));
        conditions.append(sql!(" END"));
    }
    conditions
}
