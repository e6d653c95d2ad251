//! Reads files and directories into a database or a server.

mod bookmark;
mod context;
mod detection;
mod file_state;
mod files;
mod importer;
mod raw_bodies;
mod repository;
mod sent_files;
mod truncation;
mod upload;
mod watcher;

pub use detection::SkipReason;
pub use files::{FileList, SkippedFile, find_log_files};
pub use importer::{FileReport, ImportReport, Importer};
pub use sent_files::SentFiles;
pub use upload::{Uploader, fetch_ledger_id};
pub use watcher::Watcher;
