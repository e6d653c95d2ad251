use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::domain::{
    Call, ConversationLabel, ConversationLabelKind, Digest, Micros, Segments, TranscriptInput, Warnings, sanitize_label,
};

/// Calls that are ready to store, with the prompt segments and texts that they reference.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub calls: Vec<Call>,
    /// The input line of each of `calls`. Ingest fills it.
    pub lines: Vec<u64>,
    pub segments: Segments,
    /// By block digest. Empty without `--keep-text`.
    pub texts: HashMap<Digest, Arc<str>>,
    pub transcript_inputs: Vec<TranscriptInput>,
    pub conversation_labels: Vec<ConversationLabel>,
}

impl Batch {
    /// Whether there is nothing to store. A batch can have transcript inputs and no calls.
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.transcript_inputs.is_empty() && self.conversation_labels.is_empty()
    }

    pub fn append(&mut self, other: Batch) {
        if self.is_empty() {
            *self = other;
            return;
        }
        self.calls.extend(other.calls);
        self.lines.extend(other.lines);
        self.segments.extend(other.segments);
        self.texts.extend(other.texts);
        self.transcript_inputs.extend(other.transcript_inputs);
        self.conversation_labels.extend(other.conversation_labels);
    }

    /// Moves about half of the calls and transcript inputs to a new batch, which shares all the other data.
    /// `None` if there is only one.
    pub fn split_off_half(&mut self) -> Option<Batch> {
        if self.calls.len() + self.transcript_inputs.len() <= 1 {
            return None;
        }
        let call_index = self.calls.len().div_ceil(2);
        let input_index = self.transcript_inputs.len() / 2;
        Some(Batch {
            calls: self.calls.split_off(call_index),
            lines: self.lines.split_off(call_index),
            segments: self.segments.clone(),
            texts: self.texts.clone(),
            transcript_inputs: self.transcript_inputs.split_off(input_index),
            conversation_labels: self.conversation_labels.clone(),
        })
    }

    /// Removes and returns the calls that match `predicate`. Also removes the data that only they reference.
    pub fn extract_calls(&mut self, mut predicate: impl FnMut(&Call) -> bool) -> Vec<Call> {
        let extracted: Vec<_> = self.calls.extract_if(.., |call| predicate(call)).collect();
        if !extracted.is_empty() {
            self.remove_unreferenced_prompt_data();
            self.remove_transcript_inputs_of(&extracted);
            let conversations: HashSet<_> = extracted.iter().map(|call| &call.labels.conversation).collect();
            self.conversation_labels.retain(|label| {
                label.kind != ConversationLabelKind::Title || !conversations.contains(&label.conversation)
            });
        }
        extracted
    }

    pub fn remove_unreferenced_prompt_data(&mut self) {
        let prompts = self.calls.iter().filter_map(|call| call.prompt.as_ref());
        let mut referenced = Segments::default();
        let mut pending_ids: Vec<_> = prompts.clone().flat_map(|prompt| prompt.iter_heads()).collect();
        while let Some(id) = pending_ids.pop() {
            if let Some(segment) = self.segments.remove(&id) {
                pending_ids.extend(segment.previous);
                referenced.insert(id, segment);
            }
        }
        self.segments = referenced;
        let shared_blocks = self.segments.values().flat_map(|segment| &segment.blocks);
        let tail_blocks = prompts.flat_map(|prompt| prompt.system.tail.iter().chain(&prompt.messages.tail));
        let summaries = self.calls.iter().flat_map(|call| call.response.summaries.iter().flatten());
        let digests: HashSet<_> = shared_blocks.chain(tail_blocks).chain(summaries).map(|block| block.digest).collect();
        self.texts.retain(|digest, _| digests.contains(digest));
    }

    /// Keeps an input that follows the extracted calls of its conversation, if that has calls left.
    fn remove_transcript_inputs_of(&mut self, extracted: &[Call]) {
        let mut last_times = HashMap::<&str, Micros>::default();
        for call in extracted {
            let last_at = last_times.entry(&call.labels.conversation).or_default();
            *last_at = call.at.max(*last_at);
        }
        let remaining: HashSet<_> = self.calls.iter().map(|call| &call.labels.conversation).collect();
        self.transcript_inputs.retain(|input| match last_times.get(input.conversation.as_str()) {
            Some(last_at) => input.at > *last_at && remaining.contains(&input.conversation),
            None => true,
        });
    }

    pub fn add_conversation_label(&mut self, label: ConversationLabel) {
        let mut warnings = Warnings::new();
        let conversation = sanitize_label("`conversation_id`", label.conversation, &mut warnings);
        let value = sanitize_label("a conversation's label", label.value, &mut warnings);
        if !conversation.is_empty() && !value.is_empty() {
            self.conversation_labels.push(ConversationLabel { conversation, value, ..label });
        }
    }

    /// Sanitizes the input's labels like those of a call.
    pub fn add_transcript_input(&mut self, input: TranscriptInput) {
        // The calls of the conversation have the same labels, and report the warnings.
        let mut warnings = Warnings::new();
        let conversation = sanitize_label("`conversation_id`", input.conversation, &mut warnings);
        let agent = sanitize_label("the agent id", input.agent, &mut warnings);
        if !conversation.is_empty() {
            self.transcript_inputs.push(TranscriptInput { conversation, agent, ..input });
        }
    }
}
