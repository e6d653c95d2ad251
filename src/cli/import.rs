use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Url;

use super::{
    flags::{LogArgs, parse_http_url},
    import_output::{FileReporter, format_summary},
    import_target::{ImportTarget, ServerTarget},
    ledger::LedgerArgs,
    output::{get_exit_code, print_line, print_message},
};
use crate::{
    client::{
        import::{FileList, ImportReport, Importer, Uploader, Watcher, find_log_files},
        remote::{RemoteClient, RemoteError},
    },
    jobs::Ingest,
    system,
};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// Read logs into the database, or send them to a server
#[derive(Args)]
#[command(after_help = "Examples:
  tollbook import calls.jsonl.gz session.har
  tollbook import ~/.claude/projects --watch
  tollbook import results.jsonl --at 2026-12-01 --server http://127.0.0.1:8787

The format is recognised. Importing again adds no call twice, and skips unchanged files and deleted calls.
--app, --user, --tag and --at also apply to the stored calls that have none of their own.")]
pub struct ImportCommand {
    #[command(flatten)]
    logs: LogArgs,
    #[command(flatten)]
    ledger: LedgerArgs,
    /// Send usage and fingerprints to this server instead of a database
    #[arg(long, value_name = "URL", value_parser = parse_http_url)]
    server: Option<Url>,
    /// A key of that server that may ingest
    #[arg(long, env = "TOLLBOOK_KEY", hide_env_values = true)]
    key: Option<String>,
    /// Keep reading as files grow and appear, until stopped
    #[arg(long)]
    watch: bool,
    /// Read files even if they have not changed, and restore calls that were deleted
    #[arg(long)]
    force: bool,
    /// Store or send the text of prompts and titles, to show what changed and what summaries say
    #[arg(long)]
    keep_text: bool,
}

pub async fn run_import(command: ImportCommand) -> Result<ExitCode> {
    // A watched path may be absent, as it is during a rotation.
    let files = if command.watch { None } else { Some(find_log_files(&command.logs.paths)?) };
    let uses_bookmarks = !command.force && !command.keep_text;
    let (ingest, mut target) = match &command.server {
        Some(server) => {
            let remote = RemoteClient::new(server, command.key.clone())?;
            let ingest = Ingest::with_destination(Arc::new(Uploader::new(remote.clone())), command.keep_text);
            (ingest, ImportTarget::Server(ServerTarget::new(remote, uses_bookmarks)))
        }
        None => {
            let (store, config) = command.ledger.open_for_ingest().await?;
            (Ingest::start(store.clone(), config.catalog, command.keep_text), ImportTarget::Database(store))
        }
    };
    let mut importer = command.logs.build_importer(ingest)?;
    importer.is_watching = command.watch;
    importer.options.skip_deleted = !command.force;
    if let ImportTarget::Database(store) = &target
        && uses_bookmarks
    {
        importer.bookmarks = store.begin_read().await?.list_bookmarks().await?.into_iter().collect();
    }
    let mut has_errors = false;
    match files {
        Some(files) => {
            let report = import_once(&mut importer, files, &mut target, &command.logs).await?;
            print_line(format_summary(&report))?;
            has_errors = report.has_errors();
        }
        None => watch_paths(&mut importer, &mut target, &command.logs).await?,
    }
    if let ImportTarget::Database(store) = target {
        store.close().await;
    }
    Ok(get_exit_code(has_errors))
}

/// Prints what was skipped or could not be read to standard error.
pub async fn import_once(
    importer: &mut Importer,
    files: FileList,
    target: &mut ImportTarget,
    args: &LogArgs,
) -> Result<ImportReport> {
    let mut reporter = FileReporter::new(args.list_skipped);
    reporter.print_skipped_files(&files.skipped);
    if files.logs.is_empty() {
        bail!("there are no logs there; name a file to read it whatever its name and content");
    }
    let report = import_and_analyze(importer, files, target).await?;
    reporter.print_problems(&report, importer.options.default_time.is_some());
    Ok(report)
}

async fn watch_paths(importer: &mut Importer, target: &mut ImportTarget, args: &LogArgs) -> Result<()> {
    let mut shutdown = std::pin::pin!(system::listen_for_shutdown()?);
    // The first pass reports a server that is not available.
    _ = target.prepare_pass(importer).await;
    let mut watcher = Watcher::new(&args.paths, &importer.bookmarks);
    let mut reporter = FileReporter::new(args.list_skipped);
    loop {
        let files = watcher.list_files();
        reporter.print_skipped_files(&files.skipped);
        match import_and_analyze(importer, files, target).await {
            Ok(report) => {
                if reporter.print_problems(&report, importer.options.default_time.is_some()) {
                    print_line(format_summary(&report))?;
                }
                watcher.close_idle_rotated_files();
                // `--force` applies to the first pass only.
                importer.options.skip_deleted = true;
            }
            Err(error) if matches!(error.downcast_ref(), Some(RemoteError::Unavailable(_))) => {
                print_message(format!("{error}; trying again"))
            }
            Err(error) => return Err(error),
        }
        if tokio::time::timeout(WATCH_INTERVAL, &mut shutdown).await.is_ok() {
            return Ok(());
        }
    }
}

async fn import_and_analyze(
    importer: &mut Importer,
    files: FileList,
    target: &mut ImportTarget,
) -> Result<ImportReport> {
    let style = ProgressStyle::with_template("{msg:9} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")?;
    let progress = ProgressBar::new(0).with_style(style).with_message("Reading");
    target.prepare_pass(importer).await?;
    let report = importer.import_files(files.logs, &progress).await?;
    progress.set_message("Analyzing");
    target.finish_pass(report.list_bookmarks()).await?;
    progress.finish_and_clear();
    Ok(report)
}
