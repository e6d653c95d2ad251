//! Writes an app's requests as a log.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{
    billing::{FIRST_BYTE_SECONDS, Usage},
    traffic::{Block, Compaction, ONE_HOUR, Request, Settings, Traffic},
};
use crate::harness::{START_SECOND, merge_json, to_json_lines};

const MODEL: &str = "claude-sonnet-4-6";
const NAMES: [&str; 5] = ["Ada Lovelace", "Grace", "Alan Turing", "Edsger", "Barbara Liskov"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogStyle {
    Exchanges,
    /// With a conversation id.
    Responses,
    Transcript,
}

struct LogWriter<'a> {
    settings: &'a Settings,
    texts: HashMap<u64, String>,
}

impl Traffic {
    pub fn generate_log(&self, app: &str, settings: &Settings, style: LogStyle) -> String {
        to_json_lines(self.generate_records(app, settings, style, 0))
    }

    /// The traffic begins `offset_seconds` later.
    pub fn generate_records(&self, app: &str, settings: &Settings, style: LogStyle, offset_seconds: i64) -> Vec<Value> {
        let mut writer = LogWriter { settings, texts: HashMap::new() };
        let mut records = Vec::new();
        for (index, (mut request, usages)) in self.bill_requests(settings).into_iter().enumerate() {
            request.at += START_SECOND + offset_seconds;
            let id = format!("{app}_{}_{offset_seconds}_{index}", self.seed);
            let conversation = format!("{app}-{}-{offset_seconds}-{}", self.seed, request.conversation);
            let response = (!usages.is_empty()).then(|| writer.build_response(&id, &request, &usages));
            let mut record = json!({"timestamp": request.at, "first_byte_ms": FIRST_BYTE_SECONDS * 1000, "app": app});
            if settings.compaction == Compaction::Rewrite {
                record["conversation_id"] = conversation.as_str().into();
            }
            records.push(merge_json(
                record,
                match (style, response) {
                    (LogStyle::Exchanges, response) => {
                        json!({"request": writer.build_request(&request), "response": response})
                    }
                    (LogStyle::Responses, response) => json!({"conversation_id": conversation, "response": response}),
                    (LogStyle::Transcript, Some(message)) => {
                        json!({"type": "assistant", "uuid": id, "sessionId": conversation, "message": message})
                    }
                    (LogStyle::Transcript, None) => json!({
                        "type": "system", "subtype": "compact_boundary", "uuid": id, "sessionId": conversation,
                        "compactMetadata": {"trigger": "auto", "preTokens": request.context_tokens},
                    }),
                },
            ));
        }
        records
    }
}

impl LogWriter<'_> {
    fn build_block(&mut self, block: &Block) -> Value {
        let text = self.texts.entry(block.id).or_insert_with(|| generate_text(block));
        match block.timestamp {
            _ if block.is_summary => json!({"type": "compaction", "content": text}),
            Some(at) => {
                json!({"type": "text", "text": format!("It is {at}, and you speak with {}. {text}", NAMES[at as usize % NAMES.len()])})
            }
            None => json!({"type": "text", "text": text}),
        }
    }

    fn build_request(&mut self, request: &Request) -> Value {
        let settings = self.settings;
        let run = &request.runs[0];
        let mut system = self.build_block(&run.prompt[0]);
        system["cache_control"] = build_marker(settings.system_ttl);
        let messages: Vec<_> = run.prompt[1..]
            .iter()
            .map(|block| json!({"role": block.role, "content": [self.build_block(block)]}))
            .collect();
        let mut body = json!({
            "model": MODEL,
            "max_tokens": if run.output.is_some() { 4096 } else { 0 },
            "system": [system],
            "messages": messages,
            "cache_control": build_marker(settings.message_ttl),

        });
        if matches!(settings.compaction, Compaction::Threshold | Compaction::Paused) {
            body["context_management"] = json!({"edits": [{
                "type": "compact_20260112",
                "trigger": {"type": "input_tokens", "value": settings.trigger},
                "pause_after_compaction": settings.compaction == Compaction::Paused,
            }]});
        } else if run.output.is_some_and(|block| block.is_summary) {
            body["compaction"] = json!({"type": "summarize"});
        }
        body
    }

    fn build_response(&mut self, id: &str, request: &Request, usages: &[Usage]) -> Value {
        let outputs: Vec<_> = request.runs.iter().filter_map(|run| run.output).collect();
        let has_answer = outputs.last().is_none_or(|block| !block.is_summary);
        let mut usage = build_usage(if has_answer { usages[usages.len() - 1] } else { Usage::default() });
        if outputs.iter().any(|block| block.is_summary) {
            let build_iteration = |(block, usage): (&Block, &Usage)| {
                merge_json(
                    build_usage(*usage),
                    json!({"type": if block.is_summary { "compaction" } else { "message" }}),
                )
            };
            usage["iterations"] = outputs.iter().zip(usages).map(build_iteration).collect();
        }
        json!({
            "id": format!("msg_{id}"), "type": "message", "role": "assistant", "model": MODEL,
            "content": outputs.iter().map(|block| self.build_block(block)).collect::<Vec<_>>(),
            "stop_reason": if outputs.is_empty() { "max_tokens" } else if has_answer { "end_turn" } else { "compaction" },
            "usage": usage,
        })
    }
}

/// The density differs between roles, and by a quarter between blocks.
fn generate_text(block: &Block) -> String {
    let mut rng = fastrand::Rng::with_seed(block.id);
    let byte_count = block.tokens * rng.u64(if block.role == "user" { 220..280 } else { 380..470 }) / 100;
    (0..byte_count).map(|_| if rng.u8(..6) == 0 { ' ' } else { rng.lowercase() }).collect()
}

fn build_marker(ttl: Option<i64>) -> Value {
    match ttl {
        ONE_HOUR => json!({"type": "ephemeral", "ttl": "1h"}),
        Some(_) => json!({"type": "ephemeral"}),
        None => Value::Null,
    }
}

fn build_usage(usage: Usage) -> Value {
    json!({
        "input_tokens": usage.input,
        "output_tokens": usage.output,
        "cache_read_input_tokens": usage.read,
        "cache_creation_input_tokens": usage.write_5m + usage.write_1h,
        "cache_creation": {"ephemeral_5m_input_tokens": usage.write_5m, "ephemeral_1h_input_tokens": usage.write_1h},
    })
}
