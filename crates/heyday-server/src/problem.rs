//! Why a request was not served, as a status and a sentence. Errors from the layers below get their statuses here.

use axum::http::header::{ALLOW, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use heyday_db::RequestError;
use heyday_query::ReadError;
use serde::Serialize;
use utoipa::ToSchema;

use crate::json::uncached;

pub(crate) type Result<T, E = Problem> = std::result::Result<T, E>;

/// Refuses a request with 400 unless something holds of it.
pub(crate) fn require(holds: bool, why: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Problem::bad_request(why)) }
}

/// Why a request was not served.
#[derive(Clone, Debug, Serialize, ToSchema, thiserror::Error)]
#[error("{error}")]
pub(crate) struct Problem {
    #[serde(skip)]
    status: StatusCode,
    /// A header that the status calls for.
    #[serde(skip)]
    header: Option<(HeaderName, &'static str)>,
    /// The cause, and the setting to change if a limit was hit.
    error: String,
}

impl Problem {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        let header = match status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        Self { status, header, error: error.into() }
    }

    pub fn wrong_method(methods: &'static str) -> Self {
        let problem = Self::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes {methods}"));
        Self { header: Some((ALLOW, methods)), ..problem }
    }

    pub fn no_route() -> Self {
        Self::not_found("there is no such route; /openapi.json lists them")
    }

    pub fn not_found(error: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    pub fn unavailable(error: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }

    pub fn too_many(error: &str) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, error)
    }

    /// For senders that try again only after some statuses: 503, if another try may succeed and it would not say so.
    pub fn retryable(self) -> Self {
        let may_pass = self.status.is_server_error() || self.status == StatusCode::REQUEST_TIMEOUT;
        if may_pass { Self::unavailable(self.error) } else { self }
    }

    pub fn is_not_found(&self) -> bool {
        self.status == StatusCode::NOT_FOUND
    }

    pub fn bad_request(error: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn not_published(what: &str) -> Self {
        let has = "lists by count for 1m, 1h and 1d, and each place's trends of the hour, with their history";
        Self::not_found(format!("ask `heyday serve` for {what}; `heyday api` has only {has}"))
    }

    pub fn stopping() -> Self {
        Self::unavailable("the server is stopping")
    }
}

impl From<RequestError> for Problem {
    fn from(refusal: RequestError) -> Self {
        let status = match refusal {
            RequestError::KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            RequestError::TooManyStreams(_)
            | RequestError::TooManyRules(..)
            | RequestError::NoRoomForRules
            | RequestError::FeedTooLarge(_)
            | RequestError::AliasOfBlocked(_)
            | RequestError::NotForPosts(_)
            | RequestError::OnlyForPosts(_) => StatusCode::BAD_REQUEST,
            RequestError::FeedMoved(_) => StatusCode::PRECONDITION_FAILED,
            RequestError::NoStream(_) => StatusCode::NOT_FOUND,
            RequestError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, refusal.to_string())
    }
}

impl From<ReadError> for Problem {
    fn from(error: ReadError) -> Self {
        let why = error.to_string();
        match error {
            ReadError::NoStream(_)
            | ReadError::BeyondHistory { .. }
            | ReadError::WithinAnHour { .. }
            | ReadError::WithinADay { .. }
            | ReadError::BeyondMinutes
            | ReadError::BeyondEvents { .. }
            | ReadError::OnlySums
            | ReadError::NoBaseline
            | ReadError::ScopeNotCounted(_)
            | ReadError::Blocked
            | ReadError::NotPublic => Self::not_found(why),
            ReadError::ScanTooLarge { .. } | ReadError::ScanTooSlow { .. } => Self::bad_request(why),
            ReadError::Cancelled | ReadError::NotCached | ReadError::Outdated | ReadError::Unavailable(_) => {
                Self::unavailable(why)
            }
        }
    }
}

impl From<heyday_db::Error> for Problem {
    fn from(error: heyday_db::Error) -> Self {
        RequestError::from(error).into()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let header = self.header.clone().map(|header| [header]);
        (self.status, header, uncached(&self)).into_response()
    }
}

/// Work on another thread is lost only when the runtime shuts down.
impl From<tokio::task::JoinError> for Problem {
    fn from(_: tokio::task::JoinError) -> Self {
        Self::stopping()
    }
}
