use axum::body::Bytes;
use axum::http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use heyday_db::RequestError;
use serde::Serialize;
use serde_json::ser::Formatter;
use utoipa::ToSchema;

/// Why a request was not served.
#[derive(Clone, Debug, Serialize, ToSchema)]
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
        Self::new(StatusCode::NOT_FOUND, "there is no such route; /openapi.json lists them")
    }

    pub fn bad_request(error: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn not_published(what: &str) -> Self {
        let has = "lists by count for 1m, 1h and 1d, and each place's trends of the hour, with their history";
        Self::new(
            StatusCode::NOT_FOUND,
            format!("ask `heyday serve` for {what}; `heyday api` has only {has}"),
        )
    }

    pub fn stopping() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping")
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.error)
    }
}

impl From<RequestError> for Problem {
    fn from(refusal: RequestError) -> Self {
        let status = match refusal {
            RequestError::KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            RequestError::TooManyStreams(_)
            | RequestError::TooManyRules(..)
            | RequestError::NoRoomForRules
            | RequestError::AliasOfBlocked(_)
            | RequestError::NotForPosts(_)
            | RequestError::OnlyForPosts(_) => StatusCode::BAD_REQUEST,
            RequestError::NoStream(_)
            | RequestError::BeyondHistory
            | RequestError::BeyondMinutes
            | RequestError::Blocked
            | RequestError::NotPublic
            | RequestError::ScopeNotCounted(_) => StatusCode::NOT_FOUND,
            RequestError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, refusal.to_string())
    }
}

impl From<heyday_db::Error> for Problem {
    fn from(error: heyday_db::Error) -> Self {
        RequestError::from(error).into()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = uncached(self.status, &self);
        response
            .headers_mut()
            .extend(self.header.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

pub(crate) fn uncached(status: StatusCode, value: &impl Serialize) -> Response {
    uncached_json(status, to_json(value).into())
}

pub(crate) fn uncached_json(status: StatusCode, json: Bytes) -> Response {
    let headers = [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")];
    (status, headers.map(|(name, value)| (name, HeaderValue::from_static(value))), json).into_response()
}

/// Escapes more than JSON demands, because replies get printed to terminals too.
struct Inert;

impl Formatter for Inert {
    fn write_string_fragment<W: ?Sized + std::io::Write>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> std::io::Result<()> {
        text.split_inclusive(heyday_input::is_active).try_for_each(|part| match part.chars().next_back() {
            Some(c) if heyday_input::is_active(c) => {
                write!(out, "{}\\u{:04x}", &part[..part.len() - c.len_utf8()], u32::from(c))
            }
            _ => out.write_all(part.as_bytes()),
        })
    }
}

/// One line of JSON.
pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::new();
    value
        .serialize(&mut serde_json::Serializer::with_formatter(&mut out, Inert))
        .expect("replies are plain data");
    out.push(b'\n');
    out
}
