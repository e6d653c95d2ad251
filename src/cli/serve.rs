use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use tokio::net::TcpListener;

use super::{
    config_file::ConfigArgs,
    ledger::LedgerArgs,
    output::{print_line, print_message},
};
use crate::{
    config::Config,
    demo,
    domain::limits,
    formats::{InputContext, framing::Framer},
    jobs::{self, Ingest, IngestOptions, alerts},
    store::Store,
    system,
    web::{self, AppState, ServerSettings},
};

/// How long shutdown waits for the requests in flight.
const REQUEST_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);
/// How long shutdown waits for the analysis round in progress.
const ANALYSIS_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
const DEMO_SEED: u64 = 1;

/// Take logs in, and serve the pages and the API
#[derive(Args)]
#[command(after_help = "Examples:
  tollbook serve
  tollbook serve --demo
  tollbook serve --listen 0.0.0.0:8787 --database postgres://tollbook@db/tollbook")]
pub struct ServeCommand {
    /// Any address but loopback needs a key; see `tollbook keys`
    #[arg(long, env = "TOLLBOOK_LISTEN", default_value = "127.0.0.1:8787", value_name = "ADDRESS")]
    listen: String,
    #[command(flatten)]
    ledger: LedgerArgs,
    /// Show a month of invented traffic, in a throwaway database that takes no logs
    #[arg(long, env = "TOLLBOOK_DEMO", value_parser = clap::builder::BoolishValueParser::new())]
    demo: bool,
    /// Store the text of prompts, to show what changed and what summaries say
    #[arg(long, env = "TOLLBOOK_KEEP_TEXT", value_parser = clap::builder::BoolishValueParser::new())]
    keep_text: bool,
    /// The path under which a reverse proxy serves this, such as /tollbook
    #[arg(long, env = "TOLLBOOK_BASE_PATH", value_name = "PATH", value_parser = parse_base_path)]
    base_path: Option<String>,
}

fn parse_base_path(text: &str) -> Result<String, &'static str> {
    let path: String = text.split('/').filter(|part| !part.is_empty()).map(|part| format!("/{part}")).collect();
    let is_valid = path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.".contains(&byte));
    if is_valid { Ok(path) } else { Err("use only letters, digits and / - _ .") }
}

pub async fn bind_listener(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another address with --listen"))
}

pub async fn run_server(command: ServeCommand) -> Result<()> {
    let listener = bind_listener(&command.listen).await?;
    let address = listener.local_addr()?;
    let demo_directory = command.demo.then(tempfile::tempdir).transpose()?;
    let (store, config) = match &demo_directory {
        Some(directory) => {
            let store = jobs::open_store(&directory.path().join("demo.db").to_string_lossy()).await?;
            (store, load_demo_config(&command.ledger.config)?)
        }
        None => command.ledger.open_for_ingest().await?,
    };
    let is_loopback = address.ip().is_loopback();
    if !is_loopback && store.begin_read().await?.list_access_keys().await?.is_empty() {
        bail!(
            "without a key, anyone who reaches {address} could read and write; make one first with `tollbook keys create NAME --role admin`"
        );
    }
    let ingest = Ingest::start(store.clone(), config.catalog.clone(), command.keep_text || command.demo);
    if command.demo {
        load_demo_traffic(&store, &ingest).await?;
    }
    let analysis_worker = jobs::spawn_analysis_worker(store.clone(), ingest.subscribe_to_commits());
    let mut alert_task = None;
    if let Some(webhook) = config.webhook.clone()
        && !command.demo
    {
        let webhook = jobs::Webhook::new(webhook)?;
        alert_task = Some(tokio::spawn(alerts::run_alert_loop(store.clone(), config.clone(), webhook)));
    }

    let base_path = command.base_path.unwrap_or_default();
    let shutdown = system::listen_for_shutdown()?;
    print_line(format!("Tollbook is at http://{address}{base_path}"))?;
    let state =
        AppState::new(store.clone(), ingest, config, ServerSettings { base_path, is_loopback, is_demo: command.demo });
    system::serve_http(listener, web::build_router(state), shutdown, REQUEST_SHUTDOWN_TIMEOUT).await;

    // Every acknowledged call is committed. Calls that are not yet analyzed stay queued for the next start.
    if let Some(task) = alert_task {
        task.abort();
    }
    let close_store = async {
        _ = analysis_worker.await;
        store.close().await;
    };
    _ = tokio::time::timeout(ANALYSIS_SHUTDOWN_TIMEOUT, close_store).await;
    tracing::info!("the server has stopped");
    Ok(())
}

fn load_demo_config(args: &ConfigArgs) -> Result<Config> {
    if args.find_path().is_some() {
        args.load_config()
    } else {
        Config::parse(demo::CONFIG).map_err(anyhow::Error::msg)
    }
}

async fn load_demo_traffic(store: &Store, ingest: &Ingest) -> Result<()> {
    print_message(format!("Making {} days of traffic…", demo::DAYS));
    let traffic = Box::new(demo::Traffic::new(DEMO_SEED, demo::DAYS, system::get_current_time()));
    ingest
        .ingest_input(
            Framer::new(traffic, usize::MAX, limits::MAX_BODY_BYTES),
            InputContext::default(),
            IngestOptions::default(),
        )
        .await?;
    Ok(jobs::analyze_pending_calls(store).await?)
}
