//! Decides when two records are copies of one call, and merges them.

mod deduplicator;
mod identity;
mod joins;
mod keys;
mod merge;
mod tombstone;
mod usage_merge;

pub use deduplicator::{Deduplicator, Resolution};
pub use keys::{IdentityKey, MAX_CALLS_COMPARED_PER_KEY, list_indexed_keys, list_lookup_keys};
pub(super) use merge::{have_same_billing_facts, keep_rates};
pub use tombstone::{Tombstone, TombstoneSet, list_tombstone_keys, list_tombstones};
