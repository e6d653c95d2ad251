use std::rc::Rc;

use super::resource::Resource;
use crate::formats::json::RawObject;

/// A span or a log record.
pub struct TelemetryItem<'a> {
    pub fields: RawObject<'a>,
    pub attributes: RawObject<'a>,
    pub resource: Rc<Resource>,
    /// The name of the instrumentation.
    pub scope_name: Rc<str>,
}

impl TelemetryItem<'_> {
    /// Whether an attribute has used tokens, under any convention's name.
    pub fn has_token_counts(&self) -> bool {
        let is_count = |name: &str| {
            name.ends_with("input_tokens")
                || name.contains("token_count.")
                || (name.contains("usage.") && (name.ends_with("tokens") || name.ends_with("Tokens")))
        };
        self.attributes.iter_fields().any(|(name, _)| is_count(name))
    }

    /// The first of these attributes that is set.
    pub fn find_string(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.attributes.get_string(name))
    }
}
