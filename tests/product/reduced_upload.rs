//! `import --server`, and the server's validation of the records that it sends.

use serde_json::{Value, json};

use crate::harness::{samples::*, snapshot::*, *};

fn start_gateway() -> MockGateway {
    MockGateway::start(200, usize::MAX)
}

#[test]
fn a_server_gets_the_same_calls_and_verdicts_as_a_database() {
    let log = to_json_lines(generate_mixed_records(14));
    let (local_server, local_ledger) = serve_log(&log);
    let ledger = Ledger::new();
    let server = ledger.start_server();
    local_ledger.write_file("calls.jsonl", &log);
    local_ledger.run_checked(&format!("import calls.jsonl --server {}", server.url));
    assert_snapshot_eq(&take_snapshot(&server), &take_snapshot(&local_server));
}

#[test]
fn text_is_sent_only_with_keep_text() {
    let title = json!({"type": "ai-title", "sessionId": "s", "aiTitle": PROMPT_TEXT});
    let log = to_json_lines(build_samples().into_iter().map(|sample| sample.record).chain([title]));
    for flags in ["", "--keep-text"] {
        let ledger = Ledger::new();
        let gateway = start_gateway();
        ledger.write_file("calls.jsonl", &log);
        ledger.run_checked(&format!("import calls.jsonl --server {} {flags}", gateway.server.url));
        assert_eq!(gateway.get_log().contains(PROMPT_TEXT), !flags.is_empty());
        assert!(!gateway.get_log().contains(CREDENTIAL));
        ledger.start_server().ingest_log(gateway.get_log());
        assert!(!contains_text(&ledger.database.read_file_bytes(), PROMPT_TEXT));
    }
}

#[test]
fn the_prices_are_the_servers() {
    let ledger = Ledger::new();
    let prices = "[[model]]\nid = \"glm-5\"\n[[model.price]]\ninput = 1\noutput = 2\n";
    ledger.write_file("tollbook.toml", prices);
    let server = ledger.start_server();
    let laptop = Ledger::with_sqlite();
    laptop.write_file("calls.jsonl", to_json_lines([build_call_on_model(1, "glm-5"), build_call_on_model(2, "gpt-6")]));
    assert_contains(&laptop.run_checked(&format!("import calls.jsonl --server {}", server.url)), "1 skipped");
    assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), compute_cost(&[(1000, "1"), (100, "2")]));
}

#[test]
fn only_new_lines_are_sent_unless_the_server_has_another_database() {
    let laptop = Ledger::with_sqlite();
    let ledgers = [Ledger::new(), Ledger::new()];
    let servers = ledgers.each_ref().map(Ledger::start_server);
    let import = |index: usize| laptop.run_checked(&format!("import calls.jsonl --server {}", servers[index].url));
    laptop.write_file("calls.jsonl", to_json_lines([build_call(1)]));
    assert_starts_with(&import(0), "1 accepted");
    assert_contains(&import(0), "from 0 files (1 unchanged)");
    laptop.append_to_file("calls.jsonl", &to_json_lines([build_call(2)]));
    assert_starts_with(&import(0), "1 accepted, 0 duplicate");
    assert_starts_with(&import(1), "2 accepted");
}

#[test]
fn watch_sends_appended_lines_with_their_labels() {
    let ledger = Ledger::new();
    let server = ledger.start_server();
    let build_line = |id: u64, directory: &str| {
        let overrides =
            json!({"cwd": directory, "gitBranch": "main", "requestId": null, "message": build_call(id)["response"]});
        to_json_lines([merge_json(build_transcript_line(), overrides)])
    };
    ledger.write_file("logs/s.jsonl", build_line(1, "/srv/shop"));
    let mut watcher =
        ledger.build_command(&format!("import logs --watch --user ann --server {}", server.url)).spawn().unwrap();
    for id in 1..4 {
        wait_until("the call arrives", || server.get_total("user=ann&tag.project=shop")["calls"] == id);
        ledger.append_to_file("logs/s.jsonl", &build_line(id + 1, "/srv/shop/api"));
    }
    watcher.kill().unwrap();
    watcher.wait().unwrap();
}

#[test]
fn an_invalid_call_is_rejected_alone() {
    let ledger = Ledger::new();
    let gateway = start_gateway();
    ledger.write_file("calls.jsonl", to_json_lines([build_exchange(), build_call(2)]));
    ledger.run_checked(&format!("import calls.jsonl --server {}", gateway.server.url));
    let record = parse_json_lines(&gateway.get_log()).pop().unwrap();
    let server = ledger.start_server();
    for (pointer, value) in [
        ("/at", json!(i64::MAX)),
        ("/duration_ms", json!(u64::MAX)),
        ("/iterations/0/tokens/output", json!(1_000_000_001)),
        ("/iterations/0/tokens/input", json!(-1)),
        ("/iterations", json!([])),
        ("/format", json!("Total")),
        ("/logged_model", Value::Null),
        ("/label_priorities", json!({"app": 30_000})),
        ("/prompt/messages/head", json!(7)),
        ("/response/summaries", json!([null, null])),
    ] {
        let mut invalid = record.clone();
        *invalid["calls"][0].pointer_mut(pointer).unwrap() = value;
        let summary = server.ingest_log(invalid.to_string());
        assert_contains(as_str(&summary["rejected"][0]["error"]), "`calls[0]`");
        assert_eq!(parse_usd(&server.get_total("")["cost_usd"]), compute_call_cost(1), "{pointer}");
    }
    let newer = merge_json(record, json!({"tollbook_reduced": 99}));
    server.send_post("/api/v1/ingest", newer.to_string()).expect_status(400);
}
