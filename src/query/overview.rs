//! The overview: a period's spend in total, over time and by app, model, team and conversation.

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    aggregate::{MetricSum, sum_metric},
    budgets::{Budget, BudgetStatus, list_budget_statuses},
    compaction::count_client_compactions,
    conversations::{ConversationQuery, ConversationSummary, rank_conversations},
    filter::Filter,
    findings::{FindingList, list_findings},
    group::{Group, GroupKey},
    reader::LedgerReader,
    report::{ItemTotal, Report, get_report},
    serialization::to_optional_label,
    spend::{PeriodComparison, SpendSummary, compare_with_previous_period},
    timeline::Timeline,
};
use crate::{
    domain::{LabelKey, Micros, SpendCounts},
    store::{ConversationOrder, Result},
};

/// The number of findings that get an example call.
pub const OVERVIEW_EXAMPLE_COUNT: usize = 2;
const MAX_BREAKDOWN_ROWS: usize = 9;
const TEAM_TAG: &str = "team";
/// How many tag names are searched for `TEAM_TAG`.
const MAX_SEARCHED_TAGS: usize = 64;

#[derive(Debug, Serialize, ToSchema)]
pub struct Overview {
    pub total: SpendSummary,
    /// Null for an open-ended period, and when the preceding period is before the first call.
    pub comparison: Option<PeriodComparison>,
    /// Beside the API's, which `total` counts.
    pub client_compactions: i64,
    #[serde(flatten)]
    pub findings: FindingList,
    pub timeline: Timeline,
    /// The quantity and cost of each token class and of web searches.
    #[schema(value_type = Vec<Vec<ItemTotal>>)]
    pub items_by_bucket: Vec<[ItemTotal; 6]>,
    pub by_app: Breakdown,
    pub by_model: Breakdown,
    /// By the tag `team`. Null if no call has that tag.
    pub by_team: Option<Breakdown>,
    /// The most expensive conversations.
    pub conversations: Vec<ConversationSummary>,
    /// For the current month, regardless of the period and the filters.
    pub budgets: Vec<BudgetStatus>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Breakdown {
    /// The name of the filter parameter that selects a row.
    pub group: String,
    /// The most expensive rows, in descending order.
    pub rows: Vec<BreakdownRow>,
    /// Including those that `rows` omits.
    pub row_count: usize,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct BreakdownRow {
    /// Null for the calls without the label.
    pub name: Option<String>,
    #[serde(flatten)]
    pub spend: SpendSummary,
}

pub async fn get_overview(
    reader: &mut LedgerReader,
    filter: &Filter,
    budgets: &[Budget],
    now: Micros,
) -> Result<Overview> {
    let extent = reader.get_time_extent().await?;
    let timeline = Timeline::new(filter, extent.as_ref());
    let sums = sum_metric::<SpendCounts>(reader, filter, &[timeline.to_group(), Group::APP]).await?;
    let by_app = Report::from_sums(&sums, |sum| vec![sum.keys[1].clone()]);
    let by_model = Report::from_sums(&sums, |sum| vec![GroupKey::Text(sum.rate.model.clone())]);
    let measures_by_bucket = timeline.sum_by_bucket(&sums, MetricSum::to_measures);
    let first_call_at = extent.map(|extent| extent.start);
    let conversation_query = ConversationQuery::new(ConversationOrder::Cost, MAX_BREAKDOWN_ROWS);
    Ok(Overview {
        total: by_app.total.into(),
        comparison: compare_with_previous_period(reader, filter, &by_app.total, first_call_at).await?,
        client_compactions: count_client_compactions(&sum_metric(reader, filter, &[]).await?),
        findings: list_findings(reader, filter, OVERVIEW_EXAMPLE_COUNT).await?,
        timeline,
        items_by_bucket: measures_by_bucket.iter().map(|measures| measures.list_items()).collect(),
        by_app: Breakdown::from_report(&Group::APP, &by_app),
        by_model: Breakdown::from_report(&Group::Model, &by_model),
        by_team: get_team_breakdown(reader, filter).await?,
        conversations: rank_conversations(reader, filter, &conversation_query, &by_model).await?.conversations,
        budgets: list_budget_statuses(reader, budgets, now).await?,
    })
}

async fn get_team_breakdown(reader: &mut LedgerReader, filter: &Filter) -> Result<Option<Breakdown>> {
    let key = LabelKey::Tag(TEAM_TAG.into());
    if !reader.list_label_keys(MAX_SEARCHED_TAGS).await?.contains(&key) {
        return Ok(None);
    }
    let groups = [Group::Label(key)];
    Ok(Some(Breakdown::from_report(&groups[0], &get_report(reader, filter, &groups).await?)))
}

impl Breakdown {
    /// `report` must be grouped by `group` alone.
    fn from_report(group: &Group, report: &Report) -> Breakdown {
        let rows = report.sort_by_cost_desc().into_iter().take(MAX_BREAKDOWN_ROWS).map(|(keys, measures)| {
            BreakdownRow { name: to_optional_label(keys[0].as_text()), spend: (*measures).into() }
        });
        Breakdown { group: group.get_name(), rows: rows.collect(), row_count: report.rows.len() }
    }
}
