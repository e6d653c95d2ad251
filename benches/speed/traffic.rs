//! Synthetic traffic that is cheap enough to generate ten million calls.

use std::fmt::Write;

use fastrand::Rng;

/// 2026-09-01T00:00:00Z
pub const START_MS: u64 = 1_788_220_800_000;
pub const OPUS: &str = "claude-opus-5";
const MODELS: [&str; 3] = ["claude-haiku-4-5", "claude-sonnet-4-6", OPUS];
const USER_COUNT: u32 = 1000;
const TEAM_COUNT: u32 = 12;
const CHAT_APP_COUNT: u32 = 5;
/// One conversation in this many is an agent's, which gives agents a tenth of the calls.
const CONVERSATIONS_PER_AGENT: u32 = 100;
const AGENT_TURN_COUNT: u64 = 20;
const TURNS_PER_CACHE_EXPIRY: u32 = 25;
/// Longer than the 5-minute TTL.
const CACHE_EXPIRY_GAP_MS: u64 = 400_000;
const COMPACTION_TURN: u64 = 14;
const COMPACTED_PROMPT_TOKENS: u64 = 3000;
const MIN_BATCH_CALLS: usize = 256;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
}

/// Yields batches of JSON Lines: chats of one to three turns, and agents that cache, miss and compact.
pub struct Traffic {
    rng: Rng,
    next_start_micros: u64,
    micros_per_call: u64,
    remaining_calls: usize,
}

struct Conversation {
    id: u64,
    is_agent: bool,
    app: String,
    user: u32,
    model: &'static str,
    turn_count: u64,
}

impl Usage {
    /// The members of a JSON `usage` object, without braces.
    pub fn to_json_fields(self) -> String {
        let Usage { input, cache_read, cache_write, output } = self;
        format!(
            r#""input_tokens":{input},"cache_read_input_tokens":{cache_read},"cache_creation_input_tokens":{cache_write},"cache_creation":{{"ephemeral_5m_input_tokens":{cache_write},"ephemeral_1h_input_tokens":0}},"output_tokens":{output}"#
        )
    }
}

pub fn format_response(id: u64, model: &str, text: &str, usage_fields: &str) -> String {
    format!(
        r#"{{"id":"msg_01{id:022x}","type":"message","role":"assistant","model":"{model}","content":[{{"type":"text","text":"{text}"}}],"stop_reason":"end_turn","usage":{{{usage_fields}}}}}"#
    )
}

pub fn format_default_response(id: u64) -> String {
    let usage = Usage { input: 500, output: 80, ..Usage::default() };
    format_response(id, OPUS, "An answer.", &usage.to_json_fields())
}

fn format_compaction_usage(compaction: Usage) -> String {
    let message = Usage { cache_read: 0, cache_write: COMPACTED_PROMPT_TOKENS, ..compaction }.to_json_fields();
    let compaction = compaction.to_json_fields();
    format!(r#"{message},"iterations":[{{"type":"compaction",{compaction}}},{{"type":"message",{message}}}]"#)
}

impl Conversation {
    fn write_exchange(&self, log: &mut String, timestamp_ms: u64, messages: &str, response: &str) {
        let Conversation { id, app, user, model, .. } = self;
        let team = user % TEAM_COUNT;
        let cache_control = if self.is_agent { r#""cache_control":{"type":"ephemeral"},"# } else { "" };
        _ = writeln!(
            log,
            r#"{{"timestamp":{timestamp_ms},"conversation_id":"conv_{id:016x}","app":"{app}","user":"user-{user}","tags":{{"team":"team-{team}"}},"request":{{"model":"{model}",{cache_control}"system":"You are {app}.","messages":[{messages}]}},"response":{response}}}"#
        );
    }
}

impl Traffic {
    pub fn new(seed: u64, start_ms: u64, micros_per_call: u64, call_count: usize) -> Traffic {
        Traffic {
            rng: Rng::with_seed(seed),
            next_start_micros: start_ms * 1000,
            micros_per_call,
            remaining_calls: call_count,
        }
    }

    fn generate_conversation(&mut self) -> Conversation {
        let is_agent = self.rng.u32(..CONVERSATIONS_PER_AGENT) == 0;
        let user = self.rng.u32(..USER_COUNT);
        let id = self.rng.u64(..);
        if is_agent {
            return Conversation { id, is_agent, app: "agent".into(), user, model: OPUS, turn_count: AGENT_TURN_COUNT };
        }
        let app = format!("chat-{}", self.rng.u32(..CHAT_APP_COUNT));
        let model = MODELS[self.rng.usize(..MODELS.len())];
        let turn_count = self.rng.u64(..4).max(1);
        Conversation { id, is_agent, app, user, model, turn_count }
    }

    /// Returns the number of calls that it appended to `log`.
    fn write_conversation(&mut self, log: &mut String) -> usize {
        let conversation = self.generate_conversation();
        let turn_count = conversation.turn_count.min(self.remaining_calls as u64);
        let mut messages = String::new();
        let mut timestamp_ms = self.next_start_micros / 1000;
        let mut cached_tokens = 0;
        for turn in 0..turn_count {
            let id = self.rng.u64(..);
            let appended_tokens = self.rng.u64(1000..9000);
            let output = self.rng.u64(40..400);
            let is_cache_expired = conversation.is_agent && self.rng.u32(..TURNS_PER_CACHE_EXPIRY) == 0;
            timestamp_ms += if is_cache_expired { CACHE_EXPIRY_GAP_MS } else { self.rng.u64(3000..40_000) };

            let cache_read = if is_cache_expired { 0 } else { cached_tokens };
            cached_tokens += appended_tokens;
            let usage = if conversation.is_agent {
                Usage { input: 3, cache_read, cache_write: cached_tokens - cache_read, output }
            } else {
                Usage { input: 150 * (turn + 1) + output / 4, output, ..Usage::default() }
            };
            let usage_fields = if turn == COMPACTION_TURN {
                cached_tokens = COMPACTED_PROMPT_TOKENS;
                format_compaction_usage(usage)
            } else {
                usage.to_json_fields()
            };

            _ = write!(messages, r#"{{"role":"user","content":"Question {id:x}"}}"#);
            let response = format_response(id, conversation.model, &format!("Answer {id:x}"), &usage_fields);
            conversation.write_exchange(log, timestamp_ms, &messages, &response);
            _ = write!(messages, r#",{{"role":"assistant","content":"Answer {id:x}"}},"#);
        }
        self.next_start_micros += turn_count * self.micros_per_call;
        self.remaining_calls -= turn_count as usize;
        turn_count as usize
    }
}

impl Iterator for Traffic {
    type Item = String;

    fn next(&mut self) -> Option<String> {
        let mut log = String::new();
        let mut call_count = 0;
        while call_count < MIN_BATCH_CALLS && self.remaining_calls > 0 {
            call_count += self.write_conversation(&mut log);
        }
        (call_count > 0).then_some(log)
    }
}
