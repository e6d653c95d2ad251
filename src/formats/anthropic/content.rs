//! The content blocks of a response or a transcript line, reduced to what billing, threading and attribution use.

use foldhash::HashMap;

use super::{
    block_identity::BlockIdentity,
    block_size::{ENCODED_BYTES_PER_UNIT, JSON_VALUE_OVERHEAD, measure_block, measure_json, measure_string},
};
use crate::{
    domain::{Component, ContentBlock, Digest, limits::compute_max_block_count},
    formats::json::{RawObject, iter_array},
};

/// A block of a response. In a stream, it accumulates its deltas.
#[derive(Debug)]
pub struct MessageBlock {
    pub payload: BlockPayload,
    /// The block as parsed, which in a stream is before any delta.
    initial: ContentBlock,
    /// The size of all deltas except those of the tool input.
    delta_size: u64,
    /// The concatenated deltas of the tool input.
    input_json: String,
    /// Whether `initial` includes an empty tool input, which `input_json` replaces. Converse streams have none.
    has_initial_input: bool,
}

#[derive(Debug)]
pub enum BlockPayload {
    Text(String),
    Thinking { text: String, signature: String },
    ToolUse { id: String },
    ServerToolUse,
    Compaction { summary: Option<String> },
    Fallback { target_model: Option<String>, category: Option<String> },
    Other,
}

impl MessageBlock {
    fn new(block: &RawObject, payload: BlockPayload) -> MessageBlock {
        let initial = describe_block(block, Component::AssistantText);
        MessageBlock {
            payload,
            initial,
            delta_size: 0,
            input_json: String::new(),
            has_initial_input: block.has_field("input"),
        }
    }

    pub(super) fn parse(block: &RawObject) -> MessageBlock {
        let get_string = |name| block.get_string(name).unwrap_or_default();
        let payload = match block.get_text("type").as_deref().unwrap_or_default() {
            "text" => BlockPayload::Text(get_string("text")),
            "thinking" => BlockPayload::Thinking { text: get_string("thinking"), signature: get_string("signature") },
            "tool_use" => BlockPayload::ToolUse { id: get_string("id") },
            "server_tool_use" | "mcp_tool_use" => BlockPayload::ServerToolUse,
            "compaction" => BlockPayload::Compaction { summary: block.get_string("content") },
            "fallback" => BlockPayload::Fallback {
                target_model: block.get_object("to").get_string("model"),
                category: block.get_object("trigger").get_string("category"),
            },
            _ => BlockPayload::Other,
        };
        MessageBlock::new(block, payload)
    }

    /// Parses a Converse block, or its first stream event.
    pub(super) fn parse_converse(block: &RawObject) -> MessageBlock {
        let payload = if let Some(text) = block.get_string("text") {
            BlockPayload::Text(text)
        } else if let Some(id) = block.get_object("toolUse").get_string("toolUseId") {
            BlockPayload::ToolUse { id }
        } else if block.has_field("reasoningContent") {
            let content = block.get_object("reasoningContent");
            let reasoning =
                if content.has_field("reasoningText") { content.get_object("reasoningText") } else { content };
            BlockPayload::Thinking {
                text: reasoning.get_string("text").unwrap_or_default(),
                signature: reasoning.get_string("signature").unwrap_or_default(),
            }
        } else {
            BlockPayload::Other
        };
        MessageBlock::new(block, payload)
    }

    pub fn get_tool_name(&self) -> Option<&str> {
        self.initial.tool_name.as_deref()
    }

    pub(super) fn apply_delta(&mut self, delta: &RawObject) {
        match &mut self.payload {
            BlockPayload::Text(_) if delta.has_field("citation") => {
                self.delta_size += measure_block(&delta.get_object("citation"));
            }
            BlockPayload::Text(_) => self.append_text(delta, "text"),
            BlockPayload::Thinking { .. } => {
                self.append_text(delta, "thinking");
                self.append_signature(delta);
            }
            BlockPayload::Compaction { summary } if delta.has_field("content") => {
                *summary = delta.get_string("content")
            }
            _ => self.append_input(delta, "partial_json"),
        }
    }

    pub(super) fn apply_converse_delta(&mut self, delta: &RawObject) {
        if delta.has_field("toolUse") {
            self.append_input(&delta.get_object("toolUse"), "input");
        } else if delta.has_field("reasoningContent") {
            let reasoning = delta.get_object("reasoningContent");
            self.append_text(&reasoning, "text");
            self.append_signature(&reasoning);
        } else {
            self.append_text(delta, "text");
        }
    }

    fn append_text(&mut self, delta: &RawObject, field: &str) {
        let addition = delta.get_text(field).unwrap_or_default();
        self.delta_size += addition.len() as u64;
        if let BlockPayload::Text(text) | BlockPayload::Thinking { text, .. } = &mut self.payload {
            text.push_str(&addition);
        }
    }

    fn append_signature(&mut self, delta: &RawObject) {
        if let BlockPayload::Thinking { signature, .. } = &mut self.payload
            && let Some(addition) = delta.get_text("signature")
        {
            self.delta_size += addition.len() as u64 / ENCODED_BYTES_PER_UNIT;
            signature.push_str(&addition);
        }
    }

    fn append_input(&mut self, delta: &RawObject, field: &str) {
        self.input_json.push_str(&delta.get_text(field).unwrap_or_default());
    }

    /// The digest is the same whether the block was streamed or not.
    fn to_content_block(&self) -> ContentBlock {
        let mut block = self.initial.clone();
        let replaced_size = if self.has_initial_input { JSON_VALUE_OVERHEAD } else { 0 };
        let input_size = measure_json(&self.input_json).saturating_sub(replaced_size);
        block.size = clamp_size(u64::from(block.size) + self.delta_size + input_size);
        match &self.payload {
            BlockPayload::Text(text) => block.digest = hash_text(block.component, text),
            BlockPayload::Thinking { text, signature } => {
                block.digest = hash_text(block.component, text).chain_bytes(signature);
            }
            BlockPayload::Compaction { summary } => {
                let summary = summary.as_deref().unwrap_or_default();
                block.digest = hash_text(block.component, summary);
                block.size = clamp_size(summary.len() as u64);
            }
            _ => {}
        }
        block
    }
}

pub fn describe_response_content(blocks: &[MessageBlock]) -> Vec<ContentBlock> {
    let mut blocks: Vec<_> = blocks.iter().map(MessageBlock::to_content_block).collect();
    resolve_tool_names(&mut blocks);
    disambiguate_digests(&mut blocks);
    blocks
}

/// Describes the `content` of a user message, a string or an array of blocks, without decoding its text.
pub fn describe_user_content(json: &str) -> Vec<ContentBlock> {
    if json.starts_with('"') {
        return vec![describe_user_text(json)];
    }
    let mut blocks = Vec::new();
    for element in iter_array(json).take(compute_max_block_count(json.len())) {
        if element.starts_with('"') {
            blocks.push(describe_user_text(element));
        } else if let Ok(block) = RawObject::parse(element) {
            blocks.push(describe_block(&block, Component::UserText));
        }
    }
    disambiguate_digests(&mut blocks);
    blocks
}

fn describe_user_text(json: &str) -> ContentBlock {
    ContentBlock {
        component: Component::UserText,
        digest: hash_text(Component::UserText, json),
        tool_name: None,
        tool_use_id: None,
        size: clamp_size(measure_string(json)),
    }
}

fn describe_block(block: &RawObject, text_component: Component) -> ContentBlock {
    let BlockIdentity { component, tool_name, tool_use_id } = BlockIdentity::from_fields(block, text_component);
    let digest = match tool_use_id {
        // Unlike raw JSON, the id does not depend on a logger's escapes or on streaming.
        Some(id) => id.chain_bytes(<&str>::from(component)),
        None => hash_raw_fields(block),
    };
    ContentBlock { component, digest, tool_name, tool_use_id, size: clamp_size(measure_block(block)) }
}

fn hash_text(component: Component, text: &str) -> Digest {
    Digest::from_bytes(text).chain_bytes(<&str>::from(component))
}

/// Independent of the order of the fields.
fn hash_raw_fields(block: &RawObject) -> Digest {
    let hashes = block.iter_fields().map(|(name, json)| Digest::from_bytes(json).chain_bytes(name).0);
    Digest(hashes.fold(0, u64::wrapping_add))
}

fn clamp_size(size: u64) -> u32 {
    u32::try_from(size).unwrap_or(u32::MAX)
}

/// Gives each server or MCP tool result the name of its call in the same response.
fn resolve_tool_names(blocks: &mut [ContentBlock]) {
    if blocks.iter().all(|block| block.component != Component::ToolResult) {
        return;
    }
    let mut names_by_id = HashMap::default();
    for block in blocks {
        let Some(id) = block.tool_use_id else { continue };
        match &block.tool_name {
            Some(name) => {
                names_by_id.insert(id, name.clone());
            }
            None => block.tool_name = names_by_id.get(&id).cloned(),
        }
    }
}

/// Changes the digest of each repeat of a block, so that a union by digest keeps all of them.
fn disambiguate_digests(blocks: &mut [ContentBlock]) {
    if blocks.len() < 2 {
        return;
    }
    let mut occurrences: HashMap<Digest, u64> = HashMap::default();
    for block in blocks {
        let earlier_count = occurrences.entry(block.digest).or_default();
        if *earlier_count > 0 {
            block.digest = block.digest.chain_digest(Digest(*earlier_count));
        }
        *earlier_count += 1;
    }
}
