//! The second stage of a write, and what readers see.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use heyday_core::{Admitted, Horizon, Memtable, Resolution};
use parking_lot::{Mutex, MutexGuard};

use crate::catalog::{Catalog, StreamMeta};
use crate::history::{Manifest, StreamManifest};
use crate::{
    ArchiveCursor, Cut, EVERY_STREAM, Error, Moderation, ModerationCommand, Offsets, Recounts, RequestError,
    SampleStore, Settings,
};

/// Each of a stream's counted events is in exactly one of its manifest, its frozen memtable and its memtable.
#[derive(Default)]
pub(crate) struct Stream {
    pub stream_manifest: Arc<StreamManifest>,
    pub frozen: Option<Arc<Memtable>>,
    pub open: Memtable,
    /// The time of the newest event counted, and the horizon that it was counted under.
    pub newest: Option<i64>,
    horizon: Option<Horizon>,
}

impl Stream {
    pub fn horizon(&self) -> Horizon {
        self.stream_manifest.horizon.later(self.horizon.unwrap_or(Horizon::NONE))
    }
}

pub struct Counts {
    pub(crate) settings: Arc<Settings>,
    /// It may be a moment ahead of the counts.
    pub(crate) catalog: Arc<Mutex<Catalog>>,
    /// Readers hold this only to clone a few pointers.
    pub(crate) streams: Mutex<BTreeMap<String, Stream>>,
    pub sample_store: SampleStore,
    pub archive_cursor: Option<ArchiveCursor>,
    revision: AtomicU64,
    /// The position in the log that the last checkpoint reaches.
    checkpointed: AtomicU64,
    /// For each [`Part`], the bytes that went before their time.
    trimmed_early: [AtomicU64; 2],
}

/// What a data folder has a size limit for.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    Log,
    History,
}

/// All that a checkpoint has to write.
pub struct Frozen {
    pub(crate) cut: Cut,
    pub(crate) streams: BTreeMap<String, (Arc<Memtable>, Horizon)>,
}

impl Counts {
    pub(crate) fn new(
        settings: Arc<Settings>,
        catalog: Arc<Mutex<Catalog>>,
        manifest: &Manifest,
        archive_cursor: Option<ArchiveCursor>,
    ) -> Self {
        let mut streams = BTreeMap::new();
        for (name, meta) in &catalog.lock().streams {
            let stream_manifest = manifest.streams.get(name).cloned().unwrap_or_default();
            streams.insert(
                name.clone(),
                Stream { stream_manifest, newest: meta.newest_event, ..Stream::default() },
            );
        }
        let (sample_store, [revision, checkpointed]) =
            (SampleStore::new(settings.sample_bytes()), Default::default());
        let (streams, trimmed_early) = (Mutex::new(streams), Default::default());
        Self {
            settings,
            catalog,
            streams,
            sample_store,
            archive_cursor,
            revision,
            checkpointed,
            trimmed_early,
        }
    }

    /// Counts some batches of one stream, and returns the bytes of all memtable.
    pub fn add(&self, stream: &str, batches: &[Admitted]) -> Result<usize, Error> {
        let mut streams = self.streams.lock();
        let stream = streams.entry(stream.into()).or_default();
        stream.open.add(batches, self.settings.bucket_bytes())?;
        for Admitted { newest, horizon, .. } in batches {
            stream.newest = Some(*newest);
            stream.horizon = Some(stream.horizon().later(*horizon));
        }
        let bytes = streams.values().map(|stream| stream.open.memory_bytes()).sum();
        // A waiting reader goes before the next batch.
        MutexGuard::unlock_fair(streams);
        Ok(bytes)
    }

    /// Sets the memtable aside. Those of the checkpoint before must have been written.
    pub fn freeze(&self, cut: Cut) -> Frozen {
        let mut streams = self.streams.lock();
        let freeze = |(name, stream): (&String, &mut Stream)| {
            let cells = Arc::new(std::mem::take(&mut stream.open));
            assert!(stream.frozen.replace(cells.clone()).is_none(), "two checkpoints overlap");
            let horizon = cut.lowered(stream.horizon());
            stream.horizon = Some(horizon);
            (name.clone(), (cells, horizon))
        };
        Frozen { streams: streams.iter_mut().map(freeze).collect(), cut }
    }

    /// Puts the segments that a checkpoint wrote in the place of the frozen memtable.
    pub(crate) fn settle(&self, manifest: &Manifest, cut: &Cut) {
        for (name, stream) in self.streams.lock().iter_mut() {
            (stream.stream_manifest, stream.frozen) =
                (manifest.streams.get(name).cloned().unwrap_or_default(), None);
        }
        self.note_horizons(manifest);
        if !cut.retractions.is_empty() || !cut.new_groups.is_empty() {
            self.revise();
        }
        self.checkpointed.store(cut.mark.position, Ordering::SeqCst);
    }

    /// Tells the catalog from when the history has events, so that replies say which were too old.
    pub(crate) fn note_horizons(&self, manifest: &Manifest) {
        for (name, meta) in &mut self.catalog.lock().streams {
            if let Some(stream_manifest) = manifest.streams.get(name) {
                meta.kept_from = stream_manifest.horizon.0[Resolution::Hour as usize]
                    .checked_mul(Resolution::Hour.micros());
            }
        }
    }

    pub(crate) fn note_trimmed_early(&self, part: Part, bytes: u64) {
        let before = self.trimmed_early[part as usize].fetch_add(bytes, Ordering::Relaxed);
        // The first time, and then whenever the sum has doubled.
        if (before + bytes).checked_ilog2() > before.checked_ilog2() {
            let what = match part {
                Part::Log => {
                    "the log is trimmed before --log-retention, so bans reach less far back; raise --log-size"
                }
                Part::History => "the oldest history is dropped before its time; raise --history-size",
            };
            tracing::warn!(bytes = before + bytes, "{what}");
        }
    }

    /// How many bytes have been dropped to fit the part's size, although they were not old enough.
    pub fn trimmed_early(&self, part: Part) -> u64 {
        self.trimmed_early[part as usize].load(Ordering::Relaxed)
    }

    pub(crate) fn has_weighted_users(&self, stream: &str) -> bool {
        self.catalog.lock().streams.get(stream).is_some_and(|meta| meta.has_weighted_users)
    }

    /// The time by which anything that is kept by the wall clock may be dropped. It does not follow a sudden jump.
    pub fn retention_time(&self) -> i64 {
        self.catalog.lock().clock.now()
    }

    /// It changes whenever a moderator's command or a recount takes effect. No answer from before that may be served.
    pub fn revision(&self) -> u64 {
        self.revision.load(Ordering::SeqCst)
    }

    pub(crate) fn revise(&self) {
        self.revision.fetch_add(1, Ordering::SeqCst);
    }

    /// Whether a ban or an alias at this position of the log has changed the past counts.
    pub fn has_rewritten_past(&self, position: u64) -> bool {
        self.checkpointed.load(Ordering::SeqCst) > position
    }

    pub(crate) fn with_meta<T>(
        &self,
        stream: &str,
        read: impl FnOnce(&StreamMeta) -> T,
    ) -> Result<T, RequestError> {
        self.catalog.lock().streams.get(stream).map(read).ok_or_else(|| RequestError::NoStream(stream.into()))
    }

    pub fn moderation(&self, stream: &str) -> Result<Moderation, RequestError> {
        if stream == EVERY_STREAM {
            return Ok(self.bans_everywhere());
        }
        self.with_meta(stream, |meta| meta.moderation.clone())
    }

    /// The bans that a new stream starts with.
    pub(crate) fn bans_everywhere(&self) -> Moderation {
        self.catalog.lock().everywhere.clone()
    }

    /// That of [`EVERY_STREAM`], and each stream's.
    pub fn all_moderation(&self) -> BTreeMap<String, Moderation> {
        let catalog = self.catalog.lock();
        let of_streams = catalog.streams.iter().map(|(name, meta)| (name.clone(), meta.moderation.clone()));
        of_streams.chain([(EVERY_STREAM.into(), catalog.everywhere.clone())]).collect()
    }

    /// Whether a command is within the limits.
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

    pub fn recounts<T>(&self, stream: &str, read: impl FnOnce(&Recounts) -> T) -> T {
        let stream_manifest = self.streams.lock().get(stream).map(|stream| stream.stream_manifest.clone());
        read(&stream_manifest.unwrap_or_default().recounts)
    }

    pub fn offsets(&self) -> Offsets {
        self.catalog.lock().offsets.clone()
    }

    /// Whether the stream's items are terms of text, once its name or its first write has settled that.
    pub fn settled_as_text(&self, stream: &str) -> Option<bool> {
        self.with_meta(stream, |meta| meta.settled_as_text(stream)).ok()?
    }

    pub fn last_retroactive_position(&self, stream: &str) -> u64 {
        self.moderation(stream).map_or(0, |moderation| moderation.last_retroactive_position())
    }

    /// The time of the newest event that is counted.
    pub fn newest(&self, stream: &str) -> Option<i64> {
        self.streams.lock().get(stream)?.newest
    }

    /// The start of the oldest minute that is still kept by the minute.
    pub fn oldest_minute(&self, stream: &str, now: i64) -> i64 {
        let kept = self.streams.lock().get(stream).map_or(Horizon::NONE, Stream::horizon);
        kept.later(self.settings.retention.horizon(now)).0[Resolution::Minute as usize]
            * Resolution::Minute.micros()
    }

    pub fn scopes(&self, stream: &str) -> Vec<String> {
        self.with_meta(stream, |meta| meta.scopes.names().map(str::to_owned).collect()).unwrap_or_default()
    }

    /// Whether the stream's items are terms of text, and when it was last written to.
    pub fn nature(&self, stream: &str) -> Result<(bool, Option<i64>), RequestError> {
        self.with_meta(stream, |meta| (meta.is_text(stream), meta.latest_arrival))
    }

    pub fn has_scope(&self, stream: &str, scope: &str) -> bool {
        self.with_meta(stream, |meta| meta.scopes.contains(scope)).unwrap_or(false)
    }

    pub fn has_stream(&self, name: &str) -> bool {
        self.catalog.lock().streams.contains_key(name)
    }

    /// Each stream's name and how many scopes it has.
    pub fn streams(&self) -> Vec<(String, usize)> {
        self.catalog.lock().streams.iter().map(|(name, meta)| (name.clone(), meta.scopes.len())).collect()
    }
}
