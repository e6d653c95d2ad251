use anyhow::Result;
use clap::Args;

use super::{
    flags::FilterArgs,
    ledger::LedgerArgs,
    output::{OutputFormat, print_caveats, print_json, print_line, print_pending_notice},
};
use crate::{
    domain::Usd,
    export::human,
    query::{self, Filter, Finding, FindingsReport, LedgerReader, NO_LABEL},
    store::Store,
};

const EXAMPLE_COUNT: usize = 200;

/// Print what is avoidable, most expensive first
#[derive(Args)]
#[command(after_help = "Example:\n  tollbook findings --period yesterday")]
pub struct FindingsCommand {
    #[arg(long, default_value = "text")]
    format: OutputFormat,
    #[command(flatten)]
    ledger: LedgerArgs,
    #[command(flatten)]
    filters: FilterArgs,
}

pub async fn run_findings(command: FindingsCommand) -> Result<()> {
    let (store, config) = command.ledger.open_existing().await?;
    print_findings(&store, &command.filters.to_filter(&config)?, command.format).await?;
    store.close().await;
    Ok(())
}

pub async fn print_findings(store: &Store, filter: &Filter, format: OutputFormat) -> Result<FindingsReport> {
    let report =
        query::get_findings_report(&mut LedgerReader::open_unrestricted(store).await?, filter, EXAMPLE_COUNT).await?;
    print_pending_notice(report.list.pending_calls);
    if format == OutputFormat::Json {
        print_json(&report)?;
        return Ok(report);
    }
    let list = &report.list;
    for finding in &list.findings {
        print_line(format_finding(finding, filter))?;
    }
    let conclusion = if !list.findings.is_empty() {
        let share = human::format_percent(report.compute_avoidable_share());
        let miss_cost = human::format_fine_dollars(list.miss_cost_usd);
        format!(
            "The findings cost {miss_cost} gross, and {} ({share}) is avoidable.",
            human::format_fine_dollars(list.avoidable_usd)
        )
    } else if list.pending_calls > 0 {
        "Analysis is pending, so there is no result yet.".into()
    } else {
        "No findings.".into()
    };
    let calls = human::format_quantity(report.total.calls, "call");
    print_line(format!("{calls} cost {}. {conclusion}", human::format_fine_dollars(report.total.cost_usd)))?;
    print_caveats(&report.total);
    Ok(report)
}

fn format_finding(finding: &Finding, filter: &Filter) -> String {
    let amount = if finding.miss_cost_usd == Usd::ZERO && finding.avoidable_usd == Usd::ZERO {
        "no dollars".into()
    } else {
        let avoidable = human::format_estimate(finding.avoidable_usd, finding.error_usd, human::format_fine_dollars);
        let avoidable = if finding.reason.is_some() { "an unknown part".into() } else { avoidable };
        format!("{avoidable} avoidable, gross cost {}", human::format_fine_dollars(finding.miss_cost_usd))
    };
    let location = finding.path.as_ref().map_or_default(|path| format!(" at {path}"));
    let app = finding.app.as_deref().unwrap_or(NO_LABEL);
    let calls = human::format_quantity(finding.calls, "call");
    let mut lines =
        vec![format!("{}{location}: {amount}, {calls} of {app}", finding.code), format!("  {}.", finding.title)];
    lines.extend(human::describe_status(finding, filter).map(|status| format!("  {status}")));
    if let Some(example) = &finding.example {
        if let Some(evidence) = &example.evidence {
            lines.push(format!("  Seen: {evidence}"));
        }
        if let Some(quote) = &example.quote {
            for (sign, passage) in [('-', &quote.before), ('+', &quote.after)] {
                // Prompt text must not send control sequences to the terminal.
                lines.push(format!("  {sign} {}{passage}{}", quote.lead, quote.trail).replace(char::is_control, " "));
            }
        }
    }
    format!("{}\n  Fix: {}\n", lines.join("\n"), finding.fix)
}
