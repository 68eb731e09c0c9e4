//! What a database has in memory, which its stages and its readers share.
//!
//! Each stream has a lock of its own for its counts, one for its catalog entry and one for its samples. The maps that
//! lead to them are locked only for the look-up, so a busy stream holds up no other's readers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use heyday_core::{Admitted, Horizon, Memtable, Resolution, Scope, Updates};
use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::catalog::{Catalog, StreamMeta};
use crate::checkpoint::Barrier;
use crate::history::{Manifest, StreamManifest};
use crate::purge::Purge;
use crate::{
    ArchiveCursor, EVERY_STREAM, LoggedBatch, Moderation, ModerationCommand, Record, RequestError, Result,
    SampleStore, Settings, StreamKind, refold,
};

/// One stream's counts. Each counted event is in exactly one of its segments, its frozen memtable and its memtable.
#[derive(Default)]
pub(crate) struct Stream {
    pub manifest: Arc<StreamManifest>,
    /// What the checkpoint that is under way is writing.
    frozen: Option<Arc<Memtable>>,
    memtable: Memtable,
    /// The time of the newest event counted, and the horizon that it was counted under.
    pub newest: Option<i64>,
    horizon: Option<Horizon>,
}

impl Stream {
    pub fn horizon(&self) -> Horizon {
        self.manifest.horizon.later(self.horizon.unwrap_or(Horizon::NONE))
    }

    pub fn memtables(&self) -> impl Iterator<Item = &Memtable> {
        self.frozen.as_deref().into_iter().chain([&self.memtable])
    }
}

pub(crate) struct State {
    pub settings: Arc<Settings>,
    /// It may be a moment ahead of the counts.
    pub catalog: Mutex<Catalog>,
    streams: RwLock<BTreeMap<String, Arc<Mutex<Stream>>>>,
    memtable_bytes: AtomicUsize,
    pub sample_store: SampleStore,
    pub archive_cursor: Option<ArchiveCursor>,
    pub revision: AtomicU64,
    /// The position in the log that the last checkpoint reaches.
    pub checkpointed: AtomicU64,
    /// For each [`Storage`], the bytes that went before their time.
    pub trimmed_early: [AtomicU64; 2],
}

/// What a data folder has a size limit for.
#[derive(Clone, Copy, Debug)]
pub enum Storage {
    Log,
    History,
}

/// All that a checkpoint has to write.
pub(crate) struct Frozen {
    pub barrier: Barrier,
    pub streams: BTreeMap<String, (Arc<Memtable>, Horizon)>,
}

impl State {
    pub fn new(
        settings: Arc<Settings>,
        catalog: Catalog,
        manifest: &Manifest,
        archive_cursor: Option<ArchiveCursor>,
    ) -> Self {
        let mut streams = BTreeMap::new();
        for (name, meta) in &catalog.streams {
            let manifest = manifest.streams.get(name).cloned().unwrap_or_default();
            let stream = Stream { manifest, newest: meta.lock().newest_event, ..Stream::default() };
            streams.insert(name.clone(), Arc::new(Mutex::new(stream)));
        }
        Self {
            sample_store: SampleStore::new(settings.sample_bytes()),
            settings,
            catalog: Mutex::new(catalog),
            streams: RwLock::new(streams),
            memtable_bytes: AtomicUsize::new(0),
            archive_cursor,
            revision: AtomicU64::new(0),
            checkpointed: AtomicU64::new(0),
            trimmed_early: Default::default(),
        }
    }

    /// For reading. A stream that has counted nothing yet is empty.
    pub fn stream(&self, name: &str) -> Arc<Mutex<Stream>> {
        self.streams.read().get(name).cloned().unwrap_or_default()
    }

    /// For writing.
    pub fn stream_or_new(&self, name: &str) -> Arc<Mutex<Stream>> {
        let found = self.streams.read().get(name).cloned();
        found.unwrap_or_else(|| self.streams.write().entry(name.into()).or_default().clone())
    }

    /// `None` if there is no such stream.
    pub fn with_meta<T>(&self, stream: &str, read: impl FnOnce(&StreamMeta) -> T) -> Option<T> {
        let catalog = self.catalog.lock();
        let meta = match catalog.streams.get(stream) {
            Some(meta) => meta.clone(),
            None => catalog.empty_link_stream(stream)?.into(),
        };
        drop(catalog);
        let meta = meta.lock();
        Some(read(&meta))
    }

    /// Counts some batches of one stream.
    pub fn add(&self, stream: &str, batches: &[Admitted]) -> Result<()> {
        let updates = Updates::from_iter(batches);
        let stream = self.stream_or_new(stream);
        let mut stream = stream.lock();
        let before = stream.memtable.memory_bytes();
        stream.memtable.update(&updates, self.settings.bucket_bytes())?;
        for Admitted { newest, horizon, .. } in batches {
            stream.newest = Some(*newest);
            stream.horizon = Some(stream.horizon().later(*horizon));
        }
        self.memtable_bytes.fetch_add(stream.memtable.memory_bytes(), Ordering::Relaxed);
        self.memtable_bytes.fetch_sub(before, Ordering::Relaxed);
        // A waiting reader goes before the next batch.
        MutexGuard::unlock_fair(stream);
        Ok(())
    }

    /// Of all streams.
    pub fn memtable_bytes(&self) -> usize {
        self.memtable_bytes.load(Ordering::Relaxed)
    }

    /// Sets the memtables aside. Those of the checkpoint before must have been written.
    pub fn freeze(&self, barrier: Barrier) -> Frozen {
        let mut streams = BTreeMap::new();
        for (name, stream) in self.streams.read().clone() {
            let mut stream = stream.lock();
            let memtable = Arc::new(std::mem::take(&mut stream.memtable));
            assert!(stream.frozen.replace(memtable.clone()).is_none(), "two checkpoints overlap");
            let horizon = barrier.lowered(stream.horizon());
            stream.horizon = Some(horizon);
            streams.insert(name, (memtable, horizon));
        }
        self.memtable_bytes.store(0, Ordering::Relaxed);
        Frozen { barrier, streams }
    }

    /// Puts the segments that a checkpoint wrote in the place of the frozen memtables.
    pub fn settle(&self, manifest: &Manifest, barrier: &Barrier) {
        let streams = self.streams.read().clone();
        for (name, stream) in streams {
            let mut stream = stream.lock();
            stream.manifest = manifest.streams.get(&name).cloned().unwrap_or_default();
            stream.frozen = None;
        }
        // Replies say from this which events were too old to be stored.
        let metas = self.catalog.lock().streams.clone();
        for (name, meta) in metas {
            if let Some(manifest) = manifest.streams.get(&name) {
                let oldest_hour = manifest.horizon.0[Resolution::Hour as usize];
                meta.lock().kept_from = oldest_hour.checked_mul(Resolution::Hour.micros());
            }
        }
        if !barrier.ban_changes.is_empty() || !barrier.new_groups.is_empty() {
            self.revise();
        }
        self.checkpointed.store(barrier.mark.position, Ordering::SeqCst);
    }

    /// Its memtable must be empty.
    pub fn delete_stream(&self, name: &str, purge: Purge) {
        self.catalog.lock().delete_stream(name, purge, &self.settings);
        self.streams.write().remove(name);
        self.revise();
    }

    pub fn note_trimmed_early(&self, storage: Storage, bytes: u64) {
        let before = self.trimmed_early[storage as usize].fetch_add(bytes, Ordering::Relaxed);
        if has_doubled(before, before + bytes) {
            let what = match storage {
                Storage::Log => {
                    "the log is trimmed before --log-retention, so bans reach less far back; raise --log-size"
                }
                Storage::History => "the oldest history is dropped before its time; raise --history-size",
            };
            tracing::warn!(bytes = before + bytes, "{what}");
        }
    }

    /// Says that past counts or the rules have changed, so that no answer from before is served.
    pub fn revise(&self) {
        self.revision.fetch_add(1, Ordering::SeqCst);
    }

    /// For [`EVERY_STREAM`], the bans that a new stream starts with.
    pub fn moderation(&self, stream: &str) -> Result<Moderation, RequestError> {
        if stream == EVERY_STREAM {
            return Ok(self.catalog.lock().everywhere.clone());
        }
        let found = self.with_meta(stream, |meta| meta.moderation.clone());
        found.ok_or_else(|| RequestError::NoStream(stream.into()))
    }

    pub fn all_moderation(&self) -> BTreeMap<String, Moderation> {
        let catalog = self.catalog.lock();
        let mut all = BTreeMap::from([(EVERY_STREAM.into(), catalog.everywhere.clone())]);
        let streams = catalog.streams.iter().filter(|(name, _)| !heyday_core::link_stream::is(name));
        all.extend(streams.map(|(name, meta)| (name.clone(), meta.lock().moderation.clone())));
        all
    }

    /// Fails if a command would pass a limit.
    pub fn check(&self, stream: &str, command: &ModerationCommand) -> Result<(), RequestError> {
        let all = self.all_moderation();
        let room = || {
            self.settings.moderation_bytes().saturating_sub(all.values().map(Moderation::memory_bytes).sum())
        };
        if stream != EVERY_STREAM {
            return self.moderation(stream)?.check(command, room);
        }
        let share = room() / all.len();
        all.values().try_for_each(|moderation| moderation.check(command, || share))
    }

    /// Whether a batch's items are terms of text. Only a stream's first batch decides that by itself.
    pub fn is_text(&self, batch: &LoggedBatch) -> bool {
        batch.kind() == Some(StreamKind::Text) || self.kind(&batch.stream) == Some(StreamKind::Text)
    }

    /// Gives today's keys to a record that an earlier release may have made.
    pub fn refold(&self, record: &mut Record) {
        match record {
            Record::Batch(batch) if self.is_text(batch) => refold::items(&mut batch.events),
            Record::Command(logged) if self.kind(&logged.stream) == Some(StreamKind::Text) => {
                refold::command(&mut logged.command)
            }
            _ => {}
        }
    }

    pub fn kind(&self, stream: &str) -> Option<StreamKind> {
        self.with_meta(stream, StreamMeta::kind)?
    }

    pub fn scopes(&self, stream: &str) -> Vec<Scope> {
        self.with_meta(stream, |meta| meta.scopes.names().cloned().collect()).unwrap_or_default()
    }
}

/// Whether a figure that only grows has just left 0 or passed a power of two, which is when it is worth a message.
pub(crate) fn has_doubled(before: u64, now: u64) -> bool {
    now.checked_ilog2() > before.checked_ilog2()
}
