//! Relates a call to the other logs of its Claude Code session.

use crate::{
    domain::{Call, Digest, JoinKey, hash_session},
    formats::{anthropic::Request, json::RawObject},
};

/// Claude Code's `metadata.user_id` is JSON, or in older versions ends in `_session_ID`.
pub fn find_session_id(request: &Request) -> Option<String> {
    let user_id = request.fields.get_object("metadata").get_text("user_id")?;
    match RawObject::parse(&user_id) {
        Ok(fields) => fields.get_string("session_id"),
        Err(_) => Some(user_id.rsplit_once("_session_")?.1.into()),
    }
}

/// Every record of a Claude Code call has its session and its prompt counts. That of a refusal has no counts.
pub fn list_session_keys(call: &Call, session_id: &str) -> Vec<JoinKey> {
    let tokens = call.get_top_level_tokens();
    let session = hash_session(session_id);
    let mut keys = Vec::new();
    if session_id != call.labels.conversation {
        keys.push(JoinKey::Session(session));
    }
    if tokens.sum_prompt() > 0 {
        let counts = [tokens.input, tokens.read, tokens.sum_written()].map(Digest);
        keys.push(JoinKey::SessionCounts(counts.into_iter().fold(session, Digest::chain_digest)));
    }
    if !call.iterations.is_empty() && tokens.output == 0 && call.request_id.is_none() {
        keys.push(JoinKey::SessionCounts(session.chain_bytes("no output")));
    }
    keys
}
