//! A stream's events, for the executor to scan. They come from the log as far back as that has them all, and before that
//! from the archive, if there is one.

mod archive;
mod log;

use std::hash::Hash;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use heyday_core::{Batch, HOUR, round_down};
use heyday_query::{Columns, EventPart, Events, ReadError};
use xxhash_rust::xxh3::Xxh3;

use self::archive::ArchiveEvents;
use self::log::{LogEvents, oldest_whole};
use crate::Db;
use crate::history::History;
use crate::wal::WalFile;

/// Each has a counter of its own, so more would need more memory.
const MAX_THREADS: usize = 4;

fn digest(of: impl Hash) -> u128 {
    let mut hash = Xxh3::new();
    of.hash(&mut hash);
    hash.digest128()
}

impl Db {
    /// The time from which the log has all of a stream's events, unless it has them all.
    pub fn log_reach(&self, stream: &str) -> crate::Result<Option<i64>> {
        let Some(index) = self.state.with_meta(stream, |meta| meta.log_index.clone()) else {
            return Ok(None);
        };
        let by_trimming = WalFile::all(&*self.disk)?.first().and_then(|first| oldest_whole(&index, first));
        // Published tables can give the history hours that never came through this log.
        let first_logged = index.times_at(0..u64::MAX).map_or(i64::MAX, |times| times.start);
        let manifest = self.state.stream(stream).lock().manifest.clone();
        let earlier = manifest.recounts.hours.range(..first_logged.div_euclid(HOUR));
        let by_tables = earlier.rev().find(|(_, hour)| hour.counted > 0).map(|(hour, _)| (hour + 1) * HOUR);
        Ok(by_trimming.max(by_tables))
    }
}

pub(crate) struct StreamEvents<'a> {
    /// The log's, and then the archive's.
    parts: Vec<EventPart>,
    log: LogEvents<'a>,
    archive: Option<ArchiveEvents<'a>>,
}

impl<'a> StreamEvents<'a> {
    pub fn new(
        db: &'a Db,
        history: &History,
        stream: &str,
        times: Range<i64>,
        is_cancelled: &'a AtomicBool,
    ) -> Result<Self, ReadError> {
        if db.state.with_meta(stream, |meta| meta.has_sums()) == Some(true) {
            return Err(ReadError::OnlySums);
        }
        let mut logged = times.clone();
        let mut archive = None;
        if let Some(oldest) =
            db.log_reach(stream)?.filter(|&oldest| times.start < oldest && !times.is_empty())
        {
            let events = db.archive.get().ok_or(ReadError::BeyondEvents { oldest })?;
            logged.start = times.end.min(round_down(oldest - 1, HOUR) + HOUR);
            archive = Some(ArchiveEvents::new(
                db,
                &**events,
                history,
                stream,
                times.start..logged.start,
                is_cancelled,
            )?);
        }
        let log = LogEvents::new(db, stream, logged, is_cancelled)?;
        let parts = log.parts.iter().chain(archive.iter().flat_map(|it| &it.parts)).cloned().collect();
        Ok(Self { parts, log, archive })
    }
}

impl Events for StreamEvents<'_> {
    fn parts(&self) -> &[EventPart] {
        &self.parts
    }

    fn read(
        &self,
        part: usize,
        columns: &Columns,
        visit: &mut dyn FnMut(&Batch, i64) -> Result<(), heyday_core::Error>,
    ) -> Result<(), ReadError> {
        match part.checked_sub(self.log.parts.len()).zip(self.archive.as_ref()) {
            Some((part, archive)) => archive.read(part, columns, visit),
            None => self.log.read(part, columns, visit),
        }
    }

    fn for_each_part(&self, work: &(dyn Fn(usize) -> Result<(), ReadError> + Sync)) -> Result<(), ReadError> {
        let next = AtomicUsize::new(0);
        let take_parts = || loop {
            let part = next.fetch_add(1, Ordering::Relaxed);
            if part >= self.parts.len() {
                return Ok(());
            }
            work(part).inspect_err(|_| next.store(self.parts.len(), Ordering::Relaxed))?;
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        std::thread::scope(|scope| {
            let others = 1..cores.min(MAX_THREADS).min(self.parts.len());
            let others = Vec::from_iter(others.map(|_| scope.spawn(|| crate::abort_on_panic(take_parts))));
            let own = take_parts();
            others.into_iter().map(|other| other.join().expect("a panic aborts")).fold(own, Result::and)
        })
    }
}
