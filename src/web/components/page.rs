//! The page layout: navigation, title, filter bar and a list of components.

use askama::Template;
use axum::response::Html;

use super::{filter_bar::FilterBar, link::Link};
use crate::web::{context::RequestContext, error::HttpError};

const NAVIGATION: [(&str, &str); 10] = [
    ("Overview", "/"),
    ("Conversations", "/conversations"),
    ("Calls", "/calls"),
    ("Findings", "/findings"),
    ("Cache", "/cache"),
    ("Compaction", "/compaction"),
    ("What-if", "/whatif"),
    ("Reports", "/reports"),
    ("Prices", "/prices"),
    ("Set-up", "/setup"),
];

pub type PageResult = Result<Html<String>, HttpError>;

#[derive(Template)]
#[template(path = "page.html")]
pub struct Page {
    base_path: String,
    title: String,
    navigation: Vec<Link>,
    is_signed_in: bool,
    is_demo: bool,
    filter_bar: Option<FilterBar>,
    rendered_components: Vec<String>,
}

impl Page {
    pub fn new(request: &RequestContext, title: impl Into<String>) -> Page {
        let section_path = if request.path == "/reconcile" { "/reports" } else { &request.path };
        let build_link = |(text, path): (&str, &str)| {
            let is_current = section_path == path || (path != "/" && section_path.starts_with(path));
            Link::new(text, request.link_to(path)).with_current(is_current)
        };
        Page {
            base_path: request.state.settings.base_path.clone(),
            title: title.into(),
            navigation: NAVIGATION.map(build_link).into(),
            is_signed_in: request.is_signed_in,
            is_demo: request.state.settings.is_demo,
            filter_bar: None,
            rendered_components: Vec::new(),
        }
    }

    pub fn with_filter_bar(self, request: &RequestContext) -> Page {
        Page { filter_bar: Some(FilterBar::new(request)), ..self }
    }

    pub fn add_component(&mut self, component: impl Template) {
        self.rendered_components.push(component.to_string());
    }

    pub fn add_components(&mut self, components: impl IntoIterator<Item = impl Template>) {
        for component in components {
            self.add_component(component);
        }
    }

    pub fn into_html(self) -> PageResult {
        self.render().map(Html).map_err(HttpError::from_internal_error)
    }
}
