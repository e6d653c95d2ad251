//! The response bodies of OTLP/HTTP, in either encoding.

use prost::Message;
use serde_json::json;

use super::signal::Signal;

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Json,
    Protobuf,
}

/// Every signal's response has this wire format.
#[derive(Message)]
struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected_count: i64,
    #[prost(string, tag = "2")]
    error_message: String,
}

/// `google.rpc.Status`, without the `code` that OTLP does not use.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

/// Without `error_message`, the response is a full success.
pub fn encode_export_response(
    encoding: Encoding,
    signal: Signal,
    rejected_count: u64,
    error_message: Option<String>,
) -> Vec<u8> {
    let rejected_count = rejected_count.cast_signed();
    if encoding == Encoding::Protobuf {
        let partial_success = error_message.map(|error_message| PartialSuccess { rejected_count, error_message });
        return ExportResponse { partial_success }.encode_to_vec();
    }
    let count_field = match signal {
        Signal::Traces => "rejectedSpans",
        Signal::Logs => "rejectedLogRecords",
        Signal::Metrics => "rejectedDataPoints",
    };
    let response = match error_message {
        Some(message) => json!({"partialSuccess": {count_field: rejected_count, "errorMessage": message}}),
        None => json!({}),
    };
    response.to_string().into_bytes()
}

pub fn encode_status(encoding: Encoding, message: String) -> Vec<u8> {
    match encoding {
        Encoding::Json => json!({"message": message}).to_string().into_bytes(),
        Encoding::Protobuf => Status { message }.encode_to_vec(),
    }
}
