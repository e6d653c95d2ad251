//! Finds a call's parent: the earlier call that it continues.
//!
//! Each call is indexed under keys made from its request and response (see `thread_keys`). A later call
//! looks up the keys that its message history implies, the most specific first: in the window and, if
//! that finds no parent, among the calls that have its [`Link`].

use super::{
    analyzed_call::AnalyzedCall,
    history::CallHistory,
    percent::reaches_percent,
    thread_keys::{self, Link, ThreadKeys},
};
use crate::domain::{BlockKind, Call, CallStatus, Component, Digest, Prompt, Segments, Thread};

/// The number of calls with one link that are candidates for a parent. It bounds the load from outside the window.
pub const MAX_LINKED_CALLS: usize = 32;
/// A shorter history, such as "Hi", occurs in unrelated conversations, so the response must match too.
const MIN_DISTINCTIVE_HISTORY_BYTES: u64 = 400;
/// A prompt is at least this share of its parent's. It can be below 100 because thinking blocks are dropped.
const MIN_CHILD_SIZE_PERCENT: u64 = 70;
/// A prompt below this share of the next one is more likely an auxiliary call than its parent.
const MIN_LIKELY_PARENT_SIZE_PERCENT: u64 = 50;
/// A client does not summarize a shorter context, nor into a shorter text.
const MIN_SUMMARIZED_TOKENS: u64 = 10_000;
const MIN_SUMMARY_BYTES: u64 = 500;
/// A block that quotes a reply has a size within this share of the reply's.
const MIN_QUOTED_PERCENT: u64 = 80;

pub struct ParentSearch<'a> {
    pub parent: Option<&'a AnalyzedCall>,
    /// The link key, if the search went outside the window.
    pub awaited_link: Option<Digest>,
}

/// The last `call_count` calls with `link` that precede the history.
pub struct LinkRequest {
    pub link: Link,
    pub call_count: usize,
}

/// Returns an error if the search needs older calls that `history` does not have.
pub fn find_parent<'a>(
    call: &Call,
    history: &'a CallHistory,
    window_start: usize,
    segments: &Segments,
) -> Result<ParentSearch<'a>, LinkRequest> {
    let query = ParentQuery::from_call(call, segments);
    let iter_window_candidates = |key| {
        history.iter_newest_indexes(key).take_while(|index| *index >= window_start).map(|index| &history.calls[index])
    };
    let is_continued = |candidate: &AnalyzedCall| history.continued_calls.contains(&candidate.record.position);
    let parent = query.select_parent(call, iter_window_candidates, is_continued);
    let (None, Some(link)) = (parent, &query.link) else {
        return Ok(ParentSearch { parent, awaited_link: None });
    };

    let awaited_link = Some(link.compute_key());
    // Nearly always the last call with the link is the parent, and then no other needs to be loaded.
    let last_call = query.select_linked_parent(call, link, 1, history, segments)?;
    if last_call.is_some_and(|last| is_evident_parent(call, last)) {
        return Ok(ParentSearch { parent: last_call, awaited_link });
    }
    let parent = query.select_linked_parent(call, link, MAX_LINKED_CALLS, history, segments)?;
    Ok(ParentSearch { parent, awaited_link })
}

/// Whether `candidate`, which has a key of `call`, needs no comparison with older ones.
fn is_evident_parent(call: &Call, candidate: &AnalyzedCall) -> bool {
    if let Some(prompt) = &call.prompt {
        let last_response = prompt.recent_turns.first().map(|turn| turn.fingerprint);
        return last_response.is_some_and(|response| response.is_distinctive)
            && last_response == candidate.get_call().response.fingerprint;
    }
    let read_tokens = call.iterations.first().map_or(0, |first| first.tokens.read);
    let follows_history = candidate.get_analysis().trace.as_ref().is_some_and(|trace| trace.caches_history);
    follows_history && candidate.final_prompt.cached_prefix.is_some_and(|cached| cached.access.tokens == read_tokens)
}

/// Whether a block of `block_bytes` can be the call's reply with a short introduction.
pub fn is_reply_quoted_in(call: &Call, block_bytes: u32) -> bool {
    let texts = call.response.blocks.iter().filter(|block| block.component == Component::AssistantText);
    let reply_bytes: u64 = texts.map(|block| u64::from(block.size)).sum();
    let block_bytes = u64::from(block_bytes);
    reply_bytes >= MIN_SUMMARY_BYTES
        && reaches_percent(reply_bytes.min(block_bytes), reply_bytes.max(block_bytes), MIN_QUOTED_PERCENT)
}

/// What a matching key shows, and so what else a candidate must satisfy.
#[derive(Clone, Copy, PartialEq)]
enum MatchKind {
    /// The key alone identifies the parent.
    Conclusive,
    /// The calls of other users can have the same key.
    Ambiguous,
    /// The history matches, but the response does not.
    HistoryOnly { is_distinctive: bool },
    /// The same request was sent again.
    Retry,
    /// The call renews the cache entry of the same request.
    Refresh,
    /// The conversation id and the agent match, and the client has replaced a long history by its own summary.
    Rewritten { first_block_bytes: u32, has_assistant_turn: bool },
    /// Only the conversation id and the agent match. It applies if one of the calls has no request body.
    ConversationOnly,
}

impl MatchKind {
    fn accepts_candidate(self, call: &Call, candidate: &Call, is_continued: bool) -> bool {
        let has_same_user = call.labels.user == candidate.labels.user;
        match self {
            MatchKind::Conclusive => true,
            MatchKind::Ambiguous => has_same_user || call.labels.user.is_empty() || candidate.labels.user.is_empty(),
            MatchKind::HistoryOnly { is_distinctive } => {
                let is_plain_answer = !candidate.iterations.is_empty() && candidate.iter_compactions().next().is_none();
                let is_sufficient = is_distinctive || candidate.response.fingerprint.is_none();
                is_plain_answer && is_sufficient && !is_continued && has_same_user
            }
            MatchKind::Retry => {
                let compute_prompt_digest = |call: &Call| call.prompt.as_ref().map(Prompt::compute_digest);
                candidate.status != CallStatus::Finished
                    && !is_continued
                    && has_same_user
                    && compute_prompt_digest(call) == compute_prompt_digest(candidate)
            }
            MatchKind::Refresh => has_same_user && !candidate.iterations.is_empty(),
            MatchKind::Rewritten { first_block_bytes, has_assistant_turn } => {
                let old_tokens = candidate.get_first_prompt_tokens();
                // A subagent can begin with the same system prompt, but only with a user message.
                (has_assistant_turn || is_reply_quoted_in(candidate, first_block_bytes))
                    && old_tokens >= MIN_SUMMARIZED_TOKENS
                    && !reaches_percent(call.get_first_prompt_tokens(), old_tokens, MIN_CHILD_SIZE_PERCENT)
                    && call.has_same_prefix_as(candidate)
            }
            MatchKind::ConversationOnly => call.prompt.is_none() || candidate.prompt.is_none(),
        }
    }
}

/// The keys under which a call looks for its parent.
#[derive(Default)]
struct ParentQuery {
    /// In order of priority.
    keys: Vec<(Digest, MatchKind)>,
    /// The key of the summary in the request. The call that produced it is the parent, unless a later call matches.
    summary_key: Option<Digest>,
    /// The link that the parent would have.
    link: Option<Link>,
}

impl ParentQuery {
    fn from_call(call: &Call, segments: &Segments) -> ParentQuery {
        let keys = ThreadKeys::from_call(call);
        let mut query = ParentQuery::default();
        match &call.prompt {
            Some(Prompt { thread: Some(Thread::Continue(id_digest)), .. }) => {
                let key = keys.hash_message_id(*id_digest);
                query.keys.push((key, MatchKind::Conclusive));
                query.link = Some(Link::Content(key));
            }
            Some(prompt) => query.add_history_keys(call, prompt, segments),
            None => {}
        }
        // A request that refers to no earlier response starts a branch, even within a logged conversation.
        let may_continue = query.link.is_some() || call.prompt.is_none();
        if may_continue && let Some(link) = Link::from_conversation_id(call) {
            query.keys.push((keys.hash_agent(&call.labels.agent), MatchKind::ConversationOnly));
            query.link = Some(link);
        }
        query
    }

    fn add_history_keys(&mut self, call: &Call, prompt: &Prompt, segments: &Segments) {
        let keys = ThreadKeys::from_call(call);
        let has_conversation_id = !call.labels.conversation.is_empty();
        let blocks: Vec<_> = prompt.messages.iter_blocks(segments).collect();
        let summary = blocks.iter().rfind(|block| block.kind == BlockKind::Summary);
        self.summary_key = summary.map(|block| keys.hash_summary(block.digest));

        if call.is_cache_refresh() {
            self.keys.push((keys.hash_history(thread_keys::hash_blocks(&blocks)), MatchKind::Refresh));
        }
        let mut newest_response_key = None;
        for turn in &prompt.recent_turns {
            let history = blocks.get(..turn.block_index as usize).unwrap_or_default();
            let history_digest = thread_keys::hash_blocks(history);
            let history_bytes: u64 = history.iter().map(|block| u64::from(block.size)).sum();
            let is_distinctive = has_conversation_id || history_bytes >= MIN_DISTINCTIVE_HISTORY_BYTES;

            let exact_kind = if is_distinctive { MatchKind::Conclusive } else { MatchKind::Ambiguous };
            self.keys.push((keys.hash_history_and_response(history_digest, turn.fingerprint), exact_kind));

            let response_key = keys.hash_response(history.last().copied(), turn.fingerprint);
            let response_kind = if has_conversation_id { MatchKind::Conclusive } else { MatchKind::Ambiguous };
            self.keys.push((response_key, response_kind));
            newest_response_key.get_or_insert(response_key);

            self.keys.push((keys.hash_history(history_digest), MatchKind::HistoryOnly { is_distinctive }));
        }
        match blocks.first() {
            Some(first_block) if has_conversation_id && !prompt.recent_turns.is_empty() => {
                self.keys.push((keys.hash_first_block(first_block), MatchKind::Conclusive));
            }
            _ => self.keys.push((keys.hash_history(thread_keys::hash_blocks(&blocks)), MatchKind::Retry)),
        }
        if let Some(first_block) = blocks.first().filter(|_| has_conversation_id && summary.is_none()) {
            let has_assistant_turn = !prompt.recent_turns.is_empty();
            let kind = MatchKind::Rewritten { first_block_bytes: first_block.size, has_assistant_turn };
            self.keys.push((keys.hash_agent(&call.labels.agent), kind));
        }
        self.link = newest_response_key.or(self.summary_key).map(Link::Content);
    }

    /// Selects among the last `call_count` calls with `link`, in the window or not.
    fn select_linked_parent<'a>(
        &self,
        call: &Call,
        link: &Link,
        call_count: usize,
        history: &'a CallHistory,
        segments: &Segments,
    ) -> Result<Option<&'a AnalyzedCall>, LinkRequest> {
        let link_key = link.compute_key();
        let mut candidates: Vec<_> = history
            .iter_newest_indexes(link_key)
            .map(|index| &history.calls[index])
            .filter(|candidate| Link::from_call(candidate.get_call()).as_ref() == Some(link))
            .take(call_count)
            .collect();
        if candidates.len() < call_count {
            let older = history.linked_calls.get(&link_key).filter(|older| older.requested_count >= call_count);
            let older = older.ok_or_else(|| LinkRequest { link: link.clone(), call_count })?;
            candidates.extend(older.calls.iter().rev().take(call_count - candidates.len()));
        }
        let keys: Vec<_> =
            candidates.iter().map(|candidate| thread_keys::list_thread_keys(candidate.get_call(), segments)).collect();
        let iter_candidates = |key| {
            candidates.iter().zip(&keys).filter(move |(_, keys)| keys.contains(&key)).map(|(candidate, _)| *candidate)
        };
        // `continued_calls` is incomplete outside the window: the result would depend on where the history starts.
        Ok(self.select_parent(call, iter_candidates, |_| false))
    }

    /// `iter_candidates` gives the calls that have a key, newest first.
    fn select_parent<'a, I: Iterator<Item = &'a AnalyzedCall>>(
        &self,
        call: &Call,
        iter_candidates: impl Fn(Digest) -> I,
        is_continued: impl Fn(&AnalyzedCall) -> bool,
    ) -> Option<&'a AnalyzedCall> {
        let key_match = self.keys.iter().find_map(|&(key, kind)| {
            let mut accepted = iter_candidates(key)
                .filter(|candidate| kind.accepts_candidate(call, candidate.get_call(), is_continued(candidate)))
                .peekable();
            let newest = *accepted.peek()?;
            if kind == MatchKind::ConversationOnly {
                return select_parent_by_usage(call, accepted);
            }
            if matches!(kind, MatchKind::Rewritten { .. }) {
                return Some(newest);
            }
            // Conversations that begin identically each get their own first call.
            Some(accepted.find(|candidate| !is_continued(candidate)).unwrap_or(newest))
        });
        let summary_source = self.summary_key.and_then(|key| iter_candidates(key).next());
        [key_match, summary_source].into_iter().flatten().max_by_key(|candidate| candidate.record.position)
    }
}

/// Selects by prompt size where there are no request bodies to compare. An auxiliary call, such as one that
/// generates a title, is much shorter or much longer than the turns around it.
fn select_parent_by_usage<'a>(
    call: &Call,
    newest_first: impl Iterator<Item = &'a AnalyzedCall>,
) -> Option<&'a AnalyzedCall> {
    let mut candidates: Vec<_> = newest_first.take(MAX_LINKED_CALLS).collect();
    let newest = *candidates.first()?;
    let Some(first_iteration) = call.iterations.first() else { return Some(newest) };
    if newest.ends_with_summary() {
        return Some(newest);
    }
    if let Some(summary_index) = candidates.iter().position(|candidate| candidate.ends_with_summary()) {
        candidates.truncate(summary_index);
    }
    // No later turn continues a call from before a compaction.
    if let Some(compacted_index) = candidates.iter().position(|candidate| candidate.uncompacted_prompt.is_some()) {
        candidates.truncate(compacted_index + 1);
    }

    let tokens = first_iteration.tokens;
    let prompt_tokens = tokens.sum_prompt() + call.response.cleared_tokens;
    candidates
        .retain(|candidate| reaches_percent(prompt_tokens, candidate.final_prompt.tokens, MIN_CHILD_SIZE_PERCENT));
    let mut similar_in_size = candidates.iter().filter(|candidate| {
        reaches_percent(candidate.final_prompt.tokens, prompt_tokens, MIN_LIKELY_PARENT_SIZE_PERCENT)
    });
    // Where two branches alternate, the exact length of the cache read identifies the parent.
    let read_match = similar_in_size.clone().chain(&candidates).find(|candidate| {
        candidate.final_prompt.cached_prefix.is_some_and(|cached| cached.access.tokens == tokens.read)
    });
    // But a prompt that has outgrown that call's next turn continues that turn, and has missed its entry.
    let read_match = read_match.filter(|matched| {
        let is_next_turn = |other: &&AnalyzedCall| other.get_analysis().parent == Some(matched.record.position);
        !candidates.iter().copied().filter(is_next_turn).any(|next| next.count_final_tokens() <= prompt_tokens)
    });
    read_match.or(similar_in_size.next()).or(candidates.first()).copied()
}
