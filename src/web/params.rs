//! Declares and validates the query parameters of a route. An ignored parameter would silently give a wrong total.

use std::{collections::HashMap, sync::Arc};

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use itertools::Itertools;
use utoipa::{
    IntoParams,
    openapi::{
        RefOr, Schema,
        path::{Parameter, ParameterIn},
    },
};

use super::error::HttpError;

/// The declared name that matches `tag.team` and every other tag.
const TAG_PLACEHOLDER: &str = "tag.NAME";

/// The period and filter parameters.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "only declares the parameters; the query layer parses them")]
pub struct FilterParams {
    /// A date, which means its start in `tz`, or a time in RFC 3339.
    from: Option<String>,
    /// The exclusive end, in the format of `from`.
    to: Option<String>,
    /// Instead of `from` and `to`: `today`, `yesterday`, `month`, `last_month`, `all`, or a day count such as `30d`.
    period: Option<String>,
    /// An IANA time zone, such as `Europe/Berlin`. The default is UTC.
    tz: Option<String>,
    /// A repeated filter matches any of its values. `(none)` matches calls without the label.
    app: Option<Vec<String>>,
    user: Option<Vec<String>>,
    model: Option<Vec<String>>,
    conversation: Option<Vec<String>>,
    /// Filters by the tag `NAME`.
    #[param(rename = "tag.NAME")]
    tag: Option<Vec<String>>,
}

/// The query parameters that one route accepts.
#[derive(Clone, Default)]
pub struct AcceptedParams(Vec<AcceptedParam>);

#[derive(Clone)]
struct AcceptedParam {
    name: String,
    is_repeatable: bool,
}

impl AcceptedParams {
    /// A parameter with an array schema is repeatable.
    pub fn from_openapi<'a>(parameters: impl IntoIterator<Item = &'a Parameter>) -> AcceptedParams {
        let query_parameters = parameters.into_iter().filter(|parameter| parameter.parameter_in == ParameterIn::Query);
        let accepted = query_parameters.map(|parameter| AcceptedParam {
            name: parameter.name.clone(),
            is_repeatable: matches!(parameter.schema, Some(RefOr::T(Schema::Array(_)))),
        });
        AcceptedParams(accepted.collect())
    }

    /// Accepts [`FilterParams`] and one value for each of `names`.
    pub fn from_filters_and(names: &[&str]) -> AcceptedParams {
        let filters = AcceptedParams::from_openapi(&FilterParams::into_params(|| None));
        names.iter().fold(filters, |accepted, name| accepted.with_single(name))
    }

    pub fn with_single(mut self, name: &str) -> AcceptedParams {
        self.0.push(AcceptedParam { name: name.into(), is_repeatable: false });
        self
    }

    pub fn with_repeatable(mut self, name: &str) -> AcceptedParams {
        self.0.push(AcceptedParam { name: name.into(), is_repeatable: true });
        self
    }

    fn validate_query(&self, query: &str) -> Result<(), String> {
        let mut single_values = HashMap::new();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            let is_tag = name.strip_prefix("tag.").is_some_and(|tag| !tag.is_empty());
            let declared_name = if is_tag { TAG_PLACEHOLDER } else { &name };
            let Some(param) = self.0.iter().find(|param| param.name == declared_name) else {
                return Err(format!("unknown parameter `{name}`; this route accepts {}", self.format_names()));
            };
            // A blank form field sends an empty value, which is equivalent to an absent parameter.
            if param.is_repeatable || value.is_empty() {
                continue;
            }
            if let Some(previous) = single_values.insert(name.clone(), value.clone())
                && previous != value
            {
                return Err(format!("parameter `{name}` accepts one value, but got `{previous}` and `{value}`"));
            }
        }
        Ok(())
    }

    fn format_names(&self) -> String {
        if self.0.is_empty() { "no parameters".into() } else { self.0.iter().map(|param| &param.name).join(", ") }
    }
}

/// Responds with 400 to an unknown parameter, or to conflicting values of a single-valued one.
pub async fn validate_params(
    State(accepted): State<Arc<AcceptedParams>>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    accepted.validate_query(request.uri().query().unwrap_or_default()).map_err(HttpError::bad_request)?;
    Ok(next.run(request).await)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_declared_parameters_and_repeated_filters() {
        let accepted = AcceptedParams::from_filters_and(&["sort"]);
        for query in ["", "sort=cost&tz=UTC", "app=a&app=b&tag.team=a&tag.team=b", "sort=&sort=cost&sort=cost"] {
            assert_eq!(accepted.validate_query(query), Ok(()), "{query}");
        }
    }

    #[test]
    fn rejects_unknown_parameters_and_conflicting_values() {
        let accepted = AcceptedParams::from_filters_and(&["sort"]);
        for (query, expected_error) in [
            ("ap=shop", "unknown parameter `ap`"),
            ("tag.=a", "unknown parameter `tag.`"),
            ("ap=", "unknown parameter `ap`"),
            ("tz=UTC&tz=Asia/Tokyo", "parameter `tz` accepts one value"),
            ("sort=cost&sort=calls", "parameter `sort` accepts one value"),
        ] {
            assert!(accepted.validate_query(query).unwrap_err().starts_with(expected_error), "{query}");
        }
        assert!(AcceptedParams::default().validate_query("tag.team=a").unwrap_err().ends_with("no parameters"));
    }
}
