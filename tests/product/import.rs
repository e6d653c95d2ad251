//! `tollbook import`: directories, repeated imports, growing files and remote servers.

use std::{io::Write, process::Stdio};

use serde_json::json;

use crate::harness::*;

#[test]
fn a_second_import_reads_only_what_changed() {
    let ledger = Ledger::new();
    ledger.write_file("logs/old/a.jsonl.gz", compress_gzip(to_json_lines([build_call(1)])));
    ledger.write_file("logs/b.jsonl", to_json_lines([build_call(2), build_call(3)]));
    ledger.write_file("logs/notes.txt", "not a log");
    assert_starts_with(&ledger.run_checked("import logs"), "3 accepted, 0 duplicate, 0 rejected from 2 files");
    assert_contains(&ledger.run_checked("import logs"), "from 0 files (2 unchanged)");

    ledger.append_to_file("logs/b.jsonl", &format!("{}\ninvalid\n", build_call(4)));
    let output = ledger.run_command("import logs").expect_exit_code(1);
    assert_starts_with(&output.stdout, "1 accepted, 0 duplicate, 1 rejected");
    assert_contains(&output.stderr, "b.jsonl: line 4");
    assert_eq!(parse_usd(&ledger.get_total()["cost_usd"]), compute_call_cost(4));
}

#[test]
fn an_unrecognized_or_truncated_file_is_reported_and_the_others_are_imported() {
    let ledger = Ledger::new();
    let compressed = compress_gzip(to_json_lines((10..2000).map(build_call)));
    ledger.write_file("valid.jsonl", to_json_lines([build_call(1)]));
    ledger.write_file("table.csv", "day,cost\n2026-12-01,5\n");
    ledger.write_file("truncated.jsonl.gz", &compressed[..compressed.len() / 2]);
    let output = ledger.run_command("import table.csv truncated.jsonl.gz valid.jsonl").expect_exit_code(1);
    assert_contains(&output.stderr, "table.csv: the format is not recognised");
    assert_contains(&output.stderr, "truncated.jsonl.gz: cannot be read to its end");
    assert!(ledger.get_total()["calls"].as_u64().unwrap() > 500);
    ledger.run_command("import missing.jsonl").expect_exit_code(3);
}

#[test]
fn a_default_timestamp_is_reported_and_standard_input_is_read() {
    let ledger = Ledger::new();
    ledger.write_file("response.json", build_call(1)["response"].to_string());
    assert_contains(&ledger.run_command("import response.json").stderr, "modification time");

    let mut importer = ledger.build_command("import -").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    importer.stdin.take().unwrap().write_all(&compress_gzip(build_call(2).to_string())).unwrap();
    assert!(importer.wait().unwrap().success());
    assert_eq!(ledger.get_total()["calls"], 2);
}

#[test]
fn watch_uploads_appended_lines_and_new_files() {
    let ledger = Ledger::new();
    let server = ledger.start_server();
    let second_line = to_json_lines([build_call(2)]);
    let (line_start, line_rest) = second_line.split_at(40);
    ledger.write_file("logs/a.jsonl", to_json_lines([build_call(1)]) + line_start);
    let mut command = ledger.build_command(&format!("import logs --watch --server {}", server.url));
    let mut watcher = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the first call is stored", || server.get_total("")["calls"] == 1);
    ledger.append_to_file("logs/a.jsonl", line_rest);
    ledger.write_file("logs/new/b.jsonl", to_json_lines([build_call(3)]));
    wait_until("all calls are stored", || server.get_total("")["calls"] == 3);
    watcher.kill().unwrap();
    assert_eq!(String::from_utf8(watcher.wait_with_output().unwrap().stderr).unwrap(), "");
}

#[test]
fn a_remote_import_needs_a_key_and_reports_the_line_numbers_of_the_file() {
    let ledger = Ledger::new();
    let key = ledger.create_key("ingest");
    let server = ledger.start_server();
    ledger.write_file("log.jsonl", format!("{}\n\n\n{}\n", build_call(1), json!({"response": 5})));
    let import_command = format!("import log.jsonl --server {}", server.url);
    assert_contains(&ledger.run_command(&import_command).stderr, "--key");
    let output = ledger.run_command(&format!("{import_command} --key {key}"));
    assert_starts_with(&output.stdout, "1 accepted");
    assert_contains(&output.stderr, "line 4");
}
