//! Private files of usage-only records that a server has not acknowledged.
//! A file appears atomically and changes only under its lock, so that several proxies can share a directory.

use std::{
    fs::{self, File, TryLockError},
    io::{self, BufWriter, ErrorKind, Read, Write},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use crate::system::create_private_directory;
use bytes::Bytes;
use reqwest::Url;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

const FILE_EXTENSION: &str = "jsonl";
/// The length of the URL's hash in the directory name.
const URL_HASH_BYTES: usize = 16;

#[derive(Clone)]
pub struct Spool {
    directory: PathBuf,
}

/// A file that no other proxy opens until this value is dropped.
pub struct SpoolFile {
    _lock: File,
    pub lines: Vec<Bytes>,
}

/// A locked file with the usage of records that are also in memory. Dropping it deletes it, unless it is kept.
pub struct BackupFile {
    file: File,
    path: PathBuf,
    is_kept: AtomicBool,
}

impl Spool {
    /// Each server has its own subdirectory of `root`, so that its records reach no other server.
    pub fn new(root: &Path, ingest_url: &Url) -> Spool {
        let url_hash = Sha256::digest(ingest_url.as_str());
        let hex_hash: String = url_hash[..URL_HASH_BYTES].iter().map(|byte| format!("{byte:02x}")).collect();
        Spool { directory: root.join(format!("proxy-{hex_hash}")) }
    }

    pub fn log_write_error(&self, error: &io::Error) {
        tracing::error!(%error, directory = %self.directory.display(), "cannot write to the spool (--spool-dir)");
    }

    /// Writes `lines` to a new file.
    pub fn write_file(&self, lines: impl Iterator<Item = Bytes>) -> io::Result<()> {
        let mut writer = BufWriter::new(self.create_temporary_file()?);
        for line in lines {
            writer.write_all(&line)?;
        }
        let file = writer.into_inner()?;
        file.as_file().sync_all()?;
        let path = file.path().with_extension(FILE_EXTENSION);
        file.persist(path)?;
        Ok(())
    }

    pub fn create_backup_file(&self) -> io::Result<BackupFile> {
        let file = self.create_temporary_file()?;
        // Without file locks, a proxy can send and delete the file early. `BackupFile::try_keep` detects that.
        _ = file.as_file().try_lock();
        let path = file.path().with_extension(FILE_EXTENSION);
        Ok(BackupFile { file: file.persist(&path)?, path, is_kept: AtomicBool::new(false) })
    }

    /// The file has mode 0600 and a random name.
    fn create_temporary_file(&self) -> io::Result<NamedTempFile> {
        create_private_directory(&self.directory)?;
        let prefix = format!("{}-", jiff::Timestamp::now().as_microsecond());
        tempfile::Builder::new().prefix(&prefix).suffix(".tmp").tempfile_in(&self.directory)
    }

    /// Returns the oldest file first.
    pub fn list_files(&self) -> io::Result<Vec<PathBuf>> {
        let entries = match fs::read_dir(&self.directory) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(vec![]),
            result => result?,
        };
        let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == FILE_EXTENSION));
        paths.sort();
        Ok(paths)
    }
}

impl SpoolFile {
    /// Returns `None` if a proxy is writing or sending the file, or has sent it.
    pub fn open(path: &Path) -> io::Result<Option<SpoolFile>> {
        let mut file = match File::options().read(true).write(true).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result?,
        };
        // Without file locks, two proxies can send one file. The server counts each call once.
        if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) || !path.exists() {
            return Ok(None);
        }
        let mut content = Vec::new();
        file.read_to_end(&mut content)?;
        let content = Bytes::from(content);
        // A backup file ends in a partial line if its last write was interrupted.
        let lines = content.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n"));
        Ok(Some(SpoolFile { _lock: file, lines: lines.map(|line| content.slice_ref(line)).collect() }))
    }
}

impl BackupFile {
    pub fn get_size_bytes(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    pub fn append_line(&self, line: &[u8]) -> io::Result<()> {
        (&self.file).write_all(line)
    }

    /// Leaves the file for the next proxy. Returns false if it is missing or cannot be synced.
    pub fn try_keep(&self) -> bool {
        let is_kept = self.is_kept.load(Ordering::Relaxed) || (self.path.exists() && self.file.sync_all().is_ok());
        self.is_kept.store(is_kept, Ordering::Relaxed);
        is_kept
    }
}

impl Drop for BackupFile {
    fn drop(&mut self) {
        if !*self.is_kept.get_mut() {
            _ = fs::remove_file(&self.path);
        }
    }
}
