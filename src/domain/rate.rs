use std::sync::Arc;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use super::{BillableItem, Digest, FieldHasher, TokenClass, Tokens, Usd};

/// The prices of one model under one set of terms. A stored rate is never updated.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rate {
    /// The hash of the other fields.
    pub id: Digest,
    /// The canonical model id, or the logged name when the model is unknown.
    pub model: String,
    pub terms: PricingTerms,
    pub is_long_context: bool,
    pub effective_from: Option<Date>,
    /// `None` when the model has no price.
    pub list: Option<UnitPrices>,
    /// The list prices less any negotiated discount.
    pub contract: Option<UnitPrices>,
    pub traits: ModelTraits,
}

/// The properties of a request that affect its price.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PricingTerms {
    pub batch: bool,
    pub fast: bool,
    pub priority: bool,
    pub region: Region,
    pub platform: Platform,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Region {
    #[default]
    Global,
    /// US-only inference, or a Foundry US Data Zone.
    Us,
    /// A regional or multi-region endpoint of Bedrock or Vertex.
    Regional,
    GovCloud,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Platform {
    #[default]
    Anthropic,
    Bedrock,
    Vertex,
    Foundry,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UnitPrices {
    /// Per token, in the order of [`TokenClass::ALL`].
    pub tokens: [Usd; 5],
    pub web_search: Usd,
}

/// The properties of a model that cache analysis depends on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelTraits {
    pub min_cacheable_tokens: Option<u64>,
    /// Older models remove earlier thinking blocks from the prompt after the next user message.
    pub strips_thinking: bool,
    pub default_effort: Option<String>,
}

impl Rate {
    /// A placeholder that only passes `terms` to the pricer.
    pub fn from_terms(terms: PricingTerms) -> Arc<Rate> {
        Arc::new(Rate { terms, ..Rate::default() })
    }

    pub fn with_computed_id(mut self) -> Arc<Rate> {
        let mut hasher = FieldHasher::default();
        hasher.add_text("model", &self.model);
        hasher.add_flag("batch", self.terms.batch);
        hasher.add_flag("fast", self.terms.fast);
        hasher.add_flag("priority", self.terms.priority);
        hasher.add_text("region", self.terms.region.into());
        hasher.add_text("platform", self.terms.platform.into());
        hasher.add_flag("long_context", self.is_long_context);
        hasher.add_text("effective_from", &self.effective_from.map(|date| date.to_string()).unwrap_or_default());
        for (name, prices) in [("list", self.list), ("contract", self.contract)] {
            hasher.add_flag(name, prices.is_some());
            for item in BillableItem::ALL {
                hasher.add_number(item.as_str(), prices.map(|prices| prices.get_unit_price(item).0));
            }
        }
        hasher.add_number("min_cacheable_tokens", self.traits.min_cacheable_tokens);
        hasher.add_flag("strips_thinking", self.traits.strips_thinking);
        hasher.add_text("default_effort", self.traits.default_effort.as_deref().unwrap_or_default());
        self.id = hasher.finish();
        Arc::new(self)
    }

    pub fn is_priced(&self) -> bool {
        self.contract.is_some()
    }

    /// All zero for an unpriced model. Callers count such calls separately.
    pub fn get_contract_prices(&self) -> UnitPrices {
        self.contract.unwrap_or_default()
    }

    /// The terms as text, such as `batch, US-only`.
    pub fn describe_terms(&self) -> String {
        let PricingTerms { batch, fast, priority, region, platform } = self.terms;
        let names = [
            (platform == Platform::Bedrock, "Bedrock"),
            (platform == Platform::Vertex, "Vertex"),
            (platform == Platform::Foundry, "Foundry"),
            (self.is_long_context, "long context"),
            (batch, "batch"),
            (fast, "fast"),
            (priority, "priority"),
            (region == Region::Us, "US-only"),
            (region == Region::Regional, "regional"),
            (region == Region::GovCloud, "GovCloud"),
        ];
        let names: Vec<_> = names.iter().filter(|(applies, _)| *applies).map(|(_, name)| *name).collect();
        if names.is_empty() { "standard".into() } else { names.join(", ") }
    }
}

impl UnitPrices {
    pub fn get_token_price(&self, class: TokenClass) -> Usd {
        self.tokens[class as usize]
    }

    pub fn get_unit_price(&self, item: BillableItem) -> Usd {
        match item {
            BillableItem::Tokens(class) => self.get_token_price(class),
            BillableItem::WebSearch => self.web_search,
        }
    }

    pub fn compute_cost(&self, tokens: Tokens) -> Usd {
        self.tokens.iter().zip(tokens.to_array()).map(|(price, count)| price.multiply_by(count)).sum()
    }

    /// What the cache writes cost above the price of uncached input.
    pub fn compute_write_premium(&self, tokens: Tokens) -> Usd {
        let write_cost = self.compute_cost(Tokens { input: 0, read: 0, output: 0, ..tokens });
        write_cost - self.get_token_price(TokenClass::Input).multiply_by(tokens.sum_written())
    }

    pub fn compute_prompt_cost(&self, tokens: Tokens) -> Usd {
        self.compute_cost(Tokens { output: 0, ..tokens })
    }
}

/// Serializes only the terms of a rate, which are logged facts. The receiver assigns the prices.
pub(super) mod terms_only {
    use super::*;

    pub fn serialize<S: serde::Serializer>(rate: &Arc<Rate>, serializer: S) -> Result<S::Ok, S::Error> {
        rate.terms.serialize(serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Arc<Rate>, D::Error> {
        PricingTerms::deserialize(deserializer).map(Rate::from_terms)
    }
}
