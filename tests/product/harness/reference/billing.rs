//! The prompt cache and the prices of Sonnet 4.6.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use rust_decimal::Decimal;

use super::traffic::{ONE_HOUR, Request, Run, Settings, Traffic};
use crate::harness::compute_cost;

const MIN_CACHEABLE_TOKENS: u64 = 1024;
const LOOKBACK_BLOCKS: usize = 20;
pub(super) const FIRST_BYTE_SECONDS: i64 = 1;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub input: u64,
    pub read: u64,
    pub write_5m: u64,
    pub write_1h: u64,
    pub output: u64,
}

struct Entry {
    ready_at: i64,
    expires_at: i64,
    ttl: i64,
}

impl Traffic {
    pub fn compute_cost(&self, settings: &Settings) -> Decimal {
        let compute_run_cost = |usage: Usage| {
            let Usage { input, read, write_5m, write_1h, output } = usage;
            compute_cost(&[(input, "3"), (read, "0.30"), (write_5m, "3.75"), (write_1h, "6"), (output, "15")])
        };
        self.bill_requests(settings).into_iter().flat_map(|(_, usages)| usages).map(compute_run_cost).sum()
    }

    /// Each request with the usage of its runs.
    pub(super) fn bill_requests(&self, settings: &Settings) -> Vec<(Request, Vec<Usage>)> {
        let mut cache = HashMap::new();
        let mut billed = Vec::new();
        for request in self.list_requests(settings) {
            // A later run starts when the one before it has answered.
            let runs = (0..).zip(&request.runs);
            let usages = runs
                .map(|(index, run)| bill_run(&mut cache, settings, run, request.at + index * FIRST_BYTE_SECONDS))
                .collect();
            billed.push((request, usages));
        }
        billed
    }
}

fn bill_run(cache: &mut HashMap<u64, Entry>, settings: &Settings, run: &Run, now: i64) -> Usage {
    let mut hasher = DefaultHasher::new();
    let mut keys = Vec::new();
    let mut offsets = Vec::new();
    for block in &run.prompt {
        block.hash(&mut hasher);
        keys.push(hasher.finish());
        offsets.push(offsets.last().unwrap_or(&0) + block.tokens);
    }
    let last_index = keys.len() - 1;
    let markers = [(0, settings.system_ttl), (1, settings.document_ttl), (last_index, settings.message_ttl)];
    let breakpoints =
        markers.into_iter().filter(|(index, ttl)| ttl.is_some() && offsets[*index] >= MIN_CACHEABLE_TOKENS);

    let is_readable = |index: &usize| {
        cache.get(&keys[*index]).is_some_and(|entry| (entry.ready_at..=entry.expires_at).contains(&now))
    };
    let searched_indexes =
        breakpoints.clone().flat_map(|(index, _)| (index + 1).saturating_sub(LOOKBACK_BLOCKS)..=index);
    let hit_index = searched_indexes.filter(is_readable).max();
    if let Some(entry) = hit_index.and_then(|index| cache.get_mut(&keys[index])) {
        entry.expires_at = now + entry.ttl;
    }
    let mut usage = Usage { read: hit_index.map_or(0, |index| offsets[index]), ..Usage::default() };
    let mut cached_tokens = usage.read;
    for (index, ttl) in breakpoints {
        let written_tokens = offsets[index].saturating_sub(cached_tokens);
        *(if ttl == ONE_HOUR { &mut usage.write_1h } else { &mut usage.write_5m }) += written_tokens;
        cached_tokens += written_tokens;
        let ttl = ttl.unwrap();
        let ready_at = if written_tokens > 0 { now + FIRST_BYTE_SECONDS } else { now };
        cache.insert(keys[index], Entry { ready_at, expires_at: now + ttl, ttl });
    }
    Usage { input: offsets[last_index] - cached_tokens, output: run.output.map_or(0, |block| block.tokens), ..usage }
}
