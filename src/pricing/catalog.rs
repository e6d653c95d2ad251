//! The built-in prices, combined with a config file's models, aliases and discounts.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::civil::Date;
use rust_decimal::{Decimal, prelude::ToPrimitive};
use toml::Spanned;

use super::{
    model_name::{derive_model_id, normalize_model_name},
    own_models::{apply_new_model_defaults, merge_models, to_lookup_name, validate_names, validate_prices},
    schema::{Alias, ConfigError, Discount, Model, Price, PriceFile},
};
use crate::domain::{ModelTraits, PricingTerms, Rate, Region, TokenClass, Tokens, UnitPrices, Usd};

const TOKENS_PER_PRICE: u32 = 1_000_000;

#[derive(Debug)]
pub struct PriceCatalog {
    prices: PriceFile,
    /// By lowercase model id or alias.
    names: HashMap<String, NameTarget>,
    discounts: Vec<Discount>,
}

#[derive(Clone, Copy, Debug)]
struct NameTarget {
    model_index: usize,
    /// Set by an `[[alias]]`.
    region: Option<Region>,
}

/// The rates of one model on one day under one set of terms.
#[derive(Clone)]
pub(super) struct RateSchedule {
    base: Tier,
    long_context: Option<Tier>,
    unpriced_rate: Arc<Rate>,
    /// The terms include fast mode, and the model has no price for it.
    pub is_fast_mode_unpriced: bool,
    pub has_region_premium: bool,
}

#[derive(Clone)]
struct Tier {
    /// The prompt size above which it applies.
    above_tokens: u64,
    rate: Arc<Rate>,
    /// Models that predate caching have no cache prices.
    unpriced_classes: Vec<TokenClass>,
}

/// Why tokens of a model have no price.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MissingPrice {
    UnknownModel,
    /// The model's first price starts on this later date.
    Before(Date),
    Class(TokenClass),
    LongContextClass(TokenClass),
}

impl RateSchedule {
    fn from_unpriced_rate(rate: Arc<Rate>) -> RateSchedule {
        RateSchedule {
            base: Tier { above_tokens: 0, rate: rate.clone(), unpriced_classes: Vec::new() },
            long_context: None,
            unpriced_rate: rate,
            is_fast_mode_unpriced: false,
            has_region_premium: false,
        }
    }

    pub fn is_priced(&self) -> bool {
        self.base.rate.is_priced()
    }

    pub fn has_long_context_tier(&self) -> bool {
        self.long_context.is_some()
    }

    /// An aggregate has the base rate, because the threshold applies to each of its requests.
    pub fn select_rate(&self, tokens: Tokens, is_aggregate: bool) -> &Arc<Rate> {
        let tier = match &self.long_context {
            Some(tier) if !is_aggregate && tokens.sum_prompt() > tier.above_tokens => tier,
            _ => &self.base,
        };
        let uses_unpriced_class = tier.unpriced_classes.iter().any(|class| tokens.to_array()[*class as usize] > 0);
        if uses_unpriced_class { &self.unpriced_rate } else { &tier.rate }
    }
}

impl Default for PriceCatalog {
    fn default() -> PriceCatalog {
        PriceCatalog::from_config(Vec::new(), Vec::new(), Vec::new()).expect("the built-in prices are valid")
    }
}

impl PriceCatalog {
    pub fn from_config(
        models: Vec<Model>,
        aliases: Vec<Alias>,
        discounts: Vec<Discount>,
    ) -> Result<PriceCatalog, ConfigError> {
        let mut prices: PriceFile = toml::from_str(include_str!("prices.toml")).expect("the built-in prices parse");
        let built_in_models = std::mem::take(&mut prices.model);
        let mut catalog = PriceCatalog { prices, names: HashMap::default(), discounts: Vec::new() };
        for model in built_in_models {
            catalog.insert_model(model, catalog.prices.model.len());
        }
        for model in &models {
            catalog.add_own_model(model.clone())?;
        }
        validate_names(&models, &aliases, |name| catalog.resolve_model_id(name))?;
        for alias in aliases {
            let target = NameTarget { model_index: catalog.require_model_index(&alias.model)?, region: alias.region };
            catalog.names.insert(to_lookup_name(&alias.name), target);
        }
        for discount in discounts {
            catalog.add_discount(discount)?;
        }
        Ok(catalog)
    }

    /// Replaces the model at `model_index`, or appends it.
    fn insert_model(&mut self, mut model: Model, model_index: usize) {
        for name in model.aliases.iter().chain([model.id.get_ref()]) {
            self.names.insert(to_lookup_name(name), NameTarget { model_index, region: None });
        }
        model.price.sort_by_key(|price| price.from);
        match self.prices.model.get_mut(model_index) {
            Some(existing) => *existing = model,
            None => self.prices.model.push(model),
        }
    }

    /// Adds a new model, or overrides parts of an existing one.
    fn add_own_model(&mut self, mut model: Model) -> Result<(), ConfigError> {
        for price in &mut model.price {
            price.is_own = true;
        }
        let own_id = model.id.clone();
        let Some(NameTarget { model_index, .. }) = self.find_target(own_id.get_ref()) else {
            if model.price.is_empty() {
                return Err(ConfigError::new(&own_id, "a new model needs a [[model.price]]"));
            }
            validate_prices(&model, &own_id)?;
            apply_new_model_defaults(&mut model);
            self.insert_model(model, self.prices.model.len());
            return Ok(());
        };
        let base = self.prices.model[model_index].clone();
        // Such as a Bedrock id or a fast-mode name, whose price would apply on every platform and at every speed.
        if !model.price.is_empty() && !self.names.contains_key(&to_lookup_name(own_id.get_ref())) {
            let message = format!(
                "`{}` is one spelling of `{id}`, and a price applies to all of them; use `id = \"{id}\"`",
                own_id.get_ref(),
                id = base.id.get_ref()
            );
            return Err(ConfigError::new(&own_id, message));
        }
        let merged = merge_models(base, model);
        validate_prices(&merged, &own_id)?;
        self.insert_model(merged, model_index);
        Ok(())
    }

    fn add_discount(&mut self, mut discount: Discount) -> Result<(), ConfigError> {
        if discount.until.is_some() && discount.until <= discount.from {
            return Err(ConfigError::new(&discount.percent, "this discount's `until` must be after its `from`"));
        }
        if let Some(name) = &mut discount.model {
            let model_index = self.require_model_index(name)?;
            name.get_mut().clone_from(self.prices.model[model_index].id.get_ref());
        }
        self.discounts.push(discount);
        Ok(())
    }

    fn require_model_index(&self, name: &Spanned<String>) -> Result<usize, ConfigError> {
        match self.find_target(name.get_ref()) {
            Some(target) => Ok(target.model_index),
            None => Err(ConfigError::new(name, format!("unknown model `{}`", name.get_ref()))),
        }
    }

    fn find_target(&self, name: &str) -> Option<NameTarget> {
        let find_exact = |name: &str| self.names.get(name).copied();
        find_exact(name).or_else(|| find_exact(&to_lookup_name(name))).or_else(|| {
            let normalized = normalize_model_name(name);
            find_exact(&normalized)
                .or_else(|| find_exact(normalized.strip_suffix("-fast")?))
                .or_else(|| find_exact(&derive_model_id(&normalized)?))
        })
    }

    fn find_model(&self, name: &str) -> Option<&Model> {
        self.find_target(name).map(|target| &self.prices.model[target.model_index])
    }

    pub fn has_model(&self, name: &str) -> bool {
        self.find_target(name).is_some()
    }

    /// The canonical id for a name in any notation. An unknown name is returned unchanged.
    pub fn resolve_model_id<'a>(&'a self, name: &'a str) -> &'a str {
        self.find_model(name).map_or(name, |model| model.id.get_ref())
    }

    /// The region that an `[[alias]]` assigns to a deployment.
    pub fn get_alias_region(&self, deployment: &str) -> Option<Region> {
        self.find_target(deployment)?.region
    }

    /// The date on which the built-in prices were last checked.
    pub fn get_as_of_date(&self) -> Date {
        self.prices.as_of.0
    }

    pub fn iter_model_ids(&self) -> impl Iterator<Item = &str> {
        self.prices.model.iter().map(|model| model.id.get_ref().as_str())
    }

    /// The standard rates of a model on a day, each with the prompt size above which it applies.
    pub fn list_tiers(&self, model: &str, day: Date) -> Vec<(u64, Arc<Rate>)> {
        let schedule = self.build_schedule(model, PricingTerms::default(), day);
        std::iter::once(schedule.base).chain(schedule.long_context).map(|tier| (tier.above_tokens, tier.rate)).collect()
    }

    /// The prompt size above which long-context prices apply, and each of them as a multiple of its base price.
    pub(super) fn find_long_context_ratios(&self, name: &str, day: Date) -> Option<(u64, [f64; 5])> {
        let price = self.find_model(name)?.price.iter().rfind(|price| price.from.is_none_or(|from| from.0 <= day))?;
        let tier = price.long_context.as_deref()?;
        let compute_ratio = |index: usize| tier.to_array()[index]?.checked_div(price.to_array()[index]?)?.to_f64();
        Some((tier.above_tokens?, std::array::from_fn(|index| compute_ratio(index).unwrap_or(1.0))))
    }

    /// The prices that the catalog lacks for the `used_classes` of a model on a day.
    pub fn list_missing_prices(&self, name: &str, day: Date, used_classes: &[TokenClass]) -> Vec<MissingPrice> {
        let Some(model) = self.find_model(name) else { return vec![MissingPrice::UnknownModel] };
        if let Some(first_date) = model.price[0].from
            && day < first_date.0
        {
            return vec![MissingPrice::Before(first_date.0)];
        }
        let schedule = self.build_schedule(name, PricingTerms::default(), day);
        let mut missing = Vec::new();
        for class in used_classes {
            if schedule.base.unpriced_classes.contains(class) {
                missing.push(MissingPrice::Class(*class));
            } else if schedule.long_context.as_ref().is_some_and(|tier| tier.unpriced_classes.contains(class)) {
                missing.push(MissingPrice::LongContextClass(*class));
            }
        }
        missing
    }

    /// Whether the catalog has `rate`, on the first day on which it applied.
    pub fn has_rate(&self, rate: &Rate) -> bool {
        let schedule = self.build_schedule(&rate.model, rate.terms, rate.effective_from.unwrap_or(Date::MIN));
        let mut tiers = std::iter::once(schedule.base).chain(schedule.long_context);
        tiers.any(|tier| tier.rate.list == rate.list && tier.rate.contract == rate.contract)
    }

    /// Whether a refusal of this category is billed although it came before any output.
    pub(super) fn is_refusal_billed(&self, category: &str, day: Date) -> bool {
        let rule = self.prices.refusal.iter().rfind(|rule| rule.from.0 <= day);
        rule.is_none_or(|rule| rule.billed.iter().any(|billed| billed == category))
    }

    pub(super) fn build_schedule(&self, name: &str, terms: PricingTerms, day: Date) -> RateSchedule {
        let Some(model) = self.find_model(name) else {
            let rate = Rate { model: name.into(), terms, ..Rate::default() };
            return RateSchedule::from_unpriced_rate(rate.with_computed_id());
        };
        let traits = ModelTraits {
            min_cacheable_tokens: model.min_cacheable_tokens,
            strips_thinking: model.strips_thinking == Some(true),
            default_effort: model.default_effort.clone(),
        };
        let unpriced_rate =
            Rate { model: model.id.get_ref().clone(), terms, traits, ..Rate::default() }.with_computed_id();
        let Some(price) = model.price.iter().rfind(|price| price.from.is_none_or(|from| from.0 <= day)) else {
            return RateSchedule::from_unpriced_rate(unpriced_rate);
        };

        let region_multiplier = self.find_region_multiplier(model, terms.region);
        let fast_multiplier = if terms.fast { model.fast_multiplier.map(|multiplier| multiplier.0) } else { None };
        let batch_multiplier = terms.batch.then_some(self.prices.multiplier.batch);
        let multiplier: Decimal =
            [region_multiplier, fast_multiplier, batch_multiplier].into_iter().flatten().product();
        let discount = self.find_discount(model.id.get_ref(), day);
        let discount_percent = discount.map_or(Decimal::ZERO, |discount| discount.percent.get_ref().0);
        let paid_fraction = Decimal::ONE - discount_percent / Decimal::ONE_HUNDRED;
        let effective_from = price.from.max(discount.and_then(|discount| discount.from)).map(|date| date.0);
        let build_tier = |tier: &Price| {
            let rate = Rate {
                is_long_context: tier.above_tokens.is_some(),
                effective_from,
                list: Some(self.compute_unit_prices(tier, multiplier, Decimal::ONE)),
                contract: Some(self.compute_unit_prices(tier, multiplier, paid_fraction)),
                ..Rate::clone(&unpriced_rate)
            };
            let is_unpriced = |class: &TokenClass| tier.to_array()[*class as usize].is_none();
            Tier {
                above_tokens: tier.above_tokens.unwrap_or_default(),
                rate: rate.with_computed_id(),
                unpriced_classes: TokenClass::ALL.into_iter().filter(is_unpriced).collect(),
            }
        };
        // Long-context rates have never applied to fast mode.
        let long_context_tier = if fast_multiplier.is_some() { None } else { price.long_context.as_deref() };
        RateSchedule {
            base: build_tier(price),
            long_context: long_context_tier.map(build_tier),
            unpriced_rate,
            is_fast_mode_unpriced: terms.fast && fast_multiplier.is_none(),
            has_region_premium: model.regional_premium == Some(true),
        }
    }

    fn find_region_multiplier(&self, model: &Model, region: Region) -> Option<Decimal> {
        let multipliers = &self.prices.multiplier;
        match region {
            Region::Us if model.us_premium == Some(true) => Some(multipliers.us),
            Region::Regional if model.regional_premium == Some(true) => Some(multipliers.regional),
            Region::GovCloud => Some(multipliers.gov_cloud),
            _ => None,
        }
    }

    /// A discount for the model takes precedence over a general one, then a later over an earlier. They never combine.
    fn find_discount(&self, model_id: &str, day: Date) -> Option<&Discount> {
        let is_applicable = |discount: &&Discount| {
            discount.model.as_ref().is_none_or(|name| name.get_ref() == model_id)
                && discount.from.is_none_or(|from| from.0 <= day)
                && discount.until.is_none_or(|until| day < until.0)
        };
        self.discounts.iter().filter(is_applicable).max_by_key(|discount| (discount.model.is_some(), discount.from))
    }

    fn compute_unit_prices(&self, price: &Price, multiplier: Decimal, paid_fraction: Decimal) -> UnitPrices {
        // The product fits the 18 decimal places of `Usd`: 4 from the price, 2 from fast mode,
        // 1 each from region and batch, 4 from the discount and 6 from the division by a million.
        let to_usd = |dollars: Decimal| Usd::from_decimal(dollars * paid_fraction).expect("at most 18 decimal places");
        let token_multiplier = multiplier / Decimal::from(TOKENS_PER_PRICE);
        UnitPrices {
            tokens: price.to_array().map(|price| to_usd(price.unwrap_or_default() * token_multiplier)),
            web_search: to_usd(self.prices.web_search_per_1000 / Decimal::ONE_THOUSAND),
        }
    }
}
