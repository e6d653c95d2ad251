//! Derives the remainder of a scope's totals: the usage that a total includes and no call shows.
//! The result depends only on the stored records, and not on the order in which they arrived.

mod fork;
mod remainder_call;
mod runs;
mod session;
mod spans;

use crate::{
    domain::{Call, Digest, TotalKind},
    pricing::Pricer,
};

pub use remainder_call::reuse_remainder;

/// `records` are all the records in the scopes of the totals of `scope`.
pub fn compute_remainders(scope: Digest, records: &[&Call], pricer: &mut Pricer) -> Vec<Call> {
    let mut calls: Vec<_> =
        records.iter().copied().filter(|call| !call.iterations.is_empty() && !call.is_remainder()).collect();
    calls.sort_by_key(|call| call.compute_position());
    let list_totals = |kind| -> Vec<&Call> {
        let is_selected =
            |call: &&Call| call.get_total().is_some_and(|total| total.scope == scope && total.kind == kind);
        records.iter().copied().filter(is_selected).collect()
    };
    let is_of_other_scope = |call: &&Call| call.get_total().is_some_and(|total| total.scope != scope);
    let other_totals: Vec<_> = records.iter().copied().filter(is_of_other_scope).collect();
    let session_totals = list_totals(TotalKind::Session);
    let mut remainders = if session_totals.is_empty() {
        spans::list_remainders(&list_totals(TotalKind::Span), &calls)
    } else {
        session::list_remainders(&session_totals, &other_totals, &calls, pricer.get_catalog())
    };
    for remainder in &mut remainders {
        pricer.price_call(remainder);
        remainder.digest = remainder.compute_digest();
    }
    remainders
}
