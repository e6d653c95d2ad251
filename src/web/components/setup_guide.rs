use askama::Template;

use crate::web::{context::RequestContext, error::HttpError};

/// The commands that send logs to this server.
#[derive(Template)]
#[template(path = "components/setup.html")]
pub struct SetupGuide {
    server_url: String,
    requires_key: bool,
    is_ledger_empty: bool,
    is_demo: bool,
}

impl SetupGuide {
    pub async fn load_guide(request: &RequestContext, is_ledger_empty: bool) -> Result<SetupGuide, HttpError> {
        let requires_key = !request.state.keyring.get_keys().await?.is_empty();
        let is_demo = request.state.settings.is_demo;
        Ok(SetupGuide { server_url: request.server_url.clone(), requires_key, is_ledger_empty, is_demo })
    }
}
