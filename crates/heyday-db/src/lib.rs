//! What a server keeps: its log, its checkpoints and its history. Internal to the `heyday` binary: any release
//! may change it. `docs/storage.md` lays out the formats.
//!
//! ```text
//! requests -> Journal: wal, fsync, reply -> Counts: memtable -> Checkpointer: segments in SQLite
//!                                                  \-> Reader: lists <-/
//! ```
//!
//! The three stages have no threads or clocks of their own. A [`Pipeline`] gives each of them a thread, and
//! the tests' simulation runs them in turn on a fake [`Disk`].

mod admission;
pub mod aggregate;
mod aliases;
mod applier;
mod archive_cursor;
mod backup;
mod catalog;
mod checkpoint;
mod command_log;
mod compaction;
mod counts;
mod disk;
mod error;
mod history;
mod idempotency;
mod ingest;
mod listing;
mod mentions;
mod meta_db;
mod moderation;
mod outside;
mod pipeline;
mod profiles;
mod read;
mod record;
mod recounts;
mod refold;
mod repair;
mod retention_clock;
mod retraction;
mod sample_store;
mod scopes;
mod settings;
mod swap;
mod threads;
mod wal;

pub use admission::{BotShare, HeldBack, judge};
pub use archive_cursor::ArchiveCursor;
pub use backup::back_up;
pub use checkpoint::{Checkpoint, Checkpointer, Cut};
pub use command_log::{CommandCursor, CommandLog, CommandPage, SharedCommand};
pub use counts::{Counts, Frozen, Part};
pub use disk::{Disk, File, Folder};
pub use error::{Error, RequestError};
pub use history::History;
pub use idempotency::{IdempotencyCache, Key, Rejection, Reply};
pub use ingest::{Downstream, Ingest, Outcome, Submission, Written, open};
pub use listing::{Insight, ListName, Listed, Listing};
pub use mentions::{Mentions, mentions};
pub use meta_db::{Exposure, MetaDb, OutboxEntry};
pub use moderation::{Action, Decision, EVERY_STREAM, Moderation, ModerationCommand};
pub use outside::{
    AlertClaims, Archive, BackgroundTask, Edition, ExactFacts, ExactTable, ExactTables, Feed, Fetched, Lists,
    ProfileStore, Snapshots,
};
pub use pipeline::{Pipeline, Stats};
pub use profiles::Profiles;
pub use read::{
    Ask, Coverage, Decayed, ItemCount, PackedTotals, PlaceCounts, Point, ReadError, Reader, Series,
};
pub use record::{Ending, Form, Progress, Record};
pub use recounts::{Audit, Offsets, Reconciled, Recounted, Recounts, offset_in};
pub use repair::{Finding, repair};
pub use sample_store::SampleStore;
pub use scopes::is_country;
pub use settings::{Clock, POSTS, Policy, Settings};
pub use swap::{Pin, StreamStatus};
pub use threads::{abort_on_panic, own_program, rest, rest_until};
pub use wal::{Found, scan};

/// Microseconds since the Unix epoch.
pub fn wall_clock() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}
