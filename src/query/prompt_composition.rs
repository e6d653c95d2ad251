//! The token offsets of a prompt's sections, billed classes and breakpoints.

use serde::Serialize;
use utoipa::ToSchema;

use super::serialization::serialize_name;
use crate::{
    analysis::{CallPrompts, TokenizedPrompt},
    domain::{CallRecord, RequestPath, Section, Segments, TokenClass},
};

#[derive(Debug, Serialize, ToSchema)]
pub struct PromptComposition {
    pub is_after_summary: bool,
    pub prompt_tokens: u64,
    /// Estimated from the sizes of the blocks. Empty when the log does not show the whole request.
    pub sections: Vec<SectionTokens>,
    /// As billed, in the order in which the classes occur in the prompt.
    pub token_classes: Vec<ClassTokens>,
    pub breakpoints: Vec<BreakpointOffset>,
    /// The first block that differs from the call that the verdict compares with.
    pub first_difference: Option<BlockOffset>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct SectionTokens {
    #[serde(serialize_with = "serialize_name")]
    #[schema(value_type = String)]
    pub section: Section,
    pub tokens: u64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ClassTokens {
    #[serde(serialize_with = "serialize_name")]
    #[schema(value_type = String)]
    pub class: TokenClass,
    pub tokens: u64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct BreakpointOffset {
    /// The block that the breakpoint follows.
    pub path: String,
    pub ttl: &'static str,
    pub token_offset: u64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct BlockOffset {
    pub path: String,
    pub token_offset: u64,
}

/// Returns nothing if the usage does not give the exact size of the first prompt.
pub(super) fn list_prompt_compositions(record: &CallRecord, segments: &Segments) -> Vec<PromptComposition> {
    let Some(prompts) = CallPrompts::from_record(record, segments) else { return Vec::new() };
    if !prompts.first.is_single_run {
        return Vec::new();
    }
    let first_difference = match &record.analysis {
        Some(analysis) if analysis.verdict.compared_with.is_some() => analysis.verdict.path,
        _ => None,
    };
    let mut compositions = vec![PromptComposition::new(&prompts.first, first_difference)];
    if let Some(prompt) = &prompts.after_summary {
        compositions.push(PromptComposition::new(prompt, None));
    }
    compositions
}

impl PromptComposition {
    fn new(prompt: &TokenizedPrompt, first_difference: Option<RequestPath>) -> PromptComposition {
        let layout = &prompt.layout;
        let mut token_classes = vec![
            ClassTokens { class: TokenClass::Read, tokens: prompt.tokens.read },
            ClassTokens { class: TokenClass::Write1h, tokens: prompt.tokens.write_1h },
            ClassTokens { class: TokenClass::Write5m, tokens: prompt.tokens.write_5m },
            ClassTokens { class: TokenClass::Input, tokens: prompt.tokens.input },
        ];
        token_classes.retain(|class| class.tokens > 0);
        let breakpoints = layout.breakpoints.iter().filter_map(|breakpoint| {
            Some(BreakpointOffset {
                path: layout.blocks.get(breakpoint.prefix_index)?.path.to_string(),
                ttl: breakpoint.ttl.into(),
                token_offset: layout.count_tokens_through(breakpoint.prefix_index),
            })
        });
        let first_difference = first_difference.map(|path| {
            // A path that is not a block, such as `model`, affects the prompt from its start.
            let block_index = layout.blocks.iter().position(|block| block.path == path).unwrap_or(0);
            BlockOffset { path: path.to_string(), token_offset: layout.count_tokens_before(block_index) }
        });
        PromptComposition {
            is_after_summary: prompt.is_after_summary,
            prompt_tokens: prompt.tokens.sum_prompt(),
            sections: if layout.has_blocks() { list_sections(prompt) } else { Vec::new() },
            token_classes,
            breakpoints: breakpoints.collect(),
            first_difference,
        }
    }
}

fn list_sections(prompt: &TokenizedPrompt) -> Vec<SectionTokens> {
    let system_offset = prompt.layout.count_tokens_before(prompt.layout.tools_end);
    let messages_offset = prompt.layout.count_tokens_before(prompt.layout.system_end);
    let mut sections = vec![
        SectionTokens { section: Section::Tools, tokens: system_offset },
        SectionTokens { section: Section::System, tokens: messages_offset - system_offset },
        SectionTokens {
            section: Section::Messages,
            tokens: prompt.tokens.sum_prompt().saturating_sub(messages_offset),
        },
    ];
    sections.retain(|section| section.tokens > 0);
    sections
}
