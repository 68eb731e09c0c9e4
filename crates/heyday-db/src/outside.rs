//! What a server may be connected to. The binary hands it these, so that it needs none of their clients.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use async_trait::async_trait;
use heyday_trend::Profile;

use crate::{Counts, Disk, ListName, Listed, Listing, Pipeline, Progress, Record, Written};

/// The one source of a stream's events.
pub trait Feed: Send + Sync {
    fn stream(&self) -> &str;
    /// The last time before which all that was sent is known to be in the log. `None` until it has caught up.
    fn caught_up_at(&self) -> Option<i64>;
    /// Reads until `is_over`. An error means that going on would lose or repeat events.
    fn run(&self, pipeline: &Pipeline, observe: &dyn Fn(&Written), is_over: &AtomicBool) -> Result<()>;
}

/// Work that a server does beside counting.
pub trait BackgroundTask: Send + Sync {
    /// Works until `is_over`.
    fn run(&self, pipeline: &Pipeline, disk: &dyn Disk, is_over: &AtomicBool) -> Result<()>;
    /// Comes after the last write.
    fn finish(&self, _counts: &Counts) {}
}

/// What a worker needs of the archive. A *chunk* is some rows of one hour, ready to be stored.
pub trait Archive: Send + Sync {
    /// Each is less than 1 MB. The rows were counted in the summaries up to this offset of this source's partition.
    fn chunks(
        &self,
        records: &[Record],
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

/// One revision of a day's exact counts.
pub trait ExactTable: Send {
    fn facts(&self) -> ExactFacts;
    fn count(&self, item: &str, scope: &str) -> Result<u64>;
    fn each(&self, scope: &str, visit: &mut dyn FnMut(&str, u64) -> Result<()>) -> Result<()>;
}

pub struct ExactFacts {
    pub revision: u32,
    pub latest_revision: u32,
    pub recounted_at: i64,
    /// Up to when the archive had everything, if its writers said so.
    pub archived_until: Option<i64>,
    /// Overall.
    pub total: u64,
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

#[async_trait]
pub trait ProfileStore: Send + Sync {
    async fn get(&self, user: &str) -> Result<Option<Profile>>;
    /// `None` deletes it.
    async fn set(&self, user: &str, profile: Option<&Profile>) -> Result<()>;
}

/// Picks one of several replicas to send an episode's alert.
#[async_trait]
pub trait AlertClaims: Send + Sync {
    /// For each item, whether its episode is this folder's: the first to name it has it, until nobody has for `quiet_seconds`.
    async fn claim(&self, rule: &str, items: &[u64], folder: &str, quiet_seconds: i64) -> Result<Vec<bool>>;
}

pub enum Fetched {
    Missing,
    Unchanged,
    /// With a tag that changes whenever it does.
    New(u64, Listing),
}

/// The newest of each list.
#[async_trait]
pub trait Lists: Send + Sync {
    /// It is passed over if a newer one is there.
    async fn put(&self, name: &ListName, list: &Listing) -> Result<()>;
    async fn get(&self, name: &ListName, known_tag: Option<u64>) -> Result<Fetched>;
    /// The reply of `/v1/trends/available`, for those who read the store itself.
    async fn put_places(&self, _stream: &str, _json: &[u8]) -> Result<()> {
        Ok(())
    }
}

/// Of two snapshots of an hour, the one with the later recount is the better, and else the one with more events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edition {
    /// 0 before the first.
    pub recounted_at: i64,
    pub total: u64,
}

/// Each place's trends at the end of each minute.
#[async_trait]
pub trait Snapshots: Send + Sync {
    /// With whether the stream's items are terms of text.
    async fn last_minute(&self, stream: &str) -> Result<Option<(i64, bool)>>;
    /// All of a minute or none of it. It replaces only one of a lower edition.
    async fn put(&self, stream: &str, minute: i64, edition: Edition, places: &[(u64, Listing)])
    -> Result<()>;
    /// In order and with their editions, the minutes from `oldest` on that may be replaced now. Each time that one is,
    /// it waits longer, so that a trickle of late events costs little.
    async fn due_for_review(&self, stream: &str, oldest: i64) -> Result<Vec<(i64, Edition)>>;
    /// The first that ends at or after a time, unless that is over an hour later.
    async fn at(&self, stream: &str, woeid: u64, time: i64) -> Result<Option<Listing>>;
    /// The last snapshot of each step that lists the term, with its end.
    async fn series(
        &self,
        stream: &str,
        woeid: u64,
        term: &str,
        times: Range<i64>,
        step: i64,
    ) -> Result<Vec<(i64, Listed)>>;
}
