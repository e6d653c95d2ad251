//! The types that every other module shares. This module imports no other.

mod analysis;
mod call;
mod confidence;
mod digest;
mod finding;
mod join_key;
mod label_limits;
mod labels;
pub mod limits;
mod metrics;
mod money;
mod prompt;
mod rate;
mod response;
pub mod time;
mod total;
mod usage;

pub use analysis::*;
pub use call::*;
pub use confidence::*;
pub use digest::*;
pub use finding::*;
pub use join_key::*;
pub use label_limits::*;
pub use labels::*;
pub use metrics::*;
pub use money::*;
pub use prompt::*;
pub use rate::*;
pub use response::*;
pub use time::Micros;
pub use total::*;
pub use usage::*;
