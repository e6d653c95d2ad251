//! Compares the ledger with Anthropic's cost and usage reports, by UTC day, model and token class.

use std::collections::{BTreeMap, BTreeSet};

use jiff::tz::TimeZone;
use serde::Serialize;
use strum::IntoStaticStr;
use utoipa::ToSchema;

use super::{
    aggregate::{MetricSum, sum_metric},
    calendar::{TimeUnit, get_start_of_day},
    error::{Error, InvalidParameter},
    filter::Filter,
    group::Group,
    reader::LedgerReader,
};
use crate::{
    domain::{BillableItem, Micros, Platform, SpendCounts, Usd, time},
    formats::admin_reports::{AdminReportKey, AdminReports},
    pricing::PriceCatalog,
};

/// A smaller difference can come from the report's rounding.
const MIN_LISTED_GAP: Usd = Usd(Usd::DOLLAR.0 / 200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Explanation {
    /// The log has nothing for the whole day.
    MissingDay,
    /// Anthropic counted more tokens than the log has.
    NotLogged,
    /// The log has more tokens than Anthropic counted.
    NotBilled,
    /// The same tokens cost another amount.
    WrongPrice,
    /// Tollbook has no price for the model.
    Unpriced,
    /// Only the usage report could tell missing traffic from a wrong price.
    NeedsUsageReport,
}

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Reconciliation {
    /// The days that the cost report covers.
    pub days: usize,
    pub billed_usd: Usd,
    pub logged_usd: Usd,
    /// Code execution, session time and the like, by type.
    pub not_in_logs_usd: BTreeMap<String, Usd>,
    /// Billed, less logged, less what logs cannot show.
    pub gap_usd: Usd,
    pub gap_by_explanation: BTreeMap<Explanation, Usd>,
    /// Calls through Bedrock, Vertex or Foundry, which others invoice. They are left out.
    pub other_platforms_usd: Usd,
    /// Calls in the Priority Tier, which the cost report leaves out too.
    pub priority_tier_usd: Usd,
    pub unpriced_calls: i64,
    pub incomplete_calls: i64,
    /// Each day, model and token class that differs by half a cent or more.
    pub gaps: Vec<Gap>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Gap {
    pub day: String,
    /// Null where the cost report is not grouped by description.
    pub model: Option<String>,
    pub token_class: Option<&'static str>,
    pub billed_usd: Usd,
    pub logged_usd: Usd,
    pub billed_tokens: Option<i128>,
    pub logged_tokens: i128,
    /// A gap with two explanations has two rows, each with its part.
    pub gap_usd: Usd,
    pub explanation: Explanation,
}

/// Both sides' figures for one day, model and token class.
#[derive(Clone, Copy, Default)]
struct Comparison {
    billed: Usd,
    logged: Usd,
    billed_tokens: Option<i128>,
    logged_tokens: i128,
    /// They are in the usage report, but not in the cost report.
    priority_tokens: i128,
    is_unpriced: bool,
}

/// Collects comparisons at the granularity of the cost report.
struct Reconciler<'a> {
    reports: &'a AdminReports,
    catalog: &'a PriceCatalog,
    /// The days of the cost report that are in the period.
    days: BTreeSet<Micros>,
    is_grouped_by_model: bool,
    is_grouped_by_item: bool,
    is_usage_comparable: bool,
    comparisons: BTreeMap<AdminReportKey, Comparison>,
    logged_days: BTreeSet<Micros>,
    result: Reconciliation,
}

/// Fails with an invalid parameter when the period has none of the cost report's days.
pub async fn reconcile_reports(
    reader: &mut LedgerReader,
    filter: &Filter,
    catalog: &PriceCatalog,
    reports: &AdminReports,
) -> Result<Reconciliation, Error> {
    // The reports have UTC days, so a date in the period selects that UTC day in any zone.
    let is_in_period =
        |day: &Micros| filter.get_time_range().contains(&get_start_of_day(time::to_utc_date(*day), &filter.zone));
    let days: BTreeSet<_> = reports.cost_days.iter().copied().filter(is_in_period).collect();
    let (Some(first_day), Some(last_day)) = (days.first(), days.last()) else {
        return Err(
            InvalidParameter("the cost report has no day in this period, so nothing can be compared".into()).into()
        );
    };
    let utc_filter = Filter { zone: TimeZone::UTC, ..filter.with_time_range(*first_day..last_day + time::DAY) };
    let daily_sums = sum_metric(reader, &utc_filter, &[Group::Time(TimeUnit::Day)]).await?;

    let mut result =
        Reconciliation { days: days.len(), warnings: reports.warnings.clone(), ..Reconciliation::default() };
    if filter.is_filtered() {
        result.warnings.push("Only the calls that match the filters are compared, but with the whole report.".into());
    }
    let is_grouped_by_model = reports.costs.keys().any(|key| key.model.is_some());
    let mut reconciler = Reconciler {
        reports,
        catalog,
        days,
        is_grouped_by_model,
        is_grouped_by_item: reports.costs.keys().any(|key| key.item.is_some()),
        is_usage_comparable: !is_grouped_by_model || reports.usage.keys().any(|key| key.model.is_some()),
        comparisons: BTreeMap::new(),
        logged_days: BTreeSet::new(),
        result,
    };
    reconciler.add_reports();
    for sum in &daily_sums {
        reconciler.add_logged_sum(sum);
    }
    Ok(reconciler.finish())
}

impl Reconciler<'_> {
    fn get_comparison(&mut self, key: &AdminReportKey) -> &mut Comparison {
        let mut coarse_key = AdminReportKey { day: key.day, model: None, item: None };
        if self.is_grouped_by_model && key.item != Some(BillableItem::WebSearch) {
            coarse_key.model = key.model.as_deref().map(|model| self.catalog.resolve_model_id(model).into());
        }
        if self.is_grouped_by_item {
            coarse_key.item = key.item;
        }
        self.comparisons.entry(coarse_key).or_default()
    }

    fn has_usage(&self, day: Micros) -> bool {
        self.is_usage_comparable && self.reports.usage_days.contains(&day)
    }

    fn add_reports(&mut self) {
        let reports = self.reports;
        for (key, amount) in &reports.costs {
            if self.days.contains(&key.day) {
                self.get_comparison(key).billed += *amount;
            }
        }
        for (key, tokens) in &reports.usage {
            if self.days.contains(&key.day) && self.has_usage(key.day) {
                *self.get_comparison(key).billed_tokens.get_or_insert(0) += tokens;
            }
        }
        for ((day, charge_type), amount) in &reports.other_charges {
            if self.days.contains(day) {
                *self.result.not_in_logs_usd.entry(charge_type.clone()).or_default() += *amount;
                self.result.billed_usd += *amount;
            }
        }
    }

    fn add_logged_sum(&mut self, sum: &MetricSum<SpendCounts>) {
        let day = sum.keys[0].as_time();
        let measures = sum.to_measures();
        if !self.days.contains(&day) {
            return;
        }
        if sum.rate.terms.platform != Platform::Anthropic {
            self.result.other_platforms_usd += measures.cost_usd;
            return;
        }
        self.logged_days.insert(day);
        self.result.unpriced_calls += measures.unpriced_calls;
        self.result.incomplete_calls += measures.incomplete_calls;
        for total in measures.list_items().into_iter().filter(|total| total.quantity > 0) {
            let key = AdminReportKey { day, model: Some(sum.rate.model.clone()), item: Some(total.item) };
            let comparison = self.get_comparison(&key);
            if sum.rate.terms.priority {
                comparison.priority_tokens += i128::from(total.quantity);
                self.result.priority_tier_usd += total.cost;
            } else {
                comparison.logged += total.cost;
                comparison.logged_tokens += i128::from(total.quantity);
                comparison.is_unpriced |= !sum.rate.is_priced();
            }
        }
    }

    fn finish(mut self) -> Reconciliation {
        for (key, mut comparison) in std::mem::take(&mut self.comparisons) {
            if self.has_usage(key.day) {
                let billed_tokens = comparison.billed_tokens.unwrap_or(0);
                comparison.billed_tokens = Some((billed_tokens - comparison.priority_tokens).max(0));
            }
            self.result.add_comparison(&key, comparison, self.logged_days.contains(&key.day));
        }
        self.result
    }
}

impl Reconciliation {
    fn add_comparison(&mut self, key: &AdminReportKey, comparison: Comparison, is_day_logged: bool) {
        self.billed_usd += comparison.billed;
        self.logged_usd += comparison.logged;
        self.gap_usd += comparison.billed - comparison.logged;
        for (explanation, gap_usd) in comparison.explain_gap(is_day_logged) {
            if gap_usd.max(-gap_usd) < MIN_LISTED_GAP {
                continue;
            }
            *self.gap_by_explanation.entry(explanation).or_default() += gap_usd;
            self.gaps.push(Gap {
                day: time::to_utc_date(key.day).to_string(),
                model: key.model.clone(),
                token_class: key.item.map(BillableItem::as_str),
                billed_usd: comparison.billed,
                logged_usd: comparison.logged,
                billed_tokens: comparison.billed_tokens,
                logged_tokens: comparison.logged_tokens,
                gap_usd,
                explanation,
            });
        }
    }
}

impl Comparison {
    /// A difference in tokens is valued at Anthropic's average price. The rest is a difference in price.
    fn explain_gap(&self, is_day_logged: bool) -> Vec<(Explanation, Usd)> {
        let gap = self.billed - self.logged;
        match self.billed_tokens {
            _ if !is_day_logged => vec![(Explanation::MissingDay, gap)],
            _ if self.logged_tokens == 0 => vec![(Explanation::NotLogged, gap)],
            _ if self.is_unpriced => vec![(Explanation::Unpriced, gap)],
            _ if self.billed == Usd::ZERO => vec![(Explanation::NotBilled, gap)],
            None | Some(0) => vec![(Explanation::NeedsUsageReport, gap)],
            Some(billed_tokens) => {
                let volume_gap = Usd(self.billed.0 / billed_tokens).multiply_by(billed_tokens - self.logged_tokens);
                let volume_explanation =
                    if billed_tokens > self.logged_tokens { Explanation::NotLogged } else { Explanation::NotBilled };
                vec![(volume_explanation, volume_gap), (Explanation::WrongPrice, gap - volume_gap)]
            }
        }
    }
}
