//! Splits a byte stream into records: JSON Lines, or JSON documents and the elements of their arrays.

use std::io::{self, BufRead, BufReader, Read};

use bytes::{Buf, Bytes};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::IgnoredAny;

pub use super::value_splitter::Frame;
use super::value_splitter::ValueSplitter;
use crate::domain::limits::MIB;

/// Small enough to stay in a core's cache from reading to hashing.
const CHUNK_BYTES: usize = 384 * 1024;
/// A chunk with room to complete its last line without a reallocation.
const CHUNK_CAPACITY: usize = CHUNK_BYTES + CHUNK_BYTES / 3;
const MAX_CHUNK_RECORDS: usize = 1000;
const MIN_READ_BUFFER_BYTES: usize = 1024;
const MAX_READ_BUFFER_BYTES: usize = 32 * 1024;
/// JSON Lines can start with invalid lines, so detection examines this many.
const DETECTION_LINES: usize = 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

pub type Input = Box<dyn Read + Send>;

/// Decompresses gzip or zstd, detected by the magic number. Any other input is passed through.
pub fn decompress_input(input: impl Read + Send + 'static) -> io::Result<Input> {
    let mut input = BufReader::new(input);
    let prefix = input.fill_buf()?;
    if prefix.starts_with(&GZIP_MAGIC) {
        Ok(Box::new(flate2::bufread::MultiGzDecoder::new(input)))
    } else if prefix.starts_with(&ZSTD_MAGIC) {
        Ok(Box::new(zstd::Decoder::with_buffer(input)?))
    } else {
        Ok(Box::new(input))
    }
}

pub fn is_compressed(prefix: &[u8]) -> bool {
    prefix.starts_with(&GZIP_MAGIC) || prefix.starts_with(&ZSTD_MAGIC)
}

pub fn is_event_stream(text: &[u8]) -> bool {
    text.starts_with(b"event:") || text.starts_with(b"data:")
}

pub struct Framer {
    input: BufReader<Input>,
    size_hint: usize,
    max_record_bytes: usize,
    /// The frame that `read_chunk` returns first. It is read ahead to detect the end of the input.
    next_frame: Option<Frame>,
    /// The rest of the current document, or of the current line if that has several records.
    pending_values: Option<ValueSplitter>,
    /// The lines that are read but not yet split.
    pending_lines: Bytes,
    /// Returned after all frames.
    pending_error: Option<io::Error>,
    /// The number of lines before `pending_lines`.
    line_count: u64,
    is_json_lines: bool,
    is_at_eof: bool,
}

impl Framer {
    /// `size_hint` is the expected size of the input in bytes.
    pub fn new(input: Input, size_hint: usize, max_record_bytes: usize) -> Framer {
        let utf8: Input = Box::new(DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(input));
        Framer {
            input: BufReader::with_capacity(size_hint.clamp(MIN_READ_BUFFER_BYTES, MAX_READ_BUFFER_BYTES), utf8),
            size_hint,
            max_record_bytes,
            next_frame: None,
            pending_values: None,
            pending_lines: Bytes::new(),
            pending_error: None,
            line_count: 0,
            is_json_lines: false,
            is_at_eof: false,
        }
    }

    /// For an input that resumes a file after `line_count` lines.
    pub fn with_line_offset(self, line_count: u64) -> Framer {
        Framer { line_count, is_json_lines: line_count > 0, ..self }
    }

    /// Returns the next frames, or none at the end. Frames that precede an I/O error are returned before it.
    pub fn read_chunk(&mut self) -> io::Result<Vec<Frame>> {
        while self.next_frame.is_none() && !self.is_at_eof {
            self.next_frame = self.read_input().or_else(|| self.split_next_frame());
        }
        if self.next_frame.is_none()
            && let Some(error) = self.pending_error.take()
        {
            return Err(error);
        }
        let mut frames = Vec::new();
        let mut byte_count = 0;
        while frames.len() < MAX_CHUNK_RECORDS
            && byte_count <= CHUNK_BYTES
            && let Some(frame) = self.next_frame.take()
        {
            byte_count += frame.bytes.as_ref().map_or(0, Bytes::len);
            frames.push(frame);
            self.next_frame = self.split_next_frame();
        }
        Ok(frames)
    }

    /// The number of lines read. `None` for a JSON document, which cannot be resumed.
    pub fn get_resumable_line_count(&self) -> Option<u64> {
        self.is_json_lines.then_some(self.line_count)
    }

    /// Whether the input is expected to fit in one chunk.
    pub fn is_small(&self) -> bool {
        self.size_hint < CHUNK_BYTES
    }

    pub fn is_done(&self) -> bool {
        self.is_at_eof && self.next_frame.is_none() && self.pending_error.is_none()
    }

    /// Reads the next lines or the whole document. Returns a frame if the input is one frame without splitting.
    fn read_input(&mut self) -> Option<Frame> {
        // The extra byte lets the read detect the end of input without a reallocation.
        let mut buffer = Vec::with_capacity(self.size_hint.saturating_add(1).min(CHUNK_CAPACITY));
        self.pending_error = self.fill_buffer(&mut buffer).err();
        self.is_at_eof = buffer.len() < CHUNK_BYTES || !self.is_json_lines || self.pending_error.is_some();
        let buffer = Bytes::from(buffer);
        let first_line = self.line_count + 1;
        if self.is_json_lines {
            self.pending_lines = buffer;
        } else if buffer.len() > self.max_record_bytes {
            return Some(self.reject_oversized_record(first_line));
        } else if is_event_stream(buffer.trim_ascii_start()) {
            return Some(Frame { line: first_line, bytes: Ok(buffer) });
        } else {
            self.pending_values = Some(ValueSplitter::new(buffer, first_line));
        }
        None
    }

    /// Reads a chunk up to the end of a line, or a whole document.
    fn fill_buffer(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let read_limit = self.max_record_bytes as u64 + 1;
        (&mut self.input).take(CHUNK_BYTES as u64).read_to_end(buffer)?;
        let remainder_bytes = (&mut self.input).take(read_limit).read_until(b'\n', buffer)?;
        if remainder_bytes as u64 == read_limit && !buffer.ends_with(b"\n") {
            self.input.skip_until(b'\n')?;
            buffer.push(b'\n');
        }
        self.is_json_lines = self.is_json_lines || detect_json_lines(buffer);
        if !self.is_json_lines {
            (&mut self.input).take(read_limit).read_to_end(buffer)?;
        }
        Ok(())
    }

    /// Splits lazily, because a line or a document can have many millions of records.
    fn split_next_frame(&mut self) -> Option<Frame> {
        loop {
            if let Some(frame) = self.pending_values.as_mut().and_then(ValueSplitter::next) {
                return Some(frame);
            }
            self.pending_values = None;
            if self.pending_lines.is_empty() {
                // An empty slice would keep the whole buffer allocated.
                self.pending_lines = Bytes::new();
                return None;
            }
            if let Some(frame) = self.split_next_line() {
                return Some(frame);
            }
        }
    }

    /// `None` for a blank line, and for one that goes to `pending_values`.
    fn split_next_line(&mut self) -> Option<Frame> {
        let line_break = memchr::memchr(b'\n', &self.pending_lines);
        let text = trim_line(&self.pending_lines[..line_break.unwrap_or(self.pending_lines.len())]);
        let text = self.pending_lines.slice_ref(text);
        self.pending_lines.advance(line_break.map_or(self.pending_lines.len(), |index| index + 1));
        let line = self.line_count + 1;
        self.line_count += u64::from(line_break.is_some());
        // `curl -d @FILE` removes the line breaks.
        let is_concatenated = line == 1 && line_break.is_none() && memchr::memmem::find(&text, b"}{\"").is_some();
        if text.is_empty() {
            None
        } else if text.len() > self.max_record_bytes {
            Some(self.reject_oversized_record(line))
        } else if starts_record_array(&text) || is_concatenated || has_record_separator(&text) {
            self.pending_values = Some(ValueSplitter::new(text, line));
            None
        } else {
            Some(Frame { line, bytes: Ok(text) })
        }
    }

    fn reject_oversized_record(&self, line: u64) -> Frame {
        let error = format!("the record exceeds the limit of {} MiB", self.max_record_bytes / MIB);
        Frame { line, bytes: Err(error) }
    }
}

/// Also removes leading NUL bytes, which fill a truncated file up to the offset of a writer that does not append.
fn trim_line(line: &[u8]) -> &[u8] {
    let nul_count = line.iter().take_while(|byte| **byte == 0).count();
    line[nul_count..].trim_ascii()
}

fn starts_record_array(text: &[u8]) -> bool {
    text.strip_prefix(b"[")
        .is_some_and(|rest| matches!(rest.trim_ascii_start().first(), None | Some(b'{' | b'[' | b']')))
}

/// Whether the line has a trailing comma or a bare carriage return.
fn has_record_separator(line: &[u8]) -> bool {
    line.ends_with(b"},") || memchr::memchr(b'\r', line).is_some()
}

/// Whether the input that starts with `prefix` is JSON Lines, as opposed to a document or an event stream.
fn detect_json_lines(prefix: &[u8]) -> bool {
    let text = prefix.trim_ascii();
    if is_event_stream(text) {
        return false;
    }
    let first_line_end = memchr::memchr(b'\n', text);
    if starts_record_array(text) {
        return text[..first_line_end.unwrap_or(text.len())].trim_ascii_end().ends_with(b"]");
    }
    if first_line_end.is_none() {
        // A single byte can be the first line of a pretty-printed document.
        return text.len() != 1 || text == b"]";
    }
    let lines = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty());
    let is_record = |line: &[u8]| line.starts_with(b"{\"") && serde_json::from_slice::<IgnoredAny>(line).is_ok();
    !text.starts_with(b"{") || lines.take(DETECTION_LINES).any(is_record)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the line of each frame, and whether the frame is valid.
    fn split_frames(text: &str) -> Vec<(u64, bool)> {
        let mut framer = Framer::new(Box::new(io::Cursor::new(text.to_owned())), 0, MIB);
        framer.read_chunk().unwrap().iter().map(|frame| (frame.line, frame.bytes.is_ok())).collect()
    }

    #[test]
    fn frames_have_their_line_numbers() {
        assert_eq!(split_frames("\u{feff}{\"a\":1}\r\n\r\n{\"a\":2}"), [(1, true), (3, true)]);
        assert_eq!(split_frames("{\n \"a\": 1\n}\n{\n \"a\": 2\n}"), [(1, true), (4, true)]);
        assert_eq!(split_frames("[{\"a\":1}, {\"a\":2}]"), [(1, true), (2, true)]);
        assert_eq!(split_frames("{\"a\":1}{\"a\":2}"), [(1, true), (2, true)]);
    }

    #[test]
    fn invalid_record_does_not_affect_other_records() {
        assert_eq!(split_frames("{\"a\": [\n{\"a\":2}\n{\"a\":3}").len(), 3);
        assert_eq!(split_frames("[\n {\"a\": 1},\n {\"a\": x},\n {\"a\": 3}\n]"), [(2, true), (3, false), (4, true)]);
        assert_eq!(split_frames("[{\"a\":1}, {\"a\""), [(1, true), (2, false)]);
    }
}
