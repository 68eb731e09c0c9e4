//! Lists, live lists and items.

mod answers;
mod question;
mod replies;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use tokio::time::{Instant, sleep};

use self::answers::Answer;
pub(crate) use self::answers::Answers;
use self::question::{ListParameters, WindowParameters};
pub(crate) use self::question::{Question, Subject, scope_of};
use self::replies::{ItemReply, ListReply};
use crate::app::App;
use crate::problem::{Problem, to_json};

pub(crate) const ITEMS: &str = "/v1/items/";
/// How often a subscriber looks for a new list, and how long it goes without one at most.
const POLL: Duration = Duration::from_millis(150);
const HEARTBEAT: Duration = Duration::from_secs(5);

async fn respond(app: &App, question: &Question, headers: &HeaderMap) -> Result<Response, Problem> {
    let answer = app.store()?.answers.get(question).await?;
    app.metrics.observe_age(answer.started.elapsed());
    let tags = headers
        .get_all(IF_NONE_MATCH)
        .into_iter()
        .flat_map(|tags| tags.as_bytes().split(|&byte| byte == b','));
    let is_known =
        tags.map(<[u8]>::trim_ascii).any(|tag| tag == b"*" || tag.ends_with(&answer.etag.as_bytes()[2..]));
    let mut response = match is_known {
        true => StatusCode::NOT_MODIFIED.into_response(),
        false => Response::new(Body::from(answer.json.clone())),
    };
    let caching = match app.config.tokens.read {
        None => "public, max-age=1, stale-while-revalidate=4, stale-if-error=300",
        Some(_) => "private, max-age=1",
    };
    let headers = response.headers_mut();
    headers.reserve(8);
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static(caching));
    headers.insert(ETAG, answer.etag.clone());
    Ok(response)
}

/// List the leading items
///
/// Also served at `/trending`. An acknowledged event shows within a second.
#[utoipa::path(
    get, path = "/v1/trending", tag = "read",
    params(WindowParameters, ListParameters),
    responses(
        (status = 200, description = "The list", body = ListReply),
        (status = 304, description = "The list still has the tag given in `If-None-Match`"),
        (status = 404, description = "There is no such stream, or no counts are kept of that window", body = Problem),
        (status = "default", description = "There is no list", body = Problem),
    ),
)]
pub(crate) async fn trending(app: &App, head: &Parts) -> Result<Response, Problem> {
    respond(app, &Question::of_list(&head.uri, &app.config)?, &head.headers).await
}

/// Look up any item, listed or not
#[utoipa::path(
    get, path = "/v1/items/{item}", tag = "read",
    params(("item" = String, Path, description = "Percent-encoded"), WindowParameters),
    responses(
        (status = 200, description = "The bounds on its count", body = ItemReply),
        (status = 304, description = "The answer still has the tag given in `If-None-Match`"),
        (status = "default", description = "There is no answer", body = Problem),
    ),
)]
pub(crate) async fn item(app: &App, head: &Parts) -> Result<Response, Problem> {
    let item = percent_decode_str(&head.uri.path()[ITEMS.len()..]).decode_utf8();
    let item = item.map_err(|_| Problem::bad_request("an item must be UTF-8"))?.into_owned();
    respond(app, &Question::of_item(&head.uri, &app.config, item)?, &head.headers).await
}

/// Follow a list
///
/// Server-Sent Events whose data is a list: one at once, one whenever it changes, and one at least every 5 s.
/// A subscriber that reads slowly misses lists. If there can be no more, an event named `error` says why.
#[utoipa::path(
    get, path = "/v1/trending/live", tag = "read",
    params(WindowParameters, ListParameters),
    responses(
        (status = 200, description = "The lists", content_type = "text/event-stream", body = String),
        (status = "default", description = "There is no list", body = Problem),
    ),
)]
pub(crate) async fn live(app: &Arc<App>, head: &Parts) -> Result<Response, Problem> {
    let question = Question::of_list(&head.uri, &app.config)?;
    app.store()?.answers.get(&question).await?;
    let subscriber = Subscriber { app: app.clone(), question, last: None, is_over: false };
    // The stream is polled only when the connection has room, so nothing queues up for a slow reader.
    let events = futures_util::stream::unfold(subscriber, async |mut subscriber| {
        subscriber.next_event().await.map(|event| (Ok::<_, Infallible>(event), subscriber))
    });
    let headers =
        [("content-type", "text/event-stream"), ("cache-control", "no-store"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(events)).into_response())
}

struct Subscriber {
    app: Arc<App>,
    question: Question,
    /// The last list's tag, and when it was sent.
    last: Option<(HeaderValue, Instant)>,
    is_over: bool,
}

impl Subscriber {
    async fn next_event(&mut self) -> Option<Bytes> {
        while !self.is_over && !*self.app.is_stopping.borrow() {
            match self.app.store().ok()?.answers.get(&self.question).await {
                Ok(answer) if self.is_news(&answer) => {
                    self.last = Some((answer.etag.clone(), Instant::now()));
                    return Some([b"data: ", &answer.json[..], b"\n"].concat().into());
                }
                Ok(_) => sleep(POLL).await,
                Err(problem) => {
                    self.is_over = true;
                    return Some([b"event: error\ndata: ", &to_json(&problem)[..], b"\n"].concat().into());
                }
            }
        }
        None
    }

    fn is_news(&self, answer: &Answer) -> bool {
        self.last
            .as_ref()
            .is_none_or(|(etag, sent)| *etag != answer.etag || sent.elapsed() + POLL >= HEARTBEAT)
    }
}
