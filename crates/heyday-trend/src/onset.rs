//! When a rise began.

use crate::survey::surprise;

/// The search ends after this many buckets in a row that do not add to the surprise.
const PATIENCE: u32 = 10;

/// It is given an item's buckets from the newest back, and finds the start that makes the rise most surprising.
#[derive(Clone, Copy, Debug)]
pub struct Onset {
    odds: f64,
    count: f64,
    expected: f64,
    best: f64,
    misses: u32,
    pub time: Option<i64>,
}

impl Onset {
    /// For an item that usually has this count for each of everything else's.
    pub fn new(odds: f64) -> Self {
        Self { odds, count: 0.0, expected: 1.0, best: 0.0, misses: 0, time: None }
    }

    pub fn add(&mut self, start: i64, count: u64, total: u64) {
        if self.is_found() {
            return;
        }
        self.count += count as f64;
        self.expected += self.odds * total.saturating_sub(count) as f64;
        let surprise = surprise(self.count, self.expected);
        // The usual trickle before a burst also adds a little, now and then.
        if surprise > self.best + 0.5 {
            (self.best, self.misses, self.time) = (surprise, 0, Some(start));
        } else if self.best > 3.0 {
            self.misses += 1;
        }
    }

    pub fn is_found(&self) -> bool {
        self.misses >= PATIENCE
    }
}
