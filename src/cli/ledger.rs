//! The flags that name a database and a config file, and the ways to open them.

use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::Args;

use super::{config_file::ConfigArgs, output::print_message};
use crate::{
    config::Config,
    export::human,
    jobs::{self, RepriceMode},
    query::{Filter, InvalidParameter},
    store::{DatabaseLocation, Store},
};

#[derive(Args)]
pub struct DatabaseArgs {
    /// A SQLite file or a postgres:// URL
    #[arg(
        long,
        env = "TOLLBOOK_DATABASE",
        hide_env_values = true,
        default_value = "tollbook.db",
        value_name = "PATH|URL",
        global = true
    )]
    pub database: String,
}

#[derive(Args)]
pub struct LedgerArgs {
    #[command(flatten)]
    pub database: DatabaseArgs,
    #[command(flatten)]
    pub config: ConfigArgs,
}

impl DatabaseArgs {
    pub async fn open_or_create(&self) -> Result<Store> {
        let name = match parse_location(&self.database)? {
            DatabaseLocation::Sqlite(path) => path.display().to_string(),
            // A URL can contain a password.
            DatabaseLocation::Postgres(_) => "the database".into(),
        };
        jobs::open_store(&self.database).await.with_context(|| format!("cannot open {name}"))
    }

    /// Fails for a missing file, so that a mistyped path is not taken for an empty ledger.
    pub async fn open_existing(&self) -> Result<Store> {
        if let DatabaseLocation::Sqlite(path) = parse_location(&self.database)?
            && !path.exists()
        {
            bail!(
                "there is no database at {}; name one with --database, or make one with `tollbook import`",
                path.display()
            );
        }
        self.open_or_create().await
    }

    pub fn is_same_file(&self, path: &Path) -> bool {
        let Ok(DatabaseLocation::Sqlite(database_path)) = parse_location(&self.database) else { return false };
        let database_path = database_path.canonicalize();
        database_path.is_ok_and(|database_path| path.canonicalize().is_ok_and(|path| path == database_path))
    }
}

/// Not a clap value parser, because clap's error would quote the value.
pub fn parse_location(text: &str) -> Result<DatabaseLocation, InvalidParameter> {
    DatabaseLocation::parse(text).map_err(|error| InvalidParameter(error.to_string()))
}

impl LedgerArgs {
    /// Writes no price to the database.
    pub async fn open_existing(&self) -> Result<(Store, Config)> {
        let config = self.config.load_config()?;
        Ok((self.database.open_existing().await?, config))
    }

    /// Creates the database if it is missing, and prices the stored calls that had no price.
    pub async fn open_for_ingest(&self) -> Result<(Store, Config)> {
        let config = self.config.load_config()?;
        let mut store = self.database.open_or_create().await?;
        self.config.require_own_prices(&store, &config).await?;
        self.config.record_own_prices(&store, &config).await?;
        store.price_source = Some(self.config.load_price_source(&store, &config).await?);
        let changes =
            jobs::reprice_calls(&store, config.catalog.clone(), &Filter::default(), RepriceMode::UnpricedOnly).await?;
        if !changes.is_empty() {
            let call_count: u64 = changes.values().map(|change| change.call_count).sum();
            print_message(format!("{} that had no price got one.", human::format_quantity(call_count, "call")));
            jobs::analyze_pending_calls(&store).await?;
        }
        Ok((store, config))
    }
}
