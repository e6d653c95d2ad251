//! The model of the prompt cache, from which verdicts and traces are built.

use foldhash::HashMap;

use super::{
    prompt_layout::{Breakpoint, PromptLayout},
    tokenized_prompt::TokenizedPrompt,
};
use crate::domain::{Call, CallRecord, Digest, Micros, Ttl, time};

/// The duration of the longest TTL. No entry outlives a longer idle time.
pub const MAX_TTL_DURATION: Micros = time::HOUR;
/// The API does not find an entry that is this many positions or more before a breakpoint.
const LOOKBACK_POSITIONS: u32 = 20;
/// No response begins sooner, so calls this close together overlap even if the log has no durations.
const MIN_FIRST_BYTE_MS: u64 = 250;

/// One call's read or write of a cache entry.
#[derive(Clone, Copy, Debug)]
pub struct CacheAccess {
    /// The call's index in its history.
    pub call_index: usize,
    pub at: Micros,
    pub has_reliable_time: bool,
    /// When the entry becomes readable by other calls.
    pub ready_at: Micros,
    pub ttl: Ttl,
    /// The entry's length.
    pub tokens: u64,
    /// Whether the API reported `tokens`, as it does for the last breakpoint.
    pub is_length_reported: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EntryState {
    Readable,
    /// The response of the call that writes the entry had not begun.
    Pending,
    Expired {
        idle_time: Micros,
    },
    /// One of the two calls has no reliable time.
    Unknown,
}

/// A cache entry for a prefix of a prompt.
#[derive(Clone, Copy, Debug)]
pub struct EntryMatch {
    pub prefix_index: usize,
    /// The access that keeps the entry readable, or else the latest one.
    pub access: CacheAccess,
    pub state: EntryState,
}

/// The earlier calls that a call is compared with, by their indexes in the history.
pub struct Window {
    /// All calls from this one on.
    pub start: usize,
    /// For each of the call's prefix keys, the latest call that has it.
    pub latest_by_key: Vec<Option<usize>>,
}

#[derive(Default)]
pub struct CacheModel {
    /// By prefix key, oldest first.
    accesses: HashMap<Digest, Vec<CacheAccess>>,
}

impl Window {
    pub fn contains(&self, call_index: usize) -> bool {
        call_index >= self.start || self.latest_by_key.contains(&Some(call_index))
    }
}

impl CacheAccess {
    /// An access with the timing of a write by `call`. The entry's TTL and length are not set.
    /// `started_at` replaces the call's time.
    pub fn from_call(call: &Call, started_at: Option<Micros>, call_index: usize) -> CacheAccess {
        let first_byte_ms = call.first_byte_ms.or(call.duration_ms).unwrap_or(MIN_FIRST_BYTE_MS);
        let at = started_at.unwrap_or(call.at);
        CacheAccess {
            call_index,
            at,
            has_reliable_time: has_reliable_time(call),
            ready_at: at + first_byte_ms.cast_signed() * time::MILLISECOND,
            ttl: Ttl::default(),
            tokens: 0,
            is_length_reported: false,
        }
    }

    /// `record.analysis` must be set.
    pub fn from_record(record: &CallRecord, call_index: usize) -> CacheAccess {
        let started_at = record.analysis.as_ref().and_then(|analysis| analysis.state.started_at);
        CacheAccess::from_call(&record.call, started_at, call_index)
    }
}

/// False for a batch request too, because the API runs it at an unknown time.
pub fn has_reliable_time(call: &Call) -> bool {
    call.has_logged_time() && !call.rate.terms.batch
}

/// Whether the lookback from one of `breakpoints` reaches the prefix at `prefix_index`.
pub fn is_within_lookback(layout: &PromptLayout, breakpoints: &[Breakpoint], prefix_index: usize) -> bool {
    let entry_position = layout.prefixes[prefix_index].lookback_position;
    breakpoints.iter().any(|breakpoint| {
        breakpoint.prefix_index >= prefix_index
            && layout.prefixes[breakpoint.prefix_index].lookback_position - entry_position < LOOKBACK_POSITIONS
    })
}

/// The entries that `prompt` stores, each with its prefix index. `write` gives their timing.
pub fn iter_stored_entries<'a>(
    prompt: &'a TokenizedPrompt,
    write: CacheAccess,
) -> impl Iterator<Item = (usize, CacheAccess)> + 'a {
    // The reported usage gives the length at the last breakpoint, and shows whether anything was stored.
    let breakpoints = if prompt.tokens.sum_cached() > 0 { prompt.layout.breakpoints.as_slice() } else { &[] };
    breakpoints.iter().filter_map(move |&Breakpoint { prefix_index, ttl }| {
        let tokens = prompt.layout.count_tokens_through(prefix_index);
        let is_last = prefix_index + 1 == prompt.layout.get_marked_end();
        if !is_last && tokens < prompt.get_min_cacheable_tokens() {
            return None;
        }
        let ready_at = if tokens <= prompt.tokens.read { write.at } else { write.ready_at };
        let is_length_reported = prompt.is_single_run && is_last;
        Some((prefix_index, CacheAccess { ready_at, ttl, tokens, is_length_reported, ..write }))
    })
}

impl CacheModel {
    pub fn record_access(&mut self, key: Digest, access: CacheAccess) {
        self.accesses.entry(key).or_default().push(access);
    }

    /// The accesses to the entry `key` by the calls in `window`, newest first.
    pub fn iter_accesses(&self, key: Digest, window: &Window) -> impl Iterator<Item = CacheAccess> {
        let accesses = self.accesses.get(&key).map_or_default(Vec::as_slice);
        let latest_index = accesses.last().map(|latest| latest.call_index).filter(|index| window.contains(*index));
        let start = window.start.min(latest_index.unwrap_or(window.start));
        accesses.iter().rev().take_while(move |access| access.call_index >= start).copied()
    }

    /// The latest access that `reader` could have relied on with the longest TTL. Without reliable times, the latest.
    pub fn find_ready_access(&self, key: Digest, reader: &CacheAccess, window: &Window) -> Option<CacheAccess> {
        let mut accesses = self.iter_accesses(key, window);
        if !reader.has_reliable_time {
            return accesses.next();
        }
        accesses.find(|access| access.ready_at <= reader.at).filter(|access| reader.at - access.at <= MAX_TTL_DURATION)
    }

    /// The state of the entry `key` at the time of `reader`, with the access that decides it. It considers the
    /// calls in `window`, and then `older_access`.
    pub fn look_up_entry(
        &self,
        key: Digest,
        reader: &CacheAccess,
        window: &Window,
        older_access: Option<CacheAccess>,
    ) -> Option<(CacheAccess, EntryState)> {
        let mut newest_first = self.iter_accesses(key, window).chain(older_access).peekable();
        let latest = *newest_first.peek()?;
        if !reader.has_reliable_time || !latest.has_reliable_time {
            return Some((latest, EntryState::Unknown));
        }
        let mut state = EntryState::Expired { idle_time: reader.at - latest.at };
        for access in newest_first {
            let age = reader.at - access.at;
            if age > MAX_TTL_DURATION {
                break;
            }
            if age <= access.ttl.get_duration() {
                if access.ready_at <= reader.at {
                    return Some((access, EntryState::Readable));
                }
                state = EntryState::Pending;
            }
        }
        Some((latest, state))
    }

    /// The entries for the prefixes of `layout` before `end_index`, longest first.
    pub fn iter_matches<'a>(
        &'a self,
        layout: &'a PromptLayout,
        end_index: usize,
        reader: CacheAccess,
        window: &'a Window,
    ) -> impl Iterator<Item = EntryMatch> + 'a {
        (0..end_index).rev().filter_map(move |prefix_index| {
            let (access, state) = self.look_up_entry(layout.prefixes[prefix_index].key, &reader, window, None)?;
            Some(EntryMatch { prefix_index, access, state })
        })
    }
}
