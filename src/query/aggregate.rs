//! Sums a metric by groups: from rollups where they have the answer, and from the calls elsewhere.

use std::{ops::Range, sync::Arc};

use foldhash::HashMap;

use super::{
    filter::Filter,
    group::{Group, GroupKey},
    reader::{CallCursor, LedgerReader},
    rollup_plan::RollupPlan,
};
use crate::{
    domain::{CallRecord, Digest, LabelKey, Metric, Micros, Rate},
    store::{ConversationKey, Result, RollupMetric, RollupSum},
};

pub(super) const CALLS_PER_PAGE: usize = 2000;

/// Sums at different rates stay separate, because costs are computed from them last.
#[derive(Clone, Debug)]
pub struct MetricSum<M: Metric> {
    /// One for each group.
    pub keys: Vec<GroupKey>,
    pub rate: Arc<Rate>,
    pub category: M::Category,
    pub counts: M,
}

/// The sums are in no particular order. Sums that are all zero are omitted.
pub async fn sum_metric<M: RollupMetric>(
    reader: &mut LedgerReader,
    filter: &Filter,
    groups: &[Group],
) -> Result<Vec<MetricSum<M>>> {
    let mut aggregator = Aggregator::new(filter, groups);
    // Rollups have no conversations.
    if filter.has_label(&LabelKey::Conversation) || groups.contains(&Group::Conversation) {
        let mut cursor = CallCursor::new(reader, filter);
        while let records @ [_, ..] = &cursor.fetch_records(reader, CALLS_PER_PAGE).await?[..] {
            aggregator.add_records(records);
        }
        return Ok(aggregator.finish());
    }

    let range = filter.get_time_range();
    let days = reader.list_days_with_calls(&range).await?;
    let plan = RollupPlan::new(range, &days, |at| aggregator.get_group_range(at));
    let label_keys: Vec<_> = groups
        .iter()
        .filter_map(|group| if let Group::Label(key) = group { Some(key.clone()) } else { None })
        .collect();
    for sum in reader.sum_rollups(filter, &plan.terms, &label_keys).await? {
        aggregator.add_rollup_sum(sum);
    }
    for part in plan.unaligned_ranges {
        let mut cursor = CallCursor::new(reader, &filter.with_time_range(part.range));
        while let records @ [_, ..] = &cursor.fetch_records(reader, CALLS_PER_PAGE).await?[..] {
            for record in records {
                aggregator.add_record(record, part.group_time, part.sign);
            }
        }
    }
    Ok(aggregator.finish())
}

#[derive(PartialEq, Eq, Hash)]
struct SumKey<Category> {
    keys: Vec<GroupKey>,
    rate_id: Digest,
    category: Category,
}

pub(super) struct Aggregator<'a, M: Metric> {
    filter: &'a Filter,
    groups: &'a [Group],
    /// The latest bucket of each time group, by the group's index. The next time is usually in it too.
    buckets: Vec<Range<Micros>>,
    sums: HashMap<SumKey<M::Category>, (Arc<Rate>, M)>,
}

impl<'a, M: Metric> Aggregator<'a, M> {
    pub fn new(filter: &'a Filter, groups: &'a [Group]) -> Aggregator<'a, M> {
        Aggregator { filter, groups, buckets: vec![0..0; groups.len()], sums: HashMap::default() }
    }

    pub fn count_sums(&self) -> usize {
        self.sums.len()
    }

    /// Makes `buckets` contain `at`, and returns their intersection.
    fn get_group_range(&mut self, at: Micros) -> Range<Micros> {
        let mut intersection = 0..Micros::MAX;
        for (group, bucket) in self.groups.iter().zip(&mut self.buckets) {
            let Group::Time(unit) = group else { continue };
            if !bucket.contains(&at) {
                *bucket = unit.get_bucket(at, &self.filter.zone);
            }
            intersection = intersection.start.max(bucket.start)..intersection.end.min(bucket.end);
        }
        intersection
    }

    /// `get_label_key` gives the key of each group that is neither a time nor the model, in order.
    fn add_counts(
        &mut self,
        at: Micros,
        rate: &Arc<Rate>,
        category: M::Category,
        counts: M,
        mut get_label_key: impl FnMut(&Group) -> GroupKey,
    ) {
        self.get_group_range(at);
        let get_key = |(group, bucket): (&Group, &Range<Micros>)| match group {
            Group::Time(_) => GroupKey::Time(bucket.start),
            Group::Model => GroupKey::Text(rate.model.clone()),
            Group::Conversation | Group::Label(_) => get_label_key(group),
        };
        let keys = self.groups.iter().zip(&self.buckets).map(get_key).collect();
        let key = SumKey { keys, rate_id: rate.id, category };
        self.sums.entry(key).or_insert_with(|| (rate.clone(), M::default())).1 += counts;
    }

    fn add_rollup_sum(&mut self, sum: RollupSum<M>) {
        let mut labels = sum.labels.into_iter();
        let get_label_key = |_: &Group| GroupKey::Text(labels.next().unwrap_or_default());
        self.add_counts(sum.group_time, &sum.rate, sum.category, sum.counts, get_label_key);
    }

    fn add_record(&mut self, record: &CallRecord, group_time: Micros, sign: i64) {
        let get_label_key = |group: &Group| match group {
            Group::Label(key) => GroupKey::Text(record.call.labels.get(key).into()),
            _ => ConversationKey::from_record(record).map_or(GroupKey::Text(String::new()), GroupKey::Conversation),
        };
        M::visit_contributions(record, &mut |rate, category, counts| {
            if self.filter.matches_rate(rate) {
                self.add_counts(group_time, rate, category, counts.multiply_by(sign), get_label_key);
            }
        });
    }

    pub fn add_records(&mut self, records: &[CallRecord]) {
        for record in records {
            self.add_record(record, record.call.at, 1);
        }
    }

    pub fn iter_keys(&self) -> impl Iterator<Item = &[GroupKey]> {
        self.sums.keys().map(|key| &key.keys[..])
    }

    /// Removes and returns the sums whose keys satisfy `predicate`.
    pub fn take_sums(&mut self, predicate: impl Fn(&[GroupKey]) -> bool) -> Vec<MetricSum<M>> {
        let taken = self.sums.extract_if(|key, _| predicate(&key.keys));
        let sums =
            taken.map(|(key, (rate, counts))| MetricSum { keys: key.keys, rate, category: key.category, counts });
        sums.filter(|sum| sum.counts != M::default()).collect()
    }

    pub fn finish(mut self) -> Vec<MetricSum<M>> {
        self.take_sums(|_| true)
    }
}
