//! From a post's id to the frames of the log that have it.
//!
//! The open log file's entries are in a hash table. Each closed file's are a sorted [`Run`] on disk, behind a Bloom
//! filter in memory, so a new id costs no read. All of it can be made again from the log.

mod filter;
mod run;

use std::sync::Arc;

use hashbrown::{HashSet, HashTable};
use heyday_core::hash;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use self::filter::{Filter, Probe};
use self::run::Run;
use crate::wal::{self, INDEX_SUFFIX, WalFile};
use crate::{Action, Disk, Record, Result};

/// So many of an id's latest frames are looked at. The Flink job sends each term of a post by itself, and those may
/// lie in several.
pub(crate) const MAX_FRAMES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    hash: u64,
    /// Of the frame, in its log file.
    offset: u32,
}

pub(crate) struct PostIndex {
    disk: Arc<dyn Disk>,
    /// Oldest first. Those without entries are left out.
    runs: Vec<Run>,
    open_file: WalFile,
    open: HashTable<Entry>,
    max_filter_bytes: usize,
}

/// Gives the hashes of one stream's ids. They are stored, so it must never change.
pub(crate) fn post_hasher(stream: &str) -> impl Fn(&[u8]) -> u64 + use<> {
    let seed = xxh3_64(stream.as_bytes());
    move |id| xxh3_64_with_seed(id, seed)
}

/// Visits the hash of each post that the record adds, retracts or deletes.
fn each_hash(record: &Record, mut visit: impl FnMut(u64)) {
    match record {
        Record::Batch(batch) if batch.events.are_posts() => {
            let events = &batch.events;
            let hash_of = post_hasher(&batch.stream);
            let mut repeated = HashSet::new();
            for row in (0..events.rows()).rev().filter(|&row| !events.post_id(row).is_empty()) {
                let hash = hash_of(events.post_id(row));
                // A post without terms may have links. It has no verdict to show that a later row has replaced it.
                if events.is_repeated(row) {
                    repeated.insert(hash);
                } else if !events.items.row(row).is_empty() || !repeated.contains(&hash) {
                    visit(hash);
                }
            }
        }
        Record::Command(logged) => {
            for action in &logged.command.actions {
                if let Action::DeletePost { id } = action {
                    visit(post_hasher(&logged.stream)(id.as_bytes()));
                }
            }
        }
        _ => {}
    }
}

impl PostIndex {
    /// `open_file` is the one that the log goes on in.
    pub fn open(disk: Arc<dyn Disk>, open_file: &WalFile, max_filter_bytes: usize) -> Result<Self> {
        let mut closed = WalFile::all(&*disk)?;
        closed.retain(|file| file.start < open_file.start);
        let names = Vec::from_iter(closed.iter().map(WalFile::index_name));
        for (name, _) in disk.files()? {
            if name.ends_with(INDEX_SUFFIX) && names.binary_search(&name).is_err() {
                disk.remove(&name).ok();
            }
        }

        let open = HashTable::new();
        let mut index = Self { disk, runs: Vec::new(), open_file: open_file.clone(), open, max_filter_bytes };
        for file in closed {
            if let Some(run) = Run::load(&*index.disk, &file)? {
                index.push(run);
            } else {
                index.read(file)?;
                index.close();
            }
        }
        index.read(open_file.clone())?;
        Ok(index)
    }

    fn read(&mut self, file: WalFile) -> Result<()> {
        let positions = file.start..file.start + file.len;
        self.open_file = file;
        wal::each_record(&*self.disk.clone(), positions, |position, record| {
            each_hash(&record, |hash| self.insert(hash, position));
            Ok(())
        })
    }

    /// Takes in a frame that has just been written to this file.
    pub fn add(&mut self, file: &WalFile, position: u64, records: &[Record]) {
        if file.start != self.open_file.start {
            self.close();
            if let Some(oldest) = WalFile::all(&*self.disk).unwrap_or_default().first() {
                self.runs.retain(|run| run.wal_file.start >= oldest.start);
            }
        }
        self.open_file.clone_from(file);
        for record in records {
            each_hash(record, |hash| self.insert(hash, position));
        }
    }

    fn insert(&mut self, hash: u64, position: u64) {
        let new = Entry { hash, offset: (position - self.open_file.start) as u32 };
        let place = hash::of_number(hash);
        let known = self.open.iter_hash(place).filter(|entry| entry.hash == hash);
        if known.clone().any(|entry| *entry == new) {
            return;
        }
        if known.clone().count() < MAX_FRAMES {
            self.open.insert_unique(place, new, |entry| hash::of_number(entry.hash));
        } else if let Some(oldest) = self.open.iter_hash_mut(place).filter(|entry| entry.hash == hash).min() {
            *oldest = new;
        }
    }

    fn close(&mut self) {
        let entries = Vec::from_iter(self.open.drain());
        self.push(Run::save(&*self.disk, self.open_file.clone(), entries));
    }

    fn push(&mut self, run: Run) {
        if run.len > 0 {
            self.runs.push(run);
        }
        let mut bytes = 0;
        for run in self.runs.iter_mut().rev() {
            bytes += run.filter.as_ref().map_or(0, Filter::memory_bytes);
            if bytes > self.max_filter_bytes && run.filter.take().is_some() {
                tracing::warn!("the log's oldest posts can be deleted but no longer edited; raise --memory");
            }
        }
    }

    /// Pairs of one of these hashes and the position of a frame that may have it. With `reads_all`, it also searches
    /// the runs that have no filter.
    pub fn find(&self, hashes: &[u64], reads_all: bool) -> Result<Vec<(u64, u64)>> {
        let mut found = Vec::new();
        for &hash in hashes {
            for entry in self.open.iter_hash(hash::of_number(hash)).filter(|entry| entry.hash == hash) {
                found.push((hash, self.open_file.start + u64::from(entry.offset)));
            }
        }
        let probes = Vec::from_iter(hashes.iter().copied().map(Probe::of));
        for run in self.runs.iter().filter(|run| reads_all || run.filter.is_some()) {
            for probe in probes.iter().filter(|probe| run.filter.as_ref().is_none_or(|it| it.may_have(probe)))
            {
                let positions = run.positions_of(&*self.disk, probe.hash)?;
                found.extend(positions.into_iter().map(|position| (probe.hash, position)));
            }
        }
        Ok(found)
    }
}
