//! Measures a miss, and builds the [`Verdict`] once its cause is decided.

use super::prompt_diff::PromptDifference;
use crate::{
    analysis::{
        analyzed_call::AnalyzedCall,
        cache::{CacheAccess, MAX_TTL_DURATION},
        context::AnalysisContext,
        percent::{exceeds_percent, reaches_percent},
        tokenized_prompt::TokenizedPrompt,
    },
    domain::{CacheOutcome, Micros, MissCause, Verdict},
};

/// Two reported counts of one prefix can differ by this many tokens of framing.
pub const TOKEN_COUNT_TOLERANCE: u64 = 8;
/// An entry's estimated length can be twice the real one, so a read of this share of it is a hit.
const MIN_ESTIMATED_READ_PERCENT: u64 = 50;
/// An unexplained partial miss up to this size is a hit: the log does not show the API's edits to a prompt's end.
const NEGLIGIBLE_MISS_TOKENS: u64 = 64;
/// The same for long prompts, as a share of the tokens that were read.
const NEGLIGIBLE_MISS_PERCENT: u64 = 2;

pub fn build_hit() -> Verdict {
    Verdict { outcome: CacheOutcome::Hit, ..Verdict::default() }
}

/// A miss or partial hit, without missed tokens or avoidable cost.
pub fn build_miss(context: &AnalysisContext, cause: MissCause) -> Verdict {
    let outcome = if context.prompt.tokens.read > 0 { CacheOutcome::Partial } else { CacheOutcome::Miss };
    Verdict { outcome, cause: Some(cause), ..Verdict::default() }
}

/// The tokens of `entry` that `prompt` did not read. `None` if that is within the uncertainty of the two counts.
pub fn count_missed_tokens(prompt: &TokenizedPrompt, entry: &CacheAccess) -> Option<u64> {
    let read_tokens = prompt.tokens.read;
    let reusable_tokens = entry.tokens.min(prompt.tokens.sum_cached());
    let is_hit = if !prompt.is_single_run {
        read_tokens > 0
    } else if entry.is_length_reported {
        read_tokens + TOKEN_COUNT_TOLERANCE >= reusable_tokens
    } else {
        reaches_percent(read_tokens, reusable_tokens, MIN_ESTIMATED_READ_PERCENT)
    };
    if is_hit { None } else { Some(reusable_tokens - read_tokens) }
}

/// Tokens that a call could have read from the cache entry of an earlier call, and did not.
pub struct CacheMiss<'a> {
    pub context: &'a AnalysisContext<'a>,
    pub missed_tokens: u64,
    pub compared_with: &'a AnalyzedCall,
}

impl CacheMiss<'_> {
    /// A verdict without avoidable cost.
    pub fn to_verdict_without_cost(&self, cause: MissCause) -> Verdict {
        Verdict {
            missed_tokens: self.missed_tokens,
            compared_with: Some(self.compared_with.record.position),
            ..build_miss(self.context, cause)
        }
    }

    /// A verdict whose avoidable cost is what the missed tokens cost above the read rate.
    pub fn to_avoidable_verdict(&self, cause: MissCause) -> Verdict {
        let avoidable = self.context.prompt.compute_cost_above_read(self.missed_tokens);
        Verdict { avoidable_cost: avoidable, ..self.to_verdict_without_cost(cause) }
    }

    pub fn to_prompt_change_verdict(&self, difference: PromptDifference) -> Verdict {
        Verdict {
            path: Some(difference.path),
            change: difference.change,
            ..self.to_avoidable_verdict(difference.cause)
        }
    }

    /// The entry had expired and the prompt differs, so neither fix alone would have avoided the miss.
    pub fn to_expired_change_verdict(&self, difference: PromptDifference, idle_time: Micros) -> Verdict {
        Verdict {
            change_cause: Some(difference.cause),
            path: Some(difference.path),
            change: difference.change,
            idle_time: Some(idle_time),
            ..self.to_verdict_without_cost(MissCause::Expired)
        }
    }

    /// The miss is avoidable only if the longest TTL covers `idle_time`.
    pub fn to_expired_verdict(&self, idle_time: Micros) -> Verdict {
        let verdict = if idle_time <= MAX_TTL_DURATION {
            self.to_avoidable_verdict(MissCause::Expired)
        } else {
            self.to_verdict_without_cost(MissCause::Expired)
        };
        Verdict { idle_time: Some(idle_time), ..verdict }
    }

    /// An `unexplained` verdict, or a hit if the miss is negligible.
    pub fn to_unexplained_verdict(&self) -> Verdict {
        let read_tokens = self.context.prompt.tokens.read;
        let is_significant = self.missed_tokens > NEGLIGIBLE_MISS_TOKENS
            && exceeds_percent(self.missed_tokens, read_tokens, NEGLIGIBLE_MISS_PERCENT);
        if read_tokens == 0 || is_significant {
            self.to_verdict_without_cost(MissCause::Unexplained)
        } else {
            build_hit()
        }
    }
}
