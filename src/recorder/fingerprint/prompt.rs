//! Fingerprints a request. A request mostly repeats the previous one, so each fragment is decoded once
//! and then found in a cache by the digest of its JSON.

use std::sync::{Arc, Mutex, MutexGuard};

use foldhash::HashMap;

use super::{
    block::{fingerprint_summary, parse_marker_ttl},
    chain::build_chain,
    fragment::Fragment,
    settings::{hash_response_limits, parse_compaction_request, parse_thread, rejects_refresh},
};
use crate::{
    domain::{
        AssistantTurn, Block, BlockChain, BlockKind, CacheMarker, Digest, Placement, Prompt, Section, Setting,
        limits::{MIB, compute_max_block_count},
    },
    formats::{anthropic::Request, json::decode_value},
    recorder::batch::Batch,
};

/// Enough to find a call's parent when the log is missing one or two calls.
pub const MAX_RECENT_TURNS: usize = 3;
/// The API allows four, but a rejected request can have any number.
pub const MAX_MARKERS: usize = 8;
const MAX_CACHE_BYTES: usize = 6 * MIB;

#[derive(Default)]
struct FragmentCache {
    fragments: HashMap<Digest, Arc<Fragment>>,
    byte_count: usize,
}

/// Clones share the cache, because any thread can record any call of a conversation.
#[derive(Clone)]
pub struct Fingerprinter {
    keep_text: bool,
    cache: Arc<Mutex<FragmentCache>>,
}

impl Fingerprinter {
    pub fn new(keep_text: bool) -> Fingerprinter {
        Fingerprinter { keep_text, cache: Arc::default() }
    }

    /// `None` when the log omits the request's messages, or a section has too many blocks.
    pub fn fingerprint_prompt(&self, request: &Request, batch: &mut Batch) -> Option<Prompt> {
        let messages = request.messages.as_ref()?;
        let fields = &request.fields;
        let tools = fields.get_raw("tools").or_else(|| fields.get_object("toolConfig").get_raw("tools"));
        let tools = self.load_fragments(Section::Tools, tools.as_slice())?;
        let system = self.load_fragments(Section::System, fields.get_raw("system").as_slice())?;
        let messages = self.load_fragments(Section::Messages, messages)?;
        let automatic_marker = fields.get_raw("cache_control").and_then(decode_value);
        let mut prompt = Prompt {
            automatic_ttl: automatic_marker.as_ref().and_then(parse_marker_ttl),
            thread: parse_thread(fields),
            compaction: parse_compaction_request(fields),
            response_limits: hash_response_limits(fields),
            is_streamed: fields.has_value("stream", "true"),
            rejects_refresh: rejects_refresh(fields),
            ..Prompt::default()
        };
        prompt.tools = Self::fingerprint_section(Section::Tools, &tools, &mut prompt, batch);
        prompt.system = Self::fingerprint_section(Section::System, &system, &mut prompt, batch);
        prompt.messages = Self::fingerprint_section(Section::Messages, &messages, &mut prompt, batch);
        Some(prompt)
    }

    pub fn fingerprint_summary(&self, text: &str, batch: &mut Batch) -> Block {
        let block = fingerprint_summary(text);
        if self.keep_text {
            batch.texts.insert(block.digest, text.into());
        }
        block
    }

    /// Returns the section's chain, and adds its markers, turns and settings to `prompt`.
    fn fingerprint_section(
        section: Section,
        fragments: &[Arc<Fragment>],
        prompt: &mut Prompt,
        batch: &mut Batch,
    ) -> BlockChain {
        let mut blocks = Vec::with_capacity(fragments.len() * 2);
        for (fragment_index, fragment) in fragments.iter().enumerate() {
            let is_last = fragment_index + 1 == fragments.len();
            for &(index, ttl) in fragment.markers.iter().take(MAX_MARKERS - prompt.markers.len()) {
                let placement = determine_placement(section, &fragment.blocks[index], is_last);
                let block_index = (blocks.len() + index) as u32;
                prompt.markers.push(CacheMarker { section, block_index, ttl, placement });
            }
            if let Some(fingerprint) = fragment.turn_fingerprint {
                prompt.recent_turns.truncate(MAX_RECENT_TURNS - 1);
                prompt.recent_turns.insert(0, AssistantTurn { fingerprint, block_index: blocks.len() as u32 });
            }
            if fragment.has_image {
                enable_setting(prompt, Setting::Images);
            }
            if fragment.has_citations {
                enable_setting(prompt, Setting::Citations);
            }
            batch.texts.extend(fragment.texts.iter().cloned());
            blocks.extend(&fragment.blocks);
        }
        build_chain(section, &blocks, &mut batch.segments)
    }

    fn lock_cache(&self) -> MutexGuard<'_, FragmentCache> {
        self.cache.lock().expect("no code panics while it holds the lock")
    }

    /// Does not hold the lock while it hashes or decodes. `None` for too many blocks.
    fn load_fragments(&self, section: Section, raw_fragments: &[&str]) -> Option<Vec<Arc<Fragment>>> {
        let max_block_count = compute_max_block_count(raw_fragments.iter().map(|json| json.len()).sum());
        if raw_fragments.len() > max_block_count {
            return None;
        }
        let keys: Vec<_> =
            raw_fragments.iter().map(|json| Digest(Digest::from_bytes(json).0 ^ section as u64)).collect();
        let cached_fragments: Vec<_> = {
            let cache = self.lock_cache();
            keys.iter().map(|key| cache.fragments.get(key).cloned()).collect()
        };
        let mut fragments = Vec::with_capacity(keys.len());
        let mut block_count = 0;
        for (cached, key, json) in itertools::izip!(cached_fragments, keys, raw_fragments) {
            let fragment = cached.unwrap_or_else(|| self.parse_and_cache_fragment(key, section, json));
            block_count += fragment.blocks.len();
            if block_count > max_block_count {
                return None;
            }
            fragments.push(fragment);
        }
        Some(fragments)
    }

    fn parse_and_cache_fragment(&self, key: Digest, section: Section, json: &str) -> Arc<Fragment> {
        let fragment = Arc::new(Fragment::parse(section, json, self.keep_text));
        let text_bytes = if self.keep_text { json.len() } else { 0 };
        let mut cache = self.lock_cache();
        if cache.byte_count > MAX_CACHE_BYTES {
            *cache = FragmentCache::default();
        }
        cache.byte_count += size_of::<Fragment>() + size_of_val(&fragment.blocks[..]) + text_bytes;
        cache.fragments.insert(key, fragment.clone());
        fragment
    }
}

fn determine_placement(section: Section, block: &Block, is_last_message: bool) -> Placement {
    match section {
        Section::Tools => Placement::Tools,
        Section::System => Placement::System,
        Section::Messages if block.kind == BlockKind::Summary => Placement::CompactionBlock,
        Section::Messages if is_last_message => Placement::LastMessage,
        Section::Messages => Placement::EarlierMessage,
    }
}

/// Adds a setting that is either present or absent, and so has no value.
fn enable_setting(prompt: &mut Prompt, setting: Setting) {
    if prompt.get_setting(setting).is_none() {
        prompt.settings.push((setting, Digest::default()));
    }
}
