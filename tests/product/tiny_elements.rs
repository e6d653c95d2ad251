//! Memory stays proportional to a body's size, however many elements it has and however deeply they are nested.
#![cfg(target_os = "linux")]

use serde_json::{Value, json};

use crate::harness::*;

const MIB: usize = 1 << 20;
/// Small enough for a debug build. A few dozen bytes for each element exceed `MAX_MEMORY_GROWTH`.
const BODY_BYTES: usize = 4 * MIB;
const MAX_MEMORY_GROWTH: usize = 64 * MIB;
const PLACEHOLDER: &str = "\"ELEMENTS\"";

/// Posts `body` gzipped to a new server, and returns the summary.
#[track_caller]
fn ingest_in_bounded_memory(body: &str) -> Value {
    let ledger = Ledger::new();
    let server = ledger.start_server();
    let initial_bytes = server.read_peak_memory_bytes();
    let summary = server.send_post("/api/v1/ingest", compress_gzip(body)).to_json();
    server.wait_for_analysis();
    let growth = server.read_peak_memory_bytes() - initial_bytes;
    assert!(growth < MAX_MEMORY_GROWTH, "memory grew by {} MiB for {body:.300}", growth / MIB);
    summary
}

/// Replaces the string `ELEMENTS` by copies of `element`.
fn fill_template(template: &Value, element: &str) -> String {
    let elements = format!("{element},").repeat(BODY_BYTES / (element.len() + 1)) + element;
    template.to_string().replace(PLACEHOLDER, &elements)
}

#[test]
fn tiny_records_are_counted_and_the_call_after_them_is_stored() {
    let record_count = BODY_BYTES / 3;
    for (start, separator, end) in [("[", ",", "]"), ("", "\n", "\n")] {
        let records = format!("{{}}{separator}").repeat(record_count);
        let summary = ingest_in_bounded_memory(&format!("{start}{records}{}{end}", build_call(1)));
        assert_eq!(summary["accepted"], 1);
        assert_eq!(summary["rejected_unlisted"], record_count - as_array(&summary["rejected"]).len());
    }
}

#[test]
fn tiny_elements_in_a_log_format_take_little_memory() {
    let long_attribute = json!({"key": "notes", "value": {"stringValue": "x".repeat(MIB)}});
    let resource = json!({"attributes": [long_attribute]});
    for (template, element) in [
        (json!({"log": {"entries": ["ELEMENTS"]}}), "{}"),
        (json!({"log": {"entries": ["ELEMENTS"]}}), r#"{"request":{"url":"/invoke"}}"#),
        (json!({"logEvents": ["ELEMENTS"]}), "{}"),
        (json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": ["ELEMENTS"]}]}]}), "{}"),
        (json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [{"attributes": ["ELEMENTS"]}]}]}]}), "{}"),
        (
            json!({"type": "user", "uuid": "u", "sessionId": "s", "timestamp": START_SECOND, "message": {"content": ["ELEMENTS"]}}),
            "{}",
        ),
        (json!({"response": ["ELEMENTS"]}), "{}"),
        (json!({"response": {"usage": {"iterations": ["ELEMENTS"]}}}), "{}"),
    ] {
        assert_eq!(ingest_in_bounded_memory(&fill_template(&template, element))["accepted"], 0);
    }
}

#[test]
fn a_call_with_tiny_elements_is_billed() {
    for overrides in [
        json!({"request": {"messages": ["ELEMENTS"]}}),
        json!({"request": {"messages": [{"role": "user", "content": ["ELEMENTS"]}]}}),
        json!({"request": {"messages": [], "tools": ["ELEMENTS"]}}),
        json!({"request": {"messages": [], "stop_sequences": ["ELEMENTS"]}}),
        json!({"response": {"content": ["ELEMENTS"]}}),
        json!({"response": {"content": [{"content": ["ELEMENTS"]}]}}),
        json!({"tags": ["ELEMENTS"]}),
    ] {
        assert_eq!(ingest_in_bounded_memory(&fill_template(&build_call_with(1, overrides), "{}"))["accepted"], 1);
    }
}

#[test]
fn many_calls_with_tiny_elements_are_analyzed_in_little_memory() {
    const ELEMENT_COUNT: usize = 9000;
    let elements = vec![json!({}); ELEMENT_COUNT];
    let call_count = BODY_BYTES / (3 * ELEMENT_COUNT);
    for overrides in [
        json!({"request": {"messages": elements}}),
        json!({"response": {"content": elements}}),
        json!({"response": {"usage": {"iterations": elements}}}),
    ] {
        let line = build_call_with("INDEX", overrides).to_string();
        let log = to_json_lines((0..call_count).map(|index| line.replace("INDEX", &index.to_string())));
        assert_eq!(ingest_in_bounded_memory(&log)["accepted"], call_count);
    }
}

#[test]
fn one_record_with_many_calls_is_stored_whole() {
    const CALL_COUNT: u64 = 9000;
    let build_entry = |id| {
        let content = json!({"text": build_call(id)["response"].to_string()});
        json!({"request": {"url": "/v1/messages"}, "response": {"content": content}})
    };
    let har = json!({"log": {"entries": Vec::from_iter((0..CALL_COUNT).map(build_entry))}});
    let ledger = Ledger::new();
    let summary = ledger.start_server().send_post("/api/v1/ingest", har.to_string()).to_json();
    assert_eq!(summary["accepted"], CALL_COUNT);
}

#[test]
fn an_event_that_is_nested_in_itself_does_not_overflow_the_stack() {
    const DEPTH: usize = 20_000;
    let events = build_stream_events("1").map(|event| event.to_string()).join(",");
    for wrapper in [r#"{"data":"#, r#"{"type":"","data":"#, r#"{"type":"message_start","message":"#, r#"{"metadata":"#]
    {
        let nested_event = format!("{}{{}}{}", wrapper.repeat(DEPTH), "}".repeat(DEPTH));
        assert_eq!(ingest_in_bounded_memory(&format!("{{\"response\": [{nested_event}, {events}]}}"))["accepted"], 1);
    }
}
