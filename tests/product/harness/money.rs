use rust_decimal::Decimal;
use serde_json::Value;

#[track_caller]
pub fn parse_usd(amount: &Value) -> Decimal {
    amount.as_str().unwrap_or_else(|| panic!("expected a decimal string, found {amount}")).parse().unwrap()
}

/// Each item is a token count and a price in dollars per million tokens.
pub fn compute_cost(items: &[(u64, &str)]) -> Decimal {
    let mut microdollars = Decimal::ZERO;
    for (token_count, price) in items {
        microdollars += Decimal::from(*token_count) * price.parse::<Decimal>().unwrap();
    }
    microdollars / Decimal::from(1_000_000)
}

#[track_caller]
pub fn assert_within_percent(percent: u32, actual: Decimal, expected: Decimal, context: &str) {
    let tolerance = expected.abs() * Decimal::from(percent) / Decimal::ONE_HUNDRED;
    assert!((actual - expected).abs() <= tolerance, "{context}: {actual} is not within {percent}% of {expected}");
}
