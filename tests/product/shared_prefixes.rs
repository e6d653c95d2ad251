//! Cache verdicts for single-turn requests that share a prompt prefix.

use serde_json::json;
use tollbook::{
    demo::{Chat, ContentBlock, MockApi},
    domain::{
        Micros,
        Ttl::{FiveMinutes, OneHour},
        time::{MINUTE, SECOND},
    },
};

use crate::harness::{scenarios::check_each_seed, *};

/// Sends six single-turn requests, `interval` apart. All but the first must have `expected_cause`.
fn check_requests(interval: Micros, configure: impl Fn(&mut Chat), expected_cause: &str, expected_codes: &[&str]) {
    let scenario = |api: &mut MockApi, template: Chat| {
        for index in 0..6 {
            let mut chat = Chat { at: START_TIME + index * interval, automatic_breakpoint: None, ..template.clone() };
            configure(&mut chat);
            api.run_turn(&mut chat, 60, 50);
        }
    };
    check_each_seed(scenario, |server, filter| {
        let calls = server.get_calls(filter);
        assert_eq!(list_causes(&calls)[1..], [expected_cause; 5]);
        assert_eq!(count_conversations(&calls), 6);
        assert_eq!(list_codes(&server.get_findings(filter)), expected_codes);
    });
}

#[test]
fn requests_with_a_shared_prefix_hit_and_are_separate_conversations() {
    check_requests(4 * MINUTE, |_| {}, "hit", &[]);
    check_requests(40 * MINUTE, |chat| chat.system[0].breakpoint = Some(OneHour), "hit", &[]);
}

#[test]
fn detects_concurrent_writes() {
    check_requests(SECOND / 10, |_| {}, "concurrent", &["concurrent"]);
}

#[test]
fn detects_a_missing_breakpoint() {
    check_requests(MINUTE, |chat| chat.system[0].breakpoint = None, "no_breakpoint", &["no_breakpoint"]);
}

#[test]
fn detects_a_breakpoint_after_the_shared_prefix() {
    let move_breakpoint = |chat: &mut Chat| {
        chat.system[0].breakpoint = None;
        chat.automatic_breakpoint = Some(FiveMinutes);
    };
    check_requests(MINUTE, move_breakpoint, "breakpoint_misplaced", &["breakpoint_misplaced"]);
}

#[test]
fn detects_a_timestamp_in_the_system_prompt() {
    let insert_timestamp =
        |chat: &mut Chat| chat.system.insert(0, ContentBlock::from_text(&format!("Time: {}", chat.at)));
    check_requests(MINUTE, insert_timestamp, "system_changed", &["system_changed"]);
}

#[test]
fn detects_a_prefix_below_the_minimum_length() {
    let shorten_prefix = |chat: &mut Chat| {
        chat.tools.clear();
        chat.system = vec![ContentBlock::from_text("Be brief.").with_breakpoint(FiveMinutes)];
    };
    check_requests(MINUTE, shorten_prefix, "below_minimum", &["below_minimum"]);
}

#[test]
fn detects_cache_writes_that_are_never_read() {
    let scenario = |api: &mut MockApi, template: Chat| {
        for index in 0..12 {
            let mut chat = Chat { at: START_TIME + index * MINUTE, tools: vec![], system: vec![], ..template.clone() };
            api.run_turn(&mut chat, 3000, 50);
        }
    };
    check_each_seed(scenario, |server, filter| {
        let written_tokens = server.get_total(filter)["cache_write_5m_tokens"].as_u64().unwrap();
        let findings = server.get_findings(filter);
        assert_eq!(list_codes(&findings), ["write_never_read"]);
        assert_eq!(parse_usd(&findings[0]["avoidable_usd"]), compute_cost(&[(written_tokens, "1.25")]));
    });
}

#[derive(Clone, Copy)]
struct PromptUsage {
    uncached: u64,
    read: u64,
    written: u64,
}

/// One request for each usage, about its own uploaded file of 20,000 tokens.
fn build_file_requests(system_tokens: usize, has_breakpoints: bool, usages: [PromptUsage; 4]) -> String {
    let cache_control = has_breakpoints.then(|| json!({"type": "ephemeral"}));
    let mut records = Vec::new();
    for (index, usage) in usages.iter().enumerate() {
        let source = json!({"type": "file", "file_id": format!("file_01{index}")});
        let document = json!({"type": "document", "source": source, "cache_control": cache_control});
        let overrides = json!({
            "timestamp": START_SECOND + index as i64 * 30,
            "request": {
                "system": [{"type": "text", "text": "Cite".repeat(system_tokens), "cache_control": cache_control}],
                "messages": [{"role": "user", "content": [document, {"type": "text", "text": "Sum it up."}]}],
            },
            "response": {"usage": {
                "input_tokens": usage.uncached,
                "cache_read_input_tokens": usage.read,
                "cache_creation_input_tokens": usage.written,
            }},
        });
        records.push(build_call_with(index, overrides));
    }
    to_json_lines(records)
}

#[test]
fn a_different_file_is_not_an_edit_and_its_tokens_are_not_attributed_to_the_system_prompt() {
    // A system prompt of 300 tokens is too short to be cached by itself.
    for log in [
        build_file_requests(300, false, [PromptUsage { uncached: 20_310, read: 0, written: 0 }; 4]),
        build_file_requests(300, true, [PromptUsage { uncached: 10, read: 0, written: 20_300 }; 4]),
    ] {
        let (server, _ledger) = serve_log(log);
        assert_eq!(list_causes(&server.get_calls("")), ["first_use"; 4]);
    }

    let first_usage = PromptUsage { uncached: 10, read: 0, written: 21_500 };
    let later_usage = PromptUsage { uncached: 10, read: 1500, written: 20_000 };
    let usages = [first_usage, later_usage, later_usage, later_usage];
    let (server, _ledger) = serve_log(build_file_requests(1500, true, usages));
    assert_eq!(list_causes(&server.get_calls("")), ["first_use", "hit", "hit", "hit"]);
    let result = server.get_json("/api/v1/whatif?policy=ttl_1h");
    assert_within_percent(1, parse_usd(&result["replayed_usd"]), parse_usd(&result["actual_usd"]), "replayed_usd");
}
