//! Splits records and requests into raw values. Requests are most of a log's bytes, and each mostly repeats
//! the previous one, so a value that was seen before is recognized by its hash instead of being scanned.

use std::borrow::Cow;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::request::{Record, Request, RequestBody};
use crate::{
    domain::{
        Digest,
        limits::{MAX_BLOCKS, MAX_OBJECT_FIELDS},
    },
    formats::json::{RawObject, decode_text},
};

/// The length of the prefix that is the cache key. It is longer than the JSON that all messages start with.
const PREFIX_BYTES: usize = 160;
const MAX_CACHED_VALUES: usize = 50_000;

#[derive(Clone, Default)]
pub struct Splitter {
    /// Valid JSON values, by the digest of their prefix.
    cache: HashMap<Digest, CachedValue>,
}

#[derive(Clone, Copy)]
struct CachedValue {
    length: usize,
    digest: Digest,
}

impl Splitter {
    pub fn split_record<'a>(&mut self, json: &'a str) -> serde_json::Result<Record<'a>> {
        let mut scanner = Scanner { remaining: json };
        let mut fields = Vec::with_capacity(12);
        let mut request = None;
        let scanned = scanner.scan_object(|name, scanner| {
            if name.eq_ignore_ascii_case("request") && scanner.is_at('{') {
                request = Some(RequestBody::Split(self.scan_request(scanner)?));
            } else {
                push_bounded(&mut fields, (name, scanner.scan_value()?), MAX_OBJECT_FIELDS);
            }
            Some(())
        });
        let is_valid = scanned.is_some() && scanner.remaining.trim_ascii().is_empty();
        // Invalid input is parsed again for serde_json's error message.
        let fields = if is_valid { RawObject::from(fields) } else { RawObject::parse(json)? };
        let request = request.or_else(|| fields.get_raw("request").map(RequestBody::from_raw));
        Ok(Record { fields, request })
    }

    /// Returns an empty request for invalid JSON, so that the call is still billed.
    pub fn split_request<'a>(&mut self, json: &'a str) -> Request<'a> {
        self.scan_request(&mut Scanner { remaining: json }).unwrap_or_default()
    }

    fn scan_request<'a>(&mut self, scanner: &mut Scanner<'a>) -> Option<Request<'a>> {
        let mut fields = Vec::with_capacity(12);
        let mut messages = None;
        scanner.scan_object(|name, scanner| {
            if name.eq_ignore_ascii_case("messages") && scanner.is_at('[') {
                messages = Some(self.scan_messages(scanner)?);
            } else {
                push_bounded(&mut fields, (name, self.scan_cached_value(scanner)?), MAX_OBJECT_FIELDS);
            }
            Some(())
        })?;
        Some(Request { fields: fields.into(), messages })
    }

    fn scan_messages<'a>(&mut self, scanner: &mut Scanner<'a>) -> Option<Vec<&'a str>> {
        let mut messages = Vec::new();
        scanner.scan_list('[', ']', |scanner| {
            // The extra message shows that the request exceeds the limit.
            push_bounded(&mut messages, self.scan_cached_value(scanner)?, MAX_BLOCKS + 1);
            Some(())
        })?;
        Some(messages)
    }

    fn scan_cached_value<'a>(&mut self, scanner: &mut Scanner<'a>) -> Option<&'a str> {
        // A number has no closing delimiter, so it can continue past the end of a cached one.
        let is_delimited = scanner.is_at('{') || scanner.is_at('[') || scanner.is_at('"');
        if !is_delimited || scanner.remaining.len() < PREFIX_BYTES {
            return scanner.scan_value();
        }
        let key = Digest::from_bytes(&scanner.remaining.as_bytes()[..PREFIX_BYTES]);
        if let Some(cached) = self.cache.get(&key)
            && scanner.remaining.get(..cached.length).is_some_and(|value| Digest::from_bytes(value) == cached.digest)
        {
            return Some(scanner.take_bytes(cached.length));
        }
        let value = scanner.scan_value()?;
        if self.cache.len() == MAX_CACHED_VALUES {
            self.cache.clear();
        }
        if value.len() >= PREFIX_BYTES {
            self.cache.insert(key, CachedValue { length: value.len(), digest: Digest::from_bytes(value) });
        }
        Some(value)
    }
}

fn push_bounded<T>(items: &mut Vec<T>, item: T, max_count: usize) {
    if items.len() < max_count {
        items.push(item);
    }
}

/// A cursor over JSON text. Its methods return `None` on a syntax error.
struct Scanner<'a> {
    remaining: &'a str,
}

impl<'a> Scanner<'a> {
    /// Skips whitespace, then tests the next character.
    fn is_at(&mut self, token: char) -> bool {
        self.remaining = self.remaining.trim_ascii_start();
        self.remaining.starts_with(token)
    }

    fn take_bytes(&mut self, length: usize) -> &'a str {
        let (taken, remaining) = self.remaining.split_at(length);
        self.remaining = remaining;
        taken
    }

    fn consume_token(&mut self, token: char) -> Option<()> {
        self.remaining = self.remaining.trim_ascii_start().strip_prefix(token)?;
        Some(())
    }

    fn scan_value(&mut self) -> Option<&'a str> {
        self.remaining = self.remaining.trim_ascii_start();
        let value = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(self.remaining)).ok()?;
        Some(self.take_bytes(value.get().len()))
    }

    /// Scans comma-separated items between `open` and `close`.
    fn scan_list(&mut self, open: char, close: char, mut scan_item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.consume_token(open)?;
        let mut has_more = !self.is_at(close);
        while has_more {
            scan_item(self)?;
            has_more = self.consume_token(',').is_some();
        }
        self.consume_token(close)
    }

    /// `scan_field` receives the name of each field and must consume its value.
    fn scan_object(&mut self, mut scan_field: impl FnMut(Cow<'a, str>, &mut Self) -> Option<()>) -> Option<()> {
        self.scan_list('{', '}', |scanner| {
            let name = decode_text(scanner.scan_value().filter(|name| name.starts_with('"'))?)?;
            scanner.consume_token(':')?;
            scan_field(name, scanner)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Inserts, replaces or deletes at most one character.
    fn mutate_text(text: &str, rng: &mut fastrand::Rng) -> String {
        let mut characters: Vec<char> = text.chars().collect();
        let start = rng.usize(..characters.len());
        let end = start + rng.usize(..2);
        let replacement = if rng.bool() { rng.choice(*b"{}[]\",:1 x").map(char::from) } else { None };
        characters.splice(start..end, replacement);
        characters.into_iter().collect()
    }

    #[test]
    fn agrees_with_serde_json_on_mutated_records_with_a_warm_cache() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut splitter = Splitter::default();
        let message = json!({"role": "user", "content": "é \"long\" ".repeat(30)});
        let record = json!({"request": {"n": 10, "messages": [message, 1, message], "tools": []}, "response": {}});
        for original in [format!("{record}"), format!("{record:#}")].iter().cycle().take(4000) {
            let text = mutate_text(original, &mut rng);
            let actual = splitter.split_record(&text);
            let expected = serde_json::from_str::<Value>(&text);
            assert_eq!(actual.is_ok(), expected.is_ok(), "{text}");
            if let Ok(Record { request: Some(RequestBody::Split(request)), .. }) = actual {
                let decode_messages =
                    |raw: Vec<&str>| raw.iter().map(|json| serde_json::from_str::<Value>(json).unwrap()).collect();
                let messages = request.messages.map_or(Value::Null, decode_messages);
                assert_eq!(messages, expected.unwrap()["request"]["messages"]);
            }
        }
    }
}
