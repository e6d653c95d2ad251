//! A record with token counts is stored, rejected or counted as skipped, whichever other fields it has.

use serde_json::{Value, json};

use crate::harness::{samples::*, *};

fn build_response(id: usize) -> Value {
    build_call(id)["response"].take()
}

#[test]
fn a_response_is_stored_with_its_labels_whichever_ids_it_has() {
    let labels = json!({"app": "shop", "user": "u7", "conversation_id": "c1", "tags": {"team": "care"}});
    let mut records = Vec::new();
    for extra_fields in [
        json!({}),
        json!({"uuid": "a1"}),
        json!({"uuid": "a1", "session_id": "s", "type": "llm_call"}),
        json!({"uuid": "a1", "sessionId": "s", "type": "assistant"}),
        json!({"session_id": "s", "type": "result"}),
        json!({"custom_id": "job"}),
    ] {
        let fields = merge_json(labels.clone(), extra_fields);
        records.push(merge_json(build_response(records.len()), fields.clone()));
        records.push(merge_json(json!({"message": build_response(records.len())}), fields));
    }
    let (server, _ledger) = serve_log(to_json_lines(&records));
    let total = server.get_total("app=shop&user=u7&conversation=c1&tag.team=care");
    assert_eq!(parse_usd(&total["cost_usd"]), compute_call_cost(records.len() as u64));
}

#[test]
fn a_response_under_message_is_not_filed_as_claude_code() {
    let (server, _ledger) = serve_log(json!({"uuid": "a1", "message": build_response(1)}).to_string());
    let call = &server.get_calls("")[0];
    assert_eq!(call["app"], Value::Null);
    assert_eq!(call["source"], "exchange");
}

#[test]
fn token_counts_in_an_unknown_layout_are_rejected() {
    let (server, _ledger) = serve_log(build_call(0).to_string());
    let [message_start, message_delta, _] = build_stream_events("1");
    for record in [
        json!({"type": "llm_call", "uuid": "a1", "data": build_response(1)}),
        json!({"type": "log", "session_id": "s", "message": build_response(1).to_string()}),
        json!({"response": {"input_tokens": 1000, "output_tokens": 100}}),
        json!({"log": {"entries": [build_call(1).to_string()]}}),
        json!({"log": {"entries": build_call(1)}}),
        json!({"logEvents": [{"message": r#"{"modelId": "claude-opus-5", "input": {"inputTokenCount": 1"#}]}),
        message_start,
        message_delta,
    ] {
        assert_eq!(server.send_post("/api/v1/ingest", record.to_string()).status, 400, "{record}");
    }
}

#[test]
fn token_counts_that_are_no_call_are_counted_as_skipped() {
    let (server, _ledger) = serve_log(build_call(0).to_string());
    let usage = build_response(1)["usage"].take();
    for record in [
        json!({"type": "system", "session_id": "s", "uuid": "a1", "usage": usage}),
        json!({"type": "stream_event", "session_id": "s", "event": build_stream_events("1")[1]}),
        merge_json(build_transcript_line(), json!({"type": "user", "uuid": "a1"})),
        merge_json(build_transcript_line(), json!({"isApiErrorMessage": true})),
        build_otlp_span(json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 1000})),
        build_otlp_span(json!({"ai.usage.inputTokens": 1000})),
        build_otlp_event(json!({"event.name": "inference.details", "gen_ai.usage.input_tokens": 1000})),
    ] {
        let summary = server.ingest_log(record.to_string());
        assert_eq!(summary["accepted"], 0, "{record}");
        assert_eq!(summary["skipped"].as_object().map(|reasons| reasons.len()), Some(1), "{record}");
    }
}

#[test]
fn a_litellm_failure_is_billed_for_the_tokens_that_it_reports() {
    let failure = merge_json(build_litellm_payload(), json!({"status": "failure"}));
    let (server, _ledger) = serve_log(failure.to_string());
    let total = server.get_total("");
    assert_eq!(parse_usd(&total["cost_usd"]), compute_sample_cost());
    assert_eq!(total["incomplete_calls"], 1);
}

#[test]
fn a_syntax_error_in_a_one_line_array_reports_the_unread_rest() {
    let (server, _ledger) = serve_log(build_call(0).to_string());
    let summary = server.ingest_log(format!("[{}, {{x}}, {}]", build_call(1), build_call(2)));
    assert_contains(as_str(&summary["rejected"][0]["error"]), "were not read");
}
