//! Reduces the bodies of a call to what its identity and price depend on.
//! The results are built from parsed fields, so they cannot contain a prompt, a response's text or an error message.

use memchr::memmem;
use serde_json::{Value, json};

use crate::{
    domain::Ttl,
    formats::{
        anthropic::{ApiError, BlockPayload, Message, Splitter, Usage, UsageEntry},
        usage::TokenCounts,
    },
    recorder::{Batch, Fingerprinter},
};

/// Keeps the model, and the TTL that prices cache writes when the response does not report one.
pub fn reduce_request(body: &str) -> Value {
    let request = Splitter::default().split_request(body);
    let mut reduced = json!({"model": request.fields.get_string("model")});
    // Fingerprinting decodes the whole prompt, so the default TTL skips it.
    if memmem::find(body.as_bytes(), b"\"1h\"").is_some()
        && let Some(prompt) = Fingerprinter::new(false).fingerprint_prompt(&request, &mut Batch::default())
        && prompt.get_uniform_ttl() == Some(Ttl::OneHour)
    {
        reduced["cache_control"] = json!({"type": "ephemeral", "ttl": "1h"});
    }
    reduced
}

/// Returns a message, or a list of stream events where the counts of the first event affect the price.
pub fn reduce_response(message: &Message) -> Value {
    let has_summed_usage = is_usage_summed(message);
    let mut blocks = list_fallback_blocks(message);
    if has_summed_usage {
        blocks.push(json!({"type": "server_tool_use"}));
    }
    match message.initial_counts {
        Some(initial_counts) if has_summed_usage => encode_events(message, initial_counts, blocks).into(),
        _ => encode_message(message, blocks),
    }
}

/// Whether the usage is the sum of several runs of a server-tool loop.
fn is_usage_summed(message: &Message) -> bool {
    let usage = &message.usage;
    let has_server_tool_block = message.blocks.iter().any(|block| matches!(block.payload, BlockPayload::ServerToolUse));
    let server_tool_count = usage.web_searches.unwrap_or(0) + usage.web_fetches.unwrap_or(0);
    usage.iterations.is_empty() && (has_server_tool_block || server_tool_count > 0)
}

/// Their categories decide whether a refused attempt is billed.
fn list_fallback_blocks(message: &Message) -> Vec<Value> {
    let mut blocks = Vec::new();
    for block in message.get_complete_content() {
        if let BlockPayload::Fallback { target_model, category } = &block.payload {
            blocks.push(json!({"type": "fallback", "to": {"model": target_model}, "trigger": {"category": category}}));
        }
    }
    blocks
}

fn encode_message(message: &Message, blocks: Vec<Value>) -> Value {
    let mut encoded = json!({"id": message.id, "model": message.model, "usage": encode_usage(&message.usage)});
    // A null `stop_reason` marks an unfinished message.
    if message.stop_reason.is_some() || !message.is_finished {
        encoded["stop_reason"] = json!(message.stop_reason);
        encoded["stop_details"] = json!({"category": message.refusal_category});
    }
    // An empty `content` would state that the response had none.
    if !blocks.is_empty() {
        encoded["content"] = blocks.into();
    }
    if let Some(error) = &message.error {
        encoded["error"] = encode_error(error);
        encoded["request_id"] = json!(error.request_id);
    }
    encoded
}

fn encode_events(message: &Message, initial_counts: TokenCounts, blocks: Vec<Value>) -> Vec<Value> {
    let initial_message = json!({"id": message.id, "model": message.model, "usage": encode_counts(initial_counts)});
    let mut events = vec![json!({"type": "message_start", "message": initial_message})];
    for (index, block) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
    }
    let delta = json!({"stop_reason": message.stop_reason, "stop_details": {"category": message.refusal_category}});
    events.push(json!({"type": "message_delta", "delta": delta, "usage": encode_usage(&message.usage)}));
    if let Some(error) = &message.error {
        events.push(json!({"type": "error", "error": encode_error(error), "request_id": error.request_id}));
    }
    events
}

fn encode_error(error: &ApiError) -> Value {
    json!({"type": error.kind, "details": {"error_code": error.code}})
}

/// Destructures `usage`, so that a new field does not compile until it is encoded.
fn encode_usage(usage: &Usage) -> Value {
    let Usage {
        counts,
        iterations,
        web_searches,
        web_fetches,
        service_tier,
        speed,
        inference_geo,
        is_aggregate: _,
        assumptions: _,
    } = usage;
    let mut encoded = encode_counts(*counts);
    encoded["iterations"] = iterations.iter().map(encode_iteration).collect();
    encoded["server_tool_use"] = json!({"web_search_requests": web_searches, "web_fetch_requests": web_fetches});
    encoded["service_tier"] = json!(service_tier);
    encoded["speed"] = json!(speed);
    encoded["inference_geo"] = json!(inference_geo);
    encoded
}

fn encode_iteration(entry: &UsageEntry) -> Value {
    let UsageEntry { kind, model, counts } = entry;
    let mut encoded = encode_counts(*counts);
    encoded["type"] = <&str>::from(kind).into();
    encoded["model"] = json!(model);
    encoded
}

fn encode_counts(counts: TokenCounts) -> Value {
    let TokenCounts { input, output, read, written, writes_by_ttl } = counts;
    let cache_creation = writes_by_ttl.map(|writes| {
        json!({"ephemeral_5m_input_tokens": writes.five_minutes, "ephemeral_1h_input_tokens": writes.one_hour})
    });
    json!({
        "input_tokens": input,
        "output_tokens": output,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "cache_creation": cache_creation,
    })
}
