//! Ingest of the common workloads, over HTTP and from files.

use std::fs;

use crate::{
    http::split_into_batches,
    measure::{Baseline, measure_median, print_result},
    peers::{Peers, TRANSCRIPT_MB},
    product::{Binary, Ledger},
};

struct Workload {
    profile: &'static str,
    call_count: usize,
    /// Smaller, so that MLflow finishes in reasonable time.
    mlflow_call_count: usize,
}

const RUN_COUNT: usize = 3;
const WORKLOADS: [Workload; 2] = [
    Workload { profile: "small", call_count: 100_000, mlflow_call_count: 5000 },
    Workload { profile: "agent", call_count: 10_000, mlflow_call_count: 1000 },
];

pub fn measure_http_ingest(binary: &Binary, peers: &Peers) {
    print_result("Memory, idle", Ledger::new(binary).start_server("serve").read_current_rss_mb(), "MB", None);
    for workload in &WORKLOADS {
        measure_http_workload(binary, peers, workload);
    }
}

fn measure_http_workload(binary: &Binary, peers: &Peers, workload: &Workload) {
    let profile = workload.profile;
    let log = fs::read(peers.prepare_workload(profile, workload.call_count)).unwrap();
    let batches = split_into_batches(&log);
    let lines: Vec<_> = log.split_inclusive(|byte| *byte == b'\n').collect();

    let mut peak_rss_mb = 0.0f64;
    let mut database_bytes = 0.0;
    let mut measure_rate = |connection_count, bodies: &[&[u8]]| {
        measure_median(RUN_COUNT, || {
            let ledger = Ledger::new(binary);
            let server = ledger.start_server("serve");
            let rate = server.measure_ingest_rate(connection_count, bodies.iter());
            assert_eq!(server.count_calls(), workload.call_count);
            peak_rss_mb = peak_rss_mb.max(server.read_peak_rss_mb());
            drop(server);
            database_bytes = ledger.measure_database_bytes();
            rate
        })
    };
    let print_rate = |variant: &str, rate, baseline| {
        print_result(&format!("HTTP ingest, {profile}, {variant}"), rate, "calls/s", baseline);
    };

    let serial_rate = measure_rate(1, &batches);
    print_rate("batches on 1 connection", serial_rate, measure_mlflow(peers, workload, 1));
    let parallel_rate = measure_rate(4, &batches);
    print_rate("batches on 4 connections", parallel_rate, measure_mlflow(peers, workload, 4));
    let unbatched_rate = measure_rate(64, &lines);
    print_rate("single calls on 64 connections", unbatched_rate, Some(Baseline::new("batched", parallel_rate)));

    print_result(&format!("Peak memory, {profile}"), peak_rss_mb, "MB", None);
    print_result(&format!("Disk, {profile}"), database_bytes / workload.call_count as f64, "B/call", None);
    print_result(&format!("Disk, {profile}"), database_bytes * 100.0 / log.len() as f64, "% of log", None);
}

fn measure_mlflow(peers: &Peers, workload: &Workload, connection_count: usize) -> Option<Baseline> {
    let path = peers.prepare_workload(workload.profile, workload.mlflow_call_count);
    let senders = connection_count.to_string();
    let rate =
        peers.measure_peer("mlflow_ingest.py", &[&path, &"--lean", &"--senders", &senders], "/exchanges_per_s")?;
    Some(Baseline::new("MLflow", rate))
}

pub fn measure_file_import(binary: &Binary, peers: &Peers) {
    for Workload { profile, call_count, .. } in WORKLOADS {
        let path = peers.prepare_workload(profile, call_count);
        let size_mb = fs::metadata(&path).unwrap().len() as f64 / 1e6;
        let duckdb_rate = measure_median(RUN_COUNT, || {
            peers.measure_peer("duckdb_sum.py", &[&path], "/logged_mb_per_s").unwrap_or(f64::NAN)
        });
        let duckdb = duckdb_rate.is_finite().then(|| Baseline::new("DuckDB", duckdb_rate));
        let rate = measure_median(RUN_COUNT, || size_mb / Ledger::new(binary).time_import(&path));
        print_result(&format!("Import, {profile}"), rate, "MB/s", duckdb);
    }
    measure_transcript_import(binary, peers);
}

fn measure_transcript_import(binary: &Binary, peers: &Peers) {
    let ccusage_seconds = peers.measure_peer("ccusage_bench.py", &[&"--mb", &TRANSCRIPT_MB], "/median_s");
    let ccusage = ccusage_seconds.map(|seconds| Baseline::new("ccusage", seconds * 1e3));
    let directory = peers.get_transcript_directory();

    let first_seconds = measure_median(RUN_COUNT, || Ledger::new(binary).time_import(&directory));
    print_result("First import of transcripts", first_seconds * 1e3, "ms", ccusage);

    let ledger = Ledger::new(binary);
    ledger.time_import(&directory);
    let repeat_seconds =
        measure_median(RUN_COUNT, || ledger.time_import(&directory) + ledger.time_command("report --by day"));
    print_result("Import again, then report", repeat_seconds * 1e3, "ms", ccusage);
}
