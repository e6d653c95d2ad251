//! What a replay shows about an app's findings: each one's best fix, when it was seen, and whether it is resolved.

use super::{
    finding_totals::{AppFindingTotals, WRITE_NEVER_READ, open_kind_cursor},
    reader::LedgerReader,
    replay::{AppCalls, load_replay},
    replay_cache::{ReplayCache, compute_cache_key},
};
use crate::{
    analysis::{FixRequest, PricedFix, Replay, Resolution, find_resolution, price_fixes},
    domain::{CallPosition, FindingCategory},
    store::{CallKind, Result},
};

/// How many of the first or last calls with a finding's code are searched for one with its path.
const OCCURRENCE_SEARCH_LIMIT: usize = 32;

static ASSESSMENTS: ReplayCache<Vec<Assessment>> = ReplayCache::new();

#[derive(Clone)]
pub(super) struct Assessment {
    pub fix: PricedFix,
    /// These two are `None` if neither a sample nor the search has found a call.
    pub first_call: Option<CallPosition>,
    pub last_call: Option<CallPosition>,
    pub resolution: Option<Resolution>,
}

/// The results are in the order of `totals`.
pub(super) async fn assess_findings(
    reader: &mut LedgerReader,
    calls: &AppCalls,
    totals: &AppFindingTotals,
) -> Result<Vec<Assessment>> {
    let key = compute_cache_key(reader, calls).await?.chain_bytes(format!("{:?}", totals.keys()));
    if let Some(assessments) = ASSESSMENTS.get(key) {
        return Ok(assessments);
    }
    let replay = load_replay(reader, calls).await?;
    let mut assessments = price_findings(&replay, totals);
    if replay.is_sampled {
        for (assessment, category) in assessments.iter_mut().zip(totals.keys()) {
            assessment.first_call = find_occurrence(reader, calls, *category, false).await?.or(assessment.first_call);
            assessment.last_call = find_occurrence(reader, calls, *category, true).await?.or(assessment.last_call);
        }
    }
    add_resolutions(&replay, totals, &mut assessments);
    ASSESSMENTS.insert(key, assessments.clone());
    Ok(assessments)
}

/// As [`assess_findings`], for a replay of all calls.
pub(super) fn assess_replay(replay: &Replay, totals: &AppFindingTotals) -> Vec<Assessment> {
    let mut assessments = price_findings(replay, totals);
    add_resolutions(replay, totals, &mut assessments);
    assessments
}

fn price_findings(replay: &Replay, totals: &AppFindingTotals) -> Vec<Assessment> {
    let requests: Vec<_> = totals
        .iter()
        .map(|(category, counts)| FixRequest { category: *category, miss_cost: counts.miss_cost })
        .collect();
    let build_assessment = |(fix, category): (PricedFix, &FindingCategory)| {
        let mut positions = replay.turns.iter().filter(|turn| turn.has_finding(*category)).map(|turn| turn.position);
        let first_call = positions.next();
        Assessment { fix, first_call, last_call: positions.next_back().or(first_call), resolution: None }
    };
    price_fixes(replay, &requests).into_iter().zip(totals.keys()).map(build_assessment).collect()
}

fn add_resolutions(replay: &Replay, totals: &AppFindingTotals, assessments: &mut [Assessment]) {
    for (assessment, category) in assessments.iter_mut().zip(totals.keys()) {
        if let Some((first, last)) = assessment.first_call.zip(assessment.last_call) {
            assessment.resolution = find_resolution(replay, *category, first.at, last.at, assessment.fix.saving.amount);
        }
    }
}

async fn find_occurrence(
    reader: &mut LedgerReader,
    calls: &AppCalls,
    category: FindingCategory,
    is_last: bool,
) -> Result<Option<CallPosition>> {
    let mut cursor =
        open_kind_cursor(reader, &calls.filter, Some(CallKind::Code(category.code))).with_newest_first(is_last);
    let records = cursor.fetch_records(reader, OCCURRENCE_SEARCH_LIMIT).await?;
    let found = records.iter().find(|record| {
        category == WRITE_NEVER_READ || record.get_findings().iter().any(|finding| finding.category == category)
    });
    Ok(found.map(|record| record.position))
}
