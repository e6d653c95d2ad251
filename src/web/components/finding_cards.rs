//! Findings as cards, each with its cause, its avoidable cost and its fix.

use askama::Template;

use super::{cells::format_label, link::Link};
use crate::{
    domain::{FindingCode, MissCause, Usd},
    export::human,
    query::{Finding, FindingList, FindingStatus},
    web::context::RequestContext,
};

/// The causes whose fix is a policy on the what-if page.
const REPLAYABLE_CAUSES: [MissCause; 4] =
    [MissCause::Expired, MissCause::NoBreakpoint, MissCause::BreakpointMisplaced, MissCause::SystemLostToCompaction];

#[derive(Template)]
#[template(path = "components/findings.html")]
pub struct FindingCards<'a> {
    title: &'static str,
    total: String,
    cards: Vec<Card<'a>>,
    full_list_link: Option<Link>,
    is_pending: bool,
}

struct Card<'a> {
    finding: &'a Finding,
    amount: String,
    is_resolved: bool,
    facts: String,
    links: Vec<Link>,
}

impl<'a> FindingCards<'a> {
    pub fn new(request: &RequestContext, title: &'static str, list: &'a FindingList) -> FindingCards<'a> {
        FindingCards::from_slice(request, title, &list.findings, list)
    }

    /// Shows at most `max_count` findings, and links to `full_list_path` if there are more.
    pub fn new_truncated(
        request: &RequestContext,
        title: &'static str,
        list: &'a FindingList,
        max_count: usize,
        full_list_path: &str,
    ) -> FindingCards<'a> {
        if list.findings.len() <= max_count {
            return FindingCards::new(request, title, list);
        }
        let text = format!("All {}", human::format_quantity(list.findings.len() as i64, "finding"));
        FindingCards {
            full_list_link: Some(Link::new(text, request.link_to(full_list_path))),
            ..FindingCards::from_slice(request, title, &list.findings[..max_count], list)
        }
    }

    fn from_slice(
        request: &RequestContext,
        title: &'static str,
        findings: &'a [Finding],
        list: &FindingList,
    ) -> FindingCards<'a> {
        let total = if list.avoidable_usd > Usd::ZERO {
            format!("{} avoidable", human::format_dollars(list.avoidable_usd))
        } else {
            String::new()
        };
        let cards = findings.iter().map(|finding| Card::new(request, finding)).collect();
        FindingCards { title, total, cards, full_list_link: None, is_pending: list.pending_calls > 0 }
    }
}

impl<'a> Card<'a> {
    fn new(request: &RequestContext, finding: &'a Finding) -> Card<'a> {
        let app = format_label(&finding.app);
        let calls_url = request.link_with_params("/calls", &[("app", app), ("only", finding.code)]);
        let mut links = vec![
            Link::new(app, request.link_with_params(&request.path, &[("app", app)])),
            Link::new(human::format_quantity(finding.calls, "call"), calls_url),
        ];
        if let Some(example) = &finding.example {
            links.push(Link::new("Example", request.link_to_call(&example.call)));
        }
        if matches!(finding.category.code, FindingCode::Cause(cause) if REPLAYABLE_CAUSES.contains(&cause)) {
            links.push(Link::new("Replay the fix", request.link_with_params("/whatif", &[("app", app)])));
        }
        let has_dollars = finding.avoidable_usd > Usd::ZERO || finding.miss_cost_usd > Usd::ZERO;
        let is_priced = has_dollars && finding.reason.is_none();
        let mut facts = Vec::new();
        if finding.error_usd > Usd::ZERO {
            facts.push(format!("The saving is within {} at 95% confidence.", human::format_dollars(finding.error_usd)));
        }
        if finding.miss_cost_usd > Usd::ZERO {
            facts.push(format!("Gross cost: {}.", human::format_dollars(finding.miss_cost_usd)));
        }
        facts.extend(human::describe_status(finding, &request.filter));
        Card {
            finding,
            amount: if is_priced { human::format_dollars(finding.avoidable_usd) } else { human::UNKNOWN.into() },
            is_resolved: finding.status == FindingStatus::Resolved,
            facts: facts.join(" "),
            links,
        }
    }
}
