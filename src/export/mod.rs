//! Writes reports as files, and formats figures for people.

mod csv;
mod focus;
pub mod human;
mod json;
mod options;
pub mod reconciliation;
mod report;
mod rows;
mod sheet;
mod table;
mod terminal;
mod xlsx;

pub use options::{Detail, ExportFormat, ExportOptions};
pub use report::write_report;
pub use rows::{ColumnType, list_fixed_columns};
pub use sheet::Error;
pub use table::{TableColumn, format_table};
pub use terminal::escape_control_characters;
