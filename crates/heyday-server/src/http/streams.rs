//! `/v1/streams`: which streams there are and what can be asked of each, and deleting one.

use axum::http::StatusCode;
use axum::http::request::Parts;
use heyday_core::link_stream;
use heyday_db::{StreamInfo, StreamKind, wall_clock};
use serde::Serialize;
use utoipa::ToSchema;

use crate::config::check_stream_name;
use crate::http::{AppState, Handled, Parameters, PathPart};
use crate::json::{timestamp, uncached};
use crate::problem::{Problem, Result};
use crate::selection::dimensions;

#[derive(Serialize, ToSchema)]
#[schema(as = Stream)]
struct StreamReply<'a> {
    name: &'a str,
    /// `events` or `posts`; null until its first write.
    #[schema(required)]
    kind: Option<&'static str>,
    /// The fields that it can be ranked and filtered by, beside `item_id` and `user_id`.
    dimensions: Vec<&'a str>,
    /// What its counts take in the history. Those since the last checkpoint are not there yet.
    bytes: u64,
    /// The start of the oldest hour that has counts and can be read.
    #[schema(format = DateTime, required)]
    oldest: Option<String>,
    /// The time from which the log has all of its events. Only with an archive can a scan go further back.
    #[schema(format = DateTime, required)]
    oldest_event: Option<String>,
    /// When it was last written to.
    #[schema(format = DateTime, required)]
    written_at: Option<String>,
}

/// List the streams
#[utoipa::path(
    get, path = "/v1/streams", tag = "read",
    responses(
        (status = 200, description = "In order of their names", body = Vec<StreamReply>),
        (status = "default", description = "There is no answer", body = Problem),
    ),
)]
pub(crate) async fn streams(app: AppState, head: Parts) -> Handled {
    Parameters::of(&head.uri, &[])?;
    let db = app.db()?;
    let mut streams = db.streams();
    streams.retain(|stream| !link_stream::is(&stream.name));
    let mut replies = Vec::new();
    for stream @ StreamInfo { name, kind, last_write, .. } in &streams {
        let extent = db.extent(name, wall_clock());
        replies.push(StreamReply {
            name,
            kind: kind.map(|kind| if kind == StreamKind::Text { "posts" } else { "events" }),
            dimensions: dimensions(app.config.schema(name), stream).collect(),
            bytes: extent.bytes + db.extent(&link_stream::of(name), wall_clock()).bytes,
            oldest: timestamp(extent.oldest),
            oldest_event: timestamp(extent.oldest.max(db.log_reach(name)?)),
            written_at: timestamp(*last_write),
        });
    }
    Ok(uncached(&replies))
}

/// Delete a stream
///
/// Its counts, events, samples and rules go from the data folder, the archive and PostgreSQL. It needs the admin token.
#[utoipa::path(
    delete, path = "/v1/streams/{name}", tag = "operations",
    params(("name" = String, Path, example = "events")),
    responses(
        (status = 204, description = "It is gone for good"),
        (status = 404, description = "There is no such stream", body = Problem),
        (status = 409, description = "It is read from Kafka or a live feed, which would bring it back", body = Problem),
        (status = "default", description = "It may not be gone; ask again", body = Problem),
    ),
)]
pub(crate) async fn delete(app: AppState, PathPart(name): PathPart, head: Parts) -> Result<StatusCode> {
    Parameters::of(&head.uri, &[])?;
    check_stream_name(&name).map_err(Problem::bad_request)?;
    if app.local()?.counting.feed(&name).is_some() {
        let why = "this stream is read from Kafka or a live feed, which would bring it back; first start the server without that";
        return Err(Problem::new(StatusCode::CONFLICT, why));
    }
    // Once the stream is gone, nobody could ask again. Its lists may be published once more meanwhile.
    let names = [link_stream::of(&name), name.clone()];
    for name in names.iter().filter(|name| app.db().is_ok_and(|db| db.has_stream(name))) {
        app.stores.forget_stream(name).await?;
    }
    let own = app.0.clone();
    tokio::task::spawn_blocking(move || own.local()?.delete_stream(&name)).await??;
    for name in &names {
        app.external_lists.forget(name);
        app.stores.forget_stream(name).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
