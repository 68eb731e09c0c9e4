//! The last stage of a write. A checkpoint is one SQLite transaction: it adds the frozen cells to the history
//! as packs, merges and drops older packs, and says where in the log a restart should go on from.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::history::Catalog;
use crate::ledger::Ledger;
use crate::moderation::Debts;
use crate::receipts::KEEP_MICROS;
use crate::shelving::{Shelving, drop_before};
use crate::take_back::TakeBack;
use crate::{Clock, Counts, Disk, Error, Frozen, History, Recounts, Settings, log};

const HEADER: &[u8; 4] = b"HDC\x01";

/// A place in the log: a frame's position, and how many of its records come before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub position: u64,
    pub records: u32,
}

impl Mark {
    /// A log that ends before this has lost something.
    pub fn least_end(self) -> u64 {
        self.position + if self.records > 0 { log::HEADER_BYTES as u64 } else { 0 }
    }
}

/// The journal's side of a checkpoint.
pub struct Cut {
    pub(crate) mark: Mark,
    pub(crate) now: i64,
    pub(crate) ledger: Ledger,
    /// How many receipts are new, and their bytes.
    pub(crate) receipts: (usize, Vec<u8>),
    /// For each stream with new bans.
    pub(crate) debts: BTreeMap<String, Debts>,
}

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub(crate) mark: Mark,
    pub(crate) ledger: Ledger,
    pub(crate) horizons: BTreeMap<String, [i64; 3]>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) recounts: BTreeMap<String, Recounts>,
    pub(crate) next_id: i64,
    /// The sum of the seals of all packs and receipts, which shows if one goes missing.
    pub(crate) digest: i64,
}

impl Checkpoint {
    pub(crate) fn new(mark: Mark, ledger: Ledger, catalog: &Catalog) -> Self {
        let horizons = catalog.shelves.iter().map(|(name, shelf)| (name.clone(), shelf.horizon.0)).collect();
        let recounted = catalog.shelves.iter().filter(|(_, shelf)| !shelf.recounts.is_empty());
        let recounts = recounted.map(|(name, shelf)| (name.clone(), shelf.recounts.clone())).collect();
        Self { mark, ledger, horizons, recounts, next_id: catalog.next_id, digest: catalog.digest() }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = HEADER.to_vec();
        serde_json::to_writer(&mut bytes, self).expect("all keys are strings or numbers");
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// `None` if the bytes are damaged.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (body, crc) = bytes.split_last_chunk()?;
        (crc32fast::hash(body) == u32::from_le_bytes(*crc)).then_some(())?;
        let checkpoint: Self = serde_json::from_slice(body.strip_prefix(HEADER)?).ok()?;
        (checkpoint.ledger.is_sound() && checkpoint.mark.position < 1 << 62).then_some(checkpoint)
    }
}

pub struct Checkpointer {
    disk: Arc<dyn Disk>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) history: History,
    pub(crate) catalog: Catalog,
    /// Those of the last checkpoint.
    pub(crate) committed: Mark,
    pub(crate) ledger: Ledger,
    /// The stream and the hour that is being recounted.
    pub(crate) pinned: Option<(String, i64)>,
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.history.close().ok();
    }
}

impl Checkpointer {
    pub(crate) fn new(
        disk: Arc<dyn Disk>,
        settings: Arc<Settings>,
        history: History,
        catalog: Catalog,
        committed: Mark,
        ledger: Ledger,
    ) -> Self {
        Self { disk, settings, history, catalog, committed, ledger, pinned: None }
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    /// After an error nothing has changed, and the same cells must be tried again.
    pub fn write(&mut self, frozen: &Frozen, counts: &Counts) -> Result<(), Error> {
        let (cut, settings, mut catalog) = (&frozen.cut, &*self.settings, self.catalog.clone());
        let mut writing = self.history.begin(catalog.next_id)?;
        let mut clocks = BTreeMap::new();
        for (name, (cells, horizon)) in &frozen.streams {
            let newest = cut.ledger.streams.get(name).and_then(|account| account.newest_event);
            let Some(newest) = newest else { continue };
            let now = if settings.clock == Clock::Wall { cut.now } else { newest };
            clocks.insert(name.as_str(), now);
            let shelf = Arc::make_mut(catalog.shelves.entry(name.clone()).or_default());
            let mut shelving =
                Shelving { writing: &mut writing, name, shelf, now, sum_bytes: settings.sum_bytes() };
            // Dropping comes first, so that a full disk can reuse the pages.
            drop_before(shelving.writing, shelving.shelf, horizon.later(settings.retention.horizon(now)))?;
            let touched = shelving.add(cells)?;
            if let Some(debts) = cut.debts.get(name) {
                let (recounts, horizon) = (&shelving.shelf.recounts.clone(), shelving.shelf.horizon);
                let take_back =
                    TakeBack { stream: name, recounts, debts, horizon, max_bytes: settings.sum_bytes() };
                take_back.run(&*self.disk, |cells| shelving.debit(cells))?;
            }
            let pinned = self.pinned.as_ref().filter(|(stream, _)| stream == name).map(|&(_, hour)| hour);
            shelving.merge(&touched, pinned, settings.has_archive)?;
        }
        // The rest of the cap is for what the next checkpoint adds.
        let excess = self.history.used_bytes()?.saturating_sub(settings.history_bytes / 8 * 7);
        for (name, horizon) in catalog.horizons_to_free(excess, &clocks) {
            let shelf = Arc::make_mut(catalog.shelves.get_mut(name).expect("the catalog named it"));
            drop_before(&writing, shelf, horizon)?;
        }

        if cut.receipts.0 > 0 {
            catalog.receipts.push_back(writing.add_receipts(cut.now, cut.receipts.0, &cut.receipts.1)?);
        }
        let mut keys: usize = catalog.receipts.iter().map(|saved| saved.keys).sum();
        while let Some(old) = (catalog.receipts).pop_front_if(|old| {
            old.time < cut.now - KEEP_MICROS || keys - old.keys >= settings.max_idempotency_keys
        }) {
            keys -= old.keys;
            writing.drop_receipts(old.id)?;
        }

        catalog.next_id = writing.next_id;
        writing.commit(&Checkpoint::new(cut.mark, cut.ledger.clone(), &catalog))?;
        counts.settle(&catalog, cut);
        (self.catalog, self.committed, self.ledger) = (catalog, cut.mark, cut.ledger.clone());
        Ok(())
    }

    /// Gives back the room that the last checkpoint freed. Nothing is lost if this fails.
    pub fn clean_up(&mut self, cut: &Cut, counts: &Counts) -> Result<(), Error> {
        self.trim_log(counts, cut.now)?;
        self.history.clean_up(self.settings.history_bytes)
    }

    pub(crate) fn trim_log(&self, counts: &Counts, now: i64) -> Result<(), Error> {
        let unarchived = counts.tail.as_ref().map_or(u64::MAX, |tail| tail.positions().start);
        log::trim(&*self.disk, &self.settings, self.committed.position.min(unarchived), now)
    }
}

impl Frozen {
    /// Frees the cells.
    pub fn into_cut(self) -> Cut {
        self.cut
    }
}
