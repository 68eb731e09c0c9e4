//! The last stage of a write. A checkpoint is one SQLite transaction: it adds the frozen memtable to the history
//! as segments, merges and drops older segments, and says where in the log a restart should go on from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heyday_core::{Horizon, Resolution};
use serde::{Deserialize, Serialize};

use crate::catalog::Catalog;
use crate::compaction::Compactor;
use crate::correction::Corrections;
use crate::history::{History, Manifest, Writing};
use crate::idempotency::KEEP_MICROS;
use crate::moderation::BanChanges;
use crate::purge::Purge;
use crate::state::{Frozen, State};
use crate::{Disk, LoggedBatch, Recounts, Result, Settings, Storage, envelope, wal};

const MAGIC: &[u8; 3] = b"HDC";
const VERSION: u8 = 2;

/// A place in the log: a frame's position, and how many of its records come before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lsn {
    pub position: u64,
    pub records: u32,
}

impl Lsn {
    /// A log that ends before this has lost something.
    pub fn least_end(self) -> u64 {
        self.position + if self.records > 0 { wal::HEADER_BYTES as u64 } else { 0 }
    }
}

/// The ingest stage's side of a checkpoint.
pub(crate) struct Barrier {
    pub mark: Lsn,
    pub now: i64,
    pub catalog: Catalog,
    /// How many cached replies are new, and their bytes.
    pub replies: (usize, Vec<u8>),
    pub corrections: Corrections,
    /// For each stream with bans that were just given or lifted.
    pub ban_changes: BTreeMap<String, BanChanges>,
    /// For each stream with new aliases, their targets.
    pub new_groups: BTreeMap<String, Arc<BTreeSet<String>>>,
    /// By the wall clock, no stream's may be later.
    pub latest_horizon: Option<Horizon>,
}

impl Barrier {
    pub fn lowered(&self, horizon: Horizon) -> Horizon {
        self.latest_horizon.map_or(horizon, |latest| horizon.earlier(latest))
    }
}

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub(crate) mark: Lsn,
    #[serde(rename = "ledger")]
    pub(crate) catalog: Catalog,
    pub(crate) horizons: BTreeMap<String, [i64; 3]>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) recounts: BTreeMap<String, Recounts>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) retracted: BTreeMap<String, BTreeMap<i64, u64>>,
    pub(crate) next_id: i64,
    /// The sum of the checksums of all segments and cached replies, which shows if one goes missing.
    pub(crate) digest: i64,
}

impl Checkpoint {
    pub(crate) fn new(mark: Lsn, catalog: Catalog, manifest: &Manifest) -> Self {
        let streams = || manifest.streams.iter();
        let horizons = streams().map(|(name, it)| (name.clone(), it.horizon.0)).collect();
        let recounted = streams().filter(|(_, it)| !it.recounts.is_empty());
        let recounts = recounted.map(|(name, it)| (name.clone(), it.recounts.clone())).collect();
        let corrected = streams().filter(|(_, it)| !it.retracted.is_empty());
        let retracted = corrected.map(|(name, it)| (name.clone(), it.retracted.clone())).collect();
        Self {
            mark,
            catalog,
            horizons,
            recounts,
            retracted,
            next_id: manifest.next_id,
            digest: manifest.digest(),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [&MAGIC[..], &[VERSION]].concat();
        serde_json::to_writer(&mut bytes, self).expect("all keys are strings or numbers");
        envelope::close(bytes)
    }

    /// `None` if the bytes are damaged.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (1..=VERSION, json) = envelope::open(bytes, MAGIC)? else { return None };
        let mut checkpoint: Self = serde_json::from_slice(json).ok()?;
        checkpoint.catalog.upgrade(checkpoint.next_id, checkpoint.mark.position);
        (checkpoint.catalog.is_sound() && checkpoint.mark.position < 1 << 62).then_some(checkpoint)
    }
}

pub(crate) struct Checkpointer {
    pub disk: Arc<dyn Disk>,
    pub settings: Arc<Settings>,
    pub history: History,
    pub manifest: Manifest,
    /// Those of the last checkpoint.
    pub committed: Lsn,
    pub catalog: Catalog,
    /// The stream and the hour that is being recounted.
    pub pinned: Option<(String, i64)>,
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.history.close().ok();
    }
}

impl Checkpointer {
    /// After an error nothing has changed, and the same cells must be tried again.
    pub fn write(&mut self, frozen: &Frozen, state: &State) -> Result<()> {
        let barrier = &frozen.barrier;
        let settings = &*self.settings;
        let mut manifest = self.manifest.clone();
        let mut writing = self.history.begin(manifest.next_id)?;
        let mut clocks = BTreeMap::new();
        let mut settled = BTreeMap::new();
        let is_erasing = barrier.catalog.purges.iter().any(Purge::is_erasure);
        for (name, (cells, horizon)) in &frozen.streams {
            if barrier.catalog.newest_event(name).is_none() {
                continue;
            }
            let now = barrier.catalog.retention_time(name, settings.clock);
            clocks.insert(name.as_str(), now);
            let stream = Arc::make_mut(manifest.streams.entry(name.clone()).or_default());
            stream.horizon = barrier.lowered(stream.horizon);
            // Dropping comes first, so that a full disk can reuse the pages.
            writing.drop_before(stream, barrier.lowered(horizon.later(settings.retention.horizon(now))))?;
            let pinned = self.pinned.as_ref().filter(|(stream, _)| stream == name).map(|&(_, hour)| hour);
            let disk = &*self.disk;
            let sum_bytes = settings.sum_bytes();
            let mut compactor =
                Compactor { disk, writing: &mut writing, name, manifest: stream, now, pinned, sum_bytes };
            let touched = compactor.add(cells)?;
            let meta = barrier.catalog.streams[name].lock();
            let reach = barrier.catalog.ban_reach;
            if let Some(targets) = barrier.new_groups.get(name) {
                compactor.backfill(targets, &meta, reach, barrier.mark)?;
            }
            if let Some(corrections) = barrier.corrections.streams.get(name) {
                compactor.correct(
                    corrections,
                    &meta,
                    barrier.new_groups.get(name).map(AsRef::as_ref),
                    barrier.ban_changes.get(name),
                )?;
            }
            if let Some(changes) = barrier.ban_changes.get(name) {
                let aliases = meta.moderation.aliases(meta.is_text());
                let only_users = settings.policy(name).needs_only_users(meta.is_text());
                let resample = |record: &LoggedBatch| state.sample_store.add(record, only_users);
                compactor.apply_bans(changes, &aliases, reach, barrier.mark, resample)?;
            }
            // From the Flink job, a post's sum may come after its sample has been taken back.
            let keeps_retractions = settings.has_archive || meta.has_sums() && !is_erasing;
            compactor.merge(&touched, keeps_retractions, is_erasing)?;
            let until = now.saturating_sub(settings.hourly_micros);
            compactor.compact_days(until, settings.zone(name), &touched, settings.has_archive)?;
            if settings.has_archive {
                // No recount of these hours will come to ask for their days' tables.
                let hours = touched.iter().filter(|bucket| bucket.resolution == Resolution::Hour);
                let late = Vec::from_iter(hours.filter(|it| stream.day_at(it.times().start).is_some()));
                stream.recounts.due_days.extend(late.iter().map(|hour| hour.number.div_euclid(24)));
            }
            settled.insert(name.as_str(), (Resolution::Hour.bucket_of(now).number - 2, touched));
        }
        let trimmed_early = self.fit_history(&writing, &mut manifest, barrier, &clocks)?;
        writing.roll_up(&manifest, &settled, settings.sum_bytes())?;

        if barrier.replies.0 > 0 {
            manifest.replies.push_back(writing.add_replies(
                barrier.now,
                barrier.replies.0,
                &barrier.replies.1,
            )?);
        }
        let mut keys: usize = manifest.replies.iter().map(|saved| saved.keys).sum();
        let oldest = barrier.catalog.clock.now() - KEEP_MICROS;
        let max_keys = settings.max_idempotency_keys;
        let replies = &mut manifest.replies;
        while let Some(old) = replies.pop_front_if(|old| old.time < oldest || keys - old.keys >= max_keys) {
            keys -= old.keys;
            writing.drop_replies(old.id)?;
        }

        manifest.next_id = writing.next_id;
        writing.commit(&Checkpoint::new(barrier.mark, barrier.catalog.clone(), &manifest))?;
        state.settle(&manifest, barrier);
        state.note_trimmed_early(Storage::History, trimmed_early);
        self.manifest = manifest;
        self.committed = barrier.mark;
        self.catalog = barrier.catalog.clone();
        Ok(())
    }

    /// Drops what it must to stay within the history's size, and returns the bytes of that which was not yet old.
    fn fit_history(
        &self,
        writing: &Writing<'_>,
        manifest: &mut Manifest,
        barrier: &Barrier,
        clocks: &BTreeMap<&str, i64>,
    ) -> Result<u64> {
        // The rest of the cap is for what the next checkpoint adds.
        let max_bytes = self.settings.history_bytes / 8 * 7;
        let excess = || self.history.used_bytes().map(|used| used.saturating_sub(max_bytes));
        if excess()? == 0 {
            return Ok(0);
        }
        // The finest buckets pile up while a jump of the clock is in doubt, and minutes have their counts too.
        for (name, stream) in &mut manifest.streams {
            let Some(now) = barrier.catalog.now_of(name, self.settings.clock, barrier.now) else { continue };
            let mut horizon = Horizon::NONE;
            let finest = Resolution::FiveSeconds as usize;
            horizon.0[finest] = self.settings.retention.horizon(now).0[finest];
            writing.drop_before(Arc::make_mut(stream), horizon)?;
        }
        let bytes = |manifest: &Manifest| manifest.segments().map(|(_, segment)| segment.bytes).sum::<u64>();
        let before = bytes(manifest);
        for (name, horizon) in manifest.horizons_to_free(excess()?, clocks) {
            let stream = Arc::make_mut(manifest.streams.get_mut(name).expect("the manifest named it"));
            writing.drop_before(stream, horizon)?;
        }
        Ok(before - bytes(manifest))
    }

    /// Gives back the room that the last checkpoint freed. Nothing is lost if this fails.
    pub fn clean_up(&mut self, state: &State) -> Result<()> {
        self.trim_log(state)?;
        self.history.clean_up(self.settings.history_bytes)
    }

    pub fn trim_log(&self, state: &State) -> Result<()> {
        let unarchived = state.archive_cursor.as_ref().map_or(u64::MAX, |cursor| cursor.positions().start);
        let needed_from = self.committed.position.min(unarchived);
        let now = state.catalog.lock().clock.now();
        state.note_trimmed_early(Storage::Log, wal::trim(&*self.disk, &self.settings, needed_from, now)?);
        Ok(())
    }
}
