//! The same call in each log format.

use rust_decimal::Decimal;
use serde_json::{Value, json};

use super::{
    logs::{START_SECOND, START_TIME, build_call, merge_json},
    money::compute_cost,
};

pub const TIMESTAMP: &str = "2026-12-01T10:00:00Z";
pub const PROMPT_TEXT: &str = "a private question";
pub const CREDENTIAL: &str = "sk-dummy-credential";

pub struct Sample {
    pub format: &'static str,
    pub record: Value,
}

pub fn build_samples() -> Vec<Sample> {
    vec![
        Sample { format: "exchange", record: build_exchange() },
        Sample { format: "transcript", record: build_transcript_line() },
        Sample { format: "har", record: build_har() },
        Sample { format: "bedrock", record: build_bedrock_log() },
        Sample { format: "litellm", record: build_litellm_payload() },
        Sample { format: "genai", record: build_genai_span() },
        Sample { format: "openinference", record: build_openinference_span() },
        Sample { format: "event", record: build_claude_code_event() },
    ]
}

pub fn compute_sample_cost() -> Decimal {
    compute_cost(&[(7, "5"), (8000, "0.5"), (500, "6.25"), (90, "25")])
}

pub fn build_response_body() -> Value {
    let usage = json!({
        "input_tokens": 7, "cache_read_input_tokens": 8000, "cache_creation_input_tokens": 500, "output_tokens": 90,
    });
    let content = json!([{"type": "text", "text": PROMPT_TEXT}]);
    merge_json(build_call("one")["response"].take(), json!({"content": content, "usage": usage}))
}

pub fn build_request_body() -> Value {
    json!({
        "model": "claude-opus-5",
        "messages": [{"role": "user", "content": PROMPT_TEXT}],
        "mcp_servers": [{"authorization_token": CREDENTIAL}],
    })
}

pub fn build_exchange() -> Value {
    json!({
        "timestamp": TIMESTAMP,
        "request": build_request_body(),
        "response": build_response_body(),
        "request_headers": {"authorization": CREDENTIAL},
        "response_headers": {"request-id": "req_one"},
    })
}

pub fn build_transcript_line() -> Value {
    json!({
        "type": "assistant",
        "sessionId": "s",
        "timestamp": TIMESTAMP,
        "requestId": "req_one",
        "message": build_response_body(),
    })
}

fn build_har() -> Value {
    let build_entry = |path: &str| {
        json!({
            "startedDateTime": TIMESTAMP,
            "request": {
                "method": "POST",
                "url": format!("https://example.com/v1/{path}"),
                "headers": [{"name": "X-Api-Key", "value": CREDENTIAL}, {"name": "Cookie", "value": CREDENTIAL}],
                "postData": {"text": build_request_body().to_string()},
            },
            "response": {"status": 200, "content": {"text": build_response_body().to_string()}},
        })
    };
    json!({"log": {"entries": [build_entry("messages?beta=true"), build_entry("messages/count_tokens")]}})
}

fn build_bedrock_log() -> Value {
    json!({
        "schemaType": "ModelInvocationLog",
        "timestamp": TIMESTAMP,
        "modelId": "global.anthropic.claude-opus-5",
        "input": {"inputBodyJson": build_request_body()},
        "output": {"outputBodyJson": build_response_body()},
    })
}

pub fn build_litellm_payload() -> Value {
    let usage = json!({
        "prompt_tokens": 8507,
        "completion_tokens": 90,
        "prompt_tokens_details": {"cached_tokens": 8000, "cache_creation_tokens": 500},
    });
    json!({
        "id": "msg_one",
        "call_type": "acompletion",
        "model": "claude-opus-5",
        "startTime": START_SECOND,
        "messages": build_request_body()["messages"],
        "metadata": {"usage_object": usage, "user_api_key_hash": CREDENTIAL},
    })
}

pub fn build_genai_span() -> Value {
    build_otlp_span(json!({
        "gen_ai.operation.name": "chat",
        "gen_ai.response.model": "claude-opus-5",
        "gen_ai.response.id": "msg_one",
        "gen_ai.usage.input_tokens": 8507,
        "gen_ai.usage.output_tokens": 90,
        "gen_ai.input.messages": PROMPT_TEXT,
        "gen_ai.usage.cache_read.input_tokens": 8000,
        "gen_ai.usage.cache_write.input_tokens": 500,
    }))
}

fn build_openinference_span() -> Value {
    build_otlp_span(json!({
        "openinference.span.kind": "LLM",
        "llm.model_name": "claude-opus-5",
        "llm.token_count.prompt": 8507,
        "input.value": build_request_body().to_string(),
        "output.value": build_response_body().to_string(),
    }))
}

fn build_claude_code_event() -> Value {
    build_otlp_event(json!({
        "event.name": "api_request",
        "request_id": "req_one",
        "model": "claude-opus-5[1m]",
        "input_tokens": "7",
        "cache_read_tokens": 8000,
        "cache_creation_tokens": 500,
        "output_tokens": 90,
    }))
}

pub fn build_otlp_span(attributes: Value) -> Value {
    let span = json!({
        "spanId": "ab12",
        "startTimeUnixNano": (START_TIME * 1000).to_string(),
        "attributes": to_otlp_attributes(&attributes),
    });
    json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
}

pub fn build_otlp_event(attributes: Value) -> Value {
    let record = json!({
        "timeUnixNano": (START_TIME * 1000).to_string(),
        "attributes": to_otlp_attributes(&attributes),
    });
    json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]})
}

pub fn to_otlp_attributes(object: &Value) -> Vec<Value> {
    let mut attributes = Vec::new();
    for (key, value) in object.as_object().unwrap() {
        let value_type = if value.is_string() { "stringValue" } else { "intValue" };
        attributes.push(json!({"key": key, "value": {value_type: value}}));
    }
    attributes
}
