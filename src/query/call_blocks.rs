//! The component, tool name and size of each block of a call.

use serde::Serialize;
use utoipa::ToSchema;

use super::reader::LedgerReader;
use crate::{
    domain::{Block, CallRecord, ContentBlock, LogFormat, Prompt, RequestPath, Segments},
    store::Result,
};

#[derive(Debug, Serialize, ToSchema)]
pub struct CallBlocks {
    /// Empty when the log has no request.
    pub prompt_blocks: Vec<PromptBlock>,
    pub response_blocks: Vec<BlockSummary>,
    /// For a call from a transcript: the user messages and tool results since its parent call. Otherwise null.
    pub appended_blocks: Option<Vec<BlockSummary>>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct BlockSummary {
    /// Such as `tool_definition`, `system`, `user_text` or `tool_result`.
    pub component: &'static str,
    pub tool: Option<String>,
    /// Approximate bytes of text.
    pub size: u32,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct PromptBlock {
    /// Such as `tools[0]` or `messages[4].content[1]`.
    pub path: String,
    #[serde(flatten)]
    pub block: BlockSummary,
}

/// `segments` must contain the segments of the call's prompt.
pub(super) async fn load_call_blocks(
    reader: &mut LedgerReader,
    record: &CallRecord,
    segments: &Segments,
) -> Result<CallBlocks> {
    let call = &record.call;
    let is_transcript = call.format == LogFormat::Transcript;
    Ok(CallBlocks {
        prompt_blocks: call.prompt.as_ref().map_or_default(|prompt| list_prompt_blocks(prompt, segments)),
        response_blocks: call.response.blocks.iter().map(BlockSummary::from).collect(),
        appended_blocks: if is_transcript { Some(load_appended_blocks(reader, record).await?) } else { None },
    })
}

fn list_prompt_blocks(prompt: &Prompt, segments: &Segments) -> Vec<PromptBlock> {
    let mut blocks = Vec::new();
    for (index, block) in (0..).zip(prompt.tools.iter_blocks(segments)) {
        blocks.push(PromptBlock::new(RequestPath::Tool(index), block));
    }
    for (index, block) in (0..).zip(prompt.system.iter_blocks(segments)) {
        blocks.push(PromptBlock::new(RequestPath::System(index), block));
    }
    let message_blocks: Vec<_> = prompt.messages.iter_blocks(segments).collect();
    for (message_index, message) in (0..).zip(message_blocks.chunk_by(|_, next| !next.is_message_start)) {
        for (block_index, block) in (0..).zip(message) {
            blocks.push(PromptBlock::new(RequestPath::Message(message_index, block_index), block));
        }
    }
    blocks
}

async fn load_appended_blocks(reader: &mut LedgerReader, record: &CallRecord) -> Result<Vec<BlockSummary>> {
    // The parent is unknown until the call is analyzed.
    let Some(analysis) = &record.analysis else { return Ok(Vec::new()) };
    // An input at the time of a call precedes that call.
    let range = analysis.parent.map_or(0, |parent| parent.at + 1)..record.call.at + 1;
    let mut blocks = reader.load_transcript_blocks(&record.call, range).await?;
    let parents = reader.find_calls_by_position(analysis.parent.as_slice()).await?;
    let parent_blocks = parents.first().map_or_default(|parent| parent.call.response.blocks.as_slice());
    // A transcript's tool result has only the id of its `tool_use` block, which has the name.
    for block in blocks.iter_mut().filter(|block| block.tool_name.is_none() && block.tool_use_id.is_some()) {
        let tool_use = parent_blocks.iter().find(|parent_block| parent_block.tool_use_id == block.tool_use_id);
        block.tool_name = tool_use.and_then(|tool_use| tool_use.tool_name.clone());
    }
    Ok(blocks.iter().map(BlockSummary::from).collect())
}

impl PromptBlock {
    fn new(path: RequestPath, block: &Block) -> PromptBlock {
        let tool = block.tool_name.as_deref().map(String::from);
        PromptBlock {
            path: path.to_string(),
            block: BlockSummary { component: block.component.into(), tool, size: block.size },
        }
    }
}

impl From<&ContentBlock> for BlockSummary {
    fn from(block: &ContentBlock) -> BlockSummary {
        let tool = block.tool_name.as_deref().map(String::from);
        BlockSummary { component: block.component.into(), tool, size: block.size }
    }
}
