//! Each saving that the product states, against the same traffic run again under the other setting.

use std::ops::Range;

use rust_decimal::Decimal;
use serde_json::Value;

use crate::harness::{
    reference::{LogStyle::*, *},
    *,
};

const SEEDS: Range<u64> = 0..3;
const CACHED: Settings = Settings::CACHED;
const UNCACHED: Settings = Settings::UNCACHED;

/// An app whose log a server has analyzed.
struct Comparison {
    server: Server,
    _ledger: Ledger,
    traffic: Traffic,
    settings: Settings,
    style: LogStyle,
}

impl Comparison {
    fn new(traffic: &Traffic, settings: Settings, style: LogStyle) -> Comparison {
        let (server, _ledger) = serve_log(traffic.generate_log("app", &settings, style));
        assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), traffic.compute_cost(&settings));
        Comparison { server, _ledger, traffic: traffic.clone(), settings, style }
    }

    fn compute_saving(&self, other: Settings) -> Decimal {
        self.traffic.compute_cost(&self.settings) - self.traffic.compute_cost(&other)
    }

    #[track_caller]
    fn assert_close(&self, amount: &Value, expected: Decimal, subject: &str) {
        let percent = if self.style == Exchanges { 3 } else { 10 };
        let context = format!("{subject} for {:?} of {:?} with {:?}", self.style, self.traffic, self.settings);
        assert!(amount.is_string(), "{context} is withheld");
        assert_within_percent(percent, parse_usd(amount), expected, &context);
    }

    #[track_caller]
    fn check_whatif(&self, query: &str, other: Settings) -> Value {
        let result = self.server.get_json(&format!("/api/v1/whatif?{query}"));
        assert_eq!(result["replayed_usd"], result["actual_usd"], "{query} for {:?}", self.settings);
        self.assert_close(&result["saving_usd"], self.compute_saving(other), query);
        result
    }

    /// The finding must save as much as the best of `fixes`.
    #[track_caller]
    fn check_finding(&self, code: &str, fixes: &[Settings]) -> Value {
        let findings = self.server.get_findings("");
        let finding = findings.iter().find(|finding| finding["code"] == code);
        let finding = finding.unwrap_or_else(|| panic!("no {code} for {:?} in {findings:#?}", self.style));
        let best_saving = fixes.iter().map(|fixed| self.compute_saving(*fixed)).max().unwrap();
        self.assert_close(&finding["avoidable_usd"], best_saving.max(Decimal::ZERO), code);
        finding.clone()
    }

    fn sum_avoidable(&self) -> Decimal {
        parse_usd(&self.server.get_json("/api/v1/findings")["avoidable_usd"])
    }
}

fn build_paused_chat(seed: u64) -> Traffic {
    Traffic { pause_percent: 40, ..Traffic::new(seed) }
}

fn build_long_agent(seed: u64) -> Traffic {
    Traffic { conversation_count: 2, turn_count: 50, input_tokens: 7000..11_000, ..Traffic::new(seed) }
}

/// Every choice of breakpoints with one TTL.
fn list_cache_settings() -> Vec<Settings> {
    let five_minutes = [CACHED, Settings { system_ttl: None, ..CACHED }, Settings { message_ttl: None, ..CACHED }];
    five_minutes.into_iter().flat_map(|settings| [settings, settings.with_one_hour()]).collect()
}

#[test]
fn another_ttl_saves_what_is_projected() {
    for seed in SEEDS {
        for style in [Exchanges, Responses, Transcript] {
            let app = Comparison::new(&build_paused_chat(seed), CACHED, style);
            app.check_whatif("policy=ttl_1h", CACHED.with_one_hour());
            app.check_finding("expired", &[CACHED.with_one_hour()]);
            Comparison::new(&app.traffic, CACHED.with_one_hour(), style).check_whatif("policy=ttl_5m", CACHED);
        }
    }
}

#[test]
fn a_finding_whose_fix_costs_more_is_listed_with_no_saving() {
    let mut candidates =
        (0..).map(|seed| Traffic { conversation_count: 1, turn_count: 30, pause_percent: 3, ..Traffic::new(seed) });
    let has_cheap_pause = |traffic: &Traffic| {
        let cost = traffic.compute_cost(&CACHED);
        cost > Traffic { pause_percent: 0, ..traffic.clone() }.compute_cost(&CACHED)
            && cost < traffic.compute_cost(&CACHED.with_one_hour())
    };
    let app = Comparison::new(&candidates.find(has_cheap_pause).unwrap(), CACHED, Exchanges);
    let finding = app.check_finding("expired", &[CACHED.with_one_hour()]);
    assert!(parse_usd(&finding["miss_cost_usd"]) > Decimal::ZERO);
    assert_starts_with(as_str(&finding["fix"]), "Keep the five-minute TTL");
}

#[test]
fn cache_refreshes_save_what_is_projected() {
    for seed in SEEDS {
        let traffic = build_paused_chat(seed);
        let refreshing = Settings { refresh_count: 6, ..CACHED };
        Comparison::new(&traffic, CACHED, Exchanges).check_whatif("refreshes=6", refreshing);

        let app = Comparison::new(&traffic, refreshing, Exchanges);
        assert_eq!(count_conversations(&app.server.get_calls("")), 6);
        assert_eq!(app.server.get_json("/api/v1/whatif?refreshes=6")["applies"], false);
        assert_eq!(app.server.get_findings(""), [] as [Value; 0]);
    }
}

#[test]
fn breakpoints_save_what_is_projected_for_an_uncached_app() {
    for seed in SEEDS {
        let questions = Traffic { conversation_count: 60, turn_count: 1, start_gap: 5..700, ..Traffic::new(seed) };
        for traffic in [Traffic::new(seed), build_paused_chat(seed), questions] {
            let app = Comparison::new(&traffic, UNCACHED, Exchanges);
            app.check_whatif("policy=auto_cache", Settings { system_ttl: None, ..CACHED });
            app.check_whatif("policy=system_breakpoint", Settings { message_ttl: None, ..CACHED });
            app.check_whatif("policy=auto_cache&policy=system_breakpoint&policy=ttl_1h", CACHED.with_one_hour());
            app.check_finding("no_breakpoint", &list_cache_settings());
        }
        let app = Comparison::new(&Traffic::new(seed), UNCACHED, Responses);
        app.check_whatif("policy=auto_cache", Settings { system_ttl: None, ..CACHED });
        assert!(app.server.get_json("/api/v1/whatif?policy=system_breakpoint")["saving_usd"].is_null());
    }
}

#[test]
fn an_uncached_history_is_priced_by_its_fix() {
    for seed in SEEDS {
        let app = Comparison::new(&Traffic::new(seed), Settings { message_ttl: None, ..CACHED }, Exchanges);
        app.check_finding("history_not_cached", &[CACHED, CACHED.with_one_hour()]);
    }
}

#[test]
fn a_timestamp_beside_a_name_is_priced_by_its_fix() {
    for seed in SEEDS {
        let questions = Traffic { conversation_count: 40, turn_count: 1, start_gap: 5..200, ..Traffic::new(seed) };
        let system_only = Settings { message_ttl: None, ..CACHED };
        for (traffic, fixed) in
            [(Traffic::new(seed), CACHED), (build_paused_chat(seed), CACHED), (questions, system_only)]
        {
            let app = Comparison::new(&traffic, Settings { has_timestamp: true, ..fixed }, Exchanges);
            app.check_whatif("policy=system_changed", fixed);
            app.check_whatif("policy=system_changed,ttl_1h", fixed.with_one_hour());
            app.check_finding("system_changed", &[fixed]);
            let best_saving = app.compute_saving(fixed).max(app.compute_saving(fixed.with_one_hour()));
            assert!(app.sum_avoidable() <= best_saving * Decimal::new(103, 2));
        }
    }
}

#[test]
fn a_timestamp_is_found_where_its_fix_needs_other_breakpoints_too() {
    for seed in SEEDS {
        let slow_chat = Traffic {
            conversation_count: 2,
            start_gap: 6000..7000,
            pause_percent: 100,
            pause: 350..370,
            ..Traffic::new(seed)
        };
        let app = Comparison::new(&slow_chat, Settings { has_timestamp: true, ..CACHED }, Exchanges);
        assert_contains(
            as_str(&app.check_finding("system_changed", &[CACHED.with_one_hour()])["fix"]),
            r#""ttl": "1h""#,
        );
        assert_eq!(list_codes(&app.server.get_findings("")), ["system_changed"]);

        let app = Comparison::new(&Traffic::new(seed), Settings { has_timestamp: true, ..UNCACHED }, Exchanges);
        app.check_finding("system_changed", &list_cache_settings());
    }
}

#[test]
fn a_sliding_window_is_priced_against_the_whole_history() {
    for seed in SEEDS {
        let traffic = Traffic { turn_count: 25, conversation_count: 2, ..Traffic::new(seed) };
        let app = Comparison::new(&traffic, Settings { max_messages: 13, ..CACHED }, Exchanges);
        app.check_finding("messages_changed", &[CACHED]);
    }
}

fn check_compaction(compaction: Compaction, styles: &[LogStyle]) {
    for (seed, cache) in
        [(0, CACHED), (1, Settings { system_ttl: None, ..CACHED }), (2, UNCACHED), (3, CACHED.with_one_hour())]
    {
        let settings = Settings { compaction, ..cache };
        for &style in styles {
            let app = Comparison::new(&Traffic { pause_percent: 5, ..build_long_agent(seed) }, settings, style);
            let report = app.server.get_json("/api/v1/compaction");
            app.assert_close(&report["net_saving_usd"], -app.compute_saving(cache), "net_saving_usd");
            assert_eq!(count_conversations(&app.server.get_calls("")), 2);
            let never = app.check_whatif("policy=no_compaction", cache);
            assert_eq!(parse_usd(&never["saving_usd"]), -parse_usd(&report["net_saving_usd"]));

            let result = app.server.get_json("/api/v1/whatif?trigger=150000");
            let expected_cost = app.traffic.compute_cost(&Settings { trigger: 150_000, ..settings });
            app.assert_close(&result["projected_usd"], expected_cost, "trigger=150000");
            assert!((50_000..62_000).contains(&result["estimate"]["current_trigger"]["tokens"].as_u64().unwrap()));
        }
    }
}

#[test]
fn threshold_compaction_saves_what_is_reported() {
    check_compaction(Compaction::Threshold, &[Exchanges, Responses]);
}

#[test]
fn paused_compaction_saves_what_is_reported() {
    check_compaction(Compaction::Paused, &[Exchanges, Responses]);
}

#[test]
fn on_demand_compaction_saves_what_is_reported() {
    check_compaction(Compaction::OnDemand, &[Exchanges, Responses]);
}

#[test]
fn client_compaction_saves_what_is_reported() {
    check_compaction(Compaction::Client, &[Transcript]);
}

#[test]
fn a_clients_own_summary_call_is_a_compaction() {
    for cache in [CACHED, UNCACHED] {
        let app =
            Comparison::new(&build_long_agent(0), Settings { compaction: Compaction::Rewrite, ..cache }, Exchanges);
        let report = app.server.get_json("/api/v1/compaction");
        app.assert_close(&report["net_saving_usd"], -app.compute_saving(cache), "net_saving_usd");
        assert!(report["client_compactions"].as_u64().unwrap() > 10);
    }
}

#[test]
fn a_compaction_on_the_first_call_saves_what_is_reported() {
    let traffic = Traffic { document_tokens: 60_000, conversation_count: 1, ..Traffic::new(0) };
    for compaction in [Compaction::Threshold, Compaction::Paused] {
        let app = Comparison::new(&traffic, Settings { compaction, ..CACHED }, Exchanges);
        let report = app.server.get_json("/api/v1/compaction");
        app.assert_close(&report["net_saving_usd"], -app.compute_saving(CACHED), "net_saving_usd");
    }
}

#[test]
fn an_unmarked_shared_document_is_found_behind_a_system_breakpoint() {
    let traffic = Traffic {
        document_tokens: 20_000,
        conversation_count: 30,
        turn_count: 1,
        start_gap: 5..200,
        input_tokens: 50..100,
        ..Traffic::new(0)
    };
    let app = Comparison::new(&traffic, CACHED, Exchanges);
    app.check_finding(
        "breakpoint_misplaced",
        &[Settings { document_ttl: CACHED.system_ttl, message_ttl: None, ..CACHED }],
    );
}

#[test]
fn a_projection_is_withheld_where_the_counts_show_several_prefixes() {
    let tenants = Traffic {
        system_count: 6,
        system_tokens: 12_000,
        conversation_count: 60,
        turn_count: 2,
        start_gap: 5..140,
        ..Traffic::new(0)
    };
    let app = Comparison::new(&tenants, CACHED, Responses);
    assert!(app.server.get_json("/api/v1/whatif?policy=ttl_1h")["saving_usd"].is_null());
}

#[test]
fn a_longer_ttl_is_not_projected_where_most_misses_are_unexplained() {
    let app = Comparison::new(
        &Traffic { pause_percent: 20, ..Traffic::new(0) },
        Settings { has_timestamp: true, ..CACHED },
        Responses,
    );
    assert_contains(as_str(&app.server.get_json("/api/v1/whatif?policy=ttl_1h")["reason"]), "unknown cause");
}

#[test]
fn a_timestamp_behind_reordered_tools_is_found_too() {
    let traffic = Traffic { conversation_count: 1, ..Traffic::new(0) };
    let broken = Settings { has_timestamp: true, ..CACHED };
    let mut records = traffic.generate_records("app", &broken, Exchanges, 0);
    for (index, record) in records.iter_mut().enumerate() {
        let names = if index % 2 == 0 { ["read", "write"] } else { ["write", "read"] };
        record["request"]["tools"] = names.map(|name| serde_json::json!({"name": name})).to_vec().into();
    }
    let (server, _ledger) = serve_log(to_json_lines(records));
    assert_eq!(list_codes(&server.get_findings("")), ["system_changed", "tools_changed"]);
    let avoidable = parse_usd(&server.get_json("/api/v1/findings")["avoidable_usd"]);
    assert_within_percent(3, avoidable, traffic.compute_cost(&broken) - traffic.compute_cost(&CACHED), "avoidable_usd");
}

#[test]
fn a_trigger_is_projected_for_an_app_that_never_compacts() {
    for style in [Exchanges, Responses] {
        let traffic = Traffic { conversation_count: 1, turn_count: 40, ..build_long_agent(0) };
        let result = Comparison::new(&traffic, CACHED, style).server.get_json("/api/v1/whatif?trigger=100000");
        let expected =
            traffic.compute_cost(&Settings { compaction: Compaction::Threshold, trigger: 100_000, ..CACHED });
        // The log shows no summary, so its length is assumed.
        assert_within_percent(10, parse_usd(&result["projected_usd"]), expected, "projected_usd");
    }
}

#[test]
fn compaction_faults_are_priced_by_their_fixes() {
    let traffic = Traffic { conversation_count: 1, turn_count: 16, ..build_long_agent(0) };
    let compacting = Settings { compaction: Compaction::Threshold, ..CACHED };
    for style in [Exchanges, Responses] {
        Comparison::new(&traffic, Settings { sends_summary_back: false, ..compacting }, style)
            .check_finding("compaction_dropped", &[compacting]);

        let looping = Traffic { system_tokens: 38_000, turn_count: 30, ..traffic.clone() };
        for compaction in [Compaction::Threshold, Compaction::Paused] {
            let higher =
                [75_000, 100_000, 125_000, 150_000, 200_000].map(|trigger| Settings { trigger, compaction, ..CACHED });
            Comparison::new(&looping, Settings { compaction, ..CACHED }, style)
                .check_finding("compaction_loop", &higher);
        }
    }
    Comparison::new(&traffic, Settings { system_ttl: None, ..compacting }, Exchanges)
        .check_finding("system_lost_to_compaction", &[compacting]);
}

#[test]
fn an_on_demand_summary_that_is_never_sent_back_is_a_finding() {
    let traffic = Traffic { conversation_count: 1, turn_count: 12, ..build_long_agent(0) };
    let settings = Settings { compaction: Compaction::OnDemand, sends_summary_back: false, ..CACHED };
    for style in [Exchanges, Responses] {
        let mut records = traffic.generate_records("app", &settings, style, 0);
        // Only the first of the summaries is requested.
        let mut summary_count = 0;
        records.retain(|record| {
            let is_summary = record["response"]["stop_reason"] == "compaction";
            summary_count += usize::from(is_summary);
            !is_summary || summary_count == 1
        });
        let (server, _ledger) = serve_log(to_json_lines(records));
        assert!(list_codes(&server.get_findings("")).contains(&"compaction_dropped"), "{style:?}");
    }
}

#[test]
fn a_shared_prefix_is_inferred_from_counts_or_the_projection_is_withheld() {
    let spaced = Traffic {
        conversation_count: 30,
        turn_count: 2,
        start_gap: 590..610,
        system_tokens: 12_000,
        ..Traffic::new(0)
    };
    let result = Comparison::new(&spaced, CACHED, Responses).server.get_json("/api/v1/whatif?policy=ttl_1h");
    assert!(result["saving_usd"].is_null() && result["projected_usd"].is_null());
    assert_contains(as_str(&result["reason"]), "Log request bodies");

    for system_count in [1, u64::MAX] {
        let overlapping = Traffic { start_gap: 200..900, system_count, ..spaced.clone() };
        Comparison::new(&overlapping, CACHED, Responses).check_whatif("policy=ttl_1h", CACHED.with_one_hour());
    }
    let system_only = Settings { message_ttl: None, ..CACHED };
    Comparison::new(&spaced, system_only, Responses).check_whatif("policy=ttl_1h", system_only.with_one_hour());
}

#[test]
fn a_sample_states_an_error_that_covers_the_true_saving() {
    let traffic =
        Traffic { conversation_count: 500, turn_count: 10, start_gap: 1..120, pause_percent: 30, ..Traffic::new(0) };
    let app = Comparison::new(&traffic, CACHED, Responses);
    let expected = app.compute_saving(CACHED.with_one_hour());
    let result = app.server.get_json("/api/v1/whatif?policy=ttl_1h&sample=2000");
    assert_eq!(result["sampled"], true);
    assert_eq!(parse_usd(&result["actual_usd"]), traffic.compute_cost(&CACHED));
    let error = parse_usd(&result["error_usd"]);
    assert!((parse_usd(&result["saving_usd"]) - expected).abs() <= error, "{result} against {expected}");
    assert!(error < expected / Decimal::TWO);
}

#[test]
fn a_busy_app_gets_the_advice_of_a_quiet_one() {
    let rare = Traffic { conversation_count: 12, turn_count: 1, start_gap: 590..610, ..Traffic::new(0) };
    let settings = Settings { message_ttl: None, ..CACHED };
    let mut records = rare.generate_records("app", &settings, Exchanges, 0);
    for index in 0..8 * 1100 {
        let overrides = serde_json::json!({"app": "app", "timestamp": START_SECOND + 600 + index * 600 / 1100});
        records.push(build_call_with(index, overrides));
    }
    fastrand::Rng::with_seed(0).shuffle(&mut records);
    let ledger = Ledger::new();
    let server = ledger.start_server();
    for batch in records.chunks(3000) {
        server.ingest_log(to_json_lines(batch));
        server.wait_for_analysis();
    }
    let findings = server.get_findings("");
    assert_eq!(list_codes(&findings), ["expired"]);
    assert_eq!(findings[0]["calls"], 11);
    let expected = rare.compute_cost(&settings) - rare.compute_cost(&settings.with_one_hour());
    assert_eq!(parse_usd(&findings[0]["avoidable_usd"]), expected);
}
