//! Cost and cache analytics for the Claude API. `docs/architecture.md` describes the modules.
//! Each module imports only from those listed above it.

// `cli::output` escapes control characters, and the print macros do not.
#![deny(clippy::print_stdout, clippy::print_stderr)]

// The pure core: no database, file, socket or clock.
pub mod domain;

pub mod pricing;

pub mod formats;

pub mod analysis;
pub mod recorder;

// Storage and queries.
pub mod store;

pub mod query;

pub mod config;
pub mod export;
pub mod system;

pub mod jobs;

// Interfaces.
pub mod access;
pub mod client;
pub mod demo;
pub mod web;

pub mod cli;
