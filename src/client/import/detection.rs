//! Decides whether a file in a directory is a log: by its name or, where that does not tell, by its content.

use std::{
    fs::File,
    io::{self, Read, Seek},
    path::Path,
};

use super::raw_bodies;
use crate::{
    domain::limits::MIB,
    formats::{
        RecordKind, classify_frame,
        framing::{Frame, Framer, decompress_input},
    },
};

const LOG_EXTENSIONS: [&str; 5] = [".json", ".jsonl", ".ndjson", ".har", ".sse"];
const COMPRESSION_EXTENSIONS: [&str; 2] = [".gz", ".zst"];
/// The name and magic number of each format that is not decompressed.
const UNSUPPORTED_COMPRESSIONS: [(&str, &[u8]); 5] = [
    ("xz", b"\xfd7zXZ\0"),
    ("bzip2", b"BZh"),
    ("lz4", b"\x04\x22\x4d\x18"),
    ("zip", b"PK\x03\x04"),
    ("7z", b"7z\xbc\xaf\x27\x1c"),
];
const MAX_MAGIC_BYTES: u64 = 6;
/// A program's output, in which calls can be among other lines.
const OUTPUT_EXTENSIONS: [&str; 4] = [".log", ".out", ".err", ".txt"];
const BACKUP_SUFFIXES: [&str; 2] = [".old", ".bak"];
/// Claude Code's metadata of subagents, workflows and sessions.
const CLAUDE_CODE_METADATA_SUFFIXES: [&str; 3] = [".meta.json", "journal.jsonl", "sessions-index.json"];
/// Bedrock stores a body over 100 KB in `data/`, under its request id with one of these suffixes.
const BEDROCK_BODY_SUFFIXES: [&str; 2] = ["_input.json", "_output.json"];
const SQLITE_SUFFIXES: [&str; 2] = ["-wal", "-shm"];
const UUID_LENGTH: usize = 36;
const MAX_SAMPLE_BYTES: usize = 64 * MIB;
const SAMPLE_RECORDS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub enum SkipReason {
    #[strum(to_string = "the content is not in a log format")]
    UnknownContent,
    #[strum(to_string = "the file is compressed with {0}; decompress it, or use gzip or zstd")]
    UnsupportedCompression(&'static str),
    #[strum(to_string = "the file is empty")]
    Empty,
    #[strum(to_string = "the file cannot be opened")]
    Unreadable,
    #[strum(to_string = "the path does not exist")]
    Missing,
    #[strum(to_string = "not a regular file")]
    Special,
    #[strum(to_string = "already reached through another path")]
    Duplicate,
    #[strum(to_string = "a SQLite database that is in use")]
    Database,
    #[strum(to_string = "Claude Code's metadata or tool output")]
    ClaudeCodeData,
    #[strum(to_string = "a raw body, which is read through index.jsonl")]
    IndexedBody,
    #[strum(to_string = "a body that Bedrock stored apart from its log record")]
    BedrockBody,
}

impl SkipReason {
    /// Whether such files are a normal part of a directory of logs.
    pub fn is_routine(self) -> bool {
        matches!(self, SkipReason::ClaudeCodeData | SkipReason::IndexedBody | SkipReason::BedrockBody)
    }
}

/// `None` for a log. `path` is a regular file under the directory `root`.
pub fn find_skip_reason(path: &Path, root: &Path) -> Option<SkipReason> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let base_name = strip_rotation_suffix(&name);
    let has_suffix = |suffixes: &[&str]| suffixes.iter().any(|suffix| base_name.ends_with(suffix));
    // A tool's output can be a copy of any log.
    if path.strip_prefix(root).unwrap_or(path).iter().any(|component| component == "tool-results") {
        return Some(SkipReason::ClaudeCodeData);
    }
    if raw_bodies::is_indexed_body(path) {
        return Some(SkipReason::IndexedBody);
    }
    let has_metadata_name = has_suffix(&CLAUDE_CODE_METADATA_SUFFIXES);
    let has_body_name = has_suffix(&BEDROCK_BODY_SUFFIXES);
    // macOS stores the attributes of `NAME` in `._NAME`.
    if has_suffix(&LOG_EXTENSIONS) && !has_metadata_name && !has_body_name && !name.starts_with("._") {
        return None;
    }
    if is_open_database(path) {
        return Some(SkipReason::Database);
    }
    let Ok(file) = File::open(path) else { return Some(SkipReason::Unreadable) };
    if let Some(format) = detect_unsupported_compression(&file) {
        return Some(SkipReason::UnsupportedCompression(format));
    }
    // The import reports the error, which is usually that of a truncated archive.
    let frames = read_sample(file).ok()?;
    let kinds: Vec<_> = frames.iter().take(SAMPLE_RECORDS).map(classify_frame).collect();
    let known_count = kinds.iter().filter(|kind| **kind != RecordKind::Unknown).count();
    let is_single_body = known_count <= 1 && !kinds.contains(&RecordKind::Log);
    let is_program_output = has_suffix(&OUTPUT_EXTENSIONS) || !base_name.contains('.');
    if has_body_name && is_single_body && is_from_bedrock(path, base_name, &frames) {
        Some(SkipReason::BedrockBody)
    } else if known_count > 0 && known_count * 2 >= kinds.len() || is_program_output && frames.iter().any(has_call) {
        None
    } else if has_metadata_name {
        Some(SkipReason::ClaudeCodeData)
    } else if kinds.is_empty() {
        Some(SkipReason::Empty)
    } else {
        Some(SkipReason::UnknownContent)
    }
}

/// `file` must be at its start. Returns the name of the format.
pub fn detect_unsupported_compression(file: &File) -> Option<&'static str> {
    let mut prefix = Vec::new();
    file.take(MAX_MAGIC_BYTES).read_to_end(&mut prefix).ok()?;
    UNSUPPORTED_COMPRESSIONS.iter().find(|(_, magic)| prefix.starts_with(magic)).map(|(name, _)| *name)
}

/// A field such as `response` does not suffice, as other programs log it too.
fn has_call(frame: &Frame) -> bool {
    let has_token_count = frame.bytes.as_ref().is_ok_and(|bytes| {
        memchr::memmem::find(bytes, b"token").or_else(|| memchr::memmem::find(bytes, b"Token")).is_some()
    });
    has_token_count && classify_frame(frame) != RecordKind::Unknown
}

/// Removes what rotation appends to a name: a number or a date, and the extension of a compressed file.
fn strip_rotation_suffix(lowercase_name: &str) -> &str {
    let is_in_number_or_date = |character: char| character.is_ascii_digit() || ".-_:tz".contains(character);
    strip_compression_extension(lowercase_name).trim_end_matches(is_in_number_or_date)
}

fn strip_compression_extension(name: &str) -> &str {
    COMPRESSION_EXTENSIONS.iter().find_map(|extension| name.strip_suffix(extension)).unwrap_or(name)
}

/// Whether rotation can append `suffix` to a name, as it does `.1`, `-20261201.gz` and `.old`.
pub fn is_rotation_suffix(suffix: &str) -> bool {
    let suffix = suffix.to_ascii_lowercase();
    strip_rotation_suffix(&suffix).is_empty() || BACKUP_SUFFIXES.contains(&strip_compression_extension(&suffix))
}

/// Whether rotation can give the file `original_name` the name `name`. It can also keep the extension last.
pub fn is_rotated_name(name: &str, original_name: &str) -> bool {
    let extension_start = original_name.rfind('.').unwrap_or(original_name.len());
    let (stem, extension) = original_name.split_at(extension_start);
    let infix = strip_compression_extension(name).strip_circumfix(stem, extension);
    name.strip_prefix(original_name).or(infix).is_some_and(is_rotation_suffix)
}

/// Such a file must not be opened: closing it would release the locks that this process holds on it.
pub fn is_open_database(path: &Path) -> bool {
    let Ok(real_path) = path.canonicalize() else { return false };
    SQLITE_SUFFIXES.iter().any(|suffix| {
        let mut sibling = real_path.clone().into_os_string();
        sibling.push(suffix);
        real_path.to_string_lossy().ends_with(suffix) || Path::new(&sibling).exists()
    })
}

fn read_sample(mut file: File) -> io::Result<Vec<Frame>> {
    file.rewind()?;
    let input = Box::new(decompress_input(file)?.take(MAX_SAMPLE_BYTES as u64));
    Framer::new(input, MAX_SAMPLE_BYTES, MAX_SAMPLE_BYTES).read_chunk()
}

fn is_from_bedrock(path: &Path, base_name: &str, frames: &[Frame]) -> bool {
    let is_in_data_directory = path.canonicalize().is_ok_and(|path| path.with_file_name("").ends_with("data"));
    let stem = base_name.split('_').next().unwrap_or_default();
    let has_request_id = stem.len() == UUID_LENGTH && stem.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    let first_record = frames.first().and_then(|frame| frame.bytes.as_deref().ok()).unwrap_or_default();
    is_in_data_directory || has_request_id || memchr::memmem::find(first_record, b"\"msg_bdrk_").is_some()
}
