//! Which records are copies of one call, how copies merge, and which calls form one conversation.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn the_more_complete_copy_is_kept_in_either_order() {
    let build_truncated = |id: &str| json!({"app": id, "response": to_event_stream(&build_stream_events(id)[..1])});
    let build_complete = |id: &str| build_call_with(id, json!({"app": id}));
    let (server, _ledger) = serve_log(to_json_lines([build_truncated("a"), build_complete("b")]));
    assert_eq!(server.get_total("app=a")["incomplete_calls"], 1);
    assert_eq!(server.ingest_log(to_json_lines([build_complete("a"), build_truncated("b")]))["duplicates"], 2);
    let total = server.get_total("");
    assert_eq!(parse_usd(&total["cost_usd"]), compute_call_cost(2));
    assert_eq!(total["incomplete_calls"], 0);
}

#[test]
fn calls_with_one_id_and_different_requests_are_distinct() {
    let build_question =
        |text: &str| build_call_with(1, json!({"request": {"messages": [{"role": "user", "content": text}]}}));
    let with_thinking = merge_json(build_question("one"), json!({"request": {"thinking": {"type": "adaptive"}}}));
    let records = [build_question("one"), build_question("two"), build_question("one"), with_thinking];
    let (server, _ledger) = serve_log(to_json_lines(records));
    assert_eq!(server.get_total("")["calls"], 3);
}

#[test]
fn calls_without_an_id_are_identified_by_content() {
    let build_overrides =
        |second: u32| json!({"timestamp": format!("2026-12-01T10:00:0{second}Z"), "response": {"id": null}});
    let (server, _ledger) =
        serve_log(to_json_lines([1, 2, 1].map(|second| build_call_with(0, build_overrides(second)))));
    assert_eq!(server.get_total("")["calls"], 2);
}

/// Ingests two exchanges with one id and equal usage, in both orders, and asserts the resulting number of calls.
#[track_caller]
fn check_reused_id(second_app: &str, interval_seconds: i64, expected_call_count: u64) {
    let first = build_call("reused");
    let second = build_call_with("reused", json!({"app": second_app, "timestamp": START_SECOND + interval_seconds}));
    for records in [[&first, &second], [&second, &first]] {
        let (server, ledger) = serve_log(records[0].to_string());
        server.ingest_log(records[1].to_string());
        assert_eq!(server.ingest_log(to_json_lines(records))["accepted"], 0);
        let total = server.get_total("");
        assert_eq!(total["calls"], expected_call_count);
        assert_eq!(parse_usd(&total["cost_usd"]), compute_call_cost(expected_call_count));
        ledger.run_checked("verify");
    }
}

#[test]
fn exchanges_with_one_id_days_apart_are_two_calls() {
    check_reused_id("other", 3 * SECONDS_PER_DAY, 2);
    check_reused_id("shop", 3 * SECONDS_PER_DAY, 2);
}

#[test]
fn exchanges_with_one_id_seconds_apart_are_one_call() {
    check_reused_id("other", 5, 1);
    check_reused_id("shop", 5, 1);
}

fn add_request(fields: Value) -> Value {
    merge_json(fields, json!({"request": {"messages": [{"role": "user", "content": "Hi"}]}}))
}

/// Ingests copies of a call in every order, in separate requests and in one. `copies` are their distinct fields.
#[track_caller]
fn check_merged_labels(copies: &[Value], expected_labels: Value) {
    let ledger = Ledger::new();
    let server = ledger.start_server();
    let mut call_count = 0;
    for permutation in copies.iter().permutations(copies.len()) {
        for records_per_request in [1, copies.len()] {
            let unlabeled = build_call_with(call_count, json!({"app": null}));
            let records: Vec<_> = permutation.iter().map(|&copy| merge_json(unlabeled.clone(), copy.clone())).collect();
            for batch in records.chunks(records_per_request) {
                server.ingest_log(to_json_lines(batch));
                server.wait_for_analysis();
            }
            call_count += 1;
        }
    }
    let calls = server.get_calls("");
    assert_eq!(calls.len(), call_count);
    for call in calls {
        for (name, expected) in expected_labels.as_object().unwrap() {
            assert_eq!(call[name], *expected, "`{name}` of {}", call["message_id"]);
        }
    }
    let report = server.get_json("/api/v1/report?by=app,user,tag.team");
    assert_eq!(as_array(&report["rows"]).len(), 1, "{report}");
    ledger.run_checked("verify");
}

#[test]
fn a_more_complete_copy_without_labels_keeps_the_labels() {
    let labels = json!({"app": "shop", "user": "u7", "conversation_id": "c", "tags": {"team": "care"}});
    check_merged_labels(&[labels.clone(), add_request(json!({}))], labels);
}

#[test]
fn the_labels_of_three_copies_merge_field_by_field() {
    let copies = [
        add_request(json!({"app": "shop"})),
        json!({"user": "u7", "tags": {"team": "care"}}),
        json!({"conversation_id": "c", "tags": {"env": "prod"}}),
    ];
    let expected =
        json!({"app": "shop", "user": "u7", "conversation_id": "c", "tags": {"env": "prod", "team": "care"}});
    check_merged_labels(&copies, expected);
}

#[test]
fn an_inherited_time_or_conversation_keeps_the_priority_of_its_source() {
    let copies = [
        json!({"timestamp": "2026-11-30T23:59:59Z", "conversation_id": "c"}),
        json!({"timestamp": null, "conversation_id": "a"}),
        add_request(json!({"timestamp": null})),
        add_request(json!({"timestamp": "2026-12-01T00:00:01Z"})),
    ];
    check_merged_labels(&copies, json!({"timestamp": "2026-12-01T00:00:01Z", "conversation_id": "a"}));
}

#[test]
fn conflicting_labels_are_taken_from_the_copy_with_a_request() {
    let build_labels = |value: &str| json!({"app": value, "user": value, "tags": {"team": value}});
    let extra_tag = json!({"tags": {"env": "prod"}});
    // Both assignments, so that the alphabetical order of the values cannot decide.
    for (preferred, other) in [("a", "b"), ("b", "a")] {
        let copies = [add_request(build_labels(preferred)), merge_json(build_labels(other), extra_tag.clone())];
        check_merged_labels(&copies, merge_json(build_labels(preferred), extra_tag.clone()));
    }
}

/// The conversation id `c` has three calls in the app `shop` and two in `mail`.
fn serve_shared_conversation_id() -> (Server, Ledger) {
    let mut records = Vec::new();
    for (index, app) in ["shop", "mail", "shop", "mail", "shop"].into_iter().enumerate() {
        let timestamp = START_SECOND + index as i64 * 10;
        records.push(build_call_with(index, json!({"app": app, "conversation_id": "c", "timestamp": timestamp})));
    }
    serve_log(to_json_lines(records))
}

#[test]
fn one_conversation_id_in_two_apps_is_two_conversations_in_the_api() {
    let (server, _ledger) = serve_shared_conversation_id();
    let conversations = server.get_conversations("");
    assert_eq!(conversations.len(), 2);
    for (conversation, (app, call_count)) in conversations.iter().zip([("shop", 3), ("mail", 2)]) {
        assert_eq!(conversation["id"], "c");
        assert_eq!(conversation["app"], app);
        assert_eq!(conversation["calls"], call_count);
        assert_eq!(parse_usd(&conversation["cost_usd"]), compute_call_cost(call_count));
    }
}

#[test]
fn one_conversation_id_in_two_apps_is_two_report_rows() {
    let (_server, ledger) = serve_shared_conversation_id();
    let csv = ledger.run_checked("report --by conversation --format csv");
    assert_starts_with(&csv, "conversation,calls,");
    assert_eq!(read_csv_column(&csv, "conversation"), ["c", "c"]);
    assert_eq!(read_csv_column(&csv, "calls").into_iter().sorted().collect_vec(), ["2", "3"]);
}

#[test]
fn one_conversation_id_in_two_apps_is_two_pages() {
    let (server, _ledger) = serve_shared_conversation_id();
    let count_turns = |path: &str| select_links(&server.get_text(path), "td a[href^='/calls/']").len();
    assert_eq!(count_turns("/conversations/c?app=shop"), 3);
    assert_eq!(count_turns("/conversations/c?app=mail"), 2);

    let list_page = server.get_text("/conversations?from=2026-12-01&to=2026-12-02");
    let links = select_links(&list_page, "td a[href^='/conversations/']");
    assert_eq!(links.iter().map(|link| count_turns(link)).collect_vec(), [3, 2]);
}
