//! Which files of a directory `tollbook import` reads, and what it says about the others.

use serde_json::json;

use crate::harness::{samples::*, *};

#[test]
fn a_log_is_read_under_any_name() {
    let ledger = Ledger::new();
    let names = [
        "calls.jsonl-20261201",
        "calls.ndjson.1",
        "calls.json.1",
        "calls.jsonl.2.gz",
        "calls.log",
        "calls",
        "api-journal.jsonl",
        "journal.jsonl",
        "batch_output.json.gz",
        "data/batch_output.json.gz",
        "batch_input.json.gz",
        "run.meta.json",
    ];
    for name in names {
        let log = to_json_lines([build_call(name)]);
        ledger.write_file(&format!("logs/{name}"), if name.ends_with(".gz") { compress_gzip(log) } else { log.into() });
    }
    let output = ledger.run_command("import logs").expect_exit_code(0);
    assert_eq!(output.stderr, "");
    assert_eq!(parse_usd(&ledger.get_total()["cost_usd"]), compute_call_cost(names.len() as u64));
}

#[test]
fn each_skipped_file_is_reported_with_the_reason() {
    let ledger = Ledger::new();
    ledger.write_file("logs/calls.jsonl", to_json_lines([build_call(1)]));
    ledger.write_file("logs/README.md", format!("# Logs\n\nAn example:\n```\n{}\n```\n", build_call(2)));
    ledger.write_file("logs/syslog.2.gz", compress_gzip("Dec  1 10:00:00 host cron: started\n"));
    ledger.write_file("logs/._calls.jsonl", [0, 5, 22, 7]);
    ledger.write_file("logs/.keep", "");
    let output = ledger.run_command("import logs").expect_exit_code(0);
    for name in ["README.md", "syslog.2.gz", "._calls.jsonl"] {
        assert_contains(&output.stderr, &format!("{name}: skipped: the content is not in a log format"));
    }
    assert_contains(&output.stderr, ".keep: skipped: the file is empty");
    assert_eq!(ledger.get_total()["calls"], 1);
}

#[test]
#[cfg(unix)]
fn symbolic_links_are_followed_and_each_file_is_read_once() {
    let ledger = Ledger::new();
    ledger.write_file("logs/a.jsonl", to_json_lines([build_call(1)]));
    ledger.write_file("volume/b.jsonl", to_json_lines([build_call(2)]));
    for (link, target) in
        [("linked", "../volume"), ("twice", "../volume"), ("loop", "."), ("current", "a.jsonl"), ("broken", "gone")]
    {
        std::os::unix::fs::symlink(target, ledger.get_path("logs").join(link)).unwrap();
    }
    let output = ledger.run_command("import logs").expect_exit_code(0);
    assert_starts_with(&output.stdout, "2 accepted, 0 duplicate, 0 rejected from 2 files");
    for link in ["twice", "loop", "current"] {
        assert_contains(&output.stderr, &format!("{link}: skipped: already reached through another path"));
    }
    assert_contains(&output.stderr, "broken: skipped: the path does not exist");
}

#[test]
fn the_separate_bodies_of_bedrock_are_not_counted_again() {
    let ledger = Ledger::new();
    let record = json!({
        "schemaType": "ModelInvocationLog", "timestamp": TIMESTAMP, "requestId": "r1",
        "modelId": "global.anthropic.claude-opus-5",
        "input": {"inputTokenCount": 1000}, "output": {"outputTokenCount": 100},
    });
    ledger.write_file("logs/records.json.gz", compress_gzip(record.to_string()));
    let response = build_call(1)["response"].to_string();
    for (name, body) in [
        ("data/r1_input.json.gz", build_request_body().to_string()),
        ("data/r1_output.json.gz", response.clone()),
        ("data/r2_output.json.gz", json!(build_stream_events("2")).to_string()),
        ("0b1c2d3e-0000-4000-8000-0123456789ab_output.json.gz", response),
    ] {
        ledger.write_file(&format!("logs/{name}"), compress_gzip(body));
    }
    let output = ledger.run_command("import logs --list-skipped").expect_exit_code(0);
    assert_eq!(output.stderr.matches("a body that Bedrock stored apart").count(), 4);
    assert_eq!(parse_usd(&ledger.get_total()["cost_usd"]), compute_call_cost(1));
}

#[test]
fn the_other_files_of_claude_code_are_reported_in_a_few_lines() {
    let ledger = Ledger::new();
    ledger.write_file("projects/shop/s.jsonl", to_json_lines([build_transcript_line()]));
    for index in 0..100 {
        ledger.write_file(&format!("projects/shop/s/subagents/agent-{index}.meta.json"), r#"{"agentType":"Explore"}"#);
        ledger.write_file(&format!("projects/shop/s/tool-results/{index}.json"), build_call(index).to_string());
    }
    let output = ledger.run_command("import projects").expect_exit_code(0);
    assert_eq!(output.stderr.lines().count(), 3, "{}", output.stderr);
    assert_contains(&output.stderr, "198 more files skipped: Claude Code's metadata or tool output");
    assert_eq!(ledger.run_command("import projects --list-skipped").stderr.lines().count(), 200);
    assert_eq!(ledger.get_total()["calls"], 1);
}

#[test]
fn an_unsupported_compression_is_named() {
    let ledger = Ledger::new();
    ledger.write_file("logs/calls.jsonl", to_json_lines([build_call(1)]));
    ledger.write_file("logs/calls.jsonl.1.xz", b"\xfd7zXZ\0\0\x04");
    ledger.write_file("logs/calls.jsonl.2.bz2", b"BZh91AY&SY");
    let output = ledger.run_command("import logs").expect_exit_code(0);
    assert_contains(&output.stderr, ".xz: skipped: the file is compressed with xz");
    assert_contains(&output.stderr, ".bz2: skipped: the file is compressed with bzip2");
    let output = ledger.run_command("import logs/calls.jsonl.1.xz").expect_exit_code(1);
    assert_contains(&output.stderr, "compressed with xz");
}

#[test]
fn calls_among_the_other_output_of_a_program_are_read() {
    let ledger = Ledger::new();
    let other_lines = to_json_lines([json!({"level": "info", "response": 200}), json!({}), json!({})]).repeat(20);
    ledger.write_file("logs/app.log", format!("{other_lines}{}\n", build_call(1)));
    ledger.write_file("logs/stdout.1", format!("[INFO] starting\n[INFO] listening\n{}\n", build_call(2)));
    ledger.write_file("logs/access.log", other_lines);
    assert_contains(&ledger.run_command("import logs").stderr, "access.log: skipped");
    assert_eq!(parse_usd(&ledger.get_total()["cost_usd"]), compute_call_cost(2));
}
