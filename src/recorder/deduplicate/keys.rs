//! The keys under which a call is indexed, and under which its copies are found.

use crate::domain::{Call, Digest, JoinKey, LabelPriority, hash_total_key};

/// When more calls share a key, only those with the same prompt size are compared.
pub const MAX_CALLS_COMPARED_PER_KEY: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IdentityKey {
    pub digest: Digest,
    /// Equal for copies of a call, and rarely for two calls.
    pub prompt_tokens: i64,
}

/// The keys that few other calls have: of the call's ids or, without any, of its content and logged labels.
pub fn list_identity_keys(call: &Call) -> Vec<IdentityKey> {
    build_keys(call, |key| match key {
        JoinKey::SessionCounts(digest) | JoinKey::RecordId(digest) => Some(digest),
        _ => None,
    })
}

/// The keys under which a copy of the call can be indexed.
pub fn list_lookup_keys(call: &Call) -> Vec<IdentityKey> {
    build_keys(call, |key| match key {
        JoinKey::Scope(_) | JoinKey::Session(_) => None,
        _ => call.is_api_call().then_some(key.get_digest()),
    })
}

/// The lookup keys, and those of the call's scopes.
pub fn list_indexed_keys(call: &Call) -> Vec<IdentityKey> {
    build_keys(call, |key| match key {
        _ if call.is_api_call() => Some(key.get_digest()),
        JoinKey::Scope(scope) => Some(hash_total_key(scope)),
        _ => None,
    })
}

fn build_keys(call: &Call, select_join_key: impl Fn(JoinKey) -> Option<Digest>) -> Vec<IdentityKey> {
    let mut digests: Vec<_> = call.message_id.iter().chain(&call.request_id).map(Digest::from_bytes).collect();
    if digests.is_empty() {
        // A label of unknown source can have been logged or not, so the call has a key for each case.
        digests =
            vec![call.hash_with_labels(LabelPriority::LOGGED), call.hash_with_labels(LabelPriority::UNKNOWN_SOURCE)];
    }
    digests.extend(call.join_keys.iter().copied().filter_map(select_join_key));
    digests.sort_unstable();
    digests.dedup();
    let prompt_tokens = call.get_first_prompt_tokens().cast_signed();
    digests.into_iter().map(|digest| IdentityKey { digest, prompt_tokens }).collect()
}
