use anyhow::Result;
use clap::Args;

use super::{
    flags::FilterArgs,
    ledger::LedgerArgs,
    output::{OutputFormat, print_json, print_line, print_pending_notice},
};
use crate::{
    export::{TableColumn, format_table, human},
    query::{self, CompactionGroupRow, CompactionReport, LedgerReader, NO_LABEL},
};

const COLUMNS: [TableColumn; 6] = [
    TableColumn::new_text("app"),
    TableColumn::new_numeric("by the API"),
    TableColumn::new_numeric("by the client"),
    TableColumn::new_numeric("trigger"),
    TableColumn::new_numeric("cost"),
    TableColumn::new_numeric("net saving"),
];

/// Print what compaction costs and saves
#[derive(Args)]
#[command(after_help = "Example:\n  tollbook compaction --period month")]
pub struct CompactionCommand {
    #[arg(long, default_value = "text")]
    format: OutputFormat,
    #[command(flatten)]
    ledger: LedgerArgs,
    #[command(flatten)]
    filters: FilterArgs,
}

pub async fn run_compaction(command: CompactionCommand) -> Result<()> {
    let (store, config) = command.ledger.open_existing().await?;
    let filter = command.filters.to_filter(&config)?;
    let report = query::get_compaction_report(&mut LedgerReader::open_unrestricted(&store).await?, &filter).await?;
    store.close().await;
    print_pending_notice(report.findings.pending_calls);
    match command.format {
        OutputFormat::Json => print_json(&report),
        OutputFormat::Text => print_line(format_report(&report)),
    }
}

fn format_report(report: &CompactionReport) -> String {
    if report.by_app.is_empty() {
        return "No compaction was found in this period.".into();
    }
    let mut text = format!(
        "{}\nWithout compaction, the same turns would have cost {} {}.",
        format_table(&COLUMNS, report.by_app.iter().map(format_row)),
        human::format_fine_dollars(report.stats.net_saving_usd.abs()),
        if report.stats.net_saving_usd.0 < 0 { "less" } else { "more" },
    );
    if report.conversations_over_context_window > 0 {
        let conversations = human::format_quantity(report.conversations_over_context_window, "conversation");
        text += &format!(" {conversations} would have exceeded the context window.");
    }
    text
}

fn format_row(row: &CompactionGroupRow) -> Vec<String> {
    vec![
        row.name.as_deref().unwrap_or(NO_LABEL).into(),
        human::format_count(row.stats.compactions),
        human::format_count(row.stats.client_compactions),
        row.current_trigger.map_or(human::UNKNOWN.into(), human::format_trigger),
        human::format_fine_dollars(row.stats.compaction_cost_usd),
        human::format_fine_dollars(row.stats.net_saving_usd),
    ]
}
