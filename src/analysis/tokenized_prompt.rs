//! The prompt of one iteration, calibrated to the token counts that the API reported for it.

use super::{
    percent::{exceeds_percent, reaches_percent},
    prompt_layout::{BYTES_PER_TOKEN, PromptLayout},
};
use crate::domain::{
    Block, BlockKind, Call, CallPosition, CallRecord, Digest, Iteration, IterationKind, Segments, Thread, Tokens, Ttl,
    Usd,
};

/// The highest minimum cacheable length of any model. It is assumed where the real one is unknown.
pub const HIGHEST_MIN_CACHEABLE_TOKENS: u64 = 4096;
/// An allowance for the text that the API puts around a summary.
const SUMMARY_FRAMING_BYTES: u64 = 400;
/// Uncached input above this share of a new summary's estimated size shows that the summary was not cached.
const UNCACHED_SUMMARY_PERCENT: u64 = 50;
/// Uncached input below this share of the cached tokens shows a breakpoint at the end of the prompt.
pub const TRAILING_INPUT_PERCENT: u64 = 5;

#[derive(Debug)]
pub struct TokenizedPrompt<'a> {
    pub layout: PromptLayout<'a>,
    /// As reported.
    pub tokens: Tokens,
    /// False when `tokens` are sums over a server-tool loop.
    pub is_single_run: bool,
    /// True for [`CallPrompts::after_summary`].
    pub is_after_summary: bool,
    pub iteration: &'a Iteration,
}

/// The prompts of one call.
#[derive(Debug)]
pub struct CallPrompts<'a> {
    /// The request as it was sent.
    pub first: TokenizedPrompt<'a>,
    /// The prompt of the answer that follows the call's last compaction.
    pub after_summary: Option<TokenizedPrompt<'a>>,
}

impl<'a> CallPrompts<'a> {
    /// Tokenizes a call with the TTL from its stored analysis.
    pub fn from_record(record: &'a CallRecord, segments: &'a Segments) -> Option<CallPrompts<'a>> {
        let ttl = record.analysis.as_ref().map_or_default(|analysis| analysis.state.ttl);
        CallPrompts::tokenize_call(record, segments, ttl, None)
    }

    /// Returns `None` for a call without prompt tokens. `ttl` and `parent_entry_key` are used only where
    /// the log does not show the breakpoints or the prompt.
    pub(super) fn tokenize_call(
        record: &'a CallRecord,
        segments: &'a Segments,
        ttl: Ttl,
        parent_entry_key: Option<Digest>,
    ) -> Option<CallPrompts<'a>> {
        let call = &record.call;
        let first = call.iterations.iter().find(|iteration| iteration.kind != IterationKind::AdvisorMessage)?;
        if first.tokens.sum_prompt() == 0 || !call.is_turn() {
            return None;
        }
        let tokenizer = CallTokenizer { record, segments, ttl };
        let summary = call.response.summaries.iter().flatten().last();
        // Without the response's content, a compaction is assumed to have produced a summary.
        let has_summary = summary.is_some() || !call.response.has_content;
        let after_summary = if has_summary && let Some(answer) = find_answer_after_compaction(call) {
            Some(tokenizer.tokenize_iteration(answer, Stage::AfterSummary { summary }))
        } else {
            None
        };
        Some(CallPrompts {
            first: tokenizer.tokenize_iteration(first, Stage::First { parent_entry_key }),
            after_summary,
        })
    }
}

impl TokenizedPrompt<'_> {
    pub fn get_min_cacheable_tokens(&self) -> u64 {
        self.iteration.rate.traits.min_cacheable_tokens.unwrap_or(HIGHEST_MIN_CACHEABLE_TOKENS)
    }

    /// What the first `token_count` tokens after the cache read cost above the read rate.
    /// In a prompt, 1-hour writes follow the read, then 5-minute writes, then uncached input.
    pub fn compute_cost_above_read(&self, token_count: u64) -> Usd {
        let write_1h = token_count.min(self.tokens.write_1h);
        let write_5m = (token_count - write_1h).min(self.tokens.write_5m);
        let input = token_count - write_1h - write_5m;
        let billed_cost = self.compute_cost(Tokens { write_1h, write_5m, input, ..Tokens::default() });
        (billed_cost - self.compute_read_cost(token_count)).clamp_to_zero()
    }

    pub fn compute_read_cost(&self, token_count: u64) -> Usd {
        self.compute_cost(Tokens { read: token_count, ..Tokens::default() })
    }

    /// The cost of `tokens` at this iteration's rate.
    pub fn compute_cost(&self, tokens: Tokens) -> Usd {
        if self.iteration.is_billed {
            self.iteration.rate.get_contract_prices().compute_cost(tokens)
        } else {
            Usd::ZERO
        }
    }
}

/// The TTL of a call's longest cache entry: that of its last breakpoint, else of its writes, else `parent_ttl`.
pub fn infer_ttl(call: &Call, parent_ttl: Option<Ttl>) -> Ttl {
    if let Some((_, ttl)) = call.prompt.as_ref().and_then(|prompt| prompt.iter_breakpoints().last()) {
        return ttl;
    }
    let tokens = call.sum_billed_tokens();
    if tokens.write_5m > 0 {
        Ttl::FiveMinutes
    } else if tokens.write_1h > 0 {
        Ttl::OneHour
    } else {
        parent_ttl.unwrap_or_default()
    }
}

/// Which of a call's two prompts is tokenized.
#[derive(Clone, Copy)]
enum Stage<'a> {
    First {
        parent_entry_key: Option<Digest>,
    },
    /// `summary` is `None` when the log does not have the response's content.
    AfterSummary {
        summary: Option<&'a Block>,
    },
}

struct CallTokenizer<'a> {
    record: &'a CallRecord,
    segments: &'a Segments,
    ttl: Ttl,
}

impl<'a> CallTokenizer<'a> {
    fn tokenize_iteration(&self, iteration: &'a Iteration, stage: Stage<'a>) -> TokenizedPrompt<'a> {
        let response = &self.record.call.response;
        let tokens = response.first_run_tokens.unwrap_or(iteration.tokens);
        let mut layout = self
            .build_layout_from_request(iteration, tokens, stage)
            .unwrap_or_else(|| self.build_layout_from_usage(tokens, stage));
        layout.calibrate_to_usage(tokens);
        TokenizedPrompt {
            layout,
            tokens,
            is_single_run: !response.is_usage_summed || response.first_run_tokens.is_some(),
            is_after_summary: matches!(stage, Stage::AfterSummary { .. }),
            iteration,
        }
    }

    /// Returns `None` if the log does not show the whole prompt, or no breakpoint explains the cached tokens.
    fn build_layout_from_request(
        &self,
        iteration: &Iteration,
        tokens: Tokens,
        stage: Stage<'a>,
    ) -> Option<PromptLayout<'a>> {
        let prompt = self.record.call.prompt.as_ref().filter(|prompt| prompt.has_full_history())?;
        let summary = match stage {
            Stage::First { .. } => None,
            Stage::AfterSummary { summary } => summary,
        };
        let mut layout = PromptLayout::from_prompt(prompt, &iteration.rate, self.segments, summary);
        if let Some(summary) = summary {
            let summary_bytes = u64::from(summary.size) + SUMMARY_FRAMING_BYTES;
            if exceeds_percent(tokens.input * BYTES_PER_TOKEN, summary_bytes, UNCACHED_SUMMARY_PERCENT) {
                layout.breakpoints.retain(|breakpoint| breakpoint.prefix_index < layout.system_end);
            }
        }
        // A gateway can add markers that the logged request does not have.
        if layout.breakpoints.is_empty() && tokens.sum_cached() > 0 {
            if reaches_percent(tokens.input, tokens.sum_cached(), TRAILING_INPUT_PERCENT) {
                return None;
            }
            layout.add_trailing_breakpoint(self.ttl);
        }
        layout.has_blocks().then_some(layout)
    }

    fn build_layout_from_usage(&self, tokens: Tokens, stage: Stage) -> PromptLayout<'a> {
        let (stage_name, parent_entry_key) = match stage {
            Stage::First { parent_entry_key } => ("first", parent_entry_key),
            Stage::AfterSummary { .. } => ("after", None),
        };
        let own_key = hash_position(self.record.position).chain_bytes(stage_name);
        PromptLayout::from_usage(tokens, self.ttl, own_key, parent_entry_key, self.count_new_positions())
    }

    /// The lookback positions after the parent's entry: one for the parent's response, and those of the
    /// new messages where a server-side thread shows them.
    fn count_new_positions(&self) -> u32 {
        let mut position_count = 1;
        if let Some(prompt) = &self.record.call.prompt
            && let Some(Thread::Continue(_)) = prompt.thread
        {
            let mut follows_tool_result = false;
            for block in prompt.messages.iter_blocks(self.segments) {
                let is_tool_result = block.kind == BlockKind::ToolResult;
                if !(is_tool_result && follows_tool_result) {
                    position_count += 1;
                }
                follows_tool_result = is_tool_result;
            }
        }
        position_count
    }
}

fn find_answer_after_compaction(call: &Call) -> Option<&Iteration> {
    let compaction_index = call.iterations.iter().rposition(|iteration| iteration.kind == IterationKind::Compaction)?;
    call.iterations[compaction_index..].iter().find(|iteration| iteration.is_answer())
}

fn hash_position(position: CallPosition) -> Digest {
    Digest::from_bytes(position.at.to_le_bytes()).chain_bytes(position.rank.to_le_bytes())
}
