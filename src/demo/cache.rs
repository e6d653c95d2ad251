//! The mock API's prompt cache, which follows the documented rules.

use foldhash::HashMap;

use super::chat::{Chat, ContentBlock};
use crate::domain::{Digest, Micros, Ttl, time};

/// The number of positions, its own included, at which a breakpoint looks for an entry.
const LOOKBACK_BLOCKS: usize = 20;
/// An entry becomes readable when the response that writes it begins.
const WRITE_LATENCY: Micros = 2 * time::SECOND;
/// The API appends a few tokens after the last block, so they are never cached.
const PROMPT_SUFFIX_TOKENS: u64 = 3;

#[derive(Default)]
pub struct PromptCache {
    entries: HashMap<Digest, CacheEntry>,
}

struct CacheEntry {
    readable_at: Micros,
    expires_at: Micros,
    ttl: Ttl,
}

/// The prompt up to and including one block.
struct Prefix {
    digest: Digest,
    token_count: u64,
    /// `None` also for a breakpoint below the model's minimum cacheable length.
    breakpoint: Option<Ttl>,
}

#[derive(Default)]
pub struct PromptUsage {
    pub uncached_tokens: u64,
    pub read_tokens: u64,
    pub write_5m_tokens: u64,
    pub write_1h_tokens: u64,
}

impl PromptCache {
    /// Reads the longest cached prefix of `prompt`, then writes an entry at each breakpoint.
    pub fn process_prompt(&mut self, chat: &Chat, prompt: &[&ContentBlock]) -> PromptUsage {
        let prefixes = compute_prefixes(chat, prompt);
        let mut cached_tokens = self.read_longest_prefix(&prefixes, chat.at);
        let mut usage = PromptUsage { read_tokens: cached_tokens, ..PromptUsage::default() };
        for prefix in &prefixes {
            let Some(ttl) = prefix.breakpoint else { continue };
            let written_tokens = prefix.token_count.saturating_sub(cached_tokens);
            match ttl {
                Ttl::FiveMinutes => usage.write_5m_tokens += written_tokens,
                Ttl::OneHour => usage.write_1h_tokens += written_tokens,
            }
            cached_tokens += written_tokens;
            self.write_entry(prefix.digest, ttl, chat.at);
        }
        let prompt_tokens = prefixes.last().map_or(0, |prefix| prefix.token_count) + PROMPT_SUFFIX_TOKENS;
        usage.uncached_tokens = prompt_tokens - cached_tokens;
        usage
    }

    /// Refreshes the entry that is read, and returns its token count, or 0 on a miss.
    fn read_longest_prefix(&mut self, prefixes: &[Prefix], at: Micros) -> u64 {
        for (index, prefix) in prefixes.iter().enumerate().rev() {
            let is_in_lookback = prefixes[index..].iter().take(LOOKBACK_BLOCKS).any(|later| later.breakpoint.is_some());
            if is_in_lookback
                && let Some(entry) = self.entries.get_mut(&prefix.digest)
                && (entry.readable_at..=entry.expires_at).contains(&at)
            {
                entry.expires_at = at + entry.ttl.get_duration();
                return prefix.token_count;
            }
        }
        0
    }

    fn write_entry(&mut self, digest: Digest, ttl: Ttl, at: Micros) {
        let readable_at = match self.entries.get(&digest) {
            Some(entry) if entry.expires_at >= at => entry.readable_at,
            _ => at + WRITE_LATENCY,
        };
        self.entries.insert(digest, CacheEntry { readable_at, expires_at: at + ttl.get_duration(), ttl });
    }
}

fn compute_prefixes(chat: &Chat, prompt: &[&ContentBlock]) -> Vec<Prefix> {
    let min_cacheable_tokens = if chat.model == "claude-haiku-4-5" { 4096 } else { 1024 };
    let mut digest = Digest::from_bytes(chat.model);
    let mut token_count = 0;
    let mut prefixes = Vec::with_capacity(prompt.len());
    for (index, block) in prompt.iter().enumerate() {
        digest = digest.chain_digest(block.digest);
        token_count += block.token_count;
        let breakpoint = if token_count < min_cacheable_tokens {
            None
        } else if index + 1 == prompt.len() {
            block.breakpoint.or(chat.automatic_breakpoint)
        } else {
            block.breakpoint
        };
        prefixes.push(Prefix { digest, token_count, breakpoint });
    }
    prefixes
}
