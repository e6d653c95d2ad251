//! Builds a call's [`PromptTrace`](crate::domain::PromptTrace). Start at `builder`.

mod builder;
mod calibration;
mod history_reuses;
mod shared_reuses;

pub use builder::build_trace;
pub use history_reuses::describe_history;
pub use shared_reuses::measure_prefix;
