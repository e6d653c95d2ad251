//! The cost report.

use std::{cmp::Reverse, collections::BTreeMap};

use derive_more::AddAssign;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    aggregate::{MetricSum, sum_metric},
    filter::Filter,
    group::{Group, GroupKey},
    reader::LedgerReader,
    serialization::serialize_item,
};
use crate::{
    domain::{BillableItem, CallRecord, Metric, Rate, SpendCounts, TokenClass, UnitPrices, Usd, compute_ratio},
    store::Result,
};

/// Token measures are sums over all billed iterations, including unpriced ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, ToSchema, AddAssign)]
pub struct Measures {
    pub calls: i64,
    /// Neither read from nor written to the cache.
    pub input_tokens: i64,
    pub cache_write_5m_tokens: i64,
    pub cache_write_1h_tokens: i64,
    pub cache_read_tokens: i64,
    pub output_tokens: i64,
    pub web_searches: i64,
    /// At contract prices, which are list prices unless a discount is configured.
    pub cost_usd: Usd,
    pub list_usd: Usd,
    /// The cost less what the top-level `usage` alone would give.
    pub hidden_usd: Usd,
    pub compactions: i64,
    /// Calls with a model that has no price, whose cost is left out.
    pub unpriced_calls: i64,
    /// Calls whose cost is a lower bound.
    pub incomplete_calls: i64,
    pub assumed_calls: i64,
    pub failed_calls: i64,
    /// Calls known only from Claude Code transcripts, whose totals are a lower bound.
    pub transcript_calls: i64,
    #[serde(skip)]
    class_costs: ClassCosts,
    /// What caching saved, net of write premiums.
    #[serde(skip)]
    pub cache_saving: Usd,
}

/// In the order of [`TokenClass::ALL`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct ClassCosts([Usd; 5]);

impl std::ops::AddAssign for ClassCosts {
    fn add_assign(&mut self, other: ClassCosts) {
        for (sum, cost) in self.0.iter_mut().zip(other.0) {
            *sum += cost;
        }
    }
}

impl ClassCosts {
    fn new(prices: UnitPrices, tokens: [i64; 5]) -> ClassCosts {
        ClassCosts(std::array::from_fn(|index| prices.tokens[index].multiply_by(tokens[index])))
    }

    fn get(self, class: TokenClass) -> Usd {
        self.0[class as usize]
    }

    fn sum_all(self) -> Usd {
        self.0.into_iter().sum()
    }
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct ItemTotal {
    #[serde(serialize_with = "serialize_item")]
    #[schema(value_type = String)]
    pub item: BillableItem,
    pub quantity: i64,
    #[serde(rename = "cost_usd")]
    pub cost: Usd,
}

impl Measures {
    pub fn from_counts(rate: &Rate, counts: &SpendCounts) -> Measures {
        let contract = rate.get_contract_prices();
        let list = rate.list.unwrap_or_default();
        let class_costs = ClassCosts::new(contract, counts.get_tokens());
        let cached_tokens = counts.cache_write_5m_tokens + counts.cache_write_1h_tokens + counts.cache_read_tokens;
        let cached_cost = class_costs.get(TokenClass::Write5m)
            + class_costs.get(TokenClass::Write1h)
            + class_costs.get(TokenClass::Read);
        Measures {
            calls: counts.calls,
            input_tokens: counts.input_tokens,
            cache_write_5m_tokens: counts.cache_write_5m_tokens,
            cache_write_1h_tokens: counts.cache_write_1h_tokens,
            cache_read_tokens: counts.cache_read_tokens,
            output_tokens: counts.output_tokens,
            web_searches: counts.web_searches,
            cost_usd: class_costs.sum_all() + contract.web_search.multiply_by(counts.web_searches),
            list_usd: ClassCosts::new(list, counts.get_tokens()).sum_all()
                + list.web_search.multiply_by(counts.web_searches),
            hidden_usd: ClassCosts::new(contract, counts.get_hidden_tokens()).sum_all(),
            compactions: counts.compactions,
            unpriced_calls: counts.unpriced_calls,
            incomplete_calls: counts.incomplete_calls,
            assumed_calls: counts.assumed_calls,
            failed_calls: counts.failed_calls,
            transcript_calls: counts.transcript_calls,
            class_costs,
            cache_saving: contract.get_token_price(TokenClass::Input).multiply_by(cached_tokens) - cached_cost,
        }
    }

    /// The part of one call that is on the models of `filter`.
    pub fn from_record(record: &CallRecord, filter: &Filter) -> Measures {
        let mut measures = Measures::default();
        SpendCounts::visit_contributions(record, &mut |rate, (), counts| {
            if filter.matches_rate(rate) {
                measures += Measures::from_counts(rate, &counts);
            }
        });
        measures
    }

    /// In the order of [`TokenClass::ALL`].
    pub fn get_tokens(&self) -> [i64; 5] {
        [
            self.input_tokens,
            self.cache_write_5m_tokens,
            self.cache_write_1h_tokens,
            self.cache_read_tokens,
            self.output_tokens,
        ]
    }

    /// In the order of [`BillableItem::ALL`].
    pub fn list_items(&self) -> [ItemTotal; 6] {
        BillableItem::ALL.map(|item| match item {
            BillableItem::Tokens(class) => {
                ItemTotal { item, quantity: self.get_tokens()[class as usize], cost: self.class_costs.get(class) }
            }
            BillableItem::WebSearch => {
                ItemTotal { item, quantity: self.web_searches, cost: self.cost_usd - self.class_costs.sum_all() }
            }
        })
    }

    /// Sorts by cost and then by calls, both descending.
    pub(super) fn get_cost_sort_key(&self) -> impl Ord + use<> {
        Reverse((self.cost_usd, self.calls))
    }

    /// Whether there are unpriced calls and nothing that has a price.
    pub fn is_cost_unknown(&self) -> bool {
        self.unpriced_calls > 0 && self.list_usd == Usd::ZERO
    }

    pub fn sum_prompt_tokens(&self) -> i64 {
        self.input_tokens + self.cache_write_5m_tokens + self.cache_write_1h_tokens + self.cache_read_tokens
    }

    /// The fraction of prompt tokens that were read from the cache.
    pub fn compute_read_share(&self) -> Option<f64> {
        compute_ratio(self.cache_read_tokens, self.sum_prompt_tokens())
    }
}

impl MetricSum<SpendCounts> {
    pub fn to_measures(&self) -> Measures {
        Measures::from_counts(&self.rate, &self.counts)
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Report {
    pub rows: BTreeMap<Vec<GroupKey>, Measures>,
    pub total: Measures,
}

impl Report {
    /// Regroups `sums` by the keys that `get_keys` returns.
    pub fn from_sums(
        sums: &[MetricSum<SpendCounts>],
        get_keys: impl Fn(&MetricSum<SpendCounts>) -> Vec<GroupKey>,
    ) -> Report {
        let mut report = Report::default();
        for sum in sums {
            let measures = sum.to_measures();
            *report.rows.entry(get_keys(sum)).or_default() += measures;
            report.total += measures;
        }
        report
    }

    pub fn sort_by_cost_desc(&self) -> Vec<(&[GroupKey], &Measures)> {
        let mut rows: Vec<_> = self.rows.iter().map(|(keys, measures)| (&keys[..], measures)).collect();
        rows.sort_by_key(|(_, measures)| measures.get_cost_sort_key());
        rows
    }
}

pub async fn get_report(reader: &mut LedgerReader, filter: &Filter, groups: &[Group]) -> Result<Report> {
    Ok(Report::from_sums(&sum_metric(reader, filter, groups).await?, |sum| sum.keys.clone()))
}

pub async fn get_total(reader: &mut LedgerReader, filter: &Filter) -> Result<Measures> {
    Ok(get_report(reader, filter, &[]).await?.total)
}
