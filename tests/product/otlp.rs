//! The OTLP/HTTP protocol. Requests and responses use the types that are generated from OTLP's schema.

use opentelemetry_proto::tonic::{
    collector::{
        logs::v1::ExportLogsServiceRequest,
        trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse},
    },
    common::v1::{AnyValue, KeyValue, any_value},
    logs::v1::{LogRecord, ResourceLogs, ScopeLogs},
    resource::v1::Resource,
    trace::v1::{ResourceSpans, ScopeSpans, Span, Status as SpanStatus},
};
use prost::Message;
use reqwest::{Method, blocking::RequestBuilder};
use serde_json::json;

use crate::harness::*;

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/x-protobuf";
const PATHS: [&str; 3] = ["/v1/traces", "/v1/logs", "/v1/metrics"];
const MIB: usize = 1 << 20;
const START_NANOSECONDS: u64 = START_TIME as u64 * 1000;

/// `google.rpc.Status`
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

fn build_export(server: &Server, path: &str, content_type: &str, body: impl AsRef<[u8]>) -> RequestBuilder {
    server.build_request(Method::POST, path).header("content-type", content_type).body(body.as_ref().to_vec())
}

#[track_caller]
fn expect_error_status(request: RequestBuilder, content_type: &str, expected_status: u16) -> String {
    let response = send_request(request).expect_status(expected_status);
    assert_eq!(response.get_header("content-type"), content_type);
    let message = match content_type {
        JSON => as_str(&response.to_json()["message"]).to_owned(),
        _ => Status::decode(&response.body[..]).unwrap().message,
    };
    assert!(!message.is_empty());
    message
}

fn build_attribute(key: &str, value: any_value::Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..KeyValue::default() }
}

fn build_text(key: &str, text: &str) -> KeyValue {
    build_attribute(key, any_value::Value::StringValue(text.into()))
}

fn build_count(key: &str, count: i64) -> KeyValue {
    build_attribute(key, any_value::Value::IntValue(count))
}

fn build_resource() -> Option<Resource> {
    let attributes = vec![build_text("service.name", "shop"), build_text("team", "care")];
    Some(Resource { attributes, ..Resource::default() })
}

/// Costs `compute_call_cost(1)` with 100 output tokens.
fn build_span(id: u64, output_tokens: i64) -> Span {
    Span {
        span_id: id.to_be_bytes().into(),
        start_time_unix_nano: START_NANOSECONDS,
        end_time_unix_nano: START_NANOSECONDS + 2_000_000_000,
        attributes: vec![
            build_text("gen_ai.operation.name", "chat"),
            build_text("gen_ai.response.model", "claude-opus-5"),
            build_count("gen_ai.usage.input_tokens", 1000),
            build_count("gen_ai.usage.output_tokens", output_tokens),
        ],
        ..Span::default()
    }
}

fn build_trace_request(spans: Vec<Span>) -> ExportTraceServiceRequest {
    let scope_spans = vec![ScopeSpans { spans, ..ScopeSpans::default() }];
    let group = ResourceSpans { resource: build_resource(), scope_spans, ..ResourceSpans::default() };
    ExportTraceServiceRequest { resource_spans: vec![group] }
}

fn encode_field(field_number: u32, content: &[u8]) -> Vec<u8> {
    let mut field = Vec::new();
    prost::encoding::bytes::encode(field_number, &content.to_vec(), &mut field);
    field
}

#[test]
fn an_empty_request_and_unknown_fields_succeed() {
    let ledger = Ledger::new();
    let server = ledger.start_server();
    for path in PATHS {
        for body in ["", "{}", r#"{"resourceSpans": null, "resourceLogs": [{}]}"#, r#"{"usage": {}, "new": [1]}"#] {
            let response = send_request(build_export(&server, path, JSON, body)).expect_status(200);
            assert_eq!(response.get_header("content-type"), JSON);
            assert_eq!(response.to_json(), json!({}));
        }
        for body in [Vec::new(), encode_field(99, b"new")] {
            let response = send_request(build_export(&server, path, PROTOBUF, body)).expect_status(200);
            assert_eq!(response.get_header("content-type"), PROTOBUF);
            assert!(response.body.is_empty());
        }
    }
    let request = merge_json(json!(build_trace_request(vec![build_span(1, 100)])), json!({"response": 1}));
    send_request(build_export(&server, "/v1/traces", JSON, format!("{request:#}"))).expect_status(200);
    assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), compute_call_cost(1));
}

#[test]
fn both_encodings_store_the_same_calls_and_report_rejected_spans() {
    const SPAN_COUNT: u64 = 1500;
    let mut spans: Vec<_> = (1..=SPAN_COUNT).map(|id| build_span(id, 100)).collect();
    let mut failed_span = build_span(SPAN_COUNT + 1, 0);
    failed_span.attributes.truncate(2);
    failed_span.status = Some(SpanStatus { code: 2, message: "prompt is too long".into() });
    spans.extend([failed_span, build_span(SPAN_COUNT + 2, -1)]);
    let request = build_trace_request(spans);

    let ledger = Ledger::new();
    let server = ledger.start_server();
    let response = send_request(build_export(&server, "/v1/traces", PROTOBUF, request.encode_to_vec()));
    let response = ExportTraceServiceResponse::decode(&response.expect_status(200).body[..]).unwrap();
    assert_eq!(response.partial_success.unwrap().rejected_spans, 1);
    let total = server.get_total("app=shop&tag.team=care&from=2026-12-01&to=2026-12-02");
    assert_eq!(parse_usd(&total["cost_usd"]), compute_call_cost(SPAN_COUNT));
    assert_eq!(total["failed_calls"], 1);

    let response = send_request(build_export(&server, "/v1/traces", JSON, json!(request).to_string()));
    assert_eq!(response.expect_status(200).to_json()["partialSuccess"]["rejectedSpans"], 1);
    assert_eq!(server.get_total("app=shop&tag.team=care&from=2026-12-01&to=2026-12-02"), total);
}

#[test]
fn a_protobuf_log_event_is_stored() {
    let event = LogRecord {
        time_unix_nano: START_NANOSECONDS,
        body: build_text("", "claude_code.api_request").value,
        attributes: vec![
            build_text("model", "claude-opus-5"),
            build_count("input_tokens", 1000),
            build_attribute("output_tokens", any_value::Value::DoubleValue(100.0)),
        ],
        ..LogRecord::default()
    };
    let scope_logs = vec![ScopeLogs { log_records: vec![event], ..ScopeLogs::default() }];
    let group = ResourceLogs { resource: build_resource(), scope_logs, ..ResourceLogs::default() };
    let body = ExportLogsServiceRequest { resource_logs: vec![group] }.encode_to_vec();
    let ledger = Ledger::new();
    let server = ledger.start_server();
    let request = build_export(&server, "/v1/logs", PROTOBUF, compress_gzip(body)).header("content-encoding", "gzip");
    send_request(request).expect_status(200);
    let total = server.get_total("app=shop&from=2026-12-01&to=2026-12-02");
    assert_eq!(parse_usd(&total["cost_usd"]), compute_call_cost(1));
}

#[test]
fn undecodable_data_gets_400_and_stores_nothing() {
    let ledger = Ledger::new();
    let server = ledger.start_server();
    let request = build_trace_request(vec![build_span(1, 100)]);
    let trailing_garbage = [request.encode_to_vec(), vec![0xff]].concat();
    for path in PATHS {
        for body in [&trailing_garbage[..], b"\x0a\x05ab", b"\x08\x01", b"\x0a\x02\x12\x05"] {
            expect_error_status(build_export(&server, path, PROTOBUF, body), PROTOBUF, 400);
        }
        let wrong_types = [r#"{"resourceSpans": 1}"#, r#"{"resourceLogs": [{"scopeLogs": [[]]}]}"#];
        for body in [&format!("{} x", json!(request)), "{", "[]", "1"].into_iter().chain(wrong_types) {
            expect_error_status(build_export(&server, path, JSON, body), JSON, 400);
        }
    }
    assert_eq!(server.get_total("")["calls"], 0);
}

#[test]
fn every_error_is_a_status_in_the_encoding_of_the_request() {
    let ledger = Ledger::new();
    let ingest_key = ledger.create_key("ingest");
    let read_key = ledger.create_key("read");
    let server = ledger.start_server_with_flags("--base-path /tollbook");
    let demo = ledger.start_server_with_flags("--demo");
    let oversized_body = zstd::encode_all(&vec![b' '; 16 * MIB][..], 1).unwrap().repeat(17);
    for content_type in [JSON, PROTOBUF] {
        for path in PATHS {
            let build_request = || build_export(&server, path, content_type, "");
            let build_authorized_request = || build_request().bearer_auth(&ingest_key);
            expect_error_status(build_request(), content_type, 401);
            expect_error_status(build_request().bearer_auth(&read_key), content_type, 403);
            expect_error_status(build_authorized_request().header("content-encoding", "br"), content_type, 415);
            expect_error_status(build_authorized_request().body(oversized_body.clone()), content_type, 413);
            let get_request = server.build_request(Method::GET, path).header("content-type", content_type);
            expect_error_status(get_request.bearer_auth(&ingest_key), content_type, 405);
            let message = expect_error_status(build_export(&demo, path, content_type, ""), content_type, 503);
            assert_contains(&message, "--demo");
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_protobuf_body_of_64_mib_with_many_tiny_messages_takes_little_memory() {
    const TINY_MESSAGE_COUNT: usize = 1_000_000;
    let build_tiny_fields = |field_number| encode_field(field_number, b"").repeat(TINY_MESSAGE_COUNT);
    let span_of_tiny_attributes_and_events = [build_tiny_fields(9), build_tiny_fields(11)].concat();
    let scope = [build_tiny_fields(2), encode_field(2, &span_of_tiny_attributes_and_events)].concat();
    let mut body = [build_tiny_fields(1), encode_field(1, &encode_field(2, &scope))].concat();
    body.extend(build_trace_request(vec![build_span(1, 100)]).encode_to_vec());
    // The key of this field takes one byte, and its length four.
    body.extend(encode_field(15, &vec![0; 64 * MIB - body.len() - 5]));
    assert_eq!(body.len(), 64 * MIB);

    let ledger = Ledger::new();
    let server = ledger.start_server();
    send_request(build_export(&server, "/v1/traces", PROTOBUF, &body)).expect_status(200);
    assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), compute_call_cost(1));
    let peak_bytes = server.read_peak_memory_bytes();
    assert!(peak_bytes < 250 * MIB, "peak memory is {peak_bytes} bytes");

    body.extend(encode_field(15, b""));
    expect_error_status(build_export(&server, "/v1/traces", PROTOBUF, body), PROTOBUF, 413);
}
