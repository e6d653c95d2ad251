//! One conversation, turn by turn.

use std::num::NonZero;

use itertools::Itertools;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    calls::{CallView, parse_cursor},
    compaction_events::{CompactionEvent, list_compaction_events},
    conversation_labels::{ConversationLabels, load_conversation_labels},
    error::InvalidParameter,
    filter::Filter,
    findings::{FindingList, list_findings_of_calls},
    params::Params,
    reader::{CallCursor, LedgerReader},
    report::{ItemTotal, Measures},
    serialization::{UtcTime, to_optional_label},
    spend::SpendSummary,
};
use crate::{
    domain::{Analysis, CacheOutcome, CallPosition, CallRecord, CompactionRequest, LabelKey, MissCause, time},
    store::{ConversationOrder, Result},
};

/// A longer conversation is returned in parts, which `cursor` selects.
const MAX_RECORDS_PER_PART: usize = 10_000;
const MAX_TURN_GROUPS: usize = 150;
const TURNS_PER_PAGE: usize = 100;

/// Selects a part of a conversation and a page of its turns.
#[derive(Clone, Copy, Debug)]
pub struct TurnQuery {
    pub cursor: Option<CallPosition>,
    /// From 1.
    pub page: usize,
}

#[derive(Debug)]
pub enum ConversationLookup {
    Found(Box<ConversationDetail>),
    /// The apps that have a conversation with the id. An empty name is that of the calls without an app.
    Ambiguous(Vec<String>),
    NotFound,
}

/// Unless `is_partial` is true, it covers the whole conversation.
#[derive(Debug, Serialize, ToSchema)]
pub struct ConversationDetail {
    pub id: String,
    pub app: Option<String>,
    #[serde(flatten)]
    pub labels: ConversationLabels,
    /// Whether it covers only one part of a conversation of more than 10,000 turns.
    pub is_partial: bool,
    /// The `cursor` parameter for the next part.
    pub next_cursor: Option<String>,
    pub total: SpendSummary,
    pub first_call_at: UtcTime,
    /// From the first call to the last.
    pub duration_ms: i64,
    pub most_expensive_turn: Turn,
    #[serde(flatten)]
    pub findings: FindingList,
    pub turns_per_group: usize,
    /// At most 150 groups of consecutive turns.
    pub turn_groups: Vec<TurnGroup>,
    pub compaction_events: Vec<CompactionEvent>,
    /// One page of 100 turns.
    pub turns: Vec<Turn>,
    /// The `page` parameter for the next page; null on the last.
    pub next_page: Option<usize>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Turn {
    /// From 1.
    pub number: usize,
    pub call: CallView,
    pub spend: SpendSummary,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TurnGroup {
    pub first_turn: usize,
    pub last_turn: usize,
    pub first_call_at: UtcTime,
    pub most_expensive_call_id: String,
    #[schema(value_type = Vec<ItemTotal>)]
    pub items: [ItemTotal; 6],
    pub max_context_tokens: Option<u64>,
    pub max_compaction_trigger: Option<u64>,
    /// The distinct causes of cache misses, other than `first_use` and `compaction`.
    pub miss_causes: Vec<&'static str>,
    pub has_compaction: bool,
}

impl TurnQuery {
    pub fn parse(params: &Params) -> std::result::Result<TurnQuery, InvalidParameter> {
        let page = params.parse_value::<NonZero<u32>>("page", "a number from 1")?;
        Ok(TurnQuery { cursor: parse_cursor(params.get("cursor"))?, page: page.map_or(1, |page| page.get() as usize) })
    }
}

/// `filter` only selects the app, when several apps use `id`. Its period and its other filters do not apply.
pub async fn get_conversation(
    reader: &mut LedgerReader,
    filter: &Filter,
    id: &str,
    query: TurnQuery,
) -> Result<ConversationLookup> {
    let id_filter = Filter::default().with_label(LabelKey::Conversation, id);
    let apps = list_candidate_apps(reader, &id_filter, filter).await?;
    let app = match &apps[..] {
        [] => return Ok(ConversationLookup::NotFound),
        [app] => app,
        _ => return Ok(ConversationLookup::Ambiguous(apps)),
    };
    let conversation_filter = id_filter.with_label(LabelKey::App, app);
    let mut cursor = CallCursor::new(reader, &conversation_filter).with_start_after(query.cursor);
    let mut records = cursor.fetch_records(reader, MAX_RECORDS_PER_PART + 1).await?;
    let has_next_part = records.len() > MAX_RECORDS_PER_PART;
    records.truncate(MAX_RECORDS_PER_PART);
    let calls: Vec<_> = records.iter().filter(|record| record.call.is_api_call()).collect();
    let (Some(first), Some(last)) = (calls.first(), calls.last()) else { return Ok(ConversationLookup::NotFound) };

    let total = sum_measures(&calls);
    let turns_per_group = calls.len().div_ceil(MAX_TURN_GROUPS);
    let groups = calls.chunks(turns_per_group).enumerate();
    let page_start = (query.page - 1).saturating_mul(TURNS_PER_PAGE).min(calls.len());
    let page_end = (page_start + TURNS_PER_PAGE).min(calls.len());
    Ok(ConversationLookup::Found(Box::new(ConversationDetail {
        id: id.into(),
        app: to_optional_label(app),
        labels: load_conversation_labels(reader, &[id.into()]).await?.remove(id).unwrap_or_default(),
        is_partial: has_next_part || query.cursor.is_some(),
        next_cursor: has_next_part.then(|| records[MAX_RECORDS_PER_PART - 1].position.to_string()),
        total: total.into(),
        first_call_at: UtcTime(first.call.at),
        duration_ms: (last.call.at - first.call.at) / time::MILLISECOND,
        most_expensive_turn: Turn::new(&calls, find_most_expensive_index(&calls)),
        findings: list_findings_of_calls(reader, &records, &total).await?,
        turns_per_group,
        turn_groups: groups.map(|(index, group)| TurnGroup::new(index * turns_per_group + 1, group)).collect(),
        compaction_events: list_compaction_events(&records, &[]),
        turns: (page_start..page_end).map(|index| Turn::new(&calls, index)).collect(),
        next_page: (page_end < calls.len()).then(|| query.page + 1),
    })))
}

/// Returns the apps with a call in `id_filter` that the app filter of `filter` matches, or all if it matches none.
async fn list_candidate_apps(reader: &mut LedgerReader, id_filter: &Filter, filter: &Filter) -> Result<Vec<String>> {
    let candidates = reader.list_all_conversation_candidates(id_filter, ConversationOrder::Cost).await?;
    let mut apps: Vec<_> = candidates.into_iter().map(|candidate| candidate.key.app).sorted().dedup().collect();
    if let Some(app_filter) = filter.labels.iter().find(|label| label.key == LabelKey::App)
        && apps.iter().any(|app| app_filter.matches_value(app))
    {
        apps.retain(|app| app_filter.matches_value(app));
    }
    Ok(apps)
}

fn sum_measures(calls: &[&CallRecord]) -> Measures {
    let all_models = Filter::default();
    let mut total = Measures::default();
    for record in calls {
        total += Measures::from_record(record, &all_models);
    }
    total
}

/// Of calls with equal cost, returns the first.
fn find_most_expensive_index(calls: &[&CallRecord]) -> usize {
    calls.iter().position_min_by_key(|record| -record.call.compute_cost()).unwrap_or_default()
}

impl Turn {
    fn new(calls: &[&CallRecord], index: usize) -> Turn {
        Turn {
            number: index + 1,
            call: CallView::from_record(calls[index]),
            spend: sum_measures(&calls[index..=index]).into(),
        }
    }
}

impl TurnGroup {
    /// `calls` must not be empty.
    fn new(first_turn: usize, calls: &[&CallRecord]) -> TurnGroup {
        let iter_analyses = || calls.iter().filter_map(|record| record.analysis.as_ref());
        TurnGroup {
            first_turn,
            last_turn: first_turn + calls.len() - 1,
            first_call_at: UtcTime(calls[0].call.at),
            most_expensive_call_id: calls[find_most_expensive_index(calls)].position.to_string(),
            items: sum_measures(calls).list_items(),
            max_context_tokens: calls.iter().filter_map(|record| get_context_tokens(record)).max(),
            max_compaction_trigger: calls.iter().filter_map(|record| get_compaction_trigger(record)).max(),
            miss_causes: iter_analyses().filter_map(get_unexpected_miss_cause).unique().map(Into::into).collect(),
            has_compaction: iter_analyses().any(shows_compaction),
        }
    }
}

/// An on-demand compaction has no answering iteration, so its context is the one that it summarized.
fn get_context_tokens(record: &CallRecord) -> Option<u64> {
    record.call.get_context_tokens().or_else(|| record.analysis.as_ref()?.compactions.first()?.tokens_before)
}

fn get_compaction_trigger(record: &CallRecord) -> Option<u64> {
    match record.call.prompt.as_ref()?.compaction? {
        CompactionRequest::Threshold { trigger } => Some(trigger),
        CompactionRequest::OnDemand => None,
    }
}

fn get_unexpected_miss_cause(analysis: &Analysis) -> Option<MissCause> {
    let cause = analysis.verdict.cause?;
    let is_expected =
        analysis.verdict.outcome == CacheOutcome::Off || matches!(cause, MissCause::FirstUse | MissCause::Compaction);
    (!is_expected).then_some(cause)
}

/// A client's compaction is not a turn, so it is attributed to the first turn after it.
fn shows_compaction(analysis: &Analysis) -> bool {
    let follows_client_compaction =
        analysis.paybacks.iter().any(|payback| payback.start.is_some() && !payback.kind.is_iteration());
    follows_client_compaction || !analysis.compactions.is_empty()
}
