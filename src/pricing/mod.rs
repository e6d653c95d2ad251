//! Dated prices, and the rates that calls get from them.

mod catalog;
mod context_limits;
mod model_name;
mod own_models;
mod pricer;
mod schema;

pub use catalog::{MissingPrice, PriceCatalog};
pub use context_limits::{TieredPrices, get_context_window, supports_compaction};
pub use model_name::{has_fast_suffix, is_other_vendor, is_plain_model_name, is_same_model};
pub use pricer::Pricer;
pub use schema::{Alias, BoundedDecimal, ConfigDate, ConfigError, Discount, Model};
