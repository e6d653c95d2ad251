//! Converts the token counts of any tool to the API's own, in which no token is counted twice.

mod conventions;
mod counts;
mod normalize;

pub use conventions::*;
pub use counts::{TokenCounts, WritesByTtl};
pub use normalize::{NormalizedUsage, flatten_object, has_counts, normalize_usage};
