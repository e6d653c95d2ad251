//! The TOML schema of `prices.toml`. A config file uses the same `[[model]]` table, and adds aliases and discounts.

use std::ops::Range;

use jiff::civil::Date;
use rust_decimal::Decimal;
use serde::{Deserialize, Deserializer, de::Error};
use toml::Spanned;

use crate::domain::Region;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PriceFile {
    pub as_of: ConfigDate,
    pub web_search_per_1000: Decimal,
    pub multiplier: Multipliers,
    pub refusal: Vec<RefusalRule>,
    pub model: Vec<Model>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Multipliers {
    pub batch: Decimal,
    pub us: Decimal,
    pub regional: Decimal,
    pub gov_cloud: Decimal,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RefusalRule {
    pub from: ConfigDate,
    /// The refusal categories that are billed even without output.
    pub billed: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub id: Spanned<String>,
    #[serde(default)]
    pub aliases: Vec<String>,
    pub min_cacheable_tokens: Option<u64>,
    pub us_premium: Option<bool>,
    pub regional_premium: Option<bool>,
    pub fast_multiplier: Option<BoundedDecimal<100, 2>>,
    pub default_effort: Option<String>,
    pub strips_thinking: Option<bool>,
    #[serde(default)]
    pub price: Vec<Price>,
}

/// Dollars per million tokens.
pub type PricePerMillion = BoundedDecimal<100_000, 4>;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub from: Option<ConfigDate>,
    /// Only in a `long_context` table.
    pub above_tokens: Option<u64>,
    pub input: PricePerMillion,
    pub output: PricePerMillion,
    pub cache_write_5m: Option<PricePerMillion>,
    pub cache_write_1h: Option<PricePerMillion>,
    pub cache_read: Option<PricePerMillion>,
    pub long_context: Option<Box<Price>>,
    /// From a config file, not built in.
    #[serde(skip)]
    pub is_own: bool,
}

impl Price {
    /// In the order of `TokenClass::ALL`.
    pub fn to_array(&self) -> [Option<Decimal>; 5] {
        [Some(self.input), self.cache_write_5m, self.cache_write_1h, self.cache_read, Some(self.output)]
            .map(|price| price.map(|price| price.0))
    }
}

/// Another name for a model: a Bedrock profile ARN or a Foundry deployment.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Alias {
    pub name: String,
    pub model: Spanned<String>,
    pub region: Option<Region>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Discount {
    pub percent: Spanned<BoundedDecimal<100, 2>>,
    pub model: Option<Spanned<String>>,
    pub from: Option<ConfigDate>,
    pub until: Option<ConfigDate>,
}

/// An error at a byte range of a config file.
#[derive(Debug)]
pub struct ConfigError {
    pub span: Range<usize>,
    pub message: String,
}

impl ConfigError {
    pub(super) fn new<T>(value: &Spanned<T>, message: impl Into<String>) -> ConfigError {
        ConfigError { span: value.span(), message: message.into() }
    }
}

/// A number from 0 to `MAX`, with at most `DECIMALS` decimal places so that every rate is exact.
#[derive(Clone, Copy, Debug)]
pub struct BoundedDecimal<const MAX: u32, const DECIMALS: u32>(pub Decimal);

impl<'de, const MAX: u32, const DECIMALS: u32> Deserialize<'de> for BoundedDecimal<MAX, DECIMALS> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let amount = <Decimal as Deserialize>::deserialize(deserializer)
            .map_err(|_| D::Error::custom("expected a number such as 12.5, without a unit symbol"))?
            .normalize();
        if amount.is_sign_negative() || amount > MAX.into() || amount.scale() > DECIMALS {
            return Err(D::Error::custom(format!(
                "{amount} must be from 0 to {MAX}, with at most {DECIMALS} decimal places"
            )));
        }
        Ok(BoundedDecimal(amount))
    }
}

/// A TOML date, or a string that contains one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConfigDate(pub Date);

impl<'de> Deserialize<'de> for ConfigDate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            other => other.to_string(),
        };
        text.parse()
            .map(ConfigDate)
            .map_err(|_| D::Error::custom(format!("`{text}` is not a date; use the format 2026-12-31")))
    }
}
