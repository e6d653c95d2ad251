//! The queries of an [`AnalysisContext`] about summaries: whether a request uses, drops or asks for one.

use super::{
    analyzed_call::{AnalyzedCall, PromptOutline},
    context::AnalysisContext,
    percent::{exceeds_percent, reaches_percent},
    prompt_layout::BYTES_PER_TOKEN,
    thread_keys::ThreadKeys,
};
use crate::domain::IterationKind;

/// A request that keeps this share of the parent's uncompacted size still has the history that was summarized.
/// A smaller one was shortened by the client.
const RETAINED_HISTORY_PERCENT: u64 = 70;
/// Messages that are rewritten to below this share of their size are a client's summary, not an edit.
const CLIENT_SUMMARY_SIZE_PERCENT: u64 = 50;
/// Without request bodies, a request up to this share of that size can be the old history and one more turn.
const MAX_GROWN_HISTORY_PERCENT: u64 = 150;
/// A compaction iteration's counts are the context's size if they reach this share of its estimate.
const MIN_REPORTED_CONTEXT_PERCENT: u64 = 50;
/// The plausible density of text, from about 6.7 to 2.2 bytes per token. A prompt's own ratio is clamped to
/// this range, because images and documents distort it.
const MIN_TOKENS_PER_BYTE: f64 = 0.15;
const MAX_TOKENS_PER_BYTE: f64 = 0.45;

impl<'a> AnalysisContext<'a> {
    /// The latest on-demand compaction whose history this prompt still has in full.
    pub fn find_history_summary(&self) -> Option<&'a AnalyzedCall> {
        let summaries = &self.history.latest_by_summarized_key;
        if summaries.is_empty() {
            return None;
        }
        let call_index = self.get_layout().prefixes.iter().filter_map(|prefix| summaries.get(&prefix.key)).max()?;
        (*call_index >= self.window.start).then(|| &self.history.calls[*call_index])
    }

    /// Whether the messages begin with a summary that the parent's prompt does not have.
    pub fn has_new_summary(&self) -> bool {
        let Some((parent, parent_prompt)) = self.get_parent_with_prompt() else { return false };
        let layout = self.get_layout();
        if layout.has_blocks() && parent_prompt.size.is_some() {
            let has_new_block =
                layout.get_summary_digest().is_some_and(|summary| Some(summary) != parent_prompt.summary);
            return has_new_block || self.is_rewritten_by_client();
        }
        let summarized_tokens = parent.get_analysis().compactions.last().and_then(|last| last.tokens_before);
        let is_shorter = summarized_tokens.is_none_or(|tokens| self.prompt.tokens.sum_prompt() < tokens);
        parent.ends_with_summary() && (is_shorter || parent.get_call().is_boundary())
    }

    /// Whether the client replaced the parent's messages by a much shorter history that starts with a new block.
    pub fn is_rewritten_by_client(&self) -> bool {
        let layout = self.get_layout();
        let (Some(parent), Some(first_message)) = (self.parent, layout.blocks.get(layout.system_end)) else {
            return false;
        };
        let Some(parent_size) = parent.final_prompt.size else { return false };
        let system_size = layout.prefixes[..layout.system_end].last().map_or(0, |prefix| prefix.size);
        let old_messages_size = parent_size.saturating_sub(system_size);
        !reaches_percent(layout.get_size() - system_size, old_messages_size, CLIENT_SUMMARY_SIZE_PERCENT)
            && layout.get_summary_digest().is_none()
            && self.get_call().has_same_prefix_as(parent.get_call())
            && parent.iter_message_blocks(self.segments).all(|block| block.digest != first_message.block.digest)
    }

    /// The call that produced the summary with which this prompt begins.
    pub fn find_summary_source(&self) -> Option<&'a AnalyzedCall> {
        let summary = self.get_layout().get_summary_digest()?;
        if let Some(parent) = self.parent
            && parent.get_analysis().compactions.iter().any(|compaction| compaction.summary == Some(summary))
        {
            return Some(parent);
        }
        let key = ThreadKeys::from_call(self.get_call()).hash_summary(summary);
        self.get_call_in_window(*self.history.calls_by_thread_key.get(&key)?.last()?)
    }

    /// Whether the parent compacted by threshold, and this request sends the old history instead of the summary.
    pub fn drops_parent_summary(&self) -> bool {
        let Some(parent) = self.parent else { return false };
        let layout = self.get_layout();
        let parent_request = parent.uncompacted_prompt.unwrap_or(parent.final_prompt);
        if !layout.has_blocks() {
            // The short context and one turn's input can reach the old size too, but they cannot be read.
            let usage = self.prompt.tokens;
            let min_tokens = parent_request.tokens + parent.get_call().get_top_level_tokens().output;
            let has_long_read = exceeds_percent(usage.read, parent_request.tokens, RETAINED_HISTORY_PERCENT);
            let is_grown = usage.sum_prompt() >= min_tokens
                && !exceeds_percent(usage.sum_prompt(), parent_request.tokens, MAX_GROWN_HISTORY_PERCENT);
            let has_read_summary = usage.read > 0 && usage.read <= parent.count_final_tokens();
            let is_shortened =
                !exceeds_percent(parent.final_prompt.tokens, parent_request.tokens, RETAINED_HISTORY_PERCENT);
            return parent.uncompacted_prompt.is_some()
                && is_shortened
                && !has_read_summary
                && (has_long_read || is_grown);
        }
        let mut compactions = parent.get_analysis().compactions.iter();
        compactions.any(|compaction| compaction.summary.is_some() && compaction.trigger_tokens.is_some())
            && parent_request.summary == layout.get_summary_digest()
            && parent_request
                .size
                .is_some_and(|size| reaches_percent(layout.get_size(), size, RETAINED_HISTORY_PERCENT))
    }

    /// The context size of the request. A compaction iteration can report much less. Then it is the parent's
    /// reported size plus an estimate of the growth, or `None` if nothing else shows it.
    pub fn estimate_request_tokens(&self) -> Option<u64> {
        let reported_tokens = self.prompt.tokens.sum_prompt();
        if self.prompt.iteration.kind != IterationKind::Compaction {
            return Some(reported_tokens);
        }
        let layout = self.get_layout();
        let parent =
            self.get_parent_with_prompt().filter(|(parent, prompt)| prompt.tokens > 0 && !parent.ends_with_summary());
        let estimate = match parent {
            Some((_, PromptOutline { tokens, size: Some(parent_size), .. })) if layout.has_blocks() => {
                let tokens_per_byte =
                    (tokens as f64 / parent_size as f64).clamp(MIN_TOKENS_PER_BYTE, MAX_TOKENS_PER_BYTE);
                let new_bytes = layout.get_size() as f64 - parent_size as f64;
                (tokens as f64 + new_bytes * tokens_per_byte) as u64
            }
            Some((parent, prompt)) => prompt.tokens + parent.get_call().get_top_level_tokens().output,
            None if layout.has_blocks() => layout.get_size() / BYTES_PER_TOKEN,
            None => return (reported_tokens >= self.prompt.get_min_cacheable_tokens()).then_some(reported_tokens),
        };
        let is_whole_context = reaches_percent(reported_tokens, estimate, MIN_REPORTED_CONTEXT_PERCENT);
        Some(if is_whole_context { reported_tokens } else { estimate })
    }

    /// The parent, with the one of its prompts that this request extends.
    pub fn get_parent_with_prompt(&self) -> Option<(&'a AnalyzedCall, PromptOutline)> {
        let parent = self.parent?;
        match parent.uncompacted_prompt {
            Some(uncompacted) if self.drops_parent_summary() => Some((parent, uncompacted)),
            _ => Some((parent, parent.final_prompt)),
        }
    }
}
