use super::{calendar::TimeUnit, group::Group, reader::LedgerReader};
use crate::store::Result;

const MAX_LISTED_TAGS: usize = 64;

/// Lists the groups that a report can have: the fixed ones, then the user and the tags that calls have.
pub async fn list_available_groups(reader: &mut LedgerReader) -> Result<Vec<Group>> {
    let mut groups = Vec::from([TimeUnit::Day, TimeUnit::Week, TimeUnit::Month, TimeUnit::Hour].map(Group::Time));
    groups.extend([Group::APP, Group::Model, Group::Conversation]);
    groups.extend(reader.list_label_keys(MAX_LISTED_TAGS).await?.into_iter().map(Group::Label));
    Ok(groups)
}
