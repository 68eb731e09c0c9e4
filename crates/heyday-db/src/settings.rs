//! A database's limits, and how it divides the process's memory among its parts.

use std::collections::{BTreeMap, BTreeSet};

use heyday_core::{Resolution, Retention, Scope, link_stream};
use heyday_trend::Policy;
use jiff::tz::TimeZone;

/// The stream that is for posts from the start.
pub const POSTS: &str = "posts";

/// What "now" is for a stream's windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    Wall,
    /// The time of its newest event.
    Event,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub clock: Clock,
    /// The streams that exist without a write.
    pub streams: Vec<String>,
    pub policies: BTreeMap<String, Policy>,
    pub max_streams: usize,
    pub max_scopes: usize,
    /// The scopes of the known places, which are outside that limit.
    pub places: BTreeSet<Scope>,
    pub max_idempotency_keys: usize,
    pub checkpoint_micros: i64,
    pub retention: Retention,
    /// Hours that are older than this are compacted into days: those of the stream's zone, or else of UTC.
    pub hourly_micros: i64,
    pub zones: BTreeMap<String, TimeZone>,
    pub history_bytes: u64,
    pub log_micros: i64,
    pub log_bytes: u64,
    pub has_archive: bool,
    /// Without them, writes are quicker, and every list of a dimension is a scan. A folder must always have the same.
    pub has_dimension_summaries: bool,
    /// The whole process's cap. The methods below divide it.
    pub memory_bytes: usize,
}

/// The program itself, its stacks and SQLite's caches.
const PROGRAM_BYTES: usize = 32_000_000;

impl Settings {
    /// Enough for a week that ended 90 days ago.
    pub const HOURLY_MICROS: i64 = 97 * 24 * Resolution::Hour.micros();

    pub(crate) fn zone(&self, stream: &str) -> &TimeZone {
        static UTC: TimeZone = TimeZone::UTC;
        self.zones.get(link_stream::owner(stream)).unwrap_or(&UTC)
    }

    pub fn policy(&self, stream: &str) -> &Policy {
        self.policies.get(link_stream::owner(stream)).unwrap_or(Policy::USUAL)
    }

    fn working_bytes(&self) -> usize {
        self.memory_bytes - PROGRAM_BYTES.min(self.memory_bytes / 4)
    }

    /// For the memtables. As much again may be frozen for a checkpoint.
    pub(crate) fn memtable_bytes(&self) -> usize {
        self.working_bytes() / 9
    }

    pub(crate) fn bucket_bytes(&self) -> usize {
        self.memtable_bytes() / 3
    }

    /// For what has been acknowledged but not counted yet.
    pub(crate) fn queue_bytes(&self) -> usize {
        self.memtable_bytes() / 4
    }

    /// What is not counted yet must not take the memtables far past their share.
    pub(crate) fn most_memtable_bytes(&self) -> usize {
        self.memtable_bytes() / 4 * 5
    }

    /// A write that adds no more than this to the memtable does not wait for a checkpoint.
    pub(crate) fn small_write_bytes(&self) -> usize {
        self.memtable_bytes() / 256
    }

    /// For adding up one scope.
    pub(crate) fn sum_bytes(&self) -> usize {
        self.working_bytes() / 20
    }

    /// For sums of segments, and baselines.
    pub(crate) fn sum_cache_bytes(&self) -> usize {
        self.working_bytes() / 8
    }

    /// By default, enough for an hour of 6,000 posts a second.
    pub(crate) fn cap_bytes(&self) -> usize {
        self.working_bytes() / 4
    }

    pub(crate) fn sample_bytes(&self) -> usize {
        self.working_bytes() / 10
    }

    /// For the filters of the ids of the log's posts.
    pub(crate) fn post_filter_bytes(&self) -> usize {
        self.memory_bytes / 32
    }

    /// For the scopes of all streams. A checkpoint needs two more copies.
    pub(crate) fn scope_bytes(&self) -> usize {
        self.memory_bytes / 48
    }

    /// For the rules, bans and audit trails of all streams. A checkpoint needs two more copies.
    pub(crate) fn moderation_bytes(&self) -> usize {
        self.memory_bytes / 32
    }

    pub fn reply_cache_bytes(&self) -> usize {
        self.memory_bytes / 32
    }

    /// For the errors in replies that may have to be given again.
    pub(crate) fn rejection_bytes(&self) -> usize {
        self.memory_bytes / 64
    }

    /// A log file is read whole, and the log is trimmed by whole log files.
    pub(crate) fn wal_file_bytes(&self) -> u64 {
        (self.log_bytes / 8).min(self.memory_bytes as u64 / 16).min(32 << 20)
    }
}
