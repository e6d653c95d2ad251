//! The table of individual compactions on the pages of a conversation and of a call.

use super::{
    cells::format_optional,
    stats::Stat,
    table::{Cell, Column, Table},
};
use crate::{
    domain::CompactionKind,
    export::human,
    query::{BreakEven, CompactionEvent},
    web::context::RequestContext,
};

const NOTE: &str = "Sizes are in tokens. Saved covers all later turns. \
                    Turn 1 is the first on the shorter context.";

pub fn get_compaction_kind_title(kind: CompactionKind) -> &'static str {
    match kind {
        CompactionKind::Threshold => "By threshold",
        CompactionKind::OnDemand => "On demand",
        CompactionKind::Client => "By the client",
        CompactionKind::ContextEdit => "Context edit",
    }
}

pub fn build_compaction_stat(api_count: i64, client_count: i64) -> Stat {
    let note = match (api_count, client_count) {
        (_, 0) => "summaries by the API".into(),
        (0, _) => "by the client".into(),
        _ => format!(
            "{} by the API, {} by the client",
            human::format_count(api_count),
            human::format_count(client_count)
        ),
    };
    Stat::new("Compactions", human::format_count(api_count + client_count), note)
}

pub fn build_compaction_event_table(request: &RequestContext, events: &[CompactionEvent]) -> Table {
    let mut columns = vec![Column::new_text("Time"), Column::new_text("Kind").hide_on_mobile()];
    for name in ["Trigger", "Before", "After", "Summary", "Summarising", "Rebuilding"] {
        columns.push(Column::new_number(name).hide_on_mobile());
    }
    columns.extend([Column::new_number("Saved"), Column::new_text("Broke even")]);
    Table::new("Compactions", columns).with_note(NOTE).with_rows(events.iter().map(|event| build_row(request, event)))
}

fn build_row(request: &RequestContext, event: &CompactionEvent) -> Vec<Cell> {
    let time = request.format_time(event.timestamp.0);
    let estimate_prefix = if event.is_tokens_before_estimated { "≈ " } else { "" };
    vec![
        match &event.call_id {
            Some(id) => Cell::new_link(time, request.link_to_call(id)),
            None => time.into(),
        },
        get_compaction_kind_title(event.kind).into(),
        format_optional(event.trigger, human::format_count).into(),
        format_optional(event.tokens_before, |count| format!("{estimate_prefix}{}", human::format_count(count))).into(),
        format_optional(event.tokens_after, human::format_count).into(),
        format_optional(event.summary_tokens, human::format_count).into(),
        format_optional(event.summary_usd, human::format_fine_dollars).into(),
        format_optional(event.cache_rebuild_usd, human::format_fine_dollars).into(),
        format_optional(event.gross_saving_usd, human::format_fine_dollars).into(),
        build_break_even_cell(event),
    ]
}

fn build_break_even_cell(event: &CompactionEvent) -> Cell {
    match event.break_even {
        BreakEven::Reached { turn } => {
            let caveat = if event.kind == CompactionKind::Client { ", summary aside" } else { "" };
            Cell::from(format!("on turn {turn}{caveat}")).with_class("good")
        }
        BreakEven::NotReached { turn_count } => {
            Cell::from(format!("not in {}", human::format_quantity(turn_count, "turn"))).with_class("bad")
        }
        BreakEven::Unused => Cell::from("not used by a later turn").with_class("muted"),
        BreakEven::EmptySummary => Cell::from("never: no summary").with_class("bad"),
    }
}
