//! The fingerprint of one prompt block.
//!
//! It ignores JSON whitespace and escapes, `cache_control`, null fields, the order of a block's own keys, and
//! whether content is a string or an array. It depends on the order of keys inside schemas and tool inputs.

use serde_json::{Map, Value};

use super::words::WordHasher;
use crate::{
    domain::{Block, BlockKind, Component, Digest, Ttl},
    formats::anthropic::block_size::{ENCODED_BYTES_PER_UNIT, IMAGE_SIZE, JSON_VALUE_OVERHEAD},
};

/// Claude Code's first system block changes with each request, and the API removes it before caching.
pub const BILLING_HEADER_PREFIX: &str = "x-anthropic-billing-header";

// These distinguish the JSON types in a digest.
const OBJECT_SEED: Digest = Digest(1);
const ARRAY_SEED: Digest = Digest(2);
const STRING_SEED: Digest = Digest(3);
const SCALAR_SEED: Digest = Digest(4);

/// The properties that hashing a block collects besides its digest.
#[derive(Default)]
pub struct BlockHasher {
    /// The words of the `text` fields.
    pub text_words: WordHasher,
    other_words: WordHasher,
    pub marker_ttl: Option<Ttl>,
    has_document: bool,
    pub has_image: bool,
    pub has_citations: bool,
}

/// `role` is empty for a tool definition and a system block. The caller sets the block's component and tool fields.
pub fn fingerprint_block(value: &Value, role: &str) -> (Block, BlockHasher) {
    let mut hasher = BlockHasher { marker_ttl: parse_marker_ttl(&value["cache_control"]), ..BlockHasher::default() };
    let block = match classify_cache_behavior(value, role) {
        BlockKind::Summary => fingerprint_summary(value["content"].as_str().unwrap_or_default()),
        BlockKind::Ignored => hasher.build_block(Digest::default(), BlockKind::Ignored),
        kind => {
            let digest = hasher.hash_content(value).chain_bytes(role);
            hasher.build_block(digest, kind)
        }
    };
    (block, hasher)
}

/// Equal for a summary in a response and in a request that sends it back.
pub fn fingerprint_summary(text: &str) -> Block {
    let hasher = BlockHasher { text_words: WordHasher::from(text), ..BlockHasher::default() };
    Block { component: Component::Compaction, ..hasher.build_block(Digest::from_bytes(text), BlockKind::Summary) }
}

/// For JSON that cannot be decoded, for example because it is nested too deeply.
pub fn fingerprint_undecodable(json: &str) -> Block {
    let digest = Digest::from_bytes(json);
    let mut hasher = BlockHasher::default();
    hasher.other_words.add_opaque_data(digest.0, json.len() as u64);
    hasher.build_block(digest, BlockKind::Content)
}

/// The TTL of a `cache_control` or `cachePoint`. `None` when `marker` is not an object.
pub fn parse_marker_ttl(marker: &Value) -> Option<Ttl> {
    marker.is_object().then(|| if marker["ttl"] == "1h" { Ttl::OneHour } else { Ttl::FiveMinutes })
}

fn classify_cache_behavior(value: &Value, role: &str) -> BlockKind {
    let text = value.as_str().or(value["text"].as_str()).unwrap_or_default();
    let is_billing_header = role.is_empty() && text.starts_with(BILLING_HEADER_PREFIX);
    if is_billing_header || value["defer_loading"] == true {
        return BlockKind::Ignored;
    }
    match value["type"].as_str() {
        Some("compaction") if value["content"].is_string() => BlockKind::Summary,
        Some("compaction") => BlockKind::Ignored,
        Some("tool_use") => BlockKind::ToolUse,
        Some("tool_result") => BlockKind::ToolResult,
        Some("thinking" | "redacted_thinking") => BlockKind::Thinking,
        _ => BlockKind::Content,
    }
}

fn shorten_hash(hash: u64) -> [u8; 3] {
    let [first, second, third, ..] = Digest::from_bytes(hash.to_le_bytes()).0.to_le_bytes();
    [first, second, third]
}

impl BlockHasher {
    fn build_block(&self, digest: Digest, kind: BlockKind) -> Block {
        let BlockHasher { text_words, other_words, .. } = self;
        let digitless_hash = other_words.get_digitless_hash().wrapping_add(text_words.get_digitless_hash());
        Block {
            digest,
            word_hash: shorten_hash(other_words.get_hash().wrapping_add(text_words.get_hash())),
            digitless_word_hash: shorten_hash(digitless_hash),
            sketch: None,
            size: u32::try_from(other_words.size + text_words.size).unwrap_or(u32::MAX),
            is_opaque: self.has_document,
            kind,
            component: Component::Unattributed,
            is_message_start: false,
            tool_name: None,
            tool_use_id: None,
        }
    }

    /// Hashes a content block, or a string that is equivalent to a text block.
    fn hash_content(&mut self, value: &Value) -> Digest {
        match value {
            Value::String(text) => self.hash_string_field("text", text),
            Value::Object(fields) => self.hash_unordered_fields(fields),
            other => self.hash_ordered_json(other),
        }
    }

    fn hash_unordered_fields(&mut self, fields: &Map<String, Value>) -> Digest {
        let object_type = fields.get("type").and_then(Value::as_str).unwrap_or_default();
        self.has_image |= object_type == "image" || fields.contains_key("image");
        self.has_document |= object_type == "document" || fields.contains_key("document");
        self.has_citations |= fields.get("citations").is_some_and(|citations| citations["enabled"] == true);
        // The server fetches such a source, so its length does not predict its token count.
        if object_type == "url" || object_type == "file" {
            self.other_words.size += IMAGE_SIZE;
        }
        let digests = fields.iter().filter_map(|(name, value)| self.hash_field(name, value));
        Digest(digests.fold(0, |sum, digest| sum.wrapping_add(digest.0)))
    }

    /// `None` for a field that is not part of the fingerprint.
    fn hash_field(&mut self, name: &str, value: &Value) -> Option<Digest> {
        let digest = match (name, value) {
            (_, Value::Null) => return None,
            ("type", block_type) if block_type == "text" => return None,
            ("cache_control", marker) => {
                self.marker_ttl = self.marker_ttl.or(parse_marker_ttl(marker));
                return None;
            }
            ("input" | "input_schema" | "inputSchema", _) => self.hash_ordered_json(value).chain_bytes(name),
            ("content", Value::String(_)) => Digest::from_bytes(name).chain_digest(self.hash_content(value)),
            (_, Value::String(text)) => self.hash_string_field(name, text),
            (_, Value::Array(items)) => {
                items.iter().fold(Digest::from_bytes(name), |digest, item| digest.chain_digest(self.hash_content(item)))
            }
            _ => self.hash_content(value).chain_bytes(name),
        };
        Some(digest)
    }

    fn hash_string_field(&mut self, name: &str, text: &str) -> Digest {
        let digest = Digest::from_bytes(name).chain_bytes(text);
        let length = text.len() as u64;
        match name {
            "text" => self.text_words.add_text(text),
            "data" | "bytes" if self.has_image => self.other_words.add_opaque_data(digest.0, IMAGE_SIZE),
            "data" | "bytes" | "signature" | "encrypted_content" => {
                self.other_words.add_opaque_data(digest.0, length / ENCODED_BYTES_PER_UNIT);
            }
            // Ids that differ only in their digits still identify different files.
            "file_id" | "url" => self.other_words.add_opaque_data(digest.0, length),
            _ => self.other_words.add_text(text),
        }
        digest
    }

    fn hash_ordered_json(&mut self, value: &Value) -> Digest {
        self.other_words.size += JSON_VALUE_OVERHEAD;
        match value {
            Value::Object(fields) => fields.iter().fold(OBJECT_SEED, |digest, (name, value)| {
                self.other_words.add_text(name);
                digest.chain_bytes(name).chain_digest(self.hash_ordered_json(value))
            }),
            Value::Array(items) => {
                items.iter().fold(ARRAY_SEED, |digest, item| digest.chain_digest(self.hash_ordered_json(item)))
            }
            Value::String(text) => {
                self.other_words.add_text(text);
                STRING_SEED.chain_bytes(text)
            }
            scalar => {
                let text = scalar.to_string();
                self.other_words.add_text(&text);
                SCALAR_SEED.chain_bytes(text)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fingerprint_json(json: &str) -> Block {
        fingerprint_block(&serde_json::from_str(json).unwrap(), "user").0
    }

    #[test]
    fn equivalent_notations_have_the_same_fingerprint() {
        assert_eq!(
            fingerprint_json(r#""café""#),
            fingerprint_json(r#"{ "text": "caf\u00e9", "citations": null, "type": "text", "cache_control": {} }"#),
        );
        assert_eq!(
            fingerprint_json(r#"{"type":"tool_result","tool_use_id":"t","content":"ok"}"#),
            fingerprint_json(r#"{"type":"tool_result","content":[{"type":"text","text":"ok"}],"tool_use_id":"t"}"#),
        );
    }

    #[test]
    fn key_order_in_tool_input_changes_the_digest_but_not_the_word_hash() {
        let original = fingerprint_json(r#"{"input":{"x":1,"y":"z"}}"#);
        let reordered = fingerprint_json(r#"{"input":{"y":"z","x":1}}"#);
        assert_ne!(original.digest, reordered.digest);
        assert_eq!(original.word_hash, reordered.word_hash);
    }
}
