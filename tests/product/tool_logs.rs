//! The sample call in the layouts and conventions of other tools.

use serde_json::{Value, json};

use crate::harness::{samples::*, *};

fn build_span(attributes: Value) -> Value {
    build_otlp_span(merge_json(
        json!({"gen_ai.request.model": "claude-opus-5", "gen_ai.usage.output_tokens": 90}),
        attributes,
    ))
}

fn build_chat_completion(usage: Value) -> Value {
    json!({"id": "gen-1", "created": START_SECOND, "model": "claude-opus-5", "choices": [], "usage": usage})
}

fn list_gateway_responses() -> Vec<Value> {
    let details = json!({"cached_tokens": 8000, "cache_write_tokens": 500});
    let inclusive = json!({"prompt_tokens": 8507, "completion_tokens": 90, "prompt_tokens_details": details});
    let exclusive = json!({
        "prompt_tokens": 7, "completion_tokens": 90, "total_tokens": 8597,
        "cache_read_input_tokens": 8000, "cache_creation_input_tokens": 500,
    });
    let usage = json!({"input_tokens": 8507, "output_tokens": 90, "input_tokens_details": details});
    let completed = json!({"type": "response.completed", "response": {"model": "claude-opus-5", "usage": usage}});
    let chunks = [build_chat_completion(Value::Null), build_chat_completion(inclusive)];
    vec![
        build_chat_completion(exclusive),
        json!({"response": chunks.map(|chunk| format!("data: {chunk}\n\n")).concat() + "data: [DONE]\n\n"}),
        json!({"response": [completed]}),
    ]
}

fn list_spans() -> Vec<Value> {
    let raw_usage = json!({"anthropic": {"usage": build_response_body()["usage"]}});
    let cache_counts = json!({"anthropic": {"cacheReadInputTokens": 8000, "cacheCreationInputTokens": 500}});
    let vercel_spans = [raw_usage, cache_counts]
        .map(|metadata| json!({"gen_ai.usage.input_tokens": 7, "ai.response.providerMetadata": metadata.to_string()}));
    let sentry = json!({
        "gen_ai.usage.input_tokens": 8507,
        "gen_ai.usage.input_tokens.cached": 8000, "gen_ai.usage.input_tokens.cache_write": 500,
    });
    let without_writes = json!({
        "gen_ai.usage.prompt_tokens": 8007, "llm.usage.total_tokens": 8597,
        "gen_ai.usage.cache_read_input_tokens": 8000, "gen_ai.usage.cache_creation_input_tokens": 500,
    });
    vercel_spans.into_iter().chain([sentry, without_writes]).map(build_span).collect()
}

fn list_containers() -> Vec<Value> {
    let exchange = build_exchange().to_string();
    let observation = json!({
        "id": "o1", "trace_id": "t1", "type": "GENERATION", "start_time": "2026-12-01 10:00:00.000000",
        "provided_model_name": "claude-opus-5",
        "usage_details": {"input": 7, "input_cache_read": 8000, "input_cache_creation": 500, "output": 60, "output_reasoning": 30},
    });
    let details = json!({"cache_read_input_tokens": 8000, "cache_creation_input_tokens": 500});
    let spend_log = json!({
        "request_id": "chatcmpl-1", "call_type": "acompletion", "spend": 0.1, "startTime": "2026-12-01 10:00:00.123",
        "model": "claude-opus-5", "prompt_tokens": 8507, "completion_tokens": 90,
        "metadata": {"additional_usage_values": details},
    });
    let request = json!({"url": "https://example.com/v1/messages", "body": build_request_body()});
    let pi_usage = json!({"input": 7, "output": 90, "cacheRead": 8000, "cacheWrite": 500});
    vec![
        json!({"results": [[{"field": "@timestamp", "value": "2026-12-01 10:00:00.000"}, {"field": "@message", "value": exchange}]]}),
        json!([{"@timestamp": "2026-12-01 10:00:00.000", "@message": build_exchange()}]),
        json!({"data": [observation], "meta": {}}),
        json!({"data": [spend_log], "total": 1}),
        json!({"request": request, "response": {"status_code": 200, "body": build_response_body()}}),
        json!({"type": "message_end", "message": {"role": "assistant", "model": "claude-opus-5", "usage": pi_usage}}),
    ]
}

#[test]
fn every_layout_gives_the_same_cost() {
    let exported_line = format!("2026-12-01T10:00:00.000Z {}", build_exchange());
    let records = [list_gateway_responses(), list_spans(), list_containers()].concat();
    for log in records.iter().map(Value::to_string).chain([exported_line]) {
        let ledger = Ledger::new();
        assert_starts_with(&ledger.import_log(&log), "1 accepted");
        assert_eq!(parse_usd(&ledger.get_total()["cost_usd"]), compute_sample_cost(), "{log}");
    }
}

#[test]
fn a_cache_count_that_cannot_be_placed_is_assumed() {
    let response = merge_json(build_call(1), json!({"response": {"usage": {"prompt_cache_hit_tokens": 800}}}));
    let span = build_span(json!({"gen_ai.usage.input_tokens": 1000, "acme.usage.cachedTokens": 800}));
    let ambiguous_span = build_span(json!({"gen_ai.usage.input_tokens": 1000, "ai.usage.cachedInputTokens": 800}));
    let only_in_total = build_span(json!({"gen_ai.usage.input_tokens": 7, "gen_ai.usage.total_tokens": 8597}));
    let only_in_cost = build_span(json!({"gen_ai.usage.input_tokens": 8507, "llm.cost.total": "0.00941"}));
    let details = json!({"input": 8007, "input_cached_tokens": 8000, "output": 90, "total": 16_097});
    let generation = json!({"type": "GENERATION", "model": "claude-opus-5", "usageDetails": details});
    for record in [response, span, ambiguous_span, only_in_total, only_in_cost, json!({"observations": [generation]})] {
        let ledger = Ledger::new();
        ledger.import_log(record.to_string());
        assert_eq!(ledger.get_total()["assumed_calls"], 1, "{record}");
    }
}

#[test]
fn gateway_spellings_have_the_price_of_their_model() {
    let spellings = [
        ("claude-opus-4-6-20260205", "claude-opus-4-6"),
        ("claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5"),
        ("claude-4-opus-20250514", "claude-opus-4"),
        ("bedrock/claude_platform/claude-opus-5", "claude-opus-5"),
        ("openrouter/anthropic/claude-3.7-sonnet:thinking", "claude-3-7-sonnet"),
        ("databricks/databricks-claude-opus-5-5", "claude-opus-5-5"),
        ("anthropic--claude-4.5-haiku", "claude-haiku-4-5"),
        ("claude-4.5-sonnet/anthropic", "claude-sonnet-4-5"),
        ("@prod/claude-opus-5.5", "claude-opus-5-5"),
        ("claude-opus-5-9", "claude-opus-5-9"),
        ("claude-opus-5-mini", "claude-opus-5-mini"),
        ("claude-sonnet-latest", "claude-sonnet-latest"),
    ];
    let log = spellings.map(|(logged, _)| merge_json(build_call_on_model(logged, logged), json!({"app": logged})));
    let (server, _ledger) = serve_log(to_json_lines(log));
    let calls = server.get_calls("");
    for (logged, expected) in spellings {
        let call = calls.iter().find(|call| call["app"] == logged).unwrap();
        assert_eq!(call["model"], expected);
        assert_eq!(call["confidence"], if logged == expected { "unpriced" } else { "exact" }, "{logged}");
    }
}

#[test]
fn two_events_with_equal_counts_and_no_id_are_two_calls() {
    let events = ["2026-12-01T10:00:00.100Z", "2026-12-01T10:00:00.200Z"].map(|at| {
        build_otlp_event(json!({
            "event.name": "api_request", "event.timestamp": at, "session.id": "s", "model": "claude-opus-5",
            "input_tokens": 1000, "output_tokens": 100,
        }))
    });
    let ledger = Ledger::new();
    ledger.import_log(to_json_lines(events.iter().chain(&events)));
    assert_eq!(parse_usd(&ledger.get_total()["cost_usd"]), compute_call_cost(2));
}
