//! The bookmarks of `import --server`, in a private file for each of the server's databases.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use foldhash::HashMap;

use crate::{store::Bookmark, system::write_private_file};

pub struct SentFiles {
    path: PathBuf,
}

impl SentFiles {
    pub fn new(state_directory: &Path, ledger_id: u64) -> SentFiles {
        SentFiles { path: state_directory.join(format!("sent-{ledger_id:016x}.json")) }
    }

    /// A file that is absent or invalid has none, so that everything is sent again.
    pub fn load_bookmarks(&self) -> Vec<Bookmark> {
        fs::read(&self.path).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    /// Keeps the bookmarks of other paths, which another import can have written.
    pub fn save_bookmarks(&self, changed: Vec<Bookmark>) -> Result<()> {
        let all = self.load_bookmarks().into_iter().chain(changed);
        let by_path: HashMap<_, _> = all.map(|bookmark| (bookmark.path_digest, bookmark)).collect();
        let json = serde_json::to_vec(&Vec::from_iter(by_path.into_values())).map_err(io::Error::from)?;
        write_private_file(&self.path, &json).with_context(|| format!("cannot write {}", self.path.display()))
    }
}
