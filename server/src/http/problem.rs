//! Errors as responses: `{"error": {"code": "no_such_table", "message": "…"}}`.

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use fulmar_database::{Cause, Error, ErrorKind};
use serde_json::json;

pub(super) type Result<T, E = Problem> = std::result::Result<T, E>;

pub(super) struct Problem {
    pub status: StatusCode,
    pub error: Error,
}

impl Problem {
    /// A fault in the request itself, rather than in its statement or rows.
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let kind = match status {
            StatusCode::FORBIDDEN => ErrorKind::Forbidden,
            _ => ErrorKind::Invalid,
        };
        Self { status, error: Error::new(kind, message) }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self { status: classify(&error).0, error }
    }
}

impl From<QueryRejection> for Problem {
    fn from(rejection: QueryRejection) -> Self {
        Self::new(StatusCode::BAD_REQUEST, rejection.body_text())
    }
}

impl From<PathRejection> for Problem {
    fn from(rejection: PathRejection) -> Self {
        Self::new(StatusCode::BAD_REQUEST, rejection.body_text())
    }
}

/// Clients and proxies repeat a request after 429 and 503, so those mean that nothing was changed.
fn classify(error: &Error) -> (StatusCode, &'static str) {
    match (error.kind(), error.cause()) {
        (ErrorKind::InDoubt, _) => (StatusCode::INTERNAL_SERVER_ERROR, "in_doubt"),
        (ErrorKind::Unauthenticated, _) => (StatusCode::UNAUTHORIZED, "unauthenticated"),
        (ErrorKind::Forbidden, _) => (StatusCode::FORBIDDEN, "forbidden"),
        (_, Cause::RateLimited) => (StatusCode::TOO_MANY_REQUESTS, "rate_limited"),
        (_, Cause::Overloaded) => (StatusCode::SERVICE_UNAVAILABLE, "overloaded"),
        (_, Cause::ShuttingDown) => (StatusCode::SERVICE_UNAVAILABLE, "shutting_down"),
        (_, Cause::TimedOut) => (StatusCode::GATEWAY_TIMEOUT, "timed_out"),
        (_, Cause::TooLarge) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
        (_, Cause::Conflict) => (StatusCode::CONFLICT, "conflict"),
        (_, Cause::AlreadyExists) => (StatusCode::CONFLICT, "already_exists"),
        (_, Cause::VersionExpired) => (StatusCode::GONE, "version_expired"),
        (_, Cause::Syntax) => (StatusCode::BAD_REQUEST, "syntax"),
        (_, Cause::NoSuchTable) => (StatusCode::BAD_REQUEST, "no_such_table"),
        (ErrorKind::Invalid, _) => (StatusCode::BAD_REQUEST, "invalid"),
        (ErrorKind::Unsupported, _) => (StatusCode::BAD_REQUEST, "unsupported"),
        (ErrorKind::Cancelled, _) => (StatusCode::CONFLICT, "cancelled"),
        (ErrorKind::Exhausted, _) => (StatusCode::INSUFFICIENT_STORAGE, "exhausted"),
        (ErrorKind::Unavailable | ErrorKind::Locked | ErrorKind::Closed, _) => {
            (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
        }
        (ErrorKind::Damaged, _) => (StatusCode::INTERNAL_SERVER_ERROR, "damaged"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self { status, error } = self;
        let body = json!({ "error": { "code": classify(&error).1, "message": error.to_string() } });
        let mut response = (status, Json(body)).into_response();
        let headers = response.headers_mut();
        match status {
            StatusCode::UNAUTHORIZED => {
                let challenge = r#"Basic realm="Fulmar", charset="UTF-8""#;
                headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static(challenge));
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                let seconds = error.retry_after().unwrap_or_default().as_secs_f64().ceil() as u64;
                headers.insert(RETRY_AFTER, seconds.max(1).into());
            }
            _ => {}
        }
        response
    }
}
