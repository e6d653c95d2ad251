//! Monthly budgets, with a forecast for the end of the month.

use serde::Serialize;
use utoipa::ToSchema;

use super::{calendar::TimeUnit, filter::Filter, params::Params, reader::LedgerReader, report::get_total};
use crate::{
    domain::{Micros, Usd, compute_ratio, time},
    store::Result,
};

/// The forecast extrapolates the spend of this period, which averages out the days of the week.
const FORECAST_WINDOW: Micros = 7 * time::DAY;
/// A younger ledger is averaged over this period, so that its first hours are not extrapolated.
const MIN_FORECAST_WINDOW: Micros = time::DAY;

#[derive(Clone, Debug)]
pub struct Budget {
    pub name: String,
    pub monthly: Usd,
    /// The percentages of the budget at which to alert, ascending.
    pub thresholds: Vec<u32>,
    /// The filters and zone as URL parameters, for links.
    pub params: Params,
    pub filter: Filter,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct BudgetStatus {
    pub name: String,
    pub month: String,
    pub budget_usd: Usd,
    pub spent_usd: Usd,
    /// `spent_usd` as a fraction of `budget_usd`.
    pub spent_share: Option<f64>,
    /// An estimate: the spend so far, plus the last seven days' rate of spend for the rest of the month.
    pub forecast_usd: Usd,
    pub is_forecast_over_budget: bool,
    pub unpriced_calls: i64,
    pub incomplete_calls: i64,
    /// Whether `spent_usd` omits part of the cost of those calls.
    pub is_lower_bound: bool,
}

/// Returns the statuses in the order of `budgets`.
pub async fn list_budget_statuses(
    reader: &mut LedgerReader,
    budgets: &[Budget],
    now: Micros,
) -> Result<Vec<BudgetStatus>> {
    let mut statuses = Vec::new();
    for budget in budgets {
        statuses.push(get_budget_status(reader, budget, now).await?);
    }
    Ok(statuses)
}

pub async fn get_budget_status(reader: &mut LedgerReader, budget: &Budget, now: Micros) -> Result<BudgetStatus> {
    let zone = &budget.filter.zone;
    let month = TimeUnit::Month.get_bucket(now, zone);
    let spent = get_total(reader, &budget.filter.with_time_range(month.clone())).await?;
    // Whole quarter-hours are read from rollups alone.
    let window_end = time::round_up(now, time::QUARTER_HOUR);
    let extent = reader.get_time_extent().await?;
    let first_call_at = extent.map_or(window_end, |extent| time::round_down(extent.start, time::QUARTER_HOUR));
    let window_start = first_call_at.clamp(window_end - FORECAST_WINDOW, window_end - MIN_FORECAST_WINDOW);
    let recent = get_total(reader, &budget.filter.with_time_range(window_start..window_end)).await?;
    let remaining_windows = (month.end - now) as f64 / (window_end - window_start) as f64;
    let forecast_usd = spent.cost_usd + recent.cost_usd.scale_by(remaining_windows);
    Ok(BudgetStatus {
        name: budget.name.clone(),
        month: TimeUnit::Month.format_bucket(month.start, zone),
        budget_usd: budget.monthly,
        spent_usd: spent.cost_usd,
        spent_share: compute_ratio(spent.cost_usd.0, budget.monthly.0),
        forecast_usd,
        is_forecast_over_budget: forecast_usd > budget.monthly,
        unpriced_calls: spent.unpriced_calls,
        incomplete_calls: spent.incomplete_calls,
        is_lower_bound: spent.unpriced_calls > 0 || spent.incomplete_calls > 0,
    })
}
