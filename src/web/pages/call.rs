//! One call: its cost arithmetic, its prompt and its verdict.

use askama::Template;
use axum::extract::Path;
use itertools::Itertools;

use crate::{
    domain::{Usd, time},
    export::human,
    query::{self, CallDetail, CallReference, CallView, VerdictDetail},
    web::{
        components::{
            Cell, Column, DefinitionList, Notice, Page, PageResult, PromptDiagram, Stat, StatPanel, Table,
            build_compaction_event_table, cells,
        },
        context::RequestContext,
        error::HttpError,
    },
};

const AGGREGATE_NOTE: &str = "This is a sum over several requests: a whole batch, or the part of a session's or an agent's total that no other call shows.";

#[derive(Template)]
#[template(path = "components/verdict.html")]
struct VerdictPanel<'a> {
    headline: Cell,
    evidence: DefinitionList,
    verdict: &'a VerdictDetail,
}

#[derive(Template)]
#[template(path = "components/summary.html")]
struct SummaryPanel<'a> {
    text: &'a str,
}

pub async fn show_call(request: RequestContext, Path(id): Path<String>) -> PageResult {
    let detail = query::get_call(&mut request.open_reader().await?, &id).await?;
    let detail = detail.ok_or_else(|| HttpError::from_missing_call(&id))?;
    let call = &detail.call;
    let mut page = Page::new(&request, call.message_id.as_deref().or(call.request_id.as_deref()).unwrap_or("Call"));
    for description in &detail.assumption_descriptions {
        page.add_component(Notice::new(format!("Assumed: {description}"), None));
    }
    if detail.is_aggregate {
        page.add_component(Notice::new(AGGREGATE_NOTE, None));
    }
    page.add_component(build_stats(&detail));
    if let Some(verdict) = detail.verdict.as_ref().filter(|_| !detail.is_aggregate) {
        page.add_component(VerdictPanel::new(&request, call, verdict));
    }
    page.add_components(detail.prompts.iter().map(PromptDiagram::new));
    page.add_component(build_cost_table(&detail));
    if !detail.compaction_events.is_empty() {
        page.add_component(build_compaction_event_table(&request, &detail.compaction_events));
    }
    page.add_components(detail.summaries.iter().map(|text| SummaryPanel { text }));
    page.add_component(build_details(&request, &detail));
    page.into_html()
}

fn build_stats(detail: &CallDetail) -> StatPanel {
    let call = &detail.call;
    let hidden_cost = cells::format_optional(detail.cost_total, |total| human::format_fine_dollars(total.hidden_usd));
    let avoidable_cost = if detail.cost_total.is_some() {
        human::format_fine_dollars(call.avoidable_usd)
    } else {
        human::UNKNOWN.into()
    };
    let context_note = if detail.is_usage_summed { "summed usage does not tell" } else { "tokens in the last prompt" };
    StatPanel(vec![
        Stat::new("Cost", cells::format_call_cost(call), <&str>::from(call.confidence)),
        Stat::new("Hidden cost", hidden_cost, "not in top-level usage"),
        Stat::new("Context", cells::format_optional(call.context_tokens, human::format_count), context_note),
        Stat::new("Avoidable", avoidable_cost, "by the fixes below"),
    ])
}

impl<'a> VerdictPanel<'a> {
    fn new(request: &RequestContext, call: &CallView, verdict: &'a VerdictDetail) -> VerdictPanel<'a> {
        let mut evidence = DefinitionList::new("Evidence");
        if let Some(cache) = &call.cache {
            let idle_time = verdict.idle_ms.map(|idle_ms| human::format_duration(idle_ms * time::MILLISECOND));
            let compared_with = verdict.compared_with.as_ref().map(|other| build_reference_cell(request, other));
            evidence.add_optional_entry("Place", cache.path.as_deref().map(build_code_cell));
            evidence.add_optional_entry("Change", cache.change.as_deref());
            evidence.add_optional_entry("Unused for", idle_time);
            if cache.missed_tokens > 0 {
                evidence.add_entry("Tokens not read", human::format_count(cache.missed_tokens));
            }
            evidence.add_optional_entry("Compared with", compared_with);
            evidence.add_optional_entry("The API's own diagnosis", cache.api_diagnosis.as_deref().map(build_code_cell));
        }
        VerdictPanel { headline: cells::build_verdict_cell(call), evidence, verdict }
    }

    /// Returns an empty string for zero.
    fn format_amount_suffix(&self, amount: &Usd) -> String {
        if *amount > Usd::ZERO { format!(", {}", human::format_fine_dollars(*amount)) } else { String::new() }
    }
}

fn build_cost_table(detail: &CallDetail) -> Table {
    let rows = detail.cost_lines.iter().map(|cost_line| {
        let line = &cost_line.line;
        let iteration = match cost_line.iteration_index {
            Some(index) => format!("{}. {}", index + 1, detail.call.iterations[index].kind),
            None => "Fees".into(),
        };
        let cost = match line.cost_usd {
            _ if !cost_line.billed => "free refusal".into(),
            Some(cost) => human::format_exact_dollars(cost),
            None => "unpriced".into(),
        };
        vec![
            iteration.into(),
            format!("{}, {}", line.model, line.terms).into(),
            line.item.get_title().into(),
            human::format_count(line.quantity).into(),
            human::format_unit_price(line.item, line.unit_price_usd).into(),
            cost.into(),
        ]
    });
    let columns = [
        Column::new_text("Iteration").hide_on_mobile(),
        Column::new_label("Model and terms").hide_on_mobile(),
        Column::new_text("Item"),
        Column::new_number("Quantity"),
        Column::new_number("× Rate"),
        Column::new_number("= Cost"),
    ];
    let table = Table::new("Cost", columns).with_rows(rows).with_empty_message("No tokens were billed.");
    match detail.cost_total {
        Some(total) if !detail.call.iterations.is_empty() => {
            let note =
                format!("Top-level usage alone would give {}.", human::format_exact_dollars(total.top_level_usd));
            let cost = human::format_exact_dollars(total.cost_usd);
            table.with_note(note).with_total(["", "", "Total", "", "", &cost].map(Cell::from).into())
        }
        _ => table,
    }
}

fn build_details(request: &RequestContext, detail: &CallDetail) -> DefinitionList {
    let call = &detail.call;
    let build_filter_cell =
        |name: &str, value: &str| Cell::new_link(value, request.link_with_params("/", &[(name, value)]));
    let time_suffix = if call.timed { "" } else { " (time of receipt)" };
    let duration =
        detail.duration_ms.map(|duration_ms| human::format_duration(duration_ms.cast_signed() * time::MILLISECOND));
    let mut list = DefinitionList::new("Details");
    list.add_entry("Time", format!("{}{time_suffix}", request.filter.format_time(call.timestamp.0)));
    list.add_optional_entry("Duration", duration);
    list.add_optional_entry("Conversation", cells::build_conversation_cell(request, call));
    list.add_optional_entry("Continues", detail.parent.as_ref().map(|parent| build_reference_cell(request, parent)));
    list.add_entry("App", build_filter_cell("app", cells::format_label(&call.app)));
    list.add_optional_entry("User", call.user.as_deref().map(|user| build_filter_cell("user", user)));
    list.add_entry("Model", build_filter_cell("model", &call.model));
    list.add_optional_entry("Deployment", detail.deployment.as_deref());
    list.add_entry("Breakpoints", format_breakpoints(detail));
    list.add_optional_entry("Request id", call.request_id.as_deref().map(build_code_cell));
    list.add_entry("Source", call.source);
    for (tag, value) in &call.tags {
        let name = format!("tag.{tag}");
        list.add_entry(&name, build_filter_cell(&name, value));
    }
    list
}

fn format_breakpoints(detail: &CallDetail) -> String {
    match &detail.call.breakpoints[..] {
        _ if !detail.has_request => "unknown: the log has no request".into(),
        [] => "none".into(),
        breakpoints => {
            breakpoints.iter().map(|breakpoint| format!("{} ({})", breakpoint.placement, breakpoint.ttl)).join(", ")
        }
    }
}

fn build_reference_cell(request: &RequestContext, call: &CallReference) -> Cell {
    Cell::new_link(format!("the call of {}", request.format_time(call.timestamp.0)), request.link_to_call(&call.id))
}

fn build_code_cell(text: &str) -> Cell {
    Cell::from(text).with_class("mono")
}
