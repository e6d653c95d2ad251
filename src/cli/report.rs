use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
use clap::Args;

use super::{
    flags::FilterArgs,
    ledger::LedgerArgs,
    output::{print_caveats, print_line},
};
use crate::{
    export::{ExportFormat, ExportOptions, write_report},
    query::{InvalidParameter, LedgerReader, Params},
};

const FORMATS: [&str; 5] = ["table", "json", "csv", "xlsx", "focus"];

/// Print or save a cost report
#[derive(Args)]
#[command(after_help = "Examples:
  tollbook report --by day,model
  tollbook report --period last_month --tz Europe/Berlin --by tag.team --format xlsx --output december.xlsx
  tollbook report --app support --detail call --format csv")]
pub struct ReportCommand {
    /// Any of hour, day, week, month, model, app, user, conversation and tag.NAME, with commas
    #[arg(long, value_name = "GROUPS")]
    by: Vec<String>,
    /// What a row stands for
    #[arg(long, default_value = "group", value_parser = ["group", "rate", "call"])]
    detail: String,
    /// [default: by the extension of --output, or else table]
    #[arg(long, value_parser = FORMATS)]
    format: Option<String>,
    /// A file to write instead of standard output
    #[arg(long, short, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    ledger: LedgerArgs,
    #[command(flatten)]
    filters: FilterArgs,
}

pub async fn run_report(command: ReportCommand) -> Result<()> {
    let (store, config) = command.ledger.open_existing().await?;
    let extension = command.output.as_ref().and_then(|path| path.extension()?.to_str()).map(str::to_ascii_lowercase);
    let implied_format = extension.filter(|extension| FORMATS.contains(&extension.as_str()));
    let format = command.format.or(implied_format).unwrap_or("table".into());
    let params =
        Params::default().with("by", command.by.join(",")).with("detail", command.detail).with("format", format);
    let options = ExportOptions::parse(&params, command.filters.to_filter(&config)?, config.organization)?;
    let mut terminal_text = Vec::new();
    let mut output: Box<dyn Write + Send + '_> = match &command.output {
        Some(path) if command.ledger.database.is_same_file(path) => {
            return Err(InvalidParameter("--output names the database itself".into()).into());
        }
        Some(path) => Box::new(File::create(path).with_context(|| format!("cannot write {}", path.display()))?),
        None if options.format == ExportFormat::Xlsx && io::stdout().is_terminal() => {
            return Err(InvalidParameter("name a file for the workbook with --output".into()).into());
        }
        // CSV and JSON keep a label's control characters, which only a terminal must not get.
        None if io::stdout().is_terminal() => Box::new(&mut terminal_text),
        None => Box::new(io::stdout()),
    };
    let total = write_report(&mut LedgerReader::open_unrestricted(&store).await?, &options, &mut output).await?;
    drop(output);
    if let Some(text) = terminal_text.strip_suffix(b"\n") {
        print_line(String::from_utf8_lossy(text))?;
    }
    print_caveats(&total);
    store.close().await;
    Ok(())
}
