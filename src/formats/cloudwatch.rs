//! CloudWatch's exports, each of whose events can be a record in any log format.

use std::borrow::Cow;

use jiff::tz::TimeZone;

use super::{
    json::{RawObject, iter_array, unquote_document},
    timestamp::{parse_timestamp, parse_timestamp_field},
};
use crate::domain::{Micros, limits::MAX_OBJECT_FIELDS};

/// The arrays of a subscription, of `filter-log-events` and of `get-query-results`.
const EVENT_ARRAYS: [&str; 3] = ["logEvents", "events", "results"];
/// An RFC 3339 time with nanoseconds and an offset.
const MAX_TIMESTAMP_BYTES: usize = 35;

/// A line that a program has logged.
pub struct LogEvent<'a> {
    pub text: Cow<'a, str>,
    pub at: Option<Micros>,
}

pub fn is_cloudwatch_record(record: &RawObject) -> bool {
    let has_events = |name: &&str| {
        record.iter_elements(name).next().map_or(record.has_array(name), |first| parse_event(first).is_some())
    };
    record.has_field("logEvents") || EVENT_ARRAYS.iter().any(has_events) || is_single_event(record)
}

fn is_single_event(record: &RawObject) -> bool {
    record.has_field("@message") || (record.has_field("logStreamName") && record.has_field("message"))
}

/// Calls `visit` with each event, or with `None` for an element that has no message.
pub fn visit_cloudwatch_events(record: &RawObject, mut visit: impl FnMut(Option<LogEvent>)) -> Result<(), String> {
    if is_single_event(record) {
        visit(parse_event_fields(record));
        return Ok(());
    }
    let name = EVENT_ARRAYS.into_iter().find(|name| record.has_array(name)).ok_or("`logEvents` must be an array")?;
    for element in record.iter_elements(name) {
        visit(parse_event(element));
    }
    Ok(())
}

/// A row of Logs Insights is an array of names and values.
fn parse_event(json: &str) -> Option<LogEvent<'_>> {
    if !json.starts_with('[') {
        return parse_event_fields(&RawObject::parse(json).ok()?);
    }
    let cells = iter_array(json).filter_map(|cell| RawObject::parse(cell).ok());
    let fields = cells.filter_map(|cell| Some((cell.get_text("field")?, cell.get_raw("value")?)));
    parse_event_fields(&fields.take(MAX_OBJECT_FIELDS).collect::<Vec<_>>().into())
}

fn parse_event_fields<'a>(event: &RawObject<'a>) -> Option<LogEvent<'a>> {
    let text = unquote_document(event.get_raw("message").or(event.get_raw("@message"))?);
    let name = if event.has_field("timestamp") { "timestamp" } else { "@timestamp" };
    Some(LogEvent { text, at: parse_timestamp_field(event, name, Some(&TimeZone::UTC)).unwrap_or_default() })
}

/// A line of CloudWatch's export to S3 is a time, a space and the event.
pub fn parse_exported_line(line: &str) -> Option<LogEvent<'_>> {
    let space_index = line.bytes().take(MAX_TIMESTAMP_BYTES + 1).position(|byte| byte == b' ')?;
    let (time, text) = line.split_at(space_index);
    let at = parse_timestamp(time, None).ok().filter(|_| time.contains('T') && text.starts_with(" {"))?;
    Some(LogEvent { text: text.trim_start().into(), at: Some(at) })
}
