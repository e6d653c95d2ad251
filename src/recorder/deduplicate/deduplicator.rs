//! Matches incoming calls with stored calls and with each other.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{
    identity::{has_id, is_same_call},
    keys::{MAX_CALLS_COMPARED_PER_KEY, list_lookup_keys},
    merge::{merge_copies, merge_flags, rank_completeness},
};
use crate::{
    domain::{Call, CallRecord, CallStatus, Digest},
    pricing::Pricer,
    recorder::missing_output::{MissingOutput, estimate_missing_output},
};

/// What to change in the store.
pub struct Resolution {
    /// For each stored call, in the order given, whether it is replaced.
    pub is_replaced: Vec<bool>,
    pub added: Vec<CallRecord>,
}

pub struct Deduplicator<'a> {
    /// The stored calls first, then new ones. `None` where a call was merged into a later slot.
    slots: Vec<Option<CallRecord>>,
    stored_count: usize,
    slots_by_key: HashMap<Digest, Vec<SlotReference>>,
    pricer: &'a mut Pricer,
    /// Of the calls in `slots`.
    missing_output: MissingOutput,
}

struct SlotReference {
    index: usize,
    prompt_tokens: i64,
}

impl<'a> Deduplicator<'a> {
    /// `stored` must have every stored call that an incoming call can be a copy of.
    pub fn new(stored: Vec<CallRecord>, pricer: &'a mut Pricer) -> Deduplicator<'a> {
        let mut deduplicator = Deduplicator {
            slots: Vec::new(),
            stored_count: stored.len(),
            slots_by_key: HashMap::default(),
            pricer,
            missing_output: MissingOutput::default(),
        };
        for record in stored {
            deduplicator.insert_record(record);
        }
        deduplicator
    }

    /// Returns true if the call is new.
    pub fn add_call(&mut self, call: Call) -> bool {
        let copy_indexes = self.find_copies(&call);
        let Some((first_index, other_indexes)) = copy_indexes.split_first() else {
            self.insert_record(CallRecord::new(call));
            return true;
        };
        let get_call = |index: &usize| &self.slots[*index].as_ref().expect("a copy's slot is filled").call;
        let mut merged = merge_copies(get_call(first_index), &call, self.pricer);
        for index in other_indexes {
            merged = merge_copies(&merged, get_call(index), self.pricer);
        }
        self.replace_calls(&copy_indexes, merged);
        false
    }

    /// Applies only the labels and the time that `call` has from flags. Returns false if it has no copy.
    pub fn apply_flags(&mut self, call: &Call) -> bool {
        let Some(index) = self.find_copies(call).first().copied() else { return false };
        let known = self.slots[index].as_ref().expect("a copy's slot is filled");
        let merged = merge_flags(&known.call, call, self.pricer);
        self.replace_calls(&[index], merged);
        true
    }

    pub fn has_copy(&self, call: &Call) -> bool {
        !self.find_copies(call).is_empty()
    }

    pub fn get_missing_output(&self) -> MissingOutput {
        self.missing_output
    }

    pub fn finish(mut self) -> Resolution {
        let added = self.slots.split_off(self.stored_count).into_iter().flatten().collect();
        Resolution { is_replaced: self.slots.iter().map(Option::is_none).collect(), added }
    }

    /// The slots of the calls that `call` is a copy of, best match first. Where a gateway reuses ids, a
    /// record can match several different calls. It must not join those into one.
    fn find_copies(&self, call: &Call) -> Vec<usize> {
        let mut matches: Vec<(usize, &Call)> = Vec::new();
        for key in list_lookup_keys(call) {
            let Some(references) = self.slots_by_key.get(&key.digest) else { continue };
            let is_reused_key = references.len() > MAX_CALLS_COMPARED_PER_KEY;
            for reference in references {
                if (!is_reused_key || reference.prompt_tokens == key.prompt_tokens)
                    && let Some(record) = &self.slots[reference.index]
                    && is_same_call(call, &record.call)
                {
                    matches.push((reference.index, &record.call));
                }
            }
        }
        matches.sort_by_cached_key(|(_, other)| {
            let differences = [
                other.get_first_prompt_tokens() != call.get_first_prompt_tokens(),
                other.status == CallStatus::Truncated,
                other.rate.model != call.rate.model,
                other.labels.app != call.labels.app,
            ];
            let time_distance = if call.has_logged_time() { (other.at - call.at).abs() } else { 0 };
            (differences, time_distance, Reverse(rank_completeness(other)))
        });
        // A call from format 1 matches under any model, but only in the absence of a better match.
        if matches.iter().any(|(_, other)| other.rate.model == call.rate.model) {
            matches.retain(|(_, other)| other.rate.model == call.rate.model || other.logged_model.is_some());
        }
        // Only ids can show that two stored calls are one.
        if !has_id(call) {
            matches.truncate(1);
        }
        let mut copies: Vec<(usize, &Call)> = Vec::new();
        for (index, other) in matches {
            if copies.iter().all(|(copy_index, copy)| *copy_index != index && is_same_call(copy, other)) {
                copies.push((index, other));
            }
        }
        copies.into_iter().map(|(index, _)| index).collect()
    }

    fn replace_calls(&mut self, indexes: &[usize], merged: Call) {
        let known = self.slots[indexes[0]].as_ref().expect("a copy's slot is filled");
        if indexes.len() == 1 && merged == known.call {
            return;
        }
        let mut record = CallRecord::new(merged);
        // A call from format 1 that was repriced has a rank which its digest no longer gives.
        if record.call.digest == known.call.digest {
            record.position.rank = known.position.rank;
        }
        for index in indexes {
            self.remove_record(*index);
        }
        self.insert_record(record);
    }

    fn insert_record(&mut self, record: CallRecord) {
        for key in list_lookup_keys(&record.call) {
            let reference = SlotReference { index: self.slots.len(), prompt_tokens: key.prompt_tokens };
            self.slots_by_key.entry(key.digest).or_default().push(reference);
        }
        self.missing_output += estimate_missing_output(&record.call);
        self.slots.push(Some(record));
    }

    fn remove_record(&mut self, index: usize) {
        let Some(record) = self.slots[index].take() else { return };
        self.missing_output -= estimate_missing_output(&record.call);
        for key in list_lookup_keys(&record.call) {
            self.slots_by_key.entry(key.digest).or_default().retain(|reference| reference.index != index);
        }
    }
}
