//! A report's rows at each level of detail.

use super::{
    options::{Detail, ExportOptions},
    sheet::{Cell, Error, MEASURE_COLUMNS, Sheet, iter_measure_cells},
};
use crate::{
    domain::{CallRecord, time},
    query::{self, CallCursor, Filter, Group, GroupKey, LedgerReader, Measures, RateLine, Report, ReportParts},
};

const CALLS_PER_PAGE: usize = 2000;

type RateColumn = (&'static str, fn(&RateLine) -> Cell);

const RATE_COLUMNS: [RateColumn; 10] = [
    ("terms", |line| Cell::Text(line.rate.describe_terms())),
    ("price_since", |line| line.rate.effective_from.map(|date| date.to_string()).into()),
    ("item", |line| line.item.as_str().into()),
    ("quantity", |line| Cell::Count(line.quantity)),
    ("unit_price_usd", |line| line.get_unit_price().into()),
    ("cost_usd", |line| line.compute_cost().into()),
    ("list_unit_price_usd", |line| line.get_list_unit_price().into()),
    ("list_usd", |line| line.compute_list_cost().into()),
    ("unpriced_calls", |line| Cell::Count(line.unpriced_calls)),
    ("incomplete_calls", |line| Cell::Count(line.incomplete_calls)),
];

type CallColumn = (&'static str, fn(&CallRecord, &Filter) -> Cell);

const CALL_COLUMNS: [CallColumn; 9] = [
    ("timestamp", |record, filter| Cell::Text(filter.format_time(time::round_down(record.call.at, time::MILLISECOND)))),
    ("message_id", |record, _| record.call.message_id.clone().into()),
    ("app", |record, _| record.call.labels.app.as_str().into()),
    ("user", |record, _| record.call.labels.user.as_str().into()),
    ("conversation", |record, _| record.get_conversation_name().into()),
    ("tags", |record, _| {
        let tags = &record.call.labels.tags;
        if tags.is_empty() { Cell::Null } else { Cell::Text(serde_json::json!(tags).to_string()) }
    }),
    ("model", |record, _| record.call.rate.model.as_str().into()),
    ("confidence", |record, _| <&str>::from(record.call.get_confidence()).into()),
    ("cache_cause", |record, _| {
        let cause = record.analysis.as_ref().and_then(|analysis| analysis.verdict.cause);
        cause.map_or("", <&str>::from).into()
    }),
];

#[derive(Clone, Copy)]
pub enum ColumnType {
    Text,
    Count,
    Amount,
}

/// The columns that follow those of the groups.
pub fn list_fixed_columns(detail: Detail) -> Vec<(&'static str, ColumnType)> {
    let measure_names = MEASURE_COLUMNS.map(|(name, _)| name);
    let names = match detail {
        Detail::Group => measure_names.to_vec(),
        Detail::Rate => RATE_COLUMNS.map(|(name, _)| name).to_vec(),
        Detail::Call => [&CALL_COLUMNS.map(|(name, _)| name)[..], &measure_names].concat(),
    };
    let get_type = |name: &str| match name {
        _ if name.ends_with("_usd") => ColumnType::Amount,
        _ if name == "quantity" || measure_names.contains(&name) => ColumnType::Count,
        _ => ColumnType::Text,
    };
    names.into_iter().map(|name| (name, get_type(name))).collect()
}

/// Returns the total of the rows.
pub async fn write_rows(
    reader: &mut LedgerReader,
    options: &ExportOptions,
    detail: Detail,
    sheet: &mut dyn Sheet,
) -> Result<Measures, Error> {
    match detail {
        Detail::Group => write_group_rows(reader, &options.filter, &options.groups, sheet).await,
        Detail::Rate => write_rate_rows(reader, &options.filter, &options.groups, sheet).await,
        Detail::Call => write_call_rows(reader, &options.filter, sheet).await,
    }
}

fn list_column_names(groups: &[Group], detail: Detail) -> Vec<String> {
    let fixed_names = list_fixed_columns(detail).into_iter().map(|(name, _)| name.to_owned());
    groups.iter().map(Group::get_name).chain(fixed_names).collect()
}

fn iter_key_cells(groups: &[Group], keys: &[GroupKey], filter: &Filter) -> impl Iterator<Item = Cell> {
    groups.iter().zip(keys).map(|(group, key)| group.format_key(key, &filter.zone).into())
}

async fn write_group_rows(
    reader: &mut LedgerReader,
    filter: &Filter,
    groups: &[Group],
    sheet: &mut dyn Sheet,
) -> Result<Measures, Error> {
    let mut parts = ReportParts::new(reader, filter, groups).await?;
    let mut total = Measures::default();
    sheet.write_header(list_column_names(groups, Detail::Group))?;
    while let Some(sums) = parts.fetch_part(reader).await? {
        let part = Report::from_sums(&sums, |sum| sum.keys.clone());
        for (keys, measures) in &part.rows {
            sheet.write_row(iter_key_cells(groups, keys, filter).chain(iter_measure_cells(measures)).collect())?;
        }
        total += part.total;
    }
    Ok(total)
}

async fn write_rate_rows(
    reader: &mut LedgerReader,
    filter: &Filter,
    groups: &[Group],
    sheet: &mut dyn Sheet,
) -> Result<Measures, Error> {
    let groups: Vec<_> = groups.iter().filter(|group| **group != Group::Model).cloned().chain([Group::Model]).collect();
    let mut parts = ReportParts::new(reader, filter, &groups).await?;
    let mut total = Measures::default();
    sheet.write_header(list_column_names(&groups, Detail::Rate))?;
    while let Some(sums) = parts.fetch_part(reader).await? {
        for line in query::list_rate_lines(&sums) {
            let rate_cells = RATE_COLUMNS.iter().map(|(_, get_cell)| get_cell(&line));
            sheet.write_row(iter_key_cells(&groups, &line.keys, filter).chain(rate_cells).collect())?;
        }
        for sum in &sums {
            total += sum.to_measures();
        }
    }
    Ok(total)
}

async fn write_call_rows(reader: &mut LedgerReader, filter: &Filter, sheet: &mut dyn Sheet) -> Result<Measures, Error> {
    sheet.write_header(list_column_names(&[], Detail::Call))?;
    let mut cursor = CallCursor::new(reader, filter);
    let mut total = Measures::default();
    while let records @ [_, ..] = &cursor.fetch_calls(reader, CALLS_PER_PAGE).await?[..] {
        for record in records {
            let measures = Measures::from_record(record, filter);
            // An unpriced call has a null cost in JSON too.
            let blank_unknown = |cell| if matches!(cell, Cell::UnknownAmount) { Cell::Null } else { cell };
            let call_cells = CALL_COLUMNS.iter().map(|(_, get_cell)| get_cell(record, filter));
            sheet.write_row(call_cells.chain(iter_measure_cells(&measures).map(blank_unknown)).collect())?;
            total += measures;
        }
    }
    Ok(total)
}
