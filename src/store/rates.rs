//! The `rates` table.

use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;

use super::{
    error::{Error, Result},
    sql::{define_row, get_variant_name, parse_column, sql},
    transaction::{ReadTransaction, WriteTransaction},
};
use crate::domain::{Digest, ModelTraits, PricingTerms, Rate, UnitPrices, Usd};

/// Token prices are stored per this many tokens.
const TOKENS_PER_PRICE: i128 = 1_000_000;

define_row! {
    struct RateRow in "rates" {
        id: i64,
        model: String,
        platform: String,
        region: String,
        is_batch: bool,
        is_fast: bool,
        is_priority: bool,
        is_long_context: bool,
        effective_from: Option<String>,
        input_price: Option<String>,
        cache_write_5m_price: Option<String>,
        cache_write_1h_price: Option<String>,
        cache_read_price: Option<String>,
        output_price: Option<String>,
        web_search_price: Option<String>,
        input_list_price: Option<String>,
        cache_write_5m_list_price: Option<String>,
        cache_write_1h_list_price: Option<String>,
        cache_read_list_price: Option<String>,
        output_list_price: Option<String>,
        web_search_list_price: Option<String>,
        min_cacheable_tokens: Option<i64>,
        strips_thinking: bool,
        default_effort: Option<String>,
    }
}

impl RateRow {
    /// The five token prices, then the search price.
    fn get_contract_columns(&mut self) -> [&mut Option<String>; 6] {
        [
            &mut self.input_price,
            &mut self.cache_write_5m_price,
            &mut self.cache_write_1h_price,
            &mut self.cache_read_price,
            &mut self.output_price,
            &mut self.web_search_price,
        ]
    }

    fn get_list_columns(&mut self) -> [&mut Option<String>; 6] {
        [
            &mut self.input_list_price,
            &mut self.cache_write_5m_list_price,
            &mut self.cache_write_1h_list_price,
            &mut self.cache_read_list_price,
            &mut self.output_list_price,
            &mut self.web_search_list_price,
        ]
    }

    fn from_rate(rate: &Rate) -> RateRow {
        let mut row = RateRow {
            id: rate.id.to_i64(),
            model: rate.model.clone(),
            platform: get_variant_name(rate.terms.platform),
            region: get_variant_name(rate.terms.region),
            is_batch: rate.terms.batch,
            is_fast: rate.terms.fast,
            is_priority: rate.terms.priority,
            is_long_context: rate.is_long_context,
            effective_from: rate.effective_from.map(|date| date.to_string()),
            min_cacheable_tokens: rate.traits.min_cacheable_tokens.map(u64::cast_signed),
            strips_thinking: rate.traits.strips_thinking,
            default_effort: rate.traits.default_effort.clone(),
            ..RateRow::default()
        };
        write_prices(rate.contract, row.get_contract_columns());
        write_prices(rate.list, row.get_list_columns());
        row
    }

    fn into_rate(mut self) -> Result<Arc<Rate>> {
        Ok(Arc::new(Rate {
            id: self.id.into(),
            contract: parse_prices(self.get_contract_columns())?,
            list: parse_prices(self.get_list_columns())?,
            model: self.model,
            terms: PricingTerms {
                batch: self.is_batch,
                fast: self.is_fast,
                priority: self.is_priority,
                region: parse_column(&self.region)?,
                platform: parse_column(&self.platform)?,
            },
            is_long_context: self.is_long_context,
            effective_from: self.effective_from.as_deref().map(parse_column).transpose()?,
            traits: ModelTraits {
                min_cacheable_tokens: self.min_cacheable_tokens.map(i64::cast_unsigned),
                strips_thinking: self.strips_thinking,
                default_effort: self.default_effort,
            },
        }))
    }
}

fn write_prices(prices: Option<UnitPrices>, columns: [&mut Option<String>; 6]) {
    let Some(prices) = prices else { return };
    let [token_columns @ .., search_column] = columns;
    for (column, price) in token_columns.into_iter().zip(prices.tokens) {
        *column = Some(price.multiply_by(TOKENS_PER_PRICE).to_string());
    }
    *search_column = Some(prices.web_search.to_string());
}

fn parse_prices(columns: [&mut Option<String>; 6]) -> Result<Option<UnitPrices>> {
    let parse_price = |column: &Option<String>| {
        let text = column.as_deref().unwrap_or_default();
        Usd::from_decimal(parse_column(text)?).ok_or_else(|| Error::Corrupt(format!("`{text}` is not a valid price")))
    };
    let [token_columns @ .., search_column] = columns;
    if search_column.is_none() {
        return Ok(None);
    }
    let mut prices = UnitPrices { web_search: parse_price(search_column)?, ..UnitPrices::default() };
    for (price, column) in prices.tokens.iter_mut().zip(token_columns) {
        *price = Usd(parse_price(column)?.0 / TOKENS_PER_PRICE);
    }
    Ok(Some(prices))
}

/// The rates that a set of rows refers to.
pub struct Rates(HashMap<Digest, Arc<Rate>>);

impl Rates {
    pub fn get(&self, id: i64) -> Result<Arc<Rate>> {
        self.0.get(&id.into()).cloned().ok_or_else(|| Error::Corrupt(format!("rate {id} is missing")))
    }
}

impl ReadTransaction {
    pub(super) async fn load_rates(&mut self, ids: Vec<i64>) -> Result<Rates> {
        let mut rates = HashMap::default();
        let mut missing_ids = Vec::new();
        for id in ids.into_iter().dedup().unique().map(Digest::from) {
            match self.rate_cache.read().expect("the lock is never poisoned").get(&id) {
                Some(rate) => _ = rates.insert(id, rate.clone()),
                None => missing_ids.push(id),
            }
        }
        let query = sql!("SELECT * FROM rates WHERE id IN ({})");
        for row in self.inner.fetch_by_keys::<RateRow>(query, &missing_ids).await? {
            let rate = row.into_rate()?;
            self.rate_cache.write().expect("the lock is never poisoned").insert(rate.id, rate.clone());
            rates.insert(rate.id, rate);
        }
        Ok(Rates(rates))
    }

    /// Every rate that a call has had.
    pub async fn list_rates(&mut self) -> Result<Vec<Arc<Rate>>> {
        let rows = self.inner.fetch_all::<RateRow>(sql!("SELECT * FROM rates")).await?;
        rows.into_iter().map(RateRow::into_rate).collect()
    }
}

impl WriteTransaction {
    pub(super) async fn insert_rates(&mut self, rates: Vec<&Arc<Rate>>) -> Result<()> {
        let rows = rates.into_iter().unique_by(|rate| rate.id).map(|rate| RateRow::from_rate(rate)).collect();
        self.inner.insert_rows(rows, "ON CONFLICT DO NOTHING").await.map(drop)
    }
}
