//! The causes that a Claude Code transcript shows for a miss within the TTL. It has no request to compare.

use crate::{
    analysis::{analyzed_call::AnalyzedCall, context::AnalysisContext},
    domain::{ChangeKind, Component, LogFormat, MissCause},
};

/// What happened between `parent` and the call that is known to rewrite the prompt, with the cause that it means.
pub fn find_rewrite(context: &AnalysisContext, parent: &AnalyzedCall) -> Option<(MissCause, ChangeKind)> {
    if context.get_call().format != LogFormat::Transcript {
        return None;
    }
    let has_called_tool =
        |name| parent.get_call().response.blocks.iter().any(|block| block.tool_name.as_deref() == Some(name));
    if has_called_tool("ToolSearch") {
        return Some((MissCause::ToolsChanged, ChangeKind::ToolsLoaded));
    }
    let kind = if context.inputs.has_user_text && has_called_tool("Skill") {
        ChangeKind::SkillLoaded
    } else if context.prompt.tokens.sum_prompt() < parent.final_prompt.tokens {
        ChangeKind::HistoryShortened
    } else if context.inputs.has_user_text && context.prompt.tokens.read > 0 {
        // The read shows that the entry was there and that the prompt's beginning is the same.
        ChangeKind::PromptTyped
    } else {
        return None;
    };
    Some((MissCause::MessagesChanged, kind))
}

/// The value for `AnalysisState::tokens_before_thinking`.
pub fn track_thinking(context: &AnalysisContext) -> Option<u64> {
    let call = context.get_call();
    if call.format != LogFormat::Transcript || !context.prompt.iteration.rate.traits.strips_thinking {
        return None;
    }
    let inherited = context.parent.and_then(|parent| parent.get_analysis().state.tokens_before_thinking);
    let has_thinking = call.response.blocks.iter().any(|block| block.component == Component::Thinking);
    inherited.filter(|_| !context.inputs.has_user_text).or(has_thinking.then(|| context.prompt.tokens.sum_cached()))
}
