//! The prompt data that is not in a call's own row: segments, kept text and transcript inputs.

use std::{ops::Range, sync::Arc};

use foldhash::{HashMap, HashSet};

use super::{
    encoding::Versioned,
    error::Result,
    queue::QueuedCall,
    sql::{define_row, sql, values},
    transaction::{ReadTransaction, WriteTransaction},
};
use crate::{
    analysis::MAX_RESPONSE_DURATION,
    domain::{Call, Component, ContentBlock, Digest, Micros, Segment, Segments, TranscriptInput},
};

define_row! {
    pub(super) struct SegmentRow in "segments" {
        id: i64,
        previous_id: Option<i64>,
        is_attributed: bool,
        blocks: Vec<u8>,
    }
}

define_row! {
    pub(super) struct TextRow in "texts" {
        id: i64,
        body: Vec<u8>,
    }
}

define_row! {
    pub(super) struct TranscriptInputRow in "transcript_inputs" {
        id: i64,
        conversation: String,
        agent: String,
        at: i64,
        blocks: Vec<u8>,
    }
}

impl ReadTransaction {
    /// Adds to `segments` every segment of the prompts of `calls` that it lacks.
    pub async fn load_segments(&mut self, calls: impl Iterator<Item = &Call>, segments: &mut Segments) -> Result<()> {
        let heads = calls.filter_map(|call| call.prompt.as_ref()).flat_map(|prompt| prompt.iter_heads());
        let missing_heads: HashSet<_> = heads.filter(|head| !segments.contains_key(head)).collect();
        let query = sql!(
            "WITH RECURSIVE chain (id, previous_id) AS (SELECT id, previous_id FROM segments WHERE id IN ({}) \
             UNION SELECT s.id, s.previous_id FROM chain CROSS JOIN segments s WHERE s.id = chain.previous_id) \
             SELECT s.* FROM chain CROSS JOIN segments s WHERE s.id = chain.id"
        );
        for row in self.inner.fetch_by_keys::<SegmentRow>(query, &Vec::from_iter(missing_heads)).await? {
            let segment =
                Segment { previous: row.previous_id.map(Digest::from), blocks: Versioned::decode(&row.blocks)? };
            segments.insert(row.id.into(), Arc::new(segment));
        }
        Ok(())
    }

    /// The kept text of those of `blocks` that have one.
    pub async fn load_texts(&mut self, blocks: &[Digest]) -> Result<HashMap<Digest, String>> {
        let rows: Vec<TextRow> = self.inner.fetch_by_keys(sql!("SELECT * FROM texts WHERE id IN ({})"), blocks).await?;
        Ok(rows.into_iter().map(|row| (row.id.into(), String::from_utf8_lossy_owned(row.body))).collect())
    }

    /// The blocks of the transcript inputs in `range` of the call's conversation and agent, in order.
    pub async fn load_transcript_blocks(&mut self, call: &Call, range: Range<Micros>) -> Result<Vec<ContentBlock>> {
        let query = sql!(
            "SELECT * FROM transcript_inputs WHERE conversation = ? AND agent = ? AND at >= ? AND at < ? ORDER BY at, id",
            &call.labels.conversation,
            &call.labels.agent,
            range.start,
            range.end
        );
        let mut blocks = Vec::new();
        for row in self.inner.fetch_all::<TranscriptInputRow>(query).await? {
            blocks.extend(Vec::<ContentBlock>::decode(&row.blocks)?);
        }
        Ok(blocks)
    }

    /// The transcript inputs in these time ranges of these conversations, in time order.
    pub async fn load_transcript_inputs(
        &mut self,
        ranges: &HashMap<String, Range<Micros>>,
    ) -> Result<Vec<TranscriptInput>> {
        let keys = ranges.iter().map(|(name, range)| values![name, range.start, range.end]).collect();
        let query = sql!(
            "SELECT i.* FROM (VALUES {}) AS r CROSS JOIN transcript_inputs i \
             WHERE i.conversation = r.column1 AND i.at >= r.column2 AND i.at < r.column3"
        );
        let mut inputs = Vec::new();
        for row in self.inner.fetch_by_rows::<TranscriptInputRow>(query, keys).await? {
            let TranscriptInputRow { id, conversation, agent, at, blocks } = row;
            inputs.push(TranscriptInput {
                id: id.into(),
                conversation,
                agent,
                at,
                blocks: Versioned::decode(&blocks)?,
            });
        }
        inputs.sort_by_key(|input| input.at);
        Ok(inputs)
    }

    /// Those of `ids` that `query` does not return.
    async fn find_missing_ids(&mut self, query: &str, mut ids: Vec<Digest>) -> Result<Vec<Digest>> {
        let present: Vec<(i64,)> = self.inner.fetch_by_keys(sql!(query), &ids).await?;
        let present: HashSet<Digest> = present.into_iter().map(|(id,)| id.into()).collect();
        ids.retain(|id| !present.contains(id));
        Ok(ids)
    }
}

impl WriteTransaction {
    /// Stores new segments, and replaces those whose blocks lack a component, as the blocks of format 1 do.
    pub async fn save_segments(&mut self, segments: &Segments) -> Result<()> {
        let query = "SELECT id FROM segments WHERE is_attributed AND id IN ({})";
        let mut rows = Vec::new();
        for id in self.find_missing_ids(query, segments.keys().copied().collect()).await? {
            let Segment { previous, blocks } = &*segments[&id];
            rows.push(SegmentRow {
                id: id.to_i64(),
                previous_id: previous.map(Digest::to_i64),
                is_attributed: blocks.iter().all(|block| block.component != Component::Unattributed),
                blocks: blocks.encode(),
            });
        }
        self.inner.upsert_rows(rows).await
    }

    pub async fn save_texts(&mut self, texts: &HashMap<Digest, Arc<str>>) -> Result<()> {
        let new_ids =
            self.find_missing_ids("SELECT id FROM texts WHERE id IN ({})", texts.keys().copied().collect()).await?;
        let rows = new_ids.into_iter().map(|id| TextRow { id: id.to_i64(), body: texts[&id].as_bytes().to_vec() });
        self.inner.insert_rows(rows.collect(), "").await.map(drop)
    }

    /// A line that a fork copied is kept for each conversation that has it.
    /// Stored calls that can follow a new input are queued for analysis.
    pub async fn save_transcript_inputs(&mut self, inputs: Vec<TranscriptInput>) -> Result<()> {
        let to_row = |input: TranscriptInput| TranscriptInputRow {
            id: input.id.chain_bytes(&input.conversation).chain_bytes(&input.agent).to_i64(),
            blocks: input.blocks.encode(),
            conversation: input.conversation,
            agent: input.agent,
            at: input.at,
        };
        let mut ranges = HashMap::<String, Range<Micros>>::default();
        for input in &inputs {
            let range = ranges.entry(input.conversation.clone()).or_insert(input.at..input.at);
            *range = range.start.min(input.at)..range.end.max(input.at + MAX_RESPONSE_DURATION);
        }
        if self.inner.insert_rows(inputs.into_iter().map(to_row).collect(), "ON CONFLICT DO NOTHING").await? == 0 {
            return Ok(());
        }
        let query = sql!(
            "SELECT c.app, c.at, c.rank FROM (VALUES {}) AS r CROSS JOIN conversations v CROSS JOIN calls c \
             WHERE v.name = r.column1 AND c.conversation_id = v.id AND c.at >= r.column2 AND c.at <= r.column3"
        );
        let keys = ranges.into_iter().map(|(name, range)| values![name, range.start, range.end]).collect();
        let rows: Vec<(String, Micros, i64)> = self.inner.fetch_by_rows(query, keys).await?;
        self.enqueue_calls(rows.into_iter().map(QueuedCall::from).collect()).await
    }

    /// Deletes the inputs in these time ranges of these conversations.
    pub async fn delete_transcript_inputs(&mut self, ranges: &HashMap<String, Range<Micros>>) -> Result<()> {
        let rows = ranges.iter().map(|(name, range)| values![name, range.start, range.end]).collect();
        let delete = "DELETE FROM transcript_inputs WHERE id IN \
            (SELECT i.id FROM (VALUES {}) AS d CROSS JOIN transcript_inputs i \
            WHERE i.conversation = d.column1 AND i.at >= d.column2 AND i.at < d.column3)";
        self.inner.execute_by_rows(delete, rows).await.map(drop)
    }
}
