use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;

use super::{
    config_file::ConfigArgs,
    findings::print_findings,
    flags::LogArgs,
    import::import_once,
    import_target::ImportTarget,
    output::{OutputFormat, get_exit_code, print_message},
};
use crate::{
    client::import::find_log_files,
    domain::Usd,
    jobs::{self, Ingest},
    query::Filter,
};

/// Print the findings for a log, with no server or database
#[derive(Args)]
#[command(after_help = "Examples:
  tollbook check calls.jsonl
  tollbook check test-run/ --max-avoidable 5

Exits with 1 if more than the given share of the cost is avoidable, if a call has no price,
or if records were rejected.")]
pub struct CheckCommand {
    #[command(flatten)]
    logs: LogArgs,
    #[command(flatten)]
    config: ConfigArgs,
    /// The percentage of the cost that may be avoidable
    #[arg(long, default_value = "0", value_name = "PERCENT", value_parser = parse_percent)]
    max_avoidable: f64,
    #[arg(long, default_value = "text")]
    format: OutputFormat,
    /// Quote the passage of a prompt that changed
    #[arg(long)]
    show_text: bool,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    match text.trim_end_matches('%').parse() {
        Ok(percent @ 0.0..=100.0) => Ok(percent),
        _ => Err("give a number from 0 to 100"),
    }
}

pub async fn run_check(command: CheckCommand) -> Result<ExitCode> {
    let config = command.config.load_config()?;
    // The store is in memory, so no prompt text reaches the disk. Without that text, a finding has no quote.
    let store = jobs::open_in_memory_store().await?;
    let ingest = Ingest::start(store.clone(), config.catalog, command.show_text);
    let mut importer = command.logs.build_importer(ingest)?;
    let files = find_log_files(&command.logs.paths)?;
    let import_report =
        import_once(&mut importer, files, &mut ImportTarget::Database(store.clone()), &command.logs).await?;
    if import_report.files.iter().all(|file| file.summary.accepted == 0) {
        bail!("the log holds no call to check");
    }
    let report = print_findings(&store, &Filter::default(), command.format).await?;
    let is_over_limit = report.list.avoidable_usd > Usd::ZERO
        && report.compute_avoidable_share().is_none_or(|share| share * 100.0 > command.max_avoidable);
    let has_unpriced_calls = report.total.unpriced_calls > 0;
    if has_unpriced_calls {
        print_message("The check fails, because what is avoidable cannot be told for calls that have no price.");
    }
    Ok(get_exit_code(is_over_limit || has_unpriced_calls || import_report.has_errors()))
}
