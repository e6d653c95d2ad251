use askama::Template;

use super::page_context::PageContext;
use crate::{
    export::human,
    query::{self, ConversationList, ConversationOrder, ConversationQuery, ConversationSummary, Params},
    web::{
        components::{Cell, Column, Page, PageResult, Table, build_pagination_links, cells},
        context::RequestContext,
    },
};

const NOTE: &str = "Figures cover the calls in this period and these filters. \
                    Ids that start with `auto-` were worked out from content.";

#[derive(Template)]
#[template(path = "components/search.html")]
struct SearchForm<'a> {
    action: String,
    text: &'a str,
    hidden_params: Params,
}

pub async fn show_conversations(request: RequestContext) -> PageResult {
    let conversation_query = ConversationQuery::parse(&request.params)?;
    let mut context = PageContext::open(&request).await?;
    let list = query::list_conversations(&mut context.reader, &request.filter, &conversation_query).await?;
    let add_content = |page: &mut Page| {
        page.add_component(SearchForm {
            action: request.build_url(&request.path, &Params::default()),
            text: conversation_query.search.as_deref().unwrap_or_default(),
            hidden_params: request.params.without(&["q", "page"]),
        });
        page.add_component(build_table(&request, &conversation_query, &list));
    };
    context.render_page("Conversations", &list.total, add_content).await
}

fn build_table(request: &RequestContext, conversation_query: &ConversationQuery, list: &ConversationList) -> Table {
    let build_sortable_column = |name: &str, order: ConversationOrder| {
        let href = request.link_to_self("sort", <&str>::from(order));
        Column::new_number(name).with_sort_link(href, order == conversation_query.order)
    };
    let columns = [
        Column::new_label("Conversation"),
        Column::new_label("App").hide_on_mobile(),
        build_sortable_column("Last call", ConversationOrder::Recent).hide_on_mobile(),
        build_sortable_column("Calls", ConversationOrder::Calls),
        Column::new_number("Read share").hide_on_mobile(),
        build_sortable_column("Compactions", ConversationOrder::Compactions).hide_on_mobile(),
        build_sortable_column("Miss cost", ConversationOrder::Avoidable).hide_on_mobile(),
        build_sortable_column("Cost", ConversationOrder::Cost),
    ];
    Table::new("Conversations", columns)
        .with_note(NOTE)
        .with_rows(list.conversations.iter().map(|conversation| build_row(request, conversation)))
        .with_empty_message("No conversation matches.")
        .with_links(build_pagination_links(request, conversation_query.page, list.next_page))
}

fn build_row(request: &RequestContext, conversation: &ConversationSummary) -> Vec<Cell> {
    let app = cells::format_label(&conversation.app);
    vec![
        cells::build_summary_cell(request, conversation, ""),
        Cell::new_link(app, request.link_to_self("app", app)),
        request.format_time(conversation.last_call_time).into(),
        human::format_count(conversation.calls).into(),
        human::format_percent(conversation.cache_read_share).into(),
        human::format_count(conversation.compactions).into(),
        human::format_fine_dollars(conversation.avoidable_usd).into(),
        cells::format_conversation_cost(conversation, human::format_fine_dollars).into(),
    ]
}
