use anyhow::Result;
use clap::Args;

use super::{
    flags::FilterArgs,
    ledger::LedgerArgs,
    output::{OutputFormat, print_json, print_line},
};
use crate::{
    export::{TableColumn, format_table, human},
    query::{self, LedgerReader, Params, SampleSize, Scenario, TriggerEstimate, WhatIf},
};

const COLUMNS: [TableColumn; 3] =
    [TableColumn::new_text("policy"), TableColumn::new_numeric("projected"), TableColumn::new_numeric("saving")];

/// Replay traffic under another cache policy or compaction trigger
#[derive(Args)]
#[command(after_help = "Examples:
  tollbook whatif --app coding-agent --policy ttl_1h
  tollbook whatif --app chat --policy auto_cache --policy ttl_1h
  tollbook whatif --app coding-agent --policy trigger")]
pub struct WhatIfCommand {
    #[arg(long, help = describe_policy_flag())]
    policy: Vec<String>,
    /// A compaction trigger to try, in tokens
    #[arg(long, value_name = "TOKENS")]
    trigger: Option<String>,
    /// The most cache refreshes after each call [default: the cheapest number]
    #[arg(long, value_name = "COUNT")]
    refreshes: Option<String>,
    /// The most calls to replay, up to 200000 [default: all of up to 150000, else 40000]
    #[arg(long, value_name = "CALLS")]
    sample: Option<String>,
    #[arg(long, default_value = "text")]
    format: OutputFormat,
    #[command(flatten)]
    ledger: LedgerArgs,
    #[command(flatten)]
    filters: FilterArgs,
}

fn describe_policy_flag() -> String {
    format!("What to try: {}. Repeat it to combine [default: each cache policy]", Scenario::EXPECTED_NAMES)
}

pub async fn run_whatif(command: WhatIfCommand) -> Result<()> {
    let is_single_scenario = !command.policy.is_empty() || command.trigger.is_some() || command.refreshes.is_some();
    let params = Params::from_optional([
        ("policy", Some(command.policy.join(","))),
        ("trigger", command.trigger),
        ("refreshes", command.refreshes),
        ("sample", command.sample),
    ]);
    let scenarios = if is_single_scenario {
        vec![Scenario::parse(&params)?]
    } else {
        Scenario::DEFAULT_NAMES.iter().map(|name| Scenario::from_names(&[name])).collect::<Result<_, _>>()?
    };
    let (store, config) = command.ledger.open_existing().await?;
    let filter = command.filters.to_filter(&config)?;
    let mut reader = LedgerReader::open_unrestricted(&store).await?;
    let results = query::project_scenarios(&mut reader, &filter, SampleSize::parse(&params)?, &scenarios).await?;
    drop(reader);
    store.close().await;
    match command.format {
        OutputFormat::Json if is_single_scenario => print_json(&results[0]),
        OutputFormat::Json => print_json(&results),
        OutputFormat::Text => print_line(format_projections(&results)),
    }
}

/// `results` are of the same replay.
fn format_projections(results: &[WhatIf]) -> String {
    let first = &results[0];
    let rows = match &first.estimate {
        Some(estimate) => list_trigger_rows(first, estimate),
        None => results.iter().map(format_policy_row).collect(),
    };
    let heading = format!(
        "{} cost {}; replayed with nothing changed, {}.\n",
        human::format_quantity(first.period_calls, "call"),
        human::format_fine_dollars(first.actual_usd),
        human::format_fine_dollars(first.replayed_usd),
    );
    let mut lines = vec![heading, format_table(&COLUMNS, rows)];
    for result in results {
        lines.extend(result.reason.as_ref().map(|reason| format!("{}: {reason}", result.policy)));
        if result.saving_usd.is_some() && !result.withheld_apps.is_empty() {
            lines.push(format!(
                "{}: cannot tell for {}, kept at the real cost.",
                result.policy,
                result.withheld_apps.join(", ")
            ));
        }
        if result.conversations_over_context_window > 0 {
            let conversations = human::format_quantity(result.conversations_over_context_window, "conversation");
            lines.push(format!("{}: {conversations} would exceed the context window.", result.policy));
        }
    }
    if first.sampled {
        lines.push(format!("Estimated from a sample of {}.", human::format_quantity(first.calls, "call")));
    }
    for (reason, calls) in &first.unmodelled {
        lines.push(format!("Not modelled: {} ({reason}).", human::format_quantity(calls.calls as i64, "call")));
    }
    if let Some(estimate) = &first.estimate {
        lines.extend(
            estimate.current_trigger.map(|trigger| format!("The trigger is now {}.", human::format_trigger(trigger))),
        );
        lines.push(format!("\nThis is an estimate. {}", estimate.assumptions.join(" ")));
    }
    lines.join("\n")
}

fn format_policy_row(result: &WhatIf) -> Vec<String> {
    let refresh_note = result.refreshes.filter(|_| result.applies).map_or_default(|count| format!(" (up to {count})"));
    vec![
        format!("{}{refresh_note}", result.policy),
        result.projected_usd.map_or(human::UNKNOWN.into(), human::format_fine_dollars),
        result.saving_usd.map_or(human::UNKNOWN.into(), |saving| {
            human::format_estimate(saving, result.error_usd, human::format_fine_dollars)
        }),
    ]
}

fn list_trigger_rows(result: &WhatIf, estimate: &TriggerEstimate) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for point in &estimate.curve {
        let overflow_note = if point.conversations_over_context_window > 0 { ", over the window" } else { "" };
        let compactions = human::format_quantity(point.compactions, "compaction");
        rows.push(vec![
            format!("trigger {} ({compactions}{overflow_note})", human::format_count(point.trigger)),
            human::format_fine_dollars(point.projected_usd),
            human::format_fine_dollars(result.replayed_usd - point.projected_usd),
        ]);
    }
    rows
}
