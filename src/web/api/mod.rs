//! The JSON API. A read handler parses its parameters, calls one query function and returns the result.

pub mod analysis;
mod body;
pub mod calls;
pub mod conversations;
pub mod costs;
pub mod ingest;
pub mod monitoring;
pub mod otlp;
pub mod report;
mod report_schema;
pub mod schemas;
