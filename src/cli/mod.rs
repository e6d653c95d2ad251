//! The command line.

mod app;
mod check;
mod compaction;
mod config_file;
mod delete;
mod findings;
mod flags;
mod import;
mod import_output;
mod import_target;
mod keys;
mod ledger;
mod maintenance;
mod output;
mod proxy;
mod reconcile;
mod report;
mod reprice;
mod serve;
mod whatif;

pub use app::main;
