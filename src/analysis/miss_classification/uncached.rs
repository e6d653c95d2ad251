//! Finds tokens that are sent again as uncached input, and computes what caching them would save.

use super::similar_prefix;
use crate::{
    analysis::{analyzed_call::AnalyzedCall, cache::MAX_TTL_DURATION, context::AnalysisContext},
    domain::{AnalysisState, MissCause, Tokens, Ttl, Usd, Verdict},
};

/// Without request bodies, a prompt extends its parent's only if it grew by this share of the parent's output.
/// It is below 100 because thinking tokens are not always sent back.
const MIN_RESENT_OUTPUT_PERCENT: u64 = 50;

/// The verdict on a call that did not ask for caching. Sets `state.potential_read_tokens`.
pub fn classify_uncached_call(context: &AnalysisContext, state: &mut AnalysisState) -> Verdict {
    if let Some(verdict) = detect_changed_prefix(context) {
        return verdict;
    }
    let Some(repeated) = find_cacheable_prefix(context) else {
        return Verdict { cause: Some(MissCause::FirstUse), ..Verdict::default() };
    };
    let mut verdict = Verdict {
        cause: Some(MissCause::NoBreakpoint),
        compared_with: Some(repeated.earlier_call.record.position),
        ..Verdict::default()
    };
    if repeated.is_within(context, Ttl::OneHour) {
        verdict.missed_tokens = repeated.tokens;
    }
    if repeated.is_within(context, Ttl::FiveMinutes) {
        verdict.avoidable_cost = repeated.compute_saving(context);
        state.potential_read_tokens = repeated.tokens;
    }
    verdict
}

/// Detects a change in the tools or the system prompt that would make a breakpoint useless.
fn detect_changed_prefix(context: &AnalysisContext) -> Option<Verdict> {
    let layout = context.get_layout();
    let system_key = layout.prefixes[..layout.system_end].last()?.key;
    let is_repeated = RepeatedPrefix::from_parent(context).is_some() || context.find_sent_prefix(system_key).is_some();
    if is_repeated || !context.prompt.is_single_run {
        return None;
    }
    let changed = similar_prefix::find_changed_system_prefix(context)?;
    let history_tokens = context.parent.map_or(0, |parent| parent.final_prompt.tokens);
    Some(Verdict {
        cause: Some(changed.difference.cause),
        path: Some(changed.difference.path),
        change: changed.difference.change,
        missed_tokens: changed.missed_tokens.max(history_tokens).min(context.prompt.tokens.sum_prompt()),
        compared_with: Some(changed.similar_call.record.position),
        ..Verdict::default()
    })
}

fn find_cacheable_prefix<'a>(context: &AnalysisContext<'a>) -> Option<RepeatedPrefix<'a>> {
    let prompt = context.prompt;
    let min_tokens = prompt.get_min_cacheable_tokens();
    if !prompt.is_single_run || prompt.tokens.sum_prompt() < min_tokens {
        return None;
    }
    let repeated = RepeatedPrefix::from_parent(context).or_else(|| RepeatedPrefix::from_window(context))?;
    (repeated.tokens >= min_tokens).then_some(repeated)
}

/// A prefix that an earlier call also sent.
pub struct RepeatedPrefix<'a> {
    pub tokens: u64,
    earlier_call: &'a AnalyzedCall,
}

impl<'a> RepeatedPrefix<'a> {
    /// The parent's whole prompt, if this prompt begins with it.
    pub fn from_parent(context: &AnalysisContext<'a>) -> Option<RepeatedPrefix<'a>> {
        let (parent, parent_prompt) = context.get_parent_with_prompt()?;
        let call = context.get_call();
        if call.response.cleared_tokens > 0 || context.has_new_summary() {
            return None;
        }
        let layout = context.get_layout();
        let prompt_tokens = context.prompt.tokens.sum_prompt();
        let extends_parent = if layout.has_blocks() && parent_prompt.size.is_some() {
            layout.find_prefix_index(parent_prompt.key).is_some()
        } else {
            let min_growth = parent.get_call().get_top_level_tokens().output * MIN_RESENT_OUTPUT_PERCENT / 100;
            parent.get_call().rate.model == call.rate.model && prompt_tokens >= parent_prompt.tokens + min_growth
        };
        extends_parent
            .then_some(RepeatedPrefix { tokens: parent_prompt.tokens.min(prompt_tokens), earlier_call: parent })
    }

    /// The longest prefix that another call sent, unless that call is older than the longest TTL.
    fn from_window(context: &AnalysisContext<'a>) -> Option<RepeatedPrefix<'a>> {
        let (prefix_index, earlier_call) = context.find_shared_prefix()?;
        if context.compute_time_since(earlier_call).is_some_and(|elapsed| elapsed > MAX_TTL_DURATION) {
            return None;
        }
        Some(RepeatedPrefix { tokens: context.get_layout().count_tokens_through(prefix_index), earlier_call })
    }

    /// True also if the time between the two calls is unknown.
    pub fn is_within(&self, context: &AnalysisContext, ttl: Ttl) -> bool {
        context.compute_time_since(self.earlier_call).is_none_or(|elapsed| elapsed <= ttl.get_duration())
    }

    /// The saving from reading the uncached part, less the premium on what the earlier call would have written.
    pub fn compute_saving(&self, context: &AnalysisContext) -> Usd {
        let prompt = context.prompt;
        let cached_tokens = prompt.tokens.sum_cached();
        let earlier_read_tokens = self.earlier_call.get_analysis().state.potential_read_tokens;
        let read = self.tokens.saturating_sub(cached_tokens);
        let write_5m = self.tokens.saturating_sub(earlier_read_tokens.max(cached_tokens));
        let uncached_cost = prompt.compute_cost(Tokens { input: read + write_5m, ..Tokens::default() });
        let cached_cost = prompt.compute_cost(Tokens { read, write_5m, ..Tokens::default() });
        (uncached_cost - cached_cost).clamp_to_zero()
    }
}
