use super::page_context::PageContext;
use crate::{
    domain::{FindingCode, Placement},
    export::human,
    query::{self, CacheReport, HitStats, TtlUsage, get_advice},
    web::{
        components::{
            Axis, Category, Cell, Chart, Color, Column, FindingCards, Page, PageResult, Polarity, Series, Stat,
            StatPanel, Table, build_time_categories,
        },
        context::RequestContext,
    },
};

const MAX_FINDING_CARDS: usize = 12;

pub async fn show_cache(request: RequestContext) -> PageResult {
    let mut context = PageContext::open(&request).await?;
    let report = query::get_cache_report(&mut context.reader, &request.filter).await?;
    context.render_page("Cache", &report.total.measures, |page| add_cache_components(page, &request, &report)).await
}

fn add_cache_components(page: &mut Page, request: &RequestContext, report: &CacheReport) {
    page.add_component(build_stats(report));
    page.add_component(FindingCards::new_truncated(
        request,
        "Findings",
        &report.findings,
        MAX_FINDING_CARDS,
        "/findings",
    ));

    let categories = build_time_categories(request, &report.timeline);
    let title = format!("Read share by {}", <&str>::from(report.timeline.unit));
    let series = Series::new_line("Read share", Color::ACCENT, report.read_share_by_bucket.iter().copied());
    page.add_component(Chart::new(title, Axis::Share, categories.clone(), [series]).with_half_width());
    page.add_component(build_cause_chart(report, categories));
    page.add_component(build_cause_table(request, report));

    let placement_rows = report.by_placement.iter().map(|row| (get_placement_title(row.placement), &row.stats));
    page.add_component(
        build_hit_rate_table("By breakpoint placement", "Placement", placement_rows)
            .with_note("A call with several breakpoints counts in each of their rows."),
    );
    let ttl_rows = report.by_ttl.iter().map(|row| (get_ttl_title(row.ttl), &row.stats));
    page.add_component(
        build_hit_rate_table("By TTL", "TTL", ttl_rows).with_note("How long an entry lasts after its last use."),
    );
}

fn build_stats(report: &CacheReport) -> StatPanel {
    let share_difference = report.comparison.as_ref().and_then(|changes| changes.cache_read_share_difference);
    let avoidable_note = format!("{} of the cost, net", human::format_percent(report.avoidable_share));
    StatPanel(vec![
        Stat::new("Read share", human::format_percent(report.total.cache_read_share), "of all prompt tokens")
            .with_share_difference(share_difference, Polarity::HigherIsBetter),
        Stat::new("Hit rate", human::format_percent(report.hit_rate), "of calls that asked for caching"),
        Stat::new("Caching saved", human::format_dollars(report.total.cache_saving_usd), "net of write premiums"),
        Stat::new("Avoidable", human::format_dollars(report.findings.avoidable_usd), avoidable_note),
    ])
}

fn build_cause_chart(report: &CacheReport, categories: Vec<Category>) -> Chart {
    let colors = Color::CATEGORICAL.into_iter().cycle();
    let series = report.cause_series.iter().zip(colors).map(|(series, color)| {
        let values = series.miss_cost_by_bucket_usd.iter().map(|amount| amount.to_f64());
        match series.cause {
            Some(cause) => Series::new_bars(<&str>::from(cause), color, values),
            None => Series::new_bars("other", Color::MUTED, values),
        }
    });
    Chart::new("Cost of misses by cause", Axis::Dollars, categories, series).with_half_width()
}

fn build_cause_table(request: &RequestContext, report: &CacheReport) -> Table {
    let bar_scale = report.by_cause.first().map_or(0.0, |row| row.stats.miss_cost_usd.to_f64());
    let rows = report.by_cause.iter().map(|row| {
        let code = FindingCode::Cause(row.cause);
        vec![
            Cell::new_link(get_advice(code).title, request.link_with_params("/calls", &[("only", code.as_str())]))
                .with_bar(row.stats.miss_cost_usd.to_f64(), bar_scale),
            Cell::from(code.as_str()).with_class("mono"),
            human::format_count(row.stats.calls).into(),
            human::format_count(row.stats.missed_tokens).into(),
            human::format_dollars(row.stats.miss_cost_usd).into(),
        ]
    });
    let columns = [
        Column::new_label("Cause"),
        Column::new_text("Code").hide_on_mobile(),
        Column::new_number("Calls"),
        Column::new_number("Tokens not read").hide_on_mobile(),
        Column::new_number("Miss cost"),
    ];
    Table::new("Misses by cause", columns).with_rows(rows).with_empty_message("No call missed the cache.")
}

fn build_hit_rate_table<'a>(
    title: &str,
    label_heading: &str,
    rows: impl Iterator<Item = (&'a str, &'a HitStats)>,
) -> Table {
    let build_row = |(name, stats): (&str, &HitStats)| {
        vec![
            name.into(),
            human::format_count(stats.calls).into(),
            human::format_percent(stats.hit_rate).into(),
            human::format_dollars(stats.miss_cost_usd).into(),
            human::format_dollars(stats.cost_usd).into(),
        ]
    };
    let columns = [
        Column::new_label(label_heading),
        Column::new_number("Calls"),
        Column::new_number("Hit rate"),
        Column::new_number("Miss cost").hide_on_mobile(),
        Column::new_number("Cost"),
    ];
    Table::new(title, columns)
        .with_rows(rows.map(build_row))
        .with_empty_message("No logged request has a breakpoint.")
        .with_half_width()
}

fn get_placement_title(placement: Placement) -> &'static str {
    match placement {
        Placement::Tools => "Tools",
        Placement::System => "System",
        Placement::CompactionBlock => "Compaction block",
        Placement::EarlierMessage => "An earlier message",
        Placement::LastMessage => "Last message",
        Placement::Automatic => "Automatic",
    }
}

fn get_ttl_title(ttl: TtlUsage) -> &'static str {
    match ttl {
        TtlUsage::FiveMinutes => "5 minutes",
        TtlUsage::OneHour => "1 hour",
        TtlUsage::Both => "Both",
    }
}
