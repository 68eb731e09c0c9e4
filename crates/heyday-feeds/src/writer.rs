//! Gathering what the reader hands on into writes, each with its cursor.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use heyday_db::{FeedCursor, FeedStatus, rest};
use parking_lot::Mutex;

use crate::closings::{Closing, Closings};
use crate::message::{Change, Message};
use crate::reader::{Item, Reader};
use crate::sink::{Failure, Sink, retry};
use crate::source::Settings;

/// A write is due so long after it began, or at this size. Each later edit of a post reads its whole write again.
const WRITE_EVERY: Duration = Duration::from_millis(250);
const WRITE_BYTES: usize = 128 << 10;
const WRITE_CLOSINGS: usize = 1_000;
/// A cursor that has moved without any rows is stored less often.
const IDLE_WRITE_EVERY: Duration = Duration::from_secs(2);
const QUEUE_LEN: usize = 512;
const AFTER_MOVE: Duration = Duration::from_secs(1);

/// What others may see of a feed while it runs.
#[derive(Default)]
pub(crate) struct Progress {
    pub status: Mutex<FeedStatus>,
    /// The stored cursor's time.
    pub stored_time: AtomicI64,
}

/// The hashes of the latest new events, in the ring that a cursor stores.
struct Seen {
    ring: Vec<i64>,
    hashes: HashSet<i64>,
    next: usize,
}

impl Seen {
    /// Each event empties the place after its own, which shows where the ring goes on.
    fn new(stored: &BTreeMap<i32, i64>) -> Self {
        let ring = Vec::from_iter(
            (0..FeedCursor::SEEN as i32).map(|place| stored.get(&place).copied().unwrap_or(0)),
        );
        let next = ring.iter().position(|&hash| hash == 0).unwrap_or(0);
        Self { hashes: ring.iter().copied().collect(), ring, next }
    }

    /// Says whether it is new, and notes what has changed.
    fn add(&mut self, hash: i64, changes: &mut BTreeMap<i32, i64>) -> bool {
        let hash = hash | 1;
        if !self.hashes.insert(hash) {
            return false;
        }
        let after = (self.next + 1) % self.ring.len();
        self.hashes.remove(&self.ring[after]);
        for (place, hash) in [(self.next, hash), (after, 0)] {
            self.ring[place] = hash;
            changes.insert(place as i32, hash);
        }
        self.next = after;
        true
    }
}

struct Writer<'a, S> {
    sink: &'a S,
    progress: &'a Progress,
    closings: &'a Closings,
    seen: Seen,
    /// While it reads again for closed accounts that an earlier run left: from the last message's time to that run's.
    rereading: Option<Range<i64>>,
    /// Those of the next write.
    cursor: FeedCursor,
    rows: Vec<u8>,
    accounts: Vec<(String, Closing)>,
    rejections: u64,
}

impl<S: Sink> Writer<'_, S> {
    fn add(&mut self, item: Item) {
        let message = match item {
            Item::Message(message) => message,
            Item::Gap(gap) => {
                self.cursor.gap_micros += gap.end - gap.start;
                self.cursor.time = gap.end;
                return;
            }
        };
        message.advance(&mut self.cursor);
        if let Some((rereading, time)) = self.rereading.as_mut().zip(message.time) {
            rereading.start = time.max(rereading.start);
            self.cursor.time = time.max(rereading.end);
        }
        self.rereading.take_if(|rereading| rereading.is_empty());
        let Message { time, change, .. } = message;
        match change {
            Change::New(hash, _) if !self.seen.add(hash, &mut self.cursor.seen) => {}
            Change::New(_, row) | Change::Amendment(row) => {
                self.rows.extend(row);
                self.rows.push(b'\n');
            }
            Change::Closed(user, until) => {
                self.accounts.push((user, Closing { cursor_time: time.unwrap_or(until), until }));
            }
            Change::None => {}
        }
    }

    fn write(&mut self, is_over: &AtomicBool) -> Result<(), Failure> {
        let closings = self.accounts.iter().map(|(_, it)| it.cursor_time).chain(self.closings.oldest());
        let unread = self.rereading.as_ref().map(|rereading| rereading.start);
        self.cursor.closed_since = closings.chain(unread).min().unwrap_or(0);
        self.cursor.writes += 1;
        if let Some(rejection) = retry(is_over, || self.sink.write(&self.rows, &self.cursor))? {
            self.rejections += 1;
            if self.rejections.is_power_of_two() {
                tracing::warn!(cause = rejection.error, "an event of a feed was rejected");
            }
        }
        self.progress.stored_time.store(self.cursor.time, Ordering::Relaxed);
        self.rows.clear();
        self.cursor.seen.clear();
        for (user, closing) in self.accounts.drain(..) {
            self.closings.add(user, closing);
        }
        while self.closings.is_full() && rest(WRITE_EVERY, is_over) {}
        Ok(())
    }

    /// Returns once the reader has ended, and all that it read is stored.
    fn run(&mut self, items: &Receiver<Item>, is_over: &AtomicBool) -> Result<(), Failure> {
        let mut last_write = Instant::now();
        let mut has_moved = false;
        loop {
            let deadline = Instant::now() + WRITE_EVERY;
            let mut has_ended = false;
            while self.rows.len() < WRITE_BYTES && self.accounts.len() < WRITE_CLOSINGS && !has_ended {
                let Some(left) = deadline.checked_duration_since(Instant::now()) else { break };
                match items.recv_timeout(left) {
                    Ok(item) => {
                        self.add(item);
                        has_moved = true;
                    }
                    Err(error) => has_ended = error == RecvTimeoutError::Disconnected,
                }
            }
            let has_news = !self.rows.is_empty() || !self.accounts.is_empty();
            if has_news || has_moved && (has_ended || last_write.elapsed() >= IDLE_WRITE_EVERY) {
                self.write(is_over)?;
                last_write = Instant::now();
                has_moved = false;
            }
            if has_ended {
                return Ok(());
            }
        }
    }
}

/// From the stored cursor until `is_over`, or until the reader, the writer or the search for closed accounts fails.
fn run_once(
    settings: &Settings,
    sink: &impl Sink,
    progress: &Progress,
    is_over: &AtomicBool,
) -> Result<(), Failure> {
    let stored = retry(is_over, || sink.cursor())?;
    progress.stored_time.store(stored.time, Ordering::Relaxed);
    let (sender, items) = sync_channel(QUEUE_LEN);
    let reader = Reader::new(settings, &progress.status, &stored, sender);
    let closings = &Closings::default();
    let seen = Seen::new(&stored.seen);
    let rereading = (stored.closed_since > 0).then_some(stored.closed_since..stored.time);
    let cursor = FeedCursor { seen: BTreeMap::new(), ..stored };
    let mut writer = Writer {
        sink,
        progress,
        closings,
        seen,
        cursor,
        rereading,
        rows: Vec::new(),
        accounts: Vec::new(),
        rejections: 0,
    };
    let is_done = &AtomicBool::new(false);
    let end = |outcome: Result<(), Failure>| {
        is_done.store(true, Ordering::SeqCst);
        outcome
    };
    std::thread::scope(|scope| {
        let parts = [
            scope.spawn(move || end(writer.run(&items, is_done))),
            scope.spawn(move || {
                end(reader.run(is_done).map_err(|error| Failure::Lasting(format!("{error:#}"))))
            }),
            scope.spawn(move || end(closings.keep_withdrawing(sink, is_done))),
        ];
        heyday_db::rest_until(Duration::MAX, is_over, || is_done.load(Ordering::SeqCst));
        is_done.store(true, Ordering::SeqCst);
        let outcomes = parts.map(|part| part.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        outcomes.into_iter().find(|it| !matches!(it, Ok(()) | Err(Failure::Stopped))).unwrap_or(Ok(()))
    })
}

/// Reads a feed into a sink until `is_over`.
pub(crate) fn run(
    settings: &Settings,
    sink: &impl Sink,
    progress: &Progress,
    is_over: &AtomicBool,
) -> Result<()> {
    loop {
        match run_once(settings, sink, progress, is_over) {
            Ok(()) | Err(Failure::Stopped) => return Ok(()),
            Err(Failure::Lasting(cause)) => bail!("{cause}"),
            Err(Failure::Moved(cause) | Failure::Passing(cause)) => {
                tracing::warn!(cause, "going on from the stored cursor")
            }
        }
        if !rest(AFTER_MOVE, is_over) {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_events_are_known_after_any_restart() {
        let mut stored = BTreeMap::new();
        for run in 0..5 {
            let mut seen = Seen::new(&stored);
            let first = run * 3_000;
            let latest = (first - (FeedCursor::SEEN as i64 - 1)).max(0)..first;
            assert!(latest.into_iter().all(|event| !seen.add(2 * event, &mut stored)));
            assert!((first..first + 3_000).all(|event| seen.add(2 * event, &mut stored)));
            assert!(stored.len() <= FeedCursor::SEEN && seen.hashes.len() <= FeedCursor::SEEN);
        }
    }
}
