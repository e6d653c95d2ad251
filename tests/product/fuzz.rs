//! Sends seeded mutations of each log format through the whole pipeline. `TOLLBOOK_FUZZ_ROUNDS` sets
//! the number of rounds.

use fastrand::Rng;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{samples::build_samples, *};

const MUTATED_SAMPLE_COUNT: usize = 1500;
const RECORDS_PER_REQUEST: usize = 25;
const JSON_SYNTAX_BYTES: &[u8] = b"\"\\{}[],:\r\n";

fn pick_edge_case_value(rng: &mut Rng) -> Value {
    let values = json!([
        null, true, 0, -1, 1, 0.5, 1_000_000_000, u64::MAX, 1e300, "", " ", "é\u{0}😀", "{", "[[]]", "data: {",
        "compaction", "1h", "assistant", "message_start", [], [[]], [null], [{}], {}, {"type": "ephemeral"},
    ]);
    values[rng.usize(..as_array(&values).len())].clone()
}

/// Replaces, removes or duplicates one nested value.
fn mutate_json(value: &mut Value, rng: &mut Rng) {
    match value {
        Value::Object(fields) if !fields.is_empty() && rng.u8(..12) > 0 => {
            let index = rng.usize(..fields.len());
            mutate_json(fields.values_mut().nth(index).unwrap(), rng);
        }
        Value::Array(items) if !items.is_empty() => {
            let index = rng.usize(..items.len());
            match rng.u8(..8) {
                0 => drop(items.remove(index)),
                1 => items.push(items[index].clone()),
                _ => mutate_json(&mut items[index], rng),
            }
        }
        _ => *value = pick_edge_case_value(rng),
    }
}

fn corrupt_bytes(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let index = rng.usize(..bytes.len());
    match rng.u8(..3) {
        0 => bytes.truncate(index),
        1 => bytes[index] = rng.u8(..),
        _ => bytes.insert(index, JSON_SYNTAX_BYTES[rng.usize(..JSON_SYNTAX_BYTES.len())]),
    }
}

fn build_mutated_body(records: &[&Value], batch_index: usize, rng: &mut Rng) -> Vec<u8> {
    let mut body = Vec::new();
    for (index, record) in records.iter().enumerate() {
        let mut record = (*record).clone();
        for _ in 0..rng.u8(1..4) {
            mutate_json(&mut record, rng);
        }
        // Unique message ids keep the mutations of one sample from being deduplicated.
        let mut line = record.to_string().replace("\"msg_", &format!("\"{batch_index}-{index}")).into_bytes();
        if rng.u8(..6) == 0 {
            corrupt_bytes(&mut line, rng);
        }
        body.extend(line);
        body.push(b'\n');
    }
    body
}

fn list_page_paths(server: &Server) -> Vec<String> {
    let mut paths = Vec::new();
    for call in server.get_calls("").iter().step_by(9) {
        paths.push(format!("/calls/{}", as_str(&call["id"])));
        paths.push(format!("/?conversation={}", as_str(&call["conversation_id"])));
    }
    paths.extend(["/", "/cache", "/compaction", "/whatif", "/conversations", "/reports"].map(String::from));
    paths
}

#[test]
fn no_input_causes_a_server_error_or_inconsistent_rollups() {
    let mut samples: Vec<_> = build_samples().into_iter().map(|sample| sample.record).collect();
    samples.push(json!({"response": build_stream_events("a")}));
    samples.extend(parse_json_lines(BILLING_CASES));
    let cache_cases = parse_json_lines(&load_cache_cases());
    let records: Vec<_> = samples.iter().cycle().take(MUTATED_SAMPLE_COUNT).chain(&cache_cases).collect();

    let round_count = std::env::var("TOLLBOOK_FUZZ_ROUNDS").map_or(1, |count| count.parse().unwrap());
    for round in 0..round_count {
        let mut rng = Rng::with_seed(round);
        let ledger = Ledger::new();
        let server = ledger.start_server();
        for (batch_index, batch) in records.chunks(RECORDS_PER_REQUEST).enumerate() {
            let status = server.send_post("/api/v1/ingest", build_mutated_body(batch, batch_index, &mut rng)).status;
            assert!([200, 400].contains(&status), "round {round}: {}", server.read_log());
        }
        wait_until("analysis finishes or logs an error", || {
            server.get_json("/healthz")["pending"] == 0 || !server.read_log().is_empty()
        });
        assert_eq!(server.read_log(), "", "round {round}");
        for path in list_page_paths(&server) {
            let response = server.build_request(Method::GET, &path).send();
            let is_ok = response.is_ok_and(|response| response.status() == 200);
            assert!(is_ok, "round {round}, {path}: {}", server.read_log());
        }
        ledger.run_checked("verify");
    }
}
