//! The prefixes that a call with a request body has in common with calls other than its parent.

use crate::{
    analysis::{cache, context::AnalysisContext, miss_classification::TOKEN_COUNT_TOLERANCE},
    domain::{Anchor, FindingCode, LoggedPrefix, MissCause, RequestPath, Reuse, Ttl, Verdict},
};

/// A read is of the system prompt only if it is within this factor of the estimate from bytes.
const MAX_ESTIMATE_FACTOR: u64 = 2;

/// `reuses` must have the parent's entries. Sets `prefix.stem_tokens`.
pub fn add_shared_reuses(
    context: &AnalysisContext,
    verdict: &Verdict,
    prefix: &mut LoggedPrefix,
    reuses: &mut Vec<Reuse>,
) {
    add_stored_entries(context, prefix.tokens, reuses);
    if let Some(system_index) = context.get_layout().system_end.checked_sub(1) {
        add_sent_prefix(context, system_index, prefix.tokens, Anchor::System, reuses);
    }
    prefix.stem_tokens = add_system_stem(context, prefix, reuses);
    if context.parent.is_none() {
        prefix.stem_tokens = prefix.stem_tokens.max(add_message_stem(context, reuses));
    }
    add_obstructed_prefixes(context, verdict, prefix.tokens, reuses);
}

/// Takes the length of the tools and the system prompt from a reported count where one shows it.
pub fn measure_prefix(context: &AnalysisContext) -> LoggedPrefix {
    let layout = context.get_layout();
    let usage = context.prompt.tokens;
    let bytes = layout.prefixes[..layout.system_end].last().map_or(0, |prefix| prefix.size);
    let estimate = layout.count_tokens_before(layout.system_end);
    let has_breakpoint = find_system_ttl(context).is_some();

    let marked_indexes = layout.breakpoints.iter().map(|breakpoint| breakpoint.prefix_index);
    let nearest_index = marked_indexes.min_by_key(|index| layout.count_tokens_through(*index).abs_diff(usage.read));
    let parent_entry = context.get_parent_with_prompt().and_then(|(_, prompt)| prompt.cached_prefix);
    let is_history_read = parent_entry.is_some_and(|entry| {
        entry.prefix_index >= layout.system_end && entry.access.tokens.abs_diff(usage.read) <= TOKEN_COUNT_TOLERANCE
    });
    let is_system_read = has_breakpoint
        && is_near_estimate(usage.read, estimate)
        && !is_history_read
        && context.prompt.is_single_run
        && nearest_index == layout.system_end.checked_sub(1);
    let measured_tokens = if layout.is_length_reported(layout.system_end) {
        Some(estimate)
    } else {
        is_system_read.then_some(usage.read).or_else(|| measure_after_summary(context, has_breakpoint))
    };
    LoggedPrefix {
        tokens: measured_tokens.unwrap_or(estimate),
        bytes,
        unmeasured_bytes: if measured_tokens.is_some() { 0 } else { layout.get_size() - bytes },
        has_breakpoint,
        stem_tokens: 0,
    }
}

/// The answer on a call's own summary reads the system prompt, or else has only the summary beside it.
fn measure_after_summary(context: &AnalysisContext, has_breakpoint: bool) -> Option<u64> {
    let prompt = context.prompt_after_summary.filter(|prompt| prompt.layout.has_blocks())?;
    let tokens = if has_breakpoint && prompt.tokens.read > 0 {
        prompt.tokens.read
    } else {
        prompt.tokens.sum_prompt().checked_sub(context.get_call().iter_compactions().last()?.tokens.output)?
    };
    is_near_estimate(tokens, prompt.layout.count_tokens_before(prompt.layout.system_end)).then_some(tokens)
}

fn is_near_estimate(tokens: u64, estimate: u64) -> bool {
    tokens <= estimate * MAX_ESTIMATE_FACTOR && estimate <= tokens * MAX_ESTIMATE_FACTOR
}

fn find_system_ttl(context: &AnalysisContext) -> Option<Ttl> {
    let layout = context.get_layout();
    let breakpoint = layout.breakpoints.iter().find(|breakpoint| breakpoint.prefix_index + 1 == layout.system_end);
    breakpoint.map(|breakpoint| breakpoint.ttl)
}

/// The entries at the request's breakpoints and, unless the parent's entry matches, the longest one.
fn add_stored_entries(context: &AnalysisContext, system_tokens: u64, reuses: &mut Vec<Reuse>) {
    let layout = context.get_layout();
    let mut indexes: Vec<_> = layout.breakpoints.iter().map(|breakpoint| breakpoint.prefix_index).collect();
    if reuses.iter().all(|reuse| reuse.ttl.is_none() || reuse.obstacle.is_some()) {
        let mut matched_indexes = context.iter_cache_matches().map(|entry| entry.prefix_index);
        indexes.extend(matched_indexes.find(|index| cache::is_within_lookback(layout, &layout.breakpoints, *index)));
        indexes.sort_unstable();
        indexes.dedup();
    }
    for index in indexes {
        let Some(access) = context.find_ready_entry(layout.prefixes[index].key) else { continue };
        let tokens = if index + 1 == layout.system_end {
            system_tokens
        } else if access.is_length_reported {
            access.tokens
        } else {
            layout.count_tokens_through(index)
        };
        let is_history = context.parent.is_some() && index >= layout.system_end;
        reuses.push(Reuse {
            ttl: Some(access.ttl),
            is_history,
            ..Reuse::new(tokens, context.compute_idle_time(&access))
        });
    }
}

/// Adds the prefix at `index` if another call has sent it, whether or not that call cached it.
fn add_sent_prefix(context: &AnalysisContext, index: usize, tokens: u64, anchor: Anchor, reuses: &mut Vec<Reuse>) {
    let Some(access) = context.find_sent_prefix(context.get_layout().prefixes[index].key) else { return };
    let idle_time = context.compute_idle_time(&access);
    let is_same_prefix = |reuse: &&mut Reuse| {
        reuse.tokens == tokens && reuse.idle_time == idle_time && reuse.anchor.is_none() && reuse.obstacle.is_none()
    };
    match reuses.iter_mut().find(is_same_prefix) {
        Some(stored) => stored.anchor = Some(anchor),
        None => reuses.push(Reuse { anchor: Some(anchor), ..Reuse::new(tokens, idle_time) }),
    }
}

/// Adds the longest part of the system prompt that was sent more recently than the whole. Returns its length, or 0.
fn add_system_stem(context: &AnalysisContext, prefix: &LoggedPrefix, reuses: &mut Vec<Reuse>) -> u64 {
    let layout = context.get_layout();
    let find_last_use = |index: usize| context.find_sent_prefix(layout.prefixes[index].key).map(|access| access.at);
    let Some(last_index) = layout.system_end.checked_sub(1) else { return 0 };
    let last_whole_use = find_last_use(last_index);
    let mut indexes = layout.tools_end.saturating_sub(1)..last_index;
    let Some(index) = indexes.rfind(|index| find_last_use(*index) > last_whole_use) else { return 0 };
    let tokens = prefix.tokens * layout.prefixes[index].size / prefix.bytes.max(1);
    add_sent_prefix(context, index, tokens, Anchor::Stem, reuses);
    tokens
}

/// Returns the length through the last shared message block or, if no other call has one, before the last block.
fn add_message_stem(context: &AnalysisContext, reuses: &mut Vec<Reuse>) -> u64 {
    let layout = context.get_layout();
    let last_index = layout.blocks.len() - 1;
    let shared_index = context.find_shared_prefix().map(|(index, _)| index).filter(|index| *index >= layout.system_end);
    if shared_index == Some(last_index) {
        add_sent_prefix(context, last_index, context.prompt.tokens.sum_prompt(), Anchor::End, reuses);
    }
    if last_index <= layout.system_end {
        return 0;
    }
    let stem_index = shared_index.unwrap_or(last_index).min(last_index - 1);
    let tokens = layout.count_tokens_through(stem_index);
    add_sent_prefix(context, stem_index, tokens, Anchor::Stem, reuses);
    tokens
}

/// Adds what the verdict's fix would make readable of other conversations' entries.
fn add_obstructed_prefixes(context: &AnalysisContext, verdict: &Verdict, system_tokens: u64, reuses: &mut Vec<Reuse>) {
    let Some(obstacle) = verdict.find_obstacle() else { return };
    let layout = context.get_layout();
    let reusable_tokens = context.prompt.tokens.read + verdict.missed_tokens;
    let last_ttl = layout.breakpoints.last().map(|breakpoint| breakpoint.ttl);
    let build_reuse = |tokens, idle_time, ttl| Reuse { ttl, obstacle: Some(obstacle), ..Reuse::new(tokens, idle_time) };
    let is_about_parent = verdict.compared_with == context.parent.map(|parent| parent.record.position);
    if matches!(obstacle.code, FindingCode::Cause(MissCause::Concurrent | MissCause::Lookback)) {
        reuses.extend((!is_about_parent).then(|| build_reuse(reusable_tokens, 0, last_ttl)));
        return;
    }

    let Some(compared_with) = verdict.compared_with else { return };
    let elapsed_time = context.record.position.at - compared_with.at;
    let family_idle_time = context.find_family_call().and_then(|call| context.compute_time_since(call));
    if obstacle.path != Some(RequestPath::Messages) {
        let idle_time = family_idle_time.unwrap_or(elapsed_time).min(elapsed_time);
        let tokens = if is_about_parent {
            system_tokens
        } else {
            system_tokens * count_shared_percent(context, reusable_tokens) / 100
        };
        reuses.push(Reuse { anchor: Some(Anchor::System), ..build_reuse(tokens, idle_time, find_system_ttl(context)) });
    }
    // A breakpoint on the last message block is on the question, which no other call has.
    let shared_end = layout.system_end.max(layout.blocks.len() - 1);
    if !is_about_parent
        && let Some(breakpoint) = layout.breakpoints.iter().rfind(|breakpoint| breakpoint.prefix_index < shared_end)
    {
        let tokens = layout.count_tokens_through(breakpoint.prefix_index).min(reusable_tokens);
        reuses.push(build_reuse(tokens, elapsed_time, Some(breakpoint.ttl)));
    }
}

/// `shared_tokens` as a share of the system prompt's estimate from bytes, on which the verdict is based.
fn count_shared_percent(context: &AnalysisContext, shared_tokens: u64) -> u64 {
    let layout = context.get_layout();
    (shared_tokens * 100).checked_div(layout.count_tokens_before(layout.system_end)).unwrap_or(0).min(100)
}
