//! Findings: the calls of one app that share a cause and a fix, in order of what the fix saves.

use std::cmp::Reverse;

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    advice::get_advice,
    aggregate::Aggregator,
    filter::Filter,
    finding_assessment::{Assessment, assess_findings, assess_replay},
    finding_totals::{AppFindingTotals, group_findings, sum_finding_totals},
    fix_text::{FixContext, describe_fix, explain_withheld},
    group::Group,
    quote::{Quote, quote_change},
    reader::LedgerReader,
    replay::{SampleSize, list_app_calls},
    report::{Measures, get_total},
    serialization::{UtcTime, to_optional_label},
};
use crate::{
    analysis::{Replay, TurnList},
    domain::{
        CallPosition, CallRecord, FindingCategory, FindingCode, MissCause, RequestPath, Ttl, Usd, Verdict,
        compute_ratio, time,
    },
    store::Result,
};

/// How many findings of one conversation get an example.
const CONVERSATION_EXAMPLE_COUNT: usize = 8;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Finding {
    pub code: &'static str,
    pub title: &'static str,
    pub app: Option<String>,
    pub calls: i64,
    /// What the misses or the waste cost.
    pub miss_cost_usd: Usd,
    /// What the best fix saves, net of its own cost. 0 if no fix saves anything, or if `reason` is set.
    pub avoidable_usd: Usd,
    /// With a sample, the true saving is within this amount of `avoidable_usd` at 95% confidence. Otherwise 0.
    pub error_usd: Usd,
    /// What to log, where the log holds too little to price the fix.
    pub reason: Option<&'static str>,
    /// The location in the request.
    pub path: Option<String>,
    pub fix: String,
    /// For `expired`: what the one-hour TTL alone would save the app. Negative if it would cost more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub net_saving_usd: Option<Usd>,
    pub first_seen: Option<UtcTime>,
    pub last_seen: Option<UtcTime>,
    pub status: FindingStatus,
    /// The first later call that would have shown the finding, and did not.
    pub resolved_at: Option<UtcTime>,
    /// An estimate of what the calls since then would have cost more.
    pub saving_since_usd: Option<Usd>,
    /// Its latest call. Only the first findings have one.
    pub example: Option<Example>,
    #[serde(skip)]
    pub category: FindingCategory,
    #[serde(skip)]
    last_call: Option<CallPosition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FindingStatus {
    Active,
    /// Enough later calls that would have shown it do not.
    Resolved,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Example {
    pub call: String,
    /// What changed, or how long the cache entry had been unused.
    pub evidence: Option<String>,
    /// Only where text is kept.
    pub quote: Option<Quote>,
}

/// The findings that are part of another result.
#[derive(Debug, Serialize, ToSchema)]
pub struct FindingList {
    /// In descending order of `avoidable_usd`, then of `miss_cost_usd`.
    pub findings: Vec<Finding>,
    /// These two are sums over `findings`.
    pub avoidable_usd: Usd,
    pub miss_cost_usd: Usd,
    /// The calls that wait for analysis, and so are in no finding yet.
    pub pending_calls: i64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct FindingsReport {
    #[serde(flatten)]
    pub list: FindingList,
    /// Of all calls that match the period and the filters.
    pub total: Measures,
}

impl FindingsReport {
    pub fn compute_avoidable_share(&self) -> Option<f64> {
        compute_ratio(self.list.avoidable_usd.0, self.total.cost_usd.0)
    }
}

impl FindingList {
    pub(super) fn new(findings: Vec<Finding>, pending_calls: i64) -> FindingList {
        FindingList {
            avoidable_usd: findings.iter().map(|finding| finding.avoidable_usd).sum(),
            miss_cost_usd: findings.iter().map(|finding| finding.miss_cost_usd).sum(),
            findings,
            pending_calls,
        }
    }
}

/// The first `example_count` findings get an example.
pub async fn get_findings_report(
    reader: &mut LedgerReader,
    filter: &Filter,
    example_count: usize,
) -> Result<FindingsReport> {
    Ok(FindingsReport {
        list: list_findings(reader, filter, example_count).await?,
        total: get_total(reader, filter).await?,
    })
}

/// The first `example_count` findings get an example.
pub async fn list_findings(reader: &mut LedgerReader, filter: &Filter, example_count: usize) -> Result<FindingList> {
    let totals_by_app = sum_finding_totals(reader, filter).await?;
    let mut findings = Vec::new();
    if !totals_by_app.is_empty() {
        for calls in list_app_calls(reader, filter, SampleSize::default()).await? {
            let Some(totals) = totals_by_app.get(&calls.app) else { continue };
            let assessments = assess_findings(reader, &calls, totals).await?;
            findings.extend(build_findings(&calls.app, &calls.total, totals, &assessments));
        }
    }
    rank_findings(reader, findings, example_count).await
}

/// The findings of `records`, which are all calls of one app in a part of a conversation, in time order.
pub async fn list_findings_of_calls(
    reader: &mut LedgerReader,
    records: &[CallRecord],
    total: &Measures,
) -> Result<FindingList> {
    let filter = Filter::default();
    let groups = [Group::APP];
    let mut aggregator = Aggregator::new(&filter, &groups);
    aggregator.add_records(records);
    let mut findings = Vec::new();
    for (app, totals) in group_findings(aggregator.finish()) {
        let mut turns = TurnList::default();
        for record in records {
            turns.add_call(record.clone(), record.call.compute_cost(), 0);
        }
        let assessments = assess_replay(&Replay::new(turns, total.cost_usd, None), &totals);
        findings.extend(build_findings(&app, total, &totals, &assessments));
    }
    rank_findings(reader, findings, CONVERSATION_EXAMPLE_COUNT).await
}

fn build_findings(app: &str, spend: &Measures, totals: &AppFindingTotals, assessments: &[Assessment]) -> Vec<Finding> {
    let sets_one_hour = |Assessment { fix, .. }: &Assessment| {
        fix.saving.amount > Usd::ZERO
            && fix.policy.as_ref().is_some_and(|policy| policy.cache.ttl == Some(Ttl::OneHour))
    };
    let has_other_one_hour_fix = assessments.iter().any(sets_one_hour);
    let is_claude_code = spend.transcript_calls > spend.calls - spend.transcript_calls;
    let mut findings = Vec::new();
    for ((&category, counts), assessment) in totals.iter().zip(assessments) {
        let Assessment { fix, first_call, last_call, resolution } = assessment;
        let is_ttl_priced = category.code == FindingCode::Cause(MissCause::Expired) && fix.withheld_reason.is_none();
        findings.push(Finding {
            code: category.code.as_str(),
            title: get_advice(category.code).title,
            app: to_optional_label(app),
            calls: counts.calls,
            miss_cost_usd: counts.miss_cost,
            avoidable_usd: fix.saving.amount,
            error_usd: fix.saving.error,
            reason: fix.withheld_reason.map(explain_withheld),
            path: category.path.as_ref().map(RequestPath::to_string),
            fix: describe_fix(&FixContext { category, fix, is_claude_code, has_other_one_hour_fix }),
            net_saving_usd: is_ttl_priced.then_some(fix.standalone_saving),
            first_seen: first_call.map(|position| UtcTime(position.at)),
            last_seen: last_call.map(|position| UtcTime(position.at)),
            status: if resolution.is_some() { FindingStatus::Resolved } else { FindingStatus::Active },
            resolved_at: resolution.map(|resolution| UtcTime(resolution.at)),
            saving_since_usd: resolution.map(|resolution| resolution.saving_since),
            example: None,
            category,
            last_call: *last_call,
        });
    }
    findings
}

async fn rank_findings(
    reader: &mut LedgerReader,
    mut findings: Vec<Finding>,
    example_count: usize,
) -> Result<FindingList> {
    findings.sort_by_key(|finding| Reverse((finding.avoidable_usd, finding.miss_cost_usd, finding.calls)));
    for finding in findings.iter_mut().take(example_count) {
        finding.add_example(reader).await?;
    }
    Ok(FindingList::new(findings, reader.count_pending_calls().await?))
}

impl Finding {
    async fn add_example(&mut self, reader: &mut LedgerReader) -> Result<()> {
        let Some(record) = reader.find_calls_by_position(self.last_call.as_slice()).await?.pop() else { return Ok(()) };
        // The verdict is evidence only for the finding of its own cause.
        let verdict = match record.analysis {
            Some(analysis) if analysis.verdict.to_finding_category() == Some(self.category) => analysis.verdict,
            _ => Verdict::default(),
        };
        if self.calls == 1
            && let Some(path) = verdict.path
        {
            self.path = Some(path.to_string());
        }
        let mut example = Example { call: record.position.to_string(), evidence: None, quote: None };
        if let Some(change) = &verdict.change {
            example.evidence = Some(change.to_string());
            example.quote = quote_change(reader, change).await?;
        } else if let Some(idle_time) = verdict.idle_time {
            example.evidence = Some(format!("the entry had been unused for {} minutes", idle_time / time::MINUTE));
        }
        self.example = Some(example);
        Ok(())
    }
}
