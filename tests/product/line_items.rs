//! The SQL view `line_items` has the same sums as the report.

use std::{collections::BTreeMap, path::Path, process::Command};

use itertools::Itertools;
use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::harness::*;

const MEASURES: [&str; 8] = [
    "input_tokens",
    "cache_write_5m_tokens",
    "cache_write_1h_tokens",
    "cache_read_tokens",
    "output_tokens",
    "web_searches",
    "cost_usd",
    "list_usd",
];
const SOURCE: &str = "line_items LEFT JOIN tags ON tags.tag_set_id = line_items.tag_set_id AND tags.name = 'team'";

/// The values of `MEASURES`, by the value of a group.
type Sums = BTreeMap<Option<String>, Vec<Decimal>>;

/// Imports the billing cases, which include an advisor, compactions and a failed call, and some labeled calls.
fn populate_ledger(ledger: &Ledger) {
    let searches = json!({"server_tool_use": {"web_search_requests": 3}});
    let iteration = json!({"type": "message", "input_tokens": 700, "output_tokens": 70});
    let free_refusal = json!({
        "stop_reason": "refusal",
        "stop_details": {"type": "refusal", "category": "cyber"},
        "usage": {"output_tokens": 0},
    });
    let labeled_calls = [
        json!({"user": "u7", "conversation_id": "c", "tags": {"team": "care", "env": "prod"}}),
        json!({"user": "u7", "conversation_id": "c", "tags": {"team": "care"}, "response": {"usage": searches}}),
        json!({"user": "u8", "tags": {"team": "growth"}, "response": free_refusal}),
        json!({"user": "u8", "tags": {"team": "growth"}, "response": {"model": "claude-next"}}),
        json!({"app": null, "timestamp": "2026-11-01T10:00:00Z", "tags": {"env": "test"}}),
        // The search fee is charged once, whatever the number of iterations.
        json!({"response": {"usage": merge_json(searches.clone(), json!({"iterations": [iteration, iteration]}))}}),
    ];
    let records = labeled_calls.into_iter().enumerate().map(|(index, overrides)| build_call_with(index, overrides));
    ledger.write_file("tollbook.toml", "[[discount]]\npercent = 12.5\nmodel = 'claude-opus-5'\nfrom = 2026-12-01\n");
    ledger.import_log(to_json_lines(records) + BILLING_CASES);
}

fn parse_sql_number(text: &str) -> Decimal {
    text.parse().or_else(|_| Decimal::from_scientific(text)).unwrap_or_else(|_| panic!("`{text}` is not a number"))
}

/// A group without billed usage, such as an app whose only call failed, has a report row but no line item.
fn remove_empty_groups(mut sums: Sums) -> Sums {
    sums.retain(|_, values| values.iter().any(|value| !value.is_zero()));
    sums
}

fn query_view_sums(database: &Database, key_expression: &str, clauses: &str) -> Sums {
    let sum_columns = MEASURES.iter().map(|measure| format!("coalesce(sum({measure}), 0)")).join(", ");
    let mut sums = Sums::new();
    for row in database.query_rows(&format!("SELECT {key_expression}, {sum_columns} FROM {SOURCE} {clauses}")) {
        sums.insert(row[0].clone(), row[1..].iter().flatten().map(|text| parse_sql_number(text)).collect());
    }
    remove_empty_groups(sums)
}

fn extract_measures(row: &Value) -> Vec<Decimal> {
    let convert_value = |value: &Value| value.as_u64().map_or_else(|| parse_usd(value), Decimal::from);
    MEASURES.iter().map(|measure| convert_value(&row[measure])).collect()
}

/// PostgreSQL computes with decimals, and SQLite with floats.
#[track_caller]
fn assert_sum_eq(database: &Database, actual: Decimal, expected: Decimal, context: &str) {
    let relative_tolerance = if database.is_postgres() { Decimal::ZERO } else { Decimal::new(1, 9) };
    assert!((actual - expected).abs() <= expected * relative_tolerance, "{context}: {actual} is not {expected}");
}

#[track_caller]
fn assert_sums_eq(database: &Database, actual: &Sums, expected: &Sums) {
    assert_eq!(actual.keys().collect_vec(), expected.keys().collect_vec());
    for (key, expected_values) in expected {
        for (index, measure) in MEASURES.iter().enumerate() {
            assert_sum_eq(database, actual[key][index], expected_values[index], &format!("{measure} of {key:?}"));
        }
    }
}

#[test]
fn the_sums_equal_the_report_total() {
    let ledger = Ledger::new();
    populate_ledger(&ledger);
    let total = ledger.get_total();
    assert!(parse_usd(&total["cost_usd"]) < parse_usd(&total["list_usd"]));
    assert_eq!(total["unpriced_calls"], 2);
    for (where_clause, flags) in [("", ""), ("WHERE at < '2026-11-15'", "--to 2026-11-15")] {
        let expected = Sums::from([(None, extract_measures(&ledger.query_json(&format!("report {flags}"))["total"]))]);
        assert_sums_eq(&ledger.database, &query_view_sums(&ledger.database, "NULL", where_clause), &expected);
    }
}

#[test]
fn the_sums_equal_the_report_rows_of_each_group() {
    let ledger = Ledger::new();
    populate_ledger(&ledger);
    for (group, column) in [
        ("app", "app"),
        ("model", "model"),
        ("user", "end_user"),
        ("conversation", "conversation"),
        ("tag.team", "tags.value"),
    ] {
        let mut expected = Sums::new();
        for row in as_array(&ledger.query_json(&format!("report --by {group}"))["rows"]) {
            expected.insert(row[group].as_str().map(String::from), extract_measures(row));
        }
        let actual = query_view_sums(&ledger.database, column, &format!("GROUP BY {column}"));
        assert_sums_eq(&ledger.database, &actual, &remove_empty_groups(expected));
    }
}

#[test]
fn the_view_has_one_row_for_each_billed_iteration() {
    let ledger = Ledger::new();
    populate_ledger(&ledger);
    let calls = ledger.start_server().get_calls("");
    let iterations = calls.iter().flat_map(|call| as_array(&call["iterations"]));
    let (billed, free): (Vec<_>, Vec<_>) = iterations.partition(|iteration| iteration["billed"] == true);
    assert!(!free.is_empty());
    assert_eq!(ledger.database.query_rows("SELECT at FROM line_items").len(), billed.len());
}

/// Runs `sql` with `sqlite3` or `psql`, and returns the rows without a header.
fn run_stock_client(database: &Database, sql: &str) -> String {
    let mut command = Command::new(if database.is_postgres() { "psql" } else { "sqlite3" });
    if database.is_postgres() {
        command.args(["--no-psqlrc", "--no-align", "--tuples-only", &database.location, "--command", sql]);
    } else {
        // The leading line break keeps an initial `--` comment from being parsed as an option.
        command.args(["-bail", "-readonly", &database.location, &format!("\n{sql}")]);
    }
    let output = command.output().expect("sqlite3 and psql must be on the PATH");
    assert!(output.status.success(), "{sql}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs sqlite3 and psql"]
fn the_stock_clients_run_the_documented_queries_and_get_the_total() {
    let documentation = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/sql.md")).unwrap();
    let queries = documentation.split("```sql\n").skip(1).map(|block| block.split("```").next().unwrap()).collect_vec();
    assert!(queries.len() >= 3, "docs/sql.md has {} queries", queries.len());

    let mut ledgers = vec![Ledger::with_sqlite()];
    if std::env::var_os(POSTGRES_URL_VARIABLE).is_some() {
        ledgers.push(Ledger::with_postgres());
    }
    for ledger in ledgers {
        populate_ledger(&ledger);
        for query in &queries {
            run_stock_client(&ledger.database, query);
        }
        let total = parse_sql_number(run_stock_client(&ledger.database, "SELECT sum(cost_usd) FROM line_items").trim());
        assert_sum_eq(&ledger.database, total, parse_usd(&ledger.get_total()["cost_usd"]), "cost_usd");
    }
}
