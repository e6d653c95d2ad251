//! The index that Claude Code writes under `OTEL_LOG_RAW_API_BODIES=file:DIR`.
//! Each line names a request file and a response file, which the caller loads.

use serde_json::json;

use crate::{
    domain::CLAUDE_CODE_APP,
    formats::json::{RawObject, trim_bom},
};

pub fn is_index_line(line: &str) -> bool {
    line.contains("\"response_file\"")
}

/// Converts an index line to a line in the exchange format. `None` when it is not a JSON object.
/// `load_body` receives file names without their directories.
pub fn build_exchange_line(index_line: &str, load_body: impl Fn(&str) -> Option<String>) -> Option<String> {
    let entry = RawObject::parse(trim_bom(index_line)).ok()?;
    let load_field = |name| load_body(entry.get_string(name)?.rsplit(['/', '\\']).next()?);
    let exchange = json!({
        "timestamp": entry.get_string("timestamp"),
        "app": CLAUDE_CODE_APP,
        "conversation_id": entry.get_string("session_id"),
        "request_id": entry.get_string("request_id"),
        "request": load_field("request_file"),
        "response": load_field("response_file"),
    });
    Some(exchange.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn loads_bodies_by_file_name_only() {
        let entry = json!({"session_id": "s1", "request_file": "../a.json", "response_file": "C:\\logs\\b.json"});
        let line = build_exchange_line(&entry.to_string(), |name| Some(format!("body of {name}"))).unwrap();
        let exchange: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(exchange["conversation_id"], "s1");
        assert_eq!(exchange["request"], "body of a.json");
        assert_eq!(exchange["response"], "body of b.json");
    }

    #[test]
    fn does_not_convert_an_invalid_line() {
        assert_eq!(build_exchange_line("{\"response_file\":", |_| None), None);
    }
}
