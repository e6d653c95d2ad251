//! The API routes behind the pages. Each test checks a route against amounts that follow from the billing rules,
//! and that its page shows the same amounts.

use itertools::Itertools;
use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::harness::*;

/// Asserts that each field of `expected` has that value in `actual`, which may have further fields.
#[track_caller]
fn assert_fields(actual: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(actual.get(name), Some(value), "`{name}` of {actual}");
    }
}

fn collect_field(rows: &Value, name: &str) -> Value {
    as_array(rows).iter().map(|row| row[name].clone()).collect()
}

fn get_headline_values(server: &Server, path: &str) -> Vec<String> {
    select_text(&server.get_text(path), "dd.value").iter().map(|text| text.trim().to_owned()).collect()
}

/// Claude Opus 5 costs $5 per million input tokens, so 200,000 of them cost a dollar.
fn build_priced_call(id: &str, dollars: u64, overrides: Value) -> Value {
    let usage = json!({"input_tokens": dollars * 200_000, "output_tokens": 0});
    merge_json(build_call_with(id, json!({"response": {"usage": usage}})), overrides)
}

/// In UTC, November has $2 and December $3. In Berlin, the call of $2 is in December.
fn serve_two_months() -> (Server, Ledger) {
    serve_log(to_json_lines([
        build_priced_call("november", 2, json!({"timestamp": "2026-11-30T23:30:00Z", "conversation_id": "old"})),
        build_priced_call("shop", 1, json!({"conversation_id": "small", "tags": {"team": "care"}})),
        build_priced_call("mail", 2, json!({"app": "mail", "conversation_id": "large"})),
    ]))
}

/// Each turn sends the same 100,000-token system prompt with a breakpoint, which it either writes or reads.
fn build_cached_turn(id: &str, offset_seconds: i64, is_hit: bool) -> Value {
    let cached_field = if is_hit { "cache_read_input_tokens" } else { "cache_creation_input_tokens" };
    let system_block = json!({"type": "text", "text": "word ".repeat(80_000), "cache_control": {"type": "ephemeral"}});
    let overrides = json!({
        "timestamp": START_SECOND + offset_seconds,
        "conversation_id": "chat",
        "request": {"model": "claude-opus-5", "system": [system_block], "messages": [{"role": "user", "content": id}]},
        "response": {"usage": {"input_tokens": 10, "output_tokens": 0, cached_field: 100_000}},
    });
    build_call_with(id, overrides)
}

/// A first use, a hit, a miss after the five-minute TTL has expired, and a hit.
fn serve_cached_turns() -> (Server, Ledger) {
    serve_log(to_json_lines([
        build_cached_turn("first", 0, false),
        build_cached_turn("second", 60, true),
        build_cached_turn("third", 1200, false),
        build_cached_turn("fourth", 1260, true),
    ]))
}

/// The summary costs 180,000 × $5 + 4,000 × $25 per million, which is $1. The answer costs $0.125.
fn build_compacting_call() -> Value {
    let usage = json!({
        "input_tokens": 20_000,
        "output_tokens": 1000,
        "iterations": [
            {"type": "compaction", "input_tokens": 180_000, "output_tokens": 4000},
            {"type": "message", "input_tokens": 20_000, "output_tokens": 1000},
        ],
    });
    let content = json!([{"type": "compaction", "content": "A summary."}, {"type": "text", "text": "An answer."}]);
    build_call_with("compacting", json!({"conversation_id": "chat", "response": {"usage": usage, "content": content}}))
}

#[test]
fn the_overview_breaks_down_a_period_and_compares_it_with_the_previous_one() {
    let (server, _ledger) = serve_two_months();
    let period = "from=2026-12-01&to=2026-12-02";
    let overview = server.get_json(&format!("/api/v1/overview?{period}"));
    assert_fields(&overview["total"], json!({"calls": 2, "cost_usd": "3", "total_tokens": 600_000}));
    assert_fields(&overview["comparison"]["previous_total"], json!({"calls": 1, "cost_usd": "2"}));
    assert_eq!(overview["comparison"]["cost"], json!({"sign": 1, "magnitude": 0.5}));
    assert_eq!(collect_field(&overview["by_app"]["rows"], "name"), json!(["mail", "shop"]));
    assert_eq!(collect_field(&overview["by_app"]["rows"], "cost_usd"), json!(["2", "1"]));
    assert_eq!(collect_field(&overview["by_team"]["rows"], "name"), json!([null, "care"]));
    assert_eq!(collect_field(&overview["conversations"], "id"), json!(["large", "small"]));
    assert_eq!(overview["timeline"]["buckets"][10]["start"], "2026-12-01T10:00:00Z");
    assert_eq!(overview["items_by_bucket"][10][0], json!({"item": "input", "quantity": 600_000, "cost_usd": "3"}));

    assert_eq!(get_headline_values(&server, &format!("/?{period}"))[..2], ["$3.00", "2"]);
    assert_eq!(select_text(&server.get_text(&format!("/?{period}")), ".change")[0], "↑ 50%");
}

#[test]
fn the_statement_covers_one_month_in_the_requested_zone() {
    let (server, _ledger) = serve_two_months();
    for (query, month, dollars) in [
        ("month=2026-11", "2026-11", "2"),
        ("month=2026-12", "2026-12", "3"),
        ("month=2026-12&tz=Europe/Berlin", "2026-12", "5"),
        ("month=2026-12&app=mail", "2026-12", "2"),
        ("month=2026-10", "2026-10", "0"),
        ("from=2026-11-01&to=2026-12-01", "2026-11", "2"),
        ("to=2026-12-01", "2026-11", "2"),
        ("", "2026-12", "3"),
    ] {
        assert_fields(
            &server.get_json(&format!("/api/v1/statement?{query}")),
            json!({"month": month, "total_usd": dollars}),
        );
        let page = server.get_text(&format!("/reports/statement?{query}"));
        assert!(select_text(&page, ".facts dd").contains(&format!("${dollars}.00")), "{query}");
        for link in select_links(&page, ".more a") {
            server.send_get(&link).expect_status(200);
        }
    }
    let statement = server.get_json("/api/v1/statement?month=2026-12&by=tag.team");
    assert_eq!(collect_field(&statement["rows"], "labels"), json!([[null], ["care"]]));
    assert_fields(&statement["lines"][0], json!({"quantity": 600_000, "unit_price_usd": "0.000005", "cost_usd": "3"}));
    for query in ["month=2026-13", "month=2026-12-05", "month=2026-12&period=7d"] {
        assert_contains(
            &server.send_get(&format!("/api/v1/statement?{query}")).expect_status(400).to_text(),
            "`month`",
        );
    }
}

#[test]
fn the_cache_route_has_the_hit_rate_by_cause_placement_and_ttl() {
    let (server, _ledger) = serve_cached_turns();
    let report = server.get_json("/api/v1/cache");
    // The expired entry was written again at $6.25 per million tokens instead of read at $0.50.
    assert_fields(&report, json!({"calls": 4, "hits": 2, "hit_rate": 0.5, "miss_cost_usd": "0.575"}));
    // With one hour, one write at $10 and one read at $0.50 replace two writes at $6.25.
    assert_eq!(report["avoidable_usd"], "0.2");
    assert_eq!(collect_field(&report["by_cause"], "cause"), json!(["expired", "first_use"]));
    assert_fields(&report["by_cause"][0], json!({"calls": 1, "missed_tokens": 100_000, "miss_cost_usd": "0.575"}));
    assert_eq!(collect_field(&report["by_placement"], "placement"), json!(["system"]));
    assert_eq!(collect_field(&report["by_placement"], "hit_rate"), json!([0.5]));
    assert_eq!(collect_field(&report["by_ttl"], "ttl"), json!(["5m"]));
    assert_eq!(
        parse_usd(&report["by_ttl"][0]["cost_usd"]),
        compute_cost(&[(200_000, "6.25"), (200_000, "0.5"), (40, "5")])
    );
    // Caching saved 200,000 × ($5 − $0.50) less 200,000 × ($6.25 − $5) per million.
    assert_eq!(get_headline_values(&server, "/cache"), ["50.0%", "50.0%", "$0.65", "$0.20"]);
}

#[test]
fn the_policy_comparison_prices_each_policy_for_each_app() {
    let (server, _ledger) = serve_cached_turns();
    let app = &server.get_json("/api/v1/whatif/apps")["apps"][0];
    assert_fields(app, json!({"app": "shop", "cost_usd": "1.3502", "replay_error": 0.0}));
    // With one hour, one write at $10 and one read at $0.50 replace two writes at $6.25, per million tokens.
    assert_fields(&app["recommendation"], json!({"policy": "ttl_1h", "saving_usd": "0.2"}));
    assert_fields(&app["policies"][0], json!({"policy": "ttl_5m", "saving_usd": "0", "applies": false}));
    assert_contains(&server.get_text("/whatif"), "1-hour TTL saves $0.20");
}

#[test]
fn the_compaction_route_nets_the_saving_against_the_cost() {
    let client_compaction = json!({
        "type": "system",
        "subtype": "compact_boundary",
        "sessionId": "s",
        "uuid": "u1",
        "timestamp": "2026-12-01T11:00:00Z",
        "compactMetadata": {"preTokens": 150_000},
    });
    let (server, _ledger) = serve_log(to_json_lines([build_compacting_call(), client_compaction]));
    let report = server.get_json("/api/v1/compaction");
    assert_fields(&report, json!({"compactions": 1, "client_compactions": 1, "compaction_cost_usd": "1"}));
    // The one answer ran on 160,000 fewer uncached tokens at $5 per million.
    assert_fields(&report, json!({"gross_saving_usd": "0.8", "net_saving_usd": "-0.2", "break_even_count": 0}));
    assert_fields(&report["by_app"][0], json!({"name": "shop", "compactions_per_100_turns": 100.0}));
    assert_eq!(get_headline_values(&server, "/compaction")[..5], ["2", "$1.00", "$1.00", "≈ $0.80", "≈ -$0.20"]);
}

#[test]
fn a_conversation_lists_its_turns_and_its_most_expensive_one() {
    let records = (0..151).map(|index| {
        let overrides = json!({"timestamp": START_SECOND + index, "conversation_id": "a/b c"});
        build_priced_call(&index.to_string(), if index == 120 { 2 } else { 1 }, overrides)
    });
    let (server, _ledger) = serve_log(to_json_lines(records));
    let path = "/conversations/a%2Fb%20c";
    let detail = server.get_json(&format!("/api/v1{path}"));
    assert_fields(&detail, json!({"app": "shop", "duration_ms": 150_000, "turns_per_group": 2, "next_page": 2}));
    assert_fields(&detail["total"], json!({"calls": 151, "cost_usd": "152"}));
    assert_eq!(detail["most_expensive_turn"]["number"], 121);
    assert_fields(&detail["turn_groups"][75], json!({"first_turn": 151, "last_turn": 151}));
    let last_page = server.get_json(&format!("/api/v1{path}?page=2"));
    assert_eq!(collect_field(&last_page["turns"], "number"), json!((101..=151).collect_vec()));
    assert_eq!(last_page["next_page"], Value::Null);

    assert_eq!(get_headline_values(&server, path)[..3], ["$152.00", "151", "#121"]);
    assert_fields(&server.get_conversations("")[0], json!({"id": "a/b c", "calls": 151, "cost_usd": "152"}));
    server.send_get("/api/v1/conversations/missing").expect_status(404);
}

#[test]
fn the_app_filter_selects_among_conversations_with_one_id() {
    let (server, _ledger) = serve_log(to_json_lines([
        build_priced_call("1", 1, json!({"app": "shop", "conversation_id": "shared"})),
        build_priced_call("2", 2, json!({"app": null, "conversation_id": "shared"})),
        build_priced_call("3", 3, json!({"app": "mail", "conversation_id": "unique"})),
    ]));
    for (path, dollars) in [
        ("shared?app=shop", "1"),
        ("shared?app=(none)", "2"),
        ("shared?app=shop&app=mail", "1"),
        ("unique", "3"),
        ("unique?app=shop", "3"),
    ] {
        assert_eq!(server.get_json(&format!("/api/v1/conversations/{path}"))["total"]["cost_usd"], dollars, "{path}");
    }
    for path in ["shared", "shared?app=shop&app=(none)", "shared?app=mail"] {
        let response = server.send_get(&format!("/api/v1/conversations/{path}")).expect_status(400);
        assert_contains(&response.to_text(), "`(none)`, `shop`");
        let links = select_links(&server.get_text(&format!("/conversations/{path}")), "td a");
        assert_eq!(
            links.iter().map(|link| get_headline_values(&server, link).remove(0)).collect_vec(),
            ["$2.00", "$1.00"]
        );
    }
    let row_links = select_links(&server.get_text("/reports?by=conversation"), "td a");
    assert_eq!(row_links[1..], ["/calls?conversation=shared&app=%28none%29", "/calls?conversation=shared&app=shop"]);
}

#[test]
fn a_call_shows_its_cost_arithmetic() {
    let call = merge_json(build_compacting_call(), json!({"response": {"model": "anthropic/claude-opus-5"}}));
    let (server, _ledger) = serve_log(call.to_string());
    let detail = server.get_json("/api/v1/calls/msg_compacting");
    assert_fields(&detail, json!({"model": "claude-opus-5", "logged_model": "anthropic/claude-opus-5"}));
    assert_eq!(detail["cost_total"], json!({"cost_usd": "1.125", "top_level_usd": "0.125", "hidden_usd": "1"}));
    assert_eq!(collect_field(&detail["cost_lines"], "cost_usd"), json!(["0.9", "0.1", "0.1", "0.025"]));
    assert_eq!(collect_field(&detail["cost_lines"], "iteration_index"), json!([0, 0, 1, 1]));
    assert_fields(&detail["compaction_events"][0], json!({"summary_usd": "1", "summary_tokens": 4000}));

    let path = format!("/calls/{}", as_str(&detail["id"]));
    assert_eq!(server.get_json(&format!("/api/v1{path}")), detail);
    assert_eq!(get_headline_values(&server, &path)[..3], ["$1.1250", "$1.0000", "20,000"]);
    server.send_get("/api/v1/calls/missing").expect_status(404);
}

#[test]
fn a_call_lists_the_blocks_of_its_prompt_and_response() {
    let tool_use = json!({"type": "tool_use", "id": "toolu_1", "name": "search", "input": {}});
    let tool_result = json!({"type": "tool_result", "tool_use_id": "toolu_1", "content": "x".repeat(5000)});
    let request = json!({
        "model": "claude-opus-5",
        "tools": [{"name": "search", "input_schema": {"type": "object"}}],
        "system": "Be brief.",
        "messages": [
            {"role": "user", "content": "Find it."},
            {"role": "assistant", "content": [{"type": "text", "text": "Searching."}, tool_use]},
            {"role": "user", "content": [tool_result]},
        ],
    });
    let response = json!({"content": [{"type": "text", "text": "Found."}]});
    let (server, _ledger) =
        serve_log(build_call_with(1, json!({"request": request, "response": response})).to_string());
    let detail = server.get_json("/api/v1/calls/msg_1");
    let blocks = as_array(&detail["prompt_blocks"]);
    assert_eq!(
        blocks.iter().map(|block| json!([block["path"], block["component"], block["tool"]])).collect_vec(),
        [
            json!(["tools[0]", "tool_definition", "search"]),
            json!(["system[0]", "system", null]),
            json!(["messages[0].content[0]", "user_text", null]),
            json!(["messages[1].content[0]", "assistant_text", null]),
            json!(["messages[1].content[1]", "tool_use", "search"]),
            json!(["messages[2].content[0]", "tool_result", "search"]),
        ]
    );
    assert_within_percent(2, blocks[5]["size"].as_u64().unwrap().into(), Decimal::from(5000), "the tool result's size");
    assert_eq!(collect_field(&detail["response_blocks"], "component"), json!(["assistant_text"]));
    assert_eq!(detail["appended_blocks"], Value::Null);
}

#[test]
fn a_transcript_call_lists_the_blocks_appended_since_its_parent() {
    let build_line = |second: u32, role: &str, message: Value| {
        let timestamp = format!("2026-12-01T10:00:0{second}Z");
        json!({"type": role, "sessionId": "s", "uuid": format!("u{second}"), "timestamp": timestamp, "message": message})
    };
    let build_reply = |id, block: Value| merge_json(build_call(id)["response"].take(), json!({"content": [block]}));
    let tool_result = json!({"type": "tool_result", "tool_use_id": "toolu_1", "content": "text"});
    let (server, _ledger) = serve_log(to_json_lines([
        build_line(0, "user", json!({"role": "user", "content": "Read the file."})),
        build_line(
            1,
            "assistant",
            build_reply(1, json!({"type": "tool_use", "id": "toolu_1", "name": "Read", "input": {}})),
        ),
        build_line(2, "user", json!({"role": "user", "content": [tool_result]})),
        build_line(3, "assistant", build_reply(2, json!({"type": "text", "text": "Done."}))),
    ]));
    let first = server.get_json("/api/v1/calls/msg_1");
    assert_eq!(collect_field(&first["appended_blocks"], "component"), json!(["user_text"]));
    assert_fields(&first["response_blocks"][0], json!({"component": "tool_use", "tool": "Read"}));
    let second = server.get_json("/api/v1/calls/msg_2");
    assert_eq!(collect_field(&second["appended_blocks"], "component"), json!(["tool_result"]));
    assert_eq!(collect_field(&second["appended_blocks"], "tool"), json!(["Read"]));
}

#[test]
fn the_price_list_has_the_rates_and_the_unpriced_models() {
    let (server, _ledger) = serve_log(build_call_on_model(1, "claude-unreleased-9").to_string());
    let prices = server.get_json("/api/v1/prices");
    let expected = json!({
        "model": "claude-unreleased-9", "calls": 1, "tokens": 1100,
        "is_known": false, "reasons": ["the model is not in the price list"],
    });
    assert_eq!(prices["unpriced_models"], json!([expected]));
    let rate = as_array(&prices["rates"]).iter().find(|rate| rate["model"] == "claude-opus-5").unwrap();
    assert_fields(rate, json!({"input_usd": "5", "cache_write_1h_usd": "10", "output_usd": "25", "discount": null}));

    let cells = select_text(&server.get_text("/prices"), "td");
    assert_eq!(cells[..4], ["claude-unreleased-9", "the model is not in the price list", "1", "1,100"]);
    let row_start = cells.iter().position(|cell| cell == "claude-opus-5").unwrap();
    assert_eq!(cells[row_start..][2..7], ["$5.00", "$6.25", "$10.00", "$0.50", "$25.00"]);
}

#[test]
fn the_summary_routes_work_on_an_empty_ledger() {
    let ledger = Ledger::new();
    let server = ledger.start_server();
    for route in ["overview", "conversations", "cache", "compaction", "statement", "whatif/apps"] {
        assert_fields(&server.get_json(&format!("/api/v1/{route}"))["total"], json!({"calls": 0, "cost_usd": "0"}));
    }
}

#[test]
fn every_route_rejects_an_unknown_parameter() {
    let ledger = Ledger::new();
    let server = ledger.start_server();
    for route in list_routes() {
        let path = format!("{}?misspelled=shop", route.path.replace(['{', '*', '}'], ""));
        let response = send_request(server.build_request(route.method, &path));
        assert_eq!(response.status, 400, "{path}");
        assert_contains(&response.to_text(), "misspelled");
    }
}
