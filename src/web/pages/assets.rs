//! Static files that are embedded in the binary.

use axum::{
    extract::Path,
    http::header,
    response::{IntoResponse, Response},
};

use crate::web::error::HttpError;

pub async fn get_asset(Path(name): Path<String>) -> Result<Response, HttpError> {
    let (content_type, content) = match name.as_str() {
        "style.css" => ("text/css; charset=utf-8", include_str!("../../../static/style.css")),
        "icon.svg" => ("image/svg+xml", include_str!("../../../static/icon.svg")),
        "tollbook_hook.py" => ("text/plain; charset=utf-8", include_str!("../../../static/tollbook_hook.py")),
        "tollbook-hook.mjs" => ("text/javascript; charset=utf-8", include_str!("../../../static/tollbook-hook.mjs")),
        _ => return Err(HttpError::not_found(format!("static file `{name}` not found"))),
    };
    Ok(([(header::CONTENT_TYPE, content_type), (header::CACHE_CONTROL, "max-age=300")], content).into_response())
}
