//! Detects the format of a record.

use super::{
    batch_results, bedrock, claude_code, cloud_batch, cloudwatch, envelope,
    framing::{Frame, is_event_stream},
    har,
    json::{self, RawObject},
    langfuse, litellm, otlp, pi,
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Litellm,
    Bedrock,
    CloudBatch,
    BatchResult,
    Envelope,
    Langfuse,
    Pi,
    Transcript,
    Otlp,
    Har,
    CloudWatch,
    /// A page of an API's list, whose `data` are records.
    Page,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RecordKind {
    /// A record in a log format, which need not be valid.
    Log,
    /// A response body or an event stream without any metadata.
    BareResponse,
    Unknown,
}

/// Detects what a frame has, without parsing its exchanges.
pub fn classify_frame(frame: &Frame) -> RecordKind {
    let Ok(bytes) = &frame.bytes else { return RecordKind::Unknown };
    if is_event_stream(bytes.trim_ascii_start()) {
        return RecordKind::BareResponse;
    }
    let text = String::from_utf8_lossy(bytes);
    if cloudwatch::parse_exported_line(&text).is_some_and(|event| event.text.contains("\"modelId\"")) {
        return RecordKind::Log;
    }
    let fields = RawObject::parse(json::trim_bom(&text)).unwrap_or_default();
    match detect_format(&fields) {
        None => RecordKind::Unknown,
        Some(Format::Envelope) if !fields.has_field("response") && !fields.has_field("timestamp") => {
            RecordKind::BareResponse
        }
        Some(_) => RecordKind::Log,
    }
}

pub(super) fn detect_format(fields: &RawObject) -> Option<Format> {
    let has_records = || fields.iter_objects("data").next().is_some_and(|first| detect_record_format(&first).is_some());
    detect_record_format(fields).or_else(|| has_records().then_some(Format::Page))
}

/// The order matters, because a record can match several formats.
fn detect_record_format(fields: &RawObject) -> Option<Format> {
    if fields.is_empty() {
        None
    } else if litellm::matches_format(fields) {
        Some(Format::Litellm)
    } else if bedrock::matches_format(fields) {
        Some(Format::Bedrock)
    } else if cloud_batch::matches_format(fields) {
        Some(Format::CloudBatch)
    } else if batch_results::matches_format(fields) {
        Some(Format::BatchResult)
    } else if fields.has_field("response") {
        Some(Format::Envelope)
    } else if langfuse::matches_format(fields) {
        Some(Format::Langfuse)
    } else if pi::matches_format(fields) {
        Some(Format::Pi)
    } else if is_stream_event(fields) {
        None
    } else if claude_code::is_distinct_line(fields) {
        Some(Format::Transcript)
    } else if envelope::matches_format(fields) {
        Some(Format::Envelope)
    } else if claude_code::matches_format(fields) {
        Some(Format::Transcript)
    } else if otlp::matches_format(fields) {
        Some(Format::Otlp)
    } else if har::matches_format(fields) {
        Some(Format::Har)
    } else if cloudwatch::is_cloudwatch_record(fields) {
        Some(Format::CloudWatch)
    } else {
        None
    }
}

/// Each of these events has only a part of its call's usage.
pub(super) fn is_stream_event(fields: &RawObject) -> bool {
    fields.has_value("type", "message_start") || fields.has_value("type", "message_delta")
}
