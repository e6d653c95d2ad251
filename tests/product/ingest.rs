//! The input that `POST /api/v1/ingest` accepts.

use serde_json::json;

use crate::harness::*;

#[test]
fn every_framing_yields_the_same_calls() {
    let records = [build_call(1), build_call(2)];
    let json_lines = to_json_lines(&records);
    let pretty_json = format!("{:#}", json!(records));
    let utf16 = format!("\u{feff}{json_lines}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let bodies: [Vec<u8>; _] = [
        json_lines.clone().into(),
        json!(records).to_string().into(),
        format!("\u{feff}{}", json_lines.replace('\n', "\r\n\r\n")).into(),
        utf16,
        pretty_json.clone().into(),
        compress_gzip(&pretty_json),
        zstd::encode_all(json_lines.as_bytes(), 1).unwrap(),
    ];
    let (server, _ledger) = serve_log(&json_lines);
    for body in bodies {
        assert_eq!(server.ingest_log(body), json!({"accepted": 0, "duplicates": 2, "rejected": []}));
    }
    assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), compute_call_cost(2));
}

#[test]
fn every_response_encoding_yields_the_same_cost() {
    let records = [
        build_call(1)["response"].clone(),
        json!({"response": build_call(2)["response"].to_string()}),
        json!({"response": build_stream_events("3")}),
        json!({"response": to_event_stream(&build_stream_events("4"))}),
        json!({"response": to_event_stream(&build_stream_events("5")).replace('\n', "\r\n")}),
    ];
    let (server, _ledger) = serve_log(to_json_lines(records));
    server.ingest_log(to_event_stream(&build_stream_events("6")));
    let total = server.get_total("");
    assert_eq!(parse_usd(&total["cost_usd"]), compute_call_cost(6));
    assert_eq!(total["incomplete_calls"], 0);
}

#[test]
fn an_invalid_record_is_reported_by_line_and_the_others_are_stored() {
    let cases = [
        ("{\"response\": ".to_owned(), "unexpected end of JSON input at line 3, column"),
        (build_call_with(2, json!({"response": {"usage": {"input_tokens": -5}}})).to_string(), "`input_tokens`"),
        (build_call_with(3, json!({"timestamp": "12/01/2026"})).to_string(), "`timestamp`"),
        (json!({"hello": 1}).to_string(), "`response`"),
    ];
    let invalid_lines = to_json_lines(cases.iter().map(|(line, _)| line));
    let (server, _ledger) = serve_log(build_call(0).to_string());
    let summary = server.ingest_log(format!("{}\n\n{invalid_lines}{}", build_call(1), build_call(4)));
    let rejections = as_array(&summary["rejected"]);
    assert_eq!(summary["accepted"], 2);
    assert_eq!(rejections.len(), cases.len());
    for (index, (_, expected_error)) in cases.iter().enumerate() {
        assert_eq!(rejections[index]["line"], index + 3);
        assert_contains(as_str(&rejections[index]["error"]), expected_error);
    }

    let summary = server.send_post("/api/v1/ingest", invalid_lines).expect_status(400).to_json();
    assert_eq!(as_array(&summary["rejected"]).len(), cases.len());
    server.send_post("/api/v1/ingest", "").expect_status(400);
}

#[test]
fn control_characters_in_a_label_are_replaced() {
    let (server, _ledger) =
        serve_log(build_call_with(1, json!({"app": "a\u{0}b\nc", "tags": {"t\u{1}": "v"}})).to_string());
    assert_eq!(server.get_calls("")[0]["app"], "a\u{fffd}b\u{fffd}c");
}
