//! A simulated app that can be run again under other settings. It follows the API's documented rules, and
//! shares no code with the product.

mod billing;
mod log;
mod traffic;

pub use log::LogStyle;
pub use traffic::{Compaction, Settings, Traffic};
