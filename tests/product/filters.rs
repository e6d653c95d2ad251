//! Query parameters: repeated filters and invalid input.

use itertools::Itertools;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

const PERIOD: &str = "from=2026-12-01&to=2026-12-02";
/// Each with the indexes of the calls of `serve_labeled_calls` that it selects.
const REPEATED_FILTERS: [(&str, &[u32]); 11] = [
    ("app=a&app=b", &[0, 1, 4]),
    ("app=a&app=a", &[0, 4]),
    ("app=c&app=(none)", &[2, 3]),
    ("user=a&user=b", &[0, 1, 2]),
    ("user=(none)&user=c", &[3, 4]),
    ("tag.team=a&tag.team=b", &[0, 1, 3]),
    ("tag.team=b&tag.team=(none)", &[1, 2, 3]),
    ("model=claude-opus-5&model=claude-haiku-4-5", &[0, 1, 3, 4]),
    ("conversation=c0&conversation=c3", &[0, 3]),
    ("app=a&app=b&tag.team=b&tag.team=c", &[1, 4]),
    ("tag.team=a&tag.team=b&tag.env=prod", &[0, 3]),
];

/// Call `n` has `2^n` input tokens, so that a sum identifies a set of calls, and the conversation id `c{n}`.
fn serve_labeled_calls() -> (Server, Ledger) {
    let labels = [
        json!({"app": "a", "user": "a", "tags": {"team": "a", "env": "prod"}}),
        json!({"app": "b", "user": "b", "tags": {"team": "b"}, "response": {"model": "claude-haiku-4-5"}}),
        json!({"app": "c", "user": "a", "tags": {"env": "prod"}, "response": {"model": "claude-sonnet-4-6"}}),
        json!({"app": null, "user": "c", "tags": {"team": "b", "env": "prod"}}),
        json!({"app": "a", "tags": {"team": "c"}}),
    ];
    let mut records = Vec::new();
    for (index, labels) in labels.into_iter().enumerate() {
        let usage = json!({"input_tokens": 1 << index});
        let overrides = json!({"conversation_id": format!("c{index}"), "response": {"usage": usage}});
        records.push(merge_json(build_call_with(index, overrides), labels));
    }
    serve_log(to_json_lines(records))
}

fn sum_input_tokens(call_indexes: &[u32]) -> u64 {
    call_indexes.iter().map(|index| 1 << index).sum()
}

fn list_conversation_ids(call_indexes: &[u32]) -> Vec<String> {
    call_indexes.iter().map(|index| format!("c{index}")).collect()
}

fn collect_sorted_field<'a>(rows: &'a [Value], name: &str) -> Vec<&'a str> {
    rows.iter().map(|row| as_str(&row[name])).sorted().collect()
}

fn convert_to_flags(query: &str) -> String {
    let convert_pair = |pair: &str| match pair.strip_prefix("tag.") {
        Some(tag) => format!("--tag {tag}"),
        None => format!("--{}", pair.replace('=', " ")),
    };
    query.split('&').map(convert_pair).join(" ")
}

#[test]
fn a_repeated_filter_matches_either_value_in_the_api() {
    let (server, _ledger) = serve_labeled_calls();
    for (query, call_indexes) in REPEATED_FILTERS {
        // Whole months and days are read from rollups, and a shorter period from the calls.
        for period in ["", PERIOD, "from=2026-12-01T09:59:59Z&to=2026-12-01T10:00:01Z"] {
            let filters = format!("{query}&{period}");
            assert_eq!(server.get_total(&filters)["input_tokens"], sum_input_tokens(call_indexes), "{filters}");
            let expected_ids = list_conversation_ids(call_indexes);
            assert_eq!(collect_sorted_field(&server.get_calls(&filters), "conversation_id"), expected_ids, "{filters}");
            assert_eq!(collect_sorted_field(&server.get_conversations(&filters), "id"), expected_ids, "{filters}");
        }
    }
}

#[test]
fn a_repeated_filter_matches_either_value_on_the_command_line() {
    let (_server, ledger) = serve_labeled_calls();
    for (query, call_indexes) in REPEATED_FILTERS {
        let report = ledger.query_json(&format!("report {}", convert_to_flags(query)));
        assert_eq!(report["total"]["input_tokens"], sum_input_tokens(call_indexes), "{query}");
    }
}

#[test]
fn a_repeated_filter_matches_either_value_on_pages_and_in_their_links() {
    let (server, _ledger) = serve_labeled_calls();
    for (query, call_indexes) in REPEATED_FILTERS {
        let list_page = server.get_text(&format!("/conversations?{PERIOD}&{query}"));
        let listed_ids = select_text(&list_page, "td a[href^='/conversations/']").into_iter().sorted().collect_vec();
        assert_eq!(listed_ids, list_conversation_ids(call_indexes), "{query}");

        let report_page = server.get_text(&format!("/reports?{PERIOD}&{query}"));
        let csv = server.get_text(&select_links(&report_page, ".downloads a")[0]);
        assert_eq!(sum_csv_column(&csv, "input_tokens"), sum_input_tokens(call_indexes).into(), "{query}");
    }
}

#[test]
fn an_unknown_parameter_is_rejected_on_every_page() {
    let (server, _ledger) = serve_labeled_calls();
    let non_page_prefixes = ["/api/", "/static/", "/healthz", "/metrics", "/login"];
    let mut paths = vec!["/conversations/c0".to_owned(), format!("/calls/{}", as_str(&server.get_calls("")[0]["id"]))];
    for route in list_routes() {
        let is_page =
            route.method == Method::GET && !non_page_prefixes.iter().any(|prefix| route.path.starts_with(prefix));
        if is_page && !route.path.contains('{') {
            paths.push(route.path);
        }
    }
    assert!(paths.len() >= 13, "{paths:?}");
    for path in paths {
        server.send_get(&path).expect_status(200);
        let response = server.send_get(&format!("{path}?misspelled=shop"));
        assert_eq!(response.status, 400, "{path}");
        assert_contains(&response.to_text(), "misspelled");
    }
}

#[test]
fn an_invalid_api_parameter_is_rejected_by_name() {
    let (server, _ledger) = serve_log(build_call(1).to_string());
    for (query, expected_error) in [
        ("report?ap=shop", "`ap`"),
        ("report?by=colour", "`colour`"),
        ("report?tz=Mars/Base", "`tz`"),
        ("report?from=soon", "`from`"),
        ("calls?cursor=x", "cursor"),
        ("whatif?policy=free", "`policy`"),
    ] {
        assert_contains(&server.send_get(&format!("/api/v1/{query}")).expect_status(400).to_text(), expected_error);
    }
}
