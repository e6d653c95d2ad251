use std::sync::Arc;

use itertools::Itertools;
use serde_json::{Value, json};

use super::support::{record_call, record_lines};
use crate::domain::{Block, Component, ContentBlock, Digest};

fn build_message(content: &Value) -> Value {
    json!({"model": "claude-opus-5", "content": content, "usage": {"input_tokens": 10, "output_tokens": 5}})
}

fn build_tool_use(id: &str, name: &str) -> Value {
    json!({"type": "tool_use", "id": id, "name": name, "input": {}})
}

fn build_tool_result(id: &str) -> Value {
    json!({"type": "tool_result", "tool_use_id": id, "content": "ok"})
}

/// The blocks of all three sections.
fn record_prompt_blocks(request: Value) -> Vec<Block> {
    let batch = record_lines(Arc::default(), &[json!({"request": request, "response": build_message(&json!([]))})]);
    let prompt = batch.calls[0].prompt.as_ref().unwrap();
    let chains = [&prompt.tools, &prompt.system, &prompt.messages];
    chains.into_iter().flat_map(|chain| chain.iter_blocks(&batch.segments)).cloned().collect()
}

fn record_response_blocks(response: Value) -> Vec<ContentBlock> {
    record_call(Arc::default(), &json!({"response": response})).response.blocks
}

fn list_identities(blocks: &[Block]) -> Vec<(Component, Option<&str>)> {
    blocks.iter().map(|block| (block.component, block.tool_name.as_deref())).collect()
}

/// Asserts that each block of a response has the same description when it is sent back.
fn assert_matches_prompt(response_blocks: &[ContentBlock], content: &Value) {
    let prompt_blocks = record_prompt_blocks(json!({"messages": [{"role": "assistant", "content": content}]}));
    assert_eq!(response_blocks.len(), prompt_blocks.len());
    for (actual, expected) in response_blocks.iter().zip(prompt_blocks) {
        assert_eq!(actual.component, expected.component);
        assert_eq!(actual.tool_name, expected.tool_name);
        assert_eq!(actual.tool_use_id, expected.tool_use_id);
        assert_eq!(actual.size, expected.size, "{actual:?}");
    }
}

#[test]
fn prompt_blocks_have_their_component_and_tool_name() {
    let blocks = record_prompt_blocks(json!({
        "tools": [{"name": "read", "input_schema": {}}],
        "system": "Be brief.",
        "messages": [
            {"role": "user", "content": ["Hi", {"type": "image"}, {"type": "document"}]},
            {"role": "assistant", "content": [
                {"type": "compaction", "content": "Summary"},
                {"type": "thinking", "thinking": "Hm"},
                {"type": "server_tool_use", "id": "s1", "name": "web_search"},
                {"type": "web_search_tool_result", "tool_use_id": "s1"},
                {"type": "mcp_tool_use", "id": "m1", "name": "query"},
                {"type": "mcp_tool_result", "tool_use_id": "m1"},
                {"type": "text", "text": "Reading"},
                build_tool_use("t1", "read"),
            ]},
            {"role": "user", "content": [build_tool_result("t1"), build_tool_result("missing")]},
            {"role": "system", "content": "Be briefer."},
        ],
    }));
    let expected = [
        (Component::ToolDefinition, Some("read")),
        (Component::System, None),
        (Component::UserText, None),
        (Component::Image, None),
        (Component::Document, None),
        (Component::Compaction, None),
        (Component::Thinking, None),
        (Component::ToolUse, Some("web_search")),
        (Component::ToolResult, Some("web_search")),
        (Component::ToolUse, Some("query")),
        (Component::ToolResult, Some("query")),
        (Component::AssistantText, None),
        (Component::ToolUse, Some("read")),
        (Component::ToolResult, Some("read")),
        (Component::ToolResult, None),
        (Component::System, None),
    ];
    assert_eq!(list_identities(&blocks), expected);
    assert_eq!(blocks[12].tool_use_id, Some(Digest::from_bytes("t1")));
    assert_eq!(blocks[13].tool_use_id, blocks[12].tool_use_id);
}

#[test]
fn converse_prompt_blocks_have_their_component_and_tool_name() {
    let blocks = record_prompt_blocks(json!({
        "toolConfig": {"tools": [{"toolSpec": {"name": "read"}}]},
        "messages": [
            {"role": "assistant", "content": [{"reasoningContent": {}}, {"toolUse": {"toolUseId": "t1", "name": "read"}}]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": "t1"}}, {"text": "Next"}, {"image": {}}]},
        ],
    }));
    let expected = [
        (Component::ToolDefinition, Some("read")),
        (Component::Thinking, None),
        (Component::ToolUse, Some("read")),
        (Component::ToolResult, Some("read")),
        (Component::UserText, None),
        (Component::Image, None),
    ];
    assert_eq!(list_identities(&blocks), expected);
}

#[test]
fn tool_result_gets_the_name_of_the_closest_earlier_call_at_any_distance() {
    let mut messages = Vec::new();
    let mut expected = Vec::new();
    // Each round reuses the same ids for other tools.
    for (round, call_count) in [1, 100, 2, 50].into_iter().enumerate() {
        let names: Vec<_> = (0..call_count).map(|index| format!("tool_{round}_{index}")).collect();
        let calls = names.iter().enumerate().map(|(index, name)| build_tool_use(&index.to_string(), name));
        let results = (0..call_count).map(|index| build_tool_result(&index.to_string()));
        messages.push(json!({"role": "assistant", "content": calls.collect_vec()}));
        messages.push(json!({"role": "user", "content": results.collect_vec()}));
        expected.extend(names);
    }
    let blocks = record_prompt_blocks(json!({"messages": messages}));
    let results = blocks.iter().filter(|block| block.component == Component::ToolResult);
    assert_eq!(results.map(|block| block.tool_name.as_deref().unwrap()).collect_vec(), expected);
}

#[test]
fn response_blocks_match_their_copies_in_a_prompt() {
    let content = json!([
        {"type": "compaction", "content": "Summary é"},
        {"type": "thinking", "thinking": "Line\n\"quoted\"", "signature": "c2lnbmF0dXJl"},
        {"type": "redacted_thinking", "data": "ZGF0YWRhdGE="},
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "rust"}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [
            {"type": "web_search_result", "title": "Rust", "encrypted_content": "YWJjZGVmZ2g=", "page_age": null},
        ]},
        {"type": "text", "text": "Found", "citations": [{"cited_text": "Rust", "start_char_index": 12}]},
        {"type": "text", "text": "\n"},
        {"type": "text", "text": "\n"},
        {"type": "tool_use", "id": "t1", "name": "edit", "input": {"lines": [1, 2.5, null], "text": "a\\b"}},
    ]);
    let blocks = record_response_blocks(build_message(&content));
    assert_matches_prompt(&blocks, &content);
    assert!(blocks.iter().map(|block| block.digest).all_unique());
}

#[test]
fn streamed_blocks_equal_those_of_the_whole_message() {
    let start =
        |index: u32, block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta = |index: u32, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let events = json!([
        {"type": "message_start", "message": build_message(&json!([]))},
        start(0, json!({"type": "compaction", "content": null})),
        delta(0, json!({"content": "Summary"})),
        start(1, json!({"type": "thinking", "thinking": "", "signature": ""})),
        delta(1, json!({"thinking": "Let me "})),
        delta(1, json!({"thinking": "think"})),
        delta(1, json!({"signature": "c2lnbmF0dXJl"})),
        start(2, json!({"type": "text", "text": ""})),
        delta(2, json!({"citation": {"cited_text": "source"}})),
        delta(2, json!({"text": "Hello, "})),
        delta(2, json!({"text": "wörld"})),
        start(3, build_tool_use("t1", "read")),
        delta(3, json!({"partial_json": "{\"path\": \"a"})),
        delta(3, json!({"partial_json": "\\n.rs\", \"limit\": 10}"})),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ]);
    let content = json!([
        {"type": "compaction", "content": "Summary"},
        {"type": "thinking", "thinking": "Let me think", "signature": "c2lnbmF0dXJl"},
        {"type": "text", "text": "Hello, wörld", "citations": [{"cited_text": "source"}]},
        {"type": "tool_use", "id": "t1", "name": "read", "input": {"path": "a\n.rs", "limit": 10}},
    ]);
    assert_eq!(record_response_blocks(events), record_response_blocks(build_message(&content)));
}

#[test]
fn converse_response_blocks_match_their_copies_in_a_prompt_and_in_a_stream() {
    let usage = json!({"inputTokens": 10, "outputTokens": 5});
    let content = json!([
        {"reasoningContent": {"reasoningText": {"text": "Let me think", "signature": "c2lnbmF0dXJl"}}},
        {"text": "Hello, world"},
        {"toolUse": {"toolUseId": "t1", "name": "read", "input": {"path": "a.rs"}}},
    ]);
    let response = json!({"output": {"message": {"content": content}}, "stopReason": "tool_use", "usage": usage});
    let blocks = record_response_blocks(response);
    assert_matches_prompt(&blocks, &content);

    let delta = |index: u32, delta: Value| json!({"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}});
    let streamed_blocks = record_response_blocks(json!([
        delta(0, json!({"reasoningContent": {"text": "Let me "}})),
        delta(0, json!({"reasoningContent": {"text": "think"}})),
        delta(0, json!({"reasoningContent": {"signature": "c2lnbmF0dXJl"}})),
        delta(1, json!({"text": "Hello, "})),
        delta(1, json!({"text": "world"})),
        {"contentBlockStart": {"contentBlockIndex": 2, "start": {"toolUse": {"toolUseId": "t1", "name": "read"}}}},
        delta(2, json!({"toolUse": {"input": "{\"path\":"}})),
        delta(2, json!({"toolUse": {"input": "\"a.rs\"}"}})),
        {"metadata": {"usage": usage}},
    ]));
    assert_eq!(streamed_blocks, blocks);
}
