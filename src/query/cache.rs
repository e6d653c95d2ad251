//! Cache hit rates: in total, and by miss cause, breakpoint placement and TTL.

use std::cmp::Reverse;

use itertools::Itertools;
use serde::Serialize;
use strum::VariantArray;
use utoipa::ToSchema;

use super::{
    aggregate::{MetricSum, sum_metric},
    filter::Filter,
    findings::{FindingList, list_findings},
    reader::LedgerReader,
    report::{Measures, Report},
    serialization::{serialize_name, serialize_optional_name},
    spend::{PeriodComparison, SpendSummary, compare_with_previous_period},
    timeline::Timeline,
};
use crate::{
    domain::{CacheCategory, CacheCounts, CacheOutcome, MissCause, Placement, SpendCounts, Ttl, Usd, compute_ratio},
    store::Result,
};

/// The number of findings that get an example call.
const EXAMPLE_COUNT: usize = 12;
/// The most expensive causes get a series each, and the others share one.
const MAX_CAUSE_SERIES: usize = 5;

#[derive(Debug, Serialize, ToSchema)]
pub struct CacheReport {
    pub total: SpendSummary,
    pub comparison: Option<PeriodComparison>,
    /// The calls that asked for caching.
    pub calls: i64,
    pub hits: i64,
    /// `hits` as a fraction of `calls`.
    pub hit_rate: Option<f64>,
    #[serde(flatten)]
    pub findings: FindingList,
    /// `avoidable_usd` as a fraction of the total cost.
    pub avoidable_share: Option<f64>,
    pub timeline: Timeline,
    pub read_share_by_bucket: Vec<Option<f64>>,
    pub cause_series: Vec<CauseSeries>,
    /// In descending order of `miss_cost_usd`.
    pub by_cause: Vec<CauseStats>,
    /// A call with several breakpoints counts under each of their placements.
    pub by_placement: Vec<PlacementStats>,
    pub by_ttl: Vec<TtlStats>,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct HitStats {
    pub calls: i64,
    pub hits: i64,
    pub hit_rate: Option<f64>,
    pub missed_tokens: i64,
    pub miss_cost_usd: Usd,
    pub cost_usd: Usd,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CauseStats {
    #[serde(serialize_with = "serialize_name")]
    #[schema(value_type = String)]
    pub cause: MissCause,
    #[serde(flatten)]
    pub stats: HitStats,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct PlacementStats {
    #[serde(serialize_with = "serialize_name")]
    #[schema(value_type = String)]
    pub placement: Placement,
    #[serde(flatten)]
    pub stats: HitStats,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TtlStats {
    pub ttl: TtlUsage,
    #[serde(flatten)]
    pub stats: HitStats,
}

/// The TTLs of a call's breakpoints.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema, VariantArray)]
pub enum TtlUsage {
    #[serde(rename = "5m")]
    FiveMinutes,
    #[serde(rename = "1h")]
    OneHour,
    #[serde(rename = "both")]
    Both,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CauseSeries {
    /// Null for the sum of the causes that have no series of their own.
    #[serde(serialize_with = "serialize_optional_name")]
    #[schema(value_type = Option<String>)]
    pub cause: Option<MissCause>,
    pub miss_cost_by_bucket_usd: Vec<Usd>,
}

pub async fn get_cache_report(reader: &mut LedgerReader, filter: &Filter) -> Result<CacheReport> {
    let extent = reader.get_time_extent().await?;
    let timeline = Timeline::new(filter, extent.as_ref());
    let groups = [timeline.to_group()];
    let spend_sums = sum_metric::<SpendCounts>(reader, filter, &groups).await?;
    let cache_sums = sum_metric::<CacheCounts>(reader, filter, &groups).await?;
    let findings = list_findings(reader, filter, EXAMPLE_COUNT).await?;

    let total = Report::from_sums(&spend_sums, |_| Vec::new()).total;
    let overall = HitStats::from_sums(&cache_sums, |category| category.outcome != CacheOutcome::Off);
    let measures_by_bucket = timeline.sum_by_bucket(&spend_sums, MetricSum::to_measures);
    let by_cause = group_by_cause(&cache_sums);
    Ok(CacheReport {
        total: total.into(),
        comparison: compare_with_previous_period(reader, filter, &total, extent.map(|extent| extent.start)).await?,
        calls: overall.calls,
        hits: overall.hits,
        hit_rate: overall.hit_rate,
        avoidable_share: compute_ratio(findings.avoidable_usd.0, total.cost_usd.0),
        findings,
        read_share_by_bucket: measures_by_bucket.iter().map(Measures::compute_read_share).collect(),
        cause_series: build_cause_series(&timeline, &cache_sums, &by_cause),
        timeline,
        by_cause,
        by_placement: group_by_placement(&cache_sums),
        by_ttl: group_by_ttl(&cache_sums),
    })
}

fn group_by_cause(sums: &[MetricSum<CacheCounts>]) -> Vec<CauseStats> {
    let causes = sums.iter().filter_map(|sum| sum.category.cause).unique();
    let mut rows: Vec<_> = causes
        .map(|cause| CauseStats { cause, stats: HitStats::from_sums(sums, |category| category.cause == Some(cause)) })
        .collect();
    rows.sort_by_key(|row| (Reverse(row.stats.miss_cost_usd), Reverse(row.stats.calls), row.cause));
    rows
}

fn group_by_placement(sums: &[MetricSum<CacheCounts>]) -> Vec<PlacementStats> {
    let rows = Placement::VARIANTS.iter().map(|&placement| PlacementStats {
        placement,
        stats: HitStats::from_sums(sums, |category| category.placements.contains(&placement)),
    });
    rows.filter(|row| row.stats.calls > 0).collect()
}

fn group_by_ttl(sums: &[MetricSum<CacheCounts>]) -> Vec<TtlStats> {
    let rows = TtlUsage::VARIANTS.iter().map(|&ttl| TtlStats {
        ttl,
        stats: HitStats::from_sums(sums, |category| TtlUsage::from_category(category) == Some(ttl)),
    });
    rows.filter(|row| row.stats.calls > 0).collect()
}

fn build_cause_series(
    timeline: &Timeline,
    sums: &[MetricSum<CacheCounts>],
    by_cause: &[CauseStats],
) -> Vec<CauseSeries> {
    let build_series = |cause, rows: &[CauseStats]| {
        let matching = sums.iter().filter(|sum| rows.iter().any(|row| sum.category.cause == Some(row.cause)));
        CauseSeries { cause, miss_cost_by_bucket_usd: timeline.sum_by_bucket(matching, |sum| sum.counts.miss_cost) }
    };
    let (leading_rows, other_rows) = by_cause.split_at(by_cause.len().min(MAX_CAUSE_SERIES));
    let mut series: Vec<_> =
        leading_rows.iter().map(|row| build_series(Some(row.cause), std::slice::from_ref(row))).collect();
    if !other_rows.is_empty() {
        series.push(build_series(None, other_rows));
    }
    series
}

impl HitStats {
    fn from_sums(sums: &[MetricSum<CacheCounts>], predicate: impl Fn(&CacheCategory) -> bool) -> HitStats {
        let mut counts = CacheCounts::default();
        let mut hits = 0;
        for sum in sums.iter().filter(|sum| predicate(&sum.category)) {
            counts += sum.counts;
            if sum.category.outcome == CacheOutcome::Hit {
                hits += sum.counts.calls;
            }
        }
        HitStats {
            calls: counts.calls,
            hits,
            hit_rate: compute_ratio(hits, counts.calls),
            missed_tokens: counts.missed_tokens,
            miss_cost_usd: counts.miss_cost,
            cost_usd: counts.cost,
        }
    }
}

impl TtlUsage {
    fn from_category(category: &CacheCategory) -> Option<TtlUsage> {
        match (category.ttls.contains(&Ttl::FiveMinutes), category.ttls.contains(&Ttl::OneHour)) {
            (true, true) => Some(TtlUsage::Both),
            (true, false) => Some(TtlUsage::FiveMinutes),
            (false, true) => Some(TtlUsage::OneHour),
            (false, false) => None,
        }
    }
}
