//! Reads what is new in a list of files.

use std::{
    fs::File,
    io::{self, Read, Seek},
    path::{Path, PathBuf},
};

use anyhow::Result;
use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;
use tokio::task::block_in_place;

use super::{
    bookmark::{Bookmarks, FileSnapshot, Progress, ResumePoint, encode_rejections, hash_path},
    context::ContextCache,
    files::{LogFile, STDIN_PATH},
    raw_bodies,
    repository::find_repository,
};
use crate::{
    domain::{Digest, Micros, limits, time},
    formats::{
        InputContext,
        framing::{Framer, Input, decompress_input},
    },
    jobs::{Ingest, IngestError, IngestOptions, IngestOutcome, Summary},
    store::Bookmark,
    system::get_current_time,
};

/// Small files are read concurrently, so that they share commits.
const SMALL_FILE_CONCURRENCY: usize = 32;
/// A large file saturates the pipeline alone, and many at once would exhaust memory.
const LARGE_FILE_CONCURRENCY: usize = 2;
const LARGE_FILE_BYTES: u64 = 8 * limits::MIB as u64;
/// A file with one of these extensions can end without a line break.
const DOCUMENT_EXTENSIONS: [&str; 2] = ["json", "har"];

pub struct Importer {
    ingest: Ingest,
    contexts: ContextCache,
    /// `received_at` is replaced for each file.
    pub options: IngestOptions,
    pub bookmarks: Bookmarks,
    /// A last line without a line break is then left for the next import, as its writer may not have finished it.
    pub is_watching: bool,
}

#[derive(Default)]
pub struct FileReport {
    pub path: PathBuf,
    pub is_unchanged: bool,
    pub summary: Summary,
    /// Has the rejections of the part that an earlier import read, unless this process has reported them.
    pub earlier_summary: Summary,
    /// Why the file could not be read to its end.
    pub failure: Option<String>,
    /// The time that its calls without a timestamp got, unless `--at` was given.
    pub received_at: Micros,
    /// `None` if the stored bookmark is still valid, or if the file could not be opened.
    pub bookmark: Option<Bookmark>,
}

pub struct ImportReport {
    pub files: Vec<FileReport>,
}

impl FileReport {
    pub fn count_rejections(&self) -> u64 {
        self.summary.count_rejections() + self.earlier_summary.count_rejections()
    }
}

impl ImportReport {
    pub fn has_errors(&self) -> bool {
        self.files.iter().any(|file| file.failure.is_some() || file.count_rejections() > 0)
    }

    /// The bookmarks that have changed, one for each path.
    pub fn list_bookmarks(&self) -> Vec<Bookmark> {
        let bookmarks = self.files.iter().filter_map(|file| file.bookmark.clone());
        let by_path: HashMap<_, _> = bookmarks.map(|bookmark| (bookmark.path_digest, bookmark)).collect();
        by_path.into_values().collect()
    }
}

struct FilePlan {
    file: FileSnapshot,
    /// `None` if the whole file is new.
    progress: Option<Progress>,
    /// The flags have changed since the earlier import.
    needs_relabeling: bool,
}

struct OpenedFile {
    framer: Framer,
    /// The offset after the last whole line, if the file can be resumed there.
    last_line_end: Option<u64>,
    /// Hashed before the file is read, because rotation can truncate it at any time.
    sample_digest: Digest,
}

impl FilePlan {
    /// Where the new records start. `None` if there are none.
    fn get_resume_point(&self) -> Option<ResumePoint> {
        self.progress.as_ref().map_or(Some(ResumePoint::default()), |progress| progress.resume_point)
    }

    fn is_unchanged(&self) -> bool {
        self.get_resume_point().is_none() && !self.needs_relabeling
    }

    fn count_bytes_to_read(&self) -> u64 {
        let size = self.file.state.size;
        let new_bytes = self.get_resume_point().map_or(0, |point| size - point.offset);
        if self.needs_relabeling { size + new_bytes } else { new_bytes }
    }

    /// The report before anything is read.
    fn start_report(&self, path: &Path, flags_digest: Digest) -> FileReport {
        let modified_at = self.file.state.modified_at;
        let is_valid_time = (time::EARLIEST..time::LATEST).contains(&modified_at);
        let mut report = FileReport {
            path: path.into(),
            is_unchanged: self.is_unchanged(),
            received_at: if is_valid_time { modified_at } else { get_current_time() },
            ..FileReport::default()
        };
        let Some(progress) = &self.progress else { return report };
        if !progress.is_reported {
            report.earlier_summary = progress.summary.clone();
        }
        let mut bookmark = progress.bookmark.clone();
        let is_moved =
            bookmark.path_digest != self.file.path_digest.to_i64() || bookmark.file_id != self.file.get_file_id();
        if is_moved || self.needs_relabeling || report.count_rejections() > 0 {
            bookmark.path_digest = self.file.path_digest.to_i64();
            bookmark.file_id = self.file.get_file_id();
            if self.needs_relabeling {
                bookmark.flags_digest = flags_digest.to_i64();
            }
            report.bookmark = Some(bookmark);
        }
        report
    }
}

impl Importer {
    pub fn new(ingest: Ingest, mut options: IngestOptions) -> Importer {
        options.hints.find_repository = Some(find_repository);
        Importer {
            ingest,
            contexts: ContextCache::default(),
            options,
            bookmarks: Bookmarks::default(),
            is_watching: false,
        }
    }

    /// A file that fails does not affect the others. Only an error of the target is returned.
    pub async fn import_files(&mut self, logs: Vec<LogFile>, progress_bar: &ProgressBar) -> Result<ImportReport> {
        let mut files = Vec::new();
        let mut small_logs = Vec::new();
        let mut large_logs = Vec::new();
        let mut total_bytes = 0;
        for log in logs {
            // The plan is made again when the file is read, so that few files are open at once.
            let plan = log.state.and_then(|_| self.plan_file(&log).ok());
            let byte_count = plan.as_ref().map_or(0, FilePlan::count_bytes_to_read);
            total_bytes += byte_count;
            match plan {
                Some(plan) if plan.is_unchanged() => files.push(plan.start_report(&log.path, self.hash_flags())),
                _ if byte_count > LARGE_FILE_BYTES => large_logs.push(log),
                _ => small_logs.push(log),
            }
        }
        progress_bar.set_length(total_bytes);
        for (logs, concurrency) in [(small_logs, SMALL_FILE_CONCURRENCY), (large_logs, LARGE_FILE_CONCURRENCY)] {
            let mut imports =
                stream::iter(logs).map(|log| self.import_log(log, progress_bar)).buffer_unordered(concurrency);
            while let Some(report) = imports.next().await {
                files.extend(report?);
            }
        }
        files.sort_by(|first, second| first.path.cmp(&second.path));
        for bookmark in files.iter().filter_map(|file| file.bookmark.clone()) {
            self.bookmarks.add_reported(bookmark);
        }
        Ok(ImportReport { files })
    }

    fn hash_flags(&self) -> Digest {
        self.options.hash_defaults().unwrap_or_default()
    }

    fn plan_file(&self, log: &LogFile) -> io::Result<FilePlan> {
        let path_digest = hash_path(&log.path);
        let file = match &log.rotated_handle {
            // The path's own bookmark belongs to the file that is there now.
            Some(handle) => {
                let file_id = log.state.and_then(|state| state.id).unwrap_or_default();
                FileSnapshot::new(handle.try_clone()?, path_digest.chain_digest(file_id))?
            }
            None => FileSnapshot::new(File::open(&log.path)?, path_digest)?,
        };
        let progress = self.bookmarks.find_progress(&file, self.options.hash_parser_settings(), self.is_watching);
        let needs_relabeling = progress.as_ref().is_some_and(|progress| {
            let has_new_flags =
                self.options.hash_defaults().is_some_and(|digest| digest != progress.bookmark.flags_digest.into());
            has_new_flags && progress.resume_point.is_none_or(|point| point.offset > 0)
        });
        Ok(FilePlan { file, progress, needs_relabeling })
    }

    /// `None` for a watched file that was rotated after it was found.
    async fn import_log(&self, log: LogFile, progress_bar: &ProgressBar) -> Result<Option<FileReport>> {
        let mut report =
            FileReport { path: log.path.clone(), received_at: get_current_time(), ..FileReport::default() };
        if log.state.is_none() {
            match open_stream(&log.path, progress_bar) {
                Ok(framer) => {
                    _ = self.send_input(framer, InputContext::default(), self.options.clone(), &mut report).await?
                }
                Err(error) => report.failure = Some(error.to_string()),
            }
            return Ok(Some(report));
        }
        match self.plan_file(&log) {
            Ok(plan) => report = self.import_file(&log.path, plan, progress_bar).await?,
            Err(error) if self.is_watching && error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => report.failure = Some(error.to_string()),
        }
        Ok(Some(report))
    }

    async fn import_file(&self, path: &Path, plan: FilePlan, progress_bar: &ProgressBar) -> Result<FileReport> {
        let mut report = plan.start_report(path, self.hash_flags());
        if plan.needs_relabeling {
            let options = IngestOptions { is_relabel_only: true, skip_deleted: false, ..self.options.clone() };
            self.read_file(&plan.file, ResumePoint::default(), options, &mut report, progress_bar).await?;
            report.summary = report.summary.to_copy_counts();
            if report.failure.is_some() {
                return Ok(FileReport { bookmark: None, ..report });
            }
        }
        let Some(start) = plan.get_resume_point() else { return Ok(report) };
        let mut bookmark = self.read_file(&plan.file, start, self.options.clone(), &mut report, progress_bar).await?;
        if report.failure.is_none() {
            let mut whole_summary = plan.progress.as_ref().map_or_default(|progress| progress.summary.clone());
            whole_summary.add_summary(report.summary.clone());
            bookmark.rejections = encode_rejections(whole_summary);
            bookmark.is_clean = bookmark.rejections.is_none();
            let earlier_bookmark = plan.progress.as_ref().map(|progress| &progress.bookmark);
            bookmark.prefix_digest = plan.file.hash_prefix(&bookmark, earlier_bookmark);
        }
        report.bookmark = Some(bookmark);
        Ok(report)
    }

    /// Adds the outcome to `report`. The returned bookmark is not yet marked as clean.
    async fn read_file(
        &self,
        file: &FileSnapshot,
        start: ResumePoint,
        options: IngestOptions,
        report: &mut FileReport,
        progress_bar: &ProgressBar,
    ) -> Result<Bookmark> {
        let mut bookmark = Bookmark {
            path_digest: file.path_digest.to_i64(),
            file_id: file.get_file_id(),
            size: file.state.size.cast_signed(),
            modified_at: file.state.modified_at,
            was_settled: file.is_settled,
            flags_digest: self.hash_flags().to_i64(),
            parser_digest: self.options.hash_parser_settings().to_i64(),
            ..Bookmark::default()
        };
        let resume_key = file.path_digest.chain_digest(file.hash_sample(start.offset).unwrap_or_default());
        let context = block_in_place(|| {
            self.contexts.restore_context(&report.path, &file.handle, start.offset, resume_key, &options.hints)
        });
        let opened = match self.open_file(&report.path, file, start, progress_bar) {
            Ok(opened) => opened,
            Err(error) => {
                report.failure = Some(error.to_string());
                return Ok(bookmark);
            }
        };
        if let Some(outcome) = self.send_input(opened.framer, context, options, report).await?
            && let Some((offset, line_count)) = opened.last_line_end.zip(outcome.resumable_line_count)
        {
            if self.is_watching && !file.is_settled {
                self.contexts.save_context(file.path_digest.chain_digest(opened.sample_digest), outcome.context);
            }
            bookmark.resume_offset = Some(offset.cast_signed());
            bookmark.resume_line_count = line_count.cast_signed();
        }
        bookmark.resume_sample_digest = opened.sample_digest.to_i64();
        Ok(bookmark)
    }

    /// Moves the outcome's summary to `report`. `None` if the input failed.
    async fn send_input(
        &self,
        framer: Framer,
        context: InputContext,
        options: IngestOptions,
        report: &mut FileReport,
    ) -> Result<Option<IngestOutcome>> {
        let options = IngestOptions { received_at: report.received_at, ..options };
        match self.ingest.ingest_input(framer, context, options).await {
            Ok(mut outcome) => {
                report.summary.add_summary(std::mem::take(&mut outcome.summary));
                Ok(Some(outcome))
            }
            Err(IngestError::Input(error, summary)) => {
                report.summary.add_summary(*summary);
                report.failure = Some(error.to_string());
                Ok(None)
            }
            Err(IngestError::Upload(error)) => Err(error),
            Err(error) => Err(error.into()),
        }
    }

    fn open_file(
        &self,
        path: &Path,
        file: &FileSnapshot,
        start: ResumePoint,
        progress_bar: &ProgressBar,
    ) -> io::Result<OpenedFile> {
        let last_line_end = file.find_last_line_end()?;
        let sample_digest = file.hash_sample(last_line_end.unwrap_or(file.state.size))?;
        let is_document = path.extension().is_some_and(|found| DOCUMENT_EXTENSIONS.iter().any(|name| found == *name));
        let is_being_written = self.is_watching && !is_document && !file.is_settled;
        let end = last_line_end.filter(|_| is_being_written).unwrap_or(file.state.size);
        let size = end.saturating_sub(start.offset);
        let mut handle = file.handle.try_clone()?;
        handle.seek(io::SeekFrom::Start(start.offset))?;
        let mut input = decompress_input(progress_bar.wrap_read(handle.take(size)))?;
        if raw_bodies::is_index(path) {
            input = Box::new(raw_bodies::IndexReader::new(input, path));
        }
        let size_hint = if last_line_end.is_some() { size as usize } else { usize::MAX };
        let framer = Framer::new(input, size_hint, limits::MAX_FILE_RECORD_BYTES).with_line_offset(start.line_count);
        Ok(OpenedFile { framer, last_line_end, sample_digest })
    }
}

/// For standard input and pipes.
fn open_stream(path: &Path, progress_bar: &ProgressBar) -> io::Result<Framer> {
    let input: Input = if path == Path::new(STDIN_PATH) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    Ok(Framer::new(decompress_input(progress_bar.wrap_read(input))?, usize::MAX, limits::MAX_FILE_RECORD_BYTES))
}
