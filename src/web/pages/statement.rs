//! The printable monthly statement.

use itertools::Itertools;

use crate::{
    domain::Micros,
    export::human,
    query::{self, CostLine, SpendSummary, Statement, StatementQuery},
    system::get_current_time,
    web::{
        components::{Cell, Column, DefinitionList, Link, Page, PageResult, Table, build_caveat_notices, cells},
        context::RequestContext,
    },
};

const BASIS: &str = "Computed from logged calls; not an invoice. Tax, credits and code execution are not included.";

pub async fn show_statement(mut request: RequestContext) -> PageResult {
    let statement_query = StatementQuery::parse(&request.params, &request.filter)?;
    let now = get_current_time();
    let mut reader = request.open_reader().await?;
    let statement = query::get_statement(&mut reader, &request.filter, &statement_query, now).await?;

    // The page's links use the statement's month as their period.
    let month = statement.from.0..statement.to.0;
    let title = request.filter.to_local_time(month.start).strftime("Statement for %B %Y").to_string();
    request.params = request.build_period_params(&month);
    request.filter = request.filter.with_time_range(month);

    let mut page = Page::new(&request, title);
    page.add_component(build_summary(&request, &statement, now));
    page.add_components(build_caveat_notices(&request, &statement.total.measures));
    page.add_component(build_group_table(&statement));
    page.add_component(build_rate_table(&statement).with_links(build_month_links(&request)));
    page.into_html()
}

fn build_summary(request: &RequestContext, statement: &Statement, now: Micros) -> DefinitionList {
    let total = &statement.total.measures;
    let period_suffix = if statement.is_current_month { ", not yet over" } else { "" };
    let calls = format!(
        "{}, of which {} unpriced and {} incomplete",
        human::format_count(total.calls),
        total.unpriced_calls,
        total.incomplete_calls
    );
    let mut list = DefinitionList::new("Claude API usage");
    list.add_optional_entry("Organization", request.state.config.organization.as_deref());
    for (name, values) in request.filter.describe_filters() {
        list.add_entry(name, values);
    }
    list.add_entry("Period", format!("{}{period_suffix}", request.format_period()));
    list.add_entry("Total", human::format_cost(total));
    list.add_entry("Exact total", human::format_exact_dollars(statement.total_usd));
    list.add_entry("At list prices", human::format_dollars(total.list_usd));
    list.add_entry("Calls", calls);
    list.add_entry("Basis", BASIS);
    list.add_entry("Prepared", request.filter.to_local_time(now).strftime("%b %-d, %Y, %H:%M").to_string());
    list
}

fn build_group_table(statement: &Statement) -> Table {
    let build_row = |name: &str, spend: &SpendSummary| {
        vec![name.into(), human::format_count(spend.measures.calls).into(), cells::format_spend_cost(spend).into()]
    };
    let mut rows = Vec::new();
    for row in &statement.rows {
        rows.push(build_row(&row.labels.iter().map(cells::format_label).join(" · "), &row.spend));
    }
    if let Some(spend) = &statement.other_rows {
        rows.push(build_row("All others", spend));
    }
    let heading = statement.by.iter().map(|name| name.trim_prefix("tag.")).join(" and ");
    let columns = [Column::new_label(&heading), Column::new_number("Calls"), Column::new_number("Cost")];
    Table::new(format!("By {heading}"), columns).with_rows(rows).with_total(build_row("Total", &statement.total))
}

fn build_rate_table(statement: &Statement) -> Table {
    let build_row = |line: &CostLine| {
        vec![
            line.model.as_str().into(),
            line.terms.as_str().into(),
            line.item.get_title().into(),
            human::format_count(line.quantity).into(),
            human::format_unit_price(line.item, line.unit_price_usd).into(),
            line.cost_usd.map_or("unpriced".into(), human::format_dollars).into(),
        ]
    };
    let columns = [
        Column::new_text("Model"),
        Column::new_label("Terms").hide_on_mobile(),
        Column::new_text("Item"),
        Column::new_number("Quantity").hide_on_mobile(),
        Column::new_number("Unit price").hide_on_mobile(),
        Column::new_number("Amount"),
    ];
    Table::new("By rate", columns)
        .with_note("Each line is rounded by itself; the total is the exact sum, rounded once.")
        .with_rows(statement.lines.iter().map(build_row))
        .with_total(["Total", "", "", "", "", &human::format_cost(&statement.total.measures)].map(Cell::from).into())
}

fn build_month_links(request: &RequestContext) -> Vec<Link> {
    let mut links = Vec::new();
    for (text, month_offset) in [("← Month before", -1), ("Month after →", 1)] {
        if let Some(month) = request.filter.shift_period(month_offset) {
            links.push(Link::new(text, request.build_url(&request.path, &request.build_period_params(&month))));
        }
    }
    links
}
