//! An earlier call, with the facts about its prompts that later calls are compared with.

use super::{
    cache::{self, CacheAccess},
    prompt_layout::BYTES_PER_TOKEN,
    tokenized_prompt::{CallPrompts, TokenizedPrompt},
};
use crate::domain::{Analysis, Block, Call, CallRecord, Digest, Iteration, Micros, Segments};

pub struct AnalyzedCall {
    pub record: CallRecord,
    /// The prompt after the call's own summary if it has one, else the request as it was sent.
    pub final_prompt: PromptOutline,
    /// The request as it was sent, where `final_prompt` is not.
    pub uncompacted_prompt: Option<PromptOutline>,
}

/// What the history keeps of a [`TokenizedPrompt`].
#[derive(Clone, Copy, Debug, Default)]
pub struct PromptOutline {
    /// The cache key of the whole prompt.
    pub key: Digest,
    pub tokens: u64,
    /// In bytes. `None` when the log does not show the prompt.
    pub size: Option<u64>,
    /// The digest of the summary with which the messages begin.
    pub summary: Option<Digest>,
    pub cached_prefix: Option<CachedPrefix>,
}

/// The longest cache entry that a prompt stored.
#[derive(Clone, Copy, Debug)]
pub struct CachedPrefix {
    pub key: Digest,
    pub prefix_index: usize,
    pub access: CacheAccess,
}

impl AnalyzedCall {
    /// `visit_prompt` gets each tokenized prompt in order, so that the caller need not tokenize the call again.
    pub fn new(
        record: CallRecord,
        call_index: usize,
        segments: &Segments,
        mut visit_prompt: impl FnMut(&CallRecord, &TokenizedPrompt),
    ) -> AnalyzedCall {
        let mut final_prompt = PromptOutline::default();
        let mut uncompacted_prompt = None;
        if let Some(prompts) = CallPrompts::from_record(&record, segments) {
            let write = CacheAccess::from_record(&record, call_index);
            visit_prompt(&record, &prompts.first);
            final_prompt = PromptOutline::from_prompt(&prompts.first, write);
            if let Some(after_summary) = &prompts.after_summary {
                visit_prompt(&record, after_summary);
                uncompacted_prompt = Some(final_prompt);
                final_prompt = PromptOutline::from_prompt(after_summary, write);
            }
        }
        AnalyzedCall { record, final_prompt, uncompacted_prompt }
    }

    pub fn get_analysis(&self) -> &Analysis {
        self.record.analysis.as_ref().expect("a call in the history must have an analysis")
    }

    pub fn get_call(&self) -> &Call {
        &self.record.call
    }

    pub fn get_start_time(&self) -> Micros {
        self.get_analysis().state.started_at.unwrap_or(self.get_call().at)
    }

    /// The size of the context with the call's reply.
    pub fn count_final_tokens(&self) -> u64 {
        self.final_prompt.tokens + self.get_call().get_top_level_tokens().output
    }

    pub fn iter_message_blocks<'a>(&'a self, segments: &'a Segments) -> impl Iterator<Item = &'a Block> {
        self.get_call().prompt.iter().flat_map(|prompt| prompt.messages.iter_blocks(segments))
    }

    /// Whether the call produced a summary and no answer, so that a later call is the first to use the summary.
    pub fn ends_with_summary(&self) -> bool {
        self.get_analysis().compactions.last().is_some_and(|last| !last.has_no_summary)
            && !self.get_call().iterations.iter().any(Iteration::is_answer)
    }
}

impl PromptOutline {
    fn from_prompt(prompt: &TokenizedPrompt, write: CacheAccess) -> PromptOutline {
        let layout = &prompt.layout;
        let mut tokens = prompt.tokens.sum_prompt();
        if !prompt.is_single_run {
            // A sum over a server-tool loop counts the prompt several times.
            tokens = tokens.min(layout.get_size() / BYTES_PER_TOKEN);
        }
        let longest_entry = cache::iter_stored_entries(prompt, write).last();
        PromptOutline {
            key: layout.prefixes.last().map_or_default(|prefix| prefix.key),
            tokens,
            size: layout.has_blocks().then(|| layout.get_size()),
            summary: layout.get_summary_digest(),
            cached_prefix: longest_entry.map(|(prefix_index, access)| CachedPrefix {
                key: layout.prefixes[prefix_index].key,
                prefix_index,
                access: CacheAccess { tokens: access.tokens.min(tokens), ..access },
            }),
        }
    }
}
