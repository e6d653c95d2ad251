//! Times each job at a base size and at ten times that size. A ratio above 10 indicates superlinear growth.

use std::fs;

use crate::{
    http::{Connection, split_into_batches},
    logs,
    measure::{Baseline, measure_median, measure_seconds, print_result},
    product::{Binary, Ledger},
    traffic::{START_MS, Traffic},
};

const BASE_CALL_COUNT: u64 = 10_000;
const LARGE_CALL_COUNT: u64 = 10 * BASE_CALL_COUNT;
const BASE_TAG_NAME_COUNT: u64 = 100;
const LARGE_APP_COUNT: u64 = 2500;
const CONNECTION_COUNT: usize = 4;
const PAGE_REQUEST_COUNT: usize = 5;

/// Takes the number of calls.
type LogGenerator = fn(u64) -> String;

const LOG_GENERATORS: [(&str, LogGenerator); 9] = [
    ("event streams", logs::generate_event_streams),
    ("transcript", logs::generate_transcript),
    ("batch results", logs::generate_batch_results),
    ("Bedrock logs", logs::generate_bedrock_log),
    ("one HAR", logs::generate_har),
    ("LiteLLM payloads", logs::generate_litellm_payloads),
    ("one OTLP export", logs::generate_otlp_export),
    ("single turns on one system prompt", logs::generate_single_turns),
    ("a tag with a value for each call", logs::generate_unique_tag_values),
];

const COMMANDS: [&str; 7] = [
    "report --detail call --format csv",
    "report --detail call --format xlsx",
    "report --by conversation --format json",
    "report --by user --format focus",
    "findings",
    "whatif --policy ttl_1h --sample 200000",
    "reprice --config discount.toml --apply",
];

pub fn measure_growth(binary: &Binary, seed: u64) {
    measure_import_growth(binary);
    measure_page_growth(binary);
    measure_command_growth(binary, seed);
    measure_app_count_overhead(binary);
    measure_verify_growth(binary);
}

fn measure_import_growth(binary: &Binary) {
    for (name, generate_log) in LOG_GENERATORS {
        compare_sizes(&format!("Import, {name}"), BASE_CALL_COUNT, LARGE_CALL_COUNT, |call_count| {
            time_log_import(&Ledger::new(binary), &generate_log(call_count))
        });
    }
    // Each request repeats the history, so ten times the bytes are √10 times the turns.
    compare_sizes("Import, one conversation of 632 and 2,000 turns", 632, 2000, |turn_count| {
        time_log_import(&Ledger::new(binary), &logs::generate_unnamed_conversation(turn_count))
    });
}

fn measure_page_growth(binary: &Binary) {
    compare_sizes("Page of a conversation of 500 and 5,000 turns", 500, 5000, |turn_count| {
        time_page(binary, &logs::generate_named_conversation(turn_count), "/conversations/long")
    });
    for path in ["/", "/api/v1/report?by=tag.team"] {
        let label = format!("{path} with a tag value for each call");
        compare_sizes(&label, BASE_CALL_COUNT, LARGE_CALL_COUNT, |call_count| {
            time_page(binary, &logs::generate_unique_tag_values(call_count), path)
        });
    }
}

fn measure_command_growth(binary: &Binary, seed: u64) {
    let create_ledger = |call_count: u64| {
        let log: String = Traffic::new(seed, START_MS, 1_000_000, call_count as usize).collect();
        let ledger = create_filled_ledger(binary, &log);
        fs::write(ledger.directory.path().join("discount.toml"), "[[discount]]\npercent = 10").unwrap();
        ledger
    };
    let base_ledger = create_ledger(BASE_CALL_COUNT);
    let large_ledger = create_ledger(LARGE_CALL_COUNT);
    for command in COMMANDS {
        compare_sizes(command, &base_ledger, &large_ledger, |ledger| ledger.time_command(command));
    }
}

/// Ingests the same calls under one app and under many. The ideal ratio is 1.
fn measure_app_count_overhead(binary: &Binary) {
    let one_app_log = logs::generate_apps(LARGE_CALL_COUNT, 1);
    let many_apps_log = logs::generate_apps(LARGE_CALL_COUNT, LARGE_APP_COUNT);
    let compare_app_counts = |method: &str, time_ingest: fn(&Ledger, &str) -> f64| {
        let one_app_ms = time_ingest(&Ledger::new(binary), &one_app_log) * 1e3;
        let many_apps_ms = time_ingest(&Ledger::new(binary), &many_apps_log) * 1e3;
        let label = format!("{method}, {LARGE_CALL_COUNT} calls of {LARGE_APP_COUNT} apps");
        print_result(&label, many_apps_ms, "ms", Some(Baseline::new("one app", one_app_ms)));
    };
    compare_app_counts("Import", time_log_import);
    compare_app_counts("HTTP ingest", time_http_ingest);
}

/// The calls grow with the tag names, so a scan of all calls for each name shows as a ratio near 100.
fn measure_verify_growth(binary: &Binary) {
    let label = format!("verify, {BASE_TAG_NAME_COUNT} and {} tag names", 10 * BASE_TAG_NAME_COUNT);
    compare_sizes(&label, 1, 10, |scale| {
        let log = logs::generate_tag_names(scale * BASE_CALL_COUNT, scale * BASE_TAG_NAME_COUNT);
        create_filled_ledger(binary, &log).time_command("verify")
    });
}

/// `time_job` returns seconds.
fn compare_sizes<T>(label: &str, base_input: T, large_input: T, time_job: impl Fn(T) -> f64) {
    let base_ms = time_job(base_input) * 1e3;
    let large_ms = time_job(large_input) * 1e3;
    print_result(label, large_ms, "ms", Some(Baseline::new("base size", base_ms)));
}

fn create_filled_ledger(binary: &Binary, log: &str) -> Ledger {
    let ledger = Ledger::new(binary);
    time_log_import(&ledger, log);
    ledger
}

fn time_log_import(ledger: &Ledger, log: &str) -> f64 {
    let path = ledger.directory.path().join("log.json");
    fs::write(&path, log).unwrap();
    ledger.time_import(&path)
}

fn time_http_ingest(ledger: &Ledger, log: &str) -> f64 {
    let server = ledger.start_server("serve");
    let rate = server.measure_ingest_rate(CONNECTION_COUNT, split_into_batches(log.as_bytes()).into_iter());
    server.count_calls() as f64 / rate
}

fn time_page(binary: &Binary, log: &str, path: &str) -> f64 {
    let ledger = create_filled_ledger(binary, log);
    let server = ledger.start_server("serve");
    let mut connection = Connection::new(&server.address);
    measure_median(PAGE_REQUEST_COUNT, || measure_seconds(|| connection.get_text(path)))
}
