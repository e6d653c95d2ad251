//! Validates the nesting of an export request in OTLP's JSON encoding, and removes its unknown top-level fields.
#![expect(dead_code, reason = "the fields only declare the schema")]

use std::{fmt, io::Cursor, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor, value::MapAccessDeserializer},
};
use serde_json::value::RawValue;

use crate::formats::{framing::Input, json::trim_bom};

/// A JSON object that matches `T` and is then discarded. It has no size, so a `Vec` of it does not allocate.
struct Validated<T>(PhantomData<T>);

type Repeated<T> = Option<Vec<Validated<T>>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExportRequest {
    resource_spans: Repeated<ResourceGroup>,
    resource_logs: Repeated<ResourceGroup>,
    resource_metrics: Repeated<ResourceGroup>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResourceGroup {
    resource: Option<Validated<Attributed>>,
    scope_spans: Repeated<ScopeGroup>,
    scope_logs: Repeated<ScopeGroup>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScopeGroup {
    spans: Repeated<Attributed>,
    log_records: Repeated<Attributed>,
}

/// A resource, a span or a log record.
#[derive(Deserialize)]
struct Attributed {
    attributes: Repeated<IgnoredAny>,
}

/// The top-level fields that can hold calls.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawExportRequest<'a> {
    #[serde(borrow)]
    resource_spans: Option<&'a RawValue>,
    #[serde(borrow)]
    resource_logs: Option<&'a RawValue>,
}

/// Returns JSON Lines of export requests. An unknown field cannot make one of them match another log format.
/// `body` can have several requests, as a file of the collector's exporter does.
pub fn convert_json_request(body: &[u8]) -> Result<Input, String> {
    let text = String::from_utf8_lossy(body);
    let text = trim_bom(&text);
    let describe_error = |error| format!("the body is not OTLP JSON: {error}");
    for request in serde_json::Deserializer::from_str(text).into_iter::<Validated<ExportRequest>>() {
        request.map_err(describe_error)?;
    }
    let mut log = Vec::with_capacity(text.len());
    for request in serde_json::Deserializer::from_str(text).into_iter::<RawExportRequest>() {
        let request = request.map_err(describe_error)?;
        for (name, groups) in [("resourceSpans", request.resource_spans), ("resourceLogs", request.resource_logs)] {
            let Some(groups) = groups else { continue };
            log.extend_from_slice(format!("{{\"{name}\":").as_bytes());
            // In JSON, a line break can only be whitespace.
            log.extend(groups.get().bytes().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
            log.extend_from_slice(b"}\n");
        }
    }
    Ok(Box::new(Cursor::new(log)))
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Validated<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Validated(PhantomData))
    }
}

/// Unlike a derived implementation, it refuses an array.
impl<'de, T: Deserialize<'de>> Visitor<'de> for Validated<T> {
    type Value = Validated<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map))?;
        Ok(self)
    }
}
