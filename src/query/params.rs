//! The parameters of a URL or a command line, as a list of names and values.

use std::{fmt, str::FromStr};

use super::error::InvalidParameter;

const PERIOD_NAMES: [&str; 4] = ["period", "from", "to", "tz"];
const FILTER_NAMES: [&str; 4] = ["app", "user", "model", "conversation"];

/// It has no empty values: a blank form field is the same as none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Params(Vec<(String, String)>);

impl Params {
    pub fn parse(query: &str) -> Params {
        form_urlencoded::parse(query.as_bytes()).into_owned().collect()
    }

    /// From the named values that are present, such as optional flags.
    pub fn from_optional<'a>(values: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Params {
        values.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }

    /// Whether `name` filters by a label or a model. Such a parameter can be repeated.
    pub fn is_filter_name(name: &str) -> bool {
        FILTER_NAMES.contains(&name) || name.strip_prefix("tag.").is_some_and(|tag| !tag.is_empty())
    }

    fn is_common_name(name: &str) -> bool {
        PERIOD_NAMES.contains(&name) || Params::is_filter_name(name)
    }

    /// The first value of `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn iter_values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.iter().filter(move |(key, _)| *key == name).map(|(_, value)| value)
    }

    /// The items of a list that is given with commas or by repeating `name`.
    pub fn iter_list_items<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.iter_values(name).flat_map(|value| value.split(',')).map(str::trim).filter(|item| !item.is_empty())
    }

    pub fn has_dates(&self) -> bool {
        self.get("from").is_some() || self.get("to").is_some()
    }

    /// `expected` completes the error message "must be …".
    pub fn parse_value<T: FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>, InvalidParameter> {
        let Some(text) = self.get(name) else { return Ok(None) };
        text.parse().map(Some).map_err(|_| InvalidParameter(format!("`{name}` is `{text}`, but must be {expected}")))
    }

    /// Replaces every value of `name`. An empty `value` removes them.
    pub fn with(&self, name: &str, value: impl ToString) -> Params {
        self.without(&[name]).0.into_iter().chain([(name.to_owned(), value.to_string())]).collect()
    }

    pub fn without(&self, names: &[&str]) -> Params {
        self.filter_by(|name, _| !names.contains(&name))
    }

    pub fn filter_by(&self, predicate: impl Fn(&str, &str) -> bool) -> Params {
        Params(self.0.iter().filter(|(name, value)| predicate(name, value)).cloned().collect())
    }

    /// The period and the filters, which links carry from page to page.
    pub fn to_period_and_filters(&self) -> Params {
        self.filter_by(|name, _| Params::is_common_name(name))
    }
}

impl FromIterator<(String, String)> for Params {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Params {
        Params(pairs.into_iter().filter(|(_, value)| !value.is_empty()).collect())
    }
}

/// A query string with its `?`, or nothing.
impl fmt::Display for Params {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(self.iter()).finish();
        if query.is_empty() { Ok(()) } else { write!(formatter, "?{query}") }
    }
}
