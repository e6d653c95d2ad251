//! Finds and deletes the shared rows that no call uses any longer.

use foldhash::HashSet;

use super::{
    connection::Row,
    error::Result,
    sql::sql,
    transaction::{ReadTransaction, WriteTransaction},
};
use crate::domain::Digest;

impl ReadTransaction {
    pub async fn list_segment_and_text_ids(&mut self) -> Result<HashSet<Digest>> {
        let mut ids = HashSet::default();
        let mut add_id = |row: &Row| row.get_integer(0).map(|id| _ = ids.insert(id.into()));
        self.inner.visit_rows(sql!("SELECT id FROM segments UNION ALL SELECT id FROM texts"), &mut add_id).await?;
        Ok(ids)
    }
}

impl WriteTransaction {
    /// `ids` can mix the ids of segments and of texts.
    pub async fn delete_segments_and_texts(&mut self, ids: &[Digest]) -> Result<()> {
        self.inner.execute_by_keys(sql!("DELETE FROM segments WHERE id IN ({})"), ids).await?;
        self.inner.execute_by_keys(sql!("DELETE FROM texts WHERE id IN ({})"), ids).await
    }

    /// Deletes every other row that can still have a label of a deleted call.
    pub async fn delete_unused_labels(&mut self) -> Result<()> {
        self.delete_unused_tag_sets().await?;
        for statement in [
            "DELETE FROM transcript_inputs \
             WHERE NOT EXISTS (SELECT 1 FROM conversations v WHERE v.name = transcript_inputs.conversation)",
            "DELETE FROM conversation_labels \
             WHERE NOT EXISTS (SELECT 1 FROM conversations v WHERE v.name = conversation_labels.conversation)",
            "DELETE FROM analysis_rounds WHERE NOT EXISTS (SELECT 1 FROM calls c WHERE c.app = analysis_rounds.app)",
            // Only the name of a delivered alert is read again.
            "UPDATE alerts SET message = '' WHERE next_try_at IS NULL AND message <> ''",
        ] {
            self.inner.execute(sql!(statement)).await?;
        }
        Ok(())
    }
}
