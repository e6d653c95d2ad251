//! The jobs that join the pure core to the store.

pub mod alerts;
mod analysis_round;
mod analyze;
mod delete;
mod destination;
mod ingest;
mod ingest_options;
mod migrate;
mod parser;
mod price_reload;
mod remainders;
mod reprice;
mod summary;
mod thread;
mod webhook;
mod writer;

pub use analyze::{analyze_pending_calls, spawn_analysis_worker};
pub use delete::{Deletion, delete_calls, preview_deletion};
pub use destination::{Destination, IngestError};
pub use ingest::{Ingest, IngestOutcome};
pub use ingest_options::IngestOptions;
pub use migrate::{open_in_memory_store, open_store};
pub use reprice::{PriceChange, PriceChangeKey, RepriceMode, reprice_calls};
pub use summary::{Rejection, Summary, Warning};
pub use thread::spawn_thread;
pub use webhook::Webhook;
