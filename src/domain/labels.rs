use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use super::Micros;

/// The app of Claude Code's calls, unless a log or a flag names another.
pub const CLAUDE_CODE_APP: &str = "claude-code";
/// The tag for the repository that a coding agent worked in.
pub const PROJECT_TAG: &str = "project";
/// The tag for the type of the subagent in [`Labels::agent`].
pub const SUBAGENT_TAG: &str = "subagent";
pub const SKILL_TAG: &str = "skill";
pub const BRANCH_TAG: &str = "branch";
pub const VERSION_TAG: &str = "claude_code_version";

/// The labels of a call. An absent label is the empty string.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Labels {
    pub app: String,
    pub user: String,
    pub conversation: String,
    /// The id of a subagent within the conversation, for logs that have no request bodies.
    pub agent: String,
    pub tags: BTreeMap<String, String>,
}

/// Describes a conversation in lists, where a search finds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConversationLabel {
    pub conversation: String,
    pub kind: ConversationLabelKind,
    pub value: String,
    /// Of several values of one kind, lists show the one with the latest time.
    pub at: Micros,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ConversationLabelKind {
    Slug,
    Project,
    Branch,
    /// It is prompt text, and so is stored only under `--keep-text`.
    Title,
}

/// Names one field of [`Labels`]. Its text form is the name in filters and in `by`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum LabelKey {
    App,
    User,
    Conversation,
    Agent,
    Tag(String),
}

/// Decides which value is kept when two copies of a call have the same label. The higher priority wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LabelPriority(pub i16);

impl LabelPriority {
    /// The value is what the format implies, such as the app `claude-code`.
    pub const DEFAULT: LabelPriority = LabelPriority(-1);
    /// The value came from a flag or a query parameter, such as `--app`.
    pub const FLAG: LabelPriority = LabelPriority(0);
    /// The value came from a flag or from the log. Format 1 did not record which.
    pub const UNKNOWN_SOURCE: LabelPriority = LabelPriority(1);
    /// The lowest priority of a value from the log. More complete records have higher ones.
    pub const LOGGED: LabelPriority = LabelPriority(2);

    /// Whether the value certainly came from the log. Odd priorities are from format 1, where it can be a flag's.
    pub fn is_logged(self) -> bool {
        self >= LabelPriority::LOGGED && self.0 % 2 == 0
    }
}

impl fmt::Display for LabelKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            LabelKey::App => formatter.write_str("app"),
            LabelKey::User => formatter.write_str("user"),
            LabelKey::Conversation => formatter.write_str("conversation"),
            LabelKey::Agent => formatter.write_str("agent"),
            LabelKey::Tag(name) => write!(formatter, "tag.{name}"),
        }
    }
}

impl FromStr for LabelKey {
    type Err = String;

    fn from_str(name: &str) -> Result<LabelKey, String> {
        match name {
            "app" => Ok(LabelKey::App),
            "user" => Ok(LabelKey::User),
            "conversation" => Ok(LabelKey::Conversation),
            "agent" => Ok(LabelKey::Agent),
            _ => match name.strip_prefix("tag.") {
                Some(tag) if !tag.is_empty() => Ok(LabelKey::Tag(tag.into())),
                _ => Err(format!("`{name}` is not a label name")),
            },
        }
    }
}

impl From<LabelKey> for String {
    fn from(key: LabelKey) -> String {
        key.to_string()
    }
}

impl TryFrom<String> for LabelKey {
    type Error = String;

    fn try_from(name: String) -> Result<LabelKey, String> {
        name.parse()
    }
}

impl Labels {
    pub fn get(&self, key: &LabelKey) -> &str {
        match key {
            LabelKey::App => &self.app,
            LabelKey::User => &self.user,
            LabelKey::Conversation => &self.conversation,
            LabelKey::Agent => &self.agent,
            LabelKey::Tag(name) => self.tags.get(name).map_or("", String::as_str),
        }
    }

    /// `value` must not be empty.
    pub fn set(&mut self, key: &LabelKey, value: &str) {
        let field = match key {
            LabelKey::App => &mut self.app,
            LabelKey::User => &mut self.user,
            LabelKey::Conversation => &mut self.conversation,
            LabelKey::Agent => &mut self.agent,
            LabelKey::Tag(name) => self.tags.entry(name.clone()).or_default(),
        };
        value.clone_into(field);
    }

    /// The labels that have a value, in key order.
    pub fn iter(&self) -> impl Iterator<Item = (LabelKey, &str)> {
        let fields = [LabelKey::App, LabelKey::User, LabelKey::Conversation, LabelKey::Agent].map(|key| {
            let value = self.get(&key);
            (key, value)
        });
        let tags = self.tags.iter().map(|(name, value)| (LabelKey::Tag(name.clone()), value.as_str()));
        fields.into_iter().filter(|(_, value)| !value.is_empty()).chain(tags)
    }
}
