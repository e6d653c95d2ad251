//! The HTML pages. Each calls a query function and formats its result with components.

pub mod assets;
pub mod cache;
pub mod call;
pub mod calls;
pub mod compaction;
pub mod conversation;
pub mod conversations;
pub mod findings;
pub mod login;
pub mod overview;
mod page_context;
pub mod prices;
pub mod reconcile;
pub mod reports;
pub mod setup;
pub mod statement;
pub mod whatif;
