//! The last stage of a write. A checkpoint is one SQLite transaction: it adds the frozen cells to the history
//! as packs, merges and drops older packs, and says where in the log a restart should go on from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heyday_engine::live::{Bucket, Claim, Grain, Horizon, Open, Room, Sum, pack};
use serde::{Deserialize, Serialize};

use crate::history::{Catalog, Shelf, Writing};
use crate::ledger::Ledger;
use crate::moderation::Debts;
use crate::receipts::KEEP_MICROS;
use crate::take_back::TakeBack;
use crate::{Clock, Counts, Disk, Error, Frozen, History, Settings, log};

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
    pub(crate) next_id: i64,
    /// The sum of the seals of all packs and receipts, which shows if one goes missing.
    pub(crate) digest: i64,
}

impl Checkpoint {
    pub(crate) fn new(mark: Mark, ledger: Ledger, catalog: &Catalog) -> Self {
        let horizons = catalog.shelves.iter().map(|(name, shelf)| (name.clone(), shelf.horizon.0)).collect();
        Self { mark, ledger, horizons, next_id: catalog.next_id, digest: catalog.digest() }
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
    settings: Arc<Settings>,
    history: History,
    catalog: Catalog,
    committed: Mark,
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
    ) -> Self {
        Self { disk, settings, history, catalog, committed }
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
            shelving.drop_before(horizon.later(settings.retention.horizon(now)))?;
            let touched = shelving.add(cells)?;
            if let Some(debts) = cut.debts.get(name) {
                let (account, horizon) = (&cut.ledger.streams[name], shelving.shelf.horizon);
                let take_back =
                    TakeBack { stream: name, account, debts, horizon, max_bytes: settings.sum_bytes() };
                take_back.run(&*self.disk, |cells| shelving.debit(cells))?;
            }
            shelving.merge(&touched)?;
        }
        // The rest of the cap is for what the next checkpoint adds.
        let excess = self.history.used_bytes()?.saturating_sub(settings.history_bytes / 8 * 7);
        for (name, horizon) in catalog.horizons_to_free(excess, &clocks) {
            let shelf = Arc::make_mut(catalog.shelves.get_mut(name).expect("the catalog named it"));
            Shelving { writing: &mut writing, name, shelf, now: clocks[name], sum_bytes: 0 }
                .drop_before(horizon)?;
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
        (self.catalog, self.committed) = (catalog, cut.mark);
        Ok(())
    }

    /// Gives back the room that the last checkpoint freed. Nothing is lost if this fails.
    pub fn clean_up(&mut self, cut: &Cut) -> Result<(), Error> {
        self.trim_log(cut.now)?;
        self.history.clean_up(self.settings.history_bytes)
    }

    pub(crate) fn trim_log(&self, now: i64) -> Result<(), Error> {
        log::trim(&*self.disk, &self.settings, self.committed.position, now)
    }
}

impl Frozen {
    /// Frees the cells.
    pub fn into_cut(self) -> Cut {
        self.cut
    }
}

/// One stream's part of a checkpoint.
struct Shelving<'a, 'h> {
    writing: &'a mut Writing<'h>,
    name: &'a str,
    shelf: &'a mut Shelf,
    now: i64,
    sum_bytes: usize,
}

impl Shelving<'_, '_> {
    fn drop_before(&mut self, horizon: Horizon) -> Result<(), Error> {
        let horizon = self.shelf.horizon.later(horizon);
        self.shelf.horizon = horizon;
        let old = self.shelf.buckets.extract_if(.., |&bucket, _| !horizon.keeps(bucket));
        old.flat_map(|(_, packs)| packs).try_for_each(|pack| self.writing.drop_pack(pack.id))
    }

    /// Gives each bucket that has new counts one more pack, and returns those buckets.
    fn add(&mut self, cells: &Open) -> Result<BTreeSet<Bucket>, Error> {
        let mut touched = BTreeSet::new();
        for (bucket, scopes) in cells.roll_up(self.shelf.horizon) {
            let claims = scopes.iter().map(|(&scope, parts)| {
                let mut claim = Claim::default();
                parts.iter().for_each(|part| claim.add(Claim { entries: part.len(), total: part.total() }));
                (scope, claim)
            });
            let mut new = self.writing.new_pack();
            pack(
                claims.collect(),
                Room::new(bucket, self.now, self.sum_bytes),
                |scope, sum| Ok(scopes[scope].iter().try_for_each(|part| sum.add_counter(part))?),
                |scope, summary| new.add(scope, &summary),
            )?;
            self.shelf.buckets.entry(bucket).or_default().push(new.finish(self.name, bucket, false)?);
            touched.insert(bucket);
        }
        Ok(touched)
    }

    /// Takes exact counts out of their buckets. Rewriting a week of packs for that would take minutes.
    fn debit(&mut self, cells: &Open) -> Result<(), Error> {
        for (bucket, scopes) in cells.roll_up(self.shelf.horizon) {
            let mut new = self.writing.new_pack();
            for (scope, parts) in scopes {
                let mut sum = Sum::new(usize::MAX);
                parts.iter().try_for_each(|part| sum.add_counter(part))?;
                new.add(scope, &sum.summary())?;
            }
            self.shelf.buckets.entry(bucket).or_default().push(new.finish(self.name, bucket, true)?);
        }
        Ok(())
    }

    /// Makes one pack of each bucket's packs, where that is worth reading and writing them all.
    fn merge(&mut self, touched: &BTreeSet<Bucket>) -> Result<(), Error> {
        for (&bucket, packs) in &mut self.shelf.buckets {
            let room = Room::new(bucket, self.now, self.sum_bytes);
            let entries: usize = packs.iter().map(|pack| pack.entries).sum();
            let largest = packs.iter().map(|pack| pack.entries).max().unwrap_or(0);
            let is_at_rest = bucket.grain != Grain::FiveSeconds && !touched.contains(&bucket);
            let is_worth_it = packs.len() >= 8
                || entries > 3 * room.entries
                || (is_at_rest && (largest > room.entries || entries - largest > largest / 8));
            if !is_worth_it {
                continue;
            }

            let (history, mut claims) = (self.writing.history, BTreeMap::<String, Claim>::new());
            for pack in packs.iter() {
                for (scope, claim) in
                    history.directory(pack)?.ok_or_else(|| history.damaged("a pack is missing"))?
                {
                    claims.entry(scope).or_default().add(claim);
                }
            }
            let mut new = self.writing.new_pack();
            pack(
                claims.iter().map(|(scope, &claim)| (scope.as_str(), claim)).collect(),
                room,
                |scope, sum| {
                    let are_there = history
                        .each_summary(packs, scope, self.sum_bytes, |_, part| Ok(sum.add_summary(part)?))?;
                    if are_there { Ok(()) } else { Err(history.damaged("a pack is missing")) }
                },
                |scope, summary| new.add(scope, &summary),
            )?;
            let merged = new.finish(self.name, bucket, false)?;
            std::mem::replace(packs, vec![merged])
                .iter()
                .try_for_each(|old| self.writing.drop_pack(old.id))?;
        }
        Ok(())
    }
}
