//! Restores what earlier lines have shown, for a transcript that is resumed or that belongs to a subagent.

use std::{
    fs::{self, File},
    io::{Read, Seek},
    path::{Path, PathBuf},
    sync::Mutex,
};

use foldhash::HashMap;

use crate::{
    domain::{Digest, limits::MAX_FILE_RECORD_BYTES},
    formats::{
        Hints, InputContext, RecordParser, Splitter,
        claude_code::Sessions,
        framing::{Framer, decompress_input},
        json::RawObject,
    },
};

const MAX_CACHED_FILES: usize = 128;
/// A session's working directory is on its first lines.
const SESSION_START_BYTES: u64 = 256 * 1024;

#[derive(Default)]
pub struct ContextCache {
    /// By the digest of a growing file's sample at the offset that it was read to.
    by_resume_point: Mutex<HashMap<Digest, InputContext>>,
    /// By a transcript's path and the number of bytes that were scanned.
    by_parent: Mutex<HashMap<(PathBuf, u64), Sessions>>,
}

fn insert_bounded<K: std::hash::Hash + Eq, V>(cache: &Mutex<HashMap<K, V>>, key: K, value: V) {
    let mut cache = cache.lock().expect("the lock is never poisoned");
    if cache.len() == MAX_CACHED_FILES {
        cache.clear();
    }
    cache.insert(key, value);
}

impl ContextCache {
    pub fn save_context(&self, resume_key: Digest, context: InputContext) {
        insert_bounded(&self.by_resume_point, resume_key, context);
    }

    /// The context at `offset` of `file`.
    pub fn restore_context(
        &self,
        path: &Path,
        file: &File,
        offset: u64,
        resume_key: Digest,
        hints: &Hints,
    ) -> InputContext {
        if let Some(context) = self.by_resume_point.lock().expect("the lock is never poisoned").remove(&resume_key) {
            return context;
        }
        let mut context = InputContext::default();
        if let Some(sessions) = self.load_subagent_context(path, hints) {
            context.sessions = sessions;
        }
        if offset > 0
            && let Ok(file) = file.try_clone()
        {
            scan_file(file, offset, hints, &mut context);
        }
        context
    }

    /// `None` unless `path` is `SESSION/subagents/…/agent-ID.jsonl`.
    fn load_subagent_context(&self, path: &Path, hints: &Hints) -> Option<Sessions> {
        let agent_id = path.file_name()?.to_str()?.strip_prefix("agent-")?.split('.').next()?;
        let metadata =
            fs::read_to_string(path.with_file_name(format!("agent-{agent_id}.meta.json"))).unwrap_or_default();
        let subagent_type = RawObject::parse(&metadata).unwrap_or_default().get_string("agentType");
        let session_directory =
            path.ancestors().find(|directory| directory.ends_with("subagents")).and_then(Path::parent);
        // Without the metadata, only the parent's tool calls show the type.
        let max_bytes = if subagent_type.is_some() { SESSION_START_BYTES } else { u64::MAX };
        let parent = session_directory
            .and_then(|directory| self.scan_parent(directory.with_added_extension("jsonl"), max_bytes, hints));
        let mut sessions = parent.unwrap_or_default();
        if let Some(subagent_type) = subagent_type {
            sessions.add_subagent_type(agent_id, subagent_type);
        }
        Some(sessions)
    }

    fn scan_parent(&self, path: PathBuf, max_bytes: u64, hints: &Hints) -> Option<Sessions> {
        let byte_count = path.metadata().ok().filter(fs::Metadata::is_file)?.len().min(max_bytes);
        let key = (path, byte_count);
        if let Some(sessions) = self.by_parent.lock().expect("the lock is never poisoned").get(&key) {
            return Some(sessions.clone());
        }
        let mut context = InputContext::default();
        scan_file(File::open(&key.0).ok()?, byte_count, hints, &mut context);
        let sessions = context.sessions.to_subagent_context();
        insert_bounded(&self.by_parent, key, sessions.clone());
        Some(sessions)
    }
}

/// Stops early at a file whose lines are independent. An error only leaves the context incomplete.
fn scan_file(mut file: File, byte_count: u64, hints: &Hints, context: &mut InputContext) {
    let Ok(input) = file.rewind().and_then(|()| decompress_input(file.take(byte_count))) else { return };
    let mut framer = Framer::new(input, usize::MAX, MAX_FILE_RECORD_BYTES);
    let mut parser = RecordParser { splitter: &mut Splitter::default(), context, hints };
    while let Ok(frames) = framer.read_chunk() {
        for frame in &frames {
            parser.parse_frame(frame, &mut |_| {});
        }
        if framer.is_done() || parser.context.is_empty() {
            break;
        }
    }
}
