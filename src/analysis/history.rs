//! The earlier calls of an app, with the indexes that threading and miss classification query.

use foldhash::{HashMap, HashSet};

use super::{
    analyzed_call::AnalyzedCall,
    cache::{self, CacheAccess, CacheModel, Window},
    prefix_keys::compute_similarity_key,
    thread_keys::{self, Link},
    tokenized_prompt::TokenizedPrompt,
};
use crate::domain::{CallPosition, CallRecord, Digest, Micros, Segments, time};

/// Besides its parent and the latest use of each prefix key, a call is compared with this many earlier calls.
/// It bounds the calls that must be loaded to resume analysis.
pub const WINDOW_CALLS: usize = 1000;
/// Besides its parent, a call is compared with no call that is older than this.
pub const WINDOW_DURATION: Micros = time::DAY;
/// The message blocks of a conversation's first call that are indexed, as other conversations can share them.
const MAX_SHARED_MESSAGE_BLOCKS: usize = 64;

/// Each `usize` in an index is a position in `calls`.
#[derive(Default)]
pub struct CallHistory {
    /// In time order.
    pub calls: Vec<AnalyzedCall>,
    pub cache: CacheModel,
    /// Oldest first.
    pub calls_by_thread_key: HashMap<Digest, Vec<usize>>,
    /// By link key.
    pub linked_calls: HashMap<Digest, LinkedCalls>,
    /// The calls that are the parent of another.
    pub continued_calls: HashSet<CallPosition>,
    /// The calls that began with a prefix, whether or not they cached it.
    pub sent_prefixes: CacheModel,
    /// The latest call with each of the keys in `Analysis::prefix_keys`.
    pub latest_by_prefix_key: HashMap<Digest, usize>,
    /// The latest call that cached a prompt with this [`compute_similarity_key`].
    pub latest_by_similarity_key: HashMap<Digest, usize>,
    /// The latest on-demand compaction of a prompt, by the key of the whole prompt.
    pub latest_by_summarized_key: HashMap<Digest, usize>,
}

/// The last calls with one link that precede the history.
pub struct LinkedCalls {
    /// Oldest first.
    pub calls: Vec<AnalyzedCall>,
    /// `calls` has fewer only if there are no more.
    pub requested_count: usize,
}

impl CallHistory {
    /// The index of the oldest call in the window of a call that starts `at`.
    pub fn find_window_start(&self, at: Micros) -> usize {
        let start_by_age = self.calls.partition_point(|call| call.record.position.at < at - WINDOW_DURATION);
        let start_by_count = self.calls.len().saturating_sub(WINDOW_CALLS);
        start_by_age.max(start_by_count)
    }

    /// The window of a call that starts `at` and has `prefix_keys`.
    pub fn build_window(&self, at: Micros, prefix_keys: &[Digest]) -> Window {
        let is_recent = |call_index: &usize| self.calls[*call_index].record.position.at >= at - WINDOW_DURATION;
        let find_latest = |key| self.latest_by_prefix_key.get(key).copied().filter(is_recent);
        Window { start: self.find_window_start(at), latest_by_key: prefix_keys.iter().map(find_latest).collect() }
    }

    /// The calls that have a thread key.
    pub fn iter_newest_indexes(&self, key: Digest) -> impl Iterator<Item = usize> {
        self.calls_by_thread_key.get(&key).into_iter().flatten().rev().copied()
    }

    pub fn add_call(&mut self, record: CallRecord, segments: &Segments) {
        let call_index = self.calls.len();
        for key in thread_keys::list_thread_keys(&record.call, segments) {
            self.calls_by_thread_key.entry(key).or_default().push(call_index);
        }
        // A failed request has no iterations. It is not a turn: its retry continues the same parent.
        if !record.call.iterations.is_empty()
            && !record.call.is_cache_refresh()
            && let Some(parent) = record.analysis.as_ref().and_then(|analysis| analysis.parent)
        {
            self.continued_calls.insert(parent);
        }
        self.add_older_call(record, segments);
    }

    /// Adds a call that is found only through its prefixes, never as a parent.
    pub fn add_older_call(&mut self, record: CallRecord, segments: &Segments) {
        let call_index = self.calls.len();
        let call = AnalyzedCall::new(record, call_index, segments, |record, prompt| {
            self.record_cache_accesses(record, call_index, prompt);
            self.index_prompt(record, call_index, prompt);
        });
        for key in &call.get_analysis().prefix_keys {
            self.latest_by_prefix_key.insert(*key, call_index);
        }
        self.calls.push(call);
    }

    pub fn add_linked_calls(
        &mut self,
        link: &Link,
        requested_count: usize,
        records: Vec<CallRecord>,
        segments: &Segments,
    ) {
        // These calls are in no index, so their `call_index` is never used.
        let calls = records.into_iter().map(|record| AnalyzedCall::new(record, 0, segments, |_, _| {}));
        self.linked_calls.insert(link.compute_key(), LinkedCalls { calls: calls.collect(), requested_count });
    }

    fn record_cache_accesses(&mut self, record: &CallRecord, call_index: usize, prompt: &TokenizedPrompt) {
        let layout = &prompt.layout;
        let write = CacheAccess::from_record(record, call_index);
        if !prompt.is_after_summary
            && let Some((key, ttl)) = record.analysis.as_ref().and_then(|analysis| analysis.state.refreshed_entry)
        {
            let read = CacheAccess {
                ready_at: write.at,
                ttl,
                tokens: prompt.tokens.read,
                is_length_reported: prompt.is_single_run,
                ..write
            };
            self.cache.record_access(key, read);
        }
        for (prefix_index, access) in cache::iter_stored_entries(prompt, write) {
            self.cache.record_access(layout.prefixes[prefix_index].key, access);
        }
    }

    fn index_prompt(&mut self, record: &CallRecord, call_index: usize, prompt: &TokenizedPrompt) {
        let layout = &prompt.layout;
        let analysis = record.analysis.as_ref().expect("a call in the history must have an analysis");
        let Some(whole_prompt) = layout.prefixes.last() else { return };
        if !layout.has_blocks() || prompt.tokens.sum_prompt() < prompt.get_min_cacheable_tokens() {
            return;
        }

        let mut shareable_end = layout.system_end;
        if analysis.parent.is_none() {
            shareable_end += MAX_SHARED_MESSAGE_BLOCKS;
        }
        let last_tool_index = layout.tools_end.saturating_sub(1);
        let access = CacheAccess::from_record(record, call_index);
        let shareable_prefixes = &layout.prefixes[..shareable_end.min(layout.prefixes.len() - 1)];
        for prefix in shareable_prefixes.iter().skip(last_tool_index).chain([whole_prompt]) {
            self.sent_prefixes.record_access(prefix.key, access);
        }

        if !prompt.is_after_summary
            && prompt.tokens.sum_cached() > 0
            && let Some(key) = compute_similarity_key(prompt)
        {
            self.latest_by_similarity_key.insert(key, call_index);
        }
        if analysis
            .compactions
            .iter()
            .any(|compaction| compaction.summary.is_some() && compaction.trigger_tokens.is_none())
        {
            self.latest_by_summarized_key.insert(whole_prompt.key, call_index);
        }
    }
}
