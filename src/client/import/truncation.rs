//! Detects that a watched file was truncated, as `copytruncate` does, and finds the copy that has its last lines.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use foldhash::{HashMap, HashSet};

use super::{
    detection::{is_open_database, is_rotated_name},
    file_state::FileState,
    files::LogFile,
};
use crate::{
    domain::{Digest, Micros},
    formats::framing::decompress_input,
};

const MAX_HEAD_BYTES: usize = 4096;

#[derive(Default)]
pub struct TruncationTracker {
    /// The files that were named as paths. Their copies are not in the list of logs.
    named_files: HashSet<PathBuf>,
    observations: HashMap<PathBuf, Observation>,
    copies: HashSet<PathBuf>,
}

/// A file as the last pass or an earlier import saw it.
#[derive(Clone, Copy)]
struct Observation {
    state: FileState,
    /// `None` if it is unknown or would not identify the file.
    head: Option<Head>,
}

/// The first bytes of a file, after decompression.
#[derive(Clone, Copy, PartialEq)]
struct Head {
    size_bytes: usize,
    digest: Digest,
}

impl TruncationTracker {
    /// `read_state` is the state of the file when an earlier import read it.
    pub fn add_named_file(&mut self, path: &Path, read_state: Option<FileState>) {
        self.named_files.insert(path.into());
        if let Some(state) = read_state {
            self.observations.insert(path.into(), Observation { state, head: None });
        }
    }

    /// Adds the copies of truncated files that are not yet in `logs`.
    pub fn add_copies(&mut self, logs: &mut Vec<LogFile>) {
        for log in logs.iter() {
            if let Some(state) = log.state
                && !self.copies.contains(&log.path)
            {
                self.observe_file(&log.path, state, logs);
            }
        }
        self.copies.retain(|path| {
            let Ok(metadata) = path.metadata() else { return false };
            let state = FileState::from(&metadata);
            if !logs.iter().any(|log| log.path == *path || log.state == Some(state)) {
                logs.push(LogFile { path: path.clone(), state: Some(state), rotated_handle: None });
            }
            true
        });
    }

    fn observe_file(&mut self, path: &Path, state: FileState, logs: &[LogFile]) {
        if self.observations.get(path).is_some_and(|previous| previous.state == state && previous.head.is_some()) {
            return;
        }
        let current = Observation { state, head: read_head(path, MAX_HEAD_BYTES) };
        let previous = self.observations.insert(path.into(), current);
        let Some(previous) = previous.filter(|previous| previous.state != state) else { return };
        let has_other_head = previous.head.is_some_and(|head| !has_head(path, head));
        let is_truncated = state.id == previous.state.id && (state.size < previous.state.size || has_other_head);
        // Without a head, a file that was truncated and has grown again looks like one that has only grown.
        if !is_truncated && previous.head.is_some() {
            return;
        }
        let mut candidates: Vec<_> = logs.iter().map(|log| log.path.clone()).collect();
        if self.named_files.contains(path) {
            candidates.extend(list_siblings(path));
        }
        candidates.retain(|candidate| candidate != path && previous.is_copy(path, candidate));
        if is_truncated && candidates.is_empty() {
            tracing::warn!(
                ?path,
                "the file was truncated or rewritten, and no copy of it was found; \
                 if it was rotated, import the copy, which can have unread lines"
            );
        }
        self.copies.extend(candidates.into_iter().filter(|copy| !self.named_files.contains(copy)));
    }
}

impl Observation {
    /// Whether `candidate` is a copy of the observed file at `path`, from the time of this observation or later.
    fn is_copy(&self, path: &Path, candidate: &Path) -> bool {
        let Ok(metadata) = candidate.metadata() else { return false };
        let state = FileState::from(&metadata);
        if !metadata.is_file() || state.modified_at < self.state.modified_at {
            return false;
        }
        if let Some(head) = self.head {
            return !is_open_database(candidate) && has_head(candidate, head);
        }
        // An older file with such a name, as `worker-2.jsonl` beside `worker.jsonl`, is another program's log.
        let is_new = get_creation_time(&metadata).is_none_or(|created_at| created_at >= self.state.modified_at);
        let get_name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        (is_new || state.id == self.state.id) && is_rotated_name(&get_name(candidate), &get_name(path))
    }
}

fn get_creation_time(metadata: &std::fs::Metadata) -> Option<Micros> {
    Some(jiff::Timestamp::try_from(metadata.created().ok()?).ok()?.as_microsecond())
}

fn has_head(path: &Path, head: Head) -> bool {
    read_head(path, head.size_bytes) == Some(head)
}

/// `None` if it is empty or only NUL bytes, which fill a truncated file whose writer does not append.
fn read_head(path: &Path, max_bytes: usize) -> Option<Head> {
    let mut bytes = Vec::new();
    decompress_input(File::open(path).ok()?).ok()?.take(max_bytes as u64).read_to_end(&mut bytes).ok()?;
    bytes.iter().any(|byte| *byte != 0).then(|| Head { size_bytes: bytes.len(), digest: Digest::from_bytes(&bytes) })
}

fn list_siblings(path: &Path) -> impl Iterator<Item = PathBuf> {
    let directory = Path::new(".").join(path.parent().unwrap_or(path));
    directory.read_dir().into_iter().flatten().flatten().map(|entry| path.with_file_name(entry.file_name()))
}
