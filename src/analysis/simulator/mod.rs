//! The simulator: what calls would cost under another [`Policy`].
//!
//! Analysis gives each call a trace of the prefixes that it shares with earlier calls. So a call's cost under a
//! policy follows from its own trace, and from the size of its parent's simulated context.
//!
//! | Module | Purpose |
//! |---|---|
//! | `withholding` | Whether the log holds enough for a projection |
//! | `replay` | Runs an app's calls under a policy, and scales a sample to its period |
//! | `turn_list`, `turn` | Its calls |
//! | `prefix_calibration`, `prefix_inference`, `compaction_model` | What those calls show together |
//! | `context_simulation` | One call: its context size, compactions and cache refreshes |
//! | `cache_simulation` | One prompt: its reads and writes |

mod cache_simulation;
mod compaction_model;
mod context_simulation;
mod estimate;
mod modeled_call;
mod policy;
mod prefix_calibration;
mod prefix_inference;
mod replay;
mod turn;
mod turn_list;
mod withholding;

pub use compaction_model::CurrentTrigger;
pub use context_simulation::compute_compaction_saving;
pub use estimate::{Estimate, RunAmounts};
pub use modeled_call::UnmodeledReason;
pub use policy::{CachePolicy, CompactionPolicy, MAX_REFRESH_COUNT, Policy};
pub use replay::Replay;
pub use turn::{Turn, TurnParent};
pub use turn_list::TurnList;
pub use withholding::WithheldReason;
