//! Log formats. Each has a module that parses a record into exchanges; `dispatch` selects the module.

pub mod admin_reports;
pub mod anthropic;
mod batch_results;
mod bedrock;
pub mod claude_code;
mod cloud_batch;
mod cloudwatch;
mod context;
mod detection;
mod dispatch;
mod envelope;
mod exchange;
pub mod framing;
mod har;
mod http;
pub mod json;
mod labels;
mod langfuse;
mod litellm;
pub mod otlp;
mod pi;
mod project;
mod provider;
mod span_ids;
mod timestamp;
pub mod usage;
mod value_splitter;
mod wrapped_http;

pub use anthropic::Splitter;
pub use context::InputContext;
pub use detection::{RecordKind, classify_frame};
pub use dispatch::{RecordParser, UNKNOWN_FORMAT};
pub use exchange::{Exchange, ExchangeSink, Hints, Response, Unrecorded};
pub use http::is_messages_path;
pub use timestamp::parse_timestamp;
