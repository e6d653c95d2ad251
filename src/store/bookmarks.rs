//! The `bookmarks` table: how far each imported file has been read.

use super::{
    error::Result,
    sql::{define_row, sql},
    transaction::{ReadTransaction, WriteTransaction},
};

define_row! {
    #[derive(serde::Serialize, serde::Deserialize)]
    pub struct Bookmark in "bookmarks" {
        /// The digest of the file's absolute path.
        path_digest: i64,
        size: i64,
        modified_at: i64,
        /// Whether every record up to the bookmark could be read.
        is_clean: bool,
        /// Whether the file had been unmodified for long enough that its last line was complete.
        was_settled: bool,
        /// The offset after the last whole line. `None` for a file that cannot be resumed.
        resume_offset: Option<i64>,
        /// The number of lines before `resume_offset`.
        resume_line_count: i64,
        /// The digest of the file's first bytes and of those before `resume_offset`.
        resume_sample_digest: i64,
        /// The digest of the labels and the time that flags gave to the file's calls.
        flags_digest: i64,
        /// The digest of the file's device and inode, which a rename preserves.
        file_id: Option<i64>,
        /// The digest of the settings that the file was parsed with.
        parser_digest: i64,
        /// The digest of all whole blocks before `resume_offset`. `None` for a large file without rejections.
        prefix_digest: Option<i64>,
        /// The JSON of a summary with the first rejections. `None` without any, or if reading the file failed.
        rejections: Option<String>,
    }
}

impl ReadTransaction {
    pub async fn list_bookmarks(&mut self) -> Result<Vec<Bookmark>> {
        self.inner.fetch_all(sql!("SELECT * FROM bookmarks")).await
    }
}

impl WriteTransaction {
    /// The bookmarks must be of distinct paths.
    pub async fn save_bookmarks(&mut self, bookmarks: Vec<Bookmark>) -> Result<()> {
        self.inner.upsert_rows(bookmarks).await
    }
}
