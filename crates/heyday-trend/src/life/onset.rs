//! Finds when a rise began: the start from which the item's count is most surprising.

use crate::bursts::surprise;
use crate::look::PRIOR;

/// The search ends after this many buckets in a row that do not add to the surprise.
const PATIENCE: u32 = 10;

/// It is given an item's buckets from the newest back, and finds the start that makes the rise most surprising.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Onset {
    count: f64,
    expected: f64,
    misses: u32,
    pub best: f64,
    pub time: Option<i64>,
}

impl Onset {
    /// Both figures are in independent events.
    pub fn add(&mut self, start: i64, count: f64, expected: f64) {
        if self.is_found() {
            return;
        }
        self.count += count;
        self.expected += expected;
        let surprise = surprise(self.count, self.expected + PRIOR);
        // The usual trickle before a burst also adds a little, now and then.
        if surprise > self.best + 0.5 {
            self.best = surprise;
            self.misses = 0;
            self.time = Some(start);
        } else if self.best > 3.0 {
            self.misses += 1;
        }
    }

    pub fn is_found(&self) -> bool {
        self.misses >= PATIENCE
    }
}
