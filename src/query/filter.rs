//! The period, time zone and filters of a query.

use std::{collections::BTreeMap, ops::Range};

use itertools::Itertools;
use jiff::{ToSpan, civil::Date, tz::TimeZone};

use super::{
    calendar::{TimeUnit, format_rfc_3339, get_start_of_day, to_zoned},
    error::InvalidParameter,
    params::Params,
};
use crate::{
    domain::{LabelKey, Micros, Rate, time, truncate_label},
    formats::parse_timestamp,
    pricing::PriceCatalog,
    store::{CallFilter, LabelFilter},
};

/// The filter value, and the display name, for calls that lack a label.
pub const NO_LABEL: &str = "(none)";
/// Over all filters of a query. Each value is bound in SQL.
const MAX_FILTER_VALUES: usize = 200;
const MAX_PERIOD_DAYS: u16 = 9999;

#[derive(Clone, Debug)]
pub struct Filter {
    pub from: Option<Micros>,
    /// Exclusive.
    pub to: Option<Micros>,
    pub zone: TimeZone,
    /// A call must match all of them.
    pub labels: Vec<LabelFilter>,
    /// Canonical model ids. Empty means all models.
    pub models: Vec<String>,
}

impl Default for Filter {
    fn default() -> Filter {
        Filter { from: None, to: None, zone: TimeZone::UTC, labels: Vec::new(), models: Vec::new() }
    }
}

impl Filter {
    /// A repeated filter matches any of its values.
    pub fn parse(params: &Params, catalog: &PriceCatalog, now: Micros) -> Result<Filter, InvalidParameter> {
        let zone = parse_zone(params)?.unwrap_or(TimeZone::UTC);
        // Dates that are typed into a page's form replace the period that it showed.
        let period = match params.get("period") {
            Some(name) if !params.has_dates() => parse_period(name, &zone, now)?,
            _ => None,
        };
        let parse_bound = |name| params.get(name).map(|text| parse_instant(name, text, &zone)).transpose();
        let from = parse_bound("from")?.or(period.as_ref().map(|period| period.start));
        let to = parse_bound("to")?.or(period.map(|period| period.end));
        if from.zip(to).is_some_and(|(from, to)| from > to) {
            return Err(InvalidParameter("`from` is after `to`".into()));
        }

        let filters: Vec<_> = params.iter().filter(|(name, _)| Params::is_filter_name(name)).unique().collect();
        if filters.len() > MAX_FILTER_VALUES {
            let message = format!("the filters have {} values; the limit is {MAX_FILTER_VALUES}", filters.len());
            return Err(InvalidParameter(message));
        }
        let mut values_by_key = BTreeMap::<LabelKey, Vec<String>>::new();
        for (name, value) in filters {
            let Ok(key) = name.parse() else { continue };
            // Every analyzed call has a conversation, so `(none)` is an ordinary conversation id.
            let is_absent = value == NO_LABEL && key != LabelKey::Conversation;
            values_by_key.entry(key).or_default().push(if is_absent { String::new() } else { truncate_label(value) });
        }
        let labels = values_by_key.into_iter().map(|(key, values)| LabelFilter { key, values }).collect();
        let models =
            params.iter_values("model").map(|name| catalog.resolve_model_id(name).to_owned()).unique().collect();
        Ok(Filter { from, to, zone, labels, models })
    }

    pub fn get_time_range(&self) -> Range<Micros> {
        self.from.unwrap_or(time::ALL_TIME.start)..self.to.unwrap_or(time::ALL_TIME.end)
    }

    pub fn with_time_range(&self, range: Range<Micros>) -> Filter {
        Filter { from: Some(range.start), to: Some(range.end), ..self.clone() }
    }

    /// Replaces the filter on `key`. An empty `value` matches the calls that lack the label.
    pub fn with_label(&self, key: LabelKey, value: &str) -> Filter {
        let mut filter = self.clone();
        filter.labels.retain(|label| label.key != key);
        filter.labels.push(LabelFilter::new(key, value));
        filter
    }

    pub fn has_label(&self, key: &LabelKey) -> bool {
        self.labels.iter().any(|label| label.key == *key)
    }

    /// Whether it has any filter besides the period.
    pub fn is_filtered(&self) -> bool {
        !self.labels.is_empty() || !self.models.is_empty()
    }

    /// Whether tokens at `rate` count.
    pub fn matches_rate(&self, rate: &Rate) -> bool {
        self.models.is_empty() || self.models.contains(&rate.model)
    }

    /// For jobs, which are not limited by an access scope.
    pub fn to_call_filter(&self) -> CallFilter {
        CallFilter {
            time: self.get_time_range(),
            labels: self.labels.clone(),
            models: self.models.clone(),
            ..CallFilter::default()
        }
    }

    /// The period of the same calendar length that is `steps` periods later. `None` for an open-ended period.
    pub fn shift_period(&self, steps: i64) -> Option<Range<Micros>> {
        let from = self.from?;
        let to = self.to?;
        let is_aligned = |unit: TimeUnit| [from, to].iter().all(|at| unit.get_bucket(*at, &self.zone).start == *at);
        if !is_aligned(TimeUnit::Day) {
            let offset = (to - from) * steps;
            return Some((from + offset).max(0)..(to + offset).max(0));
        }
        let first_day = self.to_local_time(from).date();
        let end_day = self.to_local_time(to).date();
        let largest_unit = if is_aligned(TimeUnit::Month) { jiff::Unit::Month } else { jiff::Unit::Day };
        let offset = first_day.until((largest_unit, end_day)).ok()?.checked_mul(steps).ok()?;
        let shift_day = |date: Date| get_start_of_day(date.saturating_add(offset), &self.zone).max(0);
        Some(shift_day(first_day)..shift_day(end_day))
    }

    pub fn get_zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    pub fn to_local_time(&self, at: Micros) -> jiff::ZonedDateTime {
        to_zoned(at, &self.zone)
    }

    pub fn format_time(&self, at: Micros) -> String {
        format_rfc_3339(at, &self.zone)
    }

    /// The names and values of the period's bounds and of the zone.
    pub fn describe_period(&self) -> Vec<(String, String)> {
        let mut settings = Vec::new();
        for (name, bound) in [("from", self.from), ("to (excluded)", self.to)] {
            if let Some(at) = bound {
                settings.push((name.to_owned(), self.format_time(at)));
            }
        }
        settings.push(("tz".into(), self.get_zone_name().into()));
        settings
    }

    /// The name of each filter, with its values joined by "or".
    pub fn describe_filters(&self) -> Vec<(String, String)> {
        let join_values =
            |values: &[String]| values.iter().map(|value| if value.is_empty() { NO_LABEL } else { value }).join(" or ");
        let mut filters: Vec<_> =
            self.labels.iter().map(|label| (label.key.to_string(), join_values(&label.values))).collect();
        if !self.models.is_empty() {
            filters.push(("model".into(), join_values(&self.models)));
        }
        filters
    }
}

/// The value of `tz`.
pub fn parse_zone(params: &Params) -> Result<Option<TimeZone>, InvalidParameter> {
    let Some(name) = params.get("tz") else { return Ok(None) };
    let make_error =
        |_| InvalidParameter(format!("`tz` is `{name}`, but must be a zone's name, such as Europe/Berlin"));
    TimeZone::get(name).map(Some).map_err(make_error)
}

/// Parses the parameter `name`. A date or a month means its start in `zone`.
pub fn parse_instant(name: &str, text: &str, zone: &TimeZone) -> Result<Micros, InvalidParameter> {
    let date = Date::strptime("%Y-%m-%d", text).or_else(|_| Date::strptime("%Y-%m-%d", format!("{text}-01")));
    // A `+` that was not escaped in a URL arrives as a space.
    let with_offset = text.replace(' ', "+").parse::<jiff::Timestamp>();
    let at = match (date, with_offset) {
        (Ok(date), _) => get_start_of_day(date, zone),
        (_, Ok(timestamp)) if text.contains('T') => timestamp.as_microsecond(),
        _ => parse_timestamp(text, Some(zone)).map_err(|_| {
            InvalidParameter(format!(
                "`{name}` is `{text}`, but must be a date such as 2026-12-01, or a time in RFC 3339"
            ))
        })?,
    };
    Ok(at.clamp(0, time::LATEST))
}

/// `None` for all time.
fn parse_period(name: &str, zone: &TimeZone, now: Micros) -> Result<Option<Range<Micros>>, InvalidParameter> {
    let today = TimeUnit::Day.get_bucket(now, zone);
    let this_month = TimeUnit::Month.get_bucket(now, zone);
    let day_count = name.strip_suffix('d').and_then(|digits| digits.parse::<u16>().ok());
    Ok(Some(match (name, day_count) {
        ("all", _) => return Ok(None),
        ("today", _) => today,
        ("yesterday", _) => TimeUnit::Day.get_bucket(today.start - 1, zone),
        ("month", _) => this_month,
        ("last_month", _) => TimeUnit::Month.get_bucket(this_month.start - 1, zone),
        (_, Some(day_count @ 1..=MAX_PERIOD_DAYS)) => {
            let first_day = to_zoned(now, zone).date().saturating_sub(i64::from(day_count - 1).days());
            get_start_of_day(first_day, zone)..today.end
        }
        _ => {
            let expected = "today, yesterday, month, last_month, all, or days such as 30d";
            return Err(InvalidParameter(format!("`period` is `{name}`, but must be {expected}")));
        }
    }))
}
