//! The JSON of an event and of the reply to a write.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use heyday_db::{Rejection, Reply};
use serde::Serialize;
use utoipa::ToSchema;

use crate::json::{Id, uncached};

/// Epoch seconds, milliseconds, microseconds or nanoseconds, or RFC 3339.
#[derive(ToSchema, Serialize)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes what the parser reads")]
enum Time {
    Text(String),
    Epoch(f64),
}

/// A stream may map its own names to these, and declare more scopes. Other fields are ignored.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes what the parser reads")]
pub(crate) struct Event {
    /// Also spelled `itemId`.
    item_id: Id,
    /// By default, the time of arrival.
    ts: Option<Time>,
    user_id: Option<Id>,
    /// A country code, a WOEID or any label. Also spelled `scope` or `woeid`.
    region: Option<Id>,
    category: Option<String>,
    lang: Option<String>,
    /// By default 1. It may be negative, and is rounded to six decimals. With decimals it must be within 10^12 of 0.
    #[schema(minimum = -9007199254740992i64, maximum = 9007199254740992u64)]
    weight: Option<f64>,
    /// Up to 32 further fields, which lists can rank and filter by. A name has up to 64 bytes, and a value is a string, a
    /// number or a boolean.
    #[schema(value_type = Option<Object>)]
    dimensions: (),
    event_id: Option<Id>,
    /// Above 0.7, by default, the event is filtered.
    #[schema(minimum = 0, maximum = 1)]
    bot_score: Option<f32>,
}

/// It needs `text`, `hashtags`, `phrases` or `links`.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes what the parser reads")]
pub(crate) struct Post {
    /// Also spelled `post_id`. A post replaces any earlier one with its id. Without one, it is never a sample.
    tweet_id: Option<Id>,
    user_id: Option<Id>,
    text: Option<String>,
    /// If it is given and is not `public`, the post is filtered, and nothing of it is stored.
    visibility: Option<String>,
    /// With or without `#`. If it is absent, they are taken from the text.
    hashtags: Option<Vec<String>>,
    /// If it is absent, words and phrases are taken from the text.
    phrases: Option<Vec<String>>,
    /// If it is absent, they are taken from the text. Up to 20 count.
    links: Option<Vec<String>>,
    /// If true, the post only replaces an earlier one with its id, and takes that one's time. Without such a post, it is
    /// filtered.
    is_edit: Option<bool>,
    lang: Option<String>,
    category: Option<String>,
    /// A WOEID, a country code or any label. Also spelled `region`.
    woeid: Option<Id>,
    #[schema(minimum = 0, maximum = 1)]
    bot_score: Option<f32>,
    /// By default, the time of arrival.
    created_at: Option<Time>,
    /// Up to 32 further fields, which lists can rank and filter by. A name has up to 64 bytes, and a value is a string, a
    /// number or a boolean.
    #[schema(value_type = Option<Object>)]
    dimensions: (),
}

/// Each event is accepted, rejected, late or filtered.
#[derive(Serialize, ToSchema)]
pub(crate) struct Receipt {
    /// Only with status 400.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    accepted: u32,
    rejected: u32,
    /// Older than every live window. These still count in the history, as far as it reaches.
    late: u32,
    /// How many of the late ones were older than the history too, and so were not stored.
    expired: u32,
    filtered: u32,
    /// How many events counted only in wider scopes, because the stream has its limit of scopes. Absent if 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    unscoped: Option<u32>,
    /// The first 100 that were rejected.
    errors: Vec<Rejected>,
}

#[derive(Serialize, ToSchema)]
struct Rejected {
    /// The event's place in the body, from 0.
    index: u32,
    error: String,
}

impl Receipt {
    pub fn new(Reply { accepted, rejected, late, expired, filtered, unscoped, errors }: Reply) -> Self {
        let cause = errors.first().map_or(String::new(), |first| format!(": {}", first.error));
        let is_all_rejected = rejected > 0 && accepted + late + filtered == 0;
        let error = is_all_rejected.then(|| format!("every event was rejected{cause}"));
        let errors = errors.into_iter().map(|Rejection { index, error }| Rejected { index, error }).collect();
        let unscoped = (unscoped > 0).then_some(unscoped);
        Self { error, accepted, rejected, late, expired, filtered, unscoped, errors }
    }
}

impl IntoResponse for Receipt {
    fn into_response(self) -> Response {
        let status = if self.error.is_some() { StatusCode::BAD_REQUEST } else { StatusCode::OK };
        (status, uncached(&self)).into_response()
    }
}
