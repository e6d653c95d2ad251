//! What the pages with a period share: a reader, the empty states, and the notices about incomplete data.

use crate::{
    domain::Micros,
    export::human,
    query::{self, LedgerReader, Measures, Params, TimeUnit},
    web::{
        components::{Link, Notice, Page, PageResult, SetupGuide, build_caveat_notices},
        context::RequestContext,
        error::HttpError,
    },
};

pub struct PageContext<'a> {
    request: &'a RequestContext,
    pub reader: LedgerReader,
    /// `None` when the ledger has no calls.
    last_call_time: Option<Micros>,
    pending_call_count: i64,
}

impl<'a> PageContext<'a> {
    pub async fn open(request: &'a RequestContext) -> Result<PageContext<'a>, HttpError> {
        let mut reader = request.open_reader().await?;
        let last_call_time = query::get_last_call_time(&mut reader).await?;
        let pending_call_count = reader.count_pending_calls().await?;
        Ok(PageContext { request, reader, last_call_time, pending_call_count })
    }

    /// Calls `add_content` if `total`, the total of the request's period and filters, has any calls.
    /// Otherwise the page shows why it is empty.
    pub async fn render_page(self, title: &str, total: &Measures, add_content: impl FnOnce(&mut Page)) -> PageResult {
        let request = self.request;
        // Releases the connection, because loading the setup guide can need one.
        drop(self.reader);
        let Some(last_call_time) = self.last_call_time else {
            let mut page = Page::new(request, title);
            page.add_component(SetupGuide::load_guide(request, true).await?);
            return page.into_html();
        };
        let mut page = Page::new(request, title).with_filter_bar(request);
        if *total == Measures::default() {
            page.add_component(build_empty_notice(request, last_call_time));
            return page.into_html();
        }
        if self.pending_call_count > 0 {
            let calls = human::format_quantity(self.pending_call_count, "call");
            let text = format!("Costs are complete, but analysis has {calls} to go. Reload in a moment.");
            page.add_component(Notice::new(text, None));
        }
        page.add_components(build_caveat_notices(request, total));
        add_content(&mut page);
        page.into_html()
    }
}

fn build_empty_notice(request: &RequestContext, last_call_time: Micros) -> Notice {
    if request.filter.is_filtered() {
        let period_params = request.params.to_period_and_filters().filter_by(|name, _| !Params::is_filter_name(name));
        let link = Link::new("Clear the filters", request.build_url(&request.path, &period_params));
        return Notice::new("No call in this period matches the filters.", Some(link));
    }
    let last_day = TimeUnit::Day.get_bucket(last_call_time, &request.filter.zone);
    let link = Link::new("Go to that day", request.build_url(&request.path, &request.build_period_params(&last_day)));
    let text = format!("No calls in this period. The latest is from {}.", request.format_time(last_call_time));
    Notice::new(text, Some(link))
}
