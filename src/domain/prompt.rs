//! What is stored of a request: fingerprints and sizes of its blocks, never their text.

use std::{fmt, str::FromStr, sync::Arc};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantArray};

use super::{Digest, FieldHasher, TextSketch, Ttl};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prompt {
    pub tools: BlockChain,
    pub system: BlockChain,
    pub messages: BlockChain,
    pub markers: Vec<CacheMarker>,
    /// The TTL of the top-level `cache_control`.
    pub automatic_ttl: Option<Ttl>,
    /// The parameters that are part of the cache key and differ from their default.
    pub settings: Vec<(Setting, Digest)>,
    /// The last assistant turns of the history, newest first.
    pub recent_turns: Vec<AssistantTurn>,
    pub thread: Option<Thread>,
    pub compaction: Option<CompactionRequest>,
    /// A short hash of `max_tokens` and `stop_sequences`. Like `is_streamed`, it is used only for deduplication.
    pub response_limits: u16,
    pub is_streamed: bool,
    /// Whether the request has a parameter with which the API rejects `max_tokens: 0`.
    pub rejects_refresh: bool,
}

/// A list of blocks. Its prefix is stored once, as a linked list of segments that other chains share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BlockChain {
    /// The id of the last shared segment.
    pub head: Option<Digest>,
    /// The blocks after that segment.
    pub tail: Vec<Block>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub previous: Option<Digest>,
    pub blocks: Vec<Block>,
}

/// Segments by id. An id is the hash of all blocks up to the segment's end.
pub type Segments = HashMap<Digest, Arc<Segment>>;

/// A tool definition, a system block or a content block of a prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub digest: Digest,
    /// Equal for blocks that have the same words in any order.
    pub word_hash: [u8; 3],
    /// As `word_hash`, without the words that contain a digit.
    pub digitless_word_hash: [u8; 3],
    /// Set for a long system block.
    pub sketch: Option<Arc<TextSketch>>,
    /// Approximate bytes of text. It apportions reported token counts between blocks.
    pub size: u32,
    /// The block contains a document, so `size` does not predict its token count.
    pub is_opaque: bool,
    pub kind: BlockKind,
    pub component: Component,
    pub is_message_start: bool,
    /// Set for a tool's definition, its calls and, where the request has the call, its results.
    pub tool_name: Option<Arc<str>>,
    /// The digest of the id that joins a `tool_result` block to its `tool_use` block.
    pub tool_use_id: Option<Digest>,
}

/// How the cache treats a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BlockKind {
    Content,
    ToolUse,
    ToolResult,
    Thinking,
    /// A compaction block that has a summary.
    Summary,
    /// Has an index in the request but is not part of the cached prefix, such as a deferred tool.
    Ignored,
}

/// The part of the bill that a block's tokens belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Component {
    /// The block could not be parsed, or format 1 did not record its role.
    Unattributed,
    ToolDefinition,
    System,
    UserText,
    Image,
    Document,
    ToolResult,
    Compaction,
    Thinking,
    AssistantText,
    ToolUse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Section {
    Tools,
    System,
    Messages,
}

/// A `cache_control` on a block.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CacheMarker {
    pub section: Section,
    /// The index among all blocks of the section.
    pub block_index: u32,
    pub ttl: Ttl,
    pub placement: Placement,
}

/// Where a breakpoint is in the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Placement {
    Tools,
    System,
    CompactionBlock,
    EarlierMessage,
    LastMessage,
    Automatic,
}

/// A request parameter or header that is part of the cache key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Setting {
    Workspace,
    Speed,
    Citations,
    ToolChoice,
    Thinking,
    #[strum(serialize = "output_config.effort")]
    Effort,
    Images,
    #[strum(serialize = "output_config.format")]
    OutputFormat,
    ContextManagement,
    #[strum(serialize = "anthropic-beta")]
    Betas,
    /// Claude Code's first system block, on an upstream that may not remove it.
    #[strum(serialize = "x-anthropic-billing-header")]
    Attribution,
}

impl Setting {
    pub fn is_header(self) -> bool {
        matches!(self, Self::Workspace | Self::Betas)
    }

    /// The first section that a change of this setting invalidates. `None` where the API does not document it.
    pub fn get_invalidated_section(self) -> Option<Section> {
        match self {
            Self::Workspace => Some(Section::Tools),
            Self::Speed | Self::Citations => Some(Section::System),
            Self::ToolChoice | Self::Thinking | Self::Effort | Self::Images => Some(Section::Messages),
            Self::OutputFormat | Self::ContextManagement | Self::Betas | Self::Attribution => None,
        }
    }
}

/// Identifies an assistant turn, both in a response and in a later request's history.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResponseFingerprint {
    pub digest: Digest,
    /// False for a short text, such as "OK", that unrelated calls can also return.
    pub is_distinctive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AssistantTurn {
    pub fingerprint: ResponseFingerprint,
    /// The index of its first block among all message blocks.
    pub block_index: u32,
}

/// The request's `thread` parameter.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Thread {
    Create,
    /// The request has only the new messages. The digest is of `previous_message_id`.
    Continue(Digest),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CompactionRequest {
    Threshold { trigger: u64 },
    OnDemand,
}

/// A location in a request. Its text form follows the API's JSON, such as `messages[4].content[1]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum RequestPath {
    Model,
    Setting(Setting),
    Tool(u32),
    System(u32),
    /// The index of the message, then of the block in it.
    Message(u32, u32),
    /// Any message. The index changes on each turn, so findings are grouped without it.
    Messages,
}

impl fmt::Display for RequestPath {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            RequestPath::Model => formatter.write_str("model"),
            RequestPath::Setting(setting) => formatter.write_str(setting.into()),
            RequestPath::Tool(index) => write!(formatter, "tools[{index}]"),
            RequestPath::System(index) => write!(formatter, "system[{index}]"),
            RequestPath::Message(message, block) => write!(formatter, "messages[{message}].content[{block}]"),
            RequestPath::Messages => formatter.write_str("messages"),
        }
    }
}

impl FromStr for RequestPath {
    type Err = String;

    fn from_str(text: &str) -> Result<RequestPath, String> {
        let make_error = || format!("`{text}` is not a request path");
        let parse_index = |digits: &str| digits.parse().map_err(|_| make_error());
        match text.split(['[', ']']).collect::<Vec<_>>()[..] {
            ["model"] => Ok(RequestPath::Model),
            ["messages"] => Ok(RequestPath::Messages),
            ["tools", index, ""] => Ok(RequestPath::Tool(parse_index(index)?)),
            ["system", index, ""] => Ok(RequestPath::System(parse_index(index)?)),
            ["messages", message, ".content", block, ""] => {
                Ok(RequestPath::Message(parse_index(message)?, parse_index(block)?))
            }
            _ => text.parse().map(RequestPath::Setting).map_err(|_| make_error()),
        }
    }
}

impl BlockChain {
    /// All blocks in order. `segments` must contain the chain's segments.
    pub fn iter_blocks<'a>(&'a self, segments: &'a Segments) -> impl Iterator<Item = &'a Block> {
        let find_segment = |id: Option<Digest>| segments.get(&id?);
        let newest_first: Vec<_> =
            std::iter::successors(find_segment(self.head), |segment| find_segment(segment.previous)).collect();
        newest_first.into_iter().rev().flat_map(|segment| &segment.blocks).chain(&self.tail)
    }

    pub fn compute_digest(&self) -> Digest {
        self.tail.iter().fold(self.head.unwrap_or_default(), |digest, block| digest.chain_digest(block.digest))
    }
}

impl Prompt {
    /// The id of the last shared segment of each section.
    pub fn iter_heads(&self) -> impl Iterator<Item = Digest> {
        [self.tools.head, self.system.head, self.messages.head].into_iter().flatten()
    }

    /// Equal for requests that give the model the same blocks.
    pub fn compute_digest(&self) -> Digest {
        let tools = self.tools.compute_digest();
        tools.chain_digest(self.system.compute_digest()).chain_digest(self.messages.compute_digest())
    }

    pub fn get_setting(&self, setting: Setting) -> Option<Digest> {
        self.settings.iter().find(|(name, _)| *name == setting).map(|(_, value)| *value)
    }

    pub fn iter_breakpoints(&self) -> impl Iterator<Item = (Placement, Ttl)> {
        let automatic = self.automatic_ttl.map(|ttl| (Placement::Automatic, ttl));
        self.markers.iter().map(|marker| (marker.placement, marker.ttl)).chain(automatic)
    }

    /// The TTL of the breakpoints, if there are any and all have the same.
    pub fn get_uniform_ttl(&self) -> Option<Ttl> {
        let mut ttls = self.iter_breakpoints().map(|(_, ttl)| ttl);
        ttls.next().filter(|first| ttls.all(|ttl| ttl == *first))
    }

    pub fn has_full_history(&self) -> bool {
        !matches!(self.thread, Some(Thread::Continue(_)))
    }

    pub(super) fn add_to_hash(&self, hasher: &mut FieldHasher) {
        hasher.add_number("prompt", Some(self.compute_digest().0));
        // An effort equal to the model's default is omitted from `settings`, so it depends on the price catalog.
        // The attribution depends on the URL, which not every copy of a call has.
        let is_hashed = |setting: Setting| !matches!(setting, Setting::Effort | Setting::Attribution);
        for (setting, value) in self.settings.iter().filter(|(setting, _)| is_hashed(*setting)) {
            hasher.add_number(setting.into(), Some(value.0));
        }
        for marker in &self.markers {
            hasher.add_number(marker.section.into(), Some(marker.block_index));
            hasher.add_text("ttl", marker.ttl.into());
        }
        hasher.add_text("automatic_ttl", self.automatic_ttl.map_or("", Into::into));
        hasher.add_number("response_limits", Some(self.response_limits));
        hasher.add_flag("stream", self.is_streamed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn request_path_text_round_trips() {
        let indexed = [RequestPath::Tool(3), RequestPath::System(0), RequestPath::Message(12, 1)];
        let settings = Setting::VARIANTS.iter().copied().map(RequestPath::Setting);
        for path in settings.chain(indexed).chain([RequestPath::Model, RequestPath::Messages]) {
            assert_eq!(path.to_string().parse(), Ok(path));
        }
    }
}
