//! One day of each demo app. An app's calls are generated in time order, as the mock cache requires.

use serde_json::json;

use super::{
    api::MockApi,
    chat::{Chat, ContentBlock, Message},
    text::generate_text,
};
use crate::domain::{
    Digest, Micros,
    Ttl::{FiveMinutes, OneHour},
    time::{self, HOUR, MINUTE, SECOND},
};

const USERS: [&str; 6] = ["u-1041", "u-1187", "u-2210", "u-2954", "u-3302", "u-4475"];
const TOOL_DESCRIPTION_TOKENS: u64 = 350;
const NULL_FIELDS_ERROR: &str = "messages.0.content.0.compaction.citations: Extra inputs are not permitted";

pub fn simulate_day(api: &mut MockApi, day: Micros, days_ago: i64) {
    let is_weekend = time::to_utc_date(day).weekday().to_monday_zero_offset() >= 5;
    let divisor = if is_weekend { 125 } else { 100 };
    let mut sample_volume = |typical_count: u32| typical_count * api.rng.u32(80..120) / divisor;
    let ticket_count = sample_volume(32);
    let task_count = sample_volume(4).max(1);
    let question_count = sample_volume(150);
    let draft_count = sample_volume(30);
    // The regression that the overview should reveal: since yesterday, the system prompt has a timestamp.
    let has_timestamp = days_ago <= 1;

    simulate_support_bot(api, day, ticket_count, has_timestamp);
    simulate_coding_agent(api, day, task_count, days_ago);
    simulate_research_agent(api, day, days_ago);
    simulate_document_search(api, day, question_count);
    simulate_sales_mail(api, day, draft_count);
    simulate_contract_review(api, day);
}

/// Generates text that depends only on `name`, so that it is the same on every day.
fn generate_stable_text(name: &str, token_count: u64) -> String {
    generate_text(&mut fastrand::Rng::with_seed(Digest::from_bytes(name).0), token_count)
}

fn build_tool(name: &str) -> ContentBlock {
    ContentBlock::from_json(&json!({
        "name": name,
        "description": generate_stable_text(name, TOOL_DESCRIPTION_TOKENS),
        "input_schema": {"type": "object", "properties": {"query": {"type": "string"}}},
    }))
}

fn build_template(app: &str, team: &str, model: &'static str, system_tokens: u64, tool_names: &[&str]) -> Chat {
    Chat {
        labels: json!({"app": app, "tags": {"team": team}}),
        model,
        system: vec![ContentBlock::from_text(&generate_stable_text(app, system_tokens))],
        tools: tool_names.iter().copied().map(build_tool).collect(),
        ..Chat::default()
    }
}

fn start_chat(api: &mut MockApi, template: &Chat, at: Micros, conversation_id: Option<String>) -> Chat {
    let mut chat = Chat { at, ..template.clone() };
    chat.labels["user"] = USERS[api.rng.usize(..USERS.len())].into();
    chat.labels["conversation_id"] = conversation_id.into();
    chat
}

fn simulate_support_bot(api: &mut MockApi, day: Micros, ticket_count: u32, has_timestamp: bool) {
    const POLICY_TOKENS: u64 = 14_000;
    let mut template =
        build_template("support-bot", "care", "claude-opus-5-5", POLICY_TOKENS, &["find_order", "refund"]);
    template.automatic_breakpoint = Some(FiveMinutes);
    let policy =
        format!("You answer support tickets for a shop. {}", generate_stable_text("support-bot", POLICY_TOKENS));
    let mut at = day + HOUR;
    for _ in 0..ticket_count {
        let conversation_id = format!("ticket-{}", api.rng.u32(100_000..999_999));
        let mut chat = start_chat(api, &template, at, Some(conversation_id));
        for _ in 0..api.rng.u32(3..9) {
            let timestamp_sentence =
                if has_timestamp { format!("It is now {}. ", time::to_timestamp(chat.at)) } else { String::new() };
            let system_block = ContentBlock::from_text(&format!("{timestamp_sentence}{policy}"));
            chat.system = vec![system_block.with_breakpoint(OneHour)];
            let user_tokens = api.rng.u64(40..300);
            let reply_tokens = api.rng.u64(120..420);
            api.run_turn(&mut chat, user_tokens, reply_tokens);
            chat.at += api.rng.i64(15..150) * SECOND;
        }
        at = chat.at + api.rng.i64(5..45) * MINUTE;
    }
}

/// Caches correctly, but some pauses exceed the five-minute TTL, and on some days a request is invalid.
fn simulate_coding_agent(api: &mut MockApi, day: Micros, task_count: u32, days_ago: i64) {
    let tool_names = ["read_file", "edit_file", "run", "search"];
    let mut template = build_template("coding-agent", "platform", "claude-opus-5-5", 6000, &tool_names);
    template.automatic_breakpoint = Some(FiveMinutes);
    template.compaction_trigger = Some(80_000);
    template.system[0].breakpoint = Some(FiveMinutes);
    let mut at = day + 2 * HOUR;
    for task_index in 0..task_count {
        let sends_null_fields = days_ago % 9 == 4 && task_index == 0;
        let conversation_id = format!("task-{:x}", api.rng.u32(0x10_0000..0xff_ffff));
        let mut chat = start_chat(api, &template, at, Some(conversation_id));
        for _ in 0..api.rng.u32(25..70) {
            let tool_result_tokens = api.rng.u64(300..4500);
            let reply_tokens = api.rng.u64(150..1100);
            api.run_turn(&mut chat, tool_result_tokens, reply_tokens);
            let is_long_pause = api.rng.u32(..9) == 0;
            chat.at += if is_long_pause { api.rng.i64(6..25) * MINUTE } else { api.rng.i64(25..70) * SECOND };
            let pruned_count = chat.prune_summarized_messages();
            if pruned_count > 0 && sends_null_fields {
                api.reject_request(&chat, NULL_FIELDS_ERROR);
            }
        }
        at = chat.at + 2 * HOUR;
    }
}

/// Logs no conversation id and has no system breakpoint. On some days its summaries are dropped or empty.
fn simulate_research_agent(api: &mut MockApi, day: Micros, days_ago: i64) {
    let drops_summaries = days_ago % 10 == 6;
    let has_empty_summaries = days_ago % 10 == 8;
    let compacts_on_demand = days_ago % 5 == 2;
    let mut template = build_template("research-agent", "insights", "claude-sonnet-5-5", 9000, &["web", "notes"]);
    template.automatic_breakpoint = Some(FiveMinutes);
    if !compacts_on_demand {
        template.compaction_trigger = Some(60_000);
    }
    let mut chat = start_chat(api, &template, day + 5 * HOUR, None);
    let turn_count = if drops_summaries { 18 } else { api.rng.u32(24..40) };
    for turn in 1..=turn_count {
        chat.is_summary_empty = has_empty_summaries && turn < 15;
        let search_result_tokens = api.rng.u64(2000..6500);
        let reply_tokens = api.rng.u64(200..900);
        api.run_turn(&mut chat, search_result_tokens, reply_tokens);
        chat.at += api.rng.i64(30..120) * SECOND;
        if drops_summaries || chat.is_summary_empty {
            chat.drop_last_summary();
        }
        if compacts_on_demand && turn % 14 == 0 {
            chat.messages = vec![Message::from_assistant(vec![api.request_summary(&chat)])];
            chat.at += 30 * SECOND;
        }
    }
}

/// Single-turn questions on one cached system prompt, which yield no finding.
fn simulate_document_search(api: &mut MockApi, day: Micros, question_count: u32) {
    let mut template = build_template("doc-search", "care", "claude-haiku-5-5", 6000, &[]);
    template.system[0].breakpoint = Some(OneHour);
    for index in 0..question_count {
        let jitter = api.rng.i64(0..200) * SECOND;
        let at = day + Micros::from(index) * time::DAY / Micros::from(question_count) + jitter;
        let mut chat = start_chat(api, &template, at, None);
        let user_tokens = api.rng.u64(20..90);
        let reply_tokens = api.rng.u64(100..500);
        api.run_turn(&mut chat, user_tokens, reply_tokens);
    }
}

/// Repeats a long system prompt without a breakpoint.
fn simulate_sales_mail(api: &mut MockApi, day: Micros, draft_count: u32) {
    let template = build_template("sales-mail", "growth", "claude-sonnet-5-5", 7000, &[]);
    for index in 0..draft_count {
        let at = day + 9 * HOUR + Micros::from(index) * 50 * SECOND;
        let mut chat = start_chat(api, &template, at, None);
        let user_tokens = api.rng.u64(200..700);
        api.run_turn(&mut chat, user_tokens, 450);
    }
}

/// Sends five concurrent questions about one contract.
fn simulate_contract_review(api: &mut MockApi, day: Micros) {
    let mut template = build_template("contract-review", "legal", "claude-opus-5-5", 800, &[]);
    template.system.push(api.generate_text_block(22_000).with_breakpoint(FiveMinutes));
    for index in 0..5 {
        let at = day + 14 * HOUR + index * 40 * time::MILLISECOND;
        let mut chat = start_chat(api, &template, at, None);
        api.run_turn(&mut chat, 60, 900);
    }
}
