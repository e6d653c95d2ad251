use crate::web::{
    components::{Page, PageResult, SetupGuide},
    context::RequestContext,
};

pub async fn show_setup(request: RequestContext) -> PageResult {
    let mut page = Page::new(&request, "Set-up");
    page.add_component(SetupGuide::load_guide(&request, false).await?);
    page.into_html()
}
