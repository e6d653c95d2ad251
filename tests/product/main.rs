//! Black-box tests of the binary. Those marked `ignore` need more than Rust; `.ci/run` runs them.

mod harness;

mod access;
mod access_scopes;
mod alerts;
mod api;
mod billing;
mod cases;
mod compaction;
mod connections;
mod corpus;
mod database_errors;
#[cfg(unix)]
mod database_files;
mod deletion;
mod durability;
mod filters;
mod formats;
mod fuzz;
mod identity;
mod import;
mod import_deleted;
mod import_directories;
mod import_flags;
mod import_rejections;
mod import_rotation;
mod ingest;
mod label_limits;
mod limits;
mod line_items;
mod openapi;
mod order;
mod otlp;
mod own_prices;
mod pages;
mod postgres;
#[cfg(unix)]
mod postgres_connection;
mod postgres_faults;
mod prices;
mod prompt_quotes;
mod proxy;
mod proxy_delivery;
mod proxy_spool;
mod ranking;
mod read_isolation;
mod reconcile;
mod record_detection;
mod reports;
mod shared_prefixes;
mod tiny_elements;
mod untrusted_text;
mod upgrade;
mod verdicts;
mod webhook_delivery;
mod whatif;
