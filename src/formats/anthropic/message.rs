//! A response of the Messages API. Streams, and the responses of Converse and of gateways, are converted to the same type.

use super::{content::MessageBlock, usage::Usage};
use crate::{
    domain::limits::compute_max_block_count,
    formats::{json::RawObject, usage::TokenCounts},
};

/// Bedrock puts this before the API's own message.
const BEDROCK_ERROR_PREFIX: &str = "The model returned the following errors: ";

#[derive(Debug, Default)]
pub struct Message {
    pub id: Option<String>,
    pub model: Option<String>,
    pub usage: Usage,
    /// The counts of a stream's `message_start` event.
    pub initial_counts: Option<TokenCounts>,
    /// False when the log ends before the final counts.
    pub is_finished: bool,
    pub stop_reason: Option<String>,
    pub refusal_category: Option<String>,
    /// The log omits the category, as opposed to a refusal without one.
    pub is_refusal_category_unknown: bool,
    /// The content blocks that the log has, in response order.
    pub blocks: Vec<MessageBlock>,
    /// False when the log omits the content or, like a transcript line, has only a part of it.
    pub has_content: bool,
    /// Tokens that context editing removed.
    pub cleared_tokens: u64,
    pub has_dropped_thinking: bool,
    pub cache_miss_reason: Option<String>,
    pub error: Option<ApiError>,
    /// It was in one of OpenAI's schemas.
    pub is_openai: bool,
    /// From such a response, in epoch seconds.
    pub created_at: Option<String>,
}

#[derive(Debug, Default)]
pub struct ApiError {
    pub kind: String,
    pub code: Option<String>,
    pub message: String,
    pub request_id: Option<String>,
}

impl Message {
    pub fn from_error(error: ApiError) -> Message {
        Message { error: Some(error), ..Message::default() }
    }

    /// Parses a message or an error body.
    pub(super) fn parse(object: &RawObject) -> Result<Message, String> {
        let max_block_count = compute_max_block_count(object.get_raw("content").map_or(0, str::len));
        let blocks = object.iter_objects("content").take(max_block_count).map(|block| MessageBlock::parse(&block));
        let mut message = Message {
            id: object.get_string("id"),
            model: object.get_string("model"),
            blocks: blocks.collect(),
            has_content: object.has_array("content"),
            cache_miss_reason: object.get_object("diagnostics").get_object("cache_miss_reason").get_string("type"),
            error: ApiError::parse(object),
            // A snapshot of an unfinished stream has a null `stop_reason`; a log of only the usage has none.
            is_finished: !object.has_field("stop_reason"),
            ..Message::default()
        };
        message.update_usage(object)?;
        message.update_stop_reason(object);
        message.apply_guardrail_action(object);
        Ok(message)
    }

    /// A request that a Bedrock guardrail stops never reaches the model.
    pub(super) fn apply_guardrail_action(&mut self, object: &RawObject) {
        if self.usage.is_empty() && object.has_value("amazon-bedrock-guardrailAction", "INTERVENED") {
            self.usage.counts = TokenCounts { input: Some(0), output: Some(0), ..TokenCounts::default() };
            self.is_finished = true;
        }
    }

    /// For counts that a tool has logged without the response.
    pub fn from_usage(usage: impl Into<Usage>) -> Message {
        Message { usage: usage.into(), is_finished: true, ..Message::default() }
    }

    /// Applies the usage and context edits of a message or a `message_delta` event.
    pub(super) fn update_usage(&mut self, object: &RawObject) -> Result<(), String> {
        self.usage.update_from(&object.get_object("usage"))?;
        if object.get_raw("context_management").is_some() {
            let edits = object.get_object("context_management").iter_objects("applied_edits");
            self.cleared_tokens = edits.filter_map(|edit| edit.get_count("cleared_input_tokens").ok()?).sum();
        }
        self.has_dropped_thinking |=
            object.iter_objects("input_transformations").any(|change| change.has_value("type", "thinking_dropped"));
        Ok(())
    }

    /// Applies the stop reason of a message or of the `delta` of a `message_delta` event.
    pub(super) fn update_stop_reason(&mut self, object: &RawObject) {
        if let Some(reason) = object.get_string("stop_reason") {
            self.stop_reason = Some(reason.to_ascii_lowercase());
            self.refusal_category = object.get_object("stop_details").get_string("category");
            self.is_finished = true;
        }
    }

    /// The blocks if they are the whole content, or else none.
    pub fn get_complete_content(&self) -> &[MessageBlock] {
        if self.has_content { &self.blocks } else { &[] }
    }
}

impl ApiError {
    /// The kind of an error whose type the log does not have.
    pub const GENERIC_KIND: &str = "error";

    pub fn from_kind(kind: impl Into<String>) -> ApiError {
        ApiError { kind: kind.into(), ..ApiError::default() }
    }

    pub fn with_message(self, message: Option<String>) -> ApiError {
        let message = message.unwrap_or_default();
        ApiError { message: message.trim_prefix(BEDROCK_ERROR_PREFIX).into(), ..self }
    }

    /// `None` when `body` is not an error body.
    pub(super) fn parse(body: &RawObject) -> Option<ApiError> {
        let Some(json) = body.get_raw("error") else { return ApiError::parse_bedrock_body(body) };
        let error = RawObject::parse(json).unwrap_or_default();
        Some(ApiError {
            kind: error.get_string("type").unwrap_or_else(|| ApiError::GENERIC_KIND.into()),
            code: error.get_object("details").get_string("error_code"),
            message: error.get_string("message").unwrap_or_default(),
            request_id: body.get_string("request_id"),
        })
    }

    /// Bedrock's error body is a bare `message`.
    pub(super) fn parse_bedrock_body(body: &RawObject) -> Option<ApiError> {
        let message = body.get_string("message")?;
        if ["id", "content", "usage", "model"].iter().any(|name| body.has_field(name)) {
            return None;
        }
        let kind = body.get_string("__type").unwrap_or_else(|| ApiError::GENERIC_KIND.into());
        Some(ApiError::from_kind(kind).with_message(Some(message)))
    }
}
