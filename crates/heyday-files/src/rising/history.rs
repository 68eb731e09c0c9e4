//! One scope's recent counts in a run over files, as a source of summaries for the executor.
//!
//! It keeps two series within a budget: the window's own buckets for the last hours, and periods of about an hour for
//! the last weeks. All its times are [nominal](Windows::nominal), so that all days and months are equally long.

use std::collections::BTreeMap;
use std::ops::Range;

use heyday_core::{Error, Resolution, Sum, Windows, round_down};
use heyday_query::{Coverage, Layout, Part, Parts, Query, ReadError, Snapshot, StreamRules, SummarySource};
use heyday_sketch::Summary;

/// What a summary takes beside its entries.
const OVERHEAD_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub struct StoredBucket {
    id: i64,
    start: i64,
    is_period: bool,
}

impl Part for StoredBucket {
    fn id(&self) -> i64 {
        self.id
    }

    fn start(&self) -> i64 {
        self.start
    }
}

/// Summaries of one length of bucket.
pub struct SummarySeries {
    micros: i64,
    is_of_periods: bool,
    /// The start and the sum of the bucket that is filling.
    filling: Option<(i64, Sum)>,
    /// By their starts.
    summaries: BTreeMap<i64, Summary>,
    bytes: usize,
    max_bytes: usize,
    /// It falls as the budget fills.
    max_len: usize,
    /// How often all summaries have been cut, which gives them new ids.
    cuts: u64,
}

fn bytes_of(summary: &Summary) -> usize {
    OVERHEAD_BYTES + summary.memory_bytes()
}

impl SummarySeries {
    pub fn new(micros: i64, is_of_periods: bool, max_bytes: usize) -> Self {
        Self {
            micros,
            is_of_periods,
            filling: None,
            summaries: BTreeMap::new(),
            bytes: 0,
            max_bytes,
            max_len: usize::MAX,
            cuts: 0,
        }
    }

    /// Counts of earlier buckets must have been [closed](Self::close_before). What is older than `oldest` is left out.
    pub fn add(&mut self, time: i64, oldest: i64, summary: &Summary, sum_bytes: usize) -> Result<(), Error> {
        let start = round_down(time, self.micros);
        if start < oldest {
            return Ok(());
        }
        self.filling.get_or_insert_with(|| (start, Sum::new(sum_bytes))).1.add_summary(summary)
    }

    /// Stores the bucket that is filling, if it is over by this time.
    pub fn close_before(&mut self, time: i64) {
        let Some((start, mut sum)) = self.filling.take_if(|(start, _)| *start + self.micros <= time) else {
            return;
        };
        sum.cut(self.max_len);
        let summary = sum.summary();
        self.bytes += bytes_of(&summary);
        self.summaries.insert(start, summary);
        while self.bytes > self.max_bytes && self.max_len > 0 {
            self.max_len = self.summaries.values().map(Summary::len).max().unwrap_or(0) / 4 * 3;
            for summary in self.summaries.values_mut() {
                *summary = summary.cut(self.max_len);
            }
            self.bytes = self.summaries.values().map(bytes_of).sum();
            self.cuts += 1;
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

    pub fn stored(&self, times: Range<i64>) -> impl Iterator<Item = StoredBucket> {
        // The number of a bucket of a second or more takes no more than the lower 40 bits.
        let id = |start: i64| {
            (start / self.micros) << 1 ^ (self.cuts << 42) as i64 ^ i64::from(self.is_of_periods)
        };
        self.summaries.range(times).map(move |(&start, _)| StoredBucket {
            id: id(start),
            start,
            is_period: self.is_of_periods,
        })
    }
}

/// In order, the starts of the fine buckets and of the periods in which any scope had traffic.
pub struct Traffic {
    pub fine: Vec<i64>,
    pub periods: Vec<i64>,
}

pub struct ScopeHistory<'a> {
    pub real_windows: Windows,
    pub layout: Layout,
    pub buckets: SummarySeries,
    pub periods: SummarySeries,
    /// Without it, this scope's own traffic stands for that of all.
    pub traffic: Option<&'a Traffic>,
    pub stream: StreamRules,
    /// The time of the newest row.
    pub newest: i64,
}

/// The length of the buckets in which a young baseline is learnt, and a rise is followed back.
pub fn fine_micros(windows: Windows) -> i64 {
    let minute = Resolution::Minute.micros();
    if minute % windows.bucket_micros() == 0 { minute } else { windows.bucket_micros() }
}

/// The fewest whole buckets that last an hour.
pub fn period_micros(windows: Windows) -> i64 {
    (Resolution::Hour.micros() + windows.bucket_micros() - 1) / windows.bucket_micros()
        * windows.bucket_micros()
}

impl SummarySource for ScopeHistory<'_> {
    type Part = StoredBucket;

    fn snapshot(&self, query: &Query) -> Result<Snapshot<StoredBucket>, ReadError> {
        let end = query.at.expect("each window is asked for by its end");
        let window = end - query.window_micros..end;
        Ok(Snapshot {
            parts: Parts { stored: self.buckets.stored(window.clone()).collect(), ..Parts::default() },
            coverage: Coverage { as_of: Some(self.newest + 1), times: Some(window), ..Coverage::default() },
            layout: Some(self.layout.clone()),
            stream: self.stream.clone(),
            ..Snapshot::default()
        })
    }

    fn parts(&self, _: &Query, bucket_micros: i64, times: Range<i64>) -> Parts<StoredBucket> {
        let are_periods = bucket_micros == self.periods.micros;
        let stored =
            Vec::from_iter(if are_periods { &self.periods } else { &self.buckets }.stored(times.clone()));
        let mut busy = Vec::new();
        if let Some(traffic) = self.traffic {
            let all = if are_periods { &traffic.periods } else { &traffic.fine };
            let [start, end] =
                [times.start, times.end].map(|time| all.partition_point(|&start| start < time));
            busy.extend(&all[start..end]);
        } else {
            busy.extend(stored.iter().map(|part| round_down(part.start, bucket_micros)));
            busy.dedup();
        }
        Parts { stored, busy, ..Parts::default() }
    }

    fn read(
        &self,
        _: &str,
        parts: &[StoredBucket],
        mut visit: impl FnMut(Range<i64>, &Summary) -> Result<(), Error>,
    ) -> Result<(), ReadError> {
        for &StoredBucket { start, is_period, .. } in parts {
            let series = if is_period { &self.periods } else { &self.buckets };
            visit(start..start + series.micros, &series.summaries[&start])?;
        }
        Ok(())
    }

    fn days_before(&self, start: i64, micros: i64) -> i64 {
        round_down(self.real_windows.days_before(start, micros), self.periods.micros)
    }
}
