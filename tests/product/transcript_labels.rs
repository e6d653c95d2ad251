//! The labels of Claude Code's calls and conversations.

use serde_json::{Value, json};

use crate::harness::*;

const TITLE: &str = "Fix the secret login page";

fn build_line(index: i64, overrides: Value) -> Value {
    let line = json!({
        "type": "assistant", "uuid": format!("u{index}"), "sessionId": "s1", "timestamp": START_SECOND + index,
        "cwd": "/Users/ann/shop/.worktrees/1", "gitBranch": "fix-login", "version": "2.1.39", "slug": "brave-red-fox",
        "message": build_call(index)["response"],
    });
    merge_json(line, overrides)
}

fn build_tool_call(index: i64, name: &str, input: Value) -> Value {
    let content = json!([{"type": "tool_use", "id": format!("toolu_{index}"), "name": name, "input": input}]);
    build_line(index, json!({"message": {"content": content}}))
}

fn build_user_line(index: i64, content: Value) -> Value {
    let mut line = build_line(index, json!({"type": "user"}));
    line["message"] = json!({"role": "user", "content": content});
    line
}

fn list_tag_values(ledger: &Ledger, name: &str) -> Value {
    let report = ledger.query_json("report --detail call");
    let get_tag = |row: &Value| serde_json::from_str::<Value>(as_str(&row["tags"])).unwrap()[name].take();
    as_array(&report["rows"]).iter().map(get_tag).collect()
}

#[test]
fn flags_label_a_transcript_at_any_import() {
    let ledger = Ledger::new();
    ledger.write_file("s1.jsonl", build_line(0, json!({})).to_string());
    for (flags, app) in [("", "claude-code"), ("--app care --user ann --tag team=web", "care"), ("--force", "care")] {
        ledger.run_checked(&format!("import s1.jsonl {flags}"));
        assert_eq!(ledger.query_json(&format!("report --app {app}"))["total"]["calls"], 1);
    }
    let filters =
        "--user ann --tag team=web --tag project=shop --tag branch=fix-login --tag claude_code_version=2.1.39";
    assert_eq!(ledger.query_json(&format!("report {filters}"))["total"]["calls"], 1);
}

#[test]
fn tags_from_earlier_lines_survive_a_resumed_import() {
    let nested_entry =
        json!({"type": "assistant", "timestamp": START_SECOND + 2, "message": build_call(2)["response"]});
    let mut progress = build_line(2, json!({"type": "progress", "parentToolUseID": "toolu_1", "message": null}));
    progress["data"] = json!({"agentId": "a1", "message": nested_entry});
    let lines = [
        build_line(0, json!({"cwd": "/srv/shop"})),
        build_tool_call(1, "Task", json!({"subagent_type": "Explore"})),
        progress,
        build_tool_call(3, "Skill", json!({"skill": "review"})),
        build_line(4, json!({"cwd": "/srv/shop/api/src"})),
        build_user_line(5, json!("Thanks")),
        build_line(6, json!({})),
    ];
    let ledger = Ledger::new();
    for line_count in 1..=lines.len() {
        ledger.write_file("s1.jsonl", to_json_lines(&lines[..line_count]));
        ledger.run_checked("import s1.jsonl");
    }
    assert_eq!(list_tag_values(&ledger, "project"), json!(vec!["shop"; 6]));
    assert_eq!(list_tag_values(&ledger, "subagent"), json!([null, null, "Explore", null, null, null]));
    assert_eq!(list_tag_values(&ledger, "skill"), json!([null, null, null, null, "review", null]));
}

#[test]
fn a_subagent_file_takes_its_type_from_its_line_its_metadata_or_its_parent() {
    let ledger = Ledger::new();
    let mut result = build_user_line(1, json!([{"type": "tool_result", "tool_use_id": "toolu_0", "content": "Done"}]));
    result["toolUseResult"] = json!({"agentId": "a2"});
    ledger.write_file(
        "logs/s1.jsonl",
        to_json_lines([build_tool_call(0, "Agent", json!({"subagent_type": "Plan"})), result]),
    );
    ledger.write_file("logs/s1/subagents/agent-a3.meta.json", r#"{"agentType": "reviewer"}"#);
    for (index, overrides) in [(2, json!({})), (3, json!({})), (4, json!({"attributionAgent": "dev"})), (5, json!({}))]
    {
        let line =
            merge_json(build_line(index, overrides), json!({"agentId": format!("a{index}"), "isSidechain": true}));
        ledger.write_file(&format!("logs/s1/subagents/agent-a{index}.jsonl"), line.to_string());
    }
    ledger.run_checked("import logs");
    assert_eq!(list_tag_values(&ledger, "subagent"), json!([null, "Plan", "reviewer", "dev", "unknown"]));
}

#[test]
fn the_project_is_the_repository_on_this_machine() {
    let ledger = Ledger::new();
    let repository = ledger.write_file("depot/.git/HEAD", "").parent().unwrap().to_owned();
    ledger.write_file("hotfix/.git", format!("gitdir: {}/worktrees/hotfix\n", repository.display()));
    let lines = [(0, "depot/web"), (1, "hotfix/api")].map(|(index, directory)| {
        build_line(
            index,
            json!({"cwd": ledger.get_path(directory), "gitBranch": "HEAD", "sessionId": format!("s{index}")}),
        )
    });
    ledger.import_log(to_json_lines(lines));
    assert_eq!(list_tag_values(&ledger, "project"), json!(["depot", "depot"]));
}

#[test]
fn lists_show_and_find_labels_and_keep_a_title_only_on_request() {
    for flags in ["", "--keep-text"] {
        let ledger = Ledger::new();
        let title = json!({"type": "custom-title", "sessionId": "s1", "customTitle": TITLE});
        let lines = [
            title,
            build_line(0, json!({"gitBranch": "Über"})),
            build_line(1, json!({})),
            build_call_with(2, json!({"app": "web"})),
        ];
        ledger.write_file("s1.jsonl", to_json_lines(lines));
        ledger.run_checked(&format!("import s1.jsonl {flags}"));
        let server = ledger.start_server();
        for search in ["RED-fox", "shop", "über", "fix-login"] {
            let [found] = &server.get_conversations(&format!("q={search}"))[..] else { panic!("{search}") };
            assert_eq!([&found["slug"], &found["project"], &found["branch"]], ["brave-red-fox", "shop", "fix-login"]);
            assert_eq!(found["title"], json!((!flags.is_empty()).then_some(TITLE)));
        }
        assert_eq!(server.get_conversations("q=secret").len(), usize::from(!flags.is_empty()));
        for path in ["/conversations", "/?from=2026-12-01&to=2026-12-02"] {
            assert_contains(&server.get_text(path), "shop · fix-login");
        }
        ledger.run_checked("delete --conversation s1 --apply");
        assert_eq!(ledger.database.query_rows("SELECT id FROM conversation_labels").len(), 0);
    }
}

#[test]
fn the_summary_counts_repeated_lines_apart_and_estimates_missing_output() {
    let content = json!([{"type": "text", "text": "word ".repeat(24_000)}]);
    let stub =
        build_line(0, json!({"message": {"stop_reason": null, "content": content, "usage": {"output_tokens": 0}}}));
    let output = Ledger::new().import_log(to_json_lines([&stub, &stub]));
    assert_starts_with(&output, "1 accepted, 0 rejected from 1 file\n1 more transcript line");
    // 120,000 bytes are 40,000 tokens, at $25 a million.
    assert_contains(&output, "1 call without a final output count: by the size of their content, about $1.00");
}
