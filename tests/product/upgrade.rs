//! A database of release 0.1.0 gives the same answers after its migration. `tests/format1` describes the fixture.

use std::{
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use itertools::Itertools;
use reqwest::Method;
use rust_decimal::Decimal;
use serde_json::{Map, Value};

use crate::harness::{format1::*, *};

/// Enlarges the fixture to about 12,000 calls, so that its migration takes several transactions.
const COPY_COUNT: usize = 200;

fn start_reader(ledger: &Ledger) -> Server {
    let server = ledger.start_server().with_key(get_key(ledger, "read"));
    server.wait_for_analysis();
    server
}

const AVOIDABLE_STAT_INDEX: usize = 4;

/// Removes the fields that `recorded` does not have, since a release may add fields.
fn retain_recorded_fields(actual: &Value, recorded: &Value) -> Value {
    match (actual, recorded) {
        (Value::Object(actual_fields), Value::Object(recorded_fields)) => {
            let mut fields = Map::new();
            for (name, recorded_value) in recorded_fields {
                if let Some(actual_value) = actual_fields.get(name) {
                    fields.insert(name.clone(), retain_recorded_fields(actual_value, recorded_value));
                }
            }
            fields.into()
        }
        (Value::Array(items), Value::Array(_)) => {
            items.iter().enumerate().map(|(index, item)| retain_recorded_fields(item, &recorded[index])).collect()
        }
        _ => actual.clone(),
    }
}

#[track_caller]
fn assert_matches_recording(actual: &Value, recorded: &Value, context: &str) {
    assert_eq!(retain_recorded_fields(actual, recorded), *recorded, "{context}");
}

#[track_caller]
fn assert_rows_match_recording(actual: &[Value], recorded: &[Value], context: &str) {
    for (actual_row, recorded_row) in actual.iter().zip(recorded) {
        assert_matches_recording(actual_row, recorded_row, context);
    }
    assert_eq!(actual.len(), recorded.len(), "{context}");
}

fn check_reports(server: &Server, is_checked: fn(&str) -> bool) {
    for (path, recorded) in ANSWERS.reports.iter().filter(|(path, _)| is_checked(path)) {
        let report = server.get_json(path);
        assert_matches_recording(&report["total"], &recorded["total"], path);
        let mut rows = as_array(&report["rows"]).to_vec();
        let mut recorded_rows = as_array(&recorded["rows"]).to_vec();
        // The order of the rates within a group is unspecified.
        if path.contains("detail=rate") {
            let format_row = |row: &Value| retain_recorded_fields(row, &recorded["rows"][0]).to_string();
            rows.sort_by_cached_key(format_row);
            recorded_rows.sort_by_cached_key(format_row);
        }
        assert_rows_match_recording(&rows, &recorded_rows, path);
    }
}

fn check_calls(server: &Server) {
    assert_rows_match_recording(&server.get_calls("to=2027-01-01"), &ANSWERS.calls, "/api/v1/calls");
}

fn check_findings(server: &Server) {
    for (path, recorded) in &ANSWERS.findings {
        let findings = server.get_json(path)["findings"].take();
        for recorded in as_array(&recorded["findings"]) {
            let is_same = |finding: &&Value| ["code", "app", "path"].iter().all(|name| finding[name] == recorded[name]);
            let mut finding =
                as_array(&findings).iter().find(is_same).unwrap_or_else(|| panic!("{path} lacks {recorded}")).clone();
            // The release's `avoidable_usd` was the gross cost.
            finding["avoidable_usd"] = finding["miss_cost_usd"].clone();
            assert_matches_recording(&finding, recorded, path);
        }
        assert_eq!(as_array(&findings).len(), as_array(&recorded["findings"]).len(), "{path}");
    }
}

fn check_pages(server: &Server) {
    for (path, texts_by_selector) in &ANSWERS.pages {
        let page = server.get_text(path);
        for (selector, recorded_texts) in texts_by_selector {
            let mut texts = select_text(&page, selector).iter().map(|text| text.trim().to_owned()).collect_vec();
            // A conversation's avoidable amount is now net.
            if path.starts_with("/conversations/") && selector == "dd.value" {
                texts[AVOIDABLE_STAT_INDEX].clone_from(&recorded_texts[AVOIDABLE_STAT_INDEX]);
            }
            assert_eq!(texts, *recorded_texts, "`{selector}` on {path}");
        }
    }
}

fn check_all_answers(ledger: &Ledger) {
    assert_matches_recording(&ledger.get_total(), &ANSWERS.total, "total");
    let server = start_reader(ledger);
    check_reports(&server, |_| true);
    check_calls(&server);
    check_findings(&server);
    check_pages(&server);
    ledger.run_checked("verify");
}

/// Asserts the total of the fixture with `copy_count` copies of its calls.
#[track_caller]
fn assert_replicated_total(total: &Value, copy_count: usize) {
    let factor = copy_count + 1;
    assert_eq!(total["calls"], ANSWERS.calls.len() * factor);
    assert_eq!(parse_usd(&total["cost_usd"]), parse_usd(&ANSWERS.total["cost_usd"]) * Decimal::from(factor));
}

#[test]
fn reports_calls_findings_and_pages_are_unchanged() {
    check_all_answers(&restore_ledger());
}

#[test]
fn a_rebuild_after_the_migration_changes_no_answer() {
    let ledger = restore_ledger();
    ledger.run_checked("rebuild");
    check_all_answers(&ledger);
}

#[test]
fn the_conversation_list_matches_the_recorded_report() {
    let ledger = restore_ledger();
    let conversations = start_reader(&ledger).get_conversations("limit=50");
    let recorded_rows = &ANSWERS.reports["/api/v1/report?from=2026-11-01&to=2027-01-01&by=conversation"]["rows"];
    let format_rows = |rows: &[Value], id_field: &str| {
        rows.iter().map(|row| format!("{} {} {}", row[id_field], row["calls"], row["cost_usd"])).sorted().collect_vec()
    };
    assert_eq!(format_rows(&conversations, "id"), format_rows(as_array(recorded_rows), "conversation"));
}

#[test]
fn keys_keep_their_names_and_roles() {
    let ledger = restore_ledger();
    let server = ledger.start_server();
    let key_list = ledger.run_checked("keys list");
    server.send_get("/api/v1/report").expect_status(401);
    for (role, read_status, ingest_status, delete_status) in
        [("ingest", 403, 200, 403), ("read", 200, 403, 403), ("admin", 200, 200, 200)]
    {
        assert_contains(&key_list, &format!("{role}-key"));
        let build_request = |method, path| server.build_request(method, path).bearer_auth(get_key(&ledger, role));
        send_request(build_request(Method::GET, "/api/v1/report")).expect_status(read_status);
        let ingest_request = build_request(Method::POST, "/api/v1/ingest").body(build_call(role).to_string());
        send_request(ingest_request).expect_status(ingest_status);
        send_request(build_request(Method::DELETE, "/api/v1/calls?user=absent")).expect_status(delete_status);
    }
}

#[test]
fn importing_the_same_logs_again_changes_no_total_or_id() {
    let ledger = restore_ledger();
    for command in &MANIFEST.import_commands {
        assert_starts_with(&ledger.run_checked(&format!("{command} --force")), "0 accepted");
    }
    assert_matches_recording(&ledger.get_total(), &ANSWERS.total, "total");
    let server = start_reader(&ledger);
    // The import adds tags to the calls of transcripts.
    check_reports(&server, |path| !path.contains("detail=call"));
    let list_ids =
        |calls: &[Value]| calls.iter().map(|call| format!("{} {}", call["id"], call["conversation_id"])).collect_vec();
    assert_eq!(list_ids(&server.get_calls("")), list_ids(&ANSWERS.calls));
    ledger.run_checked("verify");
}

#[test]
fn bookmarks_skip_unchanged_files_and_resume_grown_ones() {
    let ledger = restore_ledger();
    let file_count = MANIFEST.log_files.iter().filter(|name| name.starts_with("logs/plain/")).count();
    assert_contains(&ledger.run_checked("import logs/plain"), &format!("from 0 files ({file_count} unchanged)"));

    ledger.append_to_file("logs/plain/exchanges.jsonl", &to_json_lines([build_call("appended")]));
    let expected_summary = format!("1 accepted, 0 duplicate, 0 rejected from 1 file ({} unchanged)", file_count - 1);
    assert_starts_with(&ledger.run_checked("import logs/plain"), &expected_summary);
    let expected_cost = parse_usd(&ANSWERS.total["cost_usd"]) + compute_call_cost(1);
    assert_eq!(parse_usd(&ledger.get_total()["cost_usd"]), expected_cost);
}

fn measure_first_open(ledger: &Ledger) -> Duration {
    let start = Instant::now();
    ledger.run_checked("report");
    start.elapsed()
}

/// Opens the database and sends SIGKILL after `delay`. Returns whether the process was still running.
fn open_and_kill(ledger: &Ledger, delay: Duration) -> bool {
    let mut process = ledger.build_command("report").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    thread::sleep(delay);
    process.kill().unwrap();
    let output = process.wait_with_output().unwrap();
    let Some(exit_code) = output.status.code() else { return true };
    assert_eq!(exit_code, 0, "{}", String::from_utf8_lossy(&output.stderr));
    false
}

#[test]
#[cfg(unix)]
fn a_migration_that_is_killed_at_any_stage_ends_with_the_same_answers() {
    const STEP_COUNT: u32 = 8;
    let duration = measure_first_open(&restore_ledger());
    let mut kill_count = 0;
    for step in 0..STEP_COUNT {
        let ledger = restore_ledger();
        kill_count += u32::from(open_and_kill(&ledger, duration * step / STEP_COUNT));
        check_all_answers(&ledger);
    }
    assert!(kill_count > 0);
}

#[test]
#[cfg(unix)]
fn a_large_migration_that_is_killed_repeatedly_equals_an_uninterrupted_one() {
    let reference_ledger = restore_ledger();
    replicate_calls(&reference_ledger.database, COPY_COUNT);
    let duration = measure_first_open(&reference_ledger);

    let ledger = restore_ledger();
    replicate_calls(&ledger.database, COPY_COUNT);
    let mut kill_count = 0;
    for percent in [2, 10, 15, 20, 25, 30] {
        kill_count += u32::from(open_and_kill(&ledger, duration * percent / 100));
    }
    assert!(kill_count > 0);

    assert_replicated_total(&ledger.get_total(), COPY_COUNT);
    let server = start_reader(&ledger);
    check_reports(&server, |_| true);
    check_calls(&server);
    check_findings(&server);
    let reference_server = start_reader(&reference_ledger);
    for path in ["/api/v1/report?by=month,app,model", "/api/v1/report?by=conversation", "/api/v1/findings"] {
        assert!(server.get_json(path) == reference_server.get_json(path), "{path} differs");
    }
    ledger.run_checked("verify");
}

#[test]
fn two_processes_can_open_the_database_concurrently() {
    for copy_count in [0, COPY_COUNT / 4] {
        let ledger = restore_ledger();
        replicate_calls(&ledger.database, copy_count);
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| assert_replicated_total(&ledger.get_total(), copy_count));
            }
        });
        check_calls(&start_reader(&ledger));
        ledger.run_checked("verify");
    }
}

#[test]
fn a_difference_in_the_totals_fails_the_migration_and_keeps_the_old_tables() {
    let ledger = restore_ledger();
    let deleted_call = ANSWERS.calls.iter().find(|call| call["message_id"] == "msg_discounted").unwrap();
    let at = as_str(&deleted_call["timestamp"]).parse::<jiff::Timestamp>().unwrap().as_microsecond();
    ledger.database.execute_sql(&format!("DELETE FROM calls WHERE at = {at}"));
    let tables_before = ledger.database.dump_tables();
    assert!(tables_before.contains_key("_sqlx_migrations"));

    // The second attempt starts from what the first left behind.
    for _ in 0..2 {
        let output = ledger.run_command("report").expect_exit_code(3);
        assert_contains(&output.stderr, "2026-12");
        assert_contains(&output.stderr, "claude-sonnet-4-6");
        let tables_after = ledger.database.dump_tables();
        for (name, rows) in &tables_before {
            assert!(tables_after.get(name) == Some(rows), "the table `{name}` was modified");
        }
    }
}
