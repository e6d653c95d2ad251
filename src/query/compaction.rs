//! The frequency, cost and saving of compactions.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range};

use serde::Serialize;
use strum::VariantArray;
use utoipa::ToSchema;

use super::{
    aggregate::{MetricSum, sum_metric},
    conversations::{ConversationQuery, ConversationSummary, rank_conversations},
    filter::Filter,
    findings::{FindingList, list_findings},
    group::{Group, GroupKey},
    reader::LedgerReader,
    replay::{AppCalls, SampleSize, list_app_calls, load_replay},
    replay_cache::{ReplayCache, compute_cache_key},
    report::{Measures, Report},
    serialization::{serialize_name, to_optional_label},
    spend::SpendSummary,
    timeline::Timeline,
    whatif::TriggerView,
};
use crate::{
    analysis::{CompactionPolicy, Policy},
    domain::{CompactionCounts, CompactionKind, Micros, SpendCounts, Usd, compute_ratio, time},
    store::{ConversationOrder, Result},
};

const MAX_LISTED_CONVERSATIONS: usize = 9;

static CONTEXT_FACTS: ReplayCache<ContextFacts> = ReplayCache::new();

/// It covers summaries by the API and by clients. Only `by_kind` has context edits too.
#[derive(Debug, Serialize, ToSchema)]
pub struct CompactionReport {
    #[serde(flatten)]
    pub stats: CompactionStats,
    /// Without compaction. Where the period is sampled, it counts only those in the sample.
    pub conversations_over_context_window: u64,
    pub compactions_per_day: f64,
    /// Of all calls that match the period and the filters.
    pub total: SpendSummary,
    /// Only those related to compaction.
    #[serde(flatten)]
    pub findings: FindingList,
    pub timeline: Timeline,
    pub by_kind: Vec<CompactionKindRow>,
    /// In descending order of `compaction_cost_usd`.
    pub by_app: Vec<CompactionGroupRow>,
    /// Only the API's compactions.
    pub by_model: Vec<CompactionGroupRow>,
    /// The conversations with the most compactions.
    pub conversations: Vec<ConversationSummary>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct CompactionStats {
    /// By the API. In `by_kind`, of the row's kind.
    pub compactions: i64,
    /// By clients, such as Claude Code. In `by_kind` it is 0.
    pub client_compactions: i64,
    pub compactions_per_100_turns: Option<f64>,
    /// Between consecutive compactions of a conversation.
    pub mean_interval_turns: Option<f64>,
    pub mean_interval_tokens: Option<f64>,
    /// The cost of the summaries that the log has, and of rebuilding the cache.
    pub compaction_cost_usd: Usd,
    /// `compaction_cost_usd` as a fraction of the cost of all calls.
    pub cost_share: Option<f64>,
    /// What the removed tokens would have cost on all later turns.
    pub gross_saving_usd: Usd,
    /// The simulated cost of the same turns with no compaction, less their real cost.
    /// It equals `gross_saving_usd` less `compaction_cost_usd`.
    pub net_saving_usd: Usd,
    /// The compactions whose saving reached their cost.
    pub break_even_count: i64,
    pub mean_break_even_turn: Option<f64>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CompactionKindRow {
    /// `threshold`, `on_demand`, `client` or `context_edit`.
    #[serde(serialize_with = "serialize_name")]
    #[schema(value_type = String)]
    pub kind: CompactionKind,
    #[serde(flatten)]
    pub stats: CompactionStats,
    pub compactions_by_bucket: Vec<i64>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CompactionGroupRow {
    /// Null for the calls without an app.
    pub name: Option<String>,
    /// Only for an app.
    pub current_trigger: Option<TriggerView>,
    #[serde(flatten)]
    pub stats: CompactionStats,
}

/// What only a replay of an app shows.
#[derive(Clone, Copy)]
struct ContextFacts {
    current_trigger: Option<TriggerView>,
    overflow_count: u64,
}

type CompactionSum = MetricSum<CompactionCounts>;

pub async fn get_compaction_report(reader: &mut LedgerReader, filter: &Filter) -> Result<CompactionReport> {
    let extent = reader.get_time_extent().await?;
    let timeline = Timeline::new(filter, extent.as_ref());
    let spend_sums = sum_metric::<SpendCounts>(reader, filter, &[Group::APP]).await?;
    let sums: Vec<CompactionSum> = sum_metric(reader, filter, &[timeline.to_group(), Group::APP]).await?;
    let mut findings = list_findings(reader, filter, 0).await?;
    findings.findings.retain(|finding| finding.category.code.is_compaction_related());

    let spend_by_app = Report::from_sums(&spend_sums, |sum| sum.keys.clone());
    let spend_by_model = Report::from_sums(&spend_sums, |sum| vec![GroupKey::Text(sum.rate.model.clone())]);
    let total = spend_by_app.total;
    let summary_sums: Vec<_> = sums.iter().filter(|sum| sum.category.is_summary()).cloned().collect();
    let api_sums: Vec<_> = sums.iter().filter(|sum| sum.category.is_iteration()).cloned().collect();
    let client_compactions = count_client_compactions(&sums);
    // The billed count equals the report's, and includes calls that are still queued for analysis.
    let counts =
        CompactionCounts { compactions: total.compactions + client_compactions, ..sum_counts(summary_sums.iter()) };

    let mut by_app = group_by_key(&summary_sums, &spend_by_app, |sum| sum.keys[1].clone());
    let mut conversations_over_context_window = 0;
    for calls in list_app_calls(reader, filter, SampleSize::default()).await? {
        if let Some(row) = by_app.iter_mut().find(|row| row.name == to_optional_label(&calls.app)) {
            let facts = load_context_facts(reader, &calls).await?;
            row.current_trigger = facts.current_trigger;
            conversations_over_context_window += facts.overflow_count;
        }
    }
    let conversation_query = ConversationQuery::new(ConversationOrder::Compactions, MAX_LISTED_CONVERSATIONS);
    Ok(CompactionReport {
        stats: CompactionStats::new(counts, client_compactions, &total),
        conversations_over_context_window,
        compactions_per_day: counts.compactions as f64
            / count_days(filter.get_time_range(), extent.unwrap_or_default()),
        total: total.into(),
        findings: FindingList::new(findings.findings, findings.pending_calls),
        by_kind: group_by_kind(&sums, &timeline, &total),
        timeline,
        by_app,
        by_model: group_by_key(&api_sums, &spend_by_model, |sum| GroupKey::Text(sum.rate.model.clone())),
        conversations: rank_conversations(reader, filter, &conversation_query, &spend_by_model).await?.conversations,
    })
}

pub(super) fn count_client_compactions(sums: &[CompactionSum]) -> i64 {
    sum_counts(sums.iter().filter(|sum| sum.category == CompactionKind::Client)).compactions
}

async fn load_context_facts(reader: &mut LedgerReader, calls: &AppCalls) -> Result<ContextFacts> {
    let key = compute_cache_key(reader, calls).await?;
    if let Some(facts) = CONTEXT_FACTS.get(key) {
        return Ok(facts);
    }
    let replay = load_replay(reader, calls).await?;
    let facts = ContextFacts {
        current_trigger: replay.compaction_model.current_trigger.map(Into::into),
        overflow_count: replay.simulate_policy(&Policy::from_compaction(CompactionPolicy::Never)).overflow_count,
    };
    CONTEXT_FACTS.insert(key, facts);
    Ok(facts)
}

/// The length of the intersection of `period` and `extent`, rounded up to at least one whole day.
fn count_days(period: Range<Micros>, extent: Range<Micros>) -> f64 {
    let duration = period.end.min(extent.end) - period.start.max(extent.start);
    (duration as f64 / time::DAY as f64).ceil().max(1.0)
}

fn sum_counts<'a>(sums: impl Iterator<Item = &'a CompactionSum>) -> CompactionCounts {
    let mut counts = CompactionCounts::default();
    for sum in sums {
        counts += sum.counts;
    }
    counts
}

fn group_by_kind(sums: &[CompactionSum], timeline: &Timeline, total: &Measures) -> Vec<CompactionKindRow> {
    let rows = CompactionKind::VARIANTS.iter().map(|&kind| {
        let matching = sums.iter().filter(|sum| sum.category == kind);
        CompactionKindRow {
            kind,
            stats: CompactionStats::new(sum_counts(matching.clone()), 0, total),
            compactions_by_bucket: timeline.sum_by_bucket(matching, |sum| sum.counts.compactions),
        }
    });
    rows.filter(|row| row.stats.compactions > 0 || row.stats.net_saving_usd != Usd::ZERO).collect()
}

/// Groups by `get_key`. `spend` must be grouped by the same key.
fn group_by_key(
    sums: &[CompactionSum],
    spend: &Report,
    get_key: impl Fn(&CompactionSum) -> GroupKey,
) -> Vec<CompactionGroupRow> {
    let mut sums_by_key = BTreeMap::<GroupKey, Vec<CompactionSum>>::new();
    for sum in sums {
        sums_by_key.entry(get_key(sum)).or_default().push(sum.clone());
    }
    let mut rows = Vec::new();
    for (key, sums) in sums_by_key {
        let measures = spend.rows.get(std::slice::from_ref(&key)).copied().unwrap_or_default();
        let stats = CompactionStats::new(sum_counts(sums.iter()), count_client_compactions(&sums), &measures);
        rows.push(CompactionGroupRow { name: to_optional_label(key.as_text()), current_trigger: None, stats });
    }
    rows.sort_by_key(|row| Reverse(row.stats.compaction_cost_usd));
    rows
}

impl CompactionStats {
    /// `spend` is of all calls in the same group, whether or not they compacted. `counts` include the clients'.
    fn new(counts: CompactionCounts, client_compactions: i64, spend: &Measures) -> CompactionStats {
        let cost = counts.summary_cost + counts.cache_rebuild_cost;
        CompactionStats {
            compactions: counts.compactions - client_compactions,
            client_compactions,
            compactions_per_100_turns: compute_ratio(counts.compactions * 100, spend.calls),
            mean_interval_turns: compute_ratio(counts.interval_turns, counts.interval_count),
            mean_interval_tokens: compute_ratio(counts.interval_tokens, counts.interval_count),
            compaction_cost_usd: cost,
            cost_share: compute_ratio(cost.0, spend.cost_usd.0),
            gross_saving_usd: counts.saved,
            net_saving_usd: counts.saved - cost,
            break_even_count: counts.break_even_count,
            mean_break_even_turn: compute_ratio(counts.turns_to_break_even, counts.break_even_count),
        }
    }
}
