//! Live lists. One task follows each list and makes its page, however many subscribe to it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::HeaderValue;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use heyday_query::Query;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, sleep, timeout_at};

use crate::app::App;
use crate::backend::QueryResult;
use crate::http::Handled;
use crate::http::lists::page_of;
use crate::http::query::{ListParameters, StreamParameters, list_parameters, list_query};
use crate::http::times::TimeParameters;
use crate::json::to_json;
use crate::problem::Problem;
use crate::replies::{ListView, Page};

/// How often a list is looked at, and how long a subscriber goes without one at most.
const POLL: Duration = Duration::from_millis(150);
const HEARTBEAT: Duration = Duration::from_millis(4_850);
/// A result that has just expired is still served while the next is made, so that one is looked for sooner.
const RENEWAL_POLL: Duration = Duration::from_millis(30);

#[derive(Clone)]
struct Event {
    text: Bytes,
    /// An error has none, and is the last event.
    etag: Option<HeaderValue>,
}

impl Event {
    fn list(Page { json, etag }: Page) -> Self {
        Self { text: [b"data: ", &json[..], b"\n"].concat().into(), etag: Some(etag) }
    }

    fn error(problem: &Problem) -> Self {
        Self { text: [b"event: error\ndata: ", &to_json(problem)[..], b"\n"].concat().into(), etag: None }
    }
}

type Topic = (Query, ListView);

pub(crate) struct LiveLists {
    app: Arc<App>,
    /// Those that have subscribers.
    followed: Mutex<HashMap<Topic, watch::Sender<Event>>>,
    /// Subscribers may not take every connection, or nobody could write.
    places: Arc<Semaphore>,
}

impl LiveLists {
    pub fn new(app: &Arc<App>) -> Arc<Self> {
        let places = Arc::new(Semaphore::new((app.config.max_connections * 3).div_ceil(4)));
        Arc::new(Self { app: app.clone(), followed: Mutex::default(), places })
    }
}

/// Takes a list away when its task ends, in whatever way.
struct Follower {
    live: Arc<LiveLists>,
    topic: Topic,
    sender: watch::Sender<Event>,
}

impl Drop for Follower {
    fn drop(&mut self) {
        let mut lists = self.live.followed.lock();
        if lists.get(&self.topic).is_some_and(|sender| sender.same_channel(&self.sender)) {
            lists.remove(&self.topic);
        }
    }
}

impl Follower {
    /// It decides under the lock, so that nobody joins a list that is ending.
    fn has_subscribers(&self) -> bool {
        let mut lists = self.live.followed.lock();
        if self.sender.is_closed() {
            lists.remove(&self.topic);
        }
        !self.sender.is_closed()
    }

    async fn run(self) {
        let (query, view) = self.topic.clone();
        let mut last = None::<Arc<QueryResult>>;
        while self.has_subscribers() && !*self.live.app.is_stopping.borrow() {
            let answer = match self.live.app.answer(&query).await {
                Ok(answer) => answer,
                Err(problem) => return drop(self.sender.send_replace(Event::error(&problem))),
            };
            if last.as_ref().is_none_or(|last| !Arc::ptr_eq(last, &answer)) {
                let new = Event::list(page_of(&answer, &query, view));
                // The same list with a later `as_of` wakes nobody, and is there for the heartbeats.
                self.sender.send_if_modified(|event| std::mem::replace(event, new).etag != event.etag);
            }
            let is_being_renewed =
                (answer.lifetime..answer.lifetime + POLL).contains(&answer.started.elapsed());
            last = Some(answer);
            sleep(if is_being_renewed { RENEWAL_POLL } else { POLL }).await;
        }
    }
}

fn subscribe(live: &Arc<LiveLists>, topic: Topic, first: &Event) -> watch::Receiver<Event> {
    let mut lists = live.followed.lock();
    if let Some(sender) = lists.get(&topic) {
        return sender.subscribe();
    }
    let (sender, receiver) = watch::channel(first.clone());
    lists.insert(topic.clone(), sender.clone());
    drop(lists);
    tokio::spawn(Follower { live: live.clone(), topic, sender }.run());
    receiver
}

struct Subscriber {
    events: watch::Receiver<Event>,
    /// The list that it asked for, until that is sent.
    first: Option<Event>,
    last_etag: Option<HeaderValue>,
    heartbeat_at: Instant,
    _place: OwnedSemaphorePermit,
}

impl Subscriber {
    async fn next_event(&mut self) -> Option<Bytes> {
        let event = match self.first.take() {
            Some(first) => first,
            None => self.next_news().await?,
        };
        self.last_etag = event.etag;
        self.heartbeat_at = Instant::now() + HEARTBEAT;
        Some(event.text)
    }

    async fn next_news(&mut self) -> Option<Event> {
        self.last_etag.as_ref()?;
        loop {
            let is_heartbeat = match timeout_at(self.heartbeat_at, self.events.changed()).await {
                Ok(changed) => changed.map(|()| false).ok()?,
                Err(_) => true,
            };
            let event = self.events.borrow_and_update();
            if is_heartbeat || event.etag != self.last_etag {
                return Some(event.clone());
            }
        }
    }
}

/// Follow a list
///
/// Server-Sent Events whose data is a list: one at once, one whenever it changes, and one at least every 5 s.
/// A subscriber that reads slowly misses lists. If there can be no more, an event named `error` says why.
#[utoipa::path(
    get, path = "/v1/trending/live", tag = "read",
    params(StreamParameters, TimeParameters, ListParameters),
    responses(
        (status = 200, description = "The lists", content_type = "text/event-stream", body = String),
        (status = "default", description = "There is no list", body = Problem),
    ),
)]
pub(crate) async fn live(State(live): State<Arc<LiveLists>>, head: Parts) -> Handled {
    let app = &live.app;
    let topic = list_query(&list_parameters(&head.uri, &[])?, &head, &app.config)?;
    let why = "there are too many subscribers; raise --max-connections";
    let _place = live.places.clone().try_acquire_owned().map_err(|_| Problem::unavailable(why))?;
    let (query, view) = &topic;
    let first = Event::list(page_of(&*app.answer(query).await?, query, *view));
    let events = subscribe(&live, topic, &first);
    let heartbeat_at = Instant::now();
    let subscriber = Subscriber { events, first: Some(first), last_etag: None, heartbeat_at, _place };
    // The stream is polled only when the connection has room, so nothing queues up for a slow reader.
    let events = futures_util::stream::unfold(subscriber, async |mut subscriber| {
        subscriber.next_event().await.map(|event| (Ok::<_, Infallible>(event), subscriber))
    });
    let headers =
        [("content-type", "text/event-stream"), ("cache-control", "no-store"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(events)).into_response())
}
