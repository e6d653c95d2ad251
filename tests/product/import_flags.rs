//! Labels and times from `--app`, `--user`, `--tag` and `--at`, or from the equivalent query parameters.

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::harness::*;

/// Pairs of a query parameter's name and value.
type Defaults<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone, Copy, Debug)]
enum Transport {
    Import,
    ForcedImport,
    RemoteImport,
    Http,
}

fn format_flags(defaults: Defaults) -> String {
    let format_flag = |(name, value): &(&str, &str)| match name.strip_prefix("tag.") {
        Some(tag_name) => format!("--tag {tag_name}={value}"),
        None => format!("--{name} {value}"),
    };
    defaults.iter().map(format_flag).join(" ")
}

fn send_log(ledger: &Ledger, server: &Server, transport: Transport, defaults: Defaults) {
    let transport_flag = match transport {
        Transport::Import => String::new(),
        Transport::ForcedImport => "--force".into(),
        Transport::RemoteImport => format!("--server {}", server.url),
        Transport::Http => {
            let query = defaults.iter().map(|(name, value)| format!("{name}={value}")).join("&");
            server.send_post(&format!("/api/v1/ingest?{query}"), ledger.read_file("log.jsonl")).expect_status(200);
            return;
        }
    };
    ledger.run_checked(&format!("import log.jsonl {transport_flag} {}", format_flags(defaults)));
}

/// The fields that each test call has in the log. Its index is its number of input tokens.
fn list_logged_fields() -> Vec<Value> {
    let timestamp = "2026-12-01T10:00:00Z";
    vec![
        json!({}),
        json!({"response": {"id": null}}),
        json!({"response": {"id": null}, "timestamp": timestamp}),
        json!({"user": "logged", "tags": {"env": "logged"}}),
        json!({"app": "logged", "user": "logged", "tags": {"team": "logged"}, "timestamp": timestamp}),
    ]
}

fn write_log(ledger: &Ledger) {
    let mut records = Vec::new();
    for (index, logged_fields) in list_logged_fields().into_iter().enumerate() {
        let overrides = json!({"app": null, "timestamp": null, "response": {"usage": {"input_tokens": index}}});
        records.push(merge_json(build_call_with(index, overrides), logged_fields));
    }
    ledger.write_file("log.jsonl", to_json_lines(records));
}

/// Asserts that each call has its logged fields, and otherwise `expected_defaults`.
#[track_caller]
fn assert_stored_fields(server: &Server, expected_defaults: &Value) {
    server.wait_for_analysis();
    let mut calls = server.get_calls("");
    calls.sort_by_key(|call| get_token_count(call, "input_tokens"));
    assert_eq!(calls.len(), list_logged_fields().len());
    for (call, logged_fields) in calls.iter().zip(list_logged_fields()) {
        assert_eq!(call["timed"], logged_fields.get("timestamp").is_some(), "{logged_fields}");
        let expected = merge_json(expected_defaults.clone(), logged_fields.clone());
        for name in ["app", "user", "tags"] {
            assert_eq!(call[name], expected[name], "`{name}` of the call logged with {logged_fields}");
        }
        // `--at` adds a microsecond for each line.
        let parse_second = |timestamp: &Value| timestamp.as_str().unwrap().parse::<Timestamp>().unwrap().as_second();
        assert_eq!(parse_second(&call["timestamp"]), parse_second(&expected["timestamp"]), "{logged_fields}");
    }
}

fn check_defaults_apply_to_stored_calls(transport: Transport) {
    let ledger = Ledger::new();
    let server = ledger.start_server();
    write_log(&ledger);
    send_log(&ledger, &server, transport, &[]);

    // The second values are lower and earlier than the first, and the third app is higher than both.
    for (label, date) in [("m", "2026-11-05"), ("b", "2026-10-20")] {
        send_log(&ledger, &server, transport, &[("app", label), ("user", label), ("tag.team", label), ("at", date)]);
        let timestamp = format!("{date}T00:00:00Z");
        let expected = json!({"app": label, "user": label, "tags": {"team": label}, "timestamp": timestamp});
        assert_stored_fields(&server, &expected);
    }

    let expected = json!({"app": "z", "user": "b", "tags": {"team": "b"}, "timestamp": "2026-10-20T00:00:00Z"});
    send_log(&ledger, &server, transport, &[("app", "z")]);
    assert_stored_fields(&server, &expected);
    send_log(&ledger, &server, transport, &[]);
    assert_stored_fields(&server, &expected);
    ledger.run_checked("verify");
}

#[test]
fn import_applies_new_flags_to_stored_calls() {
    check_defaults_apply_to_stored_calls(Transport::Import);
}

#[test]
fn a_forced_import_applies_new_flags_to_stored_calls() {
    check_defaults_apply_to_stored_calls(Transport::ForcedImport);
}

#[test]
fn a_remote_import_applies_new_flags_to_stored_calls() {
    check_defaults_apply_to_stored_calls(Transport::RemoteImport);
}

#[test]
fn the_ingest_route_applies_new_parameters_to_stored_calls() {
    check_defaults_apply_to_stored_calls(Transport::Http);
}

#[test]
fn the_app_flag_is_not_part_of_the_identity_of_a_call_without_ids() {
    let ledger = Ledger::new();
    ledger.import_log(build_call_with(1, json!({"app": null, "response": {"id": null}})).to_string());
    assert_starts_with(&ledger.run_checked("import log.jsonl --app shop --force"), "0 accepted, 1 duplicate");
    assert_eq!(ledger.get_total()["calls"], 1);
    assert_eq!(ledger.query_json("report --app shop")["total"]["calls"], 1);
}

#[test]
fn new_flags_restore_deleted_calls_only_with_force() {
    let ledger = Ledger::new();
    let build_user_call = |user: &str| build_call_with(user, json!({"app": null, "user": user}));
    let list_users =
        |app: &str| read_csv_column(&ledger.run_checked(&format!("report --by user --app {app} --format csv")), "user");
    ledger.write_file("log.jsonl", to_json_lines(["deleted", "kept"].map(build_user_call)));
    ledger.run_checked("import log.jsonl");
    ledger.run_checked("delete --user deleted --apply");

    assert_starts_with(&ledger.run_checked("import log.jsonl --app shop"), "0 accepted");
    assert_eq!(list_users("shop"), ["kept"]);
    assert_eq!(ledger.get_total()["calls"], 1);

    ledger.append_to_file("log.jsonl", &to_json_lines([build_user_call("new")]));
    assert_starts_with(&ledger.run_checked("import log.jsonl --app mail"), "1 accepted");
    assert_eq!(list_users("mail"), ["kept", "new"]);
    assert_eq!(ledger.get_total()["calls"], 2);

    ledger.run_checked("import log.jsonl --app mail --force");
    assert_eq!(list_users("mail"), ["deleted", "kept", "new"]);
}
