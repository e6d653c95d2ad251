//! Formats values that appear in the tables of several pages.

use itertools::Itertools;

use super::table::Cell;
use crate::{
    domain::{CacheOutcome, Confidence, MissCause, Usd},
    export::human,
    query::{CallView, ConversationSummary, NO_LABEL, SpendSummary},
    web::context::RequestContext,
};

pub fn format_label(label: &Option<String>) -> &str {
    label.as_deref().unwrap_or(NO_LABEL)
}

pub fn format_optional<T>(value: Option<T>, format_value: impl FnOnce(T) -> String) -> String {
    value.map_or(human::UNKNOWN.into(), format_value)
}

pub fn format_spend_cost(spend: &SpendSummary) -> String {
    let cost = human::format_cost(&spend.measures);
    if spend.is_lower_bound { format!("≥ {cost}") } else { cost }
}

pub fn format_call_cost(call: &CallView) -> String {
    match call.cost_usd {
        None => "unpriced".into(),
        Some(cost) if call.confidence == Confidence::Incomplete => format!("≥ {}", human::format_fine_dollars(cost)),
        Some(cost) => human::format_fine_dollars(cost),
    }
}

/// Its title or slug, or else its id, above its project and branch.
pub fn build_summary_cell(request: &RequestContext, conversation: &ConversationSummary, prefix: &str) -> Cell {
    let ConversationSummary { id, app, labels, .. } = conversation;
    let name = labels.get_display_name().unwrap_or(id);
    let slug = labels.slug.as_ref().filter(|_| labels.title.is_some());
    let details = [slug, labels.project.as_ref(), labels.branch.as_ref()];
    Cell::new_link(format!("{prefix}{name}"), request.link_to_conversation(id, app.as_deref()))
        .with_detail(itertools::join(details.into_iter().flatten(), " · "))
}

pub fn format_conversation_cost(conversation: &ConversationSummary, format_amount: fn(Usd) -> String) -> String {
    match conversation.cost_usd {
        cost if conversation.uncertain_calls == 0 => format_amount(cost),
        Usd::ZERO => human::UNKNOWN.into(),
        cost => format!("≥ {}", format_amount(cost)),
    }
}

/// Returns `None` until analysis has derived the call's conversation id.
pub fn build_conversation_cell(request: &RequestContext, call: &CallView) -> Option<Cell> {
    let id = call.conversation_id.as_deref()?;
    Some(Cell::new_link(id, request.link_to_conversation(id, call.app.as_deref())))
}

/// Shows the cache outcome, its cause and the other finding codes, in red if the call has an avoidable cost.
pub fn build_verdict_cell(call: &CallView) -> Cell {
    if let Some(error) = &call.error {
        return Cell::from(format!("failed: {error}")).with_class("bad");
    }
    let Some(cache) = &call.cache else { return Cell::from("not yet analysed").with_class("muted") };
    let mut terms: Vec<&str> = vec![cache.outcome.into()];
    // A first use is not worth a mention for a call that did not ask for caching.
    if let Some(cause) = cache.cause
        && !(cache.outcome == CacheOutcome::Off && cause == MissCause::FirstUse)
    {
        terms.push(cause.into());
    }
    terms.extend(&cache.findings);
    if call.compactions > 0 {
        terms.push("compacted");
    }
    let class = match cache.outcome {
        _ if call.avoidable_usd > Usd::ZERO => "bad wrap",
        CacheOutcome::Hit => "good wrap",
        _ => "muted wrap",
    };
    Cell::from(terms.into_iter().unique().join(" · ")).with_class(class)
}
