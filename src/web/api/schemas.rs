//! The parts of the OpenAPI document that no handler's Rust types generate.

use utoipa::{
    OpenApi, ToSchema,
    openapi::{
        Content, Ref, ResponseBuilder, Server,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use crate::web::error::ErrorBody;

/// What any operation can answer, by status.
const ERROR_RESPONSES: [(&str, &str); 5] = [
    ("400", "A parameter is unknown or invalid, or the body cannot be read"),
    ("401", "The key is missing or unknown"),
    ("403", "The key's role, the `Host` header or the origin is not allowed"),
    ("503", "The server is busy, or its database is unavailable. Retry after `Retry-After` seconds"),
    ("default", "Any other error"),
];

/// Their errors are an [`OtlpStatus`].
pub const OTLP_PATHS: [&str; 3] = ["/v1/traces", "/v1/logs", "/v1/metrics"];

/// OTLP's `google.rpc.Status`. The response to a protobuf request is protobuf too.
#[derive(ToSchema)]
#[expect(dead_code, reason = "only declares the schema; `formats` encodes the body")]
struct OtlpStatus {
    message: String,
}

/// One logged call. Every other format in `docs/sending-logs.md` is also accepted.
#[derive(ToSchema)]
#[expect(dead_code, reason = "only declares the schema; `formats` parses the body")]
pub struct Exchange {
    /// A message, an error body, the text of an event stream, or an array of its events.
    response: serde_json::Value,
    request: Option<serde_json::Value>,
    /// The start time of the request: RFC 3339, or epoch seconds or milliseconds.
    timestamp: Option<serde_json::Value>,
    duration_ms: Option<u64>,
    first_byte_ms: Option<u64>,
    conversation_id: Option<String>,
    app: Option<String>,
    user: Option<String>,
    tags: Option<std::collections::BTreeMap<String, String>>,
    url: Option<String>,
    status: Option<u16>,
    request_headers: Option<serde_json::Value>,
    response_headers: Option<serde_json::Value>,
}

#[derive(OpenApi)]
#[openapi(
    info(title = "Tollbook", description = "Cost and cache analytics for the Claude API. Except for OTLP, every error is an `ErrorBody`."),
    components(schemas(ErrorBody, OtlpStatus)),
    security((), ("key" = [])),
)]
struct BaseDocument;

/// Returns the document without any paths.
pub fn build_base_document(base_path: &str) -> utoipa::openapi::OpenApi {
    let mut document = BaseDocument::openapi();
    let bearer_scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("key", bearer_scheme);
    document.servers = Some(vec![Server::new(if base_path.is_empty() { "/" } else { base_path })]);
    document
}

/// Keeps the responses that an operation declares itself.
pub fn add_error_responses(document: &mut utoipa::openapi::OpenApi) {
    for (path, item) in &mut document.paths.paths {
        let schema_name = if OTLP_PATHS.contains(&path.as_str()) { OtlpStatus::name() } else { ErrorBody::name() };
        for operation in [&mut item.get, &mut item.post, &mut item.delete].into_iter().flatten() {
            for (status, description) in ERROR_RESPONSES {
                let content = Content::new(Some(Ref::from_schema_name(schema_name.clone())));
                let response = ResponseBuilder::new().description(description).content("application/json", content);
                operation.responses.responses.entry(status.into()).or_insert(response.into());
            }
        }
    }
}
