//! The text of a reconciliation, for both the page and the terminal.

use super::{human, table::TableColumn};
use crate::{
    domain::Usd,
    query::{Explanation, Gap, Reconciliation},
};

pub const GAP_COLUMNS: [TableColumn; 9] = [
    TableColumn::new_text("Day"),
    TableColumn::new_text("Model"),
    TableColumn::new_text("Token class"),
    TableColumn::new_numeric("Billed tokens"),
    TableColumn::new_numeric("Logged tokens"),
    TableColumn::new_numeric("Billed"),
    TableColumn::new_numeric("Logged"),
    TableColumn::new_numeric("Gap"),
    TableColumn::new_text("Explanation"),
];

fn describe_explanation(explanation: Explanation) -> &'static str {
    match explanation {
        Explanation::MissingDay => "missing day, with nothing logged",
        Explanation::NotLogged => "traffic that was never logged",
        Explanation::NotBilled => "logged, but not in the report",
        Explanation::WrongPrice => "wrong price",
        Explanation::Unpriced => "a model without a price",
        Explanation::NeedsUsageReport => "unexplained without the usage report",
    }
}

/// The cells under [`GAP_COLUMNS`].
pub fn format_gap(gap: &Gap) -> Vec<String> {
    vec![
        gap.day.clone(),
        gap.model.clone().unwrap_or("all".into()),
        gap.token_class.unwrap_or("all").into(),
        gap.billed_tokens.map_or(human::UNKNOWN.into(), human::format_count),
        human::format_count(gap.logged_tokens),
        human::format_dollars(gap.billed_usd),
        human::format_dollars(gap.logged_usd),
        human::format_dollars(gap.gap_usd),
        describe_explanation(gap.explanation).into(),
    ]
}

/// Each line's title and value.
pub fn list_totals(result: &Reconciliation) -> Vec<(String, String)> {
    let mut lines = Vec::new();
    let mut add_amount = |title: String, amount: Usd| lines.push((title, human::format_dollars(amount)));
    add_amount("Billed by Anthropic".into(), result.billed_usd);
    add_amount("Logged".into(), result.logged_usd);
    for (charge_type, amount) in &result.not_in_logs_usd {
        add_amount(format!("Not visible in logs: {charge_type}"), *amount);
    }
    add_amount("Gap".into(), result.gap_usd);
    for (explanation, amount) in &result.gap_by_explanation {
        add_amount(format!("Of which: {}", describe_explanation(*explanation)), *amount);
    }
    if result.other_platforms_usd > Usd::ZERO {
        add_amount("Left out: billed by a cloud platform".into(), result.other_platforms_usd);
    }
    if result.priority_tier_usd > Usd::ZERO {
        add_amount("Left out: Priority Tier".into(), result.priority_tier_usd);
    }
    lines.push(("Unpriced calls".into(), human::format_count(result.unpriced_calls)));
    lines.push(("Incomplete calls".into(), human::format_count(result.incomplete_calls)));
    lines
}
