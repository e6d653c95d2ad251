//! What is stored of a response besides its token counts: fingerprints and sizes, never text.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Block, Component, Digest, Micros, ResponseFingerprint, Tokens};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResponseMetadata {
    pub fingerprint: Option<ResponseFingerprint>,
    pub blocks: Vec<ContentBlock>,
    /// One entry for each compaction block; `None` where the block has no summary.
    pub summaries: Vec<Option<Block>>,
    /// False when the log does not have the response's whole content.
    pub has_content: bool,
    /// The counts are sums over a server-tool loop, so they are not a prompt size.
    pub is_usage_summed: bool,
    /// The counts are sums over several requests, such as a whole batch. `is_usage_summed` is set too.
    pub is_aggregate: bool,
    /// The counts of the first model run of such a loop. Only a stream reports them.
    pub first_run_tokens: Option<Tokens>,
    /// Tokens that context editing removed.
    pub cleared_tokens: u64,
    /// The API removed thinking blocks from the prompt.
    pub has_dropped_thinking: bool,
    /// The API's `cache_miss_reason`.
    pub diagnosis: Option<String>,
    /// The digest of the effort that a transcript line names.
    pub effort: Option<Digest>,
}

/// A content block of a response or of a transcript line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ContentBlock {
    pub component: Component,
    /// Equal for two copies of the block.
    pub digest: Digest,
    pub tool_name: Option<Arc<str>>,
    /// The digest of the id that joins a `tool_result` block to its `tool_use` block.
    pub tool_use_id: Option<Digest>,
    /// Approximate bytes of text, on the same scale as [`Block::size`].
    pub size: u32,
}

/// A user message or tool result in a transcript. It is part of the prompt of the conversation's next call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TranscriptInput {
    /// The digest of the line's `uuid`, equal for copies of the line.
    pub id: Digest,
    pub conversation: String,
    pub agent: String,
    pub at: Micros,
    pub blocks: Vec<ContentBlock>,
}
