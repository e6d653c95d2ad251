//! Stacked charts of cost and of tokens by billable item.

use super::{
    chart::{Axis, Category, Chart, Series},
    color::Color,
};
use crate::{domain::BillableItem, query::ItemTotal};

/// The totals of one category, in the order of [`BillableItem::ALL`].
type ItemTotals = [ItemTotal; 6];

pub fn build_cost_chart(title: String, categories: Vec<Category>, totals: &[ItemTotals]) -> Chart {
    let series = BillableItem::ALL.into_iter().enumerate().map(|(index, item)| {
        Series::new_bars(
            item.get_title(),
            Color::from_item(item),
            totals.iter().map(|items| items[index].cost.to_f64()),
        )
    });
    Chart::new(title, Axis::Dollars, categories, series)
}

pub fn build_token_chart(title: String, categories: Vec<Category>, totals: &[ItemTotals]) -> Chart {
    let token_items = BillableItem::ALL.into_iter().enumerate().filter(|(_, item)| *item != BillableItem::WebSearch);
    let series = token_items.map(|(index, item)| {
        Series::new_bars(
            item.get_title(),
            Color::from_item(item),
            totals.iter().map(|items| items[index].quantity as f64),
        )
    });
    Chart::new(title, Axis::Count, categories, series)
}
