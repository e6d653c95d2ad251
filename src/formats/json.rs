//! Lazy JSON parsing: an object is split into raw fields, and only the fields in use are decoded.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::{Value, error::Category, value::RawValue};

use crate::domain::limits::{MAX_DECODED_VALUES, MAX_OBJECT_FIELDS, MAX_TOKEN_COUNT};

const MAX_QUOTED_BYTES: usize = 40;

/// A JSON object whose values are not decoded. Field names match in any letter case, and the last duplicate wins.
/// It has at most `MAX_OBJECT_FIELDS` fields.
#[derive(Debug, Default)]
pub struct RawObject<'a> {
    fields: Vec<(Cow<'a, str>, &'a str)>,
}

impl<'a> RawObject<'a> {
    pub fn parse(json: &'a str) -> serde_json::Result<RawObject<'a>> {
        serde_json::from_str(json)
    }

    fn find_field(&self, name: &str) -> Option<&'a str> {
        self.fields.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, json)| *json)
    }

    /// Whether the field is present, even as null.
    pub fn has_field(&self, name: &str) -> bool {
        self.find_field(name).is_some()
    }

    /// Whether the field's text equals `expected`, in any letter case.
    pub fn has_value(&self, name: &str, expected: &str) -> bool {
        self.get_text(name).is_some_and(|text| text.eq_ignore_ascii_case(expected))
    }

    /// The JSON of a field. `None` when it is absent or null.
    pub fn get_raw(&self, name: &str) -> Option<&'a str> {
        self.find_field(name).filter(|json| *json != "null")
    }

    /// See [`decode_text`].
    pub fn get_text(&self, name: &str) -> Option<Cow<'a, str>> {
        decode_text(self.get_raw(name)?)
    }

    /// As `get_text`, but `None` for an empty string.
    pub fn get_string(&self, name: &str) -> Option<String> {
        self.get_text(name).filter(|text| !text.is_empty()).map(Cow::into_owned)
    }

    /// An empty object when the field is absent or not an object.
    pub fn get_object(&self, name: &str) -> RawObject<'a> {
        let json = self.get_raw(name).filter(|json| json.starts_with('{'));
        json.and_then(|json| RawObject::parse(json).ok()).unwrap_or_default()
    }

    pub fn get_number(&self, name: &str) -> Option<f64> {
        self.get_text(name)?.trim().parse().ok().filter(|number: &f64| number.is_finite())
    }

    /// A token count. Also accepts `"12"` and `12.0`, which spreadsheets and loggers write.
    pub fn get_count(&self, name: &str) -> Result<Option<u64>, String> {
        let Some(json) = self.get_raw(name) else { return Ok(None) };
        let count = json.parse().ok().or_else(|| {
            let number = self.get_number(name)?;
            (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
        });
        match count {
            Some(count) if count <= MAX_TOKEN_COUNT => Ok(Some(count)),
            _ => {
                let value = describe_value(json);
                Err(format!("`{name}` is {value}, but must be an integer from 0 to {MAX_TOKEN_COUNT}"))
            }
        }
    }

    /// The objects in an array field. Other elements are skipped.
    pub fn iter_objects(&self, name: &str) -> impl Iterator<Item = RawObject<'a>> + use<'a> {
        self.iter_elements(name).filter(|json| json.starts_with('{')).filter_map(|json| RawObject::parse(json).ok())
    }

    /// The JSON of each element of an array field.
    pub fn iter_elements(&self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        iter_array(self.get_raw(name).unwrap_or_default())
    }

    pub fn has_array(&self, name: &str) -> bool {
        self.get_raw(name).is_some_and(|json| json.starts_with('['))
    }

    /// The name and JSON of each field.
    pub fn iter_fields(&self) -> impl Iterator<Item = (&str, &'a str)> {
        self.fields.iter().map(|(name, json)| (name.as_ref(), *json))
    }

    /// The name and text of each field that is a string, number or boolean.
    pub fn iter_text_fields(&self) -> impl Iterator<Item = (String, String)> {
        self.iter_fields().filter_map(|(name, json)| Some((name.into(), decode_text(json)?.into_owned())))
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }
}

impl<'a> From<Vec<(Cow<'a, str>, &'a str)>> for RawObject<'a> {
    fn from(fields: Vec<(Cow<'a, str>, &'a str)>) -> Self {
        RawObject { fields }
    }
}

/// The content of a string, or a number or boolean as written. `None` for other values.
pub fn decode_text(json: &str) -> Option<Cow<'_, str>> {
    match json.as_bytes().first()? {
        b'"' if !json.contains('\\') => json.get(1..json.len() - 1).map(Cow::Borrowed),
        b'"' => serde_json::from_str::<LossyString>(json).ok().map(|text| Cow::Owned(text.0)),
        b'{' | b'[' | b'n' => None,
        _ => Some(Cow::Borrowed(json)),
    }
}

/// The content of a string, or else `json` itself. Loggers embed a document in either form.
pub fn unquote_document(json: &str) -> Cow<'_, str> {
    decode_text(json).unwrap_or(Cow::Borrowed(json))
}

/// The JSON of each element of an array, up to the first invalid one. Any other value has no elements.
/// It allocates nothing for each element, as an array can have many millions.
pub fn iter_array(json: &str) -> impl Iterator<Item = &str> {
    let mut remaining = json.trim_ascii_start().strip_prefix('[');
    std::iter::from_fn(move || {
        let text = remaining.take()?.trim_ascii_start();
        if text.starts_with(']') {
            return None;
        }
        let element = parse_leading_value(text)?;
        remaining = text[element.len()..].trim_ascii_start().strip_prefix(',');
        Some(element)
    })
}

/// The JSON of the value at the start of `text`.
pub fn parse_leading_value(text: &str) -> Option<&str> {
    <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(text)).ok().map(RawValue::get)
}

/// `None` for JSON that is invalid, is nested too deeply, or has more than `MAX_DECODED_VALUES` values.
pub fn decode_value(json: &str) -> Option<Value> {
    if json.len() > MAX_DECODED_VALUES && count_values(json) > MAX_DECODED_VALUES {
        return None;
    }
    serde_json::from_str(json).ok()
}

/// An upper bound for the number of nested values. Each follows a bracket, a brace or a comma outside a string.
fn count_values(json: &str) -> usize {
    let mut count = 0;
    let mut is_in_string = false;
    let mut is_escaped = false;
    for byte in json.bytes() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_in_string = !is_in_string,
            b'[' | b'{' | b',' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}

/// For an error message. Only a value that resembles a number or a date is quoted, as others can be prompt text.
pub fn describe_value(text: &str) -> String {
    let digit_count = text.bytes().filter(u8::is_ascii_digit).count();
    let letter_count = text.chars().filter(|character| character.is_alphabetic()).count();
    if text.len() <= MAX_QUOTED_BYTES && digit_count >= letter_count {
        return format!("`{text}`");
    }
    let description = match text {
        "true" | "false" => "a boolean",
        _ if text.starts_with('{') => "an object",
        _ if text.starts_with('[') => "an array",
        _ if letter_count == 0 => "a long number",
        _ => "text",
    };
    description.into()
}

pub fn trim_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// Where a JSON value starts in its input.
#[derive(Clone, Copy)]
pub struct TextPosition {
    /// Starts at 1.
    pub line: u64,
    /// The bytes before the value on that line.
    pub column_offset: usize,
}

impl TextPosition {
    pub fn from_line(line: u64) -> TextPosition {
        TextPosition { line, column_offset: 0 }
    }
}

/// Describes an error in the value at `start`, with a position that is relative to the whole input.
pub fn describe_error(error: &serde_json::Error, start: TextPosition) -> String {
    let line_offset = error.line().saturating_sub(1) as u64;
    let line = start.line + line_offset;
    let column = error.column() + if line_offset == 0 { start.column_offset } else { 0 };
    match error.classify() {
        Category::Eof => format!("unexpected end of JSON input at line {line}, column {column}"),
        Category::Data => "a record must be a JSON object".into(),
        Category::Syntax | Category::Io => {
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
            format!("invalid JSON at line {line}, column {column}: {cause}")
        }
    }
}

/// A string that can contain an unpaired surrogate, as text truncated by JavaScript does.
struct LossyString(String);

impl<'de> Deserialize<'de> for LossyString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct StringVisitor;
        impl Visitor<'_> for StringVisitor {
            type Value = LossyString;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
                Ok(LossyString(String::from_utf8_lossy(bytes).into_owned()))
            }
        }
        deserializer.deserialize_bytes(StringVisitor)
    }
}

/// Borrowed unless it has escapes.
#[derive(Deserialize)]
struct FieldName<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for RawObject<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ObjectVisitor;
        impl<'de> Visitor<'de> for ObjectVisitor {
            type Value = RawObject<'de>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut fields = Vec::with_capacity(8);
                while let Some((FieldName(name), value)) = map.next_entry::<_, &RawValue>()? {
                    if fields.len() < MAX_OBJECT_FIELDS {
                        fields.push((name, value.get()));
                    }
                }
                Ok(RawObject { fields })
            }
        }
        deserializer.deserialize_map(ObjectVisitor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_position_is_relative_to_the_input() {
        let describe =
            |json| describe_error(&RawObject::parse(json).unwrap_err(), TextPosition { line: 4, column_offset: 2 });
        assert_eq!(describe(r#"{"a": 1"#), "unexpected end of JSON input at line 4, column 9");
        assert_eq!(describe("{\n\"a\": x}"), "invalid JSON at line 5, column 6: expected value");
    }
}
