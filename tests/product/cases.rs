//! The cases in `tests/cases`, each with its expected result in the field `expect`.

use std::collections::BTreeSet;

use rust_decimal::Decimal;
use serde_json::Value;

use crate::harness::*;

#[test]
fn each_billing_case_has_its_expected_total() {
    let (server, _ledger) = serve_log(BILLING_CASES);
    let cases: Vec<_> = parse_json_lines(BILLING_CASES).into_iter().filter(|case| case["expect"].is_object()).collect();
    assert_eq!(cases.len(), 23);
    for case in cases {
        let total = server.get_total(&format!("app={}", as_str(&case["app"])));
        for (measure, expected) in case["expect"].as_object().unwrap() {
            assert_eq!(total[measure], *expected, "{measure} of {}", case["app"]);
        }
    }
}

#[test]
fn each_cache_scenario_has_its_expected_threads_causes_and_savings() {
    let log = load_cache_cases();
    let (server, _ledger) = serve_log(&log);
    let records = parse_json_lines(&log);
    // The last record of a scenario has the expectations for its whole app.
    let last_records: Vec<_> = records.iter().filter(|record| record["expect"]["app"].is_object()).collect();
    assert_eq!(last_records.len(), 17);
    for last_record in last_records {
        let filter = format!("app={}", as_str(&last_record["app"]));
        let app_records: Vec<_> = records.iter().filter(|record| record["app"] == last_record["app"]).collect();
        check_calls(&app_records, &server.get_calls(&filter));
        check_app(&server, &filter, &last_record["expect"]["app"]);
    }
}

fn check_calls(records: &[&Value], calls: &[Value]) {
    assert_eq!(records.len(), calls.len());
    let mut thread_conversation_pairs = BTreeSet::new();
    for (record, call) in records.iter().zip(calls) {
        let expected = &record["expect"];
        if let Some(allowed_causes) = expected["cause_in"].as_array() {
            let verdict = &call["cache"];
            assert!(allowed_causes.contains(&verdict["cause"]), "{}: expected {expected}, got {verdict}", call["app"]);
        }
        thread_conversation_pairs.insert((expected["thread"].to_string(), call["conversation_id"].to_string()));
    }
    // Expected threads and conversations correspond one to one.
    let (threads, conversations): (BTreeSet<_>, BTreeSet<_>) = thread_conversation_pairs.iter().cloned().unzip();
    let context = format!("{}: {thread_conversation_pairs:?}", records[0]["app"]);
    assert_eq!(threads.len(), thread_conversation_pairs.len(), "{context}");
    assert_eq!(conversations.len(), thread_conversation_pairs.len(), "{context}");
}

fn check_app(server: &Server, filter: &str, expected: &Value) {
    let total = server.get_total(filter);
    assert_eq!(total["cost_usd"], expected["cost_usd"], "{filter}");
    assert_eq!(total["compactions"], expected["compactions"], "{filter}");

    let findings = server.get_findings(filter);
    let top_code = findings.first().map_or(&Value::Null, |finding| &finding["code"]);
    assert_eq!(*top_code, expected["finding"], "{filter}: {findings:#?}");
    if let Some(expected_miss_cost) = expected.get("avoidable_usd_about") {
        let miss_cost: Decimal = findings.iter().map(|finding| parse_usd(&finding["miss_cost_usd"])).sum();
        assert_within_percent(10, miss_cost, parse_usd(expected_miss_cost), filter);
    }

    let simulate_policy = |policy: &str| server.get_json(&format!("/api/v1/whatif?policy={policy}&{filter}"));
    let replayed_cost = parse_usd(&simulate_policy("ttl_5m")["replayed_usd"]);
    assert_within_percent(1, replayed_cost, parse_usd(&total["cost_usd"]), filter);
    if let Some(projections) = expected["projected_usd_about"].as_object() {
        for (policy, expected_cost) in projections {
            let projected_cost = parse_usd(&simulate_policy(policy)["projected_usd"]);
            assert_within_percent(3, projected_cost, parse_usd(expected_cost), filter);
        }
    }
}
