//! The monthly statement: the cost by group, and each quantity with its price.

use jiff::civil::Date;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    aggregate::sum_metric,
    calendar::{TimeUnit, get_start_of_day},
    error::InvalidParameter,
    filter::Filter,
    group::Group,
    params::Params,
    rate_lines::list_rate_lines,
    reader::LedgerReader,
    report_parts::get_report_preview,
    serialization::UtcTime,
    spend::{CostLine, SpendSummary},
    timeline::get_last_call_time,
};
use crate::{
    domain::{Micros, Usd, time},
    store::Result,
};

const MAX_ROWS: usize = 2000;

#[derive(Clone, Debug)]
pub struct StatementQuery {
    /// A time in the requested month. `None` selects the month of the latest call.
    time_in_month: Option<Micros>,
    groups: Vec<Group>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Statement {
    /// Such as `2026-12`, in the time zone `tz`.
    pub month: String,
    pub from: UtcTime,
    /// Exclusive.
    pub to: UtcTime,
    pub is_current_month: bool,
    pub total_usd: Usd,
    pub total: SpendSummary,
    /// The names of the groups of `rows`.
    pub by: Vec<String>,
    /// The 2,000 most expensive rows, in descending order.
    pub rows: Vec<StatementRow>,
    /// The sum of the remaining rows, if there are any.
    pub other_rows: Option<SpendSummary>,
    /// The priced lines add up to `total_usd` exactly.
    pub lines: Vec<CostLine>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct StatementRow {
    /// A value for each group in `by`; null for the calls without that label.
    pub labels: Vec<Option<String>>,
    #[serde(flatten)]
    pub spend: SpendSummary,
}

impl StatementQuery {
    /// Without `month`, it selects the month in which the period of `filter` starts or, lacking a start, ends.
    pub fn parse(params: &Params, filter: &Filter) -> std::result::Result<StatementQuery, InvalidParameter> {
        let time_in_month = match params.get("month") {
            Some(_) if filter.from.is_some() || filter.to.is_some() => {
                return Err(InvalidParameter("`month` cannot be combined with `period`, `from` or `to`".into()));
            }
            Some(month) => Some(parse_month(month, filter)?),
            None => filter.from.or(filter.to.map(|to| to - 1)),
        };
        let mut groups = Group::parse_list(params.iter_list_items("by"))?;
        // The month replaces any time group, and `lines` is already by model.
        groups.retain(|group| !matches!(group, Group::Time(_) | Group::Model));
        if groups.is_empty() {
            groups.push(Group::APP);
        }
        Ok(StatementQuery { time_in_month, groups })
    }
}

fn parse_month(month: &str, filter: &Filter) -> std::result::Result<Micros, InvalidParameter> {
    let first_day = Date::strptime("%Y-%m-%d", format!("{month}-01")).ok();
    let start = first_day.map(|date| get_start_of_day(date, &filter.zone)).filter(|at| (0..time::LATEST).contains(at));
    start.ok_or_else(|| InvalidParameter(format!("`month` is `{month}`, but must be a month such as 2026-12")))
}

pub async fn get_statement(
    reader: &mut LedgerReader,
    filter: &Filter,
    query: &StatementQuery,
    now: Micros,
) -> Result<Statement> {
    let time_in_month = match query.time_in_month {
        Some(at) => at,
        None => get_last_call_time(reader).await?.unwrap_or(now),
    };
    let month = TimeUnit::Month.get_bucket(time_in_month, &filter.zone);
    let filter = filter.with_time_range(month.clone());
    let report = get_report_preview(reader, &filter, &query.groups, MAX_ROWS).await?;
    let rate_lines = list_rate_lines(&sum_metric(reader, &filter, &[]).await?);
    let rows = report.rows.iter().map(|(keys, measures)| StatementRow {
        labels: query.groups.iter().zip(keys).map(|(group, key)| group.format_key(key, &filter.zone)).collect(),
        spend: (*measures).into(),
    });
    Ok(Statement {
        month: TimeUnit::Month.format_bucket(month.start, &filter.zone),
        from: UtcTime(month.start),
        to: UtcTime(month.end),
        is_current_month: month.contains(&now),
        total_usd: report.total.cost_usd,
        total: report.total.into(),
        by: query.groups.iter().map(Group::get_name).collect(),
        rows: rows.collect(),
        other_rows: (report.omitted_row_count > 0).then(|| report.omitted_total.into()),
        lines: rate_lines.iter().map(|line| CostLine::new(&line.rate, line.item, line.quantity)).collect(),
    })
}
