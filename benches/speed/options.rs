//! The command line of the benchmark.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
pub struct Options {
    /// The suites to run [default: all]
    pub suites: Vec<Suite>,
    /// The tollbook executable to measure [default: the one that Cargo built]
    #[arg(long, value_name = "PATH")]
    pub binary: Option<PathBuf>,
    /// The directory of `workload.py` and the peers' scripts; `ingest` and `import` require it
    #[arg(long, value_name = "DIR")]
    pub peers: Option<PathBuf>,
    /// Use the workloads of --peers, but do not measure the peers
    #[arg(long)]
    pub alone: bool,
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// The number of calls in the ledger of `scale`
    #[arg(long, default_value_t = 10_000_000)]
    pub calls: usize,
    /// The database of `scale`, as an absolute path or a postgres:// URL: empty, or filled by an earlier run
    #[arg(long)]
    pub database: Option<String>,
    /// Run only the ingest probe of `scale`, on a --database that has at least --calls calls, and print the median
    /// of three probes. Each probe adds 100,000 calls
    #[arg(long, requires = "database")]
    pub ingest_probe_only: bool,
    /// Passed by `cargo bench`, and ignored
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Suite {
    Ingest,
    Import,
    Proxy,
    Growth,
    Scale,
}
