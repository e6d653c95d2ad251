//! Real traffic that public projects recorded. It is not in this repository: `TOLLBOOK_TEST_CORPUS`
//! names its directory.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

use rust_decimal::Decimal;
use serde_json::Value;

use crate::harness::*;

fn get_corpus_directory() -> PathBuf {
    std::env::var_os("TOLLBOOK_TEST_CORPUS").expect("set TOLLBOOK_TEST_CORPUS to the corpus directory").into()
}

fn load_exchanges() -> String {
    let mut paths: Vec<_> = get_corpus_directory().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    paths.sort();
    paths.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect()
}

fn count_distinct_exchanges(records: &[Value], normalize_response: fn(&Value) -> String) -> u64 {
    let keys = records.iter().map(|record| (record["request"].to_string(), normalize_response(&record["response"])));
    keys.collect::<HashSet<_>>().len() as u64
}

fn remove_content_deltas(response: &Value) -> String {
    response.to_string().split("event: ").filter(|event| !event.starts_with("content_block_delta")).collect()
}

#[test]
#[ignore = "needs the corpus"]
fn every_exchange_is_priced_and_distinct_calls_are_not_merged() {
    let log = load_exchanges();
    let records = parse_json_lines(&log);
    assert_eq!(records.len(), 1794);
    let (server, _ledger) = serve_log(&log);
    let total = server.get_total("");
    assert_eq!(total["unpriced_calls"], 0);

    // Two streams that differ only in their chunking may be the same call.
    let min_call_count = count_distinct_exchanges(&records, remove_content_deltas);
    let max_call_count = count_distinct_exchanges(&records, Value::to_string);
    let expected_range = min_call_count..=max_call_count;
    assert!(expected_range.contains(&total["calls"].as_u64().unwrap()), "{expected_range:?}: {total}");
    assert_eq!(server.ingest_log(&log)["accepted"], 0);
}

#[test]
#[ignore = "needs the corpus"]
fn a_call_that_reads_all_tokens_cached_by_the_previous_call_is_a_hit() {
    let (server, _ledger) = serve_log(load_exchanges());
    let mut cached_tokens_by_conversation = HashMap::new();
    let mut checked_count = 0;
    for call in server.get_calls("").iter().filter(|call| as_array(&call["iterations"]).len() == 1) {
        let read_tokens = get_token_count(call, "cache_read_tokens");
        let written_tokens =
            get_token_count(call, "cache_write_5m_tokens") + get_token_count(call, "cache_write_1h_tokens");
        let previously_cached =
            cached_tokens_by_conversation.insert(call["conversation_id"].to_string(), read_tokens + written_tokens);
        if previously_cached == Some(read_tokens) && read_tokens > 0 {
            assert_eq!(call["cache"]["outcome"], "hit", "{call}");
            checked_count += 1;
        }
    }
    assert!(checked_count > 30, "{checked_count}");
}

#[test]
#[ignore = "needs the corpus"]
fn native_logs_have_their_known_totals_after_two_imports() {
    for (name, call_count, cost) in [
        ("claude-code", 165, Decimal::new(1_132_174_345, 8)),
        ("caches-in-multi-turn-conversation.har", 3, Decimal::new(12_046, 6)),
    ] {
        let ledger = Ledger::new();
        let import_command = format!("import --force {}", get_corpus_directory().join("native").join(name).display());
        ledger.run_checked(&import_command);
        assert_starts_with(&ledger.run_checked(&import_command), "0 accepted");
        let total = ledger.get_total();
        assert_eq!(total["calls"], call_count);
        assert_eq!(parse_usd(&total["cost_usd"]), cost);
    }
}

#[test]
#[ignore = "needs the corpus"]
fn a_run_costs_what_its_result_says() {
    for name in ["general_purpose_compute.jsonl", "explore_count_files.jsonl"] {
        let log =
            std::fs::read_to_string(get_corpus_directory().join("native/claude-code-stream-json").join(name)).unwrap();
        let result = parse_json_lines(&log).into_iter().find(|line| line["type"] == "result").unwrap();
        let ledger = Ledger::new();
        ledger.import_log(&log);
        assert_eq!(
            parse_usd(&ledger.get_total()["cost_usd"]),
            result["total_cost_usd"].to_string().parse::<Decimal>().unwrap().round_dp(12)
        );
    }
}

#[test]
#[ignore = "needs the corpus"]
fn the_transcripts_of_a_team_have_one_total_by_every_route_and_tag() {
    // The sum over their 5,297 message ids, which the directory's README gives.
    let expected_cost: Decimal = "379.1972455".parse().unwrap();
    let directory = get_corpus_directory().with_file_name("transcripts");
    let local_ledger = Ledger::new();
    local_ledger.run_checked(&format!("import {}", directory.display()));
    let gateway = MockGateway::start(200, usize::MAX);
    local_ledger.run_checked(&format!("import {} --server {}", directory.display(), gateway.server.url));
    let (_server, remote_ledger) = serve_log(gateway.get_log());
    for ledger in [local_ledger, remote_ledger] {
        for tag in ["project", "branch", "subagent"] {
            let report = ledger.query_json(&format!("report --by tag.{tag}"));
            let rows = as_array(&report["rows"]);
            assert!(rows.len() > 2, "{tag}");
            assert_eq!(rows.iter().map(|row| parse_usd(&row["cost_usd"])).sum::<Decimal>(), expected_cost);
        }
    }
    let files = directory.read_dir().unwrap().map(|entry| std::fs::read(entry.unwrap().path()).unwrap());
    let log_bytes: usize = files.map(|compressed| decompress_gzip(&compressed).len()).sum();
    let sent_bytes: usize = gateway.server.get_requests().iter().map(|request| request.body.len()).sum();
    assert!(sent_bytes * 100 < log_bytes * 4, "{sent_bytes} of {log_bytes} bytes were sent");
    assert!(!gateway.get_log().contains("text text"));
}
