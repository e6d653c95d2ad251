use super::page_context::PageContext;
use crate::{
    query,
    web::{
        components::{FindingCards, Page, PageResult},
        context::RequestContext,
    },
};

const MAX_FINDING_CARDS: usize = 100;

pub async fn show_findings(request: RequestContext) -> PageResult {
    let mut context = PageContext::open(&request).await?;
    let report = query::get_findings_report(&mut context.reader, &request.filter, MAX_FINDING_CARDS).await?;
    let add_content = |page: &mut Page| {
        let cards =
            FindingCards::new_truncated(&request, "Findings", &report.list, MAX_FINDING_CARDS, "/api/v1/findings");
        page.add_component(cards);
    };
    context.render_page("Findings", &report.total, add_content).await
}
