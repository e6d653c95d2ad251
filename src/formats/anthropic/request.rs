//! A request, split into raw messages.

use std::borrow::Cow;

use crate::formats::json::{RawObject, unquote_document};

#[derive(Debug, Default)]
pub struct Request<'a> {
    /// All fields except `messages`.
    pub fields: RawObject<'a>,
    /// The JSON of each message. `None` when the log omits them.
    pub messages: Option<Vec<&'a str>>,
}

#[derive(Debug)]
pub enum RequestBody<'a> {
    Split(Request<'a>),
    Json(Cow<'a, str>),
}

/// One record of a log in any format, with its `request` field already split.
pub struct Record<'a> {
    pub fields: RawObject<'a>,
    pub request: Option<RequestBody<'a>>,
}

impl<'a> RequestBody<'a> {
    /// `json` is the request, or a JSON string that contains it.
    pub fn from_raw(json: &'a str) -> RequestBody<'a> {
        RequestBody::Json(unquote_document(json))
    }
}
