//! One scope's summaries at one length of bucket, within a budget.

use std::collections::BTreeMap;
use std::ops::Range;

use heyday_core::{Error, Sum};
use heyday_sketch::Summary;

/// What a summary takes beside its entries.
const OVERHEAD_BYTES: usize = 128;

pub struct SummarySeries {
    /// By the time that each starts at.
    summaries: BTreeMap<i64, Summary>,
    bytes: usize,
    max_bytes: usize,
    /// It falls as the budget fills.
    max_len: usize,
}

fn bytes_of(summary: &Summary) -> usize {
    OVERHEAD_BYTES + summary.memory_bytes()
}

impl SummarySeries {
    pub fn new(max_bytes: usize) -> Self {
        Self { summaries: BTreeMap::new(), bytes: 0, max_bytes, max_len: usize::MAX }
    }

    pub fn insert(&mut self, start: i64, mut sum: Sum) {
        sum.cut(self.max_len);
        let summary = sum.summary();
        self.bytes += bytes_of(&summary);
        self.summaries.insert(start, summary);
        while self.bytes > self.max_bytes && self.max_len > 0 {
            self.max_len = self.summaries.values().map(Summary::len).max().unwrap_or(0) / 4 * 3;
            self.summaries.values_mut().for_each(|summary| *summary = summary.cut(self.max_len));
            self.bytes = self.summaries.values().map(bytes_of).sum();
        }
    }

    pub fn drop_before(&mut self, time: i64) {
        while let Some(old) = self.summaries.first_entry().filter(|old| *old.key() < time) {
            self.bytes -= bytes_of(&old.remove());
        }
        if self.bytes < self.max_bytes / 2 {
            self.max_len = self.max_len.saturating_add(self.max_len / 8 + 1);
        }
    }

    /// The start of the first bucket that starts within these times.
    pub fn first(&self, times: Range<i64>) -> Option<i64> {
        self.summaries.range(times.start..).next().map(|(&start, _)| start).filter(|&start| start < times.end)
    }

    /// Those that start within these times, each with its start.
    pub fn newest_first(&self, times: Range<i64>) -> impl Iterator<Item = (i64, &Summary)> {
        self.summaries.range(times).rev().map(|(&start, summary)| (start, summary))
    }

    pub fn add_to(&self, times: Range<i64>, sum: &mut Sum) -> Result<(), Error> {
        self.summaries.range(times).try_for_each(|(_, summary)| sum.add_summary(summary))
    }
}
