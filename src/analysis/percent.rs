//! Exact comparisons of a ratio with a percentage. They do not divide, so `whole` can be zero.

/// Whether `part` is more than `percent`% of `whole`.
pub fn exceeds_percent(part: u64, whole: u64, percent: u64) -> bool {
    u128::from(part) * 100 > u128::from(whole) * u128::from(percent)
}

/// Whether `part` is at least `percent`% of `whole`.
pub fn reaches_percent(part: u64, whole: u64, percent: u64) -> bool {
    u128::from(part) * 100 >= u128::from(whole) * u128::from(percent)
}
