//! The `conversation_labels` table: what lists show of a conversation besides its id.

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::{
    error::Result,
    sql::{Sql, define_row, get_variant_name, parse_column, sql},
    transaction::{ReadTransaction, WriteTransaction},
};
use crate::domain::{ConversationLabel, ConversationLabelKind, Digest};

define_row! {
    pub(super) struct ConversationLabelRow in "conversation_labels" {
        id: i64,
        conversation: String,
        kind: String,
        value: String,
        lowercase_value: String,
        at: i64,
    }
}

const KEEP_LATEST_CLAUSE: &str =
    "ON CONFLICT (id) DO UPDATE SET at = excluded.at WHERE excluded.at > conversation_labels.at";

/// A `LIKE` pattern for a lowercase text that contains `search`. Its escape character is `!`.
pub(super) fn build_search_pattern(search: &str) -> String {
    let escaped = search.replace('!', "!!").replace('%', "!%").replace('_', "!_");
    format!("%{}%", escaped.to_ascii_lowercase())
}

pub(super) fn select_labeled_conversations(search: &str) -> Sql {
    let query = "SELECT conversation FROM conversation_labels WHERE lowercase_value LIKE ? ESCAPE '!'";
    sql!(query, build_search_pattern(&search.to_lowercase()))
}

impl ReadTransaction {
    /// In time order.
    pub async fn load_conversation_labels(&mut self, names: &[String]) -> Result<Vec<ConversationLabel>> {
        let query = sql!("SELECT * FROM conversation_labels WHERE conversation IN ({})");
        let mut rows: Vec<ConversationLabelRow> = self.inner.fetch_by_keys(query, names).await?;
        rows.sort_unstable_by_key(|row| (row.at, row.id));
        let to_label = |ConversationLabelRow { conversation, kind, value, at, .. }| {
            Ok(ConversationLabel { conversation, kind: parse_column(&kind)?, value, at })
        };
        rows.into_iter().map(to_label).collect()
    }

    /// The names of the conversations with a label that contains `search`, in any letter case.
    pub async fn search_conversation_labels(&mut self, search: &str) -> Result<HashSet<String>> {
        let rows: Vec<(String,)> = self.inner.fetch_all(select_labeled_conversations(search)).await?;
        Ok(rows.into_iter().map(|(name,)| name).collect())
    }
}

impl WriteTransaction {
    /// Ignores the labels of a conversation that has no call, because its calls can have been deleted.
    pub async fn save_conversation_labels(&mut self, labels: Vec<ConversationLabel>) -> Result<()> {
        let names = labels.iter().map(|label| label.conversation.clone()).unique().collect_vec();
        let query = sql!("SELECT name FROM conversations WHERE name IN ({})");
        let stored_names: HashSet<(String,)> = self.inner.fetch_by_keys(query, &names).await?.into_iter().collect();
        let mut rows = HashMap::default();
        for ConversationLabel { conversation, kind, value, at } in labels.into_iter().sorted_by_key(|label| label.at) {
            if stored_names.contains(&(conversation.clone(),)) {
                let kind = get_variant_name(kind);
                let id = Digest::from_bytes(&conversation).chain_bytes(&kind).chain_bytes(&value).to_i64();
                rows.insert(
                    id,
                    ConversationLabelRow { id, conversation, kind, lowercase_value: value.to_lowercase(), value, at },
                );
            }
        }
        self.inner.insert_rows(rows.into_values().collect(), KEEP_LATEST_CLAUSE).await.map(drop)
    }

    pub async fn delete_conversation_titles(&mut self, names: &[String]) -> Result<()> {
        let kind = get_variant_name(ConversationLabelKind::Title);
        let delete = sql!("DELETE FROM conversation_labels WHERE kind = ? AND conversation IN ({})", kind);
        self.inner.execute_by_keys(delete, names).await
    }
}
