//! The types that format 1 stored with postcard, which encodes fields and variants by position.
//! Nothing in this file may be reordered, added or removed.

use std::collections::BTreeMap;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "postcard::fixint::le")] pub u64);

/// Defines enums with the same variant names as their current counterparts, and converts by name.
macro_rules! define_enums {
    ($($name:ident => $current:ident { $($variant:ident),* $(,)? })*) => {$(
        #[derive(Clone, Copy, Serialize, Deserialize)]
        pub enum $name { $($variant),* }

        impl From<$name> for crate::domain::$current {
            fn from(value: $name) -> Self {
                match value { $($name::$variant => Self::$variant),* }
            }
        }
    )*};
}

define_enums! {
    Format => LogFormat {
        ClaudeCodeEvent, Span, OpenInference, Litellm, Transcript, BatchResult, Bedrock, Har, Exchange,
    }
    IterationKind => IterationKind { Message, Compaction, AdvisorMessage, FallbackMessage, Unknown }
    Assumption => Assumption {
        WriteTtl, UnknownIteration, CompactionModel, PriorityTier, BedrockRegion, CachedInputConvention,
        CompactionUncached, LongContextReading, FastRate, GovCloudRate,
    }
    Fault => Fault {
        HistoryNotCached, WriteNeverRead, SummaryNotCached, CompactionDropped, CompactionEmpty, CompactionLeftover,
        CompactionLoop, CompactionCold, ThinkingPrefixChanged, ThinkingModified, CompactionNullFields,
        BetaHeaderMissing, CompactionBlockMisplaced, CompactionBlockAltered, CompactionRequestInvalid, ThreadMisused,
        BreakpointsInvalid, PromptTooLong, PrefillUnsupported,
    }
    BlockKind => BlockKind { Content, ToolUse, ToolResult, Thinking, Summary, Ignored }
    Section => Section { Tools, System, Messages }
    Placement => Placement { Tools, System, CompactionBlock, EarlierMessage, LastMessage, Automatic }
    Setting => Setting {
        Workspace, Speed, Citations, ToolChoice, Thinking, Effort, Images, OutputFormat, ContextManagement, Betas,
    }
    Ttl => Ttl { FiveMinutes, OneHour }
    Region => Region { Global, Us, Regional, GovCloud }
    Platform => Platform { Anthropic, Bedrock, Vertex, Foundry }
}

/// `calls.body`.
#[derive(Deserialize)]
pub struct CallBody {
    /// The call's own rate, then its iterations'. The last id stands for any that follow.
    pub rate_ids: Vec<Digest>,
    pub call: Call,
}

#[derive(Deserialize)]
pub struct Call {
    pub at: i64,
    pub has_logged_time: bool,
    pub duration_ms: Option<u64>,
    pub first_byte_ms: Option<u64>,
    pub format: Format,
    pub message_id: Option<String>,
    pub request_id: Option<String>,
    pub labels: Labels,
    pub status: Status,
    pub deployment: Option<String>,
    pub iterations: Vec<Iteration>,
    pub top_level_tokens: Option<Tokens>,
    pub web_searches: u64,
    pub assumptions: Vec<Assumption>,
    pub prompt: Option<Prompt>,
    pub response: Response,
}

#[derive(Serialize, Deserialize)]
pub struct Labels {
    pub app: String,
    pub user: String,
    pub conversation: String,
    pub agent: String,
    pub tags: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
pub enum Status {
    Finished,
    Truncated,
    Failed { http_status: Option<u16>, kind: String, fault: Option<Fault>, path: Option<Path> },
    Boundary { before: Option<u64>, after: Option<u64> },
}

#[derive(Serialize, Deserialize)]
pub enum Path {
    Model,
    Setting(Setting),
    Tool(u32),
    System(u32),
    Message(u32, u32),
    Messages,
}

#[derive(Deserialize)]
pub struct Iteration {
    pub kind: IterationKind,
    pub tokens: Tokens,
    pub refusal_category: Option<String>,
    pub is_billed: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u64,
    pub write_5m: u64,
    pub write_1h: u64,
    pub read: u64,
    pub output: u64,
}

#[derive(Deserialize)]
pub struct Prompt {
    pub tools: Chain,
    pub system: Chain,
    pub messages: Chain,
    pub markers: Vec<Marker>,
    pub automatic_ttl: Option<Ttl>,
    pub settings: Vec<(Setting, Digest)>,
    pub recent_turns: Vec<Turn>,
    pub thread: Option<Thread>,
    pub compaction: Option<CompactionRequest>,
    pub response_limits: u16,
    pub is_streamed: bool,
}

#[derive(Deserialize)]
pub struct Chain {
    pub head: Option<Digest>,
    pub tail: Vec<Block>,
}

/// `segments.body`.
#[derive(Deserialize)]
pub struct Segment {
    pub previous: Option<Digest>,
    pub blocks: Vec<Block>,
}

#[derive(Deserialize)]
pub struct Block {
    pub digest: Digest,
    pub word_hash: [u8; 3],
    pub digitless_word_hash: [u8; 3],
    pub size: u32,
    pub is_opaque: bool,
    pub kind: BlockKind,
    pub is_message_start: bool,
    /// Only a tool definition has one.
    pub tool_name: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Marker {
    pub section: Section,
    pub block_index: u32,
    pub ttl: Ttl,
    pub placement: Placement,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ResponseFingerprint {
    pub digest: Digest,
    pub is_distinctive: bool,
}

#[derive(Deserialize)]
pub struct Turn {
    pub fingerprint: ResponseFingerprint,
    pub block_index: u32,
}

#[derive(Deserialize)]
pub enum Thread {
    Create,
    Continue(Digest),
}

#[derive(Deserialize)]
pub enum CompactionRequest {
    Threshold { trigger: u64 },
    OnDemand,
}

#[derive(Deserialize)]
pub struct Response {
    pub fingerprint: Option<ResponseFingerprint>,
    pub summaries: Vec<Option<Block>>,
    pub has_content: bool,
    pub is_usage_summed: bool,
    pub first_run_tokens: Option<Tokens>,
    pub cleared_tokens: u64,
    pub has_dropped_thinking: bool,
    pub diagnosis: Option<String>,
}

/// `rates.body`.
#[derive(Deserialize)]
pub struct Rate {
    pub model: String,
    pub is_batch: bool,
    pub is_fast: bool,
    pub is_priority: bool,
    pub region: Region,
    pub platform: Platform,
    pub is_long_context: bool,
    pub effective_from: Option<Date>,
    pub list: Option<Prices>,
    pub contract: Option<Prices>,
    pub min_cacheable_tokens: Option<u64>,
    pub strips_thinking: bool,
    pub default_effort: Option<String>,
}

/// In attodollars.
#[derive(Deserialize)]
pub struct Prices {
    pub tokens: [i128; 5],
    pub web_search: i128,
}

/// `imports.body`.
#[derive(Deserialize)]
pub struct Bookmark {
    pub size: u64,
    pub modified_at: i64,
    pub is_clean: bool,
    pub was_settled: bool,
    pub resume: Option<Resume>,
}

#[derive(Deserialize)]
pub struct Resume {
    pub offset: u64,
    pub line_count: u64,
    /// Always the negation of the bookmark's `is_clean`.
    _has_rejections: bool,
    pub sample_digest: Digest,
}

/// `rollups.body`.
#[derive(Deserialize)]
pub struct RollupBody {
    _labels: String,
    pub cells: Vec<RollupCell>,
}

#[derive(Deserialize)]
pub struct RollupCell {
    _app: String,
    pub rate_id: Digest,
    pub topic: Topic,
    /// Without trailing zeros. For `Spend`: calls, input, output, cache reads, 5-minute writes, 1-hour
    /// writes and searches, then counts that the migration does not compare.
    pub counts: Vec<i128>,
}

/// A variant index without fields is encoded like a `u32`.
#[derive(Deserialize)]
#[expect(dead_code, reason = "the fields are decoded only to be skipped")]
pub enum Topic {
    Spend,
    Cache { outcome: u32, cause: Option<u32>, placements: u8, ttls: u8 },
    Finding { code_kind: u32, code: u32, path: Option<Path> },
    Compaction { kind: u32 },
}
