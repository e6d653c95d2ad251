use super::page_context::PageContext;
use crate::{
    export::human,
    query::{self, Breakdown, Budget, BudgetStatus, OVERVIEW_EXAMPLE_COUNT, Overview},
    system::get_current_time,
    web::{
        components::{
            Cell, Column, FindingCards, Link, Page, PageResult, Polarity, Stat, StatPanel, Table,
            build_compaction_stat, build_conversation_table, build_cost_chart, build_time_categories,
            build_token_chart, cells,
        },
        context::RequestContext,
    },
};

const BUDGET_NOTE: &str =
    "For this month, whatever the period above. The forecast goes on at the pace of the last seven days.";

pub async fn show_overview(request: RequestContext) -> PageResult {
    let mut context = PageContext::open(&request).await?;
    let budgets = &request.state.config.budgets;
    let overview = query::get_overview(&mut context.reader, &request.filter, budgets, get_current_time()).await?;
    context
        .render_page("Overview", &overview.total.measures, |page| add_overview_components(page, &request, &overview))
        .await
}

fn add_overview_components(page: &mut Page, request: &RequestContext, overview: &Overview) {
    page.add_component(build_stats(request, overview));
    let title = "Most expensive findings";
    page.add_component(FindingCards::new_truncated(
        request,
        title,
        &overview.findings,
        OVERVIEW_EXAMPLE_COUNT,
        "/findings",
    ));

    let categories = build_time_categories(request, &overview.timeline);
    let unit: &str = overview.timeline.unit.into();
    let cost_chart = build_cost_chart(format!("Cost by {unit}"), categories.clone(), &overview.items_by_bucket);
    page.add_component(cost_chart.with_total(human::format_cost(&overview.total.measures)));
    let token_chart = build_token_chart(format!("Tokens by {unit}"), categories, &overview.items_by_bucket);
    page.add_component(token_chart.with_total(human::format_abbreviated(overview.total.total_tokens as f64)));

    page.add_component(build_breakdown_table(request, "Apps", &overview.by_app));
    page.add_component(build_breakdown_table(request, "Models", &overview.by_model));
    page.add_component(
        build_conversation_table(request, "Conversations", &overview.conversations)
            .with_links([Link::new("All conversations", request.link_to("/conversations"))])
            .with_half_width(),
    );
    if let Some(by_team) = &overview.by_team {
        page.add_component(build_breakdown_table(request, "Teams", by_team));
    }
    if !overview.budgets.is_empty() {
        page.add_component(build_budget_table(request, &overview.budgets));
    }
}

fn build_stats(request: &RequestContext, overview: &Overview) -> StatPanel {
    let total = &overview.total.measures;
    let comparison = overview.comparison.as_ref();
    let cost_note = if total.list_usd == total.cost_usd {
        "at list prices".into()
    } else {
        format!("{} at list prices", human::format_dollars(total.list_usd))
    };
    let calls_note = match total.failed_calls {
        0 => "requests to the API".into(),
        failed_count => format!("{} failed", human::format_count(failed_count)),
    };
    // The comparison has only the API's compactions.
    let compaction_change =
        comparison.and_then(|changes| changes.compactions).filter(|_| overview.client_compactions == 0);
    StatPanel(vec![
        Stat::new("Cost", human::format_cost(total), cost_note)
            .with_link(request.link_to("/reports"))
            .with_change(comparison.and_then(|changes| changes.cost), Polarity::Neutral),
        Stat::new("Calls", human::format_count(total.calls), calls_note)
            .with_link(request.link_to("/calls"))
            .with_change(comparison.and_then(|changes| changes.calls), Polarity::Neutral),
        Stat::new("Hidden cost", human::format_dollars(total.hidden_usd), "not in top-level usage")
            .with_link(request.link_to("/compaction"))
            .with_change(comparison.and_then(|changes| changes.hidden_cost), Polarity::LowerIsBetter),
        Stat::new("Read share", human::format_percent(overview.total.cache_read_share), "of prompts, from cache")
            .with_link(request.link_to("/cache"))
            .with_share_difference(
                comparison.and_then(|changes| changes.cache_read_share_difference),
                Polarity::HigherIsBetter,
            ),
        Stat::new("Caching saved", human::format_dollars(overview.total.cache_saving_usd), "net of write premiums")
            .with_link(request.link_to("/cache"))
            .with_change(comparison.and_then(|changes| changes.cache_saving), Polarity::HigherIsBetter),
        build_compaction_stat(total.compactions, overview.client_compactions)
            .with_link(request.link_to("/compaction"))
            .with_change(compaction_change, Polarity::Neutral),
    ])
}

/// Each row links to this page with the row's value as the only value of that filter.
fn build_breakdown_table(request: &RequestContext, title: &str, breakdown: &Breakdown) -> Table {
    let bar_scale = breakdown.rows.first().map_or(0.0, |row| row.spend.measures.cost_usd.to_f64());
    let rows = breakdown.rows.iter().map(|row| {
        let name = cells::format_label(&row.name);
        let filter = [(breakdown.group.as_str(), name)];
        vec![
            Cell::new_link(name, request.link_with_params(&request.path, &filter))
                .with_bar(row.spend.measures.cost_usd.to_f64(), bar_scale),
            Cell::new_link(human::format_count(row.spend.measures.calls), request.link_with_params("/calls", &filter)),
            human::format_percent(row.spend.cache_read_share).into(),
            cells::format_spend_cost(&row.spend).into(),
        ]
    });
    let columns = [
        Column::new_label(breakdown.group.trim_prefix("tag.")),
        Column::new_number("Calls"),
        Column::new_number("Read share").hide_on_mobile(),
        Column::new_number("Cost"),
    ];
    let table = Table::new(title, columns).with_rows(rows).with_half_width();
    if breakdown.row_count == breakdown.rows.len() {
        return table;
    }
    let text = format!("All {}", human::format_count(breakdown.row_count as i64));
    table.with_links([Link::new(text, request.link_with_params("/reports", &[("by", &breakdown.group)]))])
}

/// `statuses` must be in the order of the configured budgets.
fn build_budget_table(request: &RequestContext, statuses: &[BudgetStatus]) -> Table {
    let build_row = |(budget, status): (&Budget, &BudgetStatus)| {
        let bound_prefix = if status.is_lower_bound { "≥ " } else { "" };
        vec![
            Cell::new_link(&status.name, request.build_url("/", &budget.params.with("period", "month")))
                .with_bar(status.spent_usd.to_f64(), status.budget_usd.to_f64()),
            format!("{bound_prefix}{}", human::format_dollars(status.spent_usd)).into(),
            human::format_percent(status.spent_share).into(),
            human::format_dollars(status.budget_usd).into(),
            Cell::from(format!("≈ {}", human::format_dollars(status.forecast_usd)))
                .with_class(if status.is_forecast_over_budget { "bad" } else { "" }),
        ]
    };
    let columns = [
        Column::new_label("Budget"),
        Column::new_number("Spent"),
        Column::new_number("Used").hide_on_mobile(),
        Column::new_number("Monthly"),
        Column::new_number("Forecast"),
    ];
    let rows = request.state.config.budgets.iter().zip(statuses).map(build_row);
    Table::new("Budgets", columns).with_note(BUDGET_NOTE).with_rows(rows)
}
