use super::page_context::PageContext;
use crate::{
    export::human,
    query::{self, CallKind, CallList, CallQuery, CallView, get_advice},
    web::{
        components::{Cell, Column, Link, PageResult, Table, cells},
        context::RequestContext,
    },
};

const PAGE_SIZE: usize = 50;

pub async fn show_calls(request: RequestContext) -> PageResult {
    let call_query = CallQuery { is_newest_first: true, page_size: PAGE_SIZE, ..CallQuery::parse(&request.params)? };
    let mut context = PageContext::open(&request).await?;
    let total = query::get_total(&mut context.reader, &request.filter).await?;
    let list = query::list_calls(&mut context.reader, &request.filter, call_query).await?;
    context.render_page("Calls", &total, |page| page.add_component(build_table(&request, call_query, &list))).await
}

fn build_table(request: &RequestContext, call_query: CallQuery, list: &CallList) -> Table {
    let columns = [
        Column::new_text("Time"),
        Column::new_label("App").hide_on_mobile(),
        Column::new_label("Conversation").hide_on_mobile(),
        Column::new_label("Model").hide_on_mobile(),
        Column::new_label("Cache"),
        Column::new_number("Context").hide_on_mobile(),
        Column::new_number("Cost"),
    ];
    let mut table = Table::new("Calls, newest first", columns)
        .with_rows(list.calls.iter().map(|call| build_row(request, call)))
        .with_empty_message("No call matches.");
    if let Some(CallKind::Code(code)) = call_query.kind {
        let advice = get_advice(code);
        table = table.with_note(format!("{}. {}", advice.title, advice.fix));
    }
    if call_query.cursor.is_some() {
        table = table.with_links([Link::new("← Newest", request.link_to_self("cursor", ""))]);
    }
    if let Some(cursor) = &list.next {
        table = table.with_links([Link::new("Older →", request.link_to_self("cursor", cursor))]);
    }
    table
}

fn build_row(request: &RequestContext, call: &CallView) -> Vec<Cell> {
    vec![
        Cell::new_link(request.format_time(call.timestamp.0), request.link_to_call(&call.id)),
        cells::format_label(&call.app).into(),
        cells::build_conversation_cell(request, call).unwrap_or_else(|| human::UNKNOWN.into()),
        call.model.as_str().into(),
        cells::build_verdict_cell(call),
        cells::format_optional(call.context_tokens, human::format_count).into(),
        cells::format_call_cost(call).into(),
    ]
}
