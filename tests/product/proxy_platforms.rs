//! The proxy records the Messages paths of Bedrock and Vertex.

use axum::response::IntoResponse;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::harness::*;

const BEDROCK_MODEL_PATH: &str = "/model/us.anthropic.claude-opus-5";
const VERTEX_MODELS_PATH: &str = "/v1/projects/shop/locations/us-east5/publishers/anthropic/models";

#[test]
fn calls_to_bedrock_and_vertex_get_their_regional_price() {
    let upstream = MockServer::start_with_handler(|request_index, request| {
        let path = request.head.uri.path();
        if path.ends_with("/converse") {
            let output = json!({"message": {"role": "assistant", "content": []}});
            let usage = json!({"inputTokens": 1000, "outputTokens": 100});
            json!({"output": output, "stopReason": "end_turn", "usage": usage}).to_string().into_response()
        } else if path.ends_with(":streamRawPredict") {
            to_event_stream(&build_stream_events("stream")).into_response()
        } else {
            build_call(request_index)["response"].to_string().into_response()
        }
    });
    for flags in ["", "--queue-mib 0"] {
        let ledger = Ledger::new();
        let server = ledger.start_server();
        let mut proxy = start_proxy(&ledger, &server.url, &upstream, flags);
        for path in [
            format!("{BEDROCK_MODEL_PATH}/invoke"),
            format!("{BEDROCK_MODEL_PATH}/converse"),
            format!("{BEDROCK_MODEL_PATH}/count-tokens"),
            format!("{VERTEX_MODELS_PATH}/claude-opus-5:rawPredict"),
            format!("{VERTEX_MODELS_PATH}/claude-opus-5%3ArawPredict"),
            format!("{VERTEX_MODELS_PATH}/claude-opus-5:streamRawPredict?alt=sse"),
            format!("{VERTEX_MODELS_PATH}/count-tokens:rawPredict"),
        ] {
            proxy.send_post(&path, json!({"messages": []}).to_string()).expect_status(200);
        }
        assert_eq!(stop_proxy(&mut proxy), 0, "{}", proxy.read_log());
        let total = server.get_total("");
        assert_eq!(total["calls"], 5);
        assert_eq!(parse_usd(&total["cost_usd"]), compute_cost(&[(5000, "5.5"), (500, "27.5")]));
    }
}

#[test]
fn an_aws_event_stream_is_sent_as_base64() {
    const BODY: &[u8] = b"\0\0\0\xff\xfe";
    let upstream =
        MockServer::start(|_| ([("content-type", "application/vnd.amazon.eventstream")], BODY).into_response());
    let ledger = Ledger::with_sqlite();
    let gateway = MockGateway::start(200, usize::MAX);
    let mut proxy = start_proxy(&ledger, &gateway.server.url, &upstream, "");
    for operation in ["invoke-with-response-stream", "converse-stream"] {
        assert_eq!(proxy.send_post(&format!("{BEDROCK_MODEL_PATH}/{operation}"), "{}").body, BODY);
    }
    stop_proxy(&mut proxy);
    assert_eq!(gateway.count_records(), 2);
    for record in parse_json_lines(&gateway.get_log()) {
        assert_eq!(record["response_base64"], BASE64_STANDARD.encode(BODY));
        assert_eq!(record.get("response"), None);
        assert_contains(as_str(&record["url"]), BEDROCK_MODEL_PATH);
    }
}
