//! The client's state of a conversation, and its serialization as a request.

use std::sync::Arc;

use itertools::Itertools;
use serde_json::{Value, json};

use super::text::BYTES_PER_TOKEN;
use crate::domain::{Digest, Micros, Ttl};

/// A tool definition, a system block or a message's block.
#[derive(Clone, Debug)]
pub struct ContentBlock {
    /// The JSON without its closing brace, so that `cache_control` can be appended.
    unclosed_json: Arc<str>,
    pub(super) digest: Digest,
    pub(super) token_count: u64,
    pub breakpoint: Option<Ttl>,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    User,
    Assistant,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub role: Role,
    pub content: Vec<ContentBlock>,
}

#[derive(Clone, Debug, Default)]
pub struct Chat {
    /// The exchange's `app`, `user`, `conversation_id` and `tags`.
    pub labels: Value,
    pub model: &'static str,
    pub tools: Vec<ContentBlock>,
    pub system: Vec<ContentBlock>,
    pub messages: Vec<Message>,
    /// The request's top-level `cache_control`.
    pub automatic_breakpoint: Option<Ttl>,
    pub compaction_trigger: Option<u64>,
    /// Additional fields of the request, each as `,"name":value`.
    pub extra_fields: String,
    /// Makes a compaction return no summary.
    pub is_summary_empty: bool,
    /// The time of the next call.
    pub at: Micros,
}

impl ContentBlock {
    pub fn from_json(block: &Value) -> ContentBlock {
        let json = block.to_string();
        ContentBlock {
            unclosed_json: json[..json.len() - 1].into(),
            digest: Digest::from_bytes(&json),
            token_count: json.len() as u64 / BYTES_PER_TOKEN,
            breakpoint: None,
        }
    }

    pub fn from_text(text: &str) -> ContentBlock {
        ContentBlock::from_json(&json!({"type": "text", "text": text}))
    }

    pub fn with_breakpoint(self, ttl: Ttl) -> ContentBlock {
        ContentBlock { breakpoint: Some(ttl), ..self }
    }

    fn is_summary(&self) -> bool {
        self.unclosed_json.starts_with(r#"{"type":"compaction","content":""#)
    }

    fn to_json(&self) -> String {
        format!("{}{}}}", self.unclosed_json, format_cache_control(self.breakpoint))
    }
}

impl Message {
    pub fn from_user(content: Vec<ContentBlock>) -> Message {
        Message { role: Role::User, content }
    }

    pub fn from_assistant(content: Vec<ContentBlock>) -> Message {
        Message { role: Role::Assistant, content }
    }

    fn to_json(&self) -> String {
        format!(r#"{{"role":"{}","content":{}}}"#, self.role, format_blocks(&self.content))
    }
}

impl Chat {
    /// Removes the messages before the last summary, and returns their number.
    pub fn prune_summarized_messages(&mut self) -> usize {
        let summary_index = self.messages.iter().rposition(|message| message.content[0].is_summary()).unwrap_or(0);
        self.messages.drain(..summary_index);
        summary_index
    }

    /// Keeps only the text of the last reply, as a client does that ignores compaction blocks.
    pub fn drop_last_summary(&mut self) {
        if let Some(reply) = self.messages.last_mut() {
            reply.content.drain(..reply.content.len() - 1);
        }
    }

    /// The blocks that the model receives, which exclude the messages before the last summary.
    pub(super) fn collect_prompt(&self) -> Vec<&ContentBlock> {
        let history: Vec<_> = self.messages.iter().flat_map(|message| &message.content).collect();
        let summary_index = history.iter().rposition(|block| block.is_summary()).unwrap_or(0);
        self.tools.iter().chain(&self.system).chain(history[summary_index..].iter().copied()).collect()
    }

    pub(super) fn to_request_json(&self) -> String {
        let model = self.model;
        let tools = format_blocks(&self.tools);
        let system = format_blocks(&self.system);
        let messages = self.messages.iter().map(Message::to_json).join(",");
        let optional_fields = format!(
            "{}{}{}",
            format_cache_control(self.automatic_breakpoint),
            format_context_management(self.compaction_trigger),
            self.extra_fields
        );
        format!(
            r#"{{"model":"{model}","max_tokens":8192,"tools":{tools},"system":{system},"messages":[{messages}]{optional_fields}}}"#
        )
    }
}

pub(super) fn format_blocks(blocks: &[ContentBlock]) -> String {
    format!("[{}]", blocks.iter().map(ContentBlock::to_json).join(","))
}

fn format_cache_control(ttl: Option<Ttl>) -> String {
    ttl.map_or_default(|ttl| format!(r#","cache_control":{{"type":"ephemeral","ttl":"{ttl}"}}"#))
}

fn format_context_management(compaction_trigger: Option<u64>) -> String {
    let Some(token_count) = compaction_trigger else { return String::new() };
    let edit = json!({"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": token_count}});
    format!(r#","context_management":{{"edits":[{edit}]}}"#)
}
