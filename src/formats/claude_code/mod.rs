//! What Claude Code and the Agent SDK write to files and to standard output.

mod detection;
pub mod raw_bodies;
mod session;
mod stream_events;
mod totals;
mod transcript;

pub(super) use detection::{is_distinct_line, is_from_claude_code, matches_format};
pub use session::Sessions;
pub(super) use transcript::parse_line;
