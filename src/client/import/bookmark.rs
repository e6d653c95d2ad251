//! Decides where to resume a file, so that a later import reads only what is new in it.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    path::Path,
};

use foldhash::{HashMap, HashSet};

use super::{
    detection::{SkipReason, detect_unsupported_compression},
    file_state::FileState,
};
use crate::{
    domain::{Digest, Micros, limits::MIB, time},
    formats::framing::is_compressed,
    jobs::Summary,
    store::Bookmark,
    system::get_current_time,
};

/// The sample of a file is this much of its start, and as much before the bookmark.
const SAMPLE_BYTES: u64 = 4096;
/// Up to this size, a grown file is compared wholly. A larger one is compared by its sample, unless it has rejections.
const MAX_COMPARED_BYTES: u64 = 32 * MIB as u64;
const HASH_BUFFER_BYTES: usize = 256 * 1024;
/// A file that has been unmodified for this long does not end in a partly written line.
const SETTLE_TIME: Micros = 5 * time::SECOND;
const MAX_SAVED_REJECTIONS: usize = 20;

#[derive(Default)]
pub struct Bookmarks {
    by_path: HashMap<i64, Bookmark>,
    by_file_id: HashMap<i64, Bookmark>,
    /// The path digests of the bookmarks that this process wrote. It has reported their errors.
    reported_paths: HashSet<i64>,
}

/// An open regular file, with its metadata at the time of opening.
pub struct FileSnapshot {
    pub handle: File,
    pub state: FileState,
    pub path_digest: Digest,
    pub is_settled: bool,
}

/// Where to start reading. The default is the start of the file.
#[derive(Clone, Copy, Debug, Default)]
pub struct ResumePoint {
    pub offset: u64,
    pub line_count: u64,
}

enum FileChange {
    Unchanged,
    Appended(ResumePoint),
    Rewritten,
}

/// The part of a file that an earlier import has read, and that is unchanged.
pub struct Progress {
    pub bookmark: Bookmark,
    /// `None` if the file has nothing new.
    pub resume_point: Option<ResumePoint>,
    /// Has the rejections of that part, if there are any.
    pub summary: Summary,
    pub is_reported: bool,
}

pub fn hash_path(path: &Path) -> Digest {
    Digest::from_bytes(std::path::absolute(path).as_deref().unwrap_or(path).as_os_str().as_encoded_bytes())
}

impl FromIterator<Bookmark> for Bookmarks {
    fn from_iter<I: IntoIterator<Item = Bookmark>>(stored: I) -> Bookmarks {
        let mut bookmarks = Bookmarks::default();
        stored.into_iter().for_each(|bookmark| bookmarks.add_stored(bookmark));
        bookmarks
    }
}

impl Bookmarks {
    fn add_stored(&mut self, bookmark: Bookmark) {
        if let Some(file_id) = bookmark.file_id {
            self.by_file_id.insert(file_id, bookmark.clone());
        }
        self.by_path.insert(bookmark.path_digest, bookmark);
    }

    pub fn add_reported(&mut self, bookmark: Bookmark) {
        self.reported_paths.insert(bookmark.path_digest);
        self.add_stored(bookmark);
    }

    /// The state that the file at `path` had when it was last read.
    pub fn get_read_state(&self, path: &Path) -> Option<FileState> {
        let Bookmark { file_id, size, modified_at, .. } = *self.by_path.get(&hash_path(path).to_i64())?;
        Some(FileState { id: file_id.map(Digest::from), size: size.cast_unsigned(), modified_at })
    }

    /// `None` if the whole file has to be read.
    pub fn find_progress(&self, file: &FileSnapshot, parser_digest: Digest, is_watching: bool) -> Option<Progress> {
        let by_path = self.by_path.get(&file.path_digest.to_i64());
        let by_file_id = file.state.id.and_then(|id| self.by_file_id.get(&id.to_i64()));
        by_path.into_iter().chain(by_file_id).find_map(|bookmark| {
            let is_reported = self.reported_paths.contains(&bookmark.path_digest);
            let can_retry = bookmark.rejections.is_none() || bookmark.parser_digest != parser_digest.to_i64();
            if !bookmark.is_clean && !is_reported && can_retry {
                return None;
            }
            let resume_point = match file.detect_change(bookmark, is_watching, is_reported) {
                FileChange::Unchanged => None,
                FileChange::Appended(point) => Some(point),
                FileChange::Rewritten => return None,
            };
            let summary = load_rejections(bookmark, resume_point);
            Some(Progress { bookmark: bookmark.clone(), resume_point, summary, is_reported })
        })
    }
}

/// Omits the rejection of a last line without a line break, if that line is read again.
fn load_rejections(bookmark: &Bookmark, resume_point: Option<ResumePoint>) -> Summary {
    let json = bookmark.rejections.as_deref();
    let mut summary: Summary = json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    if let Some(point) = resume_point
        && point.offset < bookmark.size.cast_unsigned()
    {
        summary.rejected.retain(|rejection| rejection.line <= point.line_count);
    }
    summary
}

/// The value for [`Bookmark::rejections`].
pub fn encode_rejections(mut summary: Summary) -> Option<String> {
    let rejection_count = summary.count_rejections();
    if rejection_count == 0 {
        return None;
    }
    summary.rejected.truncate(MAX_SAVED_REJECTIONS);
    summary.rejected_unlisted = rejection_count - summary.rejected.len() as u64;
    serde_json::to_string(&summary).ok()
}

impl FileSnapshot {
    pub fn new(handle: File, path_digest: Digest) -> io::Result<FileSnapshot> {
        (&handle).rewind()?;
        if let Some(format) = detect_unsupported_compression(&handle) {
            return Err(io::Error::other(SkipReason::UnsupportedCompression(format).to_string()));
        }
        let state = FileState::from(&handle.metadata()?);
        let is_settled = get_current_time() - state.modified_at > SETTLE_TIME;
        Ok(FileSnapshot { handle, state, path_digest, is_settled })
    }

    pub fn get_file_id(&self) -> Option<i64> {
        self.state.id.map(Digest::to_i64)
    }

    /// `is_reported` means that this process wrote `bookmark`.
    fn detect_change(&self, bookmark: &Bookmark, is_watching: bool, is_reported: bool) -> FileChange {
        let previous_size = bookmark.size.cast_unsigned();
        let offset = bookmark.resume_offset.map(i64::cast_unsigned);
        let is_replaced = bookmark.file_id.is_some() && bookmark.file_id != self.get_file_id();
        let is_moved = bookmark.path_digest != self.path_digest.to_i64();
        let has_same_sample = || {
            // A file that cannot be resumed is compared only while its size is unchanged.
            let sample_digest = match offset {
                Some(offset) => self.hash_sample(offset),
                None => self.find_last_line_end().and_then(|end| self.hash_sample(end.unwrap_or(previous_size))),
            };
            sample_digest.is_ok_and(|digest| digest.to_i64() == bookmark.resume_sample_digest)
        };
        let is_unchanged = self.state.size == previous_size && self.state.modified_at == bookmark.modified_at;
        let has_partial_line = !bookmark.was_settled && offset.is_some_and(|offset| offset < previous_size);
        let should_read_partial_line = has_partial_line && (self.is_settled || !is_watching);
        if is_unchanged && !should_read_partial_line {
            // Inodes are reused, and the sample of a file without a line break is empty.
            let is_same_file = (!is_replaced && !is_moved) || (offset != Some(0) && has_same_sample());
            return if is_same_file { FileChange::Unchanged } else { FileChange::Rewritten };
        }
        // An editor that corrects a rejected line replaces the file, and the sample need not cover that line.
        let may_be_corrected = is_replaced && !bookmark.is_clean;
        let is_appended_to = (is_unchanged || self.state.size > previous_size) && !may_be_corrected;
        let has_same_prefix = |offset: u64| {
            let Some(expected) = bookmark.prefix_digest else { return true };
            // `--watch` would otherwise hash a large file every second.
            (is_reported && offset > MAX_COMPARED_BYTES)
                || self.hash_blocks(Digest::default(), 0, offset).is_ok_and(|digest| digest.to_i64() == expected)
        };
        match offset {
            Some(offset) if is_appended_to && has_same_sample() && has_same_prefix(offset) => {
                FileChange::Appended(ResumePoint { offset, line_count: bookmark.resume_line_count.cast_unsigned() })
            }
            _ => FileChange::Rewritten,
        }
    }

    fn read_range(&self, start: u64, end: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity((end - start) as usize);
        (&self.handle).seek(SeekFrom::Start(start))?;
        (&self.handle).take(end - start).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn hash_sample(&self, offset: u64) -> io::Result<Digest> {
        let head = self.read_range(0, offset.min(SAMPLE_BYTES))?;
        let tail = self.read_range(offset.saturating_sub(SAMPLE_BYTES), offset)?;
        Ok(Digest::from_bytes(head).chain_bytes(tail))
    }

    /// The value for [`Bookmark::prefix_digest`]. `earlier` is the bookmark at which reading was resumed.
    pub fn hash_prefix(&self, bookmark: &Bookmark, earlier: Option<&Bookmark>) -> Option<i64> {
        let end = bookmark.resume_offset?.cast_unsigned();
        if bookmark.is_clean && end > MAX_COMPARED_BYTES {
            return None;
        }
        let (seed, start) =
            earlier.and_then(|earlier| earlier.prefix_digest.zip(earlier.resume_offset)).unwrap_or_default();
        // After an error, the default digest makes the next import read the whole file.
        Some(self.hash_blocks(seed.into(), start.cast_unsigned(), end).unwrap_or_default().to_i64())
    }

    /// Chains to `digest` each aligned block that ends after `start` and not after `end`. The sample covers the rest.
    fn hash_blocks(&self, mut digest: Digest, start: u64, end: u64) -> io::Result<Digest> {
        let block_indexes = start / SAMPLE_BYTES..end / SAMPLE_BYTES;
        let mut reader = BufReader::with_capacity(HASH_BUFFER_BYTES, &self.handle);
        reader.seek(SeekFrom::Start(block_indexes.start * SAMPLE_BYTES))?;
        let mut block = [0; SAMPLE_BYTES as usize];
        for _ in block_indexes {
            reader.read_exact(&mut block)?;
            digest = digest.chain_bytes(block.as_slice());
        }
        Ok(digest)
    }

    /// Whether the file is uncompressed and in UTF-8, the only kind that can be read from the middle.
    fn is_plain_text(&self) -> io::Result<bool> {
        let prefix = self.read_range(0, size_of::<u32>() as u64)?;
        let has_other_encoding =
            encoding_rs::Encoding::for_bom(&prefix).is_some_and(|(encoding, _)| encoding != encoding_rs::UTF_8);
        Ok(!is_compressed(&prefix) && !has_other_encoding)
    }

    /// The offset after the last line break. `None` unless the file is plain text.
    pub fn find_last_line_end(&self) -> io::Result<Option<u64>> {
        if !self.is_plain_text()? {
            return Ok(None);
        }
        let mut end = self.state.size;
        while end > 0 {
            let start = end.saturating_sub(SAMPLE_BYTES);
            if let Some(index) = memchr::memrchr(b'\n', &self.read_range(start, end)?) {
                return Ok(Some(start + index as u64 + 1));
            }
            end = start;
        }
        Ok(Some(0))
    }
}
