//! Accumulates the events of a complete or truncated stream into a message.

use std::collections::BTreeMap;

use super::{
    content::{BlockPayload, MessageBlock},
    converse, event_stream,
    message::{ApiError, Message},
    openai,
};
use crate::{
    domain::limits::MAX_BLOCKS,
    formats::json::{RawObject, unquote_document},
};

/// Each element is an event, or a JSON string that contains one.
pub fn parse_events<'a>(events: impl IntoIterator<Item = &'a str>) -> Result<Message, String> {
    let mut accumulator = StreamAccumulator::default();
    for json in events {
        accumulator.try_apply_event(&unquote_document(json))?;
    }
    accumulator.into_message()
}

/// Skips an event that is not valid JSON, such as a truncated last one.
pub fn parse_server_sent_events(text: &str) -> Result<Message, String> {
    let mut accumulator = StreamAccumulator::default();
    // The data of one event can span several lines.
    let mut pending_data = String::new();
    for line in text.split(['\n', '\r']).filter(|line| !line.is_empty()).map(str::trim_start) {
        let data = if line.starts_with('{') { Some(line) } else { line.strip_prefix("data:") };
        match data {
            Some(data) if accumulator.try_apply_event(data)? => pending_data.clear(),
            Some(data) => pending_data.push_str(data),
            None if pending_data.is_empty() => {}
            None => {
                accumulator.try_apply_event(&pending_data)?;
                pending_data.clear();
            }
        }
    }
    accumulator.try_apply_event(&pending_data)?;
    accumulator.into_message()
}

#[derive(Default)]
struct StreamAccumulator {
    message: Message,
    blocks_by_index: BTreeMap<u64, MessageBlock>,
    has_events: bool,
}

impl StreamAccumulator {
    /// Returns false when `json` is not a complete object.
    fn try_apply_event(&mut self, json: &str) -> Result<bool, String> {
        if !json.trim_ascii_start().starts_with('{') {
            return Ok(false);
        }
        let Ok(event) = RawObject::parse(json) else { return Ok(false) };
        self.has_events = true;
        // Some loggers store each event as an object of its SSE fields. Only one such level is unwrapped.
        if let Some(chunk) = event_stream::decode_chunk(&event) {
            self.apply_event(&RawObject::parse(&chunk).unwrap_or_default())?;
        } else if event.get_string("type").is_none()
            && let Some(data) = event.get_raw("data").map(unquote_document)
        {
            self.apply_event(&RawObject::parse(&data).unwrap_or_default())?;
        } else {
            self.apply_event(&event)?;
        }
        Ok(true)
    }

    fn apply_event(&mut self, event: &RawObject) -> Result<(), String> {
        let index = event.get_number("index").unwrap_or_default() as u64;
        match event.get_text("type").as_deref().unwrap_or_default() {
            "message_start" => self.start_message(&event.get_object("message"))?,
            "content_block_start" if self.blocks_by_index.len() < MAX_BLOCKS => {
                self.blocks_by_index.insert(index, MessageBlock::parse(&event.get_object("content_block")));
            }
            "content_block_delta" => {
                if let Some(block) = self.blocks_by_index.get_mut(&index) {
                    block.apply_delta(&event.get_object("delta"));
                }
            }
            "content_block_stop" if event.has_value("incomplete", "true") => {
                self.blocks_by_index.remove(&index);
            }
            "message_delta" => {
                self.message.update_usage(event)?;
                self.message.update_stop_reason(&event.get_object("delta"));
            }
            "message_stop" => self.stop_message(event)?,
            "error" => self.message.error = ApiError::parse(event),
            kind if kind.starts_with("response.") => {
                openai::apply_object(&mut self.message, &event.get_object("response"))?
            }
            "" if openai::matches_schema(event) => openai::apply_object(&mut self.message, event)?,
            "" if let Some(error) = ApiError::parse(event) => self.message.error = Some(error),
            "" => converse::apply_event(&mut self.message, &mut self.blocks_by_index, event)?,
            _ => {}
        }
        Ok(())
    }

    /// Bedrock adds its own counters, which can be the only ones for the cache.
    fn stop_message(&mut self, event: &RawObject) -> Result<(), String> {
        self.message.usage.fill_from_bedrock(&event.get_object("amazon-bedrock-invocationMetrics"))?;
        self.message.apply_guardrail_action(event);
        Ok(())
    }

    /// Ignores a repeated `message_start` event of the same message.
    fn start_message(&mut self, object: &RawObject) -> Result<(), String> {
        if self.message.usage.is_empty() {
            self.message = Message::parse(object)?;
            self.message.is_finished = false;
            self.message.initial_counts = Some(self.message.usage.counts);
        } else if object.get_string("id") != self.message.id {
            return Err("`response` contains more than one stream; log each call as a separate record".into());
        }
        Ok(())
    }

    fn into_message(self) -> Result<Message, String> {
        if !self.has_events {
            return Err("`response` is not a message, an error body or an event stream".into());
        }
        let mut message = self.message;
        message.blocks = self.blocks_by_index.into_values().collect();
        message.has_content = !message.is_openai && (message.is_finished || !message.blocks.is_empty());
        // After a fallback, `message_start` has the model that refused, not the one that answered.
        for block in &message.blocks {
            if let BlockPayload::Fallback { target_model: Some(model), .. } = &block.payload {
                message.model = Some(model.clone());
            }
        }
        Ok(message)
    }
}
