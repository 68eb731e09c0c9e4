//! What works beside a database in a server: feeds that write to it, the archive that reads its log, and the exact
//! tables that come of that. The binary hands the server these, so that it needs none of their clients.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use heyday_core::{Amount, Batch};
use heyday_query::{Columns, ReadError};

use crate::{Db, LoggedBatch, Progress, RequestError, Written};

/// How a connection to a live service is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FeedState {
    #[default]
    Connecting,
    CatchingUp,
    Live,
    /// It has failed, and waits to connect again.
    Down,
}

#[derive(Clone, Debug, Default)]
pub struct FeedStatus {
    /// The service's name, as people write it.
    pub service: &'static str,
    pub state: FeedState,
    /// Why it is down.
    pub cause: Option<String>,
    /// The times of the last gap since the start.
    pub gap: Option<Range<i64>>,
    pub connections: u64,
    pub bad_frames: u64,
}

/// A source that a server reads a stream's events from.
pub trait Feed: Send + Sync {
    fn stream(&self) -> &str;
    /// Only a live service has one. Any other feed is a topic, and its stream can have no other source.
    fn status(&self) -> Option<FeedStatus> {
        None
    }
    /// The last time before which all that was sent is known to be in the log. `None` until it has caught up.
    fn caught_up_at(&self) -> Option<i64>;
    /// Reads until `is_over`. An error means that going on would lose or repeat events.
    fn run(&self, db: &Db, observe: &(dyn Fn(&Written) + Sync), is_over: &AtomicBool) -> Result<()>;
}

/// Work that a server does beside counting.
pub trait BackgroundTask: Send + Sync {
    /// Works until `is_over`.
    fn run(&self, db: &Db, is_over: &AtomicBool) -> Result<()>;
    /// Comes after the last write.
    fn finish(&self, _db: &Db) {}
}

/// What a worker needs of the archive. A *chunk* is some rows of one hour, ready to be stored.
pub trait Archive: Send + Sync {
    /// Each is less than 1 MB. The rows were counted in the summaries up to this offset of this source's partition.
    fn chunks(
        &self,
        records: &[LoggedBatch],
        source: &str,
        partition: i32,
        offset: i64,
    ) -> Result<Vec<(i64, Vec<u8>)>>;
    /// The next offsets of a source of chunks.
    fn offsets(&self, stream: &str, source: &str) -> Result<BTreeMap<i32, i64>>;
    /// Stores all of them, or none if those partitions no longer stand at `from`.
    fn store(&self, stream: &str, chunks: Vec<(i64, Vec<u8>)>, from: &Progress, to: &Progress) -> Result<()>;
    /// Records that all that was sent to the stream's topic before this time is stored.
    fn set_archived_until(&self, stream: &str, time: i64) -> Result<()>;
}

/// One hour of a stream's events in the archive.
pub struct ArchivedHour {
    /// From the epoch.
    pub number: i64,
    /// It changes with the hour's files.
    pub version: u128,
    pub bytes: u64,
}

/// What a database needs of its server's archive. Hours go by their numbers, and any call may wait for the network.
pub trait ArchivedEvents: Send + Sync {
    /// Archives all that the log has now.
    fn catch_up(&self, db: &Db) -> Result<()>;
    /// The first hour that is kept, if any have been dropped.
    fn kept_from(&self, stream: &str) -> Result<Option<i64>>;
    /// In order, those that have events.
    fn hours(&self, stream: &str, hours: Range<i64>) -> Result<Vec<ArchivedHour>>;
    /// The magnitudes of the weights that were counted when their events came.
    fn counted(&self, stream: &str, hours: Range<i64>) -> Result<u64>;
    /// Visits the rows that counted when they came, without the posts that were edited or deleted since.
    fn read(
        &self,
        stream: &str,
        hour: i64,
        columns: &Columns,
        visit: &mut dyn FnMut(Batch) -> Result<(), ReadError>,
    ) -> Result<(), ReadError>;
    /// Removes the stream's files, and writes no more until `delete_here` has returned.
    fn delete_stream(
        &self,
        stream: &str,
        delete_here: &dyn Fn() -> Result<(), RequestError>,
    ) -> Result<(), RequestError>;
}

/// One revision of a day's exact counts.
pub trait ExactTable: Send {
    fn facts(&self) -> ExactFacts;
    fn count(&self, item: &str, scope: &str) -> Result<Amount>;
    fn each(&self, scope: &str, visit: &mut dyn FnMut(&str, Amount) -> Result<()>) -> Result<()>;
}

pub struct ExactFacts {
    pub revision: u32,
    pub latest_revision: u32,
    pub recounted_at: i64,
    /// Up to when the archive had everything, if its writers said so.
    pub archived_until: Option<i64>,
    /// Overall.
    pub total: Amount,
    pub items: u64,
    pub has_terms: bool,
    /// The folder of its files, within the archive.
    pub folder: String,
}

pub trait ExactTables: Send + Sync {
    /// By default the latest. It may wait for the network.
    fn day(
        &self,
        stream: &str,
        day: i64,
        once_per_user: bool,
        revision: Option<u32>,
    ) -> Result<Option<Box<dyn ExactTable>>>;
}
