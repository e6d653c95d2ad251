//! What a report can be grouped by.

use itertools::Itertools;
use jiff::tz::TimeZone;

use super::{calendar::TimeUnit, error::InvalidParameter};
use crate::{
    domain::{LabelKey, Micros},
    store::ConversationKey,
};

const MAX_GROUPS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    Time(TimeUnit),
    Model,
    /// Two apps that use the same id have a row each.
    Conversation,
    /// The app, the user or a tag.
    Label(LabelKey),
}

/// A row's value for one group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GroupKey {
    /// The start of a bucket.
    Time(Micros),
    /// Empty for calls that lack the label.
    Text(String),
    Conversation(ConversationKey),
}

impl Group {
    pub const APP: Group = Group::Label(LabelKey::App);

    /// Parses the items of the `by` parameter.
    pub fn parse_list<'a>(names: impl Iterator<Item = &'a str>) -> Result<Vec<Group>, InvalidParameter> {
        let groups: Vec<_> = names.unique().map(Group::parse).try_collect()?;
        if groups.len() > MAX_GROUPS {
            return Err(InvalidParameter(format!("`by` takes at most {MAX_GROUPS} groups")));
        }
        Ok(groups)
    }

    fn parse(name: &str) -> Result<Group, InvalidParameter> {
        match name.parse() {
            Ok(LabelKey::Conversation) => Ok(Group::Conversation),
            Ok(key @ (LabelKey::App | LabelKey::User | LabelKey::Tag(_))) => Ok(Group::Label(key)),
            _ if name == "model" => Ok(Group::Model),
            _ => name.parse().map(Group::Time).map_err(|_| {
                let expected = "hour, day, week, month, model, app, user, conversation and tag.NAME";
                InvalidParameter(format!("`by` has `{name}`, but takes {expected}"))
            }),
        }
    }

    pub fn get_name(&self) -> String {
        match self {
            Group::Time(unit) => <&str>::from(unit).into(),
            Group::Model => "model".into(),
            Group::Conversation => "conversation".into(),
            Group::Label(key) => key.to_string(),
        }
    }

    /// The text of `key` in reports. `None` for calls that lack the label.
    pub fn format_key(&self, key: &GroupKey, zone: &TimeZone) -> Option<String> {
        match (self, key) {
            (Group::Time(unit), GroupKey::Time(start)) => Some(unit.format_bucket(*start, zone)),
            _ if key.as_text().is_empty() => None,
            _ => Some(key.as_text().to_owned()),
        }
    }
}

impl GroupKey {
    /// Empty for a time.
    pub fn as_text(&self) -> &str {
        match self {
            GroupKey::Time(_) => "",
            GroupKey::Text(text) => text,
            GroupKey::Conversation(key) => &key.name,
        }
    }

    /// 0 unless it is a time.
    pub fn as_time(&self) -> Micros {
        if let GroupKey::Time(start) = self { *start } else { 0 }
    }
}
