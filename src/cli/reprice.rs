use anyhow::Result;
use clap::Args;

use super::{flags::FilterArgs, ledger::LedgerArgs, output::print_line};
use crate::{
    domain::Usd,
    export::{TableColumn, format_table, human},
    jobs::{self, PriceChange, PriceChangeKey, RepriceMode},
};

const COLUMNS: [TableColumn; 6] = [
    TableColumn::new_text("month"),
    TableColumn::new_text("model"),
    TableColumn::new_numeric("calls"),
    TableColumn::new_numeric("before"),
    TableColumn::new_numeric("after"),
    TableColumn::new_numeric("difference"),
];

/// Show what today's price list and config file would change in past calls; --apply changes it
#[derive(Args)]
#[command(after_help = "Examples:\n  tollbook reprice --from 2026-12-01\n  tollbook reprice --from 2026-12-01 --apply")]
pub struct RepriceCommand {
    /// Make the change
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    ledger: LedgerArgs,
    #[command(flatten)]
    filters: FilterArgs,
}

pub async fn run_reprice(command: RepriceCommand) -> Result<()> {
    let (store, config) = command.ledger.open_existing().await?;
    command.ledger.config.require_own_prices(&store, &config).await?;
    if command.apply {
        command.ledger.config.record_own_prices(&store, &config).await?;
    }
    let mode = if command.apply { RepriceMode::Apply } else { RepriceMode::Preview };
    let changes =
        jobs::reprice_calls(&store, config.catalog.clone(), &command.filters.to_filter(&config)?, mode).await?;
    if command.apply {
        jobs::analyze_pending_calls(&store).await?;
    }
    store.close().await;
    if changes.is_empty() {
        return print_line("Every call has the rate that it would get today.");
    }
    let difference: Usd = changes.values().map(|change| change.new_cost - change.old_cost).sum();
    let difference = human::format_exact_dollars(difference);
    let conclusion = if command.apply {
        format!("The total changed by {difference}.")
    } else {
        format!("The total would change by {difference}. Nothing was changed; add --apply to do so.")
    };
    let rows = changes.into_iter().map(|(key, change)| format_row(key, change));
    print_line(format!("{}\n\n{conclusion}", format_table(&COLUMNS, rows)))
}

fn format_row(key: PriceChangeKey, change: PriceChange) -> Vec<String> {
    vec![
        key.month,
        key.model,
        human::format_count(change.call_count),
        human::format_fine_dollars(change.old_cost),
        human::format_fine_dollars(change.new_cost),
        human::format_fine_dollars(change.new_cost - change.old_cost),
    ]
}
