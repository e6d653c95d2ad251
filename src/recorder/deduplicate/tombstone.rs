//! What remains of a deleted call, so that an import can recognize its copies. It has no label and no text.

use foldhash::HashMap;

use super::{
    identity::{MAX_TIME_BETWEEN_COPIES, are_conflicting, get_known_prompt_tokens, has_id, iter_token_counts},
    keys::list_identity_keys,
};
use crate::domain::{Call, CallStatus, Digest, JoinKey, LogFormat, Micros, hash_total_key};

/// The fields besides `key` tell apart the calls of a gateway that reuses ids.
#[derive(Debug)]
pub struct Tombstone {
    /// One of the call's identity keys.
    pub key: Digest,
    pub format: LogFormat,
    pub logged_at: Option<Micros>,
    pub prompt_tokens: Option<u64>,
    /// The hash of all token counts. `None` for a truncated record.
    pub usage_digest: Option<Digest>,
}

#[derive(Default)]
pub struct TombstoneSet(HashMap<Digest, Vec<Tombstone>>);

/// The tombstones of the call, and of the totals that would bill it again.
pub fn list_tombstones(call: &Call) -> impl Iterator<Item = Tombstone> {
    let total_tombstones = call.iter_scopes().map(|scope| Tombstone {
        key: hash_total_key(scope),
        format: LogFormat::Total,
        logged_at: None,
        prompt_tokens: None,
        usage_digest: None,
    });
    list_own_tombstones(call).chain(total_tombstones)
}

/// The keys under which [`TombstoneSet::contains_call`] looks.
pub fn list_tombstone_keys(call: &Call) -> impl Iterator<Item = Digest> {
    list_identity_keys(call).into_iter().map(|key| key.digest).chain(list_total_keys(call))
}

fn list_total_keys(call: &Call) -> impl Iterator<Item = Digest> {
    let scopes = if call.get_total().is_some() { call.list_summed_scopes() } else { Vec::new() };
    scopes.into_iter().map(hash_total_key)
}

fn list_own_tombstones(call: &Call) -> impl Iterator<Item = Tombstone> {
    let usage_digest =
        iter_token_counts(call).flatten().fold(Digest::default(), |digest, count| digest.chain_digest(Digest(count)));
    list_identity_keys(call).into_iter().map(move |key| Tombstone {
        key: key.digest,
        format: call.format,
        logged_at: call.has_logged_time().then_some(call.at),
        prompt_tokens: get_known_prompt_tokens(call),
        usage_digest: (call.status != CallStatus::Truncated).then_some(usage_digest),
    })
}

impl Tombstone {
    /// As `is_same_call`, for two tombstones with one key.
    fn is_same_call(&self, other: &Tombstone) -> bool {
        let is_transcript = self.format == LogFormat::Transcript || other.format == LogFormat::Transcript;
        if !is_transcript
            && let Some((at, other_at)) = self.logged_at.zip(other.logged_at)
            && (at - other_at).abs() > MAX_TIME_BETWEEN_COPIES
        {
            return false;
        }
        let has_different_usage = are_conflicting(self.usage_digest, other.usage_digest)
            || are_conflicting(self.prompt_tokens, other.prompt_tokens);
        self.format != other.format || !has_different_usage
    }
}

impl TombstoneSet {
    pub fn new(tombstones: Vec<Tombstone>) -> TombstoneSet {
        let mut set = TombstoneSet::default();
        for tombstone in tombstones {
            set.0.entry(tombstone.key).or_default().push(tombstone);
        }
        set
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `call` is a copy of a deleted call, or a total that can include one.
    pub fn contains_call(&self, call: &Call) -> bool {
        let is_deleted = |own: Tombstone| {
            // Equal counts make a copy only of a record that the call has no id in common with.
            let needs_other_format = has_id(call) && call.join_keys.contains(&JoinKey::SessionCounts(own.key));
            let mut others = self.0.get(&own.key).into_iter().flatten();
            others.any(|other| own.is_same_call(other) && !(needs_other_format && own.format == other.format))
        };
        list_total_keys(call).any(|key| self.0.contains_key(&key)) || list_own_tombstones(call).any(is_deleted)
    }
}
