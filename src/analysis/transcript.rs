//! What a transcript's user lines show about the request that follows them.

use foldhash::HashMap;

use crate::domain::{Call, Component, LogFormat, Micros, TranscriptInput, time};

/// An input that is older than this when the response is logged is not taken for the start of its request.
pub const MAX_RESPONSE_DURATION: Micros = time::HOUR;

/// The inputs between a call and its parent.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestInputs {
    /// The time of the last one. An assistant line has the time at which its block ended.
    pub started_at: Option<Micros>,
    /// Whether one has content other than tool results.
    pub has_user_text: bool,
}

#[derive(Clone, Copy)]
struct InputEvent {
    at: Micros,
    has_user_text: bool,
}

#[derive(Default)]
pub struct TranscriptIndex {
    /// By conversation, then by agent, in time order.
    events: HashMap<String, HashMap<String, Vec<InputEvent>>>,
}

impl TranscriptIndex {
    /// Inputs must be added in time order.
    pub fn add_input(&mut self, input: TranscriptInput) {
        let has_user_text = input.blocks.iter().any(|block| block.component != Component::ToolResult);
        let events = self.events.entry(input.conversation).or_default().entry(input.agent).or_default();
        events.push(InputEvent { at: input.at, has_user_text });
    }

    pub fn find_inputs(&self, call: &Call, parent_at: Option<Micros>) -> RequestInputs {
        let by_agent = self.events.get(&call.labels.conversation).filter(|_| call.format == LogFormat::Transcript);
        let events = by_agent.and_then(|by_agent| by_agent.get(&call.labels.agent)).map_or_default(Vec::as_slice);
        let after = parent_at.unwrap_or(0).max(call.at - MAX_RESPONSE_DURATION);
        let start_index = events.partition_point(|event| event.at <= after);
        let end_index = events.partition_point(|event| event.at <= call.at);
        let events = events.get(start_index..end_index).unwrap_or_default();
        RequestInputs {
            started_at: events.last().map(|event| event.at),
            has_user_text: events.iter().any(|event| event.has_user_text),
        }
    }
}
