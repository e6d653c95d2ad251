//! The input and output types that all format parsers share.

use jiff::tz::TimeZone;

use super::anthropic::{Message, RequestBody};
use crate::domain::{JoinKey, Labels, LogFormat, Micros, Platform, UsageTotal, Warnings};

/// Properties of a log that its sender supplies, because the log does not state them.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    /// The time zone of timestamps without an offset.
    pub zone: Option<TimeZone>,
    /// The input count of GenAI spans excludes cached tokens, contrary to their convention.
    pub input_excludes_cache: bool,
    /// Returns the name of the repository that has a directory. Only the machine that wrote a log can tell.
    pub find_repository: Option<fn(&str) -> Option<String>>,
}

/// Receives each exchange of a record, or the reason why a part of the record has none.
pub type ExchangeSink<'s> = dyn FnMut(Result<Exchange, Unrecorded>) + 's;

/// One logged request and response, in any log format.
#[derive(Debug, Default)]
pub struct Exchange<'a> {
    pub format: LogFormat,
    /// When the request started.
    pub at: Option<Micros>,
    pub duration_ms: Option<u64>,
    pub first_byte_ms: Option<u64>,
    pub labels: Labels,
    /// Labels that the format implies. A flag or another copy of the call overrides them.
    pub default_labels: Labels,
    pub join_keys: Vec<JoinKey>,
    /// Of Claude Code.
    pub session_id: Option<String>,
    pub warnings: Warnings,
    pub url: Option<String>,
    /// Where the log names it.
    pub platform: Option<Platform>,
    /// The requested model, when the log has it outside the request body.
    pub requested_model: Option<String>,
    pub http_status: Option<u16>,
    pub request_id: Option<String>,
    /// The `anthropic-workspace-id` header.
    pub workspace: Option<String>,
    /// The `anthropic-beta` header.
    pub betas: Option<String>,
    /// The effort, when the log has it outside the request body.
    pub effort: Option<String>,
    /// The cost in dollars that the logging tool has computed. It is never billed.
    pub logged_cost: Option<f64>,
    pub request: Option<RequestBody<'a>>,
    pub response: Response,
}

#[derive(Debug)]
pub enum Response {
    Message(Message),
    /// A client's record that it compacted its history, with the context sizes in tokens.
    Boundary {
        id: Option<String>,
        before: Option<u64>,
        after: Option<u64>,
    },
    /// `message` has the model and the terms of the total, and no counts.
    Total {
        total: UsageTotal,
        message: Message,
    },
}

impl Default for Response {
    fn default() -> Response {
        Response::Message(Message::default())
    }
}

/// The reason why a record or an exchange produced no call.
#[derive(Debug, PartialEq)]
pub enum Unrecorded {
    /// It is valid, but not a Claude Messages call. Skipped records are counted by reason.
    Skipped(&'static str),
    /// It is invalid.
    Rejected(String),
}

impl Unrecorded {
    pub const OTHER_VENDOR: Unrecorded = Unrecorded::Skipped("another vendor's model");
    pub const OTHER_ENDPOINT: Unrecorded = Unrecorded::Skipped("a request to another endpoint");
    pub const COUNT_TOKENS: Unrecorded = Unrecorded::Skipped("a count_tokens call, which is free");
    pub const USAGE_WITHOUT_CALL: Unrecorded =
        Unrecorded::Skipped("token counts outside a call, such as a span that repeats those of its children");
}

impl From<String> for Unrecorded {
    fn from(error: String) -> Unrecorded {
        Unrecorded::Rejected(error)
    }
}

impl From<&str> for Unrecorded {
    fn from(error: &str) -> Unrecorded {
        Unrecorded::Rejected(error.into())
    }
}
