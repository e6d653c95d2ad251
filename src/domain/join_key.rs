//! Keys besides ids that relate a call to other records. They are stored, so their values must not change.

use serde::{Deserialize, Serialize};

use super::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum JoinKey {
    /// A Claude Code session and some token counts, which tell copies of a call that have no common id.
    SessionCounts(Digest),
    /// The id that a span or a gateway gave to the call.
    RecordId(Digest),
    /// The parent of a span. Another instrumentation can report the same call there.
    ParentSpan(Digest),
    /// A trace that has the call, a scope that a total depends on, or that of a remainder's total.
    Scope(Digest),
    /// A session that has the call and need not be its conversation, such as a fork that has copied it.
    Session(Digest),
}

impl JoinKey {
    pub fn get_digest(self) -> Digest {
        match self {
            Self::SessionCounts(digest)
            | Self::RecordId(digest)
            | Self::ParentSpan(digest)
            | Self::Scope(digest)
            | Self::Session(digest) => digest,
        }
    }
}

/// The scope of the calls of a conversation.
pub fn hash_session(conversation: &str) -> Digest {
    Digest::from_bytes(conversation).chain_bytes("session")
}

/// The key under which the totals of `scope` are indexed.
pub fn hash_total_key(scope: Digest) -> Digest {
    scope.chain_bytes("total")
}
