//! File access for the directory that Claude Code writes under `OTEL_LOG_RAW_API_BODIES=file:DIR`.
//! Its index names other files, so only `tollbook import` follows it, and only inside that directory.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Cursor, Read},
    path::{Path, PathBuf},
};

use crate::formats::claude_code::raw_bodies::{build_exchange_line, is_index_line};

const INDEX_FILE_NAME: &str = "index.jsonl";
/// Bounds the read that detects an index, as another file of that name can have a very long first line.
const MAX_INDEX_LINE_BYTES: u64 = 64 * 1024;

pub fn is_index(path: &Path) -> bool {
    path.ends_with(INDEX_FILE_NAME) && read_first_line(path).is_some_and(|line| is_index_line(&line))
}

fn read_first_line(path: &Path) -> Option<String> {
    BufReader::new(File::open(path).ok()?.take(MAX_INDEX_LINE_BYTES)).lines().next()?.ok()
}

/// Whether the file is a body that is imported through an index, not by itself.
pub fn is_indexed_body(path: &Path) -> bool {
    let name = path.to_string_lossy();
    name.ends_with(".request.json")
        || (name.ends_with(".response.json") && path.with_file_name(INDEX_FILE_NAME).exists())
}

/// Reads an index as a log of exchanges, with one output line for each index line.
pub struct IndexReader<R> {
    index_lines: io::Lines<BufReader<R>>,
    directory: PathBuf,
    current_line: Cursor<Vec<u8>>,
}

impl<R: Read> IndexReader<R> {
    pub fn new(index: R, index_path: &Path) -> IndexReader<R> {
        IndexReader {
            index_lines: BufReader::new(index).lines(),
            directory: index_path.with_file_name(""),
            current_line: Cursor::default(),
        }
    }
}

impl<R: Read> Read for IndexReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current_line.fill_buf()?.is_empty()
            && let Some(index_line) = self.index_lines.next().transpose()?
        {
            let load_body = |file_name: &str| fs::read_to_string(self.directory.join(file_name)).ok();
            // An invalid line is passed through, so that ingest reports it.
            let line = build_exchange_line(&index_line, load_body).unwrap_or(index_line);
            self.current_line = Cursor::new((line + "\n").into_bytes());
        }
        self.current_line.read(buffer)
    }
}
