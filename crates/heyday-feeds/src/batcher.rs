//! Gathering what the reader hands on into writes, each with its cursor.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use heyday_db::FeedCursor;

use crate::closings::Closing;
use crate::message::{Change, Message};
use crate::reader::Item;
use crate::sink::Sink;

/// A write is due so long after it began, or at this size. Each later edit of a post reads its whole write again.
const WRITE_EVERY: Duration = Duration::from_millis(250);
const WRITE_BYTES: usize = 128 << 10;
const WRITE_CLOSINGS: usize = 1_000;
/// A cursor that has moved without any rows is stored less often.
const IDLE_WRITE_EVERY: Duration = Duration::from_secs(2);

pub(crate) struct Write<Rows> {
    pub rows: Rows,
    /// Its `closed_since` is still to be set.
    pub cursor: FeedCursor,
    /// The accounts that were closed among its messages.
    pub accounts: Vec<(String, Closing)>,
    /// From where an earlier run's closed accounts have yet to be read again.
    pub unread_since: Option<i64>,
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

pub(crate) struct Batcher {
    seen: Seen,
    /// While it reads again for closed accounts that an earlier run left: from the last message's time to that run's.
    rereading: Option<Range<i64>>,
    /// Those of the next write.
    cursor: FeedCursor,
    rows: Vec<u8>,
    accounts: Vec<(String, Closing)>,
}

impl Batcher {
    pub fn new(stored: FeedCursor) -> Self {
        Self {
            seen: Seen::new(&stored.seen),
            rereading: (stored.closed_since > 0).then_some(stored.closed_since..stored.time),
            cursor: FeedCursor { seen: BTreeMap::new(), ..stored },
            rows: Vec::new(),
            accounts: Vec::new(),
        }
    }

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

    fn take_write<S: Sink>(&mut self, sink: &S) -> Write<S::Rows> {
        self.cursor.writes += 1;
        let seen = std::mem::take(&mut self.cursor.seen);
        Write {
            rows: sink.prepare(std::mem::take(&mut self.rows)),
            cursor: FeedCursor { seen, ..self.cursor.clone() },
            accounts: std::mem::take(&mut self.accounts),
            unread_since: self.rereading.as_ref().map(|rereading| rereading.start),
        }
    }

    /// Returns once the reader has ended and all that it read is handed on, or once the writer has ended.
    pub fn run<S: Sink>(mut self, sink: &S, items: Receiver<Item>, writes: SyncSender<Write<S::Rows>>) {
        let mut last_write = Instant::now();
        let mut has_moved = false;
        let mut has_ended = false;
        while !has_ended {
            let deadline = Instant::now() + WRITE_EVERY;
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
                if writes.send(self.take_write(sink)).is_err() {
                    return;
                }
                last_write = Instant::now();
                has_moved = false;
            }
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
