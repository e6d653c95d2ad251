//! The `tags` table. Calls with equal tags share one tag set.

use std::collections::BTreeMap;

use foldhash::HashMap;
use itertools::Itertools;

use super::{
    error::Result,
    sql::{define_row, sql},
    transaction::{ReadTransaction, WriteTransaction},
};
use crate::domain::FieldHasher;

pub type Tags = BTreeMap<String, String>;

pub const EMPTY_TAG_SET_ID: i64 = 0;

define_row! {
    struct TagRow in "tags" {
        tag_set_id: i64,
        name: String,
        value: String,
    }
}

pub fn compute_tag_set_id(tags: &Tags) -> i64 {
    let mut hasher = FieldHasher::default();
    for (name, value) in tags {
        hasher.add_text(name, value);
    }
    if tags.is_empty() { EMPTY_TAG_SET_ID } else { hasher.finish().to_i64() }
}

impl ReadTransaction {
    pub(super) async fn load_tag_sets(&mut self, mut ids: Vec<i64>) -> Result<HashMap<i64, Tags>> {
        ids.retain(|id| *id != EMPTY_TAG_SET_ID);
        ids.sort_unstable();
        ids.dedup();
        let mut tag_sets = HashMap::<i64, Tags>::default();
        for row in self.inner.fetch_by_keys::<TagRow>(sql!("SELECT * FROM tags WHERE tag_set_id IN ({})"), &ids).await?
        {
            tag_sets.entry(row.tag_set_id).or_default().insert(row.name, row.value);
        }
        Ok(tag_sets)
    }
}

impl WriteTransaction {
    pub(super) async fn insert_tag_sets(&mut self, tag_sets: Vec<&Tags>) -> Result<()> {
        let mut rows = Vec::new();
        for (tag_set_id, tags) in
            tag_sets.into_iter().map(|tags| (compute_tag_set_id(tags), tags)).unique_by(|set| set.0)
        {
            rows.extend(tags.iter().map(|(name, value)| TagRow {
                tag_set_id,
                name: name.clone(),
                value: value.clone(),
            }));
        }
        self.inner.insert_rows(rows, "ON CONFLICT DO NOTHING").await.map(drop)
    }
}
