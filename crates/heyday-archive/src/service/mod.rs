//! What a server with an archive does beside counting. The `archiver` copies the log to the archive. The `reconciler`
//! has closed hours and days recounted, and puts the results in the place of the live segments.

mod archiver;
mod child;
mod events;
mod metrics;
mod reconciler;
mod retention;
mod schedule;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use heyday_db::{ArchiveCursor, BackgroundTask, Db, Feed, abort_on_panic};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;

use self::metrics::Metrics;
use crate::Archive;

pub struct ArchiveConfig {
    pub archive_every: Duration,
    pub retention_micros: Option<i64>,
    /// How long after its end an hour is recounted, and how long between two recounts.
    pub delay: Duration,
    pub ban_reach_micros: i64,
    /// Otherwise it only takes up published tables.
    pub recounts: bool,
    pub once_per_user: BTreeSet<String>,
    /// The server's cap, and its child's.
    pub memory_bytes: usize,
    pub recount_bytes: usize,
    pub data: PathBuf,
    pub feeds: Vec<Arc<dyn Feed>>,
}

pub struct ArchiveService {
    archive: Archive,
    config: ArchiveConfig,
    metrics: Metrics,
    /// A recount waits for the archive.
    is_hurried: AtomicBool,
    /// For each stream, how many changes of bans the archive knows.
    ban_changes: Mutex<BTreeMap<String, u64>>,
    /// Held while the log is being archived.
    archiving: Mutex<()>,
    /// Those that the reconciler has yet to forget. It holds this while it works on any stream.
    deleted_streams: Mutex<BTreeSet<String>>,
}

fn cursor_of(db: &Db) -> &ArchiveCursor {
    db.archive_cursor().expect("the database was opened with an archive")
}

impl ArchiveService {
    pub fn new(archive: Archive, config: ArchiveConfig) -> Self {
        Self {
            archive,
            config,
            metrics: Metrics::default(),
            is_hurried: false.into(),
            ban_changes: Mutex::default(),
            archiving: Mutex::default(),
            deleted_streams: Mutex::default(),
        }
    }

    fn feed_of(&self, stream: &str) -> Option<&Arc<dyn Feed>> {
        self.config.feeds.iter().find(|feed| feed.stream() == heyday_core::link_stream::owner(stream))
    }

    pub fn register(&self, registry: &mut Registry) {
        self.metrics.register(registry);
    }
}

impl BackgroundTask for ArchiveService {
    fn run(&self, db: &Db, is_over: &AtomicBool) -> Result<()> {
        std::thread::scope(|scope| {
            let archive = || abort_on_panic(|| self.archive_until(db, is_over));
            std::thread::Builder::new().name("archiver".into()).spawn_scoped(scope, archive)?;
            abort_on_panic(|| reconciler::run(self, db, is_over));
            Ok(())
        })
    }

    fn finish(&self, db: &Db) {
        if let Err(error) = self.archive_all(db, true, &AtomicBool::new(false)) {
            let error = format!("{error:#}");
            tracing::warn!(error, "the last events stay in the log until the next start");
        }
    }
}
