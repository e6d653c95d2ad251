//! The error type of every handler.

use std::fmt::Display;

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};

use crate::{
    export,
    jobs::IngestError,
    query::{self, InvalidParameter},
    store,
};

const RETRY_AFTER_SECONDS: u32 = 2;

#[derive(Clone, Debug)]
pub struct HttpError {
    pub status: StatusCode,
    /// Backticks delimit code.
    pub message: String,
}

pub type JsonResult<T> = Result<Json<T>, HttpError>;

#[derive(serde::Serialize, utoipa::ToSchema)]
pub struct ErrorBody {
    error: String,
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> HttpError {
        HttpError { status, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> HttpError {
        HttpError::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl Into<String>) -> HttpError {
        HttpError::new(StatusCode::NOT_FOUND, message)
    }

    pub fn from_missing_call(id: &str) -> HttpError {
        HttpError::not_found(format!(
            "call `{id}` not found; it may have been deleted or replaced by a more complete copy"
        ))
    }

    pub fn from_missing_conversation(id: &str) -> HttpError {
        HttpError::not_found(format!("conversation `{id}` not found"))
    }

    pub fn from_body_error(cause: impl Display) -> HttpError {
        HttpError::bad_request(format!("cannot read the request body: {cause}"))
    }

    /// Logs `cause` and hides it from the client.
    pub fn from_internal_error(cause: impl Display) -> HttpError {
        tracing::error!(error = cause.to_string(), "request failed");
        HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, "internal server error; see the server log for the cause")
    }

    fn from_store_error(error: &store::Error) -> HttpError {
        if error.get_kind() != store::ErrorKind::Transient {
            return HttpError::from_internal_error(error);
        }
        tracing::error!(error = error.to_string(), "database operation failed");
        let message = match error {
            store::Error::Unavailable(message) => message,
            _ => "the database is full, busy or unreachable; retry the request (ingest is idempotent)",
        };
        HttpError::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(ErrorBody { error: self.message.clone() })).into_response();
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(header::RETRY_AFTER, RETRY_AFTER_SECONDS.into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        // `render_error_page` reads this extension.
        response.extensions_mut().insert(self);
        response
    }
}

impl From<InvalidParameter> for HttpError {
    fn from(error: InvalidParameter) -> HttpError {
        HttpError::bad_request(error.0)
    }
}

impl From<query::Error> for HttpError {
    fn from(error: query::Error) -> HttpError {
        match error {
            query::Error::InvalidParameter(cause) => cause.into(),
            query::Error::Store(cause) => cause.into(),
        }
    }
}

impl From<store::Error> for HttpError {
    fn from(error: store::Error) -> HttpError {
        HttpError::from_store_error(&error)
    }
}

impl From<export::Error> for HttpError {
    fn from(error: export::Error) -> HttpError {
        match &error {
            export::Error::Store(cause) => HttpError::from_store_error(cause),
            _ => HttpError::from_internal_error(error),
        }
    }
}

impl From<IngestError> for HttpError {
    fn from(error: IngestError) -> HttpError {
        match error {
            IngestError::Input(cause, _) => HttpError::from_body_error(cause),
            IngestError::Store(cause) => HttpError::from_store_error(&cause),
            IngestError::Upload(_) | IngestError::Stopped => HttpError::from_internal_error(error),
        }
    }
}
