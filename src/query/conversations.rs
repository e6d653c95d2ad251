//! Ranks conversations exactly, by the totals of their calls that match a filter.
//!
//! A conversation's lifetime total is an upper bound for its total under any filter. Candidates are
//! read in descending order of that bound, until no later one can enter the ranking.

use std::{cmp::Reverse, num::NonZero, ops::Range};

use foldhash::HashMap;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    aggregate::CALLS_PER_PAGE,
    conversation_labels::{ConversationLabels, load_conversation_labels},
    error::InvalidParameter,
    filter::Filter,
    group::Group,
    params::Params,
    reader::LedgerReader,
    report::{Measures, Report, get_report, get_total},
};
use crate::{
    domain::{ConversationCounts, Counters, LabelKey, Metric, Micros, Usd, compute_ratio, time},
    store::{ConversationCandidate, ConversationIndex, ConversationKey, ConversationOrder, IndexQuery, Result},
};

const DEFAULT_PAGE_SIZE: usize = 50;
const MAX_PAGE_SIZE: usize = 1000;
/// A page is found by ranking all the pages before it.
const MAX_RANKED_CONVERSATIONS: usize = 50_000;
const MAX_CANDIDATES_PER_BATCH: usize = 2048;
/// A filter that matches at most this many calls takes its candidates from those calls, not from an index.
const SELECTIVE_CALL_COUNT: i64 = 3000;
/// So does one that matches at most one in this many of all calls.
const SELECTIVE_CALL_RATIO: i64 = 200;

#[derive(Clone, Debug)]
pub struct ConversationQuery {
    /// A substring of the id, the app, the slug, the project, a branch or the title.
    pub search: Option<String>,
    pub order: ConversationOrder,
    /// From 1.
    pub page: usize,
    pub page_size: usize,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ConversationList {
    pub conversations: Vec<ConversationSummary>,
    /// The `page` parameter for the next page; null on the last.
    pub next_page: Option<usize>,
    /// Of all calls that match the period and the filters.
    pub total: Measures,
}

/// The figures cover only the calls that match the period and the filters.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ConversationSummary {
    /// Unique within `app`.
    pub id: String,
    pub app: Option<String>,
    #[serde(flatten)]
    pub labels: ConversationLabels,
    pub calls: i64,
    pub cost_usd: Usd,
    pub avoidable_usd: Usd,
    /// By the API or by the client.
    pub compactions: i64,
    pub prompt_tokens: i64,
    pub cache_read_tokens: i64,
    /// `cache_read_tokens` as a fraction of `prompt_tokens`.
    pub cache_read_share: Option<f64>,
    /// Calls that are unpriced or incomplete. With any, `cost_usd` is a lower bound.
    pub uncertain_calls: i64,
    /// In RFC 3339.
    pub last_call_at: String,
    #[serde(skip)]
    pub last_call_time: Micros,
}

impl ConversationQuery {
    pub const PARAMS: [&str; 4] = ["q", "sort", "page", "limit"];

    /// The first `count` conversations.
    pub fn new(order: ConversationOrder, count: usize) -> ConversationQuery {
        ConversationQuery { search: None, order, page: 1, page_size: count }
    }

    pub fn parse(params: &Params) -> std::result::Result<ConversationQuery, InvalidParameter> {
        let parse_count = |name| params.parse_value::<NonZero<usize>>(name, "a number from 1");
        let page = parse_count("page")?.map_or(1, usize::from);
        let page_size = parse_count("limit")?.map_or(DEFAULT_PAGE_SIZE, usize::from).min(MAX_PAGE_SIZE);
        let last_page = MAX_RANKED_CONVERSATIONS / page_size;
        if page > last_page {
            let advice = "narrow it, or download a report by conversation";
            return Err(InvalidParameter(format!("the list ends at page {last_page}; {advice}")));
        }
        Ok(ConversationQuery {
            search: params.get("q").map(|text| text.trim().to_owned()),
            order: params.parse_value("sort", "cost, recent, calls, avoidable or compactions")?.unwrap_or_default(),
            page,
            page_size,
        })
    }
}

pub async fn list_conversations(
    reader: &mut LedgerReader,
    filter: &Filter,
    query: &ConversationQuery,
) -> Result<ConversationList> {
    let by_model = get_report(reader, filter, &[Group::Model]).await?;
    rank_conversations(reader, filter, query, &by_model).await
}

/// As [`list_conversations`], for a caller that already has the report of `filter` by model.
pub(super) async fn rank_conversations(
    reader: &mut LedgerReader,
    filter: &Filter,
    query: &ConversationQuery,
    by_model: &Report,
) -> Result<ConversationList> {
    let end_index = query.page * query.page_size;
    let mut ranking = Ranking { filter, query, size: end_index + 1, best: Vec::new() };
    let call_count = by_model.total.calls;
    let is_selective = filter.has_label(&LabelKey::Conversation)
        || call_count <= SELECTIVE_CALL_COUNT
        || call_count <= get_total(reader, &Filter::default()).await?.calls / SELECTIVE_CALL_RATIO;
    if is_selective {
        ranking.add_all_matching(reader, filter).await?;
    } else {
        // A whole id is found through an index. A substring needs a scan.
        if let Some(search) = &query.search {
            ranking.add_all_matching(reader, &filter.with_label(LabelKey::Conversation, search)).await?;
        }
        if ranking.best.is_empty() {
            let models = by_model.sort_by_cost_desc().into_iter().map(|(keys, _)| keys[0].as_text().to_owned());
            for index in list_indexes(query.order, models.collect()) {
                ranking.add_from_index(reader, &index).await?;
            }
        }
    }
    let has_next_page = ranking.best.len() > end_index && end_index + query.page_size <= MAX_RANKED_CONVERSATIONS;
    let page = ranking.best.into_iter().take(end_index).skip(end_index - query.page_size);
    let mut conversations: Vec<_> = page.map(|ranked| ranked.summary).collect();
    let ids: Vec<_> = conversations.iter().map(|conversation| conversation.id.clone()).collect();
    let labels_by_id = load_conversation_labels(reader, &ids).await?;
    for conversation in &mut conversations {
        conversation.labels = labels_by_id.get(&conversation.id).cloned().unwrap_or_default();
    }
    Ok(ConversationList { conversations, next_page: has_next_page.then_some(query.page + 1), total: by_model.total })
}

/// The index ranges that together have every conversation on `models` once.
fn list_indexes(order: ConversationOrder, models: Vec<String>) -> Vec<ConversationIndex> {
    match order {
        ConversationOrder::Cost => models.into_iter().map(Some).chain([None]).map(ConversationIndex::Cost).collect(),
        ConversationOrder::Recent => vec![ConversationIndex::EndingInPeriod, ConversationIndex::EndingAfterPeriod],
        ConversationOrder::Calls => vec![ConversationIndex::Calls],
        ConversationOrder::Avoidable => vec![ConversationIndex::Avoidable],
        ConversationOrder::Compactions => vec![ConversationIndex::Compactions],
    }
}

/// The greater one ranks first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    /// Attodollars, a count or a time.
    value: i128,
    tiebreaker: i64,
}

struct OrderedCandidate {
    candidate: ConversationCandidate,
    tiebreaker: i64,
}

struct RankedConversation {
    score: Score,
    summary: ConversationSummary,
}

struct Ranking<'a> {
    filter: &'a Filter,
    query: &'a ConversationQuery,
    /// How many conversations to keep.
    size: usize,
    /// In descending order.
    best: Vec<RankedConversation>,
}

impl Ranking<'_> {
    /// The score that a candidate must exceed, once the ranking is full.
    fn get_cutoff(&self) -> Option<Score> {
        self.best.get(self.size - 1).map(|last| last.score)
    }

    /// The number of score units in one unit of a candidate's bound.
    fn get_bound_unit(&self) -> i128 {
        match self.query.order {
            ConversationOrder::Cost | ConversationOrder::Avoidable => Usd::NANODOLLAR.0,
            _ => 1,
        }
    }

    /// Ranks the conversations of all calls that match `source`. Ties are in the order of their ids.
    async fn add_all_matching(&mut self, reader: &mut LedgerReader, source: &Filter) -> Result<()> {
        let mut candidates = reader.list_all_conversation_candidates(source, self.query.order).await?;
        if let Some(search) = self.query.search.as_deref().map(str::to_lowercase) {
            let labeled_names = reader.search_conversation_labels(&search).await?;
            candidates.retain(|candidate| {
                labeled_names.contains(&candidate.key.name)
                    || format!("{} {}", candidate.key.name, candidate.key.app).to_lowercase().contains(&search)
            });
        }
        candidates.sort_unstable_by(|first, second| second.key.cmp(&first.key));
        let mut candidates: Vec<_> =
            (0..).zip(candidates).map(|(tiebreaker, candidate)| OrderedCandidate { candidate, tiebreaker }).collect();
        candidates.sort_by_key(|ordered| Reverse((ordered.candidate.upper_bound as i128, ordered.tiebreaker)));
        for batch in candidates.chunks(self.size.clamp(DEFAULT_PAGE_SIZE, MAX_CANDIDATES_PER_BATCH)) {
            if !self.add_batch(reader, batch).await? {
                break;
            }
        }
        Ok(())
    }

    /// Ties are in reverse order of insertion, as in the index.
    async fn add_from_index(&mut self, reader: &mut LedgerReader, index: &ConversationIndex) -> Result<()> {
        let mut limit = self.size.min(MAX_CANDIDATES_PER_BATCH);
        let mut last_candidate = None;
        loop {
            let min_upper_bound = self.get_cutoff().map_or(0, |cutoff| cutoff.value / self.get_bound_unit()) as f64;
            let search = self.query.search.as_deref();
            let page = IndexQuery { index, search, after: last_candidate.as_ref(), min_upper_bound, limit };
            let candidates = reader.fetch_conversation_candidates(self.filter, page).await?;
            let mut batch: Vec<_> = candidates
                .into_iter()
                .map(|candidate| OrderedCandidate { tiebreaker: candidate.id, candidate })
                .collect();
            if !self.add_batch(reader, &batch).await? || batch.len() < limit {
                return Ok(());
            }
            last_candidate = batch.pop().map(|ordered| ordered.candidate);
            limit = (limit * 2).min(MAX_CANDIDATES_PER_BATCH);
        }
    }

    /// Takes candidates in descending order of their bound.
    /// Returns false when no later candidate can enter the ranking.
    async fn add_batch(&mut self, reader: &mut LedgerReader, batch: &[OrderedCandidate]) -> Result<bool> {
        let cutoff = self.get_cutoff();
        let bound_unit = self.get_bound_unit();
        let viable_count = batch.partition_point(|OrderedCandidate { candidate, tiebreaker }| {
            let bound = Score { value: candidate.upper_bound as i128 * bound_unit, tiebreaker: *tiebreaker };
            cutoff.is_none_or(|cutoff| bound > cutoff)
        });
        let viable: Vec<_> = batch[..viable_count].iter().map(|ordered| &ordered.candidate).collect();
        let totals = sum_conversations(reader, self.filter, &viable).await?;
        let last_call_times =
            reader.find_last_call_times(self.filter, &totals.keys().copied().collect::<Vec<_>>()).await?;
        for OrderedCandidate { candidate, tiebreaker } in &batch[..viable_count] {
            let (Some(counts), Some(last_call_time)) = (totals.get(&candidate.id), last_call_times.get(&candidate.id))
            else {
                continue;
            };
            let value = match self.query.order {
                ConversationOrder::Cost => counts.cost.0,
                ConversationOrder::Recent => (*last_call_time).into(),
                ConversationOrder::Calls => counts.calls.into(),
                ConversationOrder::Avoidable => counts.avoidable.0,
                ConversationOrder::Compactions => counts.compactions.into(),
            };
            if value > 0 || self.query.order == ConversationOrder::Cost {
                let summary = summarize_conversation(&candidate.key, counts, *last_call_time, self.filter);
                self.best.push(RankedConversation { score: Score { value, tiebreaker: *tiebreaker }, summary });
            }
        }
        self.best.sort_by_key(|ranked| Reverse(ranked.score));
        self.best.truncate(self.size);
        Ok(viable_count == batch.len())
    }
}

/// The totals of those `candidates` that have a matching call or matching tokens, by id.
async fn sum_conversations(
    reader: &mut LedgerReader,
    filter: &Filter,
    candidates: &[&ConversationCandidate],
) -> Result<HashMap<i64, ConversationCounts>> {
    let mut totals = HashMap::<i64, ConversationCounts>::default();
    if candidates.is_empty() {
        return Ok(totals);
    }
    let ids: Vec<_> = candidates.iter().map(|candidate| candidate.id).collect();
    let ids_by_key: HashMap<_, _> = candidates.iter().map(|candidate| (&candidate.key, candidate.id)).collect();
    let (days, corrections) = split_into_days(filter.get_time_range());
    totals.extend(reader.sum_conversation_rollups(filter, &ids, &days).await?);
    for (range, sign) in corrections {
        let mut cursor = reader.open_conversation_cursor(&filter.with_time_range(range), &ids);
        while let records @ [_, ..] = &cursor.fetch_records(reader, CALLS_PER_PAGE).await?[..] {
            for record in records {
                let Some(id) = ConversationKey::from_record(record).and_then(|key| ids_by_key.get(&key).copied())
                else {
                    continue;
                };
                ConversationCounts::visit_contributions(record, &mut |rate, (), counts| {
                    if filter.matches_rate(rate) {
                        *totals.entry(id).or_default() += counts.multiply_by(sign);
                    }
                });
            }
        }
    }
    totals.retain(|_, counts| counts.calls > 0 || counts.prompt_tokens > 0 || counts.cost > Usd::ZERO);
    Ok(totals)
}

/// Rounds `range` to the nearest UTC days. Also returns the ranges to add (1) to them or subtract (-1) from them.
fn split_into_days(range: Range<Micros>) -> (Range<Micros>, Vec<(Range<Micros>, i64)>) {
    let round_to_day = |at: Micros| time::round_down(at + time::DAY / 2, time::DAY);
    let days = round_to_day(range.start)..round_to_day(range.end);
    if days.is_empty() {
        return (days, vec![(range, 1)]);
    }
    let mut corrections = vec![
        (range.start..days.start, 1),
        (days.start..range.start, -1),
        (days.end..range.end, 1),
        (range.end..days.end, -1),
    ];
    corrections.retain(|(correction, _)| !correction.is_empty());
    (days, corrections)
}

fn summarize_conversation(
    key: &ConversationKey,
    counts: &ConversationCounts,
    last_call_time: Micros,
    filter: &Filter,
) -> ConversationSummary {
    ConversationSummary {
        id: key.name.clone(),
        app: (!key.app.is_empty()).then(|| key.app.clone()),
        labels: ConversationLabels::default(),
        calls: counts.calls,
        cost_usd: counts.cost,
        avoidable_usd: counts.avoidable,
        compactions: counts.compactions,
        prompt_tokens: counts.prompt_tokens,
        cache_read_tokens: counts.read_tokens,
        cache_read_share: compute_ratio(counts.read_tokens, counts.prompt_tokens),
        uncertain_calls: counts.uncertain_calls,
        last_call_at: filter.format_time(last_call_time),
        last_call_time,
    }
}
