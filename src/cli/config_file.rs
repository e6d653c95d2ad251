//! Finds and loads the config file, and keeps a database's own prices from being left out by accident.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;

use crate::{
    config::Config,
    domain::Digest,
    store::{PriceConfigRow, PriceSource, Store},
};

const DEFAULT_CONFIG_PATH: &str = "tollbook.toml";
const CONFIG_ADVICE: &str = "name its config file with --config (an empty file means list prices)";

#[derive(Args)]
pub struct ConfigArgs {
    /// Prices, discounts, budgets and alerts [default: tollbook.toml, if there is one]
    #[arg(long, env = "TOLLBOOK_CONFIG", value_name = "PATH")]
    config: Option<PathBuf>,
}

impl ConfigArgs {
    pub fn find_path(&self) -> Option<&Path> {
        self.config.as_deref().or(Some(Path::new(DEFAULT_CONFIG_PATH)).filter(|path| path.exists()))
    }

    fn find_absolute_path(&self) -> Option<String> {
        Some(std::path::absolute(self.find_path()?).ok()?.display().to_string())
    }

    pub fn load_config(&self) -> Result<Config> {
        let Some(path) = self.find_path() else { return Ok(Config::default()) };
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Config::parse(&encoding_rs::UTF_8.decode(&bytes).0).map_err(|error| anyhow!("{}, {error}", path.display()))
    }

    /// Fails if the database was priced with own prices, and only the working directory decided that
    /// `config` has other ones.
    pub async fn require_own_prices(&self, store: &Store, config: &Config) -> Result<()> {
        if self.config.is_some() {
            return Ok(());
        }
        let mut read = store.begin_read().await?;
        let Some(stored) = read.find_price_config().await? else {
            // Format 1 did not record its config file, so only its rates show own prices.
            let rates = read.list_rates().await?;
            let has_own_rates = rates.iter().any(|rate| rate.is_priced() && !config.catalog.has_rate(rate));
            if has_own_rates && self.find_path().is_none() {
                bail!("this database holds your own prices, and calls would get list prices; {CONFIG_ADVICE}");
            }
            return Ok(());
        };
        let has_same_prices = config.price_tables.as_ref() == Some(&stored.price_tables);
        if !has_same_prices && self.find_absolute_path().as_ref() != Some(&stored.path) {
            let other_prices = if config.price_tables.is_some() { "other prices" } else { "list prices" };
            bail!("this database is priced with {}, and calls would get {other_prices}; {CONFIG_ADVICE}", stored.path);
        }
        Ok(())
    }

    /// A config without own prices leaves the record, because other writers can still use the recorded file.
    pub async fn record_own_prices(&self, store: &Store, config: &Config) -> Result<()> {
        let Some((path, price_tables)) = self.find_absolute_path().zip(config.price_tables.clone()) else {
            return Ok(());
        };
        let digest = Digest::from_bytes(&path).chain_bytes(&price_tables).to_i64();
        let mut write = store.begin_write().await?;
        write.save_price_config(PriceConfigRow { id: 0, path, digest, price_tables }).await?;
        Ok(write.commit().await?)
    }

    /// Call it after [`ConfigArgs::record_own_prices`].
    pub async fn load_price_source(&self, store: &Store, config: &Config) -> Result<PriceSource> {
        Ok(PriceSource {
            path: self.find_absolute_path(),
            price_tables: config.price_tables.clone(),
            is_default: self.config.is_none() && config.price_tables.is_none(),
            stored_digest: store.begin_read().await?.find_price_config().await?.map(|row| row.digest),
        })
    }
}
