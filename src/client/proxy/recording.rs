//! A recorded HTTP exchange. Bodies stay raw chunks until serialization, which runs off the request path.

use std::io::{self, Cursor, Read};

use axum::http::{HeaderMap, header};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use serde_json::{Map, Value};

use super::usage_only::{reduce_request, reduce_response};
use crate::{
    domain::limits,
    formats::{
        anthropic::{Message, parse_binary_body},
        framing::decompress_input,
    },
};

/// The request and the response share one ingest body.
const MAX_RECORDED_BODY_BYTES: usize = limits::MAX_BODY_BYTES / 2;
/// Smaller chunks are copied, because a reference would retain the connection's whole read buffer.
const MIN_SHARED_CHUNK_BYTES: usize = 4096;
const BROTLI_BUFFER_BYTES: usize = 4096;
/// Estimated memory of a recording without its bodies and labels.
const OVERHEAD_BYTES: usize = 2048;
const REQUEST_ID_HEADERS: [&str; 2] = ["request-id", "x-amzn-requestid"];
const AWS_EVENT_STREAM_TYPE: &str = "application/vnd.amazon.eventstream";

#[derive(Default)]
pub struct RecordedBody {
    chunks: Vec<Bytes>,
    size_bytes: usize,
    content_encoding: String,
    is_aws_event_stream: bool,
}

pub struct Recording {
    /// A JSON object with every field of the exchange except its bodies.
    envelope: Value,
    request: RecordedBody,
    response: RecordedBody,
    /// Tells identical calls apart where the API gave no id. `None` if a response header has one.
    fallback_request_id: Option<String>,
    size_bytes: usize,
}

impl RecordedBody {
    /// Creates an empty body with the `content-encoding` and `content-type` of `headers`.
    pub fn from_headers(headers: &HeaderMap) -> RecordedBody {
        let get_header =
            |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_ascii_lowercase();
        RecordedBody {
            content_encoding: get_header(header::CONTENT_ENCODING),
            is_aws_event_stream: get_header(header::CONTENT_TYPE).starts_with(AWS_EVENT_STREAM_TYPE),
            ..RecordedBody::default()
        }
    }

    pub fn append_chunk(&mut self, chunk: &Bytes) {
        if self.size_bytes + chunk.len() > MAX_RECORDED_BODY_BYTES {
            return;
        }
        self.size_bytes += chunk.len();
        if chunk.len() < MIN_SHARED_CHUNK_BYTES {
            self.chunks.push(Bytes::copy_from_slice(chunk));
        } else {
            self.chunks.push(chunk.clone());
        }
    }

    /// Decodes up to the first error, because the first events of a truncated stream carry usage.
    fn decode_bytes(&self) -> Vec<u8> {
        let mut decoded = Vec::new();
        if let Ok(decoder) = self.create_decoder() {
            _ = decoder.take(MAX_RECORDED_BODY_BYTES as u64).read_to_end(&mut decoded);
        }
        decoded
    }

    fn decode_text(&self) -> String {
        String::from_utf8_lossy_owned(self.decode_bytes())
    }

    /// The message is empty if the body cannot be parsed.
    fn parse_message(&self) -> Message {
        parse_binary_body(&self.decode_bytes()).unwrap_or_default()
    }

    fn create_decoder(&self) -> io::Result<Box<dyn Read + Send>> {
        let encoded = Cursor::new(self.chunks.concat());
        match self.content_encoding.as_str() {
            "br" => Ok(Box::new(brotli_decompressor::Decompressor::new(encoded, BROTLI_BUFFER_BYTES))),
            "deflate" => Ok(Box::new(flate2::read::ZlibDecoder::new(encoded))),
            _ => decompress_input(encoded),
        }
    }
}

impl Recording {
    pub fn new(envelope: Value, request: RecordedBody, response: RecordedBody) -> Recording {
        let has_request_id = REQUEST_ID_HEADERS.iter().any(|name| envelope["response_headers"][name].is_string());
        let fallback_request_id = (!has_request_id).then(|| format!("tollbook_{:032x}", fastrand::u128(..)));
        let size_bytes = envelope.to_string().len() + request.size_bytes + response.size_bytes + OVERHEAD_BYTES;
        Recording { envelope, request, response, fallback_request_id, size_bytes }
    }

    pub fn estimate_size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn to_json_line(&self) -> Bytes {
        let mut exchange = self.build_envelope();
        exchange["request"] = remove_mcp_servers(self.request.decode_text()).into();
        if self.response.is_aws_event_stream {
            exchange["response_base64"] = BASE64_STANDARD.encode(self.response.decode_bytes()).into();
        } else {
            exchange["response"] = self.response.decode_text().into();
        }
        encode_line(&exchange)
    }

    /// The line has the same identity and price as that of [`Recording::to_json_line`], and no text.
    pub fn to_usage_only_line(&self) -> Bytes {
        let mut exchange = self.build_envelope();
        exchange["request"] = reduce_request(&self.request.decode_text());
        exchange["response"] = reduce_response(&self.response.parse_message());
        encode_line(&exchange)
    }

    fn build_envelope(&self) -> Value {
        let mut envelope = self.envelope.clone();
        if let Some(request_id) = &self.fallback_request_id
            && !has_id(self.response.parse_message())
        {
            envelope["request_id"] = request_id.as_str().into();
        }
        envelope
    }
}

fn has_id(message: Message) -> bool {
    message.id.is_some() || message.error.is_some_and(|error| error.request_id.is_some())
}

fn encode_line(exchange: &Value) -> Bytes {
    let mut line = serde_json::to_vec(exchange).expect("writing to memory cannot fail");
    line.push(b'\n');
    // The queue counts the length, so the allocation must not be larger.
    line.into_boxed_slice().into()
}

/// `mcp_servers` is the only field of a request body that holds credentials.
fn remove_mcp_servers(request: String) -> String {
    if !request.contains("mcp_servers") {
        return request;
    }
    let mut fields: Map<String, Value> = serde_json::from_str(&request).unwrap_or_default();
    fields.shift_remove("mcp_servers");
    Value::from(fields).to_string()
}
