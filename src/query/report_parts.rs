//! Yields a report's sums in parts, so that a report of a million rows is never in memory whole.
//! No row is split between two parts.

use std::{collections::VecDeque, ops::Range};

use itertools::Itertools;

use super::{
    aggregate::{Aggregator, CALLS_PER_PAGE, MetricSum, sum_metric},
    filter::Filter,
    group::{Group, GroupKey},
    reader::{CallCursor, LedgerReader},
    report::{Measures, Report, get_report},
};
use crate::{
    domain::{LabelKey, Micros, SpendCounts},
    store::Result,
};

/// A report with fewer sums is one part, and so is fully sorted.
const SUMS_PER_PART: usize = 10_000;
/// How much larger than the previous part a part by time can be, in calls.
const MAX_PART_GROWTH: usize = 16;

type SpendSums = Vec<MetricSum<SpendCounts>>;

pub struct ReportParts<'a>(Partitioning<'a>);

enum Partitioning<'a> {
    ByConversation(Box<ConversationParts<'a>>),
    ByTime(TimeParts<'a>),
}

/// Reads the calls in time order, and yields a conversation's rows after its last call.
struct ConversationParts<'a> {
    cursor: CallCursor,
    aggregator: Aggregator<'a, SpendCounts>,
    /// The index of the conversation among the groups.
    group_index: usize,
    is_done: bool,
}

/// Joins consecutive time ranges into parts of about `calls_per_part` calls.
struct TimeParts<'a> {
    filter: &'a Filter,
    groups: &'a [Group],
    /// Each with its number of calls.
    ranges: VecDeque<(Range<Micros>, i64)>,
    calls_per_part: i64,
}

/// The first rows of a report, for a page.
#[derive(Default)]
pub struct ReportPreview {
    pub rows: Vec<(Vec<GroupKey>, Measures)>,
    pub omitted_row_count: usize,
    pub omitted_total: Measures,
    pub total: Measures,
}

impl<'a> ReportParts<'a> {
    pub async fn new(reader: &mut LedgerReader, filter: &'a Filter, groups: &'a [Group]) -> Result<ReportParts<'a>> {
        if let Some(group_index) = groups.iter().position(|group| *group == Group::Conversation) {
            let cursor = CallCursor::new(reader, filter);
            let parts =
                ConversationParts { cursor, aggregator: Aggregator::new(filter, groups), group_index, is_done: false };
            return Ok(ReportParts(Partitioning::ByConversation(Box::new(parts))));
        }
        let period = filter.get_time_range();
        let has_many_values = |group: &Group| matches!(group, Group::Label(LabelKey::User | LabelKey::Tag(_)));
        let mut ranges = VecDeque::new();
        match groups {
            [Group::Time(unit), others @ ..] if others.iter().any(has_many_values) => {
                for (keys, measures) in get_report(reader, filter, &groups[..1]).await?.rows {
                    let bucket = unit.get_bucket(keys[0].as_time(), &filter.zone);
                    ranges.push_back((bucket.start.max(period.start)..bucket.end.min(period.end), measures.calls));
                }
            }
            _ => ranges.push_back((period, 0)),
        }
        Ok(ReportParts(Partitioning::ByTime(TimeParts {
            filter,
            groups,
            ranges,
            calls_per_part: SUMS_PER_PART as i64,
        })))
    }

    /// `None` after the last part.
    pub async fn fetch_part(&mut self, reader: &mut LedgerReader) -> Result<Option<SpendSums>> {
        match &mut self.0 {
            Partitioning::ByConversation(parts) => parts.fetch_part(reader).await,
            Partitioning::ByTime(parts) => parts.fetch_part(reader).await,
        }
    }
}

impl ConversationParts<'_> {
    async fn fetch_part(&mut self, reader: &mut LedgerReader) -> Result<Option<SpendSums>> {
        if self.is_done {
            return Ok(None);
        }
        // Doubling keeps the total number of lookups of unfinished conversations linear.
        let target_count = SUMS_PER_PART.max(2 * self.aggregator.count_sums());
        let mut reached_at = 0;
        while self.aggregator.count_sums() < target_count {
            let records = self.cursor.fetch_records(reader, CALLS_PER_PAGE).await?;
            let Some(last) = records.last() else {
                self.is_done = true;
                return Ok(Some(self.aggregator.take_sums(|_| true)));
            };
            reached_at = last.position.at;
            self.aggregator.add_records(&records);
        }
        let group_index = self.group_index;
        let conversations = self.aggregator.iter_keys().filter_map(|keys| match &keys[group_index] {
            GroupKey::Conversation(key) => Some(key),
            _ => None,
        });
        let conversations = conversations.unique().collect();
        let ended = reader.find_ended_conversations(conversations, reached_at).await?;
        let has_ended =
            |keys: &[GroupKey]| matches!(&keys[group_index], GroupKey::Conversation(key) if ended.contains(key));
        Ok(Some(self.aggregator.take_sums(has_ended)))
    }
}

impl TimeParts<'_> {
    async fn fetch_part(&mut self, reader: &mut LedgerReader) -> Result<Option<SpendSums>> {
        let Some((mut range, mut call_count)) = self.ranges.pop_front() else { return Ok(None) };
        while let Some((next_range, next_count)) =
            self.ranges.pop_front_if(|(_, count)| call_count + *count <= self.calls_per_part)
        {
            range.end = next_range.end;
            call_count += next_count;
        }
        let sums = sum_metric(reader, &self.filter.with_time_range(range), self.groups).await?;
        let growth = (SUMS_PER_PART / sums.len().max(1)).clamp(1, MAX_PART_GROWTH);
        self.calls_per_part = call_count * growth as i64;
        Ok(Some(sums))
    }
}

/// The `row_count` earliest rows of a report whose first group is a time, or else the most expensive ones.
pub async fn get_report_preview(
    reader: &mut LedgerReader,
    filter: &Filter,
    groups: &[Group],
    row_count: usize,
) -> Result<ReportPreview> {
    let mut parts = ReportParts::new(reader, filter, groups).await?;
    let mut preview = ReportPreview::default();
    while let Some(sums) = parts.fetch_part(reader).await? {
        let part = Report::from_sums(&sums, |sum| sum.keys.clone());
        preview.total += part.total;
        preview.rows.extend(part.rows);
        match groups.first() {
            Some(Group::Time(_)) => preview.rows.sort_by(|(keys, _), (other_keys, _)| keys.cmp(other_keys)),
            _ => preview.rows.sort_by_cached_key(|(_, measures)| measures.get_cost_sort_key()),
        }
        for (_, measures) in preview.rows.drain(row_count.min(preview.rows.len())..) {
            preview.omitted_row_count += 1;
            preview.omitted_total += measures;
        }
    }
    Ok(preview)
}
