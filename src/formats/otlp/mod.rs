//! OpenTelemetry traces and logs in the OTLP encodings.

mod claude_code_events;
mod export_request;
mod item;
mod json_request;
mod protobuf;
mod resource;
mod response;
mod signal;
mod span_usage;
mod spans;

pub use export_request::{matches_format, parse_exchanges};
pub use json_request::convert_json_request;
pub use protobuf::convert_protobuf_request;
pub use response::{Encoding, encode_export_response, encode_status};
pub use signal::Signal;
