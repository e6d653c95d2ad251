//! The ids of a span or of a Langfuse observation, by which nested records of one call are joined.

use super::json::RawObject;
use crate::domain::{Digest, JoinKey};

/// In lower case.
pub struct SpanIds {
    trace: Option<String>,
    pub span: Option<String>,
    parent: Option<String>,
}

impl SpanIds {
    /// `names` are the fields of the trace, the span and its parent.
    pub fn parse(fields: &RawObject, names: [&str; 3]) -> SpanIds {
        let [trace, span, parent] = names.map(|name| fields.get_string(name).map(|id| id.to_ascii_lowercase()));
        SpanIds { trace, span, parent }
    }

    pub fn hash_trace(&self) -> Option<Digest> {
        Some(Digest::from_bytes(self.trace.as_ref()?).chain_bytes("trace"))
    }

    pub fn hash_span(&self) -> Option<Digest> {
        Some(self.hash_trace()?.chain_bytes(self.span.as_ref()?))
    }

    pub fn list_join_keys(&self) -> Vec<JoinKey> {
        let trace = self.hash_trace();
        let parent = trace.zip(self.parent.as_ref()).map(|(trace, parent)| trace.chain_bytes(parent));
        let keys =
            [trace.map(JoinKey::Scope), self.hash_span().map(JoinKey::RecordId), parent.map(JoinKey::ParentSpan)];
        keys.into_iter().flatten().collect()
    }
}
