//! Measures a content block from its raw JSON, without decoding its strings.
//! The result equals the `Block::size` that the fingerprinter computes from the decoded block.

use crate::formats::json::{RawObject, iter_array};

/// The size of an image, as the bytes of text that have a similar token count.
pub const IMAGE_SIZE: u64 = 5000;
/// Encoded data, such as a signature, counts one unit of size for this many bytes.
pub const ENCODED_BYTES_PER_UNIT: u64 = 4;
/// The punctuation of each value in a schema or a tool input.
pub const JSON_VALUE_OVERHEAD: u64 = 3;
/// Each level scans its JSON again, so deeper values are measured as plain JSON in one pass.
const MAX_BLOCK_DEPTH: usize = 8;

pub fn measure_block(block: &RawObject) -> u64 {
    BlockMeter::default().measure_object(block, 0)
}

#[derive(Default)]
struct BlockMeter {
    has_image: bool,
}

impl BlockMeter {
    fn measure_object(&mut self, object: &RawObject, depth: usize) -> u64 {
        let object_type = object.get_text("type").unwrap_or_default();
        self.has_image |= object_type == "image" || object.has_field("image");
        let is_remote_source = object_type == "url" || object_type == "file";
        let mut size = if is_remote_source { IMAGE_SIZE } else { 0 };
        for (name, json) in object.iter_fields() {
            size += match name {
                _ if json == "null" => 0,
                "type" if object_type == "text" => 0,
                "cache_control" => 0,
                "input" | "input_schema" | "inputSchema" => measure_json(json),
                _ if json.starts_with('"') => self.measure_string_field(name, json),
                _ if json.starts_with('[') && depth < MAX_BLOCK_DEPTH => {
                    iter_array(json).map(|item| self.measure_value(item, depth)).sum()
                }
                _ => self.measure_value(json, depth),
            };
        }
        size
    }

    fn measure_string_field(&self, name: &str, json: &str) -> u64 {
        match name {
            "data" | "bytes" if self.has_image => IMAGE_SIZE,
            "data" | "bytes" | "signature" | "encrypted_content" => measure_string(json) / ENCODED_BYTES_PER_UNIT,
            _ => measure_string(json),
        }
    }

    fn measure_value(&mut self, json: &str, depth: usize) -> u64 {
        if json.starts_with('"') {
            measure_string(json)
        } else if json.starts_with('{')
            && depth < MAX_BLOCK_DEPTH
            && let Ok(object) = RawObject::parse(json)
        {
            self.measure_object(&object, depth + 1)
        } else {
            measure_json(json)
        }
    }
}

/// Measures a tool input: its keys and scalars, and an overhead for each value. `json` can be truncated.
pub fn measure_json(json: &str) -> u64 {
    let mut remaining = json.as_bytes();
    let mut size = 0;
    while let Some((&byte, rest)) = remaining.split_first() {
        remaining = rest;
        match byte {
            b'{' | b'[' => size += JSON_VALUE_OVERHEAD,
            b'}' | b']' | b',' | b':' => {}
            _ if byte.is_ascii_whitespace() => {}
            b'"' => {
                size += consume_string(&mut remaining);
                let is_key = remaining.trim_ascii_start().starts_with(b":");
                if !is_key {
                    size += JSON_VALUE_OVERHEAD;
                }
            }
            _ => {
                let is_literal_byte = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
                let rest_length = remaining.iter().take_while(is_literal_byte).count();
                size += JSON_VALUE_OVERHEAD + 1 + rest_length as u64;
                remaining = &remaining[rest_length..];
            }
        }
    }
    size
}

/// The decoded length of a JSON string, in UTF-8 bytes.
pub fn measure_string(json: &str) -> u64 {
    consume_string(&mut json.trim_prefix('"').as_bytes())
}

/// Advances past the closing quote of a string, and returns the decoded length.
fn consume_string(remaining: &mut &[u8]) -> u64 {
    const UNICODE_ESCAPE_BYTES: usize = r"\u0000".len();
    let mut length = 0;
    while let Some(index) = memchr::memchr2(b'"', b'\\', remaining) {
        length += index as u64;
        let (consumed, decoded_length) = match &remaining[index..] {
            [b'"', rest @ ..] => {
                *remaining = rest;
                return length;
            }
            [_, b'u', digits @ ..] => (UNICODE_ESCAPE_BYTES, measure_unicode_escape(digits)),
            _ => (2, 1),
        };
        length += decoded_length;
        *remaining = remaining.get(index + consumed..).unwrap_or_default();
    }
    length + std::mem::take(remaining).len() as u64
}

fn measure_unicode_escape(digits: &[u8]) -> u64 {
    /// A surrogate pair encodes four bytes of UTF-8.
    const SURROGATE_BYTES: u64 = 2;
    let code_unit = digits.get(..4).and_then(|digits| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
    code_unit.and_then(char::from_u32).map_or(SURROGATE_BYTES, |character| character.len_utf8() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn string_size_is_the_decoded_length() {
        for json in [r#""""#, r#""a\"b\\""#, r#""line\n\u0041\u00e9\u73fe\ud83d\ude00 é""#] {
            assert_eq!(measure_string(json), serde_json::from_str::<String>(json).unwrap().len() as u64, "{json}");
        }
    }

    #[test]
    fn measures_every_prefix_of_a_tool_input() {
        let json = r#"{"path": "a\u00e9\n", "lines": [10, true]}"#;
        let text_bytes = ["path", "aé\n", "lines", "10", "true"].concat().len() as u64;
        let full_size = text_bytes + 5 * JSON_VALUE_OVERHEAD;
        assert_eq!(measure_json(json), full_size);
        assert!((1..json.len()).all(|end| (1..=full_size).contains(&measure_json(&json[..end]))));
    }

    #[test]
    fn deep_nesting_does_not_overflow_the_stack() {
        let depth = 100_000;
        let json = format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
        assert!(measure_block(&RawObject::parse(&json).unwrap()) > depth as u64);
    }
}
