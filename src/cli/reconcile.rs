use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::Args;

use super::{
    flags::FilterArgs,
    ledger::LedgerArgs,
    output::{OutputFormat, get_exit_code, print_json, print_line, print_message},
};
use crate::{
    export::{TableColumn, format_table, reconciliation},
    formats::admin_reports::AdminReports,
    query::{self, LedgerReader, Reconciliation},
};

/// Compare the ledger with Anthropic's cost report, and its usage report if you have it
#[derive(Args)]
#[command(after_help = "Example:
  tollbook reconcile cost-page1.json cost-page2.json usage.json

Exits with 1 if a day, model and token class differs by half a cent or more.")]
pub struct ReconcileCommand {
    /// Pages of either report, as saved from the Admin API
    #[arg(required = true, value_name = "PATH")]
    reports: Vec<PathBuf>,
    #[arg(long, default_value = "text")]
    format: OutputFormat,
    #[command(flatten)]
    ledger: LedgerArgs,
    #[command(flatten)]
    filters: FilterArgs,
}

pub async fn run_reconcile(command: ReconcileCommand) -> Result<ExitCode> {
    let mut files = Vec::new();
    for path in &command.reports {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        files.push((path.display().to_string(), bytes));
    }
    let reports = AdminReports::from_files(files).map_err(anyhow::Error::msg)?;
    let (store, config) = command.ledger.open_existing().await?;
    let filter = command.filters.to_filter(&config)?;
    let result = query::reconcile_reports(
        &mut LedgerReader::open_unrestricted(&store).await?,
        &filter,
        &config.catalog,
        &reports,
    )
    .await?;
    store.close().await;
    for warning in &result.warnings {
        print_message(warning);
    }
    match command.format {
        OutputFormat::Json => print_json(&result)?,
        OutputFormat::Text => print_tables(&result)?,
    }
    Ok(get_exit_code(!result.gaps.is_empty()))
}

fn print_tables(result: &Reconciliation) -> Result<()> {
    if result.gaps.is_empty() {
        print_line("The ledger agrees with the report.")?;
    } else {
        print_line(format_table(&reconciliation::GAP_COLUMNS, result.gaps.iter().map(reconciliation::format_gap)))?;
    }
    let totals = reconciliation::list_totals(result).into_iter().map(|(title, value)| vec![title, value]);
    print_line(format_table(&[TableColumn::new_text(""), TableColumn::new_numeric("")], totals))
}
