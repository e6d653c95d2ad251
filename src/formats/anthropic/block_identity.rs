//! Classifies a content block of the Messages API or of Converse. Requests and responses share these rules.

use std::{borrow::Cow, sync::Arc};

use serde_json::Value;

use crate::{
    domain::{Component, Digest},
    formats::json::RawObject,
};

const MAX_TOOL_NAME_CHARS: usize = 128;

/// A Converse block has no `type`; the name of its only field is its type.
const CONVERSE_COMPONENTS: [(&str, Component); 5] = [
    ("toolUse", Component::ToolUse),
    ("toolResult", Component::ToolResult),
    ("reasoningContent", Component::Thinking),
    ("image", Component::Image),
    ("document", Component::Document),
];

/// Read access to a block that is either decoded or raw.
pub trait BlockFields {
    fn contains_field(&self, name: &str) -> bool;
    fn find_text(&self, name: &str) -> Option<Cow<'_, str>>;
    fn find_nested_text(&self, parent: &str, name: &str) -> Option<Cow<'_, str>>;
}

impl BlockFields for Value {
    fn contains_field(&self, name: &str) -> bool {
        !self[name].is_null()
    }

    fn find_text(&self, name: &str) -> Option<Cow<'_, str>> {
        self[name].as_str().map(Cow::Borrowed)
    }

    fn find_nested_text(&self, parent: &str, name: &str) -> Option<Cow<'_, str>> {
        self[parent].find_text(name)
    }
}

impl BlockFields for RawObject<'_> {
    fn contains_field(&self, name: &str) -> bool {
        self.get_raw(name).is_some()
    }

    fn find_text(&self, name: &str) -> Option<Cow<'_, str>> {
        self.get_text(name)
    }

    fn find_nested_text(&self, parent: &str, name: &str) -> Option<Cow<'_, str>> {
        self.get_object(parent).get_text(name)
    }
}

pub struct BlockIdentity {
    pub component: Component,
    /// Set for a tool call. A result has only the call's id.
    pub tool_name: Option<Arc<str>>,
    pub tool_use_id: Option<Digest>,
}

impl BlockIdentity {
    /// `text_component` depends on the message's role. It applies to text and to blocks of an unknown type.
    pub fn from_fields(block: &impl BlockFields, text_component: Component) -> BlockIdentity {
        let component = classify_block(block).unwrap_or(text_component);
        let mut tool_name = None;
        let mut tool_use_id = None;
        if component == Component::ToolUse {
            tool_name = block.find_text("name").or_else(|| block.find_nested_text("toolUse", "name"));
            tool_use_id = block.find_text("id").or_else(|| block.find_nested_text("toolUse", "toolUseId"));
        } else if component == Component::ToolResult {
            tool_use_id = block.find_text("tool_use_id").or_else(|| block.find_nested_text("toolResult", "toolUseId"));
        }
        BlockIdentity {
            component,
            tool_name: tool_name.as_deref().map(sanitize_tool_name),
            tool_use_id: tool_use_id.as_deref().filter(|id| !id.is_empty()).map(Digest::from_bytes),
        }
    }
}

fn classify_block(block: &impl BlockFields) -> Option<Component> {
    let Some(block_type) = block.find_text("type") else {
        let converse_type = CONVERSE_COMPONENTS.iter().find(|(name, _)| block.contains_field(name));
        return converse_type.map(|(_, component)| *component);
    };
    match block_type.as_ref() {
        "thinking" | "redacted_thinking" => Some(Component::Thinking),
        "compaction" => Some(Component::Compaction),
        "image" => Some(Component::Image),
        "document" | "search_result" => Some(Component::Document),
        // Server and MCP tools add a prefix, as in `server_tool_use` and `web_search_tool_result`.
        name if name.ends_with("tool_use") => Some(Component::ToolUse),
        name if name.ends_with("tool_result") => Some(Component::ToolResult),
        _ => None,
    }
}

pub fn sanitize_tool_name(name: &str) -> Arc<str> {
    name.chars().filter(|character| !character.is_control()).take(MAX_TOOL_NAME_CHARS).collect::<String>().into()
}
