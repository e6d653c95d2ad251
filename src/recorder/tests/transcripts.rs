use std::sync::Arc;

use serde_json::{Value, json};

use super::support::{TIMESTAMP, record_call, record_lines};
use crate::{
    domain::{Component, Digest},
    formats::parse_timestamp,
    recorder::Batch,
};

fn build_line(role: &str, content: Value) -> Value {
    let mut message = json!({"id": "msg_1", "model": "claude-opus-5", "content": content});
    if role == "assistant" {
        message["usage"] = json!({"input_tokens": 10, "output_tokens": 5});
    }
    json!({"type": role, "uuid": "u1", "sessionId": " s1 ", "agentId": "a\t1", "timestamp": TIMESTAMP, "message": message})
}

fn record_transcript(lines: &[Value]) -> Batch {
    record_lines(Arc::default(), lines)
}

#[test]
fn assistant_line_has_its_block_but_no_fingerprint() {
    let batch = record_transcript(&[
        build_line("assistant", json!([{"type": "text", "text": "First"}])),
        build_line("assistant", json!([{"type": "text", "text": "Other"}])),
    ]);
    for call in &batch.calls {
        assert!(!call.response.has_content);
        assert_eq!(call.response.fingerprint, None);
        assert_eq!(call.response.blocks.len(), 1);
        assert_eq!(call.response.blocks[0].size, 5);
    }
    assert_ne!(batch.calls[0].response.blocks[0].digest, batch.calls[1].response.blocks[0].digest);
}

#[test]
fn user_line_is_an_input_with_the_labels_of_its_calls() {
    let batch = record_transcript(&[build_line("user", json!("Héllo\n")), build_line("assistant", json!([]))]);
    let [call] = &batch.calls[..] else { panic!("expected one call") };
    let [input] = &batch.transcript_inputs[..] else { panic!("expected one input") };
    assert_eq!(input.id, Digest::from_bytes("u1"));
    assert_eq!(Ok(input.at), parse_timestamp(TIMESTAMP, None));
    assert_eq!(input.conversation, "s1");
    assert_eq!(input.conversation, call.labels.conversation);
    assert_eq!(input.agent, call.labels.agent);
    assert_eq!(input.blocks[0].component, Component::UserText);
    assert_eq!(input.blocks[0].size as usize, "Héllo\n".len());
}

#[test]
fn input_blocks_match_their_copies_in_a_prompt() {
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aW1n"}});
    let content = json!([
        {"type": "tool_result", "tool_use_id": "t1", "content": "a\n\"b\"", "is_error": false},
        {"type": "tool_result", "tool_use_id": "t2", "content": [{"type": "text", "text": "Screenshot"}, image]},
        {"type": "text", "text": "Continue", "cache_control": {"type": "ephemeral"}},
        {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}},
        image,
    ]);
    let request = json!({"messages": [{"role": "user", "content": content}]});
    let response = json!({"usage": {"input_tokens": 10, "output_tokens": 5}});
    let prompt = record_call(Arc::default(), &json!({"request": request, "response": response})).prompt.unwrap();
    let batch = record_transcript(&[build_line("user", content)]);
    let actual = batch.transcript_inputs[0].blocks.iter().map(|block| (block.component, block.tool_use_id, block.size));
    let expected = prompt.messages.tail.iter().map(|block| (block.component, block.tool_use_id, block.size));
    assert_eq!(actual.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
}

#[test]
fn nested_progress_record_equals_the_line_in_the_subagent_file() {
    let line = build_line("user", json!("Search"));
    let data = json!({"agentId": line["agentId"], "message": line});
    let progress = json!({"type": "progress", "uuid": "outer", "sessionId": "s1", "data": data});
    let batch = record_transcript(&[line, progress]);
    assert_eq!(batch.transcript_inputs[0], batch.transcript_inputs[1]);
}

#[test]
fn client_summary_is_a_compaction() {
    let mut line = build_line("user", json!("Summary of the session"));
    line["isCompactSummary"] = json!(true);
    assert_eq!(record_transcript(&[line]).transcript_inputs[0].blocks[0].component, Component::Compaction);
}

#[test]
fn incomplete_user_line_is_ignored_without_an_error() {
    for (field, value) in [
        ("uuid", Value::Null),
        ("sessionId", Value::Null),
        ("timestamp", Value::Null),
        ("timestamp", json!("yesterday")),
        ("message", json!(7)),
    ] {
        let mut line = build_line("user", json!("Hello"));
        line[field] = value;
        assert!(record_transcript(&[line]).is_empty(), "{field}");
    }
}

#[test]
fn append_keeps_the_inputs_of_a_batch_without_calls() {
    let mut batch = record_transcript(&[build_line("user", json!("Hello"))]);
    batch.append(record_transcript(&[build_line("assistant", json!([]))]));
    assert_eq!(batch.transcript_inputs.len(), 1);
    assert_eq!(batch.calls.len(), 1);
}
