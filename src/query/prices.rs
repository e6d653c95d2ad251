//! The rates in effect, and the logged models that have none.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    aggregate::sum_metric, calendar::TimeUnit, filter::Filter, group::Group, reader::LedgerReader, report::Measures,
};
use crate::{
    domain::{Micros, Rate, SpendCounts, TokenClass, Usd, compute_ratio, time},
    pricing::{MissingPrice, PriceCatalog},
    store::Result,
};

const TOKENS_PER_PRICE_UNIT: i64 = 1_000_000;

#[derive(Debug, Serialize, ToSchema)]
pub struct PriceList {
    /// The date of the built-in list prices.
    pub as_of: String,
    /// The rates in effect today, on standard terms.
    pub rates: Vec<ModelRate>,
    /// Over all time.
    pub unpriced_models: Vec<UnpricedModel>,
}

/// Contract prices per million tokens. A price is null if the model has none for that token class.
#[derive(Debug, Serialize, ToSchema)]
pub struct ModelRate {
    pub model: String,
    /// The prompt size above which this rate applies; 0 for the base rate.
    pub above_tokens: u64,
    /// Null for a rate that has applied since the model's launch.
    pub effective_from: Option<String>,
    pub input_usd: Option<Usd>,
    pub cache_write_5m_usd: Option<Usd>,
    pub cache_write_1h_usd: Option<Usd>,
    pub cache_read_usd: Option<Usd>,
    pub output_usd: Option<Usd>,
    /// As a fraction of the list price of output tokens. Null without a discount.
    pub discount: Option<f64>,
    pub min_cacheable_tokens: Option<u64>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct UnpricedModel {
    pub model: String,
    pub calls: i64,
    /// Only the tokens without a price.
    pub tokens: i64,
    /// False if the price list has no model of this name.
    pub is_known: bool,
    /// What the price list lacks: the model, a date or token classes.
    pub reasons: Vec<String>,
}

#[derive(Default)]
struct UnpricedUsage {
    measures: Measures,
    missing_prices: BTreeSet<MissingPrice>,
}

pub async fn get_price_list(reader: &mut LedgerReader, catalog: &PriceCatalog, now: Micros) -> Result<PriceList> {
    let unpriced_models = list_unpriced_models(reader, catalog).await?;
    let today = time::to_utc_date(now);
    let tiers = catalog.iter_model_ids().flat_map(|model| catalog.list_tiers(model, today));
    Ok(PriceList {
        as_of: catalog.get_as_of_date().to_string(),
        rates: tiers.map(|(above_tokens, rate)| ModelRate::new(above_tokens, &rate)).collect(),
        unpriced_models,
    })
}

async fn list_unpriced_models(reader: &mut LedgerReader, catalog: &PriceCatalog) -> Result<Vec<UnpricedModel>> {
    let mut usage_by_model = BTreeMap::<String, UnpricedUsage>::new();
    for sum in sum_metric::<SpendCounts>(reader, &Filter::default(), &[Group::Time(TimeUnit::Day)]).await? {
        let tokens = sum.counts.get_tokens();
        let used_classes: Vec<_> = TokenClass::ALL.into_iter().filter(|class| tokens[*class as usize] > 0).collect();
        if sum.rate.is_priced() || (used_classes.is_empty() && sum.counts.unpriced_calls == 0) {
            continue;
        }
        let day = time::to_utc_date(sum.keys[0].as_time());
        let usage = usage_by_model.entry(sum.rate.model.clone()).or_default();
        usage.measures += sum.to_measures();
        usage.missing_prices.extend(catalog.list_missing_prices(&sum.rate.model, day, &used_classes));
    }
    let to_model = |(model, usage): (String, UnpricedUsage)| {
        let mut reasons: Vec<_> = usage.missing_prices.into_iter().map(describe_missing_price).collect();
        if reasons.is_empty() {
            reasons.push("stored without this config file; run tollbook reprice --apply".into());
        }
        UnpricedModel {
            calls: usage.measures.unpriced_calls,
            tokens: usage.measures.get_tokens().into_iter().sum(),
            is_known: catalog.has_model(&model),
            model,
            reasons,
        }
    };
    Ok(usage_by_model.into_iter().map(to_model).collect())
}

fn describe_missing_price(missing: MissingPrice) -> String {
    match missing {
        MissingPrice::UnknownModel => "the model is not in the price list".into(),
        MissingPrice::Before(date) => format!("no price before {date}"),
        MissingPrice::Class(class) => format!("no {} price", <&str>::from(class)),
        MissingPrice::LongContextClass(class) => format!("no {} price in long_context", <&str>::from(class)),
    }
}

impl ModelRate {
    fn new(above_tokens: u64, rate: &Rate) -> ModelRate {
        let contract = rate.get_contract_prices();
        let get_price = |class| {
            let price = contract.get_token_price(class);
            (price > Usd::ZERO).then(|| price.multiply_by(TOKENS_PER_PRICE_UNIT))
        };
        let list_output_price = rate.list.unwrap_or_default().get_token_price(TokenClass::Output);
        let output_reduction = list_output_price - contract.get_token_price(TokenClass::Output);
        ModelRate {
            model: rate.model.clone(),
            above_tokens,
            effective_from: rate.effective_from.map(|date| date.to_string()),
            input_usd: get_price(TokenClass::Input),
            cache_write_5m_usd: get_price(TokenClass::Write5m),
            cache_write_1h_usd: get_price(TokenClass::Write1h),
            cache_read_usd: get_price(TokenClass::Read),
            output_usd: get_price(TokenClass::Output),
            discount: compute_ratio(output_reduction.0, list_output_price.0).filter(|discount| *discount > 0.0),
            min_cacheable_tokens: rate.traits.min_cacheable_tokens,
        }
    }
}
