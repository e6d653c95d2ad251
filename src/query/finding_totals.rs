//! The calls and the gross cost of each finding, from rollups.

use std::collections::BTreeMap;

use super::{
    aggregate::{MetricSum, sum_metric},
    filter::Filter,
    group::Group,
    reader::{CallCursor, LedgerReader},
};
use crate::{
    domain::{CacheCounts, Fault, FindingCategory, FindingCode, FindingCounts, LabelKey, MissCause, Usd, time},
    store::{CallKind, Result},
};

/// `write_never_read` needs this many first uses, so that it does not report chance,
const NEVER_READ_MIN_CALLS: i64 = 10;
/// and under this percentage of their prompt tokens being reused.
const NEVER_READ_MAX_REUSE_PERCENT: i128 = 5;
pub(super) const WRITE_NEVER_READ: FindingCategory = FindingCategory::from_fault(Fault::WriteNeverRead);

pub(super) type AppFindingTotals = BTreeMap<FindingCategory, FindingCounts>;
/// By app.
pub(super) type FindingTotals = BTreeMap<String, AppFindingTotals>;

#[derive(Default)]
struct WriteCounts {
    first_uses: CacheCounts,
    other_calls: CacheCounts,
}

pub(super) async fn sum_finding_totals(reader: &mut LedgerReader, filter: &Filter) -> Result<FindingTotals> {
    let mut totals = group_findings(sum_metric(reader, filter, &[Group::APP]).await?);
    let mut unread_writes = sum_writes(reader, filter).await?;
    unread_writes.retain(|_, counts| counts.first_uses.write_premium > Usd::ZERO && counts.is_rarely_read());
    if unread_writes.is_empty() {
        return Ok(totals);
    }
    // Calls that the filter excludes, or that follow the period, can have read the writes.
    let mut whole_app_filter = Filter { to: filter.to.map(|to| to + time::HOUR), ..filter.clone() };
    whole_app_filter.labels.retain(|label| label.key == LabelKey::App);
    let whole_apps = sum_writes(reader, &whole_app_filter).await?;
    for (app, WriteCounts { first_uses, .. }) in unread_writes {
        if whole_apps
            .get(&app)
            .is_some_and(|counts| counts.first_uses.calls >= NEVER_READ_MIN_CALLS && counts.is_rarely_read())
        {
            let counts = FindingCounts { calls: first_uses.calls, miss_cost: first_uses.write_premium };
            totals.entry(app).or_default().insert(WRITE_NEVER_READ, counts);
        }
    }
    Ok(totals)
}

pub(super) fn group_findings(sums_by_app: Vec<MetricSum<FindingCounts>>) -> FindingTotals {
    let mut totals = FindingTotals::new();
    for sum in sums_by_app {
        *totals.entry(sum.keys[0].as_text().into()).or_default().entry(sum.category).or_default() += sum.counts;
    }
    totals
}

async fn sum_writes(reader: &mut LedgerReader, filter: &Filter) -> Result<BTreeMap<String, WriteCounts>> {
    let mut apps = BTreeMap::<String, WriteCounts>::new();
    for sum in sum_metric::<CacheCounts>(reader, filter, &[Group::APP]).await? {
        let app = apps.entry(sum.keys[0].as_text().into()).or_default();
        if sum.category.cause == Some(MissCause::FirstUse) {
            app.first_uses += sum.counts;
        } else {
            app.other_calls += sum.counts;
        }
    }
    Ok(apps)
}

impl WriteCounts {
    fn is_rarely_read(&self) -> bool {
        let reused_tokens = i128::from(self.other_calls.read_tokens + self.other_calls.missed_tokens);
        reused_tokens * 100 < i128::from(self.first_uses.prompt_tokens) * NEVER_READ_MAX_REUSE_PERCENT
    }
}

/// A cursor over the calls of `kind`, or over all calls.
pub(super) fn open_kind_cursor(reader: &LedgerReader, filter: &Filter, kind: Option<CallKind>) -> CallCursor {
    // That finding is about an app's first uses together, so no call has its code.
    if kind == Some(CallKind::Code(WRITE_NEVER_READ.code)) {
        return reader.open_cursor(filter, Some(CallKind::Code(FindingCode::Cause(MissCause::FirstUse))));
    }
    reader.open_cursor(filter, kind)
}
