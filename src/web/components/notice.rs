use askama::Template;

use super::link::Link;
use crate::{export::human, query::Measures, web::context::RequestContext};

/// A banner that qualifies the page's numbers.
#[derive(Template)]
#[template(path = "components/notice.html")]
pub struct Notice {
    /// Backticks delimit code.
    text: String,
    link: Option<Link>,
}

impl Notice {
    pub fn new(text: impl Into<String>, link: Option<Link>) -> Notice {
        Notice { text: text.into(), link }
    }
}

/// Returns a notice for each way in which `total` is incomplete.
pub fn build_caveat_notices(request: &RequestContext, total: &Measures) -> Vec<Notice> {
    let build_notice = |(kind, text)| {
        let link = match kind {
            "unpriced" => Some(Link::new("Add a price", request.link_to("/prices"))),
            "incomplete" => Some(Link::new("See the calls", request.link_with_params("/calls", &[("only", kind)]))),
            _ => None,
        };
        Notice::new(text, link)
    };
    human::list_caveats(total).into_iter().map(build_notice).collect()
}
