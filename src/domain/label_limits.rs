//! Makes labels and ids safe to store and show. No label is a reason to reject a call.

use std::collections::BTreeMap;

use super::{
    Digest, Labels,
    limits::{MAX_LABEL_BYTES, MAX_TAGS},
};

/// What was changed or omitted in order to store a call. No message contains a logged value.
pub type Warnings = Vec<String>;

/// Also removes tags whose name or value is empty. Of too many tags, it keeps the first by name.
pub fn sanitize_labels(labels: Labels, warnings: &mut Warnings) -> Labels {
    Labels {
        app: sanitize_label("`app`", labels.app, warnings),
        user: sanitize_label("`user`", labels.user, warnings),
        conversation: sanitize_label("`conversation_id`", labels.conversation, warnings),
        agent: sanitize_label("the agent id", labels.agent, warnings),
        tags: sanitize_tags(labels.tags, warnings),
    }
}

fn sanitize_tags(tags: BTreeMap<String, String>, warnings: &mut Warnings) -> BTreeMap<String, String> {
    let mut sanitized = BTreeMap::new();
    for (name, value) in tags {
        if name.trim().is_empty() || value.trim().is_empty() {
            continue;
        }
        if sanitized.len() == MAX_TAGS {
            warnings.push(format!("there are more than {MAX_TAGS} tags; those that sort last by name were dropped"));
            break;
        }
        let name = sanitize_label("a tag's name", name, warnings);
        let value = sanitize_label("a tag's value", value, warnings);
        sanitized.insert(name, value);
    }
    sanitized
}

/// Trims `text`, replaces its control characters and bounds its length. `description` names it in a warning.
pub fn sanitize_label(description: &str, mut text: String, warnings: &mut Warnings) -> String {
    if text.trim().len() != text.len() || text.contains(char::is_control) {
        text = text.trim().replace(char::is_control, "\u{fffd}");
    }
    if text.len() <= MAX_LABEL_BYTES {
        return text;
    }
    warnings.push(format!("{description} exceeds the limit of {MAX_LABEL_BYTES} bytes and was truncated"));
    truncate_label(&text)
}

/// A truncated label ends in the hash of the whole text, so that different labels stay different.
pub fn truncate_label(text: &str) -> String {
    if text.len() <= MAX_LABEL_BYTES {
        return text.into();
    }
    let suffix = format!("…{:016x}", Digest::from_bytes(text).0);
    let prefix_end = text.floor_char_boundary(MAX_LABEL_BYTES - suffix.len());
    format!("{}{suffix}", &text[..prefix_end])
}
