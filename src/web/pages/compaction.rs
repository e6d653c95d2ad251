use super::page_context::PageContext;
use crate::{
    domain::Usd,
    export::human,
    query::{self, CompactionGroupRow, CompactionReport, CompactionStats, TriggerView},
    web::{
        components::{
            Axis, Cell, Chart, Color, Column, FindingCards, Link, Notice, Page, PageResult, Series, Stat, StatPanel,
            Table, build_compaction_stat, build_conversation_table, build_time_categories,
            cells::{format_label, format_optional},
            get_compaction_kind_title,
        },
        context::RequestContext,
    },
};

const KIND_TABLE_NOTE: &str = "Cost is the summary plus rebuilding the cache. \
    Saved is what the longer context would have cost on each turn since. \
    A client's own summary call is often not in its log, and so not in the cost. \
    Context edits count in this table alone.";

pub async fn show_compaction(request: RequestContext) -> PageResult {
    let mut context = PageContext::open(&request).await?;
    let report = query::get_compaction_report(&mut context.reader, &request.filter).await?;
    context
        .render_page("Compaction", &report.total.measures, |page| add_compaction_components(page, &request, &report))
        .await
}

fn add_compaction_components(page: &mut Page, request: &RequestContext, report: &CompactionReport) {
    page.add_component(build_stats(request, report));
    if report.conversations_over_context_window > 0 {
        let conversations = human::format_quantity(report.conversations_over_context_window, "conversation");
        let text = format!("Without compaction, {conversations} would have exceeded the context window.");
        page.add_component(Notice::new(text, None));
    }
    page.add_component(FindingCards::new(request, "Findings", &report.findings));

    let series = report.by_kind.iter().map(|row| {
        let counts = row.compactions_by_bucket.iter().map(|count| *count as f64);
        Series::new_bars(get_compaction_kind_title(row.kind), Color::CATEGORICAL[row.kind as usize], counts)
    });
    let title = format!("Compactions by {}", <&str>::from(report.timeline.unit));
    page.add_component(Chart::new(title, Axis::Count, build_time_categories(request, &report.timeline), series));

    let kind_rows =
        report.by_kind.iter().map(|row| build_row(get_compaction_kind_title(row.kind).into(), &row.stats, None));
    page.add_component(build_table("By kind", "Kind", kind_rows).with_note(KIND_TABLE_NOTE));
    let app_rows = report.by_app.iter().map(|row| build_group_row(request, "app", row));
    page.add_component(build_table("By app", "App", app_rows));
    if !report.by_model.is_empty() {
        let model_rows = report.by_model.iter().map(|row| build_group_row(request, "model", row));
        page.add_component(build_table("By model", "Model", model_rows).with_note("Only the API's compactions."));
    }

    let link = Link::new("All by compactions", request.link_with_params("/conversations", &[("sort", "compactions")]));
    let table = build_conversation_table(request, "Conversations that compact most", &report.conversations);
    page.add_component(table.with_links([link]));
}

fn build_stats(request: &RequestContext, report: &CompactionReport) -> StatPanel {
    let stats = &report.stats;
    let cost_note = format!("{} of spend", human::format_percent(stats.cost_share));
    let break_even_turn = format_optional(stats.mean_break_even_turn, |turn| format!("{turn:.1}"));
    StatPanel(vec![
        build_compaction_stat(stats.compactions, stats.client_compactions)
            .with_link(request.link_with_params("/calls", &[("only", "compacted")])),
        Stat::new("Cost", human::format_dollars(stats.compaction_cost_usd), cost_note),
        Stat::new("Hidden cost", human::format_dollars(report.total.measures.hidden_usd), "not in top-level usage"),
        Stat::new("Saved", format!("≈ {}", human::format_dollars(stats.gross_saving_usd)), "by shorter contexts"),
        Stat::new("Net", format!("≈ {}", human::format_dollars(stats.net_saving_usd)), "against no compaction")
            .with_link(request.link_to("/whatif")),
        Stat::new("Breaks even on turn", break_even_turn, format!("mean; {} did", format_break_even_count(stats))),
    ])
}

fn build_table(title: &str, label_heading: &str, rows: impl Iterator<Item = Vec<Cell>>) -> Table {
    let mut columns = vec![Column::new_label(label_heading), Column::new_number("Count")];
    for name in
        ["Trigger", "Per 100 turns", "Turns between", "Tokens between", "Of spend", "Cost", "Saved", "Paid back"]
    {
        columns.push(Column::new_number(name).hide_on_mobile());
    }
    columns.push(Column::new_number("Net"));
    Table::new(title, columns).with_rows(rows).with_empty_message("Nothing was compacted in this period.")
}

fn build_group_row(request: &RequestContext, filter_name: &str, row: &CompactionGroupRow) -> Vec<Cell> {
    let name = format_label(&row.name);
    build_row(
        Cell::new_link(name, request.link_with_params(&request.path, &[(filter_name, name)])),
        &row.stats,
        row.current_trigger,
    )
}

fn build_row(label: Cell, stats: &CompactionStats, trigger: Option<TriggerView>) -> Vec<Cell> {
    vec![
        label,
        human::format_count(stats.compactions + stats.client_compactions).into(),
        format_optional(trigger, human::format_trigger).into(),
        format_optional(stats.compactions_per_100_turns, format_frequency).into(),
        format_optional(stats.mean_interval_turns, |turns| format!("{turns:.0}")).into(),
        format_optional(stats.mean_interval_tokens, human::format_abbreviated).into(),
        human::format_percent(stats.cost_share).into(),
        human::format_dollars(stats.compaction_cost_usd).into(),
        human::format_dollars(stats.gross_saving_usd).into(),
        format_break_even_count(stats).into(),
        Cell::from(human::format_dollars(stats.net_saving_usd)).with_class(if stats.net_saving_usd < Usd::ZERO {
            "bad"
        } else {
            "good"
        }),
    ]
}

/// Rounds to one decimal place, but never a positive value to zero.
fn format_frequency(frequency: f64) -> String {
    let text = format!("{frequency:.1}");
    if frequency > 0.0 && text == "0.0" { "<0.1".into() } else { text }
}

fn format_break_even_count(stats: &CompactionStats) -> String {
    format!(
        "{} of {}",
        human::format_count(stats.break_even_count),
        human::format_count(stats.compactions + stats.client_compactions)
    )
}
