//! Builders for test logs.

use std::{
    fmt::Display,
    io::{Read, Write},
};

use rust_decimal::Decimal;
use serde_json::{Value, json};
use tollbook::{
    demo::Traffic,
    domain::{Micros, time},
};

use super::{money::compute_cost, output::as_str};

/// 2026-12-01T10:00:00Z, the default timestamp of a call.
pub const START_SECOND: i64 = 1_796_119_200;
pub const START_TIME: Micros = START_SECOND * time::SECOND;
pub const SECONDS_PER_DAY: i64 = 86_400;
pub const BATCH_SIZE: u64 = 20;
pub const BILLING_CASES: &str = include_str!("../../cases/billing.jsonl");

/// A complete exchange that costs `compute_call_cost(1)`.
pub fn build_call(id: impl Display) -> Value {
    json!({
        "timestamp": "2026-12-01T10:00:00Z",
        "app": "shop",
        "response": {
            "id": format!("msg_{id}"),
            "type": "message",
            "model": "claude-opus-5",
            "content": [],
            "stop_reason": "end_turn",
            "usage": {"input_tokens": 1000, "output_tokens": 100},
        },
    })
}

pub fn build_call_with(id: impl Display, overrides: Value) -> Value {
    merge_json(build_call(id), overrides)
}

pub fn build_call_on_model(id: impl Display, model: &str) -> Value {
    build_call_with(id, json!({"response": {"model": model}}))
}

pub fn compute_call_cost(call_count: u64) -> Decimal {
    compute_cost(&[(1000 * call_count, "5"), (100 * call_count, "25")])
}

/// A log of `BATCH_SIZE` calls that no other batch has.
pub fn build_batch(batch_index: u64) -> String {
    let build_record = |id: u64| {
        let timestamp = START_SECOND + id as i64 * 7;
        build_call_with(id, json!({"timestamp": timestamp, "user": id % 5, "conversation_id": id / 9}))
    };
    to_json_lines((batch_index * BATCH_SIZE..(batch_index + 1) * BATCH_SIZE).map(build_record))
}

/// Merges objects recursively. Any other value of `overrides` replaces that of `base`.
pub fn merge_json(mut base: Value, overrides: Value) -> Value {
    match overrides {
        Value::Object(fields) if base.is_object() => {
            for (name, value) in fields {
                base[&name] = merge_json(base[&name].take(), value);
            }
            base
        }
        replacement => replacement,
    }
}

pub fn to_json_lines(records: impl IntoIterator<Item = impl Display>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}

pub fn parse_json_lines(log: &str) -> Vec<Value> {
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn to_event_stream(events: &[Value]) -> String {
    events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", as_str(&event["type"]))).collect()
}

/// The response of [`build_call`] as stream events.
pub fn build_stream_events(id: &str) -> [Value; 3] {
    let response = build_call(id)["response"].take();
    let initial_message = merge_json(response, json!({"stop_reason": null, "usage": {"output_tokens": 1}}));
    [
        json!({"type": "message_start", "message": initial_message}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 100}}),
        json!({"type": "message_stop"}),
    ]
}

pub fn compress_gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn decompress_gzip(compressed: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(compressed).read_to_end(&mut bytes).unwrap();
    bytes
}

/// The demo's traffic on the day of [`START_TIME`].
pub fn generate_demo_day(seed: u64) -> String {
    std::io::read_to_string(Traffic::new(seed, 1, START_TIME + 13 * time::HOUR)).unwrap()
}

pub fn load_cache_cases() -> String {
    String::from_utf8(decompress_gzip(include_bytes!("../../cases/cache.jsonl.gz"))).unwrap()
}
