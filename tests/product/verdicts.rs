//! Cache verdicts in multi-turn conversations against the mock API.

use rust_decimal::Decimal;
use serde_json::{Value, json};
use tollbook::{
    demo::{Chat, ContentBlock, Message, MockApi},
    domain::time::{HOUR, MINUTE, SECOND},
};

use crate::harness::{scenarios::*, *};

const NO_FINDINGS: [&str; 0] = [];

/// Runs three turns, applies `change` and runs two more. Only the fourth call may miss, by what the third had cached.
fn check_miss(change: impl Fn(&mut MockApi, &mut Chat), cause: &str, path: Option<&str>, change_description: &str) {
    const USER_TOKENS: u64 = 400;
    let scenario = |api: &mut MockApi, mut chat| {
        run_turns(api, &mut chat, 3);
        change(api, &mut chat);
        api.run_turn(&mut chat, USER_TOKENS, 100);
        chat.at += MINUTE;
        run_turns(api, &mut chat, 1);
    };
    check_each_seed(scenario, |server, filter| {
        let calls = server.get_calls(filter);
        let findings = server.get_findings(filter);
        assert_eq!(list_causes(&calls), ["first_use", "hit", "hit", cause, "hit"]);
        assert_eq!(count_conversations(&calls), 1);
        assert_eq!(list_codes(&findings), [cause]);

        let previous_call = &calls[2];
        let missed_call = &calls[3];
        let verdict = &missed_call["cache"];
        assert_eq!(verdict["path"].as_str(), path);
        assert_contains(verdict["change"].as_str().unwrap_or_default(), change_description);

        let mut reusable_tokens = count_cached_tokens(missed_call);
        let mut tolerance_percent = 0;
        if cause == "messages_changed" {
            // Only the history that was sent again is reusable, and its size is an estimate.
            reusable_tokens -= get_token_count(previous_call, "output_tokens") + USER_TOKENS;
            tolerance_percent = 10;
        }
        let read_tokens = get_token_count(missed_call, "cache_read_tokens");
        let missed_tokens = count_cached_tokens(previous_call).min(reusable_tokens) - read_tokens;
        let expected = compute_cost(&[(missed_tokens, "6.25")]) - compute_cost(&[(missed_tokens, "0.5")]);
        assert_within_percent(tolerance_percent, parse_usd(&verdict["avoidable_usd"]), expected, cause);
        assert_eq!(findings[0]["miss_cost_usd"], verdict["avoidable_usd"]);
    });
}

fn count_cached_tokens(call: &Value) -> u64 {
    get_token_count(call, "cache_read_tokens") + get_token_count(call, "cache_write_5m_tokens")
}

#[test]
fn detects_an_added_tool() {
    let add_tool = |api: &mut MockApi, chat: &mut Chat| chat.tools.push(build_tool(api, "refund"));
    check_miss(add_tool, "tools_changed", Some("tools[2]"), "`refund` was added");
}

#[test]
fn detects_reordered_tools() {
    check_miss(|_, chat| chat.tools.reverse(), "tools_changed", Some("tools[0]"), "only reordered");
}

#[test]
fn detects_a_changed_system_prompt() {
    let insert_block = |_: &mut MockApi, chat: &mut Chat| chat.system.insert(0, ContentBlock::from_text("Be brief."));
    check_miss(insert_block, "system_changed", Some("system[0]"), "added");
}

#[test]
fn detects_a_changed_model() {
    check_miss(|_, chat| chat.model = "claude-opus-4-8", "model_changed", Some("model"), "claude-opus-5");
}

#[test]
fn detects_an_edited_message() {
    let edit_message = |api: &mut MockApi, chat: &mut Chat| chat.messages[0].content[0] = api.generate_text_block(500);
    check_miss(edit_message, "messages_changed", Some("messages[0].content[0]"), "edited");
}

#[test]
fn detects_a_sliding_history_window() {
    check_miss(|_, chat| drop(chat.messages.drain(..2)), "messages_changed", Some("messages[0].content[0]"), "");
}

#[test]
fn detects_a_pause_longer_than_the_ttl() {
    check_miss(|_, chat| chat.at += 10 * MINUTE, "expired", None, "");
}

#[test]
fn detects_more_new_blocks_than_the_lookback_covers() {
    let add_blocks = |api: &mut MockApi, chat: &mut Chat| {
        chat.messages.push(Message::from_user((0..25).map(|_| api.generate_text_block(20)).collect()));
    };
    check_miss(add_blocks, "lookback", None, "");
}

#[test]
fn a_pause_longer_than_every_ttl_is_not_a_finding() {
    let scenario = |api: &mut MockApi, mut chat| {
        run_turns(api, &mut chat, 2);
        chat.at += 3 * HOUR;
        run_turns(api, &mut chat, 2);
    };
    check_each_seed(scenario, |server, filter| {
        assert_eq!(list_causes(&server.get_calls(filter)), ["first_use", "hit", "expired", "hit"]);
        assert_eq!(list_codes(&server.get_findings(filter)), NO_FINDINGS);
    });
}

#[test]
fn the_one_hour_ttl_is_recommended_only_if_it_has_a_net_saving() {
    for (long_pause_count, expects_saving) in [(6, true), (1, false)] {
        let scenario = |api: &mut MockApi, mut chat: Chat| {
            for turn in 0..8 {
                let user_tokens = if turn > 1 && !expects_saving { 9000 } else { 200 };
                api.run_turn(&mut chat, user_tokens, 100);
                chat.at += if turn < long_pause_count { 20 * MINUTE } else { MINUTE };
            }
        };
        check_each_seed(scenario, |server, filter| {
            let finding = &server.get_findings(filter)[0];
            assert_eq!(parse_usd(&finding["net_saving_usd"]) > Decimal::ZERO, expects_saving);
            assert_eq!(as_str(&finding["fix"]).contains(r#""ttl": "1h""#), expects_saving);
        });
    }
}

#[test]
fn concurrent_branches_each_write_their_shared_prefix() {
    let scenario = |api: &mut MockApi, mut chat: Chat| {
        run_turns(api, &mut chat, 1);
        chat.messages.push(Message::from_user(vec![api.generate_text_block(5000)]));
        for _ in 0..3 {
            api.send_request(&chat, 100);
            chat.at += SECOND / 10;
        }
    };
    check_each_seed(scenario, |server, filter| {
        assert_eq!(list_causes(&server.get_calls(filter)), ["first_use", "hit", "concurrent", "concurrent"]);
    });
}

#[test]
fn history_after_the_last_breakpoint_is_a_finding_but_not_a_miss() {
    let scenario = |api: &mut MockApi, chat| run_turns(api, &mut Chat { automatic_breakpoint: None, ..chat }, 12);
    check_each_seed(scenario, |server, filter| {
        assert_eq!(list_causes(&server.get_calls(filter))[1..], ["hit"; 11]);
        assert_eq!(list_codes(&server.get_findings(filter)), ["history_not_cached"]);
    });
}

#[test]
fn chats_with_the_same_first_message_are_separate_conversations() {
    let scenario = |api: &mut MockApi, template: Chat| {
        let mut chats = Vec::new();
        for index in 0..3 {
            let mut chat = Chat { at: START_TIME + index * 5 * SECOND, ..template.clone() };
            chat.messages.push(Message::from_user(vec![ContentBlock::from_text("Hi")]));
            let reply = api.send_request(&chat, 12);
            chat.messages.push(Message::from_assistant(reply));
            chat.at += 30 * SECOND;
            chats.push(chat);
        }
        for turn in 0..9 {
            run_turns(api, &mut chats[turn % 3], 1);
        }
    };
    check_each_seed(scenario, |server, filter| {
        let report = server.get_json(&format!("/api/v1/report?by=conversation&{filter}"));
        let call_counts: Vec<_> = as_array(&report["rows"]).iter().map(|row| &row["calls"]).collect();
        assert_eq!(call_counts, [4, 4, 4]);
        assert_eq!(list_codes(&server.get_findings(filter)), NO_FINDINGS);
    });
}

#[test]
fn retries_and_subagents_within_one_conversation_yield_no_finding() {
    let scenario = |api: &mut MockApi, mut main_chat: Chat| {
        main_chat.labels["conversation_id"] = "task".into();
        run_turns(api, &mut main_chat, 3);
        let mut subagent_chat = Chat { labels: main_chat.labels.clone(), at: main_chat.at, ..build_chat(api) };
        run_turns(api, &mut subagent_chat, 2);

        main_chat.at = subagent_chat.at;
        main_chat.messages.pop();
        api.reject_request(&main_chat, "Overloaded");
        main_chat.at += 5 * SECOND;
        let retry_reply = api.send_request(&main_chat, 80);
        main_chat.messages.push(Message::from_assistant(retry_reply));
        main_chat.at += 5 * SECOND;
        run_turns(api, &mut main_chat, 2);
    };
    check_each_seed(scenario, |server, filter| assert_eq!(list_codes(&server.get_findings(filter)), NO_FINDINGS));
}

/// Logs three turns, of which the last writes its whole prompt again within the TTL. Returns that
/// turn's verdict after `edit_records`.
fn get_rewrite_verdict(edit_records: impl Fn(&mut [Value])) -> Value {
    let mut api = MockApi::new(1);
    let mut chat = Chat { labels: json!({"conversation_id": "c"}), ..build_chat(&mut api) };
    run_turns(&mut api, &mut chat, 2);
    // The turn runs after the entry has expired, but is logged with the earlier time.
    run_turns(&mut api, &mut Chat { at: chat.at + HOUR, ..chat.clone() }, 1);
    let mut records = parse_json_lines(&api.take_log());
    records[2]["timestamp"] = (chat.at / SECOND).into();
    edit_records(&mut records);
    let (server, _ledger) = serve_log(to_json_lines(records));
    server.get_calls("")[2]["cache"].take()
}

#[test]
fn a_miss_gets_a_cause_only_with_evidence() {
    let verdict = get_rewrite_verdict(|_| {});
    assert_eq!(verdict["cause"], "unexplained");
    assert_eq!(parse_usd(&verdict["avoidable_usd"]), Decimal::ZERO);

    let verdict = get_rewrite_verdict(|records| records[2]["request"]["tool_choice"] = json!({"type": "any"}));
    assert_eq!(verdict["cause"], "parameters_changed");
    assert_eq!(verdict["path"], "tool_choice");

    let edits = json!({"applied_edits": [{"type": "clear_tool_uses_20250919", "cleared_input_tokens": 900}]});
    let verdict = get_rewrite_verdict(|records| records[2]["response"]["context_management"] = edits.clone());
    assert_eq!(verdict["cause"], "context_edited");
    assert_eq!(parse_usd(&verdict["avoidable_usd"]), Decimal::ZERO);
}

fn remove_requests(records: &mut [Value]) {
    for record in records {
        record["request"] = Value::Null;
    }
}

#[test]
fn a_log_without_requests_shows_expiry_and_the_api_diagnosis() {
    let verdict = get_rewrite_verdict(|records| {
        remove_requests(records);
        records[2]["timestamp"] = ((START_TIME + 20 * MINUTE) / SECOND).into();
    });
    assert_eq!(verdict["cause"], "expired");

    let verdict = get_rewrite_verdict(|records| {
        remove_requests(records);
        records[2]["response"]["diagnostics"] = json!({"cache_miss_reason": {"type": "tools_changed"}});
    });
    assert_eq!(verdict["cause"], "tools_changed");
    assert_eq!(verdict["api_diagnosis"], "tools_changed");
}

#[test]
fn the_check_command_quotes_the_change_and_fails_above_the_threshold() {
    let mut api = MockApi::new(1);
    let mut chat = build_chat(&mut api);
    let policy = api.generate_text(3000);
    for minute in 10..14 {
        chat.system = vec![ContentBlock::from_text(&format!("It is 10:{minute} now. {policy}"))];
        run_turns(&mut api, &mut chat, 1);
    }
    let ledger = Ledger::with_sqlite();
    ledger.write_file("log.jsonl", api.take_log());
    let output = ledger.run_command("check log.jsonl --max-avoidable 5 --show-text").expect_exit_code(1);
    for expected in ["system_changed at system[0]", "only digits differ", "- It is 10:12", "+ It is 10:13"] {
        assert_contains(&output.stdout, expected);
    }
    ledger.run_checked("check log.jsonl --max-avoidable 95");
    assert!(ledger.database.read_file_bytes().is_empty());
}

fn measure_database_size(turn_count: usize) -> usize {
    let mut api = MockApi::new(1);
    let mut chat = build_chat(&mut api);
    for _ in 0..turn_count {
        api.run_turn(&mut chat, 4, 4);
        chat.at += MINUTE;
    }
    let ledger = Ledger::with_sqlite();
    ledger.import_log(api.take_log());
    ledger.database.read_file_bytes().len()
}

#[test]
fn database_size_is_linear_in_the_number_of_turns() {
    let base_size = measure_database_size(1);
    let short_growth = measure_database_size(500) - base_size;
    let long_growth = measure_database_size(2000) - base_size;
    // Linear growth gives 4, or 5 because the first rows fill pages that exist already. Quadratic growth gives 16.
    assert!(long_growth < short_growth * 6, "500 turns take {short_growth} bytes, 2,000 take {long_growth}");
}
