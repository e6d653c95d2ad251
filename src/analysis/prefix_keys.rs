//! The keys under which a call is indexed, so that later calls of its app find it however many lie between.
//! They are stored, so their values must not change.

use super::tokenized_prompt::TokenizedPrompt;
use crate::domain::{Block, Call, Digest, SUBAGENT_TAG};

/// Block sizes are compared in steps of this, so that a timestamp's length rarely changes which block is the largest.
const BLOCK_SIZE_STEP_BYTES: u32 = 64;

/// The family key, then a key for each prefix that other conversations can share.
/// Empty for a prompt that is too short to be cached.
pub fn list_prefix_keys(call: &Call, prompt: &TokenizedPrompt) -> Vec<Digest> {
    if prompt.tokens.sum_prompt() < prompt.get_min_cacheable_tokens() {
        return Vec::new();
    }
    let layout = &prompt.layout;
    let app = Digest::from_bytes(&call.labels.app);
    let mut keys = vec![app.chain_digest(compute_family_key(call, prompt))];
    let Some(last_index) = layout.blocks.len().checked_sub(1) else { return keys };

    let marked_indexes = layout.breakpoints.iter().map(|breakpoint| breakpoint.prefix_index);
    let mut indexes: Vec<_> = marked_indexes.clone().filter(|index| *index < layout.system_end).collect();
    indexes.extend(layout.system_end.checked_sub(1));
    // A marker on a shared document or on examples. A later one follows the conversation.
    indexes.extend(marked_indexes.clone().find(|index| (layout.system_end..last_index).contains(index)));
    if call.prompt.as_ref().is_some_and(|request| request.recent_turns.is_empty()) {
        indexes.extend(last_index.checked_sub(1));
    }
    indexes.sort_unstable();
    indexes.dedup();
    keys.extend(indexes.into_iter().map(|index| app.chain_digest(layout.prefixes[index].key)));
    keys
}

/// Equal for calls whose tools and system prompt are probably versions of one another.
/// Without a request body, only the model and the subagent's type tell.
fn compute_family_key(call: &Call, prompt: &TokenizedPrompt) -> Digest {
    let layout = &prompt.layout;
    let rate = &prompt.iteration.rate;
    let model = Digest::from_bytes(&rate.model).chain_bytes(<&str>::from(rate.terms.platform));
    if !layout.has_blocks() {
        let subagent = call.labels.tags.get(SUBAGENT_TAG).map_or("", String::as_str);
        return model.chain_bytes("unlogged").chain_bytes(subagent);
    }
    match find_largest_block(prompt, layout.system_end) {
        Some(Block { sketch: Some(sketch), .. }) => model.chain_bytes(sketch.get_key()),
        Some(block) => model.chain_bytes(block.digitless_word_hash),
        None => model,
    }
}

/// Hashes the model and the largest block of the marked prefix, ignoring digits and word order.
pub fn compute_similarity_key(prompt: &TokenizedPrompt) -> Option<Digest> {
    let largest = find_largest_block(prompt, prompt.layout.get_marked_end())?;
    Some(Digest::from_bytes(&prompt.iteration.rate.model).chain_bytes(largest.digitless_word_hash))
}

fn find_largest_block<'a>(prompt: &TokenizedPrompt<'a>, end_index: usize) -> Option<&'a Block> {
    let blocks = prompt.layout.blocks.get(..end_index)?.iter().map(|located| located.block);
    blocks.max_by_key(|block| (block.size / BLOCK_SIZE_STEP_BYTES, block.digitless_word_hash))
}
