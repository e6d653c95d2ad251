//! Splits the blocks of a section into shared segments and a tail.

use std::{ops::Range, sync::Arc};

use foldhash::HashMap;

use crate::domain::{Block, BlockChain, Component, Digest, Section, Segment, Segments};

/// The length of a segment, and the maximum length of a tail.
pub const SEGMENT_BLOCKS: usize = 16;
/// A tool result nearly always follows its call within this many blocks.
const NEARBY_BLOCKS: usize = 32;

/// Adds the chain's segments to `segments`, unless it already has them.
pub fn build_chain(section: Section, blocks: &[&Block], segments: &mut Segments) -> BlockChain {
    // Tools rarely change, so all of them are shared. The end of a history changes with every call.
    let shared_count = match section {
        Section::Tools => blocks.len(),
        Section::System | Section::Messages => blocks.len().saturating_sub(1) / SEGMENT_BLOCKS * SEGMENT_BLOCKS,
    };
    let mut resolver = ToolNameResolver { blocks, indexed_count: 0, names_by_id: HashMap::default() };
    let mut head = None;
    for start in (0..shared_count).step_by(SEGMENT_BLOCKS) {
        let range = start..shared_count.min(start + SEGMENT_BLOCKS);
        let id = compute_segment_id(head, &blocks[range.clone()]);
        segments
            .entry(id)
            .or_insert_with(|| Arc::new(Segment { previous: head, blocks: resolver.clone_blocks(range) }));
        head = Some(id);
    }
    BlockChain { head, tail: resolver.clone_blocks(shared_count..blocks.len()) }
}

pub fn compute_segment_id(previous: Option<Digest>, blocks: &[&Block]) -> Digest {
    blocks.iter().fold(previous.unwrap_or_default(), |id, block| {
        Digest(id.0 ^ u64::from(block.is_message_start)).chain_digest(block.digest)
    })
}

/// Gives a tool result the name of the closest earlier tool call with its id.
/// Only earlier blocks are read, so a segment's id still determines its content.
struct ToolNameResolver<'a> {
    blocks: &'a [&'a Block],
    /// The number of leading blocks that `names_by_id` covers. It grows only when a call is not nearby.
    indexed_count: usize,
    names_by_id: HashMap<Digest, &'a Arc<str>>,
}

impl<'a> ToolNameResolver<'a> {
    /// Successive ranges must be in ascending order.
    fn clone_blocks(&mut self, range: Range<usize>) -> Vec<Block> {
        let mut cloned = Vec::with_capacity(range.len());
        for index in range {
            let mut block = self.blocks[index].clone();
            if block.component == Component::ToolResult
                && let Some(id) = block.tool_use_id
            {
                block.tool_name = self.find_tool_name(id, index).cloned();
            }
            cloned.push(block);
        }
        cloned
    }

    fn find_tool_name(&mut self, id: Digest, result_index: usize) -> Option<&'a Arc<str>> {
        let earlier_blocks = &self.blocks[..result_index];
        let mut nearby_calls = earlier_blocks.iter().rev().take(NEARBY_BLOCKS).copied().filter_map(get_tool_call);
        if let Some((_, name)) = nearby_calls.find(|(call_id, _)| *call_id == id) {
            return Some(name);
        }
        self.names_by_id.extend(earlier_blocks[self.indexed_count..].iter().copied().filter_map(get_tool_call));
        self.indexed_count = result_index;
        self.names_by_id.get(&id).copied()
    }
}

/// The id and name of a tool call. No other unresolved block has both.
fn get_tool_call(block: &Block) -> Option<(Digest, &Arc<str>)> {
    block.tool_use_id.zip(block.tool_name.as_ref())
}
