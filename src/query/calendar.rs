//! Hours, days, weeks and months in a time zone.

use std::ops::Range;

use jiff::{
    ToSpan, ZonedDateTime,
    civil::Date,
    tz::{Offset, TimeZone},
};
use strum::{EnumString, IntoStaticStr};

use crate::domain::{Micros, time};

/// The longest periods that a chart shows by hour, by day and by week: about 2 days, 3 months and 2 years.
const MAX_CHART_HOURS: [(TimeUnit, i64); 3] = [(TimeUnit::Hour, 49), (TimeUnit::Day, 2300), (TimeUnit::Week, 18_000)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum TimeUnit {
    Hour,
    Day,
    /// Starts on Monday.
    Week,
    Month,
}

pub fn to_zoned(at: Micros, zone: &TimeZone) -> ZonedDateTime {
    time::to_timestamp(at).to_zoned_datetime(zone.clone())
}

/// A date outside the supported range gives the nearest end of that range.
pub fn get_start_of_day(date: Date, zone: &TimeZone) -> Micros {
    let fallback = if date.year() < 0 { 0 } else { time::LATEST };
    date.to_zoned_datetime(zone.clone()).map_or(fallback, |start| start.timestamp().as_microsecond())
}

pub fn format_rfc_3339(at: Micros, zone: &TimeZone) -> String {
    let instant = time::to_timestamp(at);
    match zone.to_offset(instant) {
        Offset::UTC => instant.to_string(),
        offset => instant.display_with_offset(offset).to_string(),
    }
}

impl TimeUnit {
    /// The bucket that contains `at`.
    pub fn get_bucket(self, at: Micros, zone: &TimeZone) -> Range<Micros> {
        let local = to_zoned(at, zone);
        let date = local.date();
        let (first_day, length) = match self {
            TimeUnit::Hour => {
                let start = time::round_down(at, time::MINUTE) - Micros::from(local.minute()) * time::MINUTE;
                return start..start + time::HOUR;
            }
            TimeUnit::Day => (date, 1.day()),
            TimeUnit::Week => (date.saturating_sub(i64::from(date.weekday().to_monday_zero_offset()).days()), 1.week()),
            TimeUnit::Month => (date.first_of_month(), 1.month()),
        };
        get_start_of_day(first_day, zone)..get_start_of_day(first_day.saturating_add(length), zone)
    }

    /// The buckets that overlap `range`.
    pub fn list_buckets(self, range: &Range<Micros>, zone: &TimeZone) -> Vec<Range<Micros>> {
        let get_next = |last: &Range<Micros>| {
            let next = self.get_bucket(last.end, zone);
            (last.end < range.end && next.end > last.end).then_some(next)
        };
        std::iter::successors(Some(self.get_bucket(range.start, zone)), get_next).collect()
    }

    /// A bucket's name in reports. An hour has its offset, because one repeats when daylight saving time ends.
    pub fn format_bucket(self, start: Micros, zone: &TimeZone) -> String {
        let local = to_zoned(start, zone);
        match self {
            TimeUnit::Hour => format_rfc_3339(start, zone),
            TimeUnit::Day | TimeUnit::Week => local.date().to_string(),
            TimeUnit::Month => local.strftime("%Y-%m").to_string(),
        }
    }

    /// The unit in which a chart shows a period of this `duration`.
    pub fn choose_for_chart(duration: Micros) -> TimeUnit {
        let fitting = MAX_CHART_HOURS.into_iter().find(|(_, max_hours)| duration / time::HOUR <= *max_hours);
        fitting.map_or(TimeUnit::Month, |(unit, _)| unit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_time(text: &str) -> Micros {
        text.parse::<jiff::Timestamp>().unwrap().as_microsecond()
    }

    #[test]
    fn the_last_day_of_daylight_saving_time_has_25_hours() {
        let berlin = TimeZone::get("Europe/Berlin").unwrap();
        let day = TimeUnit::Day.get_bucket(parse_time("2026-10-25T12:00:00Z"), &berlin);
        assert_eq!(day, parse_time("2026-10-24T22:00:00Z")..parse_time("2026-10-25T23:00:00Z"));
        assert_eq!(TimeUnit::Hour.list_buckets(&day, &berlin).len(), 25);
    }

    #[test]
    fn hours_in_nepal_start_at_a_quarter_past_in_utc() {
        let nepal = TimeZone::get("Asia/Kathmandu").unwrap();
        let start = TimeUnit::Hour.get_bucket(parse_time("2026-12-01T10:00:00Z"), &nepal).start;
        assert_eq!(TimeUnit::Hour.format_bucket(start, &nepal), "2026-12-01T15:00:00+05:45");
    }
}
