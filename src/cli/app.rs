//! Parses the command line, runs the command and reports its error.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

use super::{
    check, compaction, delete, findings, import, keys, maintenance,
    output::{EXIT_FAILURE, EXIT_USAGE, OutputFormat, print_line, print_message},
    proxy, reconcile, report, reprice, serve, whatif,
};
use crate::{
    query::{self, InvalidParameter},
    system, web,
};

/// Cost and cache analytics for the Claude API.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    after_help = "Examples:
  tollbook serve --demo                 See a month of invented traffic
  tollbook import ~/.claude/projects    Read logs into tollbook.db
  tollbook report --by day,model        Print what they cost
  tollbook check calls.jsonl            List what is avoidable, with no database

Exit codes: 0 done; 1 records were rejected, or findings or gaps were found; 2 wrong usage; 3 failed."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The least severe log lines to show: error, warn, info or debug, which shows each request
    #[arg(
        long,
        global = true,
        env = "TOLLBOOK_LOG_LEVEL",
        default_value = "info",
        value_name = "LEVEL",
        help_heading = "Logging"
    )]
    log_level: LevelFilter,
    #[arg(
        long,
        global = true,
        env = "TOLLBOOK_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT",
        help_heading = "Logging"
    )]
    log_format: OutputFormat,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::ServeCommand),
    Import(import::ImportCommand),
    Proxy(proxy::ProxyCommand),
    Check(check::CheckCommand),
    Report(report::ReportCommand),
    Findings(findings::FindingsCommand),
    Compaction(compaction::CompactionCommand),
    Whatif(whatif::WhatIfCommand),
    Reconcile(reconcile::ReconcileCommand),
    Reprice(reprice::RepriceCommand),
    Delete(delete::DeleteCommand),
    Keys(keys::KeysCommand),
    Backup(maintenance::BackupCommand),
    Copy(maintenance::CopyCommand),
    Verify(maintenance::VerifyCommand),
    Rebuild(maintenance::RebuildCommand),
    /// Print the API's OpenAPI document
    Openapi,
    /// Print a shell's completions
    #[command(
        after_help = "Example:\n  tollbook completions bash > ~/.local/share/bash-completion/completions/tollbook"
    )]
    Completions {
        shell: clap_complete::Shell,
    },
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    if matches!(cli.command, Command::Serve(_)) {
        system::reduce_allocator_purge_delay();
    }
    init_logging(cli.log_level, cli.log_format);
    run_command_blocking(cli.command).unwrap_or_else(report_error)
}

fn init_logging(level: LevelFilter, format: OutputFormat) {
    // Libraries log URLs and statements, which can contain secrets, so only their warnings are shown.
    let targets = Targets::new()
        .with_target("tollbook", level)
        .with_target("sqlx", LevelFilter::ERROR)
        .with_default(LevelFilter::WARN.min(level));
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .with_ansi(io::stderr().is_terminal());
    let layer = if format == OutputFormat::Json { layer.json().flatten_event(true).boxed() } else { layer.boxed() };
    tracing_subscriber::registry().with(layer).with(targets).init();
}

fn run_command_blocking(command: Command) -> Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(run_command(command));
    runtime.shutdown_background();
    result
}

fn report_error(error: anyhow::Error) -> ExitCode {
    // A reader such as `head` has closed the pipe.
    let mut io_errors = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    if io_errors.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let mut causes: Vec<_> = error.chain().map(ToString::to_string).collect();
    causes.dedup_by(|inner, outer| outer.contains(inner.as_str()));
    print_message(format!("error: {}", causes.join(": ")));
    let is_usage_error =
        error.is::<InvalidParameter>() || matches!(error.downcast_ref(), Some(query::Error::InvalidParameter(_)));
    ExitCode::from(if is_usage_error { EXIT_USAGE } else { EXIT_FAILURE })
}

async fn run_command(command: Command) -> Result<ExitCode> {
    match command {
        Command::Import(command) => return import::run_import(command).await,
        Command::Check(command) => return check::run_check(command).await,
        Command::Reconcile(command) => return reconcile::run_reconcile(command).await,
        Command::Verify(command) => return maintenance::run_verify(command).await,
        Command::Proxy(command) => return proxy::run_proxy(command).await,
        Command::Serve(command) => serve::run_server(command).await?,
        Command::Report(command) => report::run_report(command).await?,
        Command::Findings(command) => findings::run_findings(command).await?,
        Command::Compaction(command) => compaction::run_compaction(command).await?,
        Command::Whatif(command) => whatif::run_whatif(command).await?,
        Command::Reprice(command) => reprice::run_reprice(command).await?,
        Command::Delete(command) => delete::run_delete(command).await?,
        Command::Keys(command) => keys::run_keys(command).await?,
        Command::Backup(command) => maintenance::run_backup(command).await?,
        Command::Copy(command) => maintenance::run_copy(command).await?,
        Command::Rebuild(command) => maintenance::run_rebuild(command).await?,
        Command::Openapi => print_line(web::build_openapi("").to_pretty_json()?)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tollbook", &mut script);
            print_line(String::from_utf8(script)?)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
