//! Makes logged ids and codes safe to store and show.

use crate::domain::{Warnings, sanitize_label};

const MAX_CODE_CHARS: usize = 64;

/// Sanitizes an id or a model name. An empty one becomes `None`.
pub fn sanitize_id(id: Option<String>, warnings: &mut Warnings) -> Option<String> {
    let id = sanitize_label("an id or model name", id?, warnings);
    if id.is_empty() { None } else { Some(id) }
}

/// Sanitizes a value of one of the API's open enums, such as an error type.
pub fn sanitize_code(code: &str) -> String {
    code.chars()
        .filter(|character| character.is_ascii_alphanumeric() || *character == '_')
        .take(MAX_CODE_CHARS)
        .collect()
}
