//! The time buckets of a result's series.

use std::ops::{AddAssign, Range};

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    aggregate::MetricSum,
    calendar::TimeUnit,
    filter::Filter,
    group::Group,
    reader::LedgerReader,
    serialization::{UtcTime, serialize_name},
};
use crate::{
    domain::{Metric, Micros},
    store::Result,
};

/// Each `…_by_bucket` array of the same result has one element for each of `buckets`.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Timeline {
    /// `hour`, `day`, `week` or `month`, in the time zone `tz`.
    #[serde(serialize_with = "serialize_name")]
    #[schema(value_type = String)]
    pub unit: TimeUnit,
    pub buckets: Vec<TimeBucket>,
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct TimeBucket {
    pub start: UtcTime,
    /// Exclusive.
    pub end: UtcTime,
}

/// Returns the time of the latest call in the reader's access scope, or `None` if it has no calls.
pub async fn get_last_call_time(reader: &mut LedgerReader) -> Result<Option<Micros>> {
    Ok(reader.get_time_extent().await?.map(|extent| extent.end - 1))
}

impl Timeline {
    /// Covers the period of `filter`. An open end is replaced by that of `extent`, the time range of all calls.
    pub(super) fn new(filter: &Filter, extent: Option<&Range<Micros>>) -> Timeline {
        let Some(extent) = extent else { return Timeline { unit: TimeUnit::Day, buckets: Vec::new() } };
        let start = filter.from.unwrap_or(extent.start);
        let end = filter.to.unwrap_or(extent.end).max(start + 1);
        let unit = TimeUnit::choose_for_chart(end - start);
        let ranges = unit.list_buckets(&(start..end), &filter.zone).into_iter();
        let buckets = ranges.map(|range| TimeBucket { start: UtcTime(range.start), end: UtcTime(range.end) });
        Timeline { unit, buckets: buckets.collect() }
    }

    pub(super) fn to_group(&self) -> Group {
        Group::Time(self.unit)
    }

    /// Sums `get_value` in each bucket. The first key of each of `sums` must be that of [`Timeline::to_group`].
    pub(super) fn sum_by_bucket<'a, M: Metric, T: AddAssign + Clone + Default>(
        &self,
        sums: impl IntoIterator<Item = &'a MetricSum<M>>,
        get_value: impl Fn(&MetricSum<M>) -> T,
    ) -> Vec<T> {
        let mut totals = vec![T::default(); self.buckets.len()];
        for sum in sums {
            let index = self.buckets.partition_point(|bucket| bucket.end.0 <= sum.keys[0].as_time());
            if let Some(total) = totals.get_mut(index) {
                *total += get_value(sum);
            }
        }
        totals
    }
}
