//! A running server and the own prices that a later command records.

use crate::harness::*;

const DISCOUNT: &str = "[[discount]]\npercent = 50.0\nfrom = 2026-01-01\n";

#[test]
fn a_server_with_list_prices_applies_the_prices_of_a_later_import() {
    let ledger = Ledger::new();
    let server = ledger.start_server();
    let own_model = "[[alias]]\nname = 'prod'\nmodel = 'claude-own-1'\n\
                     [[model]]\nid = 'claude-own-1'\nprice = [{ input = 0.3, output = 10 }]\n";
    ledger.write_file("tollbook.toml", format!("{DISCOUNT}{own_model}"));
    ledger.import_log(build_call(1).to_string());
    server.ingest_log(to_json_lines([build_call(2), build_call_on_model(3, "prod")]));
    let expected = compute_call_cost(1) + compute_cost(&[(1000, "0.15"), (100, "5")]);
    assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), expected);
    assert_eq!(server.read_log().matches("new own prices").count(), 1);
    server.wait_for_analysis();
    assert_contains(&ledger.run_checked("reprice"), "Every call has the rate");
    ledger.run_checked("verify");
}

#[test]
fn a_server_with_a_named_config_follows_only_that_file() {
    let ledger = Ledger::new();
    ledger.write_file("server.toml", "");
    ledger.write_file("other.toml", DISCOUNT);
    let server = ledger.start_server_with_flags("--config server.toml");
    ledger.run_checked("reprice --apply --config other.toml");
    server.ingest_log(build_call(1).to_string());
    assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), compute_call_cost(1));
    assert_contains(&server.read_log(), "other.toml");

    ledger.write_file("server.toml", DISCOUNT);
    ledger.run_checked("reprice --apply --config server.toml");
    server.ingest_log(build_call(2).to_string());
    assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), compute_call_cost(1));
}
