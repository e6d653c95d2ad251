//! Migrates a format-1 database. Format 1's types exist only in this module.

mod convert;
mod stages;
mod totals;
mod types;

pub use stages::{MigrationProgress, MigrationStage};
