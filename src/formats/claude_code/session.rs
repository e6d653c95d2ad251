//! What the earlier lines of an input have shown about its sessions.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::{
    domain::{ConversationLabel, ConversationLabelKind, Digest, Micros, time},
    formats::{
        exchange::Hints,
        json::RawObject,
        project::{is_within, name_project},
    },
};

const MAX_DIRECTORY_BYTES: usize = 4096;
const MAX_ROOTS: usize = 16;
const MAX_LABELS: usize = 64;
const MAX_NAME_BYTES: usize = 128;
/// Added to the time of a title that the user has set, so that it is later than any generated one.
const CUSTOM_TITLE_OFFSET: Micros = time::LATEST;

#[derive(Clone, Debug, Default)]
pub struct Sessions {
    /// By conversation id.
    sessions: HashMap<String, Session>,
    /// The session of the last line.
    last_id: String,
    /// The sessions that have had a line since their labels were last taken.
    changed_ids: HashSet<String>,
    /// By the digest of an agent's id, or of the id of the tool call that started it.
    subagent_types: HashMap<Digest, String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Session {
    roots: Vec<Root>,
    pub project: Option<String>,
    pub version: Option<String>,
    last_at: Micros,
    labels: BTreeMap<(ConversationLabelKind, String), Micros>,
    /// The digests of the `uuid`s of its lines.
    line_ids: HashSet<Digest>,
    /// The main agent's last response.
    pub last_message_id: Option<String>,
    /// A total came before any call, so the order of the lines does not tell which calls a total includes.
    pub is_unordered: bool,
    pub has_calls: bool,
    /// Of each response since the last total, by the digest of its id.
    pub turn_prompt_tokens: HashMap<Digest, u64>,
    /// Its lines name their skill themselves.
    pub has_attribution: bool,
    /// By agent id.
    pub active_skills: HashMap<String, ActiveSkill>,
    /// By agent id: the events of the open stream that its usage depends on.
    pub open_streams: HashMap<String, Vec<String>>,
}

/// A working directory that no earlier one contains.
#[derive(Clone, Debug)]
pub(super) struct Root {
    pub directory: String,
    pub project: Option<String>,
    pub has_branch: bool,
}

#[derive(Clone, Debug)]
pub(super) struct ActiveSkill {
    pub name: String,
    /// The response that invoked it, and so did not yet run under it.
    pub message_id: Option<String>,
}

/// The model writes the name of a skill or a subagent, so a value that is not an identifier can be prompt text.
pub(super) fn parse_name(object: &RawObject, field: &str) -> Option<String> {
    object.get_string(field).filter(|name| name.len() <= MAX_NAME_BYTES && !name.contains(char::is_whitespace))
}

impl Sessions {
    pub fn is_empty(&self) -> bool {
        self.sessions.is_empty() && self.subagent_types.is_empty()
    }

    pub(super) fn get_session(&mut self, id: &str) -> &mut Session {
        if self.last_id != id {
            self.last_id = id.into();
        }
        if !self.changed_ids.contains(id) {
            self.changed_ids.insert(id.into());
            self.sessions.entry(id.into()).or_default();
        }
        self.sessions.get_mut(id).expect("a changed session exists")
    }

    pub fn add_subagent_type(&mut self, id: &str, subagent_type: String) {
        self.subagent_types.insert(Digest::from_bytes(id), subagent_type);
    }

    pub(super) fn find_subagent_type(&self, id: Digest) -> Option<String> {
        self.subagent_types.get(&id).cloned()
    }

    /// A `summary` line names no session, but the last line that it covers. That can be in another file.
    pub(super) fn add_summary(&mut self, line_id: &str, title: String) {
        let session = self.get_session(&self.last_id.clone());
        if session.line_ids.contains(&Digest::from_bytes(line_id)) {
            session.set_title(title, false);
        }
    }

    /// All labels of each session that has had a line since the last call.
    pub fn take_conversation_labels(&mut self) -> Vec<ConversationLabel> {
        let mut labels = Vec::new();
        for id in self.changed_ids.drain() {
            for ((kind, value), at) in &self.sessions[&id].labels {
                labels.push(ConversationLabel { conversation: id.clone(), kind: *kind, value: value.clone(), at: *at });
            }
        }
        labels
    }

    /// What the transcript of a subagent needs to know of its parent's.
    pub fn to_subagent_context(&self) -> Sessions {
        let keep_roots = |(id, session): (&String, &Session)| {
            (id.clone(), Session { roots: session.roots.clone(), ..Session::default() })
        };
        let sessions = self.sessions.iter().map(keep_roots).collect();
        Sessions { sessions, subagent_types: self.subagent_types.clone(), ..Sessions::default() }
    }
}

impl Session {
    /// A directory belongs to the project of an earlier one that contains it, unless only it is in a repository.
    pub fn enter_directory(&mut self, directory: &str, has_branch: bool, hints: &Hints) {
        if directory.len() > MAX_DIRECTORY_BYTES {
            return;
        }
        let contains_directory =
            |root: &&Root| is_within(directory, &root.directory) && (root.has_branch || !has_branch);
        if let Some(root) = self.roots.iter().find(contains_directory) {
            self.project.clone_from(&root.project);
            return;
        }
        self.project = name_project(directory, hints);
        self.add_root(Root { directory: directory.into(), project: self.project.clone(), has_branch });
    }

    pub fn add_root(&mut self, root: Root) {
        self.roots.retain(|other| other.directory != root.directory);
        self.roots.truncate(MAX_ROOTS - 1);
        self.roots.push(root);
    }

    pub fn add_line(&mut self, line_id: Option<&str>, at: Option<Micros>) {
        self.line_ids.extend(line_id.map(Digest::from_bytes));
        self.last_at = self.last_at.max(at.unwrap_or_default());
    }

    pub fn add_label(&mut self, kind: ConversationLabelKind, value: Option<String>) {
        let Some(value) = value else { return };
        let key = (kind, value);
        if self.labels.len() < MAX_LABELS || self.labels.contains_key(&key) {
            self.labels.insert(key, self.last_at);
        }
    }

    pub fn set_title(&mut self, title: String, is_custom: bool) {
        let at = self.last_at + if is_custom { CUSTOM_TITLE_OFFSET } else { 0 };
        self.labels.retain(|(kind, _), other_at| *kind != ConversationLabelKind::Title || *other_at > at);
        self.labels.insert((ConversationLabelKind::Title, title), at);
    }
}
