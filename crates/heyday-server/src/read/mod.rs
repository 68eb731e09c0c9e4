//! Lists, live lists and items.

mod answers;
mod item;
mod maker;
mod page;
mod question;
mod replies;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep};

pub(crate) use self::answers::{Answers, ByBytes, yield_to_others};
use self::item::ItemReply;
pub(crate) use self::maker::{Answer, Content, Maker};
pub(crate) use self::page::{Page, etag_of, has_etag};
use self::question::{Cut, ListParameters, WindowParameters};
pub(crate) use self::question::{HOUR_MICROS, Question, Subject, formula, micros, scope_in, scope_of};
use self::replies::ListReply;
pub(crate) use self::replies::{Recounted, Setting, timestamp};
use crate::app::{App, Role};
use crate::parameters::path_part;
use crate::problem::{Problem, to_json};

pub(crate) const ITEMS: &str = "/v1/items/";
/// How often a subscriber looks for a new list, and how long it goes without one at most.
const POLL: Duration = Duration::from_millis(150);
const HEARTBEAT: Duration = Duration::from_secs(5);

/// The answer for somebody who asked.
pub(crate) async fn answer(app: &App, question: &mut Question) -> Result<Arc<Answer>, Problem> {
    let answer = match &app.role {
        Role::Serve(_) => app.store()?.answers.get(question).await?,
        Role::Api(remote) => remote.answer(app, question).await?,
    };
    app.metrics.observe_age(answer.behind + answer.started.elapsed());
    Ok(answer)
}

async fn list(app: &App, question: &mut Question, cut: Cut) -> Result<Page, Problem> {
    Ok(match &answer(app, question).await?.content {
        Content::Page(page) | Content::ByCount(page, ..) => page.clone(),
        Content::Board(frame, board) => {
            Page::new(&ListReply::rising(Setting::new(frame, &question.scope), board, cut))
        }
        _ => unreachable!("a list was asked for"),
    })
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
    let (mut question, cut) = Question::of_list(&head.uri, &app.config)?;
    Ok(list(app, &mut question, cut).await?.respond(&app.config, &head.headers))
}

/// Look up any item, and say why it is or is not trending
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
    let mut question = Question::of_item(&head.uri, &app.config, path_part(&head.uri, ITEMS, "")?)?;
    let mut for_board = Question { subject: Subject::Board(Default::default()), ..question.clone() };
    let answers = &app.store()?.answers;
    let (board, answer) = tokio::join!(answers.get(&mut for_board), answer(app, &mut question));
    let (answer, board) = (answer?, board?);
    let (Content::Item(frame, looked), Some((_, board))) = (&answer.content, board.board()) else {
        unreachable!("these were asked for")
    };
    let name = answers.maker.names(&question.stream, [&*looked.figures.key].into_iter()).pop();
    let reply = ItemReply::new(Setting::new(frame, &question.scope), looked, name, board);
    Ok(Page::new(&reply).respond(&app.config, &head.headers))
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
    let (mut question, cut) = Question::of_list(&head.uri, &app.config)?;
    answer(app, &mut question).await?;
    let crowded = |_| {
        Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "there are too many subscribers; raise --max-connections",
        )
    };
    let place = app.subscribers.clone().try_acquire_owned().map_err(crowded)?;
    let subscriber =
        Subscriber { app: app.clone(), question, cut, last: None, is_over: false, _place: place };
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
    cut: Cut,
    /// The last list's tag, and when it was sent.
    last: Option<(HeaderValue, Instant)>,
    is_over: bool,
    _place: OwnedSemaphorePermit,
}

impl Subscriber {
    async fn next_event(&mut self) -> Option<Bytes> {
        while !self.is_over && !*self.app.is_stopping.borrow() {
            match list(&self.app, &mut self.question, self.cut).await {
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

    fn is_news(&self, answer: &Page) -> bool {
        self.last
            .as_ref()
            .is_none_or(|(etag, sent)| *etag != answer.etag || sent.elapsed() + POLL >= HEARTBEAT)
    }
}
