//! A call that waits for upload, with or without its bodies.

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;

use super::{recording::Recording, spool::BackupFile};

pub struct Record {
    content: Content,
    /// The file that has a copy of the usage, once the record has waited for the server.
    pub backup: OnceLock<Arc<BackupFile>>,
}

enum Content {
    Full(Box<Recording>),
    /// One line of JSON, with its line break, that has no prompt or response text.
    UsageOnly(Bytes),
}

pub type Records = VecDeque<Arc<Record>>;

impl Record {
    pub fn from_recording(recording: Recording) -> Record {
        Record { content: Content::Full(Box::new(recording)), backup: OnceLock::new() }
    }

    pub fn from_usage_only_line(line: Bytes) -> Record {
        Record { content: Content::UsageOnly(line), backup: OnceLock::new() }
    }

    pub fn has_bodies(&self) -> bool {
        matches!(self.content, Content::Full(_))
    }

    pub fn to_usage_only(&self) -> Record {
        Record { content: Content::UsageOnly(self.to_usage_only_line()), backup: self.backup.clone() }
    }

    pub fn estimate_size_bytes(&self) -> usize {
        match &self.content {
            Content::Full(recording) => recording.estimate_size_bytes(),
            Content::UsageOnly(line) => line.len(),
        }
    }

    pub fn to_json_line(&self) -> Bytes {
        match &self.content {
            Content::Full(recording) => recording.to_json_line(),
            Content::UsageOnly(line) => line.clone(),
        }
    }

    pub fn to_usage_only_line(&self) -> Bytes {
        match &self.content {
            Content::Full(recording) => recording.to_usage_only_line(),
            Content::UsageOnly(line) => line.clone(),
        }
    }
}
