//! Benchmarks the real binary, and peer tools if `--peers` names the directory of their scripts.
//! `docs/performance.md` has the method and the results.

mod growth;
mod http;
mod ingest;
mod logs;
mod measure;
mod options;
mod peers;
mod product;
mod proxy;
mod scale;
mod traffic;

use clap::{Parser, ValueEnum};

use options::{Options, Suite};
use peers::Peers;
use product::Binary;

fn main() {
    let options = Options::parse();
    let binary = Binary::new(options.binary.as_deref());
    if options.ingest_probe_only {
        return scale::measure_ingest_probe(&binary, &options);
    }
    let peers = options.peers.clone().map(|directory| Peers::new(directory, options.seed, options.alone));
    let suites = if options.suites.is_empty() { Suite::value_variants() } else { &options.suites };
    for suite in suites {
        match (suite, &peers) {
            (Suite::Ingest, Some(peers)) => ingest::measure_http_ingest(&binary, peers),
            (Suite::Import, Some(peers)) => ingest::measure_file_import(&binary, peers),
            (Suite::Ingest | Suite::Import, None) => println!("Skipped {suite:?}, which requires --peers."),
            (Suite::Proxy, _) => proxy::measure_added_latency(&binary),
            (Suite::Growth, _) => growth::measure_growth(&binary, options.seed),
            (Suite::Scale, _) => scale::measure_large_ledger(&binary, &options, peers.as_ref()),
        }
    }
}
