//! What a simulated compaction does to an app's context, as its real compactions show.

use super::{modeled_call::ModeledCall, turn::Turn};
use crate::domain::{Analysis, Call, CompactionKind, CompactionRequest};

/// The length of a summary if the log has none.
const DEFAULT_SUMMARY_TOKENS: u64 = 2000;

#[derive(Debug, Default)]
pub struct CompactionModel {
    pub summary_tokens: u64,
    /// The new input that is not summarized, where the client compacts between turns.
    pub input_tokens: u64,
    /// After a compaction, the messages' length, where the log shows the system prompt.
    message_tokens: u64,
    /// After a compaction, the whole prompt's length, where it does not.
    prompt_tokens: u64,
    /// What that prompt reads.
    read_tokens: u64,
    pub current_trigger: Option<CurrentTrigger>,
    /// The smallest context that was compacted.
    min_compacted_context: Option<u64>,
    /// The client's compactions whose summary the log does not bill.
    pub unbilled_count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CurrentTrigger {
    pub tokens: u64,
    /// False for the median context size at which the app compacts.
    pub is_logged: bool,
}

/// What the calls of an app show, in time order.
#[derive(Default)]
pub struct CompactionObservations {
    logged_trigger: Option<u64>,
    sizes_before: Vec<u64>,
    summary_sizes: Vec<u64>,
    input_sizes: Vec<u64>,
    /// The index and the prompt size of each first turn on a summary.
    compacted_turns: Vec<(usize, u64)>,
    read_sizes: Vec<u64>,
    /// Of the first prompts of conversations without request bodies.
    first_prompt_sizes: Vec<u64>,
    turn_input_sizes: Vec<u64>,
    unbilled_count: u64,
}

impl CompactionObservations {
    pub fn add_call(&mut self, turn_index: usize, call: &Call, analysis: &Analysis) {
        if let Some(CompactionRequest::Threshold { trigger }) =
            call.prompt.as_ref().and_then(|prompt| prompt.compaction)
        {
            self.logged_trigger = Some(trigger);
        }
        for compaction in analysis.compactions.iter().filter(|compaction| compaction.kind.is_summary()) {
            self.sizes_before.extend(compaction.tokens_before);
            if compaction.kind == CompactionKind::Client && compaction.summary_tokens == 0 {
                self.unbilled_count += 1;
            } else if !compaction.has_no_summary {
                self.summary_sizes.push(compaction.summary_tokens);
            }
        }
        let Some(trace) = &analysis.trace else { return };
        let prefix = trace.get_logged_prefix();
        if let Some(start) = analysis.get_summary_payback().and_then(|payback| payback.start) {
            self.input_sizes.push(start.input_tokens);
            self.compacted_turns.push((turn_index, start.tokens_after + start.input_tokens));
            let answer = call.iterations.iter().rfind(|iteration| iteration.is_answer());
            self.read_sizes.extend(answer.map(|answer| answer.tokens.read));
        }
        if prefix.is_none() && analysis.parent.is_none() {
            self.first_prompt_sizes.push(trace.request_tokens);
        } else if prefix.is_none() {
            self.turn_input_sizes.extend(analysis.state.compute_mean_input_tokens());
        }
    }

    /// `shared_tokens` is the prefix that calls without request bodies were seen to share.
    pub fn into_model(self, turns: &[Turn], shared_tokens: u64) -> CompactionModel {
        let mut message_sizes = Vec::new();
        let mut prompt_sizes = Vec::new();
        for (turn_index, prompt_tokens) in self.compacted_turns {
            let prefix = turns[turn_index].call.as_ref().and_then(|call| call.trace.get_logged_prefix());
            message_sizes.extend(prefix.map(|prefix| prompt_tokens.saturating_sub(prefix.tokens)));
            prompt_sizes.push(prompt_tokens);
        }
        let summary_tokens = compute_mean(&self.summary_sizes).unwrap_or(DEFAULT_SUMMARY_TOKENS);
        // The median ignores resumed conversations, whose first prompt has a whole history.
        let first_prompt_tokens = compute_median(self.first_prompt_sizes).unwrap_or(0);
        let first_input_tokens = compute_median(self.turn_input_sizes).unwrap_or(0);
        let fixed_tokens = first_prompt_tokens.saturating_sub(first_input_tokens).max(shared_tokens);
        let logged_trigger = self.logged_trigger.map(|tokens| CurrentTrigger { tokens, is_logged: true });
        let min_compacted_context = self.sizes_before.iter().copied().min();
        let observed_trigger =
            compute_median(self.sizes_before).map(|tokens| CurrentTrigger { tokens, is_logged: false });
        CompactionModel {
            summary_tokens,
            input_tokens: compute_mean(&self.input_sizes).unwrap_or(0),
            message_tokens: compute_mean(&message_sizes).unwrap_or(summary_tokens),
            prompt_tokens: compute_mean(&prompt_sizes).unwrap_or(fixed_tokens + summary_tokens),
            read_tokens: compute_mean(&self.read_sizes).unwrap_or(shared_tokens),
            current_trigger: logged_trigger.or(observed_trigger),
            min_compacted_context,
            unbilled_count: self.unbilled_count,
        }
    }
}

impl CompactionModel {
    /// The trigger that the app means to have. Where summaries are lost, contexts are compacted far above it.
    pub fn get_working_trigger(&self) -> Option<u64> {
        let logged_trigger = self.current_trigger.filter(|trigger| trigger.is_logged).map(|trigger| trigger.tokens);
        logged_trigger.or(self.min_compacted_context.map(|tokens| tokens.saturating_sub(1)))
    }

    /// The size of the call's prompt if it were the first on a new summary.
    pub fn count_compacted_tokens(&self, call: &ModeledCall) -> u64 {
        call.trace.get_logged_prefix().map_or(self.prompt_tokens, |prefix| prefix.tokens + self.message_tokens)
    }

    /// What that prompt would read with the logged breakpoints.
    pub fn count_surviving_tokens(&self, call: &ModeledCall) -> u64 {
        match call.trace.get_logged_prefix() {
            Some(prefix) if prefix.has_breakpoint && prefix.tokens >= call.min_cacheable_tokens => prefix.tokens,
            Some(_) => 0,
            None => self.read_tokens,
        }
    }
}

fn compute_mean(values: &[u64]) -> Option<u64> {
    values.iter().sum::<u64>().checked_div(values.len() as u64)
}

/// Of an even number of values, the lower of the middle two.
pub fn compute_median(mut values: Vec<u64>) -> Option<u64> {
    let index = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(index).1)
}
