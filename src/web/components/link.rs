use crate::web::context::RequestContext;

#[derive(Clone, Debug)]
pub struct Link {
    pub text: String,
    pub href: String,
    /// Sets `aria-current`.
    pub is_current: bool,
}

impl Link {
    pub fn new(text: impl Into<String>, href: String) -> Link {
        Link { text: text.into(), href, is_current: false }
    }

    pub fn with_current(self, is_current: bool) -> Link {
        Link { is_current, ..self }
    }
}

/// Returns the links to the pages before and after `current_page`, which counts from 1.
pub fn build_pagination_links(request: &RequestContext, current_page: usize, next_page: Option<usize>) -> Vec<Link> {
    let build_link =
        |text, page: usize| Link::new(text, request.build_url(&request.path, &request.params.with("page", page)));
    let mut links = Vec::new();
    if current_page > 1 {
        links.push(build_link("← Previous", current_page - 1));
    }
    if let Some(page) = next_page {
        links.push(build_link("Next →", page));
    }
    links
}
