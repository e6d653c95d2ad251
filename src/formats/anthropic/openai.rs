//! Responses and stream events in OpenAI's schemas, Chat Completions and Responses, as gateways return them.

use super::message::{ApiError, Message};
use crate::formats::json::RawObject;

pub fn matches_schema(object: &RawObject) -> bool {
    object.has_field("choices") || object.has_value("object", "response")
}

/// Applies a whole response, or one chunk of a stream. Only the last chunk has the usage.
pub fn apply_object(message: &mut Message, object: &RawObject) -> Result<(), String> {
    message.is_openai = true;
    message.id = message.id.take().or_else(|| object.get_string("id"));
    message.model = message.model.take().or_else(|| object.get_string("model"));
    message.created_at =
        message.created_at.take().or_else(|| object.get_string("created").or(object.get_string("created_at")));
    message.error = message.error.take().or_else(|| ApiError::parse(object));
    message.usage.update_from(&object.get_object("usage"))?;
    message.is_finished = !message.usage.is_empty() && message.error.is_none();
    if let Some(choice) = object.iter_objects("choices").next() {
        apply_choice(message, &choice);
    }
    Ok(())
}

/// LiteLLM passes on the API's stop reason. Other gateways name a refusal, but not its category.
fn apply_choice(message: &mut Message, choice: &RawObject) {
    let content = choice.get_object(if choice.has_field("delta") { "delta" } else { "message" });
    let original = content.get_object("provider_specific_fields");
    let is_refusal = original.has_value("stop_reason", "refusal")
        || ["finish_reason", "native_finish_reason"].iter().any(|name| choice.has_value(name, "refusal"))
        || choice.has_value("finish_reason", "content_filter");
    if is_refusal {
        let details = original.get_object("stop_details");
        message.stop_reason = Some("refusal".into());
        message.refusal_category = details.get_string("category");
        message.is_refusal_category_unknown = details.is_empty();
    }
}
