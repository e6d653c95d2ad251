//! The fingerprint of an assistant turn, which is equal in its response and in a later request's history.
//!
//! It is the id of the first tool call, which every client preserves. Without one it is the hash of the words,
//! which is unaffected by trimming or joining the text, and by removing thinking and compaction blocks.

use serde_json::Value;

use super::words::WordHasher;
use crate::{
    domain::{Digest, ResponseFingerprint},
    formats::anthropic::{BlockPayload, MessageBlock},
};

/// Unrelated calls do not return the same text of this length by chance.
const MIN_DISTINCTIVE_TEXT_BYTES: u64 = 80;
/// The API's random ids are at least this long. Shorter ones, such as `call_1`, can repeat.
const MIN_DISTINCTIVE_ID_BYTES: usize = 24;

#[derive(Default)]
pub struct TurnHasher {
    first_tool_use_id: Option<Digest>,
    has_distinctive_id: bool,
    text_hash: u64,
    text_size: u64,
}

impl TurnHasher {
    pub fn add_prompt_block(&mut self, value: &Value, text_words: WordHasher) {
        if value["type"] == "tool_use" || value.get("toolUse").is_some() {
            self.add_tool_use(value["id"].as_str().or(value["toolUse"]["toolUseId"].as_str()).unwrap_or_default());
        } else if value.is_string() || value.get("text").is_some() {
            self.add_words(text_words);
        }
    }

    fn add_tool_use(&mut self, id: &str) {
        self.first_tool_use_id.get_or_insert(Digest::from_bytes(id));
        self.has_distinctive_id |= id.len() >= MIN_DISTINCTIVE_ID_BYTES;
    }

    fn add_words(&mut self, words: WordHasher) {
        self.text_hash = self.text_hash.wrapping_add(words.get_hash());
        self.text_size += words.size;
    }

    /// `None` for a turn that has neither text nor a tool call.
    pub fn into_fingerprint(self) -> Option<ResponseFingerprint> {
        let digest = match self.first_tool_use_id {
            Some(id) => id,
            None if self.text_size > 0 => Digest(self.text_hash),
            None => return None,
        };
        let is_distinctive = self.has_distinctive_id || self.text_size >= MIN_DISTINCTIVE_TEXT_BYTES;
        Some(ResponseFingerprint { digest, is_distinctive })
    }
}

pub fn fingerprint_response(blocks: &[MessageBlock]) -> Option<ResponseFingerprint> {
    let mut hasher = TurnHasher::default();
    for block in blocks {
        match &block.payload {
            BlockPayload::ToolUse { id } => hasher.add_tool_use(id),
            BlockPayload::Text(text) => hasher.add_words(WordHasher::from(text.as_str())),
            _ => {}
        }
    }
    hasher.into_fingerprint()
}
