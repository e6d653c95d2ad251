//! Users' text stays text in terminals and workbooks.

use serde_json::{Map, json};

use crate::harness::*;

/// Sets the window title, and clears the screen through the 8-bit control sequence introducer.
const ESCAPE_SEQUENCES: &str = "\u{1b}]0;title\u{7}\u{9b}2J";

#[test]
fn no_command_prints_a_control_character_from_its_input() {
    let ledger = Ledger::new();
    let labeled = json!({"app": ESCAPE_SEQUENCES, "response": {"model": format!("claude-{ESCAPE_SEQUENCES}")}});
    let rejected = json!({"timestamp": ESCAPE_SEQUENCES});
    let log = to_json_lines([build_call_with(1, labeled), build_call_with(2, rejected)]);
    ledger.write_file(&format!("logs/{ESCAPE_SEQUENCES}.jsonl"), log);
    let result =
        json!({"amount": "5", "cost_type": "tokens", "model": ESCAPE_SEQUENCES, "token_type": "output_tokens"});
    let bucket = json!({"starting_at": "2026-12-01T00:00:00Z", "results": [result]});
    ledger.write_file("cost.json", json!({"data": [bucket], "has_more": false}).to_string());

    let missing_file_import = format!("import {ESCAPE_SEQUENCES}");
    for arguments in [
        "import logs",
        "check logs",
        "report --by app,model",
        "reconcile cost.json",
        "reconcile cost.json --format json",
        &missing_file_import,
    ] {
        let output = ledger.run_command(arguments);
        let text = output.stdout + &output.stderr;
        assert_contains(&text, "]0;title");
        assert!(text.chars().all(|character| character == '\n' || !character.is_control()), "{arguments}: {text:?}");
    }
}

#[test]
fn a_cell_of_many_emoji_does_not_fail_a_workbook() {
    // 64 × 250 emoji are 16,000 characters, and with the names over 32,767 UTF-16 units.
    let tags: Map<_, _> = (0..64).map(|index| (format!("tag-name-{index}"), "😀".repeat(250).into())).collect();
    let (server, _ledger) = serve_log(build_call_with(1, json!({"tags": tags})).to_string());
    let workbook = server.send_get("/api/v1/report?detail=call&format=xlsx").expect_status(200);
    assert!(workbook.body.starts_with(b"PK"));
}
