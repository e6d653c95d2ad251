//! How a model treats a context of another size: its window, compaction, and the long-context price.

use std::sync::LazyLock;

use jiff::civil::Date;

use super::catalog::PriceCatalog;
use crate::domain::{Rate, UnitPrices, Usd};

const SMALL_WINDOW_TOKENS: u64 = 200_000;
const LARGE_WINDOW_TOKENS: u64 = 1_000_000;
/// With the `claude-3` family, the models that predate compaction and the large window.
const OLDER_MODELS: [&str; 9] = [
    "claude-opus-4-5",
    "claude-opus-4-1",
    "claude-opus-4",
    "claude-sonnet-4-5",
    "claude-sonnet-4",
    "claude-haiku-4-5",
    "claude-2",
    "claude-1",
    "claude-instant-1",
];

static BUILT_IN_CATALOG: LazyLock<PriceCatalog> = LazyLock::new(PriceCatalog::default);

/// The contract prices of one rate's terms at any prompt size.
#[derive(Debug)]
pub struct TieredPrices {
    base: UnitPrices,
    /// The prompt size above which the prices apply, and the prices.
    long_context: Option<(u64, UnitPrices)>,
}

/// Whether the API can compact for `model`, which is a canonical id.
pub fn supports_compaction(model: &str) -> bool {
    !model.starts_with("claude-3") && !OLDER_MODELS.contains(&model)
}

pub fn get_context_window(model: &str) -> u64 {
    if supports_compaction(model) { LARGE_WINDOW_TOKENS } else { SMALL_WINDOW_TOKENS }
}

impl TieredPrices {
    /// The tier that `rate` is not of differs from it as the built-in list prices of `day` do.
    pub fn from_rate(rate: &Rate, day: Date) -> TieredPrices {
        let prices = rate.get_contract_prices();
        let tier = BUILT_IN_CATALOG.find_long_context_ratios(&rate.model, day).filter(|_| !rate.terms.fast);
        let Some((above_tokens, ratios)) = tier else { return TieredPrices { base: prices, long_context: None } };
        let mut other_prices = prices;
        for (price, ratio) in other_prices.tokens.iter_mut().zip(ratios) {
            *price = Usd((price.0 as f64 * if rate.is_long_context { ratio.recip() } else { ratio }).round() as i128);
        }
        if rate.is_long_context {
            TieredPrices { base: other_prices, long_context: Some((above_tokens, prices)) }
        } else {
            TieredPrices { base: prices, long_context: Some((above_tokens, other_prices)) }
        }
    }

    pub fn select_prices(&self, prompt_tokens: u64) -> &UnitPrices {
        match &self.long_context {
            Some((above_tokens, prices)) if prompt_tokens > *above_tokens => prices,
            _ => &self.base,
        }
    }
}
