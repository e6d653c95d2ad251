//! The inputs of one call's analysis, and its queries of the history.

use super::{
    analyzed_call::AnalyzedCall,
    cache::{self, CacheAccess, EntryMatch, Window},
    history::CallHistory,
    prefix_keys,
    prompt_layout::PromptLayout,
    tokenized_prompt::TokenizedPrompt,
    transcript::RequestInputs,
};
use crate::domain::{Call, CallRecord, Digest, Micros, Segments, Ttl};

pub struct AnalysisContext<'a> {
    pub record: &'a CallRecord,
    /// The request as it was sent.
    pub prompt: &'a TokenizedPrompt<'a>,
    /// The prompt after the call's own compaction.
    pub prompt_after_summary: Option<&'a TokenizedPrompt<'a>>,
    /// The call that this one continues.
    pub parent: Option<&'a AnalyzedCall>,
    pub history: &'a CallHistory,
    pub window: Window,
    pub inputs: RequestInputs,
    pub segments: &'a Segments,
}

impl<'a> AnalysisContext<'a> {
    pub fn get_call(&self) -> &'a Call {
        &self.record.call
    }

    pub fn get_layout(&self) -> &'a PromptLayout<'a> {
        &self.prompt.layout
    }

    pub fn to_cache_access(&self) -> CacheAccess {
        CacheAccess::from_call(self.get_call(), self.inputs.started_at, self.history.calls.len())
    }

    /// The cache entries for the prefixes up to the last breakpoint, longest first.
    pub fn iter_cache_matches(&self) -> impl Iterator<Item = EntryMatch> {
        let layout = self.get_layout();
        self.history.cache.iter_matches(layout, layout.get_marked_end(), self.to_cache_access(), &self.window)
    }

    /// The time since the start of `earlier`. `None` unless both calls have a reliable time.
    pub fn compute_time_since(&self, earlier: &AnalyzedCall) -> Option<Micros> {
        let call = self.get_call();
        let is_known = cache::has_reliable_time(call) && cache::has_reliable_time(earlier.get_call());
        is_known.then(|| (self.inputs.started_at.unwrap_or(call.at) - earlier.get_start_time()).max(0))
    }

    /// The time since `access`, or 0 if it is unknown.
    pub fn compute_idle_time(&self, access: &CacheAccess) -> Micros {
        let reader = self.to_cache_access();
        if reader.has_reliable_time && access.has_reliable_time { (reader.at - access.at).max(0) } else { 0 }
    }

    /// Whether `earlier` is known to be within the longest TTL of this request's breakpoints.
    pub fn is_within_ttl(&self, earlier: &AnalyzedCall) -> bool {
        let breakpoints = &self.get_layout().breakpoints;
        let ttl = breakpoints.iter().map(|breakpoint| breakpoint.ttl).max().unwrap_or(Ttl::FiveMinutes);
        self.compute_time_since(earlier).is_some_and(|elapsed| elapsed <= ttl.get_duration())
    }

    /// The latest use of the entry `key` that the longest TTL would have let this call read.
    pub fn find_ready_entry(&self, key: Digest) -> Option<CacheAccess> {
        self.history.cache.find_ready_access(key, &self.to_cache_access(), &self.window)
    }

    /// As [`AnalysisContext::find_ready_entry`], if every call had cached the prefix `key`.
    pub fn find_sent_prefix(&self, key: Digest) -> Option<CacheAccess> {
        self.history.sent_prefixes.find_ready_access(key, &self.to_cache_access(), &self.window)
    }

    /// Whether an earlier call continues `call`. Outside the window that is not known, and so false.
    pub fn was_continued(&self, call: &AnalyzedCall) -> bool {
        let position = call.record.position;
        let oldest = self.history.calls.get(self.window.start);
        oldest.is_some_and(|oldest| oldest.record.position <= position)
            && self.history.continued_calls.contains(&position)
    }

    /// The index of the longest prefix that an earlier call also sent, with the latest such call.
    pub fn find_shared_prefix(&self) -> Option<(usize, &'a AnalyzedCall)> {
        self.get_layout().prefixes.iter().enumerate().rev().find_map(|(prefix_index, prefix)| {
            let latest = self.history.sent_prefixes.iter_accesses(prefix.key, &self.window).next()?;
            Some((prefix_index, &self.history.calls[latest.call_index]))
        })
    }

    /// The latest call that cached a prompt with the same model and largest block.
    pub fn find_similar_call(&self) -> Option<&'a AnalyzedCall> {
        let key = prefix_keys::compute_similarity_key(self.prompt)?;
        self.get_call_in_window(*self.history.latest_by_similarity_key.get(&key)?)
    }

    /// The latest call of the same family. See `prefix_keys`.
    pub fn find_family_call(&self) -> Option<&'a AnalyzedCall> {
        Some(&self.history.calls[(*self.window.latest_by_key.first()?)?])
    }

    /// The index of the first block of the request's last assistant turn.
    pub fn find_new_turn_start(&self) -> Option<usize> {
        let request = self.get_call().prompt.as_ref()?;
        let turn_start = request.recent_turns.first()?.block_index as usize;
        let new_block_count = request.messages.iter_blocks(self.segments).skip(turn_start).count();
        self.get_layout().blocks.len().checked_sub(new_block_count)
    }

    /// In a transcript, what stays of the parent's entry when the user's prompt makes the model drop its thinking.
    pub fn count_tokens_before_stripped_thinking(&self) -> Option<u64> {
        self.parent?.get_analysis().state.tokens_before_thinking.filter(|_| self.inputs.has_user_text)
    }

    pub fn get_call_in_window(&self, call_index: usize) -> Option<&'a AnalyzedCall> {
        (call_index >= self.window.start).then(|| &self.history.calls[call_index])
    }
}
