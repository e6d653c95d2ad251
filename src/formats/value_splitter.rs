//! Splits JSON text into its top-level values and the elements of its arrays, one at a time.

use bytes::Bytes;
use serde::de::IgnoredAny;

use super::json::{TextPosition, describe_error};

/// The bytes of one record, or the reason why they cannot be read.
pub struct Frame {
    /// The line on which the record starts. In an input of one line, the record's number, from 1.
    pub line: u64,
    pub bytes: Result<Bytes, String>,
}

/// After an invalid value, it resumes at the next object with the same indentation.
#[derive(Default)]
pub struct ValueSplitter {
    text: Bytes,
    offset: usize,
    /// The line of `offset`.
    line: u64,
    is_single_line: bool,
    array_depth: i64,
    value_count: u64,
}

impl ValueSplitter {
    pub fn new(text: Bytes, first_line: u64) -> ValueSplitter {
        let is_single_line = first_line == 1 && !text.trim_ascii().contains(&b'\n');
        ValueSplitter { text, line: first_line, is_single_line, ..ValueSplitter::default() }
    }

    fn skip_separators(&mut self) {
        while let Some(byte) = self.text.get(self.offset) {
            match byte {
                b'[' => self.array_depth += 1,
                b']' => self.array_depth -= 1,
                b'\n' => self.line += 1,
                b',' => {}
                _ if byte.is_ascii_whitespace() => {}
                _ => return,
            }
            self.offset += 1;
        }
    }

    fn read_value(&mut self) -> Result<Bytes, String> {
        let start = self.offset;
        let mut values = serde_json::Deserializer::from_slice(&self.text[start..]).into_iter::<IgnoredAny>();
        if let Some(Err(error)) = values.next() {
            return Err(self.skip_invalid_value(&error));
        }
        let end = start + values.byte_offset();
        self.advance_to(end);
        Ok(self.text.slice(start..end))
    }

    /// Returns the description of the error.
    fn skip_invalid_value(&mut self, error: &serde_json::Error) -> String {
        let column_offset = self.offset - find_line_start(&self.text, self.offset);
        let description = describe_error(error, TextPosition { line: self.line, column_offset });
        if let Some(next_offset) = find_next_sibling(&self.text, self.offset, error.line()) {
            self.advance_to(next_offset);
            return description;
        }
        let unread_count = self.text.len() - self.offset;
        self.offset = self.text.len();
        self.array_depth = 0;
        if error.is_eof() {
            return description;
        }
        format!("{description}; the {unread_count} bytes from the start of this record were not read")
    }

    fn advance_to(&mut self, offset: usize) {
        if !self.is_single_line {
            self.line += memchr::memchr_iter(b'\n', &self.text[self.offset..offset]).count() as u64;
        }
        self.offset = offset;
    }
}

impl Iterator for ValueSplitter {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        self.skip_separators();
        self.value_count += 1;
        let line = if self.is_single_line { self.value_count } else { self.line };
        if self.offset < self.text.len() {
            return Some(Frame { line, bytes: self.read_value() });
        }
        if self.array_depth > 0 {
            self.array_depth = 0;
            return Some(Frame { line, bytes: Err("unexpected end of input: the array has no closing `]`".into()) });
        }
        None
    }
}

fn find_line_start(text: &[u8], offset: usize) -> usize {
    memchr::memrchr(b'\n', &text[..offset]).map_or(0, |line_break| line_break + 1)
}

/// Finds the next object that is indented like the invalid value at `start`.
/// `error_line` is the line of the error within that value, from 1.
fn find_next_sibling(text: &[u8], start: usize, error_line: usize) -> Option<usize> {
    let indentation = text[find_line_start(text, start)..start].iter().take_while(|byte| byte.is_ascii_whitespace());
    let pattern: Vec<u8> = b"\n".iter().chain(indentation).chain(b"{").copied().collect();
    // The search includes the line break before the error, because the next object can be what caused the error.
    let search_start = start + memchr::memchr_iter(b'\n', &text[start..]).nth(error_line.saturating_sub(2))?;
    Some(search_start + memchr::memmem::find(&text[search_start..], &pattern)?)
}
