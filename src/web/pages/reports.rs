//! The report form, with a preview and download links.

use askama::Template;
use itertools::Itertools;

use super::page_context::PageContext;
use crate::{
    export::human,
    query::{self, Group, GroupKey, NO_LABEL, Params, ReportPreview, SpendSummary},
    web::{
        components::{Cell, Column, Link, Page, PageResult, Table, cells},
        context::RequestContext,
    },
};

const MAX_PREVIEW_ROWS: usize = 200;
const MIN_GROUP_FIELDS: usize = 3;
/// Each option's value and label.
const PERIOD_OPTIONS: [(&str, &str); 5] = [
    ("", "All time"),
    ("last_month", "Last month"),
    ("month", "This month"),
    ("30d", "Last 30 days"),
    ("7d", "Last 7 days"),
];
/// Each link's text and `format` parameter.
const DOWNLOAD_FORMATS: [(&str, &str); 4] = [("CSV", "csv"), ("Excel", "xlsx"), ("JSON", "json"), ("FOCUS", "focus")];
const SUGGESTED_ZONE_PREFIXES: [&str; 7] = ["UTC", "Africa/", "America/", "Asia/", "Australia/", "Europe/", "Pacific/"];

#[derive(Template)]
#[template(path = "components/report_form.html")]
struct ReportForm<'a> {
    action: String,
    period: &'a str,
    period_options: Vec<(&'a str, &'a str)>,
    zone: &'a str,
    zone_options: Vec<String>,
    /// The value of each `by` field; empty for an unused field.
    selected_groups: Vec<String>,
    group_options: Vec<String>,
    detail: &'a str,
    hidden_params: Params,
    download_links: Vec<Link>,
    related_links: Vec<Link>,
}

pub async fn show_reports(request: RequestContext) -> PageResult {
    let mut groups = Group::parse_list(request.params.iter_list_items("by"))?;
    if groups.is_empty() {
        groups = vec![Group::APP, Group::Model];
    }
    let mut context = PageContext::open(&request).await?;
    let available_groups = query::list_available_groups(&mut context.reader).await?;
    let preview = query::get_report_preview(&mut context.reader, &request.filter, &groups, MAX_PREVIEW_ROWS).await?;
    let add_content = |page: &mut Page| {
        page.add_component(ReportForm::new(&request, &groups, &available_groups));
        page.add_component(build_preview_table(&request, &groups, &preview));
    };
    context.render_page("Reports", &preview.total, add_content).await
}

impl<'a> ReportForm<'a> {
    fn new(request: &'a RequestContext, groups: &[Group], available_groups: &[Group]) -> ReportForm<'a> {
        let period = request.params.get("period").unwrap_or_default();
        let mut period_options = PERIOD_OPTIONS.to_vec();
        if period_options.iter().all(|(value, _)| *value != period) {
            period_options.push((period, period));
        }
        let zone_names = jiff::tz::db().available().map(|name| name.to_string());
        let is_suggested = |name: &String| SUGGESTED_ZONE_PREFIXES.iter().any(|prefix| name.starts_with(prefix));

        let filter_params = request.params.to_period_and_filters();
        let report_params = filter_params.with("by", groups.iter().map(Group::get_name).join(","));
        let detail = request.params.get("detail").unwrap_or("group");
        let export_params =
            if detail == "group" { report_params.clone() } else { report_params.with("detail", detail) };
        let build_download_link = |(text, format)| {
            Link::new(text, request.build_url("/api/v1/report", &export_params.with("format", format)))
        };
        ReportForm {
            action: request.build_url(&request.path, &Params::default()),
            period,
            period_options,
            zone: request.filter.get_zone_name(),
            zone_options: zone_names.filter(is_suggested).collect(),
            selected_groups: groups
                .iter()
                .map(Group::get_name)
                .pad_using(MIN_GROUP_FIELDS, |_| String::new())
                .collect(),
            group_options: available_groups.iter().chain(groups).unique().map(Group::get_name).collect(),
            detail,
            hidden_params: filter_params.without(&["period", "tz"]),
            download_links: DOWNLOAD_FORMATS.map(build_download_link).into(),
            related_links: vec![
                Link::new("Monthly statement", request.build_url("/reports/statement", &report_params)),
                Link::new("Reconcile with Anthropic's report", request.link_to("/reconcile")),
            ],
        }
    }
}

fn build_preview_table(request: &RequestContext, groups: &[Group], preview: &ReportPreview) -> Table {
    let has_list_column = preview.total.list_usd != preview.total.cost_usd;
    let mut columns: Vec<_> =
        groups.iter().map(|group| Column::new_label(group.get_name().trim_prefix("tag."))).collect();
    for name in ["Calls", "Uncached", "Written", "Read", "Output", "Unpriced", "Incomplete", "Hidden"] {
        columns.push(Column::new_number(name).hide_on_mobile());
    }
    if has_list_column {
        columns.push(Column::new_number("At list prices").hide_on_mobile());
    }
    columns.push(Column::new_number("Cost"));

    let rows = preview.rows.iter().map(|(keys, measures)| {
        let mut row = build_label_cells(request, groups, keys);
        row.extend(build_measure_cells(&(*measures).into(), has_list_column));
        row
    });
    let mut total_row = vec![Cell::from("Total")];
    total_row.resize(groups.len(), Cell::default());
    total_row.extend(build_measure_cells(&preview.total.into(), has_list_column));

    let exact_total = human::format_exact_dollars(preview.total.cost_usd);
    let mut note = format!("Amounts are rounded here and exact in the downloads. The exact total is {exact_total}.");
    if preview.omitted_row_count > 0 {
        let row_count = human::format_count((MAX_PREVIEW_ROWS + preview.omitted_row_count) as i64);
        note = format!("The first {MAX_PREVIEW_ROWS} of {row_count} rows. {note}");
    }
    Table::new("Preview", columns).with_note(note).with_rows(rows).with_total(total_row)
}

/// Every cell links to the row's calls.
fn build_label_cells(request: &RequestContext, groups: &[Group], keys: &[GroupKey]) -> Vec<Cell> {
    let href = request.build_url("/calls", &build_row_params(request, groups, keys));
    let labels = groups.iter().zip(keys).map(|(group, key)| group.format_key(key, &request.filter.zone));
    labels.map(|label| Cell::new_link(cells::format_label(&label), href.clone())).collect()
}

/// Returns the period and filters that select the calls of the row with `keys`.
fn build_row_params(request: &RequestContext, groups: &[Group], keys: &[GroupKey]) -> Params {
    let mut period = request.filter.get_time_range();
    let mut params = request.params.clone();
    for (group, key) in groups.iter().zip(keys) {
        if let Group::Time(unit) = group {
            let bucket = unit.get_bucket(key.as_time(), &request.filter.zone);
            period = bucket.start.max(period.start)..bucket.end.min(period.end);
            params = request.build_period_params(&period);
        }
    }
    let mut set_filter =
        |name: &str, value: &str| params = params.with(name, if value.is_empty() { NO_LABEL } else { value });
    for (group, key) in groups.iter().zip(keys) {
        if !matches!(group, Group::Time(_)) {
            set_filter(&group.get_name(), key.as_text());
        }
        if let GroupKey::Conversation(conversation) = key {
            set_filter("app", &conversation.app);
        }
    }
    params.to_period_and_filters()
}

fn build_measure_cells(spend: &SpendSummary, has_list_column: bool) -> Vec<Cell> {
    let measures = &spend.measures;
    let mut texts = vec![
        human::format_count(measures.calls),
        human::format_count(measures.input_tokens),
        human::format_count(spend.cache_write_tokens),
        human::format_count(measures.cache_read_tokens),
        human::format_count(measures.output_tokens),
        human::format_count(measures.unpriced_calls),
        human::format_count(measures.incomplete_calls),
        human::format_dollars(measures.hidden_usd),
    ];
    if has_list_column {
        texts.push(human::format_dollars(measures.list_usd));
    }
    texts.push(cells::format_spend_cost(spend));
    texts.into_iter().map(Cell::from).collect()
}
