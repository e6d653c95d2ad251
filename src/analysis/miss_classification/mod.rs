//! Decides a call's cache verdict. Start at `classifier`, which states the decision order.

mod classifier;
mod continuation;
mod prompt_diff;
mod shared_prefix;
mod similar_prefix;
mod transcript_evidence;
mod uncached;
mod verdicts;

pub use classifier::classify_cache_outcome;
pub use prompt_diff::find_second_change;
pub use uncached::RepeatedPrefix;
pub use verdicts::TOKEN_COUNT_TOLERANCE;
