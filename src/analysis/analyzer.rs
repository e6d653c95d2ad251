//! Runs the steps of a call's analysis in order: threading, cache verdict, compaction, trace and faults.

use super::{
    compaction,
    context::AnalysisContext,
    faults,
    history::CallHistory,
    miss_classification, prefix_keys,
    threading::{self, LinkRequest},
    tokenized_prompt::{self, CallPrompts},
    trace,
    transcript::TranscriptIndex,
};
use crate::domain::{Analysis, AnalysisState, CallRecord, CallStatus, Digest, Segments, TranscriptInput};

/// Analyzes the calls of one app, which must be given in time order.
#[derive(Default)]
pub struct Analyzer {
    history: CallHistory,
    transcripts: TranscriptIndex,
    /// Must contain the segments of a call before that call is passed to a method.
    pub segments: Segments,
}

impl Analyzer {
    /// Appends a call to the history. `record.analysis` must be set.
    pub fn add_analyzed_call(&mut self, record: CallRecord) {
        self.history.add_call(record, &self.segments);
    }

    /// Supplies a call that precedes the window and is the latest with one of a later call's prefix keys.
    /// Such calls come first, oldest first, each with its analysis.
    pub fn add_older_call(&mut self, record: CallRecord) {
        self.history.add_older_call(record, &self.segments);
    }

    /// `inputs` must be in time order.
    pub fn add_transcript_inputs(&mut self, inputs: Vec<TranscriptInput>) {
        for input in inputs {
            self.transcripts.add_input(input);
        }
    }

    /// The keys under which the analysis of `record` looks for older calls.
    pub fn list_prefix_keys(&self, record: &CallRecord) -> Vec<Digest> {
        let prompts = CallPrompts::from_record(record, &self.segments);
        prompts.map_or_default(|prompts| prefix_keys::list_prefix_keys(&record.call, &prompts.first))
    }

    /// Supplies the requested calls, which precede the whole history, oldest first. Each must have its analysis.
    pub fn add_linked_calls(&mut self, request: &LinkRequest, records: Vec<CallRecord>) {
        self.history.add_linked_calls(&request.link, request.call_count, records, &self.segments);
    }

    /// Analyzes the call that follows the history.
    /// On `Err(request)`, pass the calls that it asks for to [`Analyzer::add_linked_calls`] and retry.
    pub fn analyze_call(&self, record: &CallRecord) -> Result<Analysis, LinkRequest> {
        let call = &record.call;
        if !call.is_turn() {
            let conversation_root = call.labels.conversation.is_empty().then_some(call.digest);
            return Ok(Analysis { conversation_root, ..Analysis::default() });
        }
        let window_start = self.history.find_window_start(call.at);
        let search = threading::find_parent(call, &self.history, window_start, &self.segments)?;
        let parent = search.parent;

        let mut analysis = Analysis {
            parent: parent.map(|parent| parent.record.position),
            awaited_link: search.awaited_link,
            ..Analysis::default()
        };
        if call.labels.conversation.is_empty() {
            let parent_root = parent.and_then(|parent| parent.get_analysis().conversation_root);
            analysis.conversation_root = Some(parent_root.unwrap_or(call.digest));
        }
        let inputs = self.transcripts.find_inputs(call, parent.map(|parent| parent.get_call().at));
        let parent_state = parent.map(|parent| &parent.get_analysis().state);
        analysis.state = AnalysisState {
            started_at: inputs.started_at,
            ttl: tokenized_prompt::infer_ttl(call, parent_state.map(|state| state.ttl)),
            recent_input_tokens: parent_state.map_or_default(|state| state.recent_input_tokens.clone()),
            removed_tokens: parent_state.map_or(0, |state| state.removed_tokens),
            ..AnalysisState::default()
        };

        if let CallStatus::Failed(error) = &call.status {
            analysis.findings.extend(faults::convert_error_to_finding(error));
            return Ok(analysis);
        }
        let parent_entry_key = parent.and_then(|parent| parent.final_prompt.cached_prefix).map(|cached| cached.key);
        let Some(prompts) = CallPrompts::tokenize_call(record, &self.segments, analysis.state.ttl, parent_entry_key)
        else {
            compaction::record_boundary(call, parent, &mut analysis);
            analysis.paybacks = compaction::inherit_paybacks(parent);
            analysis.findings.extend(faults::detect_client_loop(parent, &analysis));
            return Ok(analysis);
        };
        analysis.prefix_keys = prefix_keys::list_prefix_keys(call, &prompts.first);
        let context = AnalysisContext {
            record,
            prompt: &prompts.first,
            prompt_after_summary: prompts.after_summary.as_ref(),
            parent,
            history: &self.history,
            window: self.history.build_window(call.at, &analysis.prefix_keys),
            inputs,
            segments: &self.segments,
        };
        analyze_prompt(&context, &mut analysis);
        Ok(analysis)
    }
}

fn analyze_prompt(context: &AnalysisContext, analysis: &mut Analysis) {
    miss_classification::classify_cache_outcome(context, analysis);
    let summary_use = compaction::find_summary_use(context);
    compaction::record_compactions(context, summary_use.as_ref(), analysis);

    let mut trace = trace::build_trace(context, analysis, summary_use.is_some());
    analysis.state.removed_tokens = compaction::track_removed_tokens(context, summary_use.as_ref(), &mut trace);
    analysis.trace = Some(trace);
    analysis.state.ignored_summary = compaction::track_ignored_summary(context, analysis).map(Box::new);
    analysis.paybacks = compaction::compute_paybacks(context, analysis, summary_use.as_ref());
    faults::detect_faults(context, analysis);
}
