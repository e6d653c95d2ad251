//! The keys under which a call is indexed, so that a later call can find it as its parent.
//! Link keys are stored, so their values must not change.

use crate::domain::{Block, Call, Digest, ResponseFingerprint, Segments};

/// The one key by which the store finds a possible parent outside the window.
#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    Conversation { app: String, id: String },
    Content(Digest),
}

impl Link {
    /// The link under which the store indexes `call`. It does not need the call's segments.
    pub fn from_call(call: &Call) -> Option<Link> {
        Link::from_conversation_id(call).or_else(|| compute_content_link_key(call).map(Link::Content))
    }

    pub(super) fn from_conversation_id(call: &Call) -> Option<Link> {
        let labels = &call.labels;
        if labels.conversation.is_empty() {
            return None;
        }
        Some(Link::Conversation { app: labels.app.clone(), id: labels.conversation.clone() })
    }

    pub fn compute_key(&self) -> Digest {
        match self {
            Link::Conversation { app, id } => Digest::from_bytes(app).chain_bytes(id).chain_bytes("conversation"),
            Link::Content(key) => *key,
        }
    }
}

fn compute_content_link_key(call: &Call) -> Option<Digest> {
    let keys = ThreadKeys::from_call(call);
    let prompt = call.prompt.as_ref()?;
    if prompt.thread.is_some()
        && let Some(message_id) = &call.message_id
    {
        return Some(keys.hash_message_id(Digest::from_bytes(message_id)));
    }
    if let Some(response) = call.response.fingerprint {
        return Some(keys.hash_response(prompt.messages.tail.last(), response));
    }
    let summary = call.response.summaries.iter().flatten().last()?;
    Some(keys.hash_summary(summary.digest))
}

/// Computes keys in the scope of one app and logged conversation id. Keys of different scopes never match.
pub struct ThreadKeys {
    scope: Digest,
}

impl ThreadKeys {
    pub fn from_call(call: &Call) -> ThreadKeys {
        ThreadKeys { scope: Digest::from_bytes(&call.labels.app).chain_bytes(&call.labels.conversation) }
    }

    pub fn hash_message_id(&self, id_digest: Digest) -> Digest {
        self.hash_value("id", id_digest)
    }

    pub fn hash_summary(&self, summary_digest: Digest) -> Digest {
        self.hash_value("summary", summary_digest)
    }

    /// `history_digest` is from [`hash_blocks`].
    pub fn hash_history(&self, history_digest: Digest) -> Digest {
        self.hash_value("history", history_digest)
    }

    pub fn hash_history_and_response(&self, history_digest: Digest, response: ResponseFingerprint) -> Digest {
        self.hash_value("exact", history_digest.chain_digest(response.digest))
    }

    /// Matches even if the history was edited. It includes `last_block` unless the response is distinctive.
    pub fn hash_response(&self, last_block: Option<&Block>, response: ResponseFingerprint) -> Digest {
        let block_digest = match last_block {
            Some(block) if !response.is_distinctive => block.digest,
            _ => Digest::default(),
        };
        self.hash_value("reply", block_digest.chain_digest(response.digest))
    }

    pub fn hash_first_block(&self, block: &Block) -> Digest {
        self.hash_value("opening", block.digest)
    }

    /// Each agent of a conversation is a separate branch.
    pub fn hash_agent(&self, agent: &str) -> Digest {
        self.hash_value("branch", Digest::from_bytes(agent))
    }

    fn hash_value(&self, kind: &str, value: Digest) -> Digest {
        self.scope.chain_bytes(kind).chain_digest(value)
    }
}

pub fn hash_blocks(blocks: &[&Block]) -> Digest {
    blocks.iter().fold(Digest::default(), |digest, block| digest.chain_digest(block.digest))
}

/// All keys under which a later call can find `call`, without duplicates.
pub fn list_thread_keys(call: &Call, segments: &Segments) -> Vec<Digest> {
    if !call.is_turn() {
        return Vec::new();
    }
    let keys = ThreadKeys::from_call(call);
    let is_conversation_turn = !call.labels.conversation.is_empty() && !call.is_failed();
    let mut thread_keys = Vec::new();
    if let Some(link) = Link::from_call(call) {
        thread_keys.push(link.compute_key());
    }
    if is_conversation_turn {
        thread_keys.push(keys.hash_agent(&call.labels.agent));
    }
    for summary in call.response.summaries.iter().flatten() {
        thread_keys.push(keys.hash_summary(summary.digest));
    }
    if call.prompt.as_ref().is_none_or(|prompt| prompt.thread.is_some())
        && let Some(message_id) = &call.message_id
    {
        thread_keys.push(keys.hash_message_id(Digest::from_bytes(message_id)));
    }
    if let Some(prompt) = &call.prompt {
        let blocks: Vec<_> = prompt.messages.iter_blocks(segments).collect();
        let history_digest = hash_blocks(&blocks);
        thread_keys.push(keys.hash_history(history_digest));
        if is_conversation_turn && let Some(first_block) = blocks.first() {
            thread_keys.push(keys.hash_first_block(first_block));
        }
        if let Some(response) = call.response.fingerprint {
            thread_keys.push(keys.hash_history_and_response(history_digest, response));
            thread_keys.push(keys.hash_response(blocks.last().copied(), response));
        }
    }
    thread_keys.sort();
    thread_keys.dedup();
    thread_keys
}
