//! Compaction faults, and correct uses that must yield no finding.

use rust_decimal::Decimal;
use serde_json::json;
use tollbook::{
    demo::{Chat, Message, MockApi},
    domain::{
        Ttl::FiveMinutes,
        time::{MINUTE, SECOND},
    },
};

use crate::harness::{scenarios::*, *};

/// Runs turns that exceed a trigger of 50,000 tokens twice. `handle_reply` is the client's step after each turn.
fn run_past_trigger(api: &mut MockApi, mut chat: Chat, handle_reply: impl Fn(&mut Chat)) {
    chat.compaction_trigger = Some(50_000);
    for _ in 0..16 {
        api.run_turn(&mut chat, 7000, 300);
        chat.at += MINUTE;
        handle_reply(&mut chat);
    }
}

fn keep_history(_: &mut Chat) {}

fn prune_history(chat: &mut Chat) {
    chat.prune_summarized_messages();
}

fn request_summary_message(api: &mut MockApi, chat: &Chat) -> Message {
    Message::from_assistant(vec![api.request_summary(chat)])
}

#[track_caller]
fn check_findings(scenario: impl Fn(&mut MockApi, Chat), expected_codes: &[&str]) {
    check_each_seed(scenario, |server, filter| {
        let findings = server.get_findings(filter);
        assert_eq!(list_codes(&findings), expected_codes);
        assert_eq!(count_conversations(&server.get_calls(filter)), 1);
        let total = server.get_total(filter);
        assert_ne!(total["compactions"], 0);
        let avoidable: Decimal = findings.iter().map(|finding| parse_usd(&finding["avoidable_usd"])).sum();
        assert!(avoidable < parse_usd(&total["cost_usd"]));
    });
}

#[test]
fn history_before_the_summary_may_be_kept_or_pruned() {
    check_findings(|api, chat| run_past_trigger(api, chat, keep_history), &[]);
    check_findings(|api, chat| run_past_trigger(api, chat, prune_history), &[]);
}

#[test]
fn a_summary_may_replace_its_messages_after_further_turns() {
    let scenario = |api: &mut MockApi, mut chat| {
        run_turns(api, &mut chat, 8);
        let summary = request_summary_message(api, &chat);
        let summarized_count = chat.messages.len();
        chat.at += 10 * SECOND;
        run_turns(api, &mut chat, 3);
        chat.messages.splice(..summarized_count, [summary]);
        run_turns(api, &mut chat, 3);
    };
    check_findings(scenario, &[]);
}

#[test]
fn recent_turns_may_be_excluded_from_the_summary() {
    let scenario = |api: &mut MockApi, mut chat: Chat| {
        run_turns(api, &mut chat, 8);
        let recent_messages = chat.messages.split_off(12);
        chat.messages = vec![request_summary_message(api, &chat)];
        chat.messages.extend(recent_messages);
        chat.at += 30 * SECOND;
        run_turns(api, &mut chat, 3);
    };
    check_findings(scenario, &[]);
}

#[test]
fn detects_a_summary_that_is_not_sent_back() {
    check_findings(|api, chat| run_past_trigger(api, chat, Chat::drop_last_summary), &["compaction_dropped"]);
}

#[test]
fn detects_an_empty_summary() {
    let threshold_scenario =
        |api: &mut MockApi, chat| run_past_trigger(api, Chat { is_summary_empty: true, ..chat }, keep_history);
    check_findings(threshold_scenario, &["compaction_empty"]);
    let on_demand_scenario = |api: &mut MockApi, mut chat| {
        run_turns(api, &mut chat, 4);
        api.request_summary(&Chat { is_summary_empty: true, ..chat });
    };
    check_findings(on_demand_scenario, &["compaction_empty"]);
}

#[test]
fn detects_a_system_prompt_without_its_own_breakpoint() {
    let scenario = |api: &mut MockApi, mut chat: Chat| {
        chat.system[0].breakpoint = None;
        run_past_trigger(api, chat, prune_history);
    };
    check_findings(scenario, &["system_lost_to_compaction"]);
}

#[test]
fn detects_summarized_messages_after_the_summary() {
    let scenario = |api: &mut MockApi, mut chat| {
        run_turns(api, &mut chat, 6);
        chat.messages.insert(0, request_summary_message(api, &chat));
        chat.at += 30 * SECOND;
        run_turns(api, &mut chat, 3);
    };
    check_findings(scenario, &["compaction_leftover"]);
}

#[test]
fn detects_a_summary_that_no_breakpoint_covers() {
    let scenario = |api: &mut MockApi, mut chat| {
        run_turns(api, &mut chat, 6);
        chat.messages = vec![request_summary_message(api, &chat)];
        chat.automatic_breakpoint = None;
        chat.at += 30 * SECOND;
        run_turns(api, &mut chat, 4);
    };
    check_findings(scenario, &["summary_not_cached"]);
}

#[test]
fn detects_a_trigger_just_above_the_compacted_context() {
    let scenario = |api: &mut MockApi, mut chat: Chat| {
        chat.system = vec![api.generate_text_block(38_000).with_breakpoint(FiveMinutes)];
        run_past_trigger(api, chat, prune_history);
    };
    check_findings(scenario, &["compaction_loop"]);
}

#[test]
fn detects_a_compaction_after_the_cache_has_expired() {
    let scenario = |api: &mut MockApi, mut chat| {
        run_turns(api, &mut chat, 8);
        chat.at += 90 * MINUTE;
        api.request_summary(&chat);
    };
    check_findings(scenario, &["compaction_cold"]);
}

#[test]
fn rejected_requests_are_classified_by_their_error_message() {
    let mut api = MockApi::new(1);
    let mut chat = build_chat(&mut api);
    run_turns(&mut api, &mut chat, 1);
    api.reject_request(&chat, "messages.1.content.0.compaction.citations: Extra inputs are not permitted");
    chat.at += SECOND;
    api.reject_request(
        &chat,
        "messages.3.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation",
    );
    let (server, _ledger) = serve_log(api.take_log());
    assert_eq!(list_codes(&server.get_findings("")), ["thinking_prefix_changed", "compaction_null_fields"]);
}

#[test]
fn the_context_size_before_a_compaction_does_not_depend_on_its_iteration_usage() {
    let mut api = MockApi::new(1);
    let mut chat = Chat {
        labels: json!({"conversation_id": "c"}),
        compaction_trigger: Some(50_000),
        tools: Vec::new(),
        system: Vec::new(),
        ..build_chat(&mut api)
    };
    for _ in 0..4 {
        api.run_turn(&mut chat, 20_000, 10);
        chat.at += MINUTE;
    }
    let mut records = parse_json_lines(&api.take_log());
    records[2]["response"]["usage"]["iterations"][0] =
        json!({"type": "compaction", "input_tokens": 9, "output_tokens": 9});
    let (server, _ledger) = serve_log(to_json_lines(records));
    assert_contains(&server.get_text("/conversations/c"), "≈ 60,");
}
