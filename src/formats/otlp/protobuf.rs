//! Converts an export request in OTLP's protobuf encoding to JSON Lines, so that one parser serves both encodings.
//!
//! A decoded request can be a hundred times larger than its encoding. So repeated fields are read one element at a
//! time, and the types declare only the fields that the parsers read.

use std::{
    io::{self, Cursor, Read},
    iter,
};

use bytes::{Buf, Bytes};
use itertools::Itertools;
use prost::{
    DecodeError, Message,
    encoding::{self, DecodeContext},
};
use serde::{Serialize, Serializer};

use super::signal::Signal;
use crate::formats::framing::Input;

// Field numbers. Those above the items are the same for every signal.
const REQUEST_RESOURCE_GROUPS: u32 = 1;
const GROUP_RESOURCE: u32 = 1;
const GROUP_SCOPES: u32 = 2;
const SCOPE_ITEMS: u32 = 2;
const RESOURCE_ATTRIBUTES: u32 = 1;

/// Bounds the memory of one item or resource. SDKs limit attributes to 128 by default.
const MAX_ATTRIBUTES: usize = 100_000;
/// A line ends once its items exceed both this size and that of the resource, which every line repeats.
const MIN_LINE_BYTES: usize = 64 * 1024;

/// A span or a log record, without its attributes.
trait Item: Message + Default + Serialize + 'static {
    const ATTRIBUTES_FIELD: u32;
    const GROUPS_NAME: &str;
    const SCOPES_NAME: &str;
    const ITEMS_NAME: &str;
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct Span {
    #[prost(bytes = "vec", tag = "2")]
    #[serde(serialize_with = "serialize_hex")]
    span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    name: String,
    #[prost(fixed64, tag = "7")]
    start_time_unix_nano: u64,
    #[prost(fixed64, tag = "8")]
    end_time_unix_nano: u64,
    #[prost(message, optional, tag = "15")]
    status: Option<SpanStatus>,
}

impl Item for Span {
    const ATTRIBUTES_FIELD: u32 = 9;
    const GROUPS_NAME: &str = "resourceSpans";
    const SCOPES_NAME: &str = "scopeSpans";
    const ITEMS_NAME: &str = "spans";
}

#[derive(Message, Serialize)]
struct SpanStatus {
    #[prost(string, tag = "2")]
    message: String,
    #[prost(int32, tag = "3")]
    code: i32,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct LogRecord {
    #[prost(fixed64, tag = "1")]
    time_unix_nano: u64,
    #[prost(message, optional, tag = "5")]
    body: Option<ScalarValue>,
}

impl Item for LogRecord {
    const ATTRIBUTES_FIELD: u32 = 6;
    const GROUPS_NAME: &str = "resourceLogs";
    const SCOPES_NAME: &str = "scopeLogs";
    const ITEMS_NAME: &str = "logRecords";
}

#[derive(Message, Serialize)]
struct Attribute {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<ScalarValue>,
}

/// OTLP's `AnyValue`, without arrays, maps and bytes.
#[derive(Message, Serialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct ScalarValue {
    #[prost(string, optional, tag = "1")]
    #[serde(skip_serializing_if = "Option::is_none")]
    string_value: Option<String>,
    #[prost(bool, optional, tag = "2")]
    #[serde(skip_serializing_if = "Option::is_none")]
    bool_value: Option<bool>,
    #[prost(int64, optional, tag = "3")]
    #[serde(skip_serializing_if = "Option::is_none")]
    int_value: Option<i64>,
    #[prost(double, optional, tag = "4")]
    #[serde(skip_serializing_if = "Option::is_none")]
    double_value: Option<f64>,
}

#[derive(Serialize)]
struct AttributedItem<T> {
    #[serde(flatten)]
    item: T,
    attributes: Vec<Attribute>,
}

/// Validates the whole request first, so that nothing of an undecodable one is stored. Metrics yield no lines.
pub fn convert_protobuf_request(signal: Signal, body: Bytes) -> Result<Input, String> {
    let result = match signal {
        Signal::Traces => convert_request::<Span>(body),
        Signal::Logs => convert_request::<LogRecord>(body),
        Signal::Metrics => validate_groups(body, |_| Ok(())).map(|()| Box::new(io::empty()) as Input),
    };
    result.map_err(|error| format!("the body is not OTLP protobuf: {error}"))
}

fn convert_request<T: Item>(body: Bytes) -> Result<Input, DecodeError> {
    validate_groups(body.clone(), |item| decode_item::<T>(item).map(drop))?;
    let lines = iter_field(body, REQUEST_RESOURCE_GROUPS).flatten().flat_map(convert_group::<T>);
    Ok(Box::new(LineReader { lines, current_line: Cursor::default() }))
}

fn validate_groups(body: Bytes, validate_item: impl Fn(Bytes) -> Result<(), DecodeError>) -> Result<(), DecodeError> {
    for group in iter_field(body, REQUEST_RESOURCE_GROUPS) {
        let group = group?;
        decode_resource_attributes(group.clone())?;
        for scope in iter_field(group, GROUP_SCOPES) {
            for item in iter_field(scope?, SCOPE_ITEMS) {
                validate_item(item?)?;
            }
        }
    }
    Ok(())
}

/// Yields one export request per line. `group` must be valid.
fn convert_group<T: Item>(group: Bytes) -> impl Iterator<Item = Vec<u8>> {
    let resource_attributes = decode_resource_attributes(group.clone()).unwrap_or_default();
    let mut line_start = None;
    let scopes = iter_field(group, GROUP_SCOPES).flatten();
    let encoded_items = scopes.flat_map(|scope| iter_field(scope, SCOPE_ITEMS).flatten());
    // A call has attributes.
    let items = encoded_items.flat_map(decode_item::<T>).filter(|item| !item.attributes.is_empty());
    items.batching(move |items| {
        let first_item = items.next()?;
        let mut line = line_start.get_or_insert_with(|| encode_line_start::<T>(&resource_attributes)).clone();
        let full_line_bytes = line.len() + line.len().max(MIN_LINE_BYTES);
        append_json(&mut line, &first_item);
        while line.len() < full_line_bytes
            && let Some(item) = items.next()
        {
            line.push(b',');
            append_json(&mut line, &item);
        }
        line.extend_from_slice(b"]}]}]}\n");
        Some(line)
    })
}

/// The JSON of an export request up to its first item.
fn encode_line_start<T: Item>(resource_attributes: &[Attribute]) -> Vec<u8> {
    let mut json = format!(r#"{{"{}":[{{"resource":{{"attributes":"#, T::GROUPS_NAME).into_bytes();
    append_json(&mut json, &resource_attributes);
    json.extend_from_slice(format!(r#"}},"{}":[{{"{}":["#, T::SCOPES_NAME, T::ITEMS_NAME).as_bytes());
    json
}

fn append_json(buffer: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(buffer, value).expect("writing to memory cannot fail");
}

fn decode_item<T: Item>(encoded: Bytes) -> Result<AttributedItem<T>, DecodeError> {
    let item = T::decode(&encoded[..])?;
    let mut attributes = Vec::new();
    append_attributes(&mut attributes, encoded, T::ATTRIBUTES_FIELD)?;
    Ok(AttributedItem { item, attributes })
}

fn decode_resource_attributes(group: Bytes) -> Result<Vec<Attribute>, DecodeError> {
    let mut attributes = Vec::new();
    for resource in iter_field(group, GROUP_RESOURCE) {
        append_attributes(&mut attributes, resource?, RESOURCE_ATTRIBUTES)?;
    }
    Ok(attributes)
}

/// Keeps only the attributes with a scalar value.
fn append_attributes(attributes: &mut Vec<Attribute>, parent: Bytes, field_number: u32) -> Result<(), DecodeError> {
    for encoded in iter_field(parent, field_number) {
        let attribute = Attribute::decode(encoded?)?;
        let is_scalar = attribute.value.as_ref().is_some_and(|value| *value != ScalarValue::default());
        if is_scalar && attributes.len() < MAX_ATTRIBUTES {
            attributes.push(attribute);
        }
    }
    Ok(())
}

/// Yields each encoded message in the field `field_number` of `parent`. It ends after an error.
fn iter_field(mut parent: Bytes, field_number: u32) -> impl Iterator<Item = Result<Bytes, DecodeError>> {
    iter::from_fn(move || read_next_message(&mut parent, field_number).inspect_err(|_| parent.clear()).transpose())
}

fn read_next_message(parent: &mut Bytes, field_number: u32) -> Result<Option<Bytes>, DecodeError> {
    while parent.has_remaining() {
        let (number, wire_type) = encoding::decode_key(parent)?;
        if number == field_number {
            let mut message = Bytes::new();
            encoding::bytes::merge(wire_type, &mut message, parent, DecodeContext::default())?;
            return Ok(Some(message));
        }
        encoding::skip_field(wire_type, number, parent, DecodeContext::default())?;
    }
    Ok(None)
}

fn serialize_hex<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{:02x}", bytes.iter().format("")))
}

/// Reads the concatenation of non-empty lines.
struct LineReader<I> {
    lines: I,
    current_line: Cursor<Vec<u8>>,
}

impl<I: Iterator<Item = Vec<u8>>> Read for LineReader<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.current_line.has_remaining() {
            self.current_line = Cursor::new(self.lines.next().unwrap_or_default());
        }
        self.current_line.read(buffer)
    }
}
