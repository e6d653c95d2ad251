//! The period selector, the filter form and the active filters.

use askama::Template;

use super::link::Link;
use crate::{query::Params, web::context::RequestContext};

const PERIOD_PRESETS: [(&str, &str); 7] = [
    ("Today", "today"),
    ("Yesterday", "yesterday"),
    ("7 days", "7d"),
    ("30 days", "30d"),
    ("This month", "month"),
    ("Last month", "last_month"),
    ("All time", "all"),
];

#[derive(Template)]
#[template(path = "components/filter_bar.html")]
pub struct FilterBar {
    period_label: String,
    period_presets: Vec<Link>,
    /// The URLs of the previous and the next period.
    adjacent_periods: Option<(String, String)>,
    /// Each link removes one filter value.
    chips: Vec<Link>,
    form_action: String,
    fields: Vec<FormField>,
    /// The parameters that the form preserves without a visible field.
    hidden_params: Params,
}

struct FormField {
    name: &'static str,
    label: &'static str,
    input_type: &'static str,
    value: String,
}

impl FilterBar {
    pub fn new(request: &RequestContext) -> FilterBar {
        let params = request.params.without(&["page", "cursor"]);
        let link_to_period = |offset| {
            let period = request.filter.shift_period(offset)?;
            Some(request.build_url(&request.path, &request.build_period_params(&period)))
        };
        let fields = build_fields(&params);
        // A field shows the first value of its parameter. Further values of a repeated filter are hidden inputs.
        let hidden_params = params
            .filter_by(|name, value| fields.iter().all(|field| field.name != name) || params.get(name) != Some(value));
        FilterBar {
            period_label: request.format_period(),
            period_presets: build_period_presets(request, &params),
            adjacent_periods: link_to_period(-1).zip(link_to_period(1)),
            chips: build_chips(request, &params),
            form_action: request.build_url(&request.path, &Params::default()),
            fields,
            hidden_params,
        }
    }
}

fn build_period_presets(request: &RequestContext, params: &Params) -> Vec<Link> {
    let current_period = params.get("period").unwrap_or("all");
    let build_link = |(text, period): (&str, &str)| {
        let mut link_params = params.without(&["from", "to", "period"]);
        if period != "all" {
            link_params = link_params.with("period", period);
        }
        let is_current = !params.has_dates() && period == current_period;
        Link::new(text, request.build_url(&request.path, &link_params)).with_current(is_current)
    };
    PERIOD_PRESETS.map(build_link).into()
}

fn build_chips(request: &RequestContext, params: &Params) -> Vec<Link> {
    let is_filter = |name: &str| Params::is_filter_name(name) || matches!(name, "only" | "q");
    let build_chip = |(name, value)| {
        let remaining = params.filter_by(|other_name, other_value| other_name != name || other_value != value);
        Link::new(format!("{name}: {value}"), request.build_url(&request.path, &remaining))
    };
    params.iter().filter(|(name, _)| is_filter(name)).map(build_chip).collect()
}

fn build_fields(params: &Params) -> Vec<FormField> {
    let build_text_field = |name, label| {
        let value = params.get(name).unwrap_or_default().to_owned();
        FormField { name, label, input_type: "text", value }
    };
    let build_date_field = |name, label| {
        // A date input cannot display a timestamp.
        let date = params.get(name).filter(|value| value.len() == "YYYY-MM-DD".len());
        FormField { name, label, input_type: "date", value: date.unwrap_or_default().to_owned() }
    };
    vec![
        build_date_field("from", "From"),
        build_date_field("to", "Up to, not including"),
        build_text_field("tz", "Time zone"),
        build_text_field("app", "App"),
        build_text_field("model", "Model"),
        build_text_field("user", "User"),
    ]
}
