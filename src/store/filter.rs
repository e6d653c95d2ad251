//! Which calls a query covers, and the SQL conditions for that.

use std::{ops::Range, str::FromStr};

use super::sql::{Sql, sql};
use crate::domain::{Call, Digest, FindingCode, LabelKey, Micros, time};

/// The code in `call_codes` of a call that has a compaction.
pub(super) const COMPACTED_CODE: &str = "compacted";

/// Matches the calls whose label `key` has one of `values`. An empty value matches an absent label.
#[derive(Clone, Debug, PartialEq)]
pub struct LabelFilter {
    pub key: LabelKey,
    pub values: Vec<String>,
}

/// The value of the `only` parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallKind {
    /// Calls with this miss cause or finding.
    Code(FindingCode),
    Compacted,
    Unpriced,
    Incomplete,
    Failed,
}

/// A call must meet every condition.
#[derive(Clone, Debug)]
pub struct CallFilter {
    pub time: Range<Micros>,
    pub labels: Vec<LabelFilter>,
    /// Canonical model ids. A call matches if any of its iterations does. Empty means all models.
    pub models: Vec<String>,
    pub kind: Option<CallKind>,
    pub conversation_ids: Option<Vec<i64>>,
    /// The key of a `Link::Content`.
    pub link: Option<Digest>,
}

impl LabelFilter {
    pub fn new(key: LabelKey, value: &str) -> LabelFilter {
        LabelFilter { key, values: vec![value.into()] }
    }

    pub fn matches_value(&self, value: &str) -> bool {
        self.values.iter().any(|expected| expected == value)
    }

    pub fn matches_call(&self, call: &Call) -> bool {
        self.matches_value(call.labels.get(&self.key))
    }

    /// Appends ` AND …` for a table that has the label columns, under the alias `c`.
    pub(super) fn append_condition(&self, query: &mut Sql) {
        query.append(sql!(" AND "));
        query.append(select_label(&self.key));
        query.append_in_list(&self.values);
    }
}

/// The SQL expression for a label's value in the table with the alias `c`.
pub(super) fn select_label(key: &LabelKey) -> Sql {
    match key {
        LabelKey::App => sql!("c.app"),
        LabelKey::User => sql!("c.end_user"),
        LabelKey::Agent => sql!("c.agent"),
        LabelKey::Conversation => sql!("coalesce((SELECT name FROM conversations WHERE id = c.conversation_id), '')"),
        LabelKey::Tag(name) => select_tag("c.tag_set_id", name),
    }
}

pub(super) fn select_tag(tag_set_column: &str, name: &str) -> Sql {
    sql!(format!("coalesce((SELECT value FROM tags t WHERE t.tag_set_id = {tag_set_column} AND t.name = ?), '')"), name)
}

impl CallKind {
    pub const EXPECTED_VALUES: &str = "a cause, a finding's code, compacted, unpriced, incomplete or failed";

    pub fn as_str(self) -> &'static str {
        match self {
            CallKind::Code(code) => code.as_str(),
            CallKind::Compacted => COMPACTED_CODE,
            CallKind::Unpriced => "unpriced",
            CallKind::Incomplete => "incomplete",
            CallKind::Failed => "failed",
        }
    }
}

impl FromStr for CallKind {
    type Err = strum::ParseError;

    fn from_str(name: &str) -> Result<CallKind, strum::ParseError> {
        let other_kinds = [CallKind::Compacted, CallKind::Unpriced, CallKind::Incomplete, CallKind::Failed];
        match other_kinds.into_iter().find(|kind| kind.as_str() == name) {
            Some(kind) => Ok(kind),
            None => name.parse().map(CallKind::Code),
        }
    }
}

impl Default for CallFilter {
    fn default() -> CallFilter {
        CallFilter {
            time: time::ALL_TIME,
            labels: Vec::new(),
            models: Vec::new(),
            kind: None,
            conversation_ids: None,
            link: None,
        }
    }
}

impl CallFilter {
    pub fn has_label(&self, key: &LabelKey) -> bool {
        self.labels.iter().any(|label| label.key == *key)
    }

    pub(super) fn has_tag(&self) -> bool {
        self.labels.iter().any(|label| matches!(label.key, LabelKey::Tag(_)))
    }

    /// Whether only calls that have a user match.
    pub(super) fn requires_user(&self) -> bool {
        self.labels.iter().any(|label| label.key == LabelKey::User && !label.matches_value(""))
    }

    /// A copy without the conditions on `keys`.
    pub(super) fn without_labels(&self, keys: &[LabelKey]) -> CallFilter {
        let mut filter = self.clone();
        filter.labels.retain(|label| !keys.contains(&label.key));
        filter
    }

    /// The conditions on labels and models for a rollup table with the alias `c`.
    pub(super) fn build_rollup_conditions(&self) -> Sql {
        let mut conditions = Sql::default();
        for label in &self.labels {
            label.append_condition(&mut conditions);
        }
        if !self.models.is_empty() {
            conditions.append(sql!(" AND c.rate_id"));
            conditions.append(self.build_rate_subquery());
        }
        conditions
    }

    /// All conditions, for `calls c`.
    pub(super) fn build_call_conditions(&self) -> Sql {
        let mut conditions = sql!(" AND c.at >= ? AND c.at < ?", self.time.start, self.time.end);
        for label in &self.labels {
            label.append_condition(&mut conditions);
        }
        // The index on `end_user` is partial, and applies only to a query that repeats its condition.
        if self.requires_user() {
            conditions.append(sql!(" AND c.end_user <> ''"));
        }
        if !self.models.is_empty() {
            conditions.append(sql!(" AND (c.rate_id"));
            conditions.append(self.build_rate_subquery());
            conditions.append(sql!(" OR EXISTS (SELECT 1 FROM iterations i WHERE i.call_id = c.id AND i.rate_id"));
            conditions.append(self.build_rate_subquery());
            conditions.append(sql!("))"));
        }
        if let Some(ids) = &self.conversation_ids {
            conditions.append(sql!(" AND c.conversation_id IS NOT NULL AND c.conversation_id"));
            conditions.append_in_list(ids.iter().copied());
        }
        if let Some(link) = self.link {
            conditions.append(sql!(" AND c.link = ?", link));
        }
        conditions.append(match self.kind {
            None => Sql::default(),
            Some(CallKind::Unpriced) => sql!(" AND c.confidence = 'unpriced'"),
            Some(CallKind::Incomplete) => sql!(" AND c.status = 'truncated'"),
            Some(CallKind::Failed) => sql!(" AND c.status = 'failed'"),
            Some(kind @ (CallKind::Code(_) | CallKind::Compacted)) => {
                sql!(" AND EXISTS (SELECT 1 FROM call_codes k WHERE k.call_id = c.id AND k.code = ?)", kind.as_str())
            }
        });
        conditions
    }

    fn build_rate_subquery(&self) -> Sql {
        let mut subquery = sql!(" IN (SELECT id FROM rates WHERE model");
        subquery.append_in_list(&self.models);
        subquery.append(sql!(")"));
        subquery
    }
}
