//! Timestamps are integers, so that queries need no date functions.

use jiff::{Timestamp, civil::Date, tz::Offset};

/// Microseconds since the Unix epoch, or a duration in microseconds.
pub type Micros = i64;

pub const MILLISECOND: Micros = 1000;
pub const SECOND: Micros = 1000 * MILLISECOND;
pub const MINUTE: Micros = 60 * SECOND;
/// The UTC offset of every current time zone is a multiple of this.
pub const QUARTER_HOUR: Micros = 15 * MINUTE;
pub const HOUR: Micros = 60 * MINUTE;
pub const DAY: Micros = 24 * HOUR;

/// 2020-01-01. An earlier timestamp means a wrong clock or a wrong unit.
pub const EARLIEST: Micros = 1_577_836_800 * SECOND;
/// 2100-01-01.
pub const LATEST: Micros = 4_102_444_800 * SECOND;
/// Contains every stored call.
pub const ALL_TIME: std::ops::Range<Micros> = 0..LATEST + DAY;

pub fn round_down(at: Micros, step: Micros) -> Micros {
    at - at.rem_euclid(step)
}

pub fn round_up(at: Micros, step: Micros) -> Micros {
    round_down(at + step - 1, step)
}

pub fn to_timestamp(at: Micros) -> Timestamp {
    Timestamp::from_microsecond(at).unwrap_or(if at < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

pub fn to_utc_date(at: Micros) -> Date {
    Offset::UTC.to_datetime(to_timestamp(at)).date()
}
