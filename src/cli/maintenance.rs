//! The commands that copy, check or rebuild a whole database.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Args;
use indicatif::ProgressBar;

use super::{
    ledger::{DatabaseArgs, parse_location},
    output::{get_exit_code, print_line},
};
use crate::{
    export::human,
    jobs,
    query::{self, Filter, InvalidParameter, LedgerReader, Measures},
    store::{DatabaseLocation, Store},
};

/// Write a consistent copy of a SQLite database, even while a server uses it
#[derive(Args)]
#[command(
    after_help = "Example:\n  tollbook backup monday.db\n\nTo restore, serve the copy: tollbook serve --database monday.db"
)]
pub struct BackupCommand {
    /// A file that does not exist yet
    path: String,
    #[command(flatten)]
    database: DatabaseArgs,
}

/// Copy a database into an empty one, such as from SQLite to PostgreSQL
#[derive(Args)]
#[command(after_help = "Example:\n  tollbook copy --database tollbook.db postgres://tollbook@db/tollbook")]
pub struct CopyCommand {
    #[arg(value_name = "PATH|URL")]
    target: String,
    #[command(flatten)]
    database: DatabaseArgs,
}

/// Check that the rollups equal the sum of the calls
#[derive(Args)]
pub struct VerifyCommand {
    #[command(flatten)]
    database: DatabaseArgs,
}

/// Derive rollups, conversations and verdicts again from the stored calls. Costs do not change
#[derive(Args)]
pub struct RebuildCommand {
    #[command(flatten)]
    database: DatabaseArgs,
}

pub async fn run_backup(command: BackupCommand) -> Result<()> {
    let DatabaseLocation::Sqlite(path) = parse_location(&command.path)? else {
        bail!(InvalidParameter("a backup is a file; to copy into PostgreSQL, use `tollbook copy`".into()));
    };
    let name = path.display();
    if path.exists() {
        bail!("{name} exists already, and a backup overwrites nothing; choose another name");
    }
    let store = command.database.open_existing().await?;
    // The file has mode 0600, and gets its final name only when it is complete.
    let partial_file = tempfile::Builder::new()
        .prefix("partial-backup-")
        .tempfile_in(std::path::absolute(&path)?.with_file_name(""))
        .with_context(|| format!("cannot create {name}"))?;
    store.write_backup(&partial_file.path().to_string_lossy()).await?;
    store.close().await;
    partial_file.as_file().sync_all()?;
    partial_file.persist(&path)?;
    print_line(format!("Wrote {name}."))
}

pub async fn run_copy(command: CopyCommand) -> Result<()> {
    let source = command.database.open_existing().await?;
    let target = DatabaseArgs { database: command.target }.open_or_create().await?;
    let progress = ProgressBar::no_length();
    source.copy_to(&target, |call_count| progress.inc(call_count as u64)).await?;
    jobs::analyze_pending_calls(&target).await?;
    progress.finish_and_clear();
    let total = get_ledger_total(&target).await?;
    source.close().await;
    target.close().await;
    print_line(format!(
        "Copied {} that cost {}.",
        human::format_quantity(total.calls, "call"),
        human::format_exact_dollars(total.cost_usd)
    ))
}

pub async fn run_verify(command: VerifyCommand) -> Result<ExitCode> {
    let store = command.database.open_existing().await?;
    let inconsistent_tables = store.begin_read().await?.find_inconsistent_rollups().await?;
    if inconsistent_tables.is_empty() {
        let call_count = get_ledger_total(&store).await?.calls;
        print_line(format!("The rollups equal the sum of {}.", human::format_quantity(call_count, "call")))?;
    } else {
        let tables = inconsistent_tables.join(", ");
        print_line(format!("The rollups in {tables} differ from the calls; `tollbook rebuild` derives them again."))?;
    }
    store.close().await;
    Ok(get_exit_code(!inconsistent_tables.is_empty()))
}

pub async fn run_rebuild(command: RebuildCommand) -> Result<()> {
    let store = command.database.open_existing().await?;
    let mut write = store.begin_write().await?;
    write.rebuild_derived_data().await?;
    write.commit().await?;
    jobs::analyze_pending_calls(&store).await?;
    store.close().await;
    print_line("Rebuilt.")
}

async fn get_ledger_total(store: &Store) -> Result<Measures> {
    Ok(query::get_total(&mut LedgerReader::open_unrestricted(store).await?, &Filter::default()).await?)
}
