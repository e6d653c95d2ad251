use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, bail};
use clap::Args;
use reqwest::Url;

use super::{
    flags::parse_http_url,
    output::{get_exit_code, print_line},
    serve::bind_listener,
};
use crate::{
    client::{
        proxy::{self, ProxySettings},
        remote::RemoteClient,
    },
    domain::limits::MIB,
    system,
};

/// Record an unchanged app: set its ANTHROPIC_BASE_URL to this proxy
#[derive(Args)]
#[command(after_help = "Example:
  tollbook proxy --server http://127.0.0.1:8787
  ANTHROPIC_BASE_URL=http://127.0.0.1:8788 python app.py
  ANTHROPIC_BASE_URL=http://127.0.0.1:8788 ENABLE_TOOL_SEARCH=true claude

Without ENABLE_TOOL_SEARCH=true, Claude Code turns tool search off behind a proxy, and costs more.
The headers x-tollbook-app, -user, -conversation and -tag-NAME label a call and go no further.
GET /_tollbook/status counts the records that are queued, sent, spooled and dropped.")]
pub struct ProxyCommand {
    /// The Tollbook server
    #[arg(long, env = "TOLLBOOK_SERVER", value_name = "URL", value_parser = parse_http_url)]
    server: Url,
    /// A key of that server that may ingest
    #[arg(long, env = "TOLLBOOK_KEY", hide_env_values = true)]
    key: Option<String>,
    /// Where every request goes
    #[arg(long, env = "TOLLBOOK_UPSTREAM", default_value = "https://api.anthropic.com", value_name = "URL", value_parser = parse_http_url)]
    upstream: Url,
    #[arg(long, env = "TOLLBOOK_PROXY_LISTEN", default_value = "127.0.0.1:8788", value_name = "ADDRESS")]
    listen: String,
    /// The app of calls without an x-tollbook-app header
    #[arg(long, env = "TOLLBOOK_APP")]
    app: Option<String>,
    /// Memory for records that wait for the server; beyond it, only their usage is kept
    #[arg(long, env = "TOLLBOOK_QUEUE_MIB", default_value_t = 256, value_name = "MIB")]
    queue_mib: u16,
    /// Where unsent usage waits for the server [default: $XDG_STATE_HOME/tollbook, or ~/.local/state/tollbook]
    #[arg(long, env = "TOLLBOOK_SPOOL_DIR", value_name = "DIRECTORY")]
    spool_dir: Option<PathBuf>,
}

pub async fn run_proxy(command: ProxyCommand) -> Result<ExitCode> {
    let listener = bind_listener(&command.listen).await?;
    let shutdown = system::listen_for_shutdown()?;
    let settings = ProxySettings {
        upstream: command.upstream,
        remote: RemoteClient::new(&command.server, command.key)?,
        app: command.app,
        queue_bytes: usize::from(command.queue_mib) * MIB,
        spool_directory: command.spool_dir.map_or_else(
            || system::find_state_directory().context("there is no home directory for the spool; set --spool-dir"),
            Ok,
        )?,
    };
    let url = format!("http://{}", listener.local_addr()?);
    print_line(format!(
        "The proxy is at {url}\n\
         Set ANTHROPIC_BASE_URL to it. For Claude Code, also set ENABLE_TOOL_SEARCH=true, or it costs more."
    ))?;
    let status = proxy::run_proxy(listener, settings, shutdown).await?;
    if status.dropped > 0 {
        bail!(
            "the usage of {} calls is lost, because the server did not acknowledge it and the spool cannot be written; \
             set --spool-dir to a writable directory",
            status.dropped
        );
    }
    Ok(get_exit_code(status.rejected > 0))
}
