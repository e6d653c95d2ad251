//! Passes a record to the parser of its format.

use super::{
    anthropic::{Record, RequestBody, Splitter, parse_response_body},
    batch_results, bedrock, claude_code, cloud_batch,
    cloudwatch::{self, LogEvent},
    context::InputContext,
    detection::{Format, detect_format, is_stream_event},
    envelope,
    exchange::{Exchange, ExchangeSink, Hints, Response, Unrecorded},
    framing::{Frame, is_event_stream},
    har,
    json::{self, RawObject, TextPosition},
    langfuse, litellm, otlp, pi,
    timestamp::parse_timestamp,
    wrapped_http,
};
use crate::domain::{Digest, JoinKey, LogFormat, TranscriptInput, is_api_message_id};

pub const UNKNOWN_FORMAT: &str = "unknown record format: an exchange requires a `response` field";
/// The ends of the names under which logs have token counts.
const TOKEN_COUNT_MARKERS: [&str; 5] = ["put_tokens", "putTokens", "prompt_tokens", "completion_tokens", "token_count"];
const OTHER_LOG_EVENT: Unrecorded = Unrecorded::Skipped("a CloudWatch event that is not an invocation");

pub struct RecordParser<'a> {
    pub splitter: &'a mut Splitter,
    pub context: &'a mut InputContext,
    pub hints: &'a Hints,
}

impl RecordParser<'_> {
    /// Passes each exchange or error of the frame to `sink`.
    /// A transcript's `user` line has neither; its content is returned, with labels that are not yet sanitized.
    pub fn parse_frame(&mut self, frame: &Frame, sink: &mut ExchangeSink) -> Option<TranscriptInput> {
        let sink = &mut |exchange: Result<Exchange, Unrecorded>| sink(exchange.map(adapt_gateway_response));
        let text = match &frame.bytes {
            Ok(bytes) => encoding_rs::UTF_8.decode_with_bom_removal(bytes).0,
            Err(error) => {
                sink(Err(error.as_str().into()));
                return None;
            }
        };
        let text = json::trim_bom(&text).trim();
        if is_event_stream(text.as_bytes()) {
            sink(parse_bare_stream(text));
            return None;
        }
        match self.splitter.split_record(text) {
            Ok(record) => return self.parse_container(record, text, sink),
            Err(_) if let Some(event) = cloudwatch::parse_exported_line(text) => self.parse_log_event(event, sink),
            Err(error) => sink(Err(json::describe_error(&error, TextPosition::from_line(frame.line)).into())),
        }
        None
    }

    /// Containers do not nest.
    fn parse_container(&mut self, record: Record, text: &str, sink: &mut ExchangeSink) -> Option<TranscriptInput> {
        match self.detect_format(&record.fields) {
            Some(Format::CloudWatch) => {
                let visited = cloudwatch::visit_cloudwatch_events(&record.fields, |event| match event {
                    Some(event) => self.parse_log_event(event, sink),
                    None => sink(Err(OTHER_LOG_EVENT)),
                });
                if let Err(error) = visited {
                    sink(Err(error.into()));
                }
            }
            Some(Format::Page) => {
                for (index, element) in record.fields.iter_elements("data").enumerate() {
                    let Ok(nested) = self.splitter.split_record(element) else {
                        sink(Err(format!("`data[{index}]` is not an object").into()));
                        continue;
                    };
                    self.parse_record(self.detect_format(&nested.fields), nested, element, sink);
                }
            }
            format => return self.parse_record(format, record, text, sink),
        }
        None
    }

    /// A log group can have any program's output, so only an event with token counts can be rejected.
    fn parse_log_event(&mut self, event: LogEvent, sink: &mut ExchangeSink) {
        // Lambda puts the time, the request id and the level before a message.
        let text = event.text[event.text.find('{').unwrap_or(0)..].trim();
        let is_relevant = text.contains("\"modelId\"") || has_token_counts(text);
        let Ok(record) = self.splitter.split_record(text) else {
            let error = "the `message` of a CloudWatch event is not a valid JSON object";
            return sink(Err(if is_relevant { error.into() } else { OTHER_LOG_EVENT }));
        };
        let format =
            self.detect_format(&record.fields).or(record.fields.has_field("modelId").then_some(Format::Bedrock));
        if format.is_none() && !is_relevant {
            return sink(Err(OTHER_LOG_EVENT));
        }
        self.parse_record(format, record, text, &mut |exchange| {
            sink(exchange.map(|exchange| Exchange { at: exchange.at.or(event.at), ..exchange }));
        });
    }

    fn detect_format(&self, fields: &RawObject) -> Option<Format> {
        let format = detect_format(fields);
        // Some of pi's lines have only a type, or a `usage` that is not a response's.
        let is_pi_line = self.context.pi_session.is_some()
            && fields.has_field("type")
            && (format.is_none() || fields.get_object("usage").has_field("cacheRead"));
        if is_pi_line { Some(Format::Pi) } else { format }
    }

    /// `text` is the record's JSON. A record with token counts always produces an exchange, an error or an input.
    fn parse_record(
        &mut self,
        format: Option<Format>,
        record: Record,
        text: &str,
        sink: &mut ExchangeSink,
    ) -> Option<TranscriptInput> {
        let hints = self.hints;
        let fields = &record.fields;
        let mut has_output = false;
        let mut tracking_sink = |exchange: Result<Exchange, Unrecorded>| {
            has_output = true;
            sink(exchange);
        };
        let mut input = None;
        match format {
            None | Some(Format::CloudWatch | Format::Page) => {
                tracking_sink(Err(describe_unknown_record(&record).into()))
            }
            Some(Format::Envelope) if let Some(request) = wrapped_http::find_request(&record) => {
                tracking_sink(wrapped_http::parse_exchange(fields, request, hints));
            }
            Some(Format::Envelope) => {
                sink(envelope::parse_exchange(record, hints));
                return None;
            }
            Some(Format::CloudBatch) => {
                sink(cloud_batch::parse_exchange(record));
                return None;
            }
            Some(Format::Litellm) => tracking_sink(litellm::parse_exchange(fields, hints)),
            Some(Format::Bedrock) => tracking_sink(bedrock::parse_exchange(fields, hints)),
            Some(Format::BatchResult) => tracking_sink(batch_results::parse_exchange(fields)),
            Some(Format::Langfuse) => langfuse::parse_exchanges(fields, hints, &mut tracking_sink),
            Some(Format::Pi) => pi::parse_line(fields, &mut self.context.pi_session, hints, &mut tracking_sink),
            Some(Format::Transcript) => {
                input = claude_code::parse_line(fields, &mut self.context.sessions, hints, &mut tracking_sink);
            }
            Some(Format::Otlp) => otlp::parse_exchanges(fields, hints, &mut tracking_sink),
            Some(Format::Har) => har::parse_exchanges(fields, hints, &mut tracking_sink),
        }
        if !has_output && input.is_none() && has_token_counts(text) {
            let is_other_log = format == Some(Format::Transcript) && !claude_code::is_from_claude_code(fields);
            sink(Err(if is_other_log { UNKNOWN_FORMAT.into() } else { Unrecorded::USAGE_WITHOUT_CALL }));
        }
        input
    }
}

fn has_token_counts(text: &str) -> bool {
    TOKEN_COUNT_MARKERS.iter().any(|marker| text.contains(marker))
}

fn parse_bare_stream(text: &str) -> Result<Exchange<'static>, Unrecorded> {
    Ok(Exchange { response: Response::Message(parse_response_body(text)?), ..Exchange::default() })
}

/// A gateway's response can be in any container.
fn adapt_gateway_response(mut exchange: Exchange) -> Exchange {
    let Response::Message(message) = &exchange.response else { return exchange };
    // A merge replaces the gateway's own id by the API's, and a third record can have only the former.
    if let Some(id) = message.id.as_ref().filter(|id| !is_api_message_id(id)) {
        exchange.join_keys.push(JoinKey::RecordId(Digest::from_bytes(id)));
    }
    if message.is_openai && exchange.format > LogFormat::OpenAi {
        exchange.format = LogFormat::OpenAi;
        exchange.at = exchange.at.or_else(|| parse_timestamp(message.created_at.as_ref()?, None).ok());
        // The request is not the one that the API got, so its blocks say nothing about the cache.
        if let Some(RequestBody::Split(request)) = exchange.request.take() {
            exchange.requested_model = exchange.requested_model.or_else(|| request.fields.get_string("model"));
        }
    }
    exchange
}

fn describe_unknown_record(record: &Record) -> &'static str {
    let fields = &record.fields;
    if is_stream_event(fields) {
        "the record is one event of a stream; log all events of a call as an array in `response`"
    } else if fields.has_field("messages") || fields.has_field("params") || record.request.is_some() {
        "the record has a request but no `response` field"
    } else {
        UNKNOWN_FORMAT
    }
}
