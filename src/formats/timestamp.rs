//! Timestamps and durations, in the notations that logs use.

use jiff::{Timestamp, civil::DateTime, fmt::rfc2822, tz::TimeZone};

use super::json::{RawObject, describe_value, unquote_document};
use crate::domain::{Micros, limits::MAX_DURATION_MS, time};

// The accepted years have a different number of digits in each unit, so the magnitude determines the unit.
const MIN_EPOCH_MILLISECONDS: f64 = 1e11;
const MIN_EPOCH_MICROSECONDS: f64 = 1e14;
const MIN_EPOCH_NANOSECONDS: i64 = 10i64.pow(17);

/// `None` when the field is absent or empty.
pub fn parse_timestamp_field(
    object: &RawObject,
    name: &str,
    zone: Option<&TimeZone>,
) -> Result<Option<Micros>, String> {
    match object.get_raw(name).map(unquote_document).unwrap_or_default().trim() {
        "" => Ok(None),
        text => parse_timestamp(text, zone).map(Some).map_err(|cause| format!("`{name}` {cause}")),
    }
}

/// Parses RFC 3339, an HTTP date, or an epoch number in any unit from seconds to nanoseconds.
/// An error is the predicate of a sentence whose subject is the field's name.
pub fn parse_timestamp(text: &str, zone: Option<&TimeZone>) -> Result<Micros, String> {
    let at = match parse_epoch_number(text).or_else(|| parse_with_offset(text)) {
        Some(at) => at,
        None => parse_local_time(text, zone)?,
    };
    if !(time::EARLIEST..time::LATEST).contains(&at) {
        let value = describe_value(text);
        return Err(format!("is {value}, which is not in the years 2020 to 2099"));
    }
    Ok(at)
}

fn parse_epoch_number(text: &str) -> Option<Micros> {
    // An `f64` cannot represent nanoseconds exactly.
    if let Ok(nanoseconds @ MIN_EPOCH_NANOSECONDS..) = text.parse::<i64>() {
        return Some(nanoseconds / 1000);
    }
    let number: f64 = text.parse().ok()?;
    let unit = if number < MIN_EPOCH_MILLISECONDS {
        time::SECOND
    } else if number < MIN_EPOCH_MICROSECONDS {
        time::MILLISECOND
    } else {
        1
    };
    Some((number * unit as f64).round() as Micros)
}

fn parse_with_offset(text: &str) -> Option<Micros> {
    let rfc3339 = match text.strip_suffix(" UTC") {
        Some(date_time) => format!("{date_time}Z").parse::<Timestamp>(),
        None => text.parse(),
    };
    rfc3339.or_else(|_| rfc2822::DateTimeParser::new().parse_timestamp(text)).ok().map(Timestamp::as_microsecond)
}

fn parse_local_time(text: &str, zone: Option<&TimeZone>) -> Result<Micros, String> {
    let Ok(local_time) = text.parse::<DateTime>() else {
        let value = describe_value(text);
        return Err(format!("is {value}, but must be RFC 3339, such as 2026-12-01T10:00:00Z, or epoch seconds"));
    };
    let Some(zone) = zone else {
        let value = describe_value(text);
        return Err(format!(
            "is {value}, which has no offset; add `Z` or an offset such as +01:00, or set the time zone with `tz` or --tz"
        ));
    };
    Ok(zone.to_timestamp(local_time).map_or(Micros::MAX, Timestamp::as_microsecond))
}

/// Parses a field in milliseconds. An invalid duration is ignored, because it does not affect the cost.
pub fn parse_duration_ms(object: &RawObject, name: &str) -> Option<u64> {
    round_duration_ms(object.get_number(name)?)
}

/// As [`parse_duration_ms`], for a field in seconds.
pub fn parse_seconds_as_ms(object: &RawObject, name: &str) -> Option<u64> {
    round_duration_ms(object.get_number(name)? * 1000.0)
}

fn round_duration_ms(milliseconds: f64) -> Option<u64> {
    (0.0..MAX_DURATION_MS as f64).contains(&milliseconds).then_some(milliseconds.round() as u64)
}

pub fn compute_elapsed_ms(start: Option<Micros>, end: Option<Micros>) -> Option<u64> {
    u64::try_from((end? - start?) / time::MILLISECOND).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_every_notation_to_the_same_instant() {
        for text in [
            "2026-12-01T10:00:00Z",
            "2026-12-01 11:00:00+01:00",
            "2026-12-01t10:00:00.000z",
            "2026-12-01 10:00:00 UTC",
            "Tue, 01 Dec 2026 10:00:00 GMT",
            "1796119200",
            "1796119200.0",
            "1796119200000",
            "1796119200000000000",
        ] {
            assert_eq!(parse_timestamp(text, None), Ok(1_796_119_200 * time::SECOND), "{text}");
        }
    }

    #[test]
    fn local_time_requires_a_time_zone() {
        assert!(parse_timestamp("2026-12-01T11:00:00", None).unwrap_err().contains("no offset"));
        let berlin = TimeZone::get("Europe/Berlin").unwrap();
        assert_eq!(parse_timestamp("2026-12-01T11:00:00", Some(&berlin)), Ok(1_796_119_200 * time::SECOND));
    }
}
