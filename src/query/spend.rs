//! The descriptions of spend that several query results share.

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    filter::Filter,
    reader::LedgerReader,
    report::{Measures, get_total},
    serialization::serialize_item,
};
use crate::{
    domain::{BillableItem, Micros, Rate, Usd, compute_ratio},
    store::Result,
};

/// The report's measures, and the values that are derived from them.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct SpendSummary {
    #[serde(flatten)]
    pub measures: Measures,
    /// With either TTL.
    pub cache_write_tokens: i64,
    /// Prompt and output tokens.
    pub total_tokens: i64,
    /// The fraction of prompt tokens that were read from the cache.
    pub cache_read_share: Option<f64>,
    /// What caching saved, net of write premiums.
    pub cache_saving_usd: Usd,
    /// Whether `cost_usd` is positive and omits part of the cost of unpriced or incomplete calls.
    pub is_lower_bound: bool,
}

impl From<Measures> for SpendSummary {
    fn from(measures: Measures) -> SpendSummary {
        let has_uncertain_calls = measures.unpriced_calls > 0 || measures.incomplete_calls > 0;
        SpendSummary {
            measures,
            cache_write_tokens: measures.cache_write_5m_tokens + measures.cache_write_1h_tokens,
            total_tokens: measures.sum_prompt_tokens() + measures.output_tokens,
            cache_read_share: measures.compute_read_share(),
            cache_saving_usd: measures.cache_saving,
            is_lower_bound: has_uncertain_calls && measures.cost_usd > Usd::ZERO,
        }
    }
}

/// One billable item at one rate: `quantity` × `unit_price_usd` = `cost_usd`.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct CostLine {
    pub model: String,
    /// `standard`, or the terms that affect the price, such as `batch`.
    pub terms: String,
    #[serde(serialize_with = "serialize_item")]
    #[schema(value_type = String)]
    pub item: BillableItem,
    pub quantity: i64,
    /// Per token or per search. Null when the model is unpriced.
    pub unit_price_usd: Option<Usd>,
    pub cost_usd: Option<Usd>,
}

impl CostLine {
    pub(super) fn new(rate: &Rate, item: BillableItem, quantity: i64) -> CostLine {
        let unit_price_usd = rate.contract.map(|prices| prices.get_unit_price(item));
        CostLine {
            model: rate.model.clone(),
            terms: rate.describe_terms(),
            item,
            quantity,
            unit_price_usd,
            cost_usd: unit_price_usd.map(|price| price.multiply_by(quantity)),
        }
    }
}

/// A comparison with the preceding period of the same length. A change is null when both values are zero.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct PeriodComparison {
    pub previous_total: SpendSummary,
    pub cost: Option<Change>,
    pub calls: Option<Change>,
    pub hidden_cost: Option<Change>,
    pub cache_saving: Option<Change>,
    pub compactions: Option<Change>,
    /// The current `cache_read_share` less the previous one.
    pub cache_read_share_difference: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
pub struct Change {
    /// 1 for an increase, -1 for a decrease, and otherwise 0.
    pub sign: i8,
    /// The absolute difference as a fraction of the absolute previous value. Null when that value is zero.
    pub magnitude: Option<f64>,
}

impl Change {
    fn from_values(previous: impl Into<i128>, current: impl Into<i128>) -> Option<Change> {
        let previous = previous.into();
        let current = current.into();
        if previous == 0 && current == 0 {
            return None;
        }
        let difference = current - previous;
        let magnitude = compute_ratio(difference.abs(), previous.abs());
        Some(Change { sign: difference.signum() as i8, magnitude })
    }
}

/// Returns `None` if the period is open-ended, or if the preceding period ends before `first_call_at`.
pub(super) async fn compare_with_previous_period(
    reader: &mut LedgerReader,
    filter: &Filter,
    current: &Measures,
    first_call_at: Option<Micros>,
) -> Result<Option<PeriodComparison>> {
    let Some(period) = filter.shift_period(-1) else { return Ok(None) };
    if first_call_at.is_none_or(|at| period.end <= at) {
        return Ok(None);
    }
    let previous = get_total(reader, &filter.with_time_range(period)).await?;
    let read_shares = current.compute_read_share().zip(previous.compute_read_share());
    Ok(Some(PeriodComparison {
        previous_total: previous.into(),
        cost: Change::from_values(previous.cost_usd.0, current.cost_usd.0),
        calls: Change::from_values(previous.calls, current.calls),
        hidden_cost: Change::from_values(previous.hidden_usd.0, current.hidden_usd.0),
        cache_saving: Change::from_values(previous.cache_saving.0, current.cache_saving.0),
        compactions: Change::from_values(previous.compactions, current.compactions),
        cache_read_share_difference: read_shares.map(|(current, previous)| current - previous),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_has_the_sign_of_the_difference() {
        assert_eq!(Change::from_values(4, 5), Some(Change { sign: 1, magnitude: Some(0.25) }));
        assert_eq!(Change::from_values(-4, -2), Some(Change { sign: 1, magnitude: Some(0.5) }));
        assert_eq!(Change::from_values(0, -2), Some(Change { sign: -1, magnitude: None }));
        assert_eq!(Change::from_values(0, 0), None);
    }
}
