//! Prices from a config file are applied or refused, never ignored.

use serde_json::{Value, json};

use crate::harness::*;

/// $0.002 + $0.001 for the call of `build_call`.
const OWN_PRICE: &str = "input = 2, output = 10";

fn format_model_table(id: &str, price_fields: &str) -> String {
    format!("[[model]]\nid = '{id}'\nprice = [{{ {price_fields} }}]\n")
}

fn import_with_config(config: &str, calls: &[Value]) -> Ledger {
    let ledger = Ledger::new();
    ledger.write_file("tollbook.toml", config);
    ledger.import_log(to_json_lines(calls));
    ledger
}

fn build_usage_call(id: u32, timestamp: &str, usage: Value) -> Value {
    build_call_with(id, json!({"timestamp": timestamp, "response": {"model": "claude-own-1", "usage": usage}}))
}

#[test]
fn an_own_price_replaces_every_later_built_in_price() {
    // The built-in prices of these models change on later dates.
    for (id, price_start, logged_name) in [
        ("claude-sonnet-4-6", "", "claude-sonnet-4-6"),
        ("claude-sonnet-4-6", "from = 2026-01-01, ", "claude-sonnet-4-6"),
        ("claude-sonnet-4-5-20250929", "", "claude-sonnet-4-5"),
    ] {
        let config = format_model_table(id, &format!("{price_start}{OWN_PRICE}"));
        let ledger = import_with_config(&config, &[build_call_on_model(1, logged_name)]);
        assert_eq!(ledger.get_total()["cost_usd"], "0.003", "{config}");
    }
}

#[test]
fn built_in_prices_apply_before_the_first_own_price() {
    let config = format_model_table("claude-opus-5", &format!("from = 2026-12-02, {OWN_PRICE}"));
    assert_eq!(parse_usd(&import_with_config(&config, &[build_call(1)]).get_total()["cost_usd"]), compute_call_cost(1));
}

#[test]
fn a_price_that_could_not_apply_as_written_is_refused_with_its_line() {
    let format_alias = |model: &str| format!("[[alias]]\nname = 'Prod'\nmodel = '{model}'\n");
    let own_opus = format_model_table("claude-opus-5", OWN_PRICE);
    for (config, expected) in [
        (format_model_table("prod", OWN_PRICE) + &format_alias("claude-opus-5"), "line 6: `Prod` names both"),
        (format_alias("claude-opus-5") + &format_alias("claude-sonnet-5"), "line 6: `Prod` names both"),
        (own_opus.repeat(2), "line 5: two prices"),
        (format_model_table("claude-opus-5-fast", OWN_PRICE), "line 2: `claude-opus-5-fast` is one spelling"),
        (format_model_table("us.anthropic.claude-opus-5", OWN_PRICE), "is one spelling of `claude-opus-5`"),
    ] {
        let ledger = Ledger::new();
        ledger.write_file("tollbook.toml", config);
        ledger.write_file("log.jsonl", build_call(1).to_string());
        assert_contains(&ledger.run_command("import log.jsonl").expect_exit_code(3).stderr, expected);
    }
}

#[test]
fn an_own_model_has_the_us_premium_unless_it_is_turned_off() {
    let call = build_usage_call(1, "2026-12-01T10:00:00Z", json!({"inference_geo": "us"}));
    for (setting, expected_cost) in [("", "0.0033"), ("us_premium = false", "0.003")] {
        let ledger =
            import_with_config(&(format_model_table("claude-own-1", OWN_PRICE) + setting), std::slice::from_ref(&call));
        assert_eq!(ledger.get_total()["cost_usd"], expected_cost);
    }
}

#[test]
fn an_import_from_another_directory_needs_the_same_prices() {
    let config = format_model_table("claude-opus-5", OWN_PRICE);
    let ledger = import_with_config(&config, &[build_call(1)]);
    let log_path = ledger.write_file("other/log.jsonl", build_call(2).to_string());
    let run_elsewhere = |arguments: &str| {
        let output = ledger.build_command(arguments).current_dir(log_path.parent().unwrap()).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    };
    let assert_refused = || {
        for arguments in ["import log.jsonl", "reprice --apply", "serve --listen 127.0.0.1:0"] {
            let (exit_code, stderr) = run_elsewhere(arguments);
            assert_eq!(exit_code, 3, "{arguments}");
            assert_contains(&stderr, "/tollbook.toml, and calls would get list prices");
        }
    };
    assert_refused();
    ledger.write_file("other/tollbook.toml", "organization = 'Other'");
    assert_refused();

    ledger.write_file("other/tollbook.toml", format!("# A copy\n{config}"));
    assert_eq!(run_elsewhere("import log.jsonl").0, 0);
    assert_eq!(ledger.get_total()["cost_usd"], "0.006");
}

#[test]
fn an_edited_config_file_applies_to_new_calls() {
    let ledger = import_with_config(&format_model_table("claude-opus-5", OWN_PRICE), &[build_call(1)]);
    ledger.write_file("tollbook.toml", "");
    ledger.import_log(build_call(2).to_string());
    assert_eq!(
        parse_usd(&ledger.get_total()["cost_usd"]),
        compute_cost(&[(1000, "2"), (100, "10")]) + compute_call_cost(1)
    );
}

#[test]
fn a_format_1_database_with_own_rates_needs_a_config_file() {
    let ledger = format1::restore_ledger();
    std::fs::remove_file(ledger.write_file("tollbook.toml", "")).unwrap();
    ledger.write_file("new.jsonl", build_call(1).to_string());
    assert_contains(&ledger.run_command("import new.jsonl").expect_exit_code(3).stderr, "holds your own prices");
}

#[test]
fn the_price_list_names_each_missing_date_and_token_class() {
    let long_context = "long_context = { above_tokens = 200000, input = 4, output = 20 }";
    let config =
        format_model_table("claude-own-1", &format!("from = 2026-12-01, {OWN_PRICE}, cache_read = 1, {long_context}"));
    let calls = [
        build_usage_call(1, "2026-11-30T10:00:00Z", json!({})),
        build_usage_call(2, "2026-12-01T10:00:00Z", json!({"cache_creation_input_tokens": 2000})),
        build_usage_call(3, "2026-12-02T10:00:00Z", json!({"cache_read_input_tokens": 300_000})),
        build_usage_call(4, "2026-12-02T10:00:00Z", json!({})),
    ];
    let ledger = import_with_config(&config, &calls);
    let server = ledger.start_server();
    let unpriced = &server.get_json("/api/v1/prices")["unpriced_models"][0];
    assert_eq!(unpriced["calls"], 3);
    assert_eq!(unpriced["tokens"], 3 * 1100 + 2000 + 300_000);
    let expected = "no price before 2026-12-01; no cache_write_5m price; no cache_read price in long_context";
    assert_contains(&server.get_text("/prices"), expected);
}

#[test]
fn a_group_with_only_unpriced_calls_has_an_empty_cost_cell() {
    let (server, _ledger) = serve_log(to_json_lines([build_call(1), build_call_on_model(2, "claude-unknown-1")]));
    let csv = server.get_text("/api/v1/report?by=model&format=csv");
    for column in ["cost_usd", "list_usd"] {
        assert_eq!(read_csv_column(&csv, column), [compute_call_cost(1).normalize().to_string(), String::new()]);
    }
}
