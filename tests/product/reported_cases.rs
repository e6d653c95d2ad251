//! The inputs in `tests/cases/reported`, which are modelled on other tools' output. `expected.jsonl` derives each total.

use std::{fs, path::Path};

use serde_json::Value;

use crate::harness::*;

const OTLP_NESTING: [[&str; 3]; 2] =
    [["resourceSpans", "scopeSpans", "spans"], ["resourceLogs", "scopeLogs", "logRecords"]];

fn read_case(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/reported").join(name)).unwrap()
}

/// One record for each line, span or event.
fn split_records(log: &str) -> Vec<Value> {
    let mut records = Vec::new();
    for record in serde_json::Deserializer::from_str(log).into_iter::<Value>().map(Result::unwrap) {
        let Some([resources, scopes, items]) = OTLP_NESTING.into_iter().find(|names| record[names[0]].is_array())
        else {
            records.push(record);
            continue;
        };
        for item in as_array(&record[resources][0][scopes][0][items]) {
            let mut single = record.clone();
            single[resources][0][scopes][0][items] = vec![item.clone()].into();
            records.push(single);
        }
    }
    records
}

fn check_cases(load_log: impl Fn(&Ledger, &str)) {
    let cases = parse_json_lines(&read_case("expected.jsonl"));
    assert_eq!(cases.len(), 45);
    for case in cases {
        let ledger = Ledger::new();
        load_log(&ledger, &read_case(as_str(&case["file"])));
        let total = ledger.get_total();
        for (measure, expected) in case["total"].as_object().unwrap() {
            assert_eq!(total[measure], *expected, "{measure} of {}", case["file"]);
        }
    }
}

#[test]
fn each_case_has_its_total_when_it_is_imported_twice() {
    check_cases(|ledger, log| {
        ledger.import_log(log);
        ledger.write_file("copy.log", log);
        assert_starts_with(&ledger.run_checked("import copy.log"), "0 accepted");
    });
}

#[test]
fn each_case_has_its_total_in_reverse_order_through_a_server() {
    check_cases(|ledger, log| {
        ledger.write_file("reversed.jsonl", to_json_lines(split_records(log).iter().rev()));
        let server = ledger.start_server();
        ledger.run_checked(&format!("import reversed.jsonl --server {}", server.url));
    });
}

#[test]
fn each_case_has_its_total_with_one_record_in_each_request() {
    for is_reversed in [false, true] {
        check_cases(|ledger, log| {
            let mut records = split_records(log);
            if is_reversed {
                records.reverse();
            }
            let server = ledger.start_server();
            for record in records {
                server.ingest_log(record.to_string());
            }
        });
    }
}

#[test]
fn a_generated_trace_id_is_no_conversation() {
    let (server, _ledger) = serve_log(read_case("litellm-trace-id.jsonl"));
    let calls = server.get_calls("");
    assert!(calls.iter().all(|call| !as_str(&call["conversation_id"]).starts_with("trace-")));
    assert_ne!(calls[2]["cache"]["cause"], "first_use");
}

#[test]
fn a_bare_bedrock_error_body_has_its_finding() {
    let (server, _ledger) = serve_log(read_case("bedrock-error-body.jsonl"));
    assert_eq!(list_codes(&server.get_findings("")), ["breakpoints_invalid"]);
    assert_eq!(server.get_total("")["cost_usd"], "0");
}
