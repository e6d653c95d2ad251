//! The API's schemas: requests, responses, content blocks and event streams.

mod block_identity;
pub mod block_size;
mod content;
mod converse;
mod event_stream;
mod message;
mod openai;
mod request;
mod response;
mod splitter;
mod stream;
mod usage;

pub use block_identity::{BlockIdentity, sanitize_tool_name};
pub use content::{BlockPayload, MessageBlock, describe_response_content, describe_user_content};
pub use message::{ApiError, Message};
pub use request::{Record, Request, RequestBody};
pub use response::{
    parse_base64_body, parse_binary_body, parse_response_body, parse_response_field, parse_response_object,
};
pub use splitter::Splitter;
pub use stream::parse_events;
pub use usage::{Usage, UsageEntry};
