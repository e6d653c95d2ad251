//! Finds the log files in a list of paths.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use foldhash::{HashMap, HashSet};
use walkdir::WalkDir;

use super::{
    detection::{SkipReason, find_skip_reason},
    file_state::FileState,
};
use crate::domain::Digest;

pub const STDIN_PATH: &str = "-";

pub struct LogFile {
    pub path: PathBuf,
    /// As it was when the file was found. `None` for standard input, a pipe, or a path that cannot be read.
    pub state: Option<FileState>,
    /// Set for a file that was at `path` before it was moved or removed.
    pub rotated_handle: Option<Arc<File>>,
}

pub struct SkippedFile {
    pub path: PathBuf,
    pub reason: SkipReason,
}

#[derive(Default)]
pub struct FileList {
    pub logs: Vec<LogFile>,
    pub skipped: Vec<SkippedFile>,
    /// The ids of the directories that were entered, and of the logs.
    visited_ids: HashSet<Digest>,
}

/// Remembers its decisions, so that a repeated search does not read the files again.
#[derive(Default)]
pub struct LogFinder {
    decisions: HashMap<PathBuf, Decision>,
}

#[derive(Clone, Copy)]
struct Decision {
    state: FileState,
    skip_reason: Option<SkipReason>,
}

/// Fails if one of `paths` does not exist.
pub fn find_log_files(paths: &[PathBuf]) -> Result<FileList> {
    for path in paths.iter().filter(|path| *path != Path::new(STDIN_PATH)) {
        path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
    }
    Ok(LogFinder::default().find_files(paths))
}

impl FileList {
    fn add_log(&mut self, path: &Path, state: Option<FileState>) {
        if state.is_none_or(|state| self.mark_visited(state)) {
            self.logs.push(LogFile { path: path.into(), state, rotated_handle: None });
        } else {
            self.add_skipped(path, SkipReason::Duplicate);
        }
    }

    fn add_skipped(&mut self, path: &Path, reason: SkipReason) {
        self.skipped.push(SkippedFile { path: path.into(), reason });
    }

    /// Returns false if the file or directory was visited before.
    fn mark_visited(&mut self, state: FileState) -> bool {
        state.id.is_none_or(|id| self.visited_ids.insert(id))
    }

    /// For a path whose metadata or entries cannot be read.
    fn add_error(&mut self, path: &Path, error: &io::Error) {
        if error.kind() == io::ErrorKind::PermissionDenied {
            // Reading the path fails too, which reports the error and leaves the other files unaffected.
            self.add_log(path, None);
        } else if error.kind() == io::ErrorKind::NotFound {
            self.add_skipped(path, SkipReason::Missing);
        } else {
            self.add_skipped(path, SkipReason::Unreadable);
        }
    }
}

impl LogFinder {
    /// A file in `paths` is always a log. Each file in a directory is either a log or skipped.
    pub fn find_files(&mut self, paths: &[PathBuf]) -> FileList {
        let mut list = FileList::default();
        let previous_decisions = std::mem::take(&mut self.decisions);
        for path in paths {
            match path.metadata() {
                _ if path == Path::new(STDIN_PATH) => list.add_log(path, None),
                Ok(metadata) if metadata.is_dir() => self.walk_directory(path, &previous_decisions, &mut list),
                Ok(metadata) => list.add_log(path, metadata.is_file().then(|| FileState::from(&metadata))),
                Err(error) => list.add_error(path, &error),
            }
        }
        list
    }

    fn walk_directory(&mut self, root: &Path, previous_decisions: &HashMap<PathBuf, Decision>, list: &mut FileList) {
        let mut entries = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
        while let Some(entry) = entries.next() {
            let path = match entry {
                Ok(entry) => entry.into_path(),
                Err(error) => {
                    let path = error.path().unwrap_or(root);
                    match error.io_error() {
                        Some(io_error) => list.add_error(path, io_error),
                        // A symbolic link to an ancestor.
                        None => list.add_skipped(path, SkipReason::Duplicate),
                    }
                    continue;
                }
            };
            match path.metadata() {
                Ok(metadata) if metadata.is_dir() => {
                    if !list.mark_visited(FileState::from(&metadata)) {
                        list.add_skipped(&path, SkipReason::Duplicate);
                        entries.skip_current_dir();
                    }
                }
                Ok(metadata) if metadata.is_file() => {
                    let state = FileState::from(&metadata);
                    let previous = previous_decisions.get(&path).filter(|decision| decision.is_valid_for(state));
                    let skip_reason = previous.map_or_else(|| find_skip_reason(&path, root), |known| known.skip_reason);
                    match skip_reason {
                        Some(reason) => list.add_skipped(&path, reason),
                        None => list.add_log(&path, Some(state)),
                    }
                    self.decisions.insert(path, Decision { state, skip_reason });
                }
                Ok(_) => list.add_skipped(&path, SkipReason::Special),
                Err(error) => list.add_error(&path, &error),
            }
        }
    }
}

impl Decision {
    /// A log stays one while it grows. A skipped file can become a log with any change.
    fn is_valid_for(&self, state: FileState) -> bool {
        match self.skip_reason {
            None => self.state.id == state.id,
            Some(SkipReason::Unreadable) => false,
            Some(_) => self.state == state,
        }
    }
}
