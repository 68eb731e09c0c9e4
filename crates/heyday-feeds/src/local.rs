//! A feed that a server reads into its own database.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use heyday_db::{
    Db, Feed, FeedCursor, FeedState, FeedStatus, Rejection, RequestError, StreamKind, Written, wall_clock,
};
use heyday_input::{Kind, Parsed, Schema};

use crate::sink::{Failure, Sink};
use crate::source::Settings;
use crate::writer::{Progress, run};

pub struct LiveFeed {
    settings: Settings,
    schema: Schema,
    progress: Progress,
}

struct DbSink<'a> {
    feed: &'a LiveFeed,
    db: &'a Db,
    observe: &'a (dyn Fn(&Written) + Sync),
}

impl From<RequestError> for Failure {
    fn from(error: RequestError) -> Self {
        match error {
            RequestError::Unavailable(cause) => Self::Passing(cause),
            RequestError::FeedMoved(_) => Self::Moved(error.to_string()),
            _ => Self::Lasting(error.to_string()),
        }
    }
}

struct Rows {
    json: Vec<u8>,
    /// A write that fails uses them up.
    parsed: Option<Parsed>,
}

impl DbSink<'_> {
    fn parse(&self, json: &[u8]) -> Parsed {
        self.feed.schema.parse(self.feed.settings.source.service.kind(), json, wall_clock(), 1)
    }
}

impl Sink for DbSink<'_> {
    type Rows = Rows;

    fn cursor(&self) -> Result<FeedCursor, Failure> {
        let Settings { source, stream, .. } = &self.feed.settings;
        Ok(self.db.feed_cursor(stream, &source.cursor_name()))
    }

    fn prepare(&self, json: Vec<u8>) -> Rows {
        Rows { parsed: Some(self.parse(&json)), json }
    }

    fn write(&self, rows: &mut Rows, cursor: &FeedCursor) -> Result<Option<Rejection>, Failure> {
        let Settings { source, stream, .. } = &self.feed.settings;
        let mut parsed = rows.parsed.take().unwrap_or_else(|| self.parse(&rows.json));
        let mut written =
            self.db.write_feed(stream, &source.cursor_name(), wall_clock(), parsed.pieces, cursor)?;
        written.reply.rejected += parsed.rejected;
        written.reply.filtered += parsed.private;
        (self.observe)(&written);
        Ok(parsed.errors.pop().map(|(index, error)| Rejection { index, error }))
    }

    fn withdraw_posts_of(&self, users: &BTreeMap<String, i64>) -> Result<(), Failure> {
        Ok(self.db.withdraw_posts_of(&self.feed.settings.stream, users)?)
    }
}

impl LiveFeed {
    pub fn new(settings: Settings, schema: Schema) -> Self {
        Self { settings, schema, progress: Progress::default() }
    }
}

impl Feed for LiveFeed {
    fn stream(&self) -> &str {
        &self.settings.stream
    }

    fn status(&self) -> Option<FeedStatus> {
        Some(FeedStatus {
            service: self.settings.source.service.title(),
            ..self.progress.status.lock().clone()
        })
    }

    fn caught_up_at(&self) -> Option<i64> {
        // A quiet server's heartbeats are seconds apart.
        if !self.settings.source.service.replays() && self.progress.status.lock().state == FeedState::Live {
            return Some(wall_clock());
        }
        Some(self.progress.stored_time.load(Ordering::Relaxed).min(wall_clock())).filter(|&time| time > 0)
    }

    fn run(&self, db: &Db, observe: &(dyn Fn(&Written) + Sync), is_over: &AtomicBool) -> Result<()> {
        let Settings { source, stream, .. } = &self.settings;
        let (other, what) = match source.service.kind() {
            Kind::Posts => (StreamKind::Events, "plain events"),
            Kind::Events => (StreamKind::Text, "posts"),
        };
        ensure!(
            !db.stream(stream).is_ok_and(|info| info.kind == Some(other)),
            "the stream `{stream}` is of {what}; give {} another with --stream",
            source.service.title()
        );
        run(&self.settings, &DbSink { feed: self, db, observe }, &self.progress, is_over)
    }
}
