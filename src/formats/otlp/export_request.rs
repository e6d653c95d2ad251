//! The nesting of an OTLP export request: resources, then scopes, then spans or log records.

use std::rc::Rc;

use super::{claude_code_events, item::TelemetryItem, resource::Resource, spans};
use crate::{
    domain::limits::MAX_OBJECT_FIELDS,
    formats::{
        exchange::{ExchangeSink, Hints},
        json::RawObject,
    },
};

const SCALAR_VALUE_FIELDS: [&str; 4] = ["stringValue", "intValue", "doubleValue", "boolValue"];

pub fn matches_format(record: &RawObject) -> bool {
    ["resourceSpans", "resourceLogs", "resourceMetrics"].iter().any(|name| record.has_field(name))
}

pub fn parse_exchanges(record: &RawObject, hints: &Hints, sink: &mut ExchangeSink) {
    for resource in record.iter_objects("resourceSpans") {
        for span in iter_items(&resource, "scopeSpans", "spans") {
            spans::parse_span(span, hints, sink);
        }
    }
    for resource in record.iter_objects("resourceLogs") {
        for event in iter_items(&resource, "scopeLogs", "logRecords") {
            claude_code_events::parse_event(event, hints, sink);
        }
    }
}

fn iter_items<'a>(
    resource: &RawObject<'a>,
    scopes_field: &str,
    items_field: &str,
) -> impl Iterator<Item = TelemetryItem<'a>> {
    let shared_resource = Rc::new(Resource::from_attributes(&flatten_attributes(&resource.get_object("resource"))));
    resource.iter_objects(scopes_field).flat_map(move |scope| {
        let resource = shared_resource.clone();
        let scope_name: Rc<str> = scope.get_object("scope").get_text("name").unwrap_or_default().into();
        scope.iter_objects(items_field).map(move |fields| TelemetryItem {
            attributes: flatten_attributes(&fields),
            fields,
            resource: resource.clone(),
            scope_name: scope_name.clone(),
        })
    })
}

/// Converts the `attributes` array of `parent` to an object of its scalar values.
fn flatten_attributes<'a>(parent: &RawObject<'a>) -> RawObject<'a> {
    let fields = parent.iter_objects("attributes").filter_map(|attribute| {
        let value = attribute.get_object("value");
        let json = SCALAR_VALUE_FIELDS.iter().find_map(|name| value.get_raw(name))?;
        Some((attribute.get_text("key")?, json))
    });
    RawObject::from(fields.take(MAX_OBJECT_FIELDS).collect::<Vec<_>>())
}
