//! Seeded conversations against the mock API.

use serde_json::json;
use tollbook::{
    demo::{Chat, ContentBlock, MockApi},
    domain::{Ttl::FiveMinutes, time::SECOND},
};

use super::{ledger::serve_log, logs::START_TIME, server::Server};

const SEED_COUNT: u64 = 4;

pub fn build_tool(api: &mut MockApi, name: &str) -> ContentBlock {
    let description = api.generate_text(400);
    ContentBlock::from_json(&json!({"name": name, "description": description, "input_schema": {"type": "object"}}))
}

/// A chat that caches correctly, with a system breakpoint and an automatic one.
pub fn build_chat(api: &mut MockApi) -> Chat {
    let system_tokens = api.rng.u64(2000..9000);
    Chat {
        labels: json!({"app": "agent"}),
        model: "claude-opus-5",
        tools: vec![build_tool(api, "read"), build_tool(api, "write")],
        system: vec![api.generate_text_block(system_tokens).with_breakpoint(FiveMinutes)],
        automatic_breakpoint: Some(FiveMinutes),
        at: START_TIME,
        ..Chat::default()
    }
}

/// Runs turns of random size, with pauses well within the TTL.
pub fn run_turns(api: &mut MockApi, chat: &mut Chat, turn_count: usize) {
    for _ in 0..turn_count {
        let user_tokens = api.rng.u64(100..900);
        let reply_tokens = api.rng.u64(50..400);
        api.run_turn(chat, user_tokens, reply_tokens);
        chat.at += api.rng.i64(10..90) * SECOND;
    }
}

/// Runs `scenario` once for each seed, as a separate app, and calls `check_app` with each app's filter.
pub fn check_each_seed(scenario: impl Fn(&mut MockApi, Chat), check_app: impl Fn(&Server, &str)) {
    let mut log = String::new();
    for seed in 0..SEED_COUNT {
        let mut api = MockApi::new(seed);
        let chat = Chat { labels: json!({"app": seed}), ..build_chat(&mut api) };
        scenario(&mut api, chat);
        log += &api.take_log();
    }
    let (server, _ledger) = serve_log(log);
    for seed in 0..SEED_COUNT {
        check_app(&server, &format!("app={seed}"));
    }
}
