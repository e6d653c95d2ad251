//! Records the events that reduce a context, what they cost, and what the later turns save.

mod events;
mod payback;
mod summary_use;

pub use events::{record_boundary, record_compactions};
pub use payback::{compute_paybacks, inherit_paybacks};
pub use summary_use::{find_summary_use, track_ignored_summary, track_removed_tokens};
