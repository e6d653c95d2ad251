//! Page latency and ingest rate on a large ledger, idle and under load.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use crate::{
    http::Connection,
    measure::{Baseline, compute_percentile, measure_median, measure_seconds, print_result},
    options::Options,
    peers::Peers,
    product::{Binary, Ledger, Server},
    traffic::{START_MS, Traffic},
};

/// The calls of a full ledger span 90 days.
const LEDGER_SPAN_MICROS: u64 = 90 * 86_400 * 1_000_000;
const CONNECTION_COUNT: usize = 4;
const PROBE_CALL_COUNT: usize = 100_000;
const PROBE_RUN_COUNT: usize = 3;
const SAMPLES_PER_PATH: usize = 20;
const TIME_BUDGET_PER_PATH_MS: f64 = 1000.0;
const PAGES: [&str; 13] = [
    "/?",
    "/conversations?",
    "/conversations?sort=recent&",
    "/conversations?q=conv_00&",
    "/calls?",
    "/cache?",
    "/compaction?",
    "/whatif?",
    "/reports?",
    "/reports/statement?",
    "/api/v1/report?by=day,model&",
    "/api/v1/report?by=tag.team&",
    "/api/v1/report?by=user&",
];
const FILTERS: [&str; 8] = [
    "",
    "from=2026-10-01&to=2026-11-01&tz=Europe/Berlin",
    "from=2026-10-14&to=2026-10-15",
    "app=agent",
    "model=claude-haiku-4-5",
    "tag.team=team-3",
    "user=user-7",
    "user=user-7&tag.team=team-7",
];

pub fn measure_large_ledger(binary: &Binary, options: &Options, peers: Option<&Peers>) {
    let phoenix = peers.and_then(measure_phoenix);
    let ledger = open_ledger(binary, options);
    let server = ledger.start_server("serve");

    let mut empty_baseline = None;
    if server.count_calls() == 0 {
        empty_baseline = Some(Baseline::new("empty", append_calls(&server, options, PROBE_CALL_COUNT)));
    }
    let missing_count = options.calls.saturating_sub(server.count_calls());
    if missing_count > 0 {
        print_result("Ingest, filling the ledger", append_calls(&server, options, missing_count), "calls/s", None);
    }
    let probe_rate = append_calls(&server, options, PROBE_CALL_COUNT);
    print_result(&format!("Ingest at {} calls", options.calls), probe_rate, "calls/s", empty_baseline);

    let paths = list_paths(&server);
    let idle_ms = measure_idle_latency(&server, &paths);
    print_result("Pages and reports, 95th percentile", idle_ms, "ms", phoenix);
    let loaded_ms = measure_latency_under_load(&server, options, &paths);
    print_result("The same during full-rate ingest", loaded_ms, "ms", Some(Baseline::new("idle", idle_ms)));

    print_result("Peak memory", server.read_peak_rss_mb(), "MB", None);
    let call_count = server.count_calls();
    drop(server);
    let is_sqlite = !ledger.database.contains("://");
    if is_sqlite {
        print_result("Disk", ledger.measure_database_bytes() / call_count as f64, "B/call", None);
    }
}

/// Measures only the ingest rate, on a database that an earlier run filled.
pub fn measure_ingest_probe(binary: &Binary, options: &Options) {
    let ledger = open_ledger(binary, options);
    let server = ledger.start_server("serve");
    let stored_count = server.count_calls();
    assert!(
        stored_count >= options.calls,
        "--ingest-probe-only requires a filled --database, but it has {stored_count} calls and --calls is {}",
        options.calls
    );
    // Pending analysis from an earlier run would count against the first probe.
    server.wait_until_analyzed();
    let rate = measure_median(PROBE_RUN_COUNT, || append_calls(&server, options, PROBE_CALL_COUNT));
    print_result(&format!("Ingest at {stored_count} calls, median of {PROBE_RUN_COUNT}"), rate, "calls/s", None);
}

fn open_ledger(binary: &Binary, options: &Options) -> Ledger {
    let mut ledger = Ledger::new(binary);
    if let Some(database) = &options.database {
        ledger.database = database.clone();
    }
    ledger
}

fn measure_phoenix(peers: &Peers) -> Option<Baseline> {
    let path = peers.prepare_workload("small", 10_000);
    let latency_ms = peers.measure_peer("phoenix_ingest.py", &[&path], "/query_ms/session_list/median_of_next_5")?;
    Some(Baseline::new("Phoenix", latency_ms))
}

/// Starts after the last stored call. The seed depends on the stored count, so that no id repeats.
fn generate_next_traffic(server: &Server, options: &Options, call_count: usize) -> Traffic {
    let micros_per_call = LEDGER_SPAN_MICROS / options.calls as u64;
    let stored_count = server.count_calls() as u64;
    let start_ms = START_MS + stored_count * micros_per_call / 1000;
    Traffic::new(options.seed << 32 | stored_count, start_ms, micros_per_call, call_count)
}

/// Returns calls per second.
fn append_calls(server: &Server, options: &Options, call_count: usize) -> f64 {
    server.measure_ingest_rate(CONNECTION_COUNT, generate_next_traffic(server, options, call_count))
}

fn list_paths(server: &Server) -> Vec<String> {
    let call = &server.get_json("/api/v1/calls?app=agent&limit=1")["calls"][0];
    let mut paths: Vec<_> = PAGES.iter().flat_map(|page| FILTERS.map(|filter| format!("{page}{filter}"))).collect();
    paths.push(format!("/conversations/{}", call["conversation_id"].as_str().unwrap()));
    paths.push(format!("/calls/{}", call["id"].as_str().unwrap()));
    paths.push("/prices".into());
    paths
}

/// Prints the 95th percentile of each path, and returns that of all requests, in milliseconds.
fn measure_idle_latency(server: &Server, paths: &[String]) -> f64 {
    let mut all_samples = Vec::new();
    for path in paths {
        let samples = sample_latency_ms(server, path);
        print_result(&format!("  {path}"), compute_percentile(95, &samples), "ms", None);
        all_samples.extend(samples);
    }
    compute_percentile(95, &all_samples)
}

/// Returns the 95th percentile of all requests during full-rate ingest, in milliseconds.
fn measure_latency_under_load(server: &Server, options: &Options, paths: &[String]) -> f64 {
    let is_done = AtomicBool::new(false);
    let batches = generate_next_traffic(server, options, usize::MAX).take_while(|_| !is_done.load(Ordering::Relaxed));
    thread::scope(|scope| {
        scope.spawn(|| server.measure_ingest_rate(CONNECTION_COUNT, batches));
        let samples: Vec<_> = paths.iter().flat_map(|path| sample_latency_ms(server, path)).collect();
        is_done.store(true, Ordering::Relaxed);
        compute_percentile(95, &samples)
    })
}

/// Stops requesting a slow path at its time budget, and repeats its samples so that all paths have equal weight.
fn sample_latency_ms(server: &Server, path: &str) -> Vec<f64> {
    let mut connection = Connection::new(&server.address);
    let mut samples: Vec<f64> = Vec::new();
    while samples.len() < SAMPLES_PER_PATH && samples.iter().sum::<f64>() < TIME_BUDGET_PER_PATH_MS {
        samples.push(measure_seconds(|| connection.get_text(path)) * 1e3);
    }
    samples.into_iter().cycle().take(SAMPLES_PER_PATH).collect()
}
