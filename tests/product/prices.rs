//! Prices from the config file, and the commands that may change the cost of stored calls.

use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::harness::*;

const NEW_MODEL_CONFIG: &str = "[[model]]\nid = 'claude-next'\nprice = [{ input = 2, output = '8.5' }]\n";

/// The cost of the default call under `NEW_MODEL_CONFIG`.
fn compute_new_model_cost() -> Decimal {
    compute_cost(&[(1000, "2"), (100, "8.5")])
}

fn get_total_cost(ledger: &Ledger) -> Decimal {
    parse_usd(&ledger.get_total()["cost_usd"])
}

#[test]
fn a_new_config_prices_unpriced_calls_and_changes_others_only_on_reprice() {
    let ledger = Ledger::new();
    let records = [build_call(1), build_call_on_model(2, "claude-next"), build_call_on_model(3, "team-prod")];
    ledger.import_log(to_json_lines(records));
    assert_contains(&ledger.start_server().get_text("/prices"), "team-prod");
    let alias_and_override = r#"
        [[alias]]
        name = "team-prod"
        model = "claude-haiku-4-5"
        [[model]]
        id = "claude-opus-5"
        price = [{ from = 2026-11-01, input = 1, output = 1 }]
    "#;
    ledger.write_file("tollbook.toml", format!("{NEW_MODEL_CONFIG}{alias_and_override}"));
    ledger.run_checked("import log.jsonl");
    let total = ledger.get_total();
    let newly_priced_cost = compute_new_model_cost() + compute_cost(&[(1000, "1"), (100, "5")]);
    assert_eq!(parse_usd(&total["cost_usd"]), compute_call_cost(1) + newly_priced_cost);
    assert_eq!(total["unpriced_calls"], 0);

    assert_contains(&ledger.run_checked("reprice"), "would change by -$0.0064");
    assert_eq!(ledger.get_total(), total);
    ledger.run_checked("reprice --apply");
    assert_eq!(get_total_cost(&ledger), compute_cost(&[(1100, "1")]) + newly_priced_cost);
    ledger.run_checked("verify");

    // With an empty config file, Opus returns to its list price and no call becomes unpriced.
    ledger.write_file("tollbook.toml", "");
    ledger.run_checked("reprice --apply");
    assert_eq!(get_total_cost(&ledger), compute_call_cost(1) + newly_priced_cost);
}

#[test]
fn a_discount_applies_from_its_date_and_reports_keep_the_list_cost() {
    let ledger = Ledger::new();
    ledger.write_file("terms.toml", "[[discount]]\npercent = 12.5\nfrom = 2026-12-01\n");
    let earlier_call = build_call_with(2, json!({"timestamp": "2026-11-30T23:59:59Z"}));
    ledger.write_file("log.jsonl", to_json_lines([build_call(1), earlier_call]));
    ledger.run_checked("import log.jsonl --config terms.toml");
    let total = ledger.get_total();
    assert_eq!(parse_usd(&total["cost_usd"]), compute_call_cost(1) * Decimal::new(1875, 3));
    assert_eq!(parse_usd(&total["list_usd"]), compute_call_cost(2));

    for command_without_config in ["import log.jsonl", "reprice --apply"] {
        assert_contains(&ledger.run_command(command_without_config).expect_exit_code(3).stderr, "--config");
    }
}

#[test]
fn the_region_of_an_alias_applies_to_a_response_without_a_request() {
    let ledger = Ledger::new();
    ledger.write_file("tollbook.toml", "[[alias]]\nname = 'prod'\nmodel = 'claude-opus-5'\nregion = 'us'\n");
    ledger.import_log(build_call_on_model(1, "prod").to_string());
    assert_eq!(get_total_cost(&ledger), compute_call_cost(1) * Decimal::new(11, 1));
}

#[test]
fn a_config_error_stops_the_server_and_names_its_line() {
    let ledger = Ledger::with_sqlite();
    ledger.write_file("tollbook.toml", "\n[[discount]]\npercent = 'ten'\n");
    assert_contains(&ledger.run_command("serve --listen 127.0.0.1:0").stderr, "tollbook.toml, line 3");
}

/// Calls on the deployment `prod`, with and without a message id and a request.
fn build_deployment_calls() -> Vec<Value> {
    let request = json!({"model": "prod", "messages": [{"role": "user", "content": "Hi"}]});
    vec![
        build_call_on_model(1, "prod"),
        build_call_with(2, json!({"request": request, "response": {"model": "prod"}})),
        build_call_with(3, json!({"response": {"model": "prod", "id": null}})),
        build_call_with(4, json!({"request": request, "response": {"model": "prod", "id": null}})),
    ]
}

/// Imports with `wrong_fields` in the alias, then corrects it to Opus in the global region.
fn check_alias_correction(wrong_fields: &str, wrong_cost_per_call: Decimal) {
    let records = build_deployment_calls();
    let call_count = records.len() as u64;
    for imports_before_reprice in [false, true] {
        let ledger = Ledger::new();
        ledger.write_file("tollbook.toml", format!("[[alias]]\nname = 'prod'\n{wrong_fields}\n"));
        ledger.import_log(to_json_lines(&records));
        let wrong_cost = wrong_cost_per_call * Decimal::from(call_count);
        assert_eq!(get_total_cost(&ledger), wrong_cost);

        ledger.write_file("tollbook.toml", "[[alias]]\nname = 'prod'\nmodel = 'claude-opus-5'\n");
        if imports_before_reprice {
            assert_starts_with(&ledger.run_checked("import log.jsonl --force"), "0 accepted");
            assert_eq!(get_total_cost(&ledger), wrong_cost, "only reprice may change a stored rate");
        }
        ledger.run_checked("reprice --apply");
        let report = ledger.query_json("report --by model");
        assert_eq!(parse_usd(&report["total"]["cost_usd"]), compute_call_cost(call_count));
        assert_eq!(report["total"]["calls"], call_count);
        assert_eq!(as_array(&report["rows"]).len(), 1);
        assert_eq!(report["rows"][0]["model"], "claude-opus-5");

        assert_starts_with(&ledger.run_checked("import log.jsonl --force"), "0 accepted");
        assert_eq!(ledger.query_json("report --by model"), report);
        ledger.run_checked("verify");
    }
}

#[test]
fn reprice_corrects_the_model_of_an_alias() {
    check_alias_correction("model = 'claude-haiku-4-5'", compute_cost(&[(1000, "1"), (100, "5")]));
}

#[test]
fn reprice_corrects_the_region_of_an_alias() {
    check_alias_correction("model = 'claude-opus-5'\nregion = 'us'", compute_call_cost(1) * Decimal::new(11, 1));
}

/// Stores a call on `claude-next` without a price, and writes its price to `other.toml`.
fn create_ledger_with_unpriced_call() -> Ledger {
    let ledger = Ledger::new();
    ledger.import_log(to_json_lines([build_call(1), build_call_on_model(2, "claude-next")]));
    ledger.write_file("other.toml", NEW_MODEL_CONFIG);
    ledger
}

#[test]
fn read_only_commands_do_not_store_prices() {
    let ledger = create_ledger_with_unpriced_call();
    let result = json!({"amount": "1", "cost_type": "code_execution"});
    let cost_report =
        json!({"data": [{"starting_at": "2026-12-01T00:00:00Z", "results": [result]}], "has_more": false});
    ledger.write_file("cost.json", cost_report.to_string());
    let tables_before = ledger.database.dump_tables();
    for command in ["report", "findings", "whatif", "reconcile cost.json", "delete --to 2027-01-01", "reprice"] {
        let output = ledger.run_command(&format!("{command} --config other.toml"));
        // Exit code 1 means that the command ran and reported gaps or findings.
        assert!([0, 1].contains(&output.exit_code), "{command}: {}", output.stderr);
        assert!(ledger.database.dump_tables() == tables_before, "`{command}` modified the database");
    }
    assert_eq!(ledger.get_total()["unpriced_calls"], 1);
}

#[test]
fn import_serve_and_reprice_store_the_price_of_an_unpriced_call() {
    let writers: [fn(&Ledger); _] = [
        |ledger| drop(ledger.run_checked("import log.jsonl --config other.toml")),
        |ledger| ledger.start_server_with_flags("--config other.toml").wait_for_analysis(),
        |ledger| drop(ledger.run_checked("reprice --apply --config other.toml")),
    ];
    for run_writer in writers {
        let ledger = create_ledger_with_unpriced_call();
        run_writer(&ledger);
        let total = ledger.get_total();
        assert_eq!(parse_usd(&total["cost_usd"]), compute_call_cost(1) + compute_new_model_cost());
        assert_eq!(total["unpriced_calls"], 0);
        ledger.run_checked("verify");
    }
}
