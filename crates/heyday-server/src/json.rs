//! Writing replies as JSON, and the values that many bodies share.

use axum::body::Bytes;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::ser::Formatter;
use utoipa::ToSchema;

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

pub(crate) fn timestamp(micros: Option<i64>) -> Option<String> {
    Some(Timestamp::from_microsecond(micros?).ok()?.to_string())
}

/// A string or an integer.
#[derive(ToSchema, Deserialize)]
#[serde(untagged, expecting = "an id must be a string or an integer")]
pub(crate) enum Id {
    Text(String),
    Natural(u64),
    Negative(i64),
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        match id {
            Id::Text(text) => text,
            Id::Natural(number) => number.to_string(),
            Id::Negative(number) => number.to_string(),
        }
    }
}
