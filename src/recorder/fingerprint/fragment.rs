//! Decodes a fragment of a request: one message, the system prompt or the array of tools.

use std::sync::Arc;

use serde_json::Value;

use super::{
    block::{fingerprint_block, fingerprint_undecodable, parse_marker_ttl},
    sketch::compute_sketch,
    turn::TurnHasher,
};
use crate::{
    domain::{Block, BlockKind, Component, Digest, ResponseFingerprint, Section, Ttl},
    formats::{
        anthropic::{BlockIdentity, sanitize_tool_name},
        json::decode_value,
    },
};

/// Depends only on the fragment's JSON and section, so it can be cached. Tool results have no `tool_name` yet.
#[derive(Default)]
pub struct Fragment {
    pub blocks: Vec<Block>,
    /// The index and TTL of each block that has a cache marker.
    pub markers: Vec<(usize, Ttl)>,
    /// Set for an assistant message.
    pub turn_fingerprint: Option<ResponseFingerprint>,
    pub has_image: bool,
    pub has_citations: bool,
    /// Empty without `--keep-text`.
    pub texts: Vec<(Digest, Arc<str>)>,
}

impl Fragment {
    pub fn parse(section: Section, json: &str, keep_text: bool) -> Fragment {
        let mut fragment = match decode_value(json) {
            Some(value) => Fragment::from_value(section, &value, keep_text),
            None => Fragment { blocks: vec![fingerprint_undecodable(json)], ..Fragment::default() },
        };
        if let Some(first) = fragment.blocks.first_mut() {
            first.is_message_start = section == Section::Messages;
        }
        fragment
    }

    fn from_value(section: Section, value: &Value, keep_text: bool) -> Fragment {
        let (role, content) = match (section, &value["content"]) {
            // A system message can have settings and no content.
            (Section::Messages, Value::Null) => ("none", value),
            (Section::Messages, content) => (value["role"].as_str().unwrap_or("user"), content),
            _ => ("", value),
        };
        let block_values = match content {
            // A message with an empty array still counts as one block.
            Value::Array(items) if !items.is_empty() || section != Section::Messages => items,
            single_block => std::slice::from_ref(single_block),
        };
        let text_component = match value["role"].as_str() {
            Some("assistant") => Component::AssistantText,
            Some("system") => Component::System,
            _ => Component::UserText,
        };
        let mut fragment = Fragment::default();
        let mut turn_hasher = TurnHasher::default();
        for value in block_values {
            // In Converse, a marker is a separate block that applies to the previous one.
            if let Some(marker) = value.get("cachePoint") {
                fragment.mark_last_block(parse_marker_ttl(marker));
                continue;
            }
            let (mut block, hasher) = fingerprint_block(value, role);
            identify_block(&mut block, value, section, text_component);
            if section == Section::System && !hasher.text_words.is_numeric_data() {
                block.sketch = value.as_str().or(value["text"].as_str()).and_then(compute_sketch).map(Arc::new);
            }
            if keep_text && block.kind != BlockKind::Ignored {
                fragment.texts.push((block.digest, render_block_text(value).into()));
            }
            turn_hasher.add_prompt_block(value, hasher.text_words);
            fragment.has_image |= hasher.has_image;
            fragment.has_citations |= hasher.has_citations;
            fragment.blocks.push(block);
            fragment.mark_last_block(hasher.marker_ttl);
        }
        if role == "assistant" {
            fragment.turn_fingerprint = turn_hasher.into_fingerprint();
        }
        fragment
    }

    fn mark_last_block(&mut self, ttl: Option<Ttl>) {
        if let Some(ttl) = ttl
            && let Some(index) = self.blocks.len().checked_sub(1)
        {
            self.markers.push((index, ttl));
        }
    }
}

/// Sets the block's component, tool name and tool use id.
fn identify_block(block: &mut Block, value: &Value, section: Section, text_component: Component) {
    match section {
        Section::Tools => {
            let name = value["name"].as_str().or(value["toolSpec"]["name"].as_str()).or(value["type"].as_str());
            block.component = Component::ToolDefinition;
            block.tool_name = name.map(sanitize_tool_name);
        }
        Section::System => block.component = Component::System,
        Section::Messages => {
            let identity = BlockIdentity::from_fields(value, text_component);
            block.component = identity.component;
            block.tool_name = identity.tool_name;
            block.tool_use_id = identity.tool_use_id;
        }
    }
}

/// The text of a text or compaction block, or else the block's JSON without its cache marker.
fn render_block_text(value: &Value) -> String {
    let summary = if value["type"] == "compaction" { value["content"].as_str() } else { None };
    if let Some(text) = value.as_str().or(value["text"].as_str()).or(summary) {
        return text.into();
    }
    let mut value = value.clone();
    if let Some(fields) = value.as_object_mut() {
        fields.shift_remove("cache_control");
    }
    value.to_string()
}
