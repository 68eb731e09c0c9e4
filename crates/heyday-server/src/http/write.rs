//! `POST /v1/events` and `POST /v1/posts`: a body is received, parsed and logged, and only then acknowledged.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use heyday_db::{Ending, Key, POSTS, Rejection, Reply, Submission, Written, wall_clock};
use heyday_input::{Kind, Parsed};
use tokio::sync::{Semaphore, oneshot};
use utoipa::IntoParams;

use crate::app::App;
use crate::backlog::Ticket;
use crate::config::EVENTS;
use crate::http::body::{Encoding, receive, refuse};
use crate::http::query::scope_of;
use crate::http::{AppState, Handled, Parameters};
use crate::problem::{Problem, Result, require};
use crate::replies::{Event, Post, Receipt};

/// A body of events, or of posts, up to this size is parsed in about a millisecond, which is too little to
/// change threads for.
const QUICK_BYTES: [usize; 2] = [1 << 20, 16 << 10];
/// Events in columns, and their copy in the log's frame, against the JSON that they came from.
pub(crate) const PARSED_BYTES_PER_BYTE: usize = 2;
const MAX_KEY_BYTES: usize = 1_024;
/// Each may hold a decompression window beside its body.
static SLOW_PARSERS: Semaphore = Semaphore::const_new(2);

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what the routes read")]
struct WriteParameters {
    /// Refuse the request unless the stream has this kind of scope.
    needs_scope: Option<String>,
    /// `body` makes the body a part of the key, or all of it.
    idempotency: Option<String>,
}

/// What a request's head says.
struct WriteOptions {
    kind: Kind,
    stream: String,
    key: Option<Vec<u8>>,
    /// For senders that cannot give each batch a key.
    is_keyed_by_body: bool,
    encoding: Encoding,
}

pub(crate) fn idempotency_key(head: &Parts) -> Result<Option<Vec<u8>>> {
    let key = head.headers.get("idempotency-key").map(|key| key.as_bytes().to_vec());
    let fits = key.as_ref().is_none_or(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
    require(fits, "an Idempotency-Key must be 1 to 1,024 bytes long")?;
    Ok(key)
}

pub(crate) fn check_not_fed(app: &App, stream: &str) -> Result<()> {
    if app.local()?.counting.topics().any(|feed| feed.stream() == stream) {
        let why = format!("the stream `{stream}` is fed by Kafka; produce to its topic instead");
        return Err(Problem::new(StatusCode::CONFLICT, why));
    }
    Ok(())
}

/// On another thread, when it is its turn.
pub(crate) async fn parse_slowly<T: Send + 'static>(
    parse: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let turn = SLOW_PARSERS.acquire().await;
    tokio::task::spawn_blocking(move || (parse(), turn).0).await?
}

pub(crate) fn submission(stream: String, arrival: i64, key: Option<Key>, parsed: Parsed) -> Submission {
    let errors = parsed.errors.into_iter().map(|(index, error)| Rejection { index, error }).collect();
    let ending = Ending { key, rejected: parsed.rejected, private: parsed.private, errors };
    Submission { stream, arrival, pieces: parsed.pieces, ending }
}

/// Returns once its events are on disk.
pub(crate) async fn submit(app: &Arc<App>, submission: Submission, ticket: Ticket) -> Result<Reply> {
    // The client may hang up, so the ticket and the metrics go with the write itself.
    let (sender, outcome) = oneshot::channel();
    let stream = submission.stream.clone();
    let observer = app.clone();
    app.db()?.write(submission, move |outcome| {
        if let (Ok(written), Ok(db)) = (&outcome, observer.db()) {
            observer.metrics.observe_write(db.has_stream(&stream).then_some(&stream), written);
        }
        drop(ticket);
        sender.send(outcome).ok();
    });
    let Written { reply, .. } = outcome.await.map_err(|_| Problem::stopping())??;
    Ok(reply)
}

impl WriteOptions {
    fn of(kind: Kind, head: &Parts, app: &App) -> Result<Self> {
        app.db()?;
        let parameters = Parameters::of(&head.uri, &["stream", "needs_scope", "idempotency"])?;
        let stream = parameters.stream(if kind == Kind::Posts { POSTS } else { EVENTS })?;
        check_not_fed(app, stream)?;
        if let Some(field) = parameters.get("needs_scope") {
            scope_of(app.config.schema(stream), field, "any")?;
        }
        let key = idempotency_key(head)?;
        let by_body = parameters.read("idempotency", "`body`", |text| (text == "body").then_some(true))?;
        let encoding = Encoding::of(&head.headers)?;
        Ok(Self { kind, stream: stream.into(), key, is_keyed_by_body: by_body.is_some(), encoding })
    }

    fn parse(self, body: Vec<u8>, app: &App, mut ticket: Ticket) -> Result<(Submission, Ticket)> {
        let text = self.encoding.unpack(body, &app.config, &mut ticket)?;
        ticket.grow(text.len() * PARSED_BYTES_PER_BYTE)?;
        let key = if self.is_keyed_by_body {
            Some(Key::of_body(&self.stream, &self.key.unwrap_or_default(), &text))
        } else {
            self.key.map(|key| Key::new(&self.stream, &key, &text))
        };
        let arrival = wall_clock();
        let parsed = app.config.schema(&self.stream).parse(self.kind, &text, arrival, Rejection::SHOWN);
        if parsed.term_bytes > app.config.default_schema.limits().term_bytes {
            let why =
                "the terms of these posts take too much memory; send fewer at a time, or raise --memory";
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        ticket.shrink_to(text.len() * PARSED_BYTES_PER_BYTE);
        ticket.grow(parsed.term_bytes * PARSED_BYTES_PER_BYTE)?;
        ticket.reuse(text);
        Ok((submission(self.stream, arrival, key, parsed), ticket))
    }
}

/// Count events
///
/// The body is a JSON array, one object, JSON Lines or objects joined end to end, whatever its content type,
/// and may be packed with gzip, zstd or deflate. The reply comes once the events are on disk. A bad event is
/// rejected alone.
#[utoipa::path(
    post, path = "/v1/events", tag = "write",
    params(
        ("stream" = Option<String>, Query, description = "By default `events`. A stream is made by its first write."),
        WriteParameters,
        ("Idempotency-Key" = Option<String>, Header, description = "For an hour, a repeat gets the first reply and counts nothing."),
    ),
    request_body = Vec<Event>,
    responses(
        (status = 200, description = "The events are on disk", body = Receipt),
        (status = 400, description = "Every event was rejected, or the request is wrong", body = Problem),
        (status = 409, description = "The stream is fed by Kafka", body = Problem),
        (status = 413, description = "The body is too large", body = Problem),
        (status = 422, description = "The key was used with another body", body = Problem),
        (status = 429, description = "Too many writes are under way; try again", body = Problem),
        (status = "default", description = "Nothing was counted", body = Problem),
    ),
)]
pub(crate) async fn events(app: AppState, request: Request) -> Handled {
    write(Kind::Events, &app, request).await
}

/// Count the terms of posts
///
/// In every other way it is like `/v1/events`.
#[utoipa::path(
    post, path = "/v1/posts", tag = "write",
    params(
        ("stream" = Option<String>, Query, description = "By default `posts`. A stream is made by its first write."),
        WriteParameters,
        ("Idempotency-Key" = Option<String>, Header, description = "For an hour, a repeat gets the first reply and counts nothing."),
    ),
    request_body = Vec<Post>,
    responses(
        (status = 200, description = "The posts' terms are on disk", body = Receipt),
        (status = "default", description = "Nothing was counted", body = Problem),
    ),
)]
pub(crate) async fn posts(app: AppState, request: Request) -> Handled {
    write(Kind::Posts, &app, request).await
}

async fn write(kind: Kind, app: &Arc<App>, request: Request) -> Handled {
    let (head, body) = request.into_parts();
    let options = match WriteOptions::of(kind, &head, app) {
        Ok(options) => options,
        Err(problem) => return Err(refuse(body, &app.config, problem).await),
    };
    let mut ticket = Ticket::new(app.backlog.clone());
    let body = receive(body, &app.config, &mut ticket).await?;
    let is_quick = body.len() <= QUICK_BYTES[kind as usize] && options.encoding.is_plain(&body);
    let (submission, ticket) = if is_quick {
        options.parse(body, app, ticket)?
    } else {
        let app = app.clone();
        parse_slowly(move || options.parse(body, &app, ticket)).await?
    };

    let mut receipt = Receipt::new(submit(app, submission, ticket).await?);
    let is_msgpack = || head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind == "application/msgpack");
    if receipt.error.is_some() && is_msgpack() {
        receipt.error = Some("the body must be JSON; in Fluent Bit, set `format json`".into());
    }
    Ok(receipt.into_response())
}
