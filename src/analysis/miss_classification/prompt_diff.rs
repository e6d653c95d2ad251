//! Finds the first difference between two prompts: in the model, tools, system prompt, settings, then messages.

use std::ops::Range;

use strum::VariantArray;

use crate::{
    analysis::{
        context::AnalysisContext,
        prompt_layout::{LocatedBlock, PromptLayout},
        tokenized_prompt::TokenizedPrompt,
    },
    domain::{Call, ChangeKind, FindingCategory, MissCause, PromptChange, RequestPath, Section, Setting, Verdict},
};

pub struct PromptDifference {
    pub cause: MissCause,
    pub path: RequestPath,
    pub change: Option<PromptChange>,
    /// The index of the first prefix of the later prompt that the difference invalidates.
    pub prefix_index: usize,
}

impl PromptDifference {
    fn from_setting(setting: Setting, prefix_index: usize) -> PromptDifference {
        let cause =
            if setting == Setting::Attribution { MissCause::SystemChanged } else { MissCause::ParametersChanged };
        PromptDifference { cause, path: RequestPath::Setting(setting), change: None, prefix_index }
    }

    fn from_endpoint(cause: MissCause, change: PromptChange) -> PromptDifference {
        PromptDifference { cause, path: RequestPath::Model, change: Some(change), prefix_index: 0 }
    }
}

/// Compares `earlier_prompt`, through the block at `last_cached_index`, with the prompt in `context`.
pub fn find_first_difference(
    context: &AnalysisContext,
    earlier_call: &Call,
    earlier_prompt: &TokenizedPrompt,
    last_cached_index: usize,
) -> Option<PromptDifference> {
    let old_rate = &earlier_prompt.iteration.rate;
    let new_rate = &context.prompt.iteration.rate;
    if old_rate.model != new_rate.model {
        let change = PromptChange::new(ChangeKind::ModelChanged, Some(old_rate.model.clone()));
        return Some(PromptDifference::from_endpoint(MissCause::ModelChanged, change));
    }
    if old_rate.terms.platform != new_rate.terms.platform {
        let change = PromptChange::new(ChangeKind::PlatformChanged, Some(format!("{:?}", old_rate.terms.platform)));
        return Some(PromptDifference::from_endpoint(MissCause::PlatformChanged, change));
    }
    let comparison = LayoutComparison { old: &earlier_prompt.layout, new: context.get_layout(), last_cached_index };
    if !comparison.old.has_blocks() || !comparison.new.has_blocks() {
        let efforts = earlier_call.response.effort.zip(context.get_call().response.effort);
        return efforts.filter(|(old, new)| old != new).map(|_| PromptDifference::from_setting(Setting::Effort, 0));
    }
    comparison
        .find_block_difference(Section::Tools)
        .or_else(|| comparison.find_block_difference(Section::System))
        .or_else(|| comparison.find_setting_difference(earlier_call, context.get_call()))
        .or_else(|| comparison.find_block_difference(Section::Messages))
}

/// Finds any changed setting, including those for which the API does not document what they invalidate.
/// Use it only for a miss that has no other cause.
pub fn find_any_setting_difference(context: &AnalysisContext, earlier_call: &Call) -> Option<PromptDifference> {
    // The attribution block changes on every request, so where it is kept, no call reads anything.
    let is_never_read = context.prompt.tokens.read == 0 && earlier_call.sum_billed_tokens().read == 0;
    let mut settings = iter_changed_settings(earlier_call, context.get_call());
    let setting = settings.find(|setting| *setting != Setting::Attribution || is_never_read)?;
    Some(PromptDifference::from_setting(setting, 0))
}

/// A change in the system prompt behind the verdict's change, which would cause the same miss once that is fixed.
pub fn find_second_change(context: &AnalysisContext, verdict: &Verdict) -> Option<FindingCategory> {
    if !matches!(verdict.find_obstacle()?.path?, RequestPath::Model | RequestPath::Tool(_)) {
        return None;
    }
    let mut known_calls =
        [context.parent, context.find_family_call(), context.find_similar_call()].into_iter().flatten();
    let earlier_call = known_calls.find(|call| Some(call.record.position) == verdict.compared_with)?;
    let mut old_blocks = earlier_call.get_call().prompt.as_ref()?.system.iter_blocks(context.segments);
    let mut new_blocks = context.get_call().prompt.as_ref()?.system.iter_blocks(context.segments);
    let index = new_blocks.position(|new| old_blocks.next().is_none_or(|old| old.digest != new.digest))?;
    let path = Some(RequestPath::System(index as u32));
    Some(FindingCategory { path, ..FindingCategory::from_cause(MissCause::SystemChanged) })
}

fn iter_changed_settings(earlier_call: &Call, later_call: &Call) -> impl Iterator<Item = Setting> {
    Setting::VARIANTS.iter().copied().filter(move |setting| {
        let (Some(old_prompt), Some(new_prompt)) = (&earlier_call.prompt, &later_call.prompt) else { return false };
        let old_value = old_prompt.get_setting(*setting);
        let new_value = new_prompt.get_setting(*setting);
        // A header that only one call has was not logged for the other; it did not change.
        let is_unlogged = setting.is_header() && (old_value.is_none() || new_value.is_none());
        old_value != new_value && !is_unlogged
    })
}

struct LayoutComparison<'a> {
    old: &'a PromptLayout<'a>,
    new: &'a PromptLayout<'a>,
    /// The last block of `old` that was cached. Later differences cause no miss.
    last_cached_index: usize,
}

impl LayoutComparison<'_> {
    fn is_section_cached(&self, section: Section) -> bool {
        self.last_cached_index >= get_section_range(self.old, section).start
    }

    fn find_setting_difference(&self, earlier_call: &Call, later_call: &Call) -> Option<PromptDifference> {
        for setting in iter_changed_settings(earlier_call, later_call) {
            if let Some(section) = setting.get_invalidated_section()
                && self.is_section_cached(section)
            {
                return Some(PromptDifference::from_setting(setting, get_section_range(self.new, section).start));
            }
        }
        None
    }

    fn find_block_difference(&self, section: Section) -> Option<PromptDifference> {
        if !self.is_section_cached(section) {
            return None;
        }
        let old_range = get_section_range(self.old, section);
        let new_range = get_section_range(self.new, section);
        let old_blocks = &self.old.blocks[old_range.clone()];
        let new_blocks = &self.new.blocks[new_range.clone()];
        // Blocks that are appended to a section invalidate only an entry that extends beyond that section.
        let compared_count = if self.last_cached_index >= old_range.end {
            old_blocks.len().max(new_blocks.len())
        } else {
            self.last_cached_index + 1 - old_range.start
        };
        let get_digest = |blocks: &[LocatedBlock], index: usize| blocks.get(index).map(|located| located.block.digest);
        let index =
            (0..compared_count).find(|index| get_digest(old_blocks, *index) != get_digest(new_blocks, *index))?;
        Some(PromptDifference {
            cause: match section {
                Section::Tools => MissCause::ToolsChanged,
                Section::System => MissCause::SystemChanged,
                Section::Messages => MissCause::MessagesChanged,
            },
            path: new_blocks.get(index).or(old_blocks.get(index))?.path,
            change: Some(describe_change(&old_blocks[index..], &new_blocks[index..])),
            prefix_index: new_range.start + index,
        })
    }
}

fn get_section_range(layout: &PromptLayout, section: Section) -> Range<usize> {
    match section {
        Section::Tools => 0..layout.tools_end,
        Section::System => layout.tools_end..layout.system_end,
        Section::Messages => layout.system_end..layout.blocks.len(),
    }
}

/// Both lists start at the first difference.
fn describe_change(old_blocks: &[LocatedBlock], new_blocks: &[LocatedBlock]) -> PromptChange {
    let old = old_blocks.first();
    let new = new_blocks.first();
    if let (Some(old), Some(new)) = (old, new)
        && let Some(kind) = classify_edit(old, new)
    {
        return build_change(kind, Some(old), Some(new));
    }
    let is_old_retained = old.is_some_and(|old| contains_block(new_blocks, old));
    let is_new_preexisting = new.is_some_and(|new| contains_block(old_blocks, new));
    match (is_old_retained, is_new_preexisting) {
        (true, true) => {
            let added_tool = new_blocks
                .iter()
                .find(|located| located.get_defined_tool_name().is_some() && !contains_block(old_blocks, located));
            if added_tool.is_some() {
                build_change(ChangeKind::Added, None, added_tool)
            } else {
                PromptChange { block_after: None, ..build_change(ChangeKind::BlocksReordered, None, new) }
            }
        }
        (true, false) => build_change(ChangeKind::Added, None, new),
        (false, true) => build_change(ChangeKind::Removed, old, None),
        (false, false) if new.is_none() => build_change(ChangeKind::Removed, old, None),
        // A tool with another name is a new tool, not an edit of the old one.
        (false, false) if old.is_none_or(|old| old.get_defined_tool_name().is_some()) => {
            build_change(ChangeKind::Added, None, new)
        }
        (false, false) => build_change(ChangeKind::Edited, old, new),
    }
}

/// Returns `None` unless the word hashes or the tool name show that `new` is a version of `old`.
fn classify_edit(old: &LocatedBlock, new: &LocatedBlock) -> Option<ChangeKind> {
    if old.get_defined_tool_name() != new.get_defined_tool_name() {
        None
    } else if old.block.word_hash == new.block.word_hash {
        Some(ChangeKind::KeysReordered)
    } else if old.block.digitless_word_hash == new.block.digitless_word_hash {
        Some(ChangeKind::DigitsChanged)
    } else if old.get_defined_tool_name().is_some() {
        Some(ChangeKind::Edited)
    } else {
        None
    }
}

/// Whether `blocks` has the same block as `target`, or a definition of the same tool.
fn contains_block(blocks: &[LocatedBlock], target: &LocatedBlock) -> bool {
    let tool_name = target.get_defined_tool_name();
    blocks.iter().any(|other| {
        other.block.digest == target.block.digest || (tool_name.is_some() && other.get_defined_tool_name() == tool_name)
    })
}

fn build_change(kind: ChangeKind, old: Option<&LocatedBlock>, new: Option<&LocatedBlock>) -> PromptChange {
    PromptChange {
        kind,
        name: new.or(old).and_then(LocatedBlock::get_defined_tool_name).map(String::from),
        block_before: old.map(|located| located.block.digest),
        block_after: new.map(|located| located.block.digest),
    }
}
