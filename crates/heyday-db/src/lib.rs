//! heyday's database: a log-structured merge tree whose values are summaries that add. Internal to the `heyday`
//! binary: any release may change it. `docs/storage.md` lays out the formats.
//!
//! ```text
//! Db::write -> admission -> write-ahead log, fsync, reply -> memtable -> checkpoint: segments -> compaction
//! Db::query -> executor -> the sum of a window's segments and memtables
//! ```
//!
//! [`Db`] is the way in. All of its files go through a [`Disk`] and its clocks through a [`TimeSource`], and it can run
//! without threads, so a seeded test can crash it at any point.

mod admission;
pub mod aggregate;
mod applier;
mod archive_cursor;
mod authors;
mod backfill;
mod backup;
mod ban;
mod campaign;
mod catalog;
mod checkpoint;
mod compaction;
mod correction;
mod days;
mod db;
mod disk;
mod edits;
mod envelope;
mod error;
mod extensions;
mod feed_cursor;
mod history;
mod idempotency;
mod ingest;
mod inspect;
mod links;
mod log_index;
mod mentions;
mod moderation;
mod post_index;
mod pseudonym;
mod purge;
mod queue;
mod record;
mod record_columns;
mod recounts;
mod refold;
mod repair;
mod retention_clock;
mod retraction;
mod sample_store;
mod scan;
mod scopes;
mod search;
mod settings;
mod source;
mod state;
mod swap;
mod threads;
mod time;
mod totals;
mod wal;
mod wal_writer;

pub use admission::{BotShare, HeldBack, judge};
pub use archive_cursor::ArchiveCursor;
pub use authors::Authorship;
pub use backup::back_up;
pub use campaign::CampaignPosts;
pub use catalog::StreamKind;
pub use checkpoint::Checkpoint;
pub use db::{Db, Step};
pub use disk::{Disk, File, Folder, META_DB_FILE, PROFILES_FILE};
pub use error::{Error, RequestError, Result};
pub use extensions::{
    Archive, ArchivedEvents, ArchivedHour, BackgroundTask, ExactFacts, ExactTable, ExactTables, Feed,
    FeedState, FeedStatus,
};
pub use feed_cursor::FeedCursor;
pub use idempotency::{IdempotencyCache, Key, Rejection, Reply};
pub use ingest::{Outcome, Submission, Written};
pub use inspect::{Extent, Stats, StreamInfo};
pub use mentions::Mentions;
pub use moderation::{Action, Decision, EVERY_STREAM, Moderation, ModerationCommand};
pub use pseudonym::{Erasure, Erasures, Pseudonym};
pub use record::{Ending, Form, LoggedBatch, LoggedCommand, Progress, Record, Retracted, WHOLE_POST};
pub use recounts::{Audit, Offsets, Recounted, Recounts, offset_in};
pub use repair::{Finding, repair};
pub use sample_store::SampleStore;
pub use settings::{Clock, POSTS, Settings};
pub use state::Storage;
pub use swap::{Pin, StreamStatus};
pub use threads::{abort_on_panic, own_program, rest, rest_until};
pub use time::{TimeSource, wall_clock};
pub use totals::{Edition, MinuteTotals};
pub use wal::{Found, scan};
