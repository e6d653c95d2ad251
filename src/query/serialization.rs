//! The JSON representations that query results share.

use std::fmt;

use serde::{Serialize, Serializer};
use utoipa::ToSchema;

use crate::domain::{BillableItem, Micros, time};

#[derive(Clone, Copy, Debug, PartialEq, ToSchema)]
#[schema(value_type = String, description = "A UTC time in RFC 3339", example = "2026-12-01T10:00:00Z")]
pub struct UtcTime(pub Micros);

impl fmt::Display for UtcTime {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        time::to_timestamp(self.0).fmt(formatter)
    }
}

impl Serialize for UtcTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The domain represents an absent label as an empty string, and the API as null.
pub(super) fn to_optional_label(label: &str) -> Option<String> {
    (!label.is_empty()).then(|| label.to_owned())
}

/// Serializes a domain enum by its public name, which can differ from its stored variant name.
pub(super) fn serialize_name<T, S>(value: &T, serializer: S) -> Result<S::Ok, S::Error>
where
    T: Copy + Into<&'static str>,
    S: Serializer,
{
    serializer.serialize_str((*value).into())
}

pub(super) fn serialize_optional_name<T, S>(value: &Option<T>, serializer: S) -> Result<S::Ok, S::Error>
where
    T: Copy + Into<&'static str>,
    S: Serializer,
{
    value.map(Into::into).serialize(serializer)
}

pub(super) fn serialize_item<S: Serializer>(item: &BillableItem, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(item.as_str())
}
