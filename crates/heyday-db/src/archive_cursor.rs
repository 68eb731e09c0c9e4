//! The part of the log that the archive has yet to take. It is not trimmed, and when it is long, writes are refused.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::wal::{self, WalFile};
use crate::{Disk, Error, Record, Result, Settings};

pub(crate) const FILE: &str = "archived.json";
const VERSION: u64 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Bookmark {
    version: u64,
    folder: String,
    /// Each start's name and first position. A backup that is restored uses positions again, so only the two
    /// together tell a row.
    runs: Vec<(String, u64)>,
    position: u64,
    /// Whether the folder was last served without the archive.
    is_paused: bool,
    /// For each archive and stream, a commit that it has had.
    #[serde(default)]
    commits: BTreeMap<String, u64>,
}

impl Bookmark {
    fn load(disk: &dyn Disk) -> Result<Option<Self>> {
        if !disk.has(FILE)? {
            return Ok(None);
        }
        let bytes = disk.open(FILE).and_then(|mut file| file.read_all()).map_err(disk.blame(FILE))?;
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if let Some(version) = json["version"].as_u64().filter(|&version| version > VERSION) {
            return Err(Error::Newer { file: disk.path(FILE), version });
        }
        let read = serde_json::from_value(json).ok().filter(|read: &Self| !read.runs.is_empty());
        let cause = || std::io::Error::other("it is not what was written; restore the folder from a backup");
        read.map(Some).ok_or_else(|| disk.blame(FILE)(cause()))
    }

    fn save(&self, disk: &dyn Disk) -> Result<()> {
        disk.replace(FILE, |file| file.write_at(0, &serde_json::to_vec(self)?))
    }
}

pub struct ArchiveCursor {
    disk: Arc<dyn Disk>,
    bookmark: Mutex<Bookmark>,
    /// Held while the bookmark is being saved.
    saving: Mutex<()>,
    is_run_saved: AtomicBool,
    /// The bookmark's position, and the end of what is on disk. A write reads these, and never waits for a save.
    start: AtomicU64,
    end: AtomicU64,
    max_bytes: u64,
}

impl ArchiveCursor {
    /// `None` without an archive. The log's end must be told before it is used.
    pub(crate) fn open(disk: &Arc<dyn Disk>, settings: &Settings, now: i64) -> Result<Option<Self>> {
        if !settings.has_archive {
            Self::check_none_waits(&**disk)?;
            return Ok(None);
        }
        let found = Bookmark::load(&**disk)?;
        let name = format!("{:016x}", xxh3_64_with_seed(disk.path("").as_bytes(), now as u64));
        let position = WalFile::all(&**disk)?.first().map_or(0, |first| first.start);
        let first = Bookmark { version: VERSION, folder: name.clone(), position, ..Bookmark::default() };
        let mut bookmark = found.unwrap_or(first);
        bookmark.is_paused = false;
        bookmark.runs.push((name, if bookmark.runs.is_empty() { position } else { u64::MAX }));
        let [start, end] = [bookmark.position; 2].map(AtomicU64::new);
        // The rest of the cap is for log files that wait for the next trim.
        let max_bytes = settings.log_bytes / 4 * 3;
        let bookmark = Mutex::new(bookmark);
        let saving = Mutex::new(());
        let is_run_saved = AtomicBool::new(false);
        Ok(Some(Self { disk: disk.clone(), bookmark, saving, is_run_saved, start, end, max_bytes }))
    }

    /// Fails if a start without the archive would let events be trimmed that were meant for it.
    fn check_none_waits(disk: &dyn Disk) -> Result<()> {
        let Some(bookmark) = Bookmark::load(disk)?.filter(|it| !it.is_paused) else { return Ok(()) };
        let mut waiting = 0;
        wal::each_batch(disk, bookmark.position..u64::MAX, |_, record| {
            waiting += if record.is_for_archive() { record.events.rows() } else { 0 };
            Ok(())
        })?;
        if waiting > 0 {
            return Err(Error::Unarchived { events: waiting, file: disk.path(FILE) });
        }
        Bookmark { is_paused: true, ..bookmark }.save(disk)
    }

    /// Begins this start's run at the log's end, which a repair may have moved back.
    pub(crate) fn begin(&self, end: u64) {
        let mut bookmark = self.bookmark.lock();
        for (_, start) in &mut bookmark.runs {
            *start = end.min(*start);
        }
        bookmark.position = end.min(bookmark.position);
        self.start.store(bookmark.position, Ordering::SeqCst);
        self.grow(end);
    }

    /// It must succeed before this run's first frame, or that would count as the last run's.
    pub(crate) fn prepare(&self) -> Result<()> {
        if self.is_run_saved.load(Ordering::SeqCst) { Ok(()) } else { self.change(|_| {}) }
    }

    fn change(&self, change: impl FnOnce(&mut Bookmark)) -> Result<()> {
        let _saving = self.saving.lock();
        let mut bookmark = self.bookmark.lock().clone();
        change(&mut bookmark);
        bookmark.save(&*self.disk)?;
        let position = bookmark.position;
        *self.bookmark.lock() = bookmark;
        self.start.store(position, Ordering::SeqCst);
        self.is_run_saved.store(true, Ordering::SeqCst);
        Ok(())
    }

    pub(crate) fn grow(&self, end: u64) {
        self.end.store(end, Ordering::SeqCst);
    }

    pub fn positions(&self) -> Range<u64> {
        self.start.load(Ordering::SeqCst)..self.end.load(Ordering::SeqCst)
    }

    pub fn bytes(&self) -> u64 {
        let left = self.positions();
        left.end - left.start
    }

    /// Past this, writes are refused.
    pub fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    /// A name that no other data folder has, except its backups.
    pub fn folder(&self) -> String {
        self.bookmark.lock().folder.clone()
    }

    /// What the archive calls this start's part of the log, and where that begins.
    pub(crate) fn run(&self) -> (String, u64) {
        let bookmark = self.bookmark.lock();
        bookmark.runs.last().map(|(name, start)| (format!("log:{name}"), *start)).expect("this start has one")
    }

    /// What [`advance`](Self::advance) was last told of this place, or 0.
    pub fn last_commit(&self, place: &str) -> u64 {
        self.bookmark.lock().commits.get(place).copied().unwrap_or(0)
    }

    /// The source and the positions of the oldest run that has anything left.
    pub fn next(&self) -> Option<(String, Range<u64>)> {
        let left = self.positions();
        let bookmark = self.bookmark.lock();
        let later = bookmark.runs.partition_point(|&(_, start)| start <= left.start);
        let end = bookmark.runs.get(later).map_or(left.end, |&(_, start)| start);
        (!left.is_empty()).then(|| (format!("log:{}", bookmark.runs[later.max(1) - 1].0), left.start..end))
    }

    /// Visits each frame's position and records until `visit` says false, and returns the position after that frame.
    pub fn read<E: From<Error>>(
        &self,
        positions: Range<u64>,
        visit: impl FnMut(u64, Vec<Record>) -> Result<bool, E>,
    ) -> Result<u64, E> {
        wal::each_frame(&*self.disk, positions, visit)
    }

    /// Lets go of what lies before this position, which some commits now hold.
    pub fn advance(&self, position: u64, commits: BTreeMap<String, u64>) -> Result<()> {
        self.change(|bookmark| {
            bookmark.position = position;
            bookmark.commits.extend(commits);
            let done = bookmark.runs.partition_point(|&(_, start)| start <= position).saturating_sub(1);
            bookmark.runs.drain(..done);
        })
    }
}
