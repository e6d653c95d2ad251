//! One conversation, turn by turn.

use axum::extract::Path;

use crate::{
    domain::time,
    export::human,
    query::{self, ConversationDetail, ConversationLookup, NO_LABEL, Turn, TurnGroup, TurnQuery},
    web::{
        components::{
            Axis, Category, Cell, Chart, Color, Column, FindingCards, Link, Marker, Notice, Page, PageResult, Series,
            Stat, StatPanel, Table, build_caveat_notices, build_compaction_event_table, build_cost_chart,
            build_pagination_links, build_token_chart, cells,
        },
        context::RequestContext,
        error::HttpError,
    },
};

pub async fn show_conversation(request: RequestContext, Path(id): Path<String>) -> PageResult {
    let turn_query = TurnQuery::parse(&request.params)?;
    let lookup = query::get_conversation(&mut request.open_reader().await?, &request.filter, &id, turn_query).await?;
    let title = match &lookup {
        ConversationLookup::Found(detail) if let Some(name) = detail.labels.get_display_name() => {
            format!("{name} · {id}")
        }
        _ => id.clone(),
    };
    let mut page = Page::new(&request, &title);
    match lookup {
        ConversationLookup::Found(detail) => add_conversation_components(&mut page, &request, turn_query, &detail),
        ConversationLookup::Ambiguous(apps) => page.add_component(build_app_table(&request, &id, &apps)),
        ConversationLookup::NotFound => return Err(HttpError::from_missing_conversation(&id)),
    }
    page.into_html()
}

fn build_app_table(request: &RequestContext, id: &str, apps: &[String]) -> Table {
    let rows = apps.iter().map(|app| {
        let name = if app.is_empty() { NO_LABEL } else { app };
        vec![Cell::new_link(name, request.link_to_conversation(id, Some(app)))]
    });
    Table::new("Choose an app", [Column::new_label("App")])
        .with_note("Each of these apps has a separate conversation with this id.")
        .with_rows(rows)
}

fn add_conversation_components(
    page: &mut Page,
    request: &RequestContext,
    turn_query: TurnQuery,
    detail: &ConversationDetail,
) {
    if detail.is_partial {
        let turns = human::format_quantity(detail.total.measures.calls, "turn");
        let link =
            detail.next_cursor.as_ref().map(|cursor| Link::new("Later turns", request.link_to_self("cursor", cursor)));
        page.add_component(Notice::new(format!("This is one part of a long conversation: {turns}."), link));
    }
    let link_context = build_link_context(request, detail);
    page.add_components(build_caveat_notices(&link_context, &detail.total.measures));
    page.add_component(build_stats(&link_context, detail));
    if !detail.findings.findings.is_empty() {
        page.add_component(FindingCards::new(&link_context, "Findings", &detail.findings));
    }
    add_charts(page, request, detail);
    if !detail.compaction_events.is_empty() {
        page.add_component(build_compaction_event_table(request, &detail.compaction_events));
    }
    let pagination_links = build_pagination_links(request, turn_query.page, detail.next_page);
    page.add_component(build_turn_table(request, detail).with_links(pagination_links));
}

/// Returns a context whose links select this conversation over all time, and lead to the overview by default.
fn build_link_context(request: &RequestContext, detail: &ConversationDetail) -> RequestContext {
    let mut context = request.clone();
    let filters = request.params.to_period_and_filters().without(&["period", "from", "to"]);
    context.params = filters.with("conversation", &detail.id).with("app", cells::format_label(&detail.app));
    context.path = "/".into();
    context
}

fn build_stats(request: &RequestContext, detail: &ConversationDetail) -> StatPanel {
    let total = &detail.total.measures;
    let turn = &detail.most_expensive_turn;
    let turns_note =
        format!("{}, from {}", cells::format_label(&detail.app), request.format_time(detail.first_call_at.0));
    StatPanel(vec![
        Stat::new("Cost", human::format_cost(total), format!("{} hidden", human::format_dollars(total.hidden_usd)))
            .with_link(request.link_to("/reports")),
        Stat::new("Turns", human::format_count(total.calls), turns_note).with_link(request.link_to("/calls")),
        Stat::new("Most expensive turn", format!("#{}", turn.number), cells::format_call_cost(&turn.call))
            .with_link(request.link_to_call(&turn.call.id)),
        Stat::new("Cache read share", human::format_percent(detail.total.cache_read_share), "of all prompt tokens"),
        Stat::new("Avoidable", human::format_dollars(detail.findings.avoidable_usd), "by the fixes below"),
        Stat::new("Length", human::format_duration(detail.duration_ms * time::MILLISECOND), "first to last call"),
    ])
}

fn add_charts(page: &mut Page, request: &RequestContext, detail: &ConversationDetail) {
    let groups = &detail.turn_groups;
    let categories: Vec<_> = groups.iter().map(|group| build_category(request, group)).collect();
    let item_totals: Vec<_> = groups.iter().map(|group| group.items).collect();
    let unit = if detail.turns_per_group == 1 { "turn".into() } else { format!("{} turns", detail.turns_per_group) };
    let cost_chart = build_cost_chart(format!("Cost per {unit}"), categories.clone(), &item_totals);
    page.add_component(cost_chart.with_total(human::format_cost(&detail.total.measures)));
    page.add_component(build_token_chart(format!("Tokens per {unit}"), categories.clone(), &item_totals));

    let triggers = groups.iter().map(|group| Some(group.max_compaction_trigger? as f64));
    let context_sizes = groups.iter().map(|group| Some(group.max_context_tokens? as f64));
    let series = [
        Series::new_line("Compaction trigger", Color::ALERT, triggers),
        Series::new_line("Context", Color::ACCENT, context_sizes),
    ];
    let context_chart = Chart::new("Context size", Axis::Count, categories, series);
    page.add_component(context_chart.with_note("The prompt, in tokens, from which each turn was answered."));
}

fn build_category(request: &RequestContext, group: &TurnGroup) -> Category {
    let mut markers: Vec<_> =
        group.miss_causes.iter().map(|cause| Marker { class: "miss", text: format!("Miss: {cause}") }).collect();
    if group.has_compaction {
        markers.push(Marker { class: "compaction", text: "Compaction".into() });
    }
    let turns = if group.first_turn == group.last_turn {
        format!("Turn {}", group.first_turn)
    } else {
        format!("Turns {} to {}", group.first_turn, group.last_turn)
    };
    Category {
        axis_label: group.first_turn.to_string(),
        tooltip_title: format!("{turns} · {}", request.format_time(group.first_call_at.0)),
        href: Some(request.link_to_call(&group.most_expensive_call_id)),
        markers,
        is_incomplete: false,
    }
}

fn build_turn_table(request: &RequestContext, detail: &ConversationDetail) -> Table {
    let bar_scale = detail.most_expensive_turn.spend.measures.cost_usd.to_f64();
    let build_row = |Turn { number, call, spend }: &Turn| {
        vec![
            Cell::new_link(format!("#{number}"), request.link_to_call(&call.id)),
            request.format_time(call.timestamp.0).into(),
            cells::build_verdict_cell(call).with_bar(spend.measures.cost_usd.to_f64(), bar_scale),
            human::format_count(spend.measures.cache_read_tokens).into(),
            human::format_count(spend.cache_write_tokens).into(),
            human::format_count(spend.measures.input_tokens).into(),
            human::format_count(spend.measures.output_tokens).into(),
            cells::format_optional(call.context_tokens, human::format_count).into(),
            cells::format_call_cost(call).into(),
        ]
    };
    let mut columns =
        vec![Column::new_text("Turn"), Column::new_text("Time").hide_on_mobile(), Column::new_label("Cache")];
    for name in ["Read", "Written", "Uncached", "Output", "Context"] {
        columns.push(Column::new_number(name).hide_on_mobile());
    }
    columns.push(Column::new_number("Cost"));
    Table::new("Turns", columns).with_rows(detail.turns.iter().map(build_row))
}
