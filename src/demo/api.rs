//! A mock of the Messages API that caches and compacts by the documented rules. It shares no code
//! with the analysis, so tests can use it as an oracle.

use std::fmt::Write;

use serde_json::{Value, json};

use super::{
    cache::PromptCache,
    chat::{Chat, ContentBlock, Message, format_blocks},
    text::generate_text,
};
use crate::domain::{Micros, time};

const SUMMARY_TOKENS: u64 = 1800;
const COMPACTION_DURATION: Micros = 20 * time::SECOND;
/// The random characters of a message id.
const ID_LENGTH: usize = 22;

pub struct MockApi {
    pub rng: fastrand::Rng,
    /// Later calls are not logged.
    pub(super) log_until: Micros,
    cache: PromptCache,
    log: String,
}

impl MockApi {
    pub fn new(seed: u64) -> MockApi {
        let rng = fastrand::Rng::with_seed(seed);
        MockApi { rng, log_until: Micros::MAX, cache: PromptCache::default(), log: String::new() }
    }

    pub fn take_log(&mut self) -> String {
        std::mem::take(&mut self.log)
    }

    pub fn generate_text(&mut self, token_count: u64) -> String {
        generate_text(&mut self.rng, token_count)
    }

    pub fn generate_text_block(&mut self, token_count: u64) -> ContentBlock {
        ContentBlock::from_text(&self.generate_text(token_count))
    }

    /// Appends a user message, sends the request and appends the reply.
    pub fn run_turn(&mut self, chat: &mut Chat, user_tokens: u64, reply_tokens: u64) {
        chat.messages.push(Message::from_user(vec![self.generate_text_block(user_tokens)]));
        let reply = self.send_request(chat, reply_tokens);
        chat.messages.push(Message::from_assistant(reply));
    }

    /// Logs one call and returns the content of its response.
    pub fn send_request(&mut self, chat: &Chat, reply_tokens: u64) -> Vec<ContentBlock> {
        let prompt = chat.collect_prompt();
        let prompt_tokens: u64 = prompt.iter().map(|block| block.token_count).sum();
        let mut content = vec![self.generate_text_block(reply_tokens)];
        let usage = if chat.compaction_trigger.is_some_and(|trigger| prompt_tokens > trigger) {
            let compaction_usage = self.run_iteration(chat, &prompt, "compaction", SUMMARY_TOKENS);
            let summary = self.generate_summary(chat);
            let compacted_prompt = if chat.is_summary_empty {
                prompt
            } else {
                chat.tools.iter().chain(&chat.system).chain([&summary]).collect()
            };
            let resumed_chat = Chat { at: chat.at + COMPACTION_DURATION, ..chat.clone() };
            let mut usage = self.run_iteration(&resumed_chat, &compacted_prompt, "message", reply_tokens);
            usage["iterations"] = json!([compaction_usage, usage]);
            content.insert(0, summary);
            usage
        } else {
            self.run_iteration(chat, &prompt, "message", reply_tokens)
        };
        self.log_message(chat, &content, &usage);
        content
    }

    /// Logs an on-demand compaction and returns its block.
    pub fn request_summary(&mut self, chat: &Chat) -> ContentBlock {
        let chat = Chat { extra_fields: r#","compaction":{"type":"summarize"}"#.into(), ..chat.clone() };
        let summary = self.generate_summary(&chat);
        let compaction_usage = self.run_iteration(&chat, &chat.collect_prompt(), "compaction", SUMMARY_TOKENS);
        let content = if chat.is_summary_empty { &[] } else { std::slice::from_ref(&summary) };
        let usage = json!({"input_tokens": 0, "output_tokens": 0, "iterations": [compaction_usage]});
        self.log_message(&chat, content, &usage);
        summary
    }

    /// Logs a call that fails with status 400.
    pub fn reject_request(&mut self, chat: &Chat, error_message: &str) {
        let response = json!({"type": "error", "error": {"type": "invalid_request_error", "message": error_message}});
        self.log_exchange(chat, 400, &response.to_string());
    }

    fn generate_summary(&mut self, chat: &Chat) -> ContentBlock {
        let text = if chat.is_summary_empty { None } else { Some(self.generate_text(SUMMARY_TOKENS)) };
        ContentBlock::from_json(&json!({"type": "compaction", "content": text}))
    }

    /// Returns an entry of `usage.iterations`.
    fn run_iteration(&mut self, chat: &Chat, prompt: &[&ContentBlock], kind: &str, output_tokens: u64) -> Value {
        let usage = self.cache.process_prompt(chat, prompt);
        json!({
            "type": kind,
            "input_tokens": usage.uncached_tokens,
            "cache_read_input_tokens": usage.read_tokens,
            "cache_creation_input_tokens": usage.write_5m_tokens + usage.write_1h_tokens,
            "cache_creation": {
                "ephemeral_5m_input_tokens": usage.write_5m_tokens,
                "ephemeral_1h_input_tokens": usage.write_1h_tokens,
            },
            "output_tokens": output_tokens,
        })
    }

    fn log_message(&mut self, chat: &Chat, content: &[ContentBlock], usage: &Value) {
        let id: String = std::iter::repeat_with(|| self.rng.alphanumeric()).take(ID_LENGTH).collect();
        let model = chat.model;
        let content = format_blocks(content);
        let response = format!(
            r#"{{"id":"msg_01{id}","type":"message","model":"{model}","content":{content},"stop_reason":"end_turn","usage":{usage}}}"#
        );
        self.log_exchange(chat, 200, &response);
    }

    fn log_exchange(&mut self, chat: &Chat, status: u16, response: &str) {
        if chat.at > self.log_until {
            return;
        }
        let timestamp = time::to_timestamp(chat.at);
        let labels = chat.labels.to_string();
        let label_fields = &labels[1..labels.len() - 1];
        let request = chat.to_request_json();
        _ = writeln!(
            self.log,
            r#"{{"timestamp":"{timestamp}","duration_ms":2000,"status":{status},{label_fields},"request":{request},"response":{response}}}"#
        );
    }
}
