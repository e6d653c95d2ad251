//! Keeps the stored remainders equal to what the stored totals and calls imply.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::{
    domain::{Call, CallRecord, Digest, JoinKey},
    pricing::Pricer,
    recorder::remainder::{compute_remainders, reuse_remainder},
    store::{CallChanges, Result, StoredCall, WriteTransaction},
};

/// The changes that the remainders need, now that records of `changed_scopes` were added or removed.
pub async fn plan_remainders(
    write: &mut WriteTransaction,
    changed_scopes: &[Digest],
    pricer: &mut Pricer,
) -> Result<CallChanges> {
    let mut changes = CallChanges::default();
    let found_totals = write.find_totals(changed_scopes).await?;
    let scopes: BTreeSet<_> =
        found_totals.iter().filter_map(|stored| Some(stored.record.call.get_total()?.scope)).collect();
    // A change in one trace of a session has found only the totals of that trace.
    let totals = write.find_totals(&Vec::from_iter(scopes.iter().copied())).await?;
    let records = write.find_scope_records(&totals).await?;
    let mut indexes_by_scope = HashMap::<Digest, Vec<usize>>::default();
    for (index, stored) in records.iter().enumerate() {
        for scope in stored.record.call.iter_scopes() {
            indexes_by_scope.entry(scope).or_default().push(index);
        }
    }
    let iter_indexes = |scope: Digest| indexes_by_scope.get(&scope).into_iter().flatten().copied();
    for scope in scopes {
        let scope_calls = iter_indexes(scope).map(|index| &records[index].record.call);
        let own_totals = scope_calls.filter(|call| call.get_total().is_some_and(|total| total.scope == scope));
        let summed_scopes: BTreeSet<_> = own_totals.flat_map(Call::list_summed_scopes).collect();
        let indexes: BTreeSet<_> = summed_scopes.into_iter().flat_map(iter_indexes).collect();
        let scope_records: Vec<_> = indexes.into_iter().map(|index| &records[index]).collect();
        plan_scope(scope, &scope_records, pricer, &mut changes);
    }
    Ok(changes)
}

fn plan_scope(scope: Digest, records: &[&StoredCall], pricer: &mut Pricer, changes: &mut CallChanges) {
    let calls: Vec<_> = records.iter().map(|stored| &stored.record.call).collect();
    let mut obsolete_by_time = HashMap::<_, Vec<&StoredCall>>::default();
    for stored in records {
        let call = &stored.record.call;
        if call.is_remainder() && call.join_keys.contains(&JoinKey::Scope(scope)) {
            obsolete_by_time.entry(call.at).or_default().push(stored);
        }
    }
    for mut remainder in compute_remainders(scope, &calls, pricer) {
        let candidates = obsolete_by_time.entry(remainder.at).or_default();
        let index = candidates.iter().position(|stored| reuse_remainder(&mut remainder, &stored.record.call));
        match index.map(|index| candidates.swap_remove(index)) {
            Some(stored) if stored.record.call == remainder => {}
            replaced => {
                changes.removed.extend(replaced.cloned());
                changes.added.push(CallRecord::new(remainder));
            }
        }
    }
    changes.removed.extend(obsolete_by_time.into_values().flatten().cloned());
}
