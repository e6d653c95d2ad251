//! Compares a prompt with a recent one that has almost the same prefix, to find a change that keeps them apart.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::prompt_diff::{self, PromptDifference};
use crate::{
    analysis::{
        analyzed_call::AnalyzedCall,
        cache::MAX_TTL_DURATION,
        context::AnalysisContext,
        percent::{exceeds_percent, reaches_percent},
        prompt_layout::{LocatedBlock, PromptLayout},
        tokenized_prompt::CallPrompts,
    },
    domain::{Block, MissCause, RequestPath, Setting},
};

/// Two prompts are versions of one prompt only if they share more than this share of the compared prefix.
const SHARED_PREFIX_PERCENT: u64 = 50;
/// A change that invalidates less than this share of that prefix, and less than the minimum cacheable
/// length, is the variable end of the prompt and not a defect.
const MIN_INVALIDATED_PERCENT: u64 = 25;
/// The reported usage must confirm a miss of this share of the invalidated tokens, which are an estimate.
const MIN_CONFIRMED_MISS_PERCENT: u64 = 50;
/// Two blocks are versions of one block if they share this much of their text.
const MIN_SHARED_BLOCK_PERCENT: u64 = 70;

pub struct ChangedPrefix<'a> {
    pub similar_call: &'a AnalyzedCall,
    pub difference: PromptDifference,
    /// What the two prompts share and the call did not read.
    pub missed_tokens: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Extent {
    /// Through the last breakpoint.
    Marked,
    /// The tools and the system prompt, whether or not they are cached.
    System,
}

/// Compares the marked prefix with that of the latest call which cached a similar one.
pub fn find_changed_marked_prefix<'a>(context: &AnalysisContext<'a>) -> Option<ChangedPrefix<'a>> {
    let similar_call = context.find_similar_call().filter(|call| context.is_within_ttl(call))?;
    compare_prefixes(context, similar_call, Extent::Marked)
}

/// Compares the tools and the system prompt with those of a recent call, within the longest TTL.
pub fn find_changed_system_prefix<'a>(context: &AnalysisContext<'a>) -> Option<ChangedPrefix<'a>> {
    let own_key = context.get_layout().prefixes[..context.get_layout().system_end].last()?.key;
    // A change of words can alter the family key too, so the parent and the app's last call are tried as well.
    let mut candidates: Vec<_> =
        [context.find_family_call(), context.parent, context.history.calls.last()].into_iter().flatten().collect();
    candidates.retain(|call| {
        call.get_call().rate.model == context.get_call().rate.model
            && context.compute_time_since(call).is_some_and(|elapsed| elapsed <= MAX_TTL_DURATION)
    });
    // A call that is older than the last use of this very prefix explains nothing.
    let own_use = context.find_sent_prefix(own_key);
    candidates.retain(|call| own_use.is_none_or(|access| access.at < call.get_start_time()));
    candidates.sort_by_key(|call| Reverse(call.record.position));
    candidates.dedup_by_key(|call| call.record.position);
    let family_position = context.find_family_call().map(|call| call.record.position);
    let changed = candidates.into_iter().find_map(|call| {
        let is_family = Some(call.record.position) == family_position;
        compare_prefixes(context, call, Extent::System)
            .filter(|changed| is_family || changed.difference.cause == MissCause::SystemChanged)
    })?;
    let shared_tokens = changed.missed_tokens + context.prompt.tokens.read;
    (shared_tokens >= context.prompt.get_min_cacheable_tokens()).then_some(changed)
}

fn compare_prefixes<'a>(
    context: &AnalysisContext<'a>,
    similar_call: &'a AnalyzedCall,
    extent: Extent,
) -> Option<ChangedPrefix<'a>> {
    let get_end_index = |layout: &PromptLayout| match extent {
        Extent::Marked => layout.get_marked_end(),
        Extent::System => layout.system_end,
    };
    let prompt = context.prompt;
    let layout = context.get_layout();
    let end_index = get_end_index(layout);
    let similar_prompt = CallPrompts::from_record(&similar_call.record, context.segments)?.first;
    let similar_last_index = get_end_index(&similar_prompt.layout).checked_sub(1)?;
    let difference =
        prompt_diff::find_first_difference(context, similar_call.get_call(), &similar_prompt, similar_last_index)?;
    // Each workspace has a separate cache, so a call from another workspace is a first use.
    if difference.prefix_index >= end_index || difference.path == RequestPath::Setting(Setting::Workspace) {
        return None;
    }

    // The invalidated tokens are those that both prompts have, from the difference on.
    let similar_blocks = similar_prompt.layout.blocks.get(..=similar_last_index)?;
    let similar_hashes: HashSet<_> = similar_blocks.iter().map(|located| located.block.digitless_word_hash).collect();
    let mut invalidated_tokens = 0;
    for index in difference.prefix_index..end_index {
        let block = layout.blocks.get(index)?.block;
        let has_equal_words = similar_hashes.contains(&block.digitless_word_hash);
        let shared_percent = if has_equal_words { 100 } else { estimate_shared_percent(block, similar_blocks) };
        let block_tokens = layout.count_tokens_through(index) - layout.count_tokens_before(index);
        invalidated_tokens += block_tokens * shared_percent / 100;
    }
    let shared_tokens = layout.count_tokens_before(difference.prefix_index) + invalidated_tokens;
    let compared_tokens = layout.count_tokens_before(end_index);
    let is_same_prompt = exceeds_percent(shared_tokens, compared_tokens, SHARED_PREFIX_PERCENT);
    let is_significant = reaches_percent(invalidated_tokens, compared_tokens, MIN_INVALIDATED_PERCENT)
        || invalidated_tokens >= prompt.get_min_cacheable_tokens();
    if !is_same_prompt || !is_significant {
        return None;
    }

    let reusable_tokens = match extent {
        Extent::Marked => shared_tokens.min(similar_prompt.tokens.sum_cached()),
        Extent::System => shared_tokens,
    };
    let missed_tokens = reusable_tokens.checked_sub(prompt.tokens.read)?;
    let is_confirmed = reaches_percent(missed_tokens, invalidated_tokens, MIN_CONFIRMED_MISS_PERCENT);
    is_confirmed.then_some(ChangedPrefix { similar_call, difference, missed_tokens })
}

/// How much of `block` its closest version among `others` has. 0 if there is none.
fn estimate_shared_percent(block: &Block, others: &[LocatedBlock]) -> u64 {
    let Some(sketch) = &block.sketch else { return 0 };
    let other_sketches = others.iter().filter_map(|located| located.block.sketch.as_ref());
    let best_percent = other_sketches.map(|other| sketch.estimate_shared_percent(other)).max();
    best_percent.filter(|percent| *percent >= MIN_SHARED_BLOCK_PERCENT).unwrap_or(0)
}
