//! Flags that several commands share.

use std::path::PathBuf;

use clap::Args;
use reqwest::Url;

use crate::{
    client::import::Importer,
    config::Config,
    jobs::{Ingest, IngestOptions},
    query::{Filter, InvalidParameter, Params},
    system::get_current_time,
};

#[derive(Args)]
#[command(next_help_heading = "Period and filters (a repeated filter matches any of its values)")]
pub struct FilterArgs {
    /// A date, which means its start in --tz, or a time in RFC 3339
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// As --from, and excluded
    #[arg(long, value_name = "DATE")]
    pub to: Option<String>,
    /// Instead of both: today, yesterday, month, last_month, or days such as 30d
    #[arg(long, conflicts_with_all = ["from", "to"])]
    period: Option<String>,
    /// A time zone, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// Only this app; `(none)` selects the calls without one
    #[arg(long)]
    app: Vec<String>,
    /// Only this user
    #[arg(long)]
    pub user: Vec<String>,
    /// Only this model's tokens
    #[arg(long)]
    model: Vec<String>,
    /// Only this conversation
    #[arg(long, value_name = "ID")]
    pub conversation: Vec<String>,
    /// Only calls with this tag
    #[arg(long, value_name = "NAME=VALUE")]
    tag: Vec<String>,
}

/// Logs, and the facts that they do not state themselves.
#[derive(Args)]
pub struct LogArgs {
    /// Files, directories, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// The app of calls that name none
    #[arg(long)]
    app: Option<String>,
    /// The user of calls that name none
    #[arg(long)]
    user: Option<String>,
    /// A tag for calls that do not have it; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    tag: Vec<String>,
    /// The time of calls that have none [default: their file's modification time]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// The zone of timestamps without an offset
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// Spans give the API's own input count, without cache reads and writes
    #[arg(long)]
    input_excludes_cache: bool,
    /// Name every file in a directory that is skipped, not only the first few
    #[arg(long)]
    pub list_skipped: bool,
}

pub fn parse_http_url(text: &str) -> Result<Url, &'static str> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err("give a URL such as http://127.0.0.1:8787"),
    }
}

/// Converts `NAME=VALUE` to the parameter `tag.NAME` with its value.
fn parse_tag_flag(flag: &str) -> Result<(String, String), InvalidParameter> {
    match flag.split_once('=') {
        Some((name, value)) if !name.is_empty() && !value.is_empty() => Ok((format!("tag.{name}"), value.into())),
        _ => Err(InvalidParameter(format!("--tag is `{flag}`, but must be NAME=VALUE"))),
    }
}

impl FilterArgs {
    pub fn to_filter(&self, config: &Config) -> Result<Filter, InvalidParameter> {
        let flags = [
            ("from", self.from.as_slice()),
            ("to", self.to.as_slice()),
            ("period", self.period.as_slice()),
            ("tz", self.tz.as_slice()),
            ("app", &self.app),
            ("user", &self.user),
            ("model", &self.model),
            ("conversation", &self.conversation),
        ];
        let mut pairs = Vec::new();
        for (name, values) in flags {
            // An unset shell variable must not widen a report or a deletion.
            if values.iter().any(String::is_empty) {
                return Err(InvalidParameter(format!("--{name} is empty")));
            }
            pairs.extend(values.iter().map(|value| (name.to_owned(), value.clone())));
        }
        for flag in &self.tag {
            pairs.push(parse_tag_flag(flag)?);
        }
        Filter::parse(&Params::from_iter(pairs), &config.catalog, get_current_time())
    }
}

impl LogArgs {
    pub fn build_importer(&self, ingest: Ingest) -> Result<Importer, InvalidParameter> {
        let mut pairs = vec![("input_excludes_cache".to_owned(), self.input_excludes_cache.to_string())];
        for (name, value) in [("app", &self.app), ("user", &self.user), ("at", &self.at), ("tz", &self.tz)] {
            pairs.push((name.into(), value.clone().unwrap_or_default()));
        }
        for flag in &self.tag {
            pairs.push(parse_tag_flag(flag)?);
        }
        let options = IngestOptions::parse(&Params::from_iter(pairs), get_current_time())?;
        Ok(Importer::new(ingest, options))
    }
}
