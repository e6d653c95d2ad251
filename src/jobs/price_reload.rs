//! Applies the own prices that another command records in the database while this process runs.

use crate::{
    config::Config,
    domain::Call,
    pricing::Pricer,
    store::{Error, PriceSource, Result, WriteTransaction},
};

pub struct PriceReloader {
    source: Option<PriceSource>,
    /// The parsers then have an older catalog than the writer.
    has_reloaded: bool,
}

impl PriceReloader {
    pub fn new(source: Option<PriceSource>) -> PriceReloader {
        PriceReloader { source, has_reloaded: false }
    }

    /// Replaces `pricer` if the recorded prices have changed, unless this process has chosen another config file.
    pub async fn reload_prices(&mut self, write: &mut WriteTransaction, pricer: &mut Pricer) -> Result<()> {
        let Some(source) = &mut self.source else { return Ok(()) };
        if write.price_digest.is_none() || write.price_digest == source.stored_digest {
            return Ok(());
        }
        let Some(stored) = write.find_price_config().await? else { return Ok(()) };
        if source.price_tables.as_ref() == Some(&stored.price_tables) {
            source.stored_digest = Some(stored.digest);
            return Ok(());
        }
        if source.is_default || source.path.as_ref() == Some(&stored.path) {
            let config = Config::parse(&stored.price_tables).map_err(|error| {
                Error::Unavailable(format!(
                    "the database has own prices that this process cannot load ({error}); restart it"
                ))
            })?;
            *pricer = Pricer::new(config.catalog);
            source.price_tables = Some(stored.price_tables);
            self.has_reloaded = true;
            tracing::warn!(
                config = stored.path,
                "the database has new own prices, which now apply to new calls; restart to use them on pages too"
            );
        } else {
            tracing::warn!(
                config = source.path,
                other_config = stored.path,
                "another command writes with the prices of `other_config`; this process keeps those of `config`"
            );
        }
        source.stored_digest = Some(stored.digest);
        Ok(())
    }

    /// Gives `calls` the reloaded prices, if there are any.
    pub fn reprice_calls<'a>(&self, calls: impl Iterator<Item = &'a mut Call>, pricer: &mut Pricer) {
        if self.has_reloaded {
            calls.filter(|call| !call.is_boundary()).for_each(|call| pricer.price_call(call));
        }
    }
}
