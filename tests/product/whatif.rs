//! What-if projections, compared with the cost of the same turns run under the other policy.

use serde_json::json;
use tollbook::{
    demo::{Chat, MockApi},
    domain::{Ttl::OneHour, time::MINUTE},
};

use crate::harness::{scenarios::build_chat, *};

/// Generates the same turns for the same `seed`, whatever `configure` sets.
fn generate_log(seed: u64, app: &str, configure: fn(&mut Chat)) -> String {
    let mut api = MockApi::new(seed);
    let mut turn_rng = fastrand::Rng::with_seed(seed);
    let mut chat = Chat { labels: json!({"app": app}), ..build_chat(&mut api) };
    configure(&mut chat);
    for _ in 0..24 {
        api.run_turn(&mut chat, turn_rng.u64(3000..7000), 200);
        let is_long_pause = turn_rng.u8(..4) == 0;
        chat.at += if is_long_pause { turn_rng.i64(6..80) * MINUTE } else { MINUTE };
        chat.prune_summarized_messages();
    }
    // Equal seeds give equal message ids.
    api.take_log().replace("msg_01", app)
}

fn check_projection(
    query: &str,
    tolerance_percent: u32,
    configure_baseline: fn(&mut Chat),
    configure_target: fn(&mut Chat),
) {
    for seed in 0..3 {
        let log = generate_log(seed, "before", configure_baseline) + &generate_log(seed, "after", configure_target);
        let (server, _ledger) = serve_log(log);
        let result = server.get_json(&format!("/api/v1/whatif?app=before&{query}"));
        assert_within_percent(1, parse_usd(&result["replayed_usd"]), parse_usd(&result["actual_usd"]), "replayed_usd");
        let target_cost = parse_usd(&server.get_total("app=after")["cost_usd"]);
        assert_within_percent(tolerance_percent, parse_usd(&result["projected_usd"]), target_cost, query);
    }
}

fn keep_defaults(_: &mut Chat) {}

fn use_one_hour_ttl(chat: &mut Chat) {
    chat.automatic_breakpoint = Some(OneHour);
    chat.system[0].breakpoint = Some(OneHour);
}

fn enable_compaction(chat: &mut Chat) {
    chat.compaction_trigger = Some(50_000);
}

#[test]
fn projects_another_ttl() {
    check_projection("policy=ttl_1h", 1, keep_defaults, use_one_hour_ttl);
    check_projection("policy=ttl_5m", 1, use_one_hour_ttl, keep_defaults);
}

#[test]
fn projects_additional_breakpoints() {
    check_projection("policy=auto_cache", 1, |chat| chat.automatic_breakpoint = None, keep_defaults);
    let compact_without_system_breakpoint = |chat: &mut Chat| {
        enable_compaction(chat);
        chat.system[0].breakpoint = None;
    };
    check_projection("policy=system_breakpoint", 1, compact_without_system_breakpoint, enable_compaction);
}

#[test]
fn estimates_another_compaction_trigger() {
    check_projection("trigger=100000", 10, enable_compaction, |chat| chat.compaction_trigger = Some(100_000));
}

#[test]
fn the_result_reports_sampling_and_unmodeled_calls() {
    let untimed_call = build_call_with(1, json!({"timestamp": null}));
    let (server, _ledger) = serve_log(generate_demo_day(1) + &untimed_call.to_string());
    let result = server.get_json("/api/v1/whatif?policy=ttl_1h");
    assert_eq!(result["sampled"], false);
    assert_eq!(result["unmodelled"]["no_timestamp"]["calls"], 1);

    server.ingest_log(to_json_lines((2..900).map(|id| build_call_with(id, json!({"timestamp": START_SECOND + id})))));
    assert_eq!(server.get_json("/api/v1/whatif?policy=ttl_1h&sample=200")["sampled"], true);
}
