//! Estimates the output that a transcript omits, where a line has only the placeholder count of a stream's start.

use derive_more::{AddAssign, Sub, SubAssign};

use crate::domain::{Call, CallStatus, Component, LogFormat, Tokens, Usd};

/// Fitted to real transcripts: to their final counts where they have them, and else to the growth of the next prompt.
const BYTES_PER_OUTPUT_TOKEN: f64 = 3.0;
const TOKENS_PER_TOOL_CALL: u64 = 50;

#[derive(Clone, Copy, Debug, Default, AddAssign, Sub, SubAssign)]
pub struct MissingOutput {
    pub call_count: i64,
    pub cost: Usd,
}

/// A remainder bills output that the calls of its session omit, so its estimate is negative.
pub fn estimate_missing_output(call: &Call) -> MissingOutput {
    let logged_tokens = call.get_top_level_tokens().output;
    let compute_cost = |output| call.rate.get_contract_prices().compute_cost(Tokens { output, ..Tokens::default() });
    if call.is_remainder() {
        return MissingOutput { call_count: 0, cost: -compute_cost(logged_tokens) };
    }
    if call.format != LogFormat::Transcript || call.status != CallStatus::Truncated {
        return MissingOutput::default();
    }
    let blocks = &call.response.blocks;
    let byte_count: u64 = blocks.iter().map(|block| u64::from(block.size)).sum();
    let tool_call_count = blocks.iter().filter(|block| block.component == Component::ToolUse).count() as u64;
    let estimated_tokens = (byte_count as f64 / BYTES_PER_OUTPUT_TOKEN) as u64 + tool_call_count * TOKENS_PER_TOOL_CALL;
    MissingOutput { call_count: 1, cost: compute_cost(estimated_tokens.saturating_sub(logged_tokens)) }
}
