//! The metadata by which an import tells whether a file has changed or moved.

use std::fs::Metadata;

use crate::domain::{Digest, Micros};

#[derive(Clone, Copy, PartialEq)]
pub struct FileState {
    /// The same under every path of the file, and after a rename. `None` on a platform without inodes.
    pub id: Option<Digest>,
    pub size: u64,
    pub modified_at: Micros,
}

impl From<&Metadata> for FileState {
    fn from(metadata: &Metadata) -> FileState {
        let modified = metadata.modified().ok().and_then(|time| jiff::Timestamp::try_from(time).ok());
        let modified_at = modified.unwrap_or_default().as_microsecond();
        FileState { id: get_file_id(metadata), size: metadata.len(), modified_at }
    }
}

#[cfg(unix)]
fn get_file_id(metadata: &Metadata) -> Option<Digest> {
    use std::os::unix::fs::MetadataExt;
    Some(Digest(metadata.dev()).chain_digest(Digest(metadata.ino())))
}

#[cfg(not(unix))]
fn get_file_id(_: &Metadata) -> Option<Digest> {
    None
}
