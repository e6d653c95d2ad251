//! Expresses a time range as few rollup buckets. More than half of a bucket is read as the whole
//! bucket less the rest of it, so a day in Berlin is a UTC day and a few quarter-hours.

use std::ops::Range;

use crate::{
    domain::{Micros, time},
    store::{BucketTerm, Span},
};

#[derive(Default)]
pub struct RollupPlan {
    pub terms: Vec<BucketTerm>,
    /// Parts of a quarter-hour, which are read from the calls.
    pub unaligned_ranges: Vec<UnalignedRange>,
}

pub struct UnalignedRange {
    pub range: Range<Micros>,
    /// 1 to add its calls, -1 to subtract them.
    pub sign: i64,
    pub group_time: Micros,
}

impl RollupPlan {
    /// `days` are the starts of the UTC days that have calls, in order. `get_group_range` gives the time range
    /// around an instant that is summed into one row.
    pub fn new(
        range: Range<Micros>,
        days: &[Micros],
        mut get_group_range: impl FnMut(Micros) -> Range<Micros>,
    ) -> RollupPlan {
        let mut plan = RollupPlan::default();
        let (Some(first_day), Some(last_day)) = (days.first(), days.last()) else { return plan };
        let mut start = range.start.max(Span::Month.get_bucket(*first_day).start);
        let end = range.end.min(Span::Month.get_bucket(*last_day).end);
        // Groups without calls are skipped.
        while let Some(next_day) = days.get(days.partition_point(|day| day + time::DAY <= start))
            && let group_time = start.max(*next_day)
            && group_time < end
        {
            let group_range = get_group_range(group_time);
            let part = start.max(group_range.start)..end.min(group_range.end);
            start = part.end;
            plan.add_range(part, &Span::LONGEST_FIRST, 1, group_time);
        }
        plan
    }

    fn add_range(&mut self, range: Range<Micros>, spans: &[Span], sign: i64, group_time: Micros) {
        let Some((span, shorter_spans)) = spans.split_first() else {
            if !range.is_empty() {
                self.unaligned_ranges.push(UnalignedRange { range, sign, group_time });
            }
            return;
        };
        for bucket in span.iter_buckets(range.clone()) {
            let overlap = bucket.start.max(range.start)..bucket.end.min(range.end);
            if (overlap.end - overlap.start) * 2 > bucket.end - bucket.start {
                self.terms.push(BucketTerm { span: *span, start: bucket.start, sign, group_time });
                self.add_range(bucket.start..overlap.start, shorter_spans, -sign, group_time);
                self.add_range(overlap.end..bucket.end, shorter_spans, -sign, group_time);
            } else {
                self.add_range(overlap, shorter_spans, sign, group_time);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn each_instant_in_the_range_counts_once_in_its_own_group() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut pick_instant = || time::EARLIEST + random.i64(0..100 * 24 * 60) * time::MINUTE;
            let call_times = [(); 20].map(|()| pick_instant());
            let bounds = [pick_instant(), pick_instant()];
            let range = bounds[0].min(bounds[1])..bounds[0].max(bounds[1]);
            let group_length = random.i64(1..2000) * time::HOUR;
            let offset = random.i64(0..96) * time::QUARTER_HOUR;
            let get_group_start = |at| time::round_down(at - offset, group_length) + offset;
            let mut days = call_times.map(|at| time::round_down(at, time::DAY));
            days.sort_unstable();

            let plan =
                RollupPlan::new(range.clone(), &days, |at| get_group_start(at)..get_group_start(at) + group_length);

            for at in call_times {
                let mut counts = BTreeMap::<Micros, i64>::new();
                for term in plan.terms.iter().filter(|term| term.span.get_bucket(at).start == term.start) {
                    *counts.entry(get_group_start(term.group_time)).or_default() += term.sign;
                }
                for part in plan.unaligned_ranges.iter().filter(|part| part.range.contains(&at)) {
                    *counts.entry(get_group_start(part.group_time)).or_default() += part.sign;
                }
                counts.retain(|_, count| *count != 0);
                let expected =
                    if range.contains(&at) { BTreeMap::from([(get_group_start(at), 1)]) } else { BTreeMap::new() };
                assert_eq!(counts, expected);
            }
        }
    }
}
