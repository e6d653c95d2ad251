//! A reduced record: a batch of calls without prompt text or prices, as `import --server` sends it.

mod record;
mod validation;

pub use record::{ReducedRecord, encode_batch, is_reduced_record};
pub use validation::ChainLengths;
pub(super) use validation::validate_call;
