//! Report rows that show their arithmetic: quantity × unit price = cost.

use std::sync::Arc;

use super::{aggregate::MetricSum, group::GroupKey};
use crate::domain::{BillableItem, Rate, SpendCounts, Usd};

/// One item at one rate, within one group.
pub struct RateLine {
    pub keys: Vec<GroupKey>,
    pub rate: Arc<Rate>,
    pub item: BillableItem,
    pub quantity: i64,
    /// These two are set only on the first line of each rate, so that they can be summed.
    pub unpriced_calls: i64,
    pub incomplete_calls: i64,
}

impl RateLine {
    /// Per token or search. `None` when unpriced.
    pub fn get_unit_price(&self) -> Option<Usd> {
        Some(self.rate.contract?.get_unit_price(self.item))
    }

    pub fn get_list_unit_price(&self) -> Option<Usd> {
        Some(self.rate.list?.get_unit_price(self.item))
    }

    pub fn compute_cost(&self) -> Option<Usd> {
        Some(self.get_unit_price()?.multiply_by(self.quantity))
    }

    pub fn compute_list_cost(&self) -> Option<Usd> {
        Some(self.get_list_unit_price()?.multiply_by(self.quantity))
    }
}

/// Sorted by group, model, date and terms.
pub fn list_rate_lines(sums: &[MetricSum<SpendCounts>]) -> Vec<RateLine> {
    let mut sorted_sums: Vec<_> = sums.iter().collect();
    sorted_sums.sort_by_cached_key(|sum| {
        (&sum.keys, &sum.rate.model, sum.rate.effective_from, sum.rate.describe_terms(), sum.rate.id)
    });
    let mut lines = Vec::new();
    for sum in sorted_sums {
        let measures = sum.to_measures();
        let all_items = measures.list_items();
        let mut items: Vec<_> = all_items.iter().filter(|total| total.quantity != 0).collect();
        // Uncertain calls are reported even if they have no tokens.
        if items.is_empty() && (measures.unpriced_calls != 0 || measures.incomplete_calls != 0) {
            items.push(&all_items[0]);
        }
        for (index, total) in items.into_iter().enumerate() {
            lines.push(RateLine {
                keys: sum.keys.clone(),
                rate: sum.rate.clone(),
                item: total.item,
                quantity: total.quantity,
                unpriced_calls: if index == 0 { measures.unpriced_calls } else { 0 },
                incomplete_calls: if index == 0 { measures.incomplete_calls } else { 0 },
            });
        }
    }
    lines
}
