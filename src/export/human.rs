//! Formats numbers for display. This is the only place where amounts are rounded.

use crate::{
    domain::{BillableItem, Micros, Usd, time},
    query::{Filter, Finding, Measures, TriggerView, UtcTime},
};

pub const UNKNOWN: &str = "–";

/// `1,284`
pub fn format_count(number: impl Into<i128>) -> String {
    let number = number.into();
    let digits = number.unsigned_abs().to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if number < 0 { "-" } else { "" }, groups.join(","))
}

/// `1 call`, `1,284 calls`
pub fn format_quantity(number: impl Into<i128>, noun: &str) -> String {
    let number = number.into();
    format!("{} {noun}{}", format_count(number), if number == 1 { "" } else { "s" })
}

/// `842`, `12.4k`, `3.1M`
pub fn format_abbreviated(number: f64) -> String {
    let (size, suffix) = [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|(size, _)| number.abs() >= size * 0.9995)
        .unwrap_or((1.0, ""));
    let scaled = number / size;
    let text = if scaled.abs() >= 99.95 { format!("{scaled:.0}") } else { format!("{scaled:.1}") };
    format!("{}{suffix}", text.strip_suffix(".0").unwrap_or(&text))
}

fn format_rounded(amount: Usd, decimals: u32) -> String {
    let scale = 10i128.pow(decimals);
    let unit = Usd::DOLLAR.0 / scale;
    let sign = if amount.0 < 0 { "-" } else { "" };
    let units = (amount.0.abs() + unit / 2) / unit;
    let width = decimals as usize;
    match units {
        0 if amount != Usd::ZERO => format!("{sign}<$0.{:0width$}", 1),
        _ => format!("{sign}${}.{:0width$}", format_count(units / scale), units % scale),
    }
}

/// `$1,284.50` or `<$0.01`; only a true zero is `$0.00`.
pub fn format_dollars(amount: Usd) -> String {
    format_rounded(amount, 2)
}

/// `$0.0042`, for single calls.
pub fn format_fine_dollars(amount: Usd) -> String {
    format_rounded(amount, 4)
}

/// Every digit, and at least the cents.
pub fn format_exact_dollars(amount: Usd) -> String {
    let text = amount.to_string();
    format_rounded(amount, text.split_once('.').map_or(0, |(_, fraction)| fraction.len() as u32).max(2))
}

/// A total's cost, or a dash where nothing in it has a price.
pub fn format_cost(measures: &Measures) -> String {
    if measures.is_cost_unknown() { UNKNOWN.into() } else { format_dollars(measures.cost_usd) }
}

/// `12.5%` or `<0.1%`
pub fn format_percent(fraction: Option<f64>) -> String {
    match fraction {
        None => UNKNOWN.into(),
        Some(fraction) if fraction > 0.0 && fraction < 0.0005 => "<0.1%".into(),
        Some(fraction) => format!("{:.1}%", fraction * 100.0),
    }
}

/// `840 ms`, `2.4 s`, `3m 05s`, `2h 10m`
pub fn format_duration(duration: Micros) -> String {
    let seconds = duration / time::SECOND;
    match seconds {
        ..1 => format!("{} ms", duration / time::MILLISECOND),
        1..60 => format!("{:.1} s", duration as f64 / time::SECOND as f64),
        60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// `$3.00 / M` for tokens, `$10.00 / k` for searches.
pub fn format_unit_price(item: BillableItem, price: Option<Usd>) -> String {
    let (quantity, unit) = if item == BillableItem::WebSearch { (1000, "k") } else { (1_000_000, "M") };
    price.map_or(UNKNOWN.into(), |price| format!("{} / {unit}", format_exact_dollars(price.multiply_by(quantity))))
}

/// The ways in which a total is incomplete, each with a name and a sentence.
pub fn list_caveats(total: &Measures) -> Vec<(&'static str, String)> {
    let caveats = [
        ("unpriced", total.unpriced_calls, "on a model with no price: that cost is left out."),
        ("incomplete", total.incomplete_calls, "logged without final counts: that cost is a lower bound."),
        (
            "floor",
            total.transcript_calls,
            "from Claude Code transcripts, which omit some calls: a floor, at API prices, unless their session has totals.",
        ),
    ];
    caveats
        .into_iter()
        .filter(|(_, calls, _)| *calls > 0)
        .map(|(name, calls, text)| (name, format!("{} {text}", format_quantity(calls, "call"))))
        .collect()
}

/// `$12.30 ± $0.40`, or the amount alone if it has no error.
pub fn format_estimate(amount: Usd, error: Usd, format_amount: fn(Usd) -> String) -> String {
    if error == Usd::ZERO {
        format_amount(amount)
    } else {
        format!("{} ± {}", format_amount(amount), format_amount(error))
    }
}

/// When the finding was seen and, if it is resolved, what that has saved.
pub fn describe_status(finding: &Finding, filter: &Filter) -> Option<String> {
    let format_date = |time: UtcTime| filter.to_local_time(time.0).strftime("%b %-d, %Y").to_string();
    let first_day = format_date(finding.first_seen?);
    let last_day = format_date(finding.last_seen?);
    let mut text = if first_day == last_day {
        format!("Seen on {first_day}.")
    } else {
        format!("Seen from {first_day} to {last_day}.")
    };
    if let Some((resolved_at, saving)) = finding.resolved_at.zip(finding.saving_since_usd) {
        text += &format!(" Resolved on {}", format_date(resolved_at));
        if saving > Usd::ZERO {
            text += &format!(", which has saved about {} since", format_dollars(saving));
        }
        text += ".";
    }
    Some(text)
}

pub fn format_trigger(trigger: TriggerView) -> String {
    format!("{}{}", if trigger.is_estimated { "≈ " } else { "" }, format_count(trigger.tokens))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_usd(text: &str) -> Usd {
        Usd::from_decimal(text.parse().unwrap()).unwrap()
    }

    #[test]
    fn rounds_once_and_never_to_a_false_zero() {
        assert_eq!(
            ["1284.495", "0.004", "0", "-0.5"].map(|text| format_dollars(parse_usd(text))),
            ["$1,284.50", "<$0.01", "$0.00", "-$0.50"]
        );
        assert_eq!(
            ["3", "0.00000006875"].map(|text| format_exact_dollars(parse_usd(text))),
            ["$3.00", "$0.00000006875"]
        );
        assert_eq!([842.0, 12_449.0, 999_960.0].map(format_abbreviated), ["842", "12.4k", "1M"]);
    }
}
