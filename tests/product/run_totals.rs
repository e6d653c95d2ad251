//! The remainder of Claude Code's totals and of agents' spans. Every call here is on Opus 5.

use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::harness::{samples::*, *};

#[derive(Clone, Copy, Default)]
struct Usage {
    input: u64,
    read: u64,
    output: u64,
}

impl Usage {
    fn add_usage(&mut self, other: Usage) {
        self.input += other.input;
        self.read += other.read;
        self.output += other.output;
    }

    fn compute_cost(self) -> Decimal {
        compute_cost(&[(self.input, "5"), (self.read, "0.5"), (self.output, "25")])
    }

    fn to_json(self) -> Value {
        json!({"input_tokens": self.input, "cache_read_input_tokens": self.read, "output_tokens": self.output})
    }

    fn to_model_usage(self) -> Value {
        let counts = json!({"inputTokens": self.input, "cacheReadInputTokens": self.read, "outputTokens": self.output});
        json!({"claude-opus-5[1m]": counts})
    }
}

const TURN: Usage = Usage { input: 1000, read: 20_000, output: 400 };
const TURN_AND_SIDE_CALL: Usage = Usage { input: 1600, read: 20_000, output: 430 };

fn build_line(session: &str, index: i64, usage: Usage) -> Value {
    let message = json!({"id": format!("msg_{session}_{index}"), "model": "claude-opus-5", "usage": usage.to_json()});
    json!({"type": "assistant", "sessionId": session, "timestamp": START_SECOND + index * 60, "message": message})
}

fn build_cost_state(session: &str, start_second: i64, usage: Usage) -> Value {
    json!({"type": "cost-state", "sessionId": session, "startTime": start_second * 1000, "modelUsage": usage.to_model_usage()})
}

fn get_cost(ledger: &Ledger) -> Decimal {
    parse_usd(&ledger.get_total()["cost_usd"])
}

/// Runs that restart or continue their totals, with stub lines, subagents and side calls. Also returns the true usage.
fn generate_session(session: &str, random: &mut fastrand::Rng) -> (Vec<Value>, Usage) {
    let is_timed = random.bool();
    let mut lines = Vec::new();
    let mut session_usage = Usage::default();
    let mut run_usage = Usage::default();
    for turn in 0..random.i64(1..7) {
        if random.u8(..3) == 0 {
            run_usage = Usage::default();
        }
        let mut turn_usage = Usage::default();
        let mut new_usage = Usage { input: random.u64(0..600), read: 0, output: random.u64(0..30) };
        for step in 0..random.i64(1..4) {
            let usage =
                Usage { input: random.u64(1..3000), read: random.u64(9000..90_000), output: random.u64(9..900) };
            let mut line = build_line(session, turn * 10 + step, Usage { output: 2, ..usage });
            line["message"]["stop_reason"] = Value::Null;
            if !is_timed {
                line["timestamp"] = Value::Null;
            }
            if step == 1 {
                line["parent_tool_use_id"] = "toolu_1".into();
            } else {
                turn_usage.add_usage(usage);
            }
            new_usage.add_usage(usage);
            lines.push(line);
        }
        run_usage.add_usage(new_usage);
        session_usage.add_usage(new_usage);
        lines.push(json!({
            "type": "result", "session_id": session, "uuid": format!("result-{turn}"),
            "usage": turn_usage.to_json(), "modelUsage": run_usage.to_model_usage(),
        }));
    }
    (lines, session_usage)
}

#[test]
fn generated_sessions_cost_what_their_calls_did_while_their_log_grows() {
    let mut random = fastrand::Rng::with_seed(14);
    let sessions: Vec<_> = (0..80).map(|index| generate_session(&format!("s{index}"), &mut random)).collect();
    let ledger = Ledger::new();
    for part in 0..2 {
        for (index, (lines, _)) in sessions.iter().enumerate() {
            let end = if part == 0 { random.usize(1..=lines.len()) } else { lines.len() };
            ledger.write_file(&format!("logs/{index}.jsonl"), to_json_lines(&lines[..end]));
        }
        ledger.run_checked("import logs");
    }
    let report = ledger.query_json("report --by conversation");
    for (index, (_, usage)) in sessions.iter().enumerate() {
        let row = as_array(&report["rows"]).iter().find(|row| row["conversation"] == format!("s{index}")).unwrap();
        assert_eq!(parse_usd(&row["cost_usd"]), usage.compute_cost(), "session {index}");
    }
    ledger.run_checked("verify");
}

#[test]
fn calls_outside_a_total_are_added_to_it() {
    let ledger = Ledger::new();
    ledger.import_log(to_json_lines([
        build_line("s", 0, TURN),
        build_line("s", 10, TURN),
        build_cost_state("s", START_SECOND + 300, TURN_AND_SIDE_CALL),
        build_line("s", 20, TURN),
    ]));
    assert_eq!(get_cost(&ledger), TURN.compute_cost() * Decimal::TWO + TURN_AND_SIDE_CALL.compute_cost());
}

#[test]
fn an_event_for_a_side_call_replaces_the_remainder() {
    let ledger = Ledger::new();
    ledger
        .import_log(to_json_lines([build_line("s", 0, TURN), build_cost_state("s", START_SECOND, TURN_AND_SIDE_CALL)]));
    let event = json!({
        "event.name": "api_request", "session.id": "s", "request_id": "req_title", "model": "claude-opus-5",
        "input_tokens": 600, "output_tokens": 30,
    });
    ledger.import_log(build_otlp_event(event).to_string());
    assert_eq!(get_cost(&ledger), TURN_AND_SIDE_CALL.compute_cost());
    assert_eq!(ledger.get_total()["calls"], 2);
}

#[test]
fn a_fork_bills_only_what_it_adds_to_the_totals_of_its_parent() {
    let mut parent_total = TURN_AND_SIDE_CALL;
    parent_total.add_usage(TURN);
    let mut fork_total = parent_total;
    fork_total.add_usage(TURN_AND_SIDE_CALL);
    let subagent_line = merge_json(build_line("parent", 1, TURN), json!({"agentId": "a1"}));
    let parent = to_json_lines([
        build_line("parent", 0, TURN),
        subagent_line,
        build_cost_state("parent", START_SECOND, parent_total),
    ]);
    let copy = merge_json(build_line("parent", 0, TURN), json!({"sessionId": "fork"}));
    let marked_copy = merge_json(copy.clone(), json!({"forkedFrom": {"sessionId": "parent"}}));
    for history in [None, Some(copy), Some(marked_copy)] {
        let own_lines = [build_line("fork", 2, TURN), build_cost_state("fork", START_SECOND, fork_total)];
        let fork = to_json_lines(history.into_iter().chain(own_lines));
        for logs in [[&parent, &fork], [&fork, &parent]] {
            let ledger = Ledger::new();
            logs.iter().for_each(|log| _ = ledger.import_log(log));
            assert_eq!(get_cost(&ledger), fork_total.compute_cost(), "{fork}");
        }
    }
}

#[test]
fn sessions_that_only_start_together_have_their_own_remainders() {
    let build_session = |name| [build_line(name, 0, TURN), build_cost_state(name, START_SECOND, TURN_AND_SIDE_CALL)];
    let ledger = Ledger::new();
    ledger.import_log(to_json_lines(["a", "b"].into_iter().flat_map(build_session)));
    assert_eq!(get_cost(&ledger), TURN_AND_SIDE_CALL.compute_cost() * Decimal::TWO);
}

#[test]
fn a_logged_request_shows_the_session_of_its_call() {
    let request = json!({"messages": [], "metadata": {"user_id": json!({"session_id": "s"}).to_string()}});
    let exchange = build_call_with(1, json!({"request": request, "response": {"usage": TURN.to_json()}}));
    let ledger = Ledger::new();
    ledger.import_log(build_cost_state("s", START_SECOND, TURN).to_string());
    ledger.import_log(exchange.to_string());
    assert_eq!(get_cost(&ledger), TURN.compute_cost());
}

#[test]
fn a_total_does_not_restore_deleted_calls() {
    let ledger = Ledger::new();
    let mut total = TURN;
    total.add_usage(TURN);
    let lines = [build_line("s", 0, TURN), build_line("s", 3000, TURN), build_cost_state("s", START_SECOND, total)];
    ledger.import_log(to_json_lines(&lines));
    ledger.run_checked("delete --to 2026-12-02 --apply");
    total.add_usage(TURN);
    ledger.append_to_file(
        "log.jsonl",
        &to_json_lines([build_line("s", 3001, TURN), build_cost_state("s", START_SECOND, total)]),
    );
    ledger.run_checked("import log.jsonl");
    assert_eq!(get_cost(&ledger), TURN.compute_cost() * Decimal::TWO);
}

#[test]
fn a_remainder_has_the_labels_of_its_session_and_no_verdict() {
    let ledger = Ledger::new();
    let lines = [build_line("s", 0, TURN), build_cost_state("s", START_SECOND, TURN_AND_SIDE_CALL)];
    ledger.write_file("s.jsonl", to_json_lines(lines));
    ledger.run_checked("import s.jsonl");
    ledger.run_checked("import s.jsonl --app care --user ann");
    ledger.run_checked("rebuild");
    let server = ledger.start_server();
    let calls = server.get_calls("app=care&user=ann");
    assert_eq!(calls.len(), 2);
    assert_eq!(parse_usd(&server.get_total("app=care&user=ann")["cost_usd"]), TURN_AND_SIDE_CALL.compute_cost());
    assert_eq!(as_array(&server.get_json("/api/v1/report?detail=call")["rows"]).len(), 2);
    assert_eq!(server.get_conversations("").len(), 1);
    assert_eq!(server.get_findings(""), Vec::<Value>::new());
}

#[test]
fn an_agent_span_is_billed_only_until_its_calls_arrive() {
    let build_span = |id: &str, operation: &str, input_tokens: u64| {
        let mut span = build_otlp_span(json!({
            "gen_ai.operation.name": operation, "gen_ai.request.model": "claude-opus-5",
            "gen_ai.usage.input_tokens": input_tokens, "gen_ai.usage.output_tokens": 100,
        }));
        let ids =
            json!({"traceId": "ab", "spanId": id, "endTimeUnixNano": (START_TIME * 1000 + 9_000_000_000).to_string()});
        let fields = &mut span["resourceSpans"][0]["scopeSpans"][0]["spans"][0];
        *fields = merge_json(fields.take(), ids);
        span.to_string()
    };
    let ledger = Ledger::new();
    ledger.import_log(build_span("01", "invoke_agent", 5000));
    assert_eq!(get_cost(&ledger), compute_cost(&[(5000, "5"), (100, "25")]));
    ledger.import_log(build_span("02", "chat", 1000));
    assert_eq!(get_cost(&ledger), compute_call_cost(1));
}
