//! What a transcript says about a conversation, over its whole life.

use foldhash::HashMap;
use serde::Serialize;
use utoipa::ToSchema;

use super::reader::LedgerReader;
use crate::{domain::ConversationLabelKind, store::Result};

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct ConversationLabels {
    pub slug: Option<String>,
    pub project: Option<String>,
    /// The last one.
    pub branch: Option<String>,
    /// Stored only under `--keep-text`.
    pub title: Option<String>,
}

impl ConversationLabels {
    pub fn get_display_name(&self) -> Option<&str> {
        self.title.as_deref().or(self.slug.as_deref())
    }
}

/// By conversation id.
pub(super) async fn load_conversation_labels(
    reader: &mut LedgerReader,
    ids: &[String],
) -> Result<HashMap<String, ConversationLabels>> {
    let mut labels_by_id = HashMap::<String, ConversationLabels>::default();
    for label in reader.load_conversation_labels(ids).await? {
        let labels = labels_by_id.entry(label.conversation).or_default();
        let field = match label.kind {
            ConversationLabelKind::Slug => &mut labels.slug,
            ConversationLabelKind::Project => &mut labels.project,
            ConversationLabelKind::Branch => &mut labels.branch,
            ConversationLabelKind::Title => &mut labels.title,
        };
        *field = Some(label.value);
    }
    Ok(labels_by_id)
}
