//! The routes by which `heyday send --from` keeps a live feed's cursor with its counts. They are that command's own.

use std::collections::BTreeMap;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use heyday_db::{FeedCursor, Rejection, wall_clock};
use heyday_input::Kind;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use crate::app::App;
use crate::backlog::Ticket;
use crate::http::body::receive;
use crate::http::write::{PARSED_BYTES_PER_BYTE, check_not_fed, parse_slowly};
use crate::http::{AppState, Handled, JsonBody, Parameters};
use crate::json::uncached;
use crate::problem::{Problem, Result};
use crate::replies::Receipt;

/// A search reads the whole log.
static SEARCHES: Semaphore = Semaphore::const_new(1);

/// The stream and the feed.
fn names(app: &App, head: &Parts) -> Result<[String; 2]> {
    let given = Parameters::of(&head.uri, &["stream", "feed"])?;
    let stream = given.stream("")?;
    check_not_fed(app, stream)?;
    if app.local()?.counting.feed(stream).is_some() {
        let why =
            format!("the server reads a feed into the stream `{stream}` by itself; give another --stream");
        return Err(Problem::new(StatusCode::CONFLICT, why));
    }
    Ok([stream, given.get("feed").unwrap_or_default()].map(String::from))
}

pub(crate) async fn cursor(app: AppState, head: Parts) -> Handled {
    let [stream, feed] = names(&app, &head)?;
    Ok(uncached(&app.db()?.feed_cursor(&stream, &feed)))
}

pub(crate) async fn events(app: AppState, request: Request) -> Handled {
    write(Kind::Events, app, request).await
}

pub(crate) async fn posts(app: AppState, request: Request) -> Handled {
    write(Kind::Posts, app, request).await
}

/// The body's first line is the cursor, and the others are its events.
async fn write(kind: Kind, app: AppState, request: Request) -> Handled {
    let (head, body) = request.into_parts();
    let mut ticket = Ticket::new(app.backlog.clone());
    let body = receive(body, &app.config, &mut ticket).await?;
    let [stream, feed] = names(&app, &head)?;
    let app = app.0.clone();
    parse_slowly(move || {
        ticket.grow(body.len() * PARSED_BYTES_PER_BYTE)?;
        let (cursor, events) =
            body.split_at(body.iter().position(|&byte| byte == b'\n').unwrap_or(body.len()));
        let cursor: FeedCursor = serde_json::from_slice(cursor)
            .map_err(|error| Problem::bad_request(format!("the first line must be a cursor: {error}")))?;
        let arrival = wall_clock();
        let schema = app.config.schema(&stream);
        let mut parsed = schema.parse(kind, events, arrival, Rejection::SHOWN);
        if parsed.term_bytes > schema.limits().term_bytes {
            return Err(Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "these posts have too many terms; raise --memory",
            ));
        }
        let mut written =
            app.db()?.write_feed(&stream, &feed, arrival, std::mem::take(&mut parsed.pieces), &cursor)?;
        written.reply.rejected += parsed.rejected;
        written.reply.filtered += parsed.private;
        written
            .reply
            .errors
            .extend(parsed.errors.into_iter().map(|(index, error)| Rejection { index, error }));
        app.metrics.observe_write(app.db()?.has_stream(&stream).then_some(&stream), &written);
        // The cursor has moved, even if every event was rejected.
        Ok(uncached(&Receipt::new(written.reply)).into_response())
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Closed {
    /// By the user's id, the time of the closing.
    until: BTreeMap<String, i64>,
}

/// Withdraws the posts of accounts that were closed.
pub(crate) async fn closed(
    app: AppState,
    head: Parts,
    JsonBody(closed): JsonBody<Closed>,
) -> Result<StatusCode> {
    let [stream, _] = names(&app, &head)?;
    let turn = SEARCHES
        .try_acquire()
        .map_err(|_| Problem::too_many("other accounts are being searched for; try again"))?;
    let db = app.db()?.clone();
    spawn_blocking(move || (db.withdraw_posts_of(&stream, &closed.until), turn).0).await??;
    Ok(StatusCode::NO_CONTENT)
}
