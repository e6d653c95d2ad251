//! The short conversation ranking on the overview and on the compaction page.

use super::{
    cells::{build_summary_cell, format_conversation_cost},
    table::{Column, Table},
};
use crate::{export::human, query::ConversationSummary, web::context::RequestContext};

pub fn build_conversation_table(request: &RequestContext, title: &str, conversations: &[ConversationSummary]) -> Table {
    let bar_scale = conversations.iter().map(|conversation| conversation.cost_usd).max().unwrap_or_default();
    let build_row = |conversation: &ConversationSummary| {
        let prefix = conversation.app.as_ref().map_or_default(|app| format!("{app} · "));
        vec![
            build_summary_cell(request, conversation, &prefix)
                .with_bar(conversation.cost_usd.to_f64(), bar_scale.to_f64()),
            human::format_count(conversation.calls).into(),
            human::format_count(conversation.compactions).into(),
            format_conversation_cost(conversation, human::format_dollars).into(),
        ]
    };
    let columns = [
        Column::new_label("Conversation"),
        Column::new_number("Calls"),
        Column::new_number("Compactions").hide_on_mobile(),
        Column::new_number("Cost"),
    ];
    Table::new(title, columns).with_rows(conversations.iter().map(build_row))
}
