//! Reads labels from JSON. A value of the wrong type is dropped with a warning, and the call is kept.

use std::{borrow::Cow, collections::BTreeMap};

use super::json::{RawObject, decode_text, iter_array, unquote_document};
use crate::domain::{Labels, Warnings, limits::MAX_OBJECT_FIELDS};

const TAG_TYPE_WARNING: &str = "a tag's value is an object or an array, and was dropped";

/// Reads the fields `app`, `user`, `conversation_id` and `tags`.
pub fn parse_labels(fields: &RawObject, warnings: &mut Warnings) -> Labels {
    Labels {
        app: parse_label(fields, "app", warnings).unwrap_or_default(),
        user: parse_label(fields, "user", warnings).unwrap_or_default(),
        conversation: parse_label(fields, "conversation_id", warnings).unwrap_or_default(),
        tags: parse_tags(fields, "tags", warnings),
        ..Labels::default()
    }
}

/// `None` when the field is absent or empty.
pub fn parse_label(fields: &RawObject, name: &str, warnings: &mut Warnings) -> Option<String> {
    let label = decode_text(fields.get_raw(name)?);
    if label.is_none() {
        warnings.push(format!("`{name}` is not a string, and was dropped"));
    }
    label.filter(|label| !label.is_empty()).map(Cow::into_owned)
}

/// The field `name` is an object, or an array of strings such as `team:care`.
pub fn parse_tags(fields: &RawObject, name: &str, warnings: &mut Warnings) -> BTreeMap<String, String> {
    let json = fields.get_raw(name).map(unquote_document).unwrap_or_default();
    if json.is_empty() {
        return BTreeMap::new();
    }
    let is_nested = |json: &str| json.starts_with(['{', '[']);
    if let Ok(tags) = RawObject::parse(&json) {
        if tags.iter_fields().any(|(_, value)| is_nested(value)) {
            warnings.push(TAG_TYPE_WARNING.into());
        }
        return tags.iter_text_fields().collect();
    }
    if !json.starts_with('[') {
        warnings.push(format!("`{name}` is not an object, such as {{\"team\": \"care\"}}, and was dropped"));
    } else if iter_array(&json).any(is_nested) {
        warnings.push(TAG_TYPE_WARNING.into());
    }
    iter_array(&json).take(MAX_OBJECT_FIELDS).filter_map(decode_text).map(|tag| parse_tag(&tag)).collect()
}

/// Splits `team:care` or `team=care` into name and value. A bare name has the value `true`.
fn parse_tag(text: &str) -> (String, String) {
    let (name, value) = text.split_once([':', '=']).unwrap_or((text, "true"));
    (name.into(), value.into())
}
