//! Lists the files for each pass of `import --watch`, including those that rotation has moved.
//!
//! An open handle follows a file that is renamed or removed. A copy, as `copytruncate` makes, is found by its name
//! or its first bytes.

use std::{
    cmp::Reverse,
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use foldhash::HashMap;

use super::{
    bookmark::Bookmarks,
    detection::is_rotation_suffix,
    file_state::FileState,
    files::{FileList, LogFile, LogFinder},
    truncation::TruncationTracker,
};
use crate::{
    domain::{Digest, Micros, time},
    system::get_current_time,
};

/// The most recently modified logs are kept open. The lowest common limit on open files is 256.
const MAX_OPEN_FILES: usize = 128;
/// A writer keeps appending to a rotated file until it opens the new one.
const ROTATED_FILE_IDLE_TIMEOUT: Micros = 60 * time::SECOND;

pub struct Watcher {
    paths: Vec<PathBuf>,
    /// By directory and name of each path. A rotated copy that was modified after this time can have unread lines.
    read_times: HashMap<PathBuf, HashMap<String, Micros>>,
    finder: LogFinder,
    truncations: TruncationTracker,
    /// By file id.
    open_files: HashMap<Digest, OpenFile>,
}

struct OpenFile {
    path: PathBuf,
    handle: Arc<File>,
    /// When the file was first missing from the watched paths.
    rotated_at: Option<Micros>,
}

impl Watcher {
    pub fn new(paths: &[PathBuf], bookmarks: &Bookmarks) -> Watcher {
        let mut truncations = TruncationTracker::default();
        let mut read_times = HashMap::<PathBuf, HashMap<String, Micros>>::default();
        for path in paths.iter().filter(|path| !path.is_dir()) {
            let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else { continue };
            let read_state = bookmarks.get_read_state(path);
            truncations.add_named_file(path, read_state);
            let read_time = read_state.map_or_else(get_current_time, |state| state.modified_at);
            read_times.entry(directory.into()).or_default().insert(name.to_string_lossy().into(), read_time);
        }
        Watcher {
            paths: paths.into(),
            read_times,
            finder: LogFinder::default(),
            truncations,
            open_files: HashMap::default(),
        }
    }

    pub fn list_files(&mut self) -> FileList {
        let paths = [self.paths.clone(), self.find_rotated_copies()].concat();
        let mut list = self.finder.find_files(&paths);
        self.truncations.add_copies(&mut list.logs);
        self.update_open_files(&list.logs);
        for file in self.open_files.values().filter(|file| file.rotated_at.is_some()) {
            let state = file.get_state();
            list.logs.push(LogFile { path: file.path.clone(), state, rotated_handle: Some(file.handle.clone()) });
        }
        list
    }

    /// Call it only after a pass that has imported every file.
    pub fn close_idle_rotated_files(&mut self) {
        let cutoff = get_current_time() - ROTATED_FILE_IDLE_TIMEOUT;
        self.open_files.retain(|_, file| {
            file.rotated_at.is_none_or(|rotated_at| {
                rotated_at > cutoff || file.get_state().is_some_and(|state| state.modified_at > cutoff)
            })
        });
    }

    fn find_rotated_copies(&self) -> Vec<PathBuf> {
        let mut copies = Vec::new();
        for (directory, read_times) in &self.read_times {
            let Ok(entries) = Path::new(".").join(directory).read_dir() else { continue };
            for entry in entries.flatten() {
                let name = entry.file_name().to_string_lossy().into_owned();
                if !read_times.contains_key(&name)
                    && let Some(read_time) = find_original_read_time(&name, read_times)
                    && let Ok(metadata) = entry.metadata()
                    && metadata.is_file()
                    && FileState::from(&metadata).modified_at > read_time
                {
                    copies.push(directory.join(entry.file_name()));
                }
            }
        }
        copies
    }

    fn update_open_files(&mut self, logs: &[LogFile]) {
        let mut previous_files = std::mem::take(&mut self.open_files);
        let mut newest_first: Vec<_> = logs.iter().filter_map(|log| Some((&log.path, log.state?))).collect();
        newest_first.sort_by_key(|(_, state)| Reverse(state.modified_at));
        for (path, state) in newest_first {
            let Some(id) = state.id else { continue };
            let previous_handle = previous_files.remove(&id).map(|file| file.handle);
            if self.open_files.len() < MAX_OPEN_FILES
                && let Some(handle) = previous_handle.or_else(|| open_file_with_id(path, id))
            {
                self.open_files.insert(id, OpenFile { path: path.clone(), handle, rotated_at: None });
            }
        }
        for (id, mut file) in previous_files {
            file.rotated_at.get_or_insert_with(get_current_time);
            self.open_files.insert(id, file);
        }
    }
}

impl OpenFile {
    fn get_state(&self) -> Option<FileState> {
        Some(FileState::from(&self.handle.metadata().ok()?))
    }
}

/// `None` if another file has replaced it in the meantime.
fn open_file_with_id(path: &Path, id: Digest) -> Option<Arc<File>> {
    let file = File::open(path).ok()?;
    let is_same_file = FileState::from(&file.metadata().ok()?).id == Some(id);
    is_same_file.then(|| Arc::new(file))
}

/// The entry of `read_times` for the file that `name` is a rotated copy of.
fn find_original_read_time(name: &str, read_times: &HashMap<String, Micros>) -> Option<Micros> {
    for (index, _) in name.match_indices(['.', '-', '_']) {
        let (original_name, suffix) = name.split_at(index);
        if let Some(read_time) = read_times.get(original_name)
            && is_rotation_suffix(suffix)
        {
            return Some(*read_time);
        }
    }
    None
}
