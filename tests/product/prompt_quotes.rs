//! Prompt text is printed only under `--show-text`.

use serde_json::json;
use tollbook::demo::{ContentBlock, MockApi};

use crate::harness::{samples::PROMPT_TEXT, scenarios::*, *};

#[test]
fn check_quotes_a_prompt_only_with_the_flag_in_every_format() {
    let mut api = MockApi::new(1);
    let mut chat = build_chat(&mut api);
    let policy = api.generate_text(3000);
    for minute in 10..14 {
        chat.system = vec![ContentBlock::from_text(&format!("{PROMPT_TEXT} at 10:{minute}. {policy}"))];
        run_turns(&mut api, &mut chat, 1);
    }
    let ledger = Ledger::new();
    ledger.write_file("log.jsonl", api.take_log());
    for format in ["text", "json"] {
        let output = ledger.run_command(&format!("check log.jsonl --format {format}")).expect_exit_code(1);
        assert_contains(&output.stdout, "system_changed");
        assert!(!(output.stdout + &output.stderr).contains(PROMPT_TEXT));
        assert_contains(
            &ledger.run_command(&format!("check log.jsonl --format {format} --show-text")).stdout,
            PROMPT_TEXT,
        );
    }
}

#[test]
fn a_rejection_does_not_quote_text() {
    let mut lines = vec![PROMPT_TEXT.to_owned(), json!(PROMPT_TEXT).to_string(), format!("{{\"a\": {PROMPT_TEXT}}}")];
    for value in [json!(PROMPT_TEXT), json!([PROMPT_TEXT]), json!({"text": PROMPT_TEXT})] {
        for overrides in [
            json!({"timestamp": value}),
            json!({"response": {"usage": {"input_tokens": value}}}),
            json!({"response": {"usage": {"iterations": value}}}),
        ] {
            lines.push(build_call_with(1, overrides).to_string());
        }
    }
    let ledger = Ledger::new();
    ledger.write_file("log.jsonl", to_json_lines(&lines));
    let output = ledger.run_command("import log.jsonl").expect_exit_code(1);
    assert_contains(&output.stdout, &format!("{} rejected", lines.len()));
    assert!(!output.stderr.contains("private"), "{}", output.stderr);
}
