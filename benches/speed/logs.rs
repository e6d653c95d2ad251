//! Generates logs of each format and shape for the growth benchmarks.

use itertools::Itertools;
use serde_json::Value;

use crate::traffic::{OPUS, START_MS, Usage, format_default_response, format_response};

pub fn generate_event_streams(call_count: u64) -> String {
    join_lines(call_count, |id| format_exchange(id, "", &quote_json(&format_event_stream(id))))
}

pub fn generate_transcript(call_count: u64) -> String {
    join_lines(call_count, |id| {
        let session = id / 100;
        let timestamp = compute_timestamp_ms(id);
        let response = format_default_response(id);
        format!(r#"{{"type":"assistant","sessionId":"s{session}","timestamp":{timestamp},"message":{response}}}"#)
    })
}

pub fn generate_batch_results(call_count: u64) -> String {
    join_lines(call_count, |id| {
        let response = format_default_response(id);
        format!(r#"{{"custom_id":"{id}","result":{{"type":"succeeded","message":{response}}}}}"#)
    })
}

pub fn generate_bedrock_log(call_count: u64) -> String {
    join_lines(call_count, |id| {
        let timestamp = compute_timestamp_ms(id);
        let response = format_default_response(id);
        format!(
            r#"{{"schemaType":"ModelInvocationLog","timestamp":{timestamp},"modelId":"global.anthropic.{OPUS}","output":{{"outputBodyJson":{response}}}}}"#
        )
    })
}

pub fn generate_har(call_count: u64) -> String {
    let entries = join_elements(call_count, |id| {
        let timestamp = compute_timestamp_ms(id);
        let response = quote_json(&format_default_response(id));
        format!(
            r#"{{"startedDateTime":{timestamp},"request":{{"method":"POST","url":"/v1/messages"}},"response":{{"content":{{"text":{response}}}}}}}"#
        )
    });
    format!(r#"{{"log":{{"entries":[{entries}]}}}}"#)
}

pub fn generate_litellm_payloads(call_count: u64) -> String {
    join_lines(call_count, |id| {
        let timestamp = compute_timestamp_ms(id);
        format!(
            r#"{{"call_type":"acompletion","id":"{id}","startTime":{timestamp},"model":"{OPUS}","prompt_tokens":500,"completion_tokens":80}}"#
        )
    })
}

pub fn generate_otlp_export(call_count: u64) -> String {
    let attributes = [("request.model", OPUS), ("usage.input_tokens", "500"), ("usage.output_tokens", "80")]
        .map(|(key, value)| format!(r#"{{"key":"gen_ai.{key}","value":{{"stringValue":"{value}"}}}}"#))
        .join(",");
    let spans = join_elements(call_count, |id| {
        let timestamp = compute_timestamp_ms(id);
        format!(r#"{{"spanId":"{id:016x}","startTimeUnixNano":"{timestamp}000000","attributes":[{attributes}]}}"#)
    });
    format!(r#"{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{spans}]}}]}}]}}"#)
}

/// Single-turn calls that share one cached system prompt.
pub fn generate_single_turns(call_count: u64) -> String {
    let system_prompt = "Sort each ticket into a queue. ".repeat(150);
    let usage_fields = Usage { input: 10, cache_read: 1200, cache_write: 0, output: 2 }.to_json_fields();
    join_lines(call_count, |id| {
        let request = format!(
            r#""request":{{"system":[{{"type":"text","text":"{system_prompt}","cache_control":{{}}}}],"messages":[{{"role":"user","content":"Ticket {id}"}}]}},"#
        );
        format_exchange(id, &request, &format_response(id, OPUS, "Billing", &usage_fields))
    })
}

pub fn generate_unique_tag_values(call_count: u64) -> String {
    generate_exchanges(call_count, |id| format!(r#""tags":{{"team":"team-{id}"}},"#))
}

/// Each call has one tag, whose name is assigned round-robin.
pub fn generate_tag_names(call_count: u64, tag_name_count: u64) -> String {
    generate_exchanges(call_count, |id| format!(r#""tags":{{"tag{}":"value"}},"#, id % tag_name_count))
}

/// The app is assigned round-robin, so that every batch spans as many apps as it can.
pub fn generate_apps(call_count: u64, app_count: u64) -> String {
    generate_exchanges(call_count, |id| {
        let app = id % app_count;
        format!(r#""app":"app-{app:04}","request":{{"messages":[{{"role":"user","content":"Question {id}"}}]}},"#)
    })
}

/// One conversation with the id `long`, without requests.
pub fn generate_named_conversation(turn_count: u64) -> String {
    generate_exchanges(turn_count, |_| r#""conversation_id":"long","#.into())
}

/// One conversation without an id, which is therefore threaded by content.
pub fn generate_unnamed_conversation(turn_count: u64) -> String {
    let mut messages = String::new();
    join_lines(turn_count, |id| {
        messages += &format!(r#"{{"role":"user","content":"Question {id}"}}"#);
        let request = format!(r#""request":{{"cache_control":{{}},"messages":[{messages}]}},"#);
        messages += &format!(r#",{{"role":"assistant","content":"Answer {id}"}},"#);
        let usage = Usage { input: 3, cache_read: 5000 + id * 20, cache_write: 20, output: 10 };
        format_exchange(id, &request, &format_response(id, OPUS, &format!("Answer {id}"), &usage.to_json_fields()))
    })
}

fn generate_exchanges(call_count: u64, format_fields: impl Fn(u64) -> String) -> String {
    join_lines(call_count, |id| format_exchange(id, &format_fields(id), &format_default_response(id)))
}

/// `extra_fields` is empty or ends with a comma.
fn format_exchange(id: u64, extra_fields: &str, response: &str) -> String {
    format!(r#"{{"timestamp":{},{extra_fields}"response":{response}}}"#, compute_timestamp_ms(id))
}

fn format_event_stream(id: u64) -> String {
    let text_delta = r#""index":0,"delta":{"type":"text_delta","text":"A few words. "}"#;
    [
        format_event("message_start", &format!(r#""message":{}"#, format_default_response(id))),
        format_event("content_block_start", r#""index":0,"content_block":{"type":"text","text":""}"#),
        format_event("content_block_delta", text_delta).repeat(20),
        format_event("message_delta", r#""delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":80}"#),
    ]
    .concat()
}

fn format_event(event_type: &str, fields: &str) -> String {
    format!("event: {event_type}\ndata: {{\"type\":\"{event_type}\",{fields}}}\n\n")
}

fn compute_timestamp_ms(id: u64) -> u64 {
    START_MS + id * 1000
}

fn join_lines(record_count: u64, mut format_record: impl FnMut(u64) -> String) -> String {
    (0..record_count).map(|id| format_record(id) + "\n").collect()
}

fn join_elements(record_count: u64, format_record: impl Fn(u64) -> String) -> String {
    (0..record_count).map(format_record).join(",")
}

fn quote_json(text: &str) -> String {
    Value::from(text).to_string()
}
