//! Splits one prompt into reads, writes and uncached input under a policy.

use super::{
    modeled_call::ModeledCall,
    policy::{CompactionPolicy, Policy, REFRESH_INTERVAL},
};
use crate::domain::{FindingCategory, Micros, Reuse, Tokens, Ttl};

/// A prompt with its logged breakpoints, as offsets in tokens.
#[derive(Clone, Copy, Debug)]
pub struct PromptShape {
    pub tokens: u64,
    /// Through the last breakpoint.
    pub cached_tokens: u64,
    /// Through the last 1-hour breakpoint.
    pub one_hour_tokens: u64,
}

impl PromptShape {
    /// The call's request, if its history made it `tokens` long.
    pub fn from_request(call: &ModeledCall, tokens: u64) -> PromptShape {
        let trace = &call.trace;
        let usage = call.usage;
        let logged = PromptShape { tokens, cached_tokens: usage.sum_cached(), one_hour_tokens: trace.one_hour_tokens };
        if trace.has_typical_usage && tokens == trace.request_tokens {
            return logged;
        }
        let mut cached_tokens = logged.cached_tokens.min(tokens);
        if trace.caches_history {
            let has_measured_tail = trace.has_typical_usage && logged.cached_tokens > 0;
            cached_tokens = tokens.saturating_sub(if has_measured_tail { usage.input } else { 0 });
        }
        if cached_tokens < call.min_cacheable_tokens {
            cached_tokens = 0;
        }
        let is_all_one_hour = logged.one_hour_tokens > 0 && logged.one_hour_tokens >= logged.cached_tokens;
        let one_hour_tokens = if is_all_one_hour { cached_tokens } else { logged.one_hour_tokens.min(cached_tokens) };
        PromptShape { tokens, cached_tokens, one_hour_tokens }
    }

    /// The prompt of the answer that follows the call's own summary.
    pub fn from_answer(call: &ModeledCall, usage: Tokens) -> PromptShape {
        let one_hour_tokens =
            if usage.write_1h > 0 { usage.read + usage.write_1h } else { call.trace.one_hour_tokens.min(usage.read) };
        PromptShape { tokens: usage.sum_prompt(), cached_tokens: usage.sum_cached(), one_hour_tokens }
    }

    fn apply_policy(self, call: &ModeledCall, policy: &Policy) -> PromptShape {
        let cache = &policy.cache;
        let prefix = call.trace.get_logged_prefix();
        let mut added_tokens = 0;
        if cache.adds_system_breakpoint {
            added_tokens = prefix.map_or(0, |prefix| prefix.tokens);
        }
        if cache.adds_stem_breakpoint {
            added_tokens = added_tokens.max(prefix.map_or(0, |prefix| prefix.stem_tokens));
        }
        if cache.adds_automatic_breakpoint && !call.trace.has_trailing_breakpoint {
            added_tokens = self.tokens;
        }
        if added_tokens < call.min_cacheable_tokens {
            added_tokens = 0;
        }
        let kept_tokens = if cache.removes_breakpoints { 0 } else { self.cached_tokens };
        let cached_tokens = kept_tokens.max(added_tokens).min(self.tokens);
        let one_hour_tokens = match cache.ttl {
            Some(Ttl::OneHour) => cached_tokens,
            Some(Ttl::FiveMinutes) => 0,
            None => self.one_hour_tokens.min(cached_tokens),
        };
        PromptShape { tokens: self.tokens, cached_tokens, one_hour_tokens }
    }
}

/// A prompt's usage under a policy, without output.
pub struct SimulatedPrompt {
    pub usage: Tokens,
    /// Whether the history's entry lasts five minutes, so that a refresh can extend it.
    pub is_refreshable: bool,
}

pub fn simulate_prompt(
    call: &ModeledCall,
    policy: &Policy,
    logged_shape: PromptShape,
    reuses: impl Iterator<Item = Reuse>,
) -> SimulatedPrompt {
    let shape = logged_shape.apply_policy(call, policy);
    let caches_history =
        policy.cache.adds_automatic_breakpoint || (call.trace.caches_history && !policy.cache.removes_breakpoints);
    let is_refreshable = call.accepts_refresh && caches_history && shape.one_hour_tokens < shape.cached_tokens;
    // A refresh renews every entry of its request, so the shared prefix too.
    let refreshed_time = if is_refreshable { Micros::from(policy.refresh_count) * REFRESH_INTERVAL } else { 0 };
    let mut read = 0;
    for reuse in reuses {
        if reuse.tokens > read
            && find_ttl(call, policy, &logged_shape, &reuse)
                .is_some_and(|ttl| reuse.idle_time <= ttl.get_duration() + refreshed_time)
        {
            read = reuse.tokens;
        }
    }
    read = read.min(shape.cached_tokens);
    // The read is followed by 1-hour writes, then by 5-minute writes.
    let one_hour_end = shape.one_hour_tokens.max(read);
    SimulatedPrompt {
        usage: Tokens {
            read,
            write_1h: one_hour_end - read,
            write_5m: shape.cached_tokens - one_hour_end,
            input: shape.tokens - shape.cached_tokens,
            output: 0,
        },
        is_refreshable,
    }
}

/// The TTL of the entry for `reuse`. `None` if there is none that the call can read.
fn find_ttl(call: &ModeledCall, policy: &Policy, logged_shape: &PromptShape, reuse: &Reuse) -> Option<Ttl> {
    let is_unobstructed = match reuse.obstacle {
        None => true,
        Some(FindingCategory::SUMMARY) => policy.compaction != CompactionPolicy::Unchanged,
        Some(obstacle) => {
            [obstacle].iter().chain(&call.trace.second_obstacle).all(|category| policy.fixes.contains(category))
        }
    };
    let cache = &policy.cache;
    let mut ttl = reuse.ttl.filter(|_| !cache.removes_breakpoints);
    if reuse.anchor.is_some_and(|anchor| cache.adds_breakpoint_at(anchor)) && reuse.tokens >= call.min_cacheable_tokens
    {
        // The API rejects a 5-minute breakpoint before a 1-hour one.
        let added_ttl = if reuse.tokens <= logged_shape.one_hour_tokens { Ttl::OneHour } else { Ttl::FiveMinutes };
        ttl = ttl.max(Some(added_ttl));
    }
    ttl.map(|ttl| cache.ttl.unwrap_or(ttl)).filter(|_| is_unobstructed)
}
