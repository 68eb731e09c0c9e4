//! One scope's summaries of one length of bucket, within a budget of memory.
//!
//! Cutting them to fit would raise every baseline by the sum of their floors. So the oldest move to the temporary file
//! instead. Only buckets shorter than an hour, of which a window may have thousands, are cut.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use heyday_core::{Error, HOUR, Sum, round_down};
use heyday_query::{Part, ReadError};
use heyday_sketch::Summary;

use crate::spill::{Scratch, TapeReader, TapeWriter};

/// What a summary takes beside its entries.
const OVERHEAD_BYTES: usize = 128;
/// A spilled summary is read again for many windows, so it keeps no more than this for each hour that it lasts.
const KEYS_PER_HOUR: usize = 4_096;
const MOST_HOURS: i64 = 32;

/// How many keys a bucket of this length can have without losing any to a lack of memory.
pub fn whole_keys(bucket_micros: i64) -> usize {
    KEYS_PER_HOUR * (bucket_micros / HOUR).clamp(1, MOST_HOURS) as usize
}

#[derive(Clone, Copy)]
pub struct StoredBucket {
    id: i64,
    pub start: i64,
    pub is_period: bool,
}

impl Part for StoredBucket {
    fn id(&self) -> i64 {
        self.id
    }

    fn start(&self) -> i64 {
        self.start
    }
}

pub struct SummarySeries {
    pub micros: i64,
    is_of_periods: bool,
    /// The start and the sum of the bucket that is filling.
    filling: Option<(i64, Sum)>,
    /// Both by their starts. All that are spilled are older than those in memory.
    spilled: BTreeMap<i64, TapeReader>,
    summaries: BTreeMap<i64, Summary>,
    scratch: Arc<Scratch>,
    bytes: usize,
    max_bytes: usize,
    /// For short buckets, it falls as the budget fills.
    max_len: usize,
    /// How often all summaries have been cut, which gives them new ids.
    cuts: u64,
}

fn bytes_of(summary: &Summary) -> usize {
    OVERHEAD_BYTES + summary.memory_bytes()
}

fn read_back(mut tape: TapeReader) -> io::Result<Summary> {
    let mut bytes = Vec::new();
    tape.read_to_end(&mut bytes)?;
    Summary::from_bytes(&bytes).map_err(|_| io::Error::other("a temporary file is damaged"))
}

impl SummarySeries {
    pub fn new(micros: i64, is_of_periods: bool, max_bytes: usize, scratch: &Arc<Scratch>) -> Self {
        Self {
            micros,
            is_of_periods,
            filling: None,
            spilled: BTreeMap::new(),
            summaries: BTreeMap::new(),
            scratch: scratch.clone(),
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
    pub fn close_before(&mut self, time: i64) -> Result<()> {
        let Some((start, mut sum)) = self.filling.take_if(|(start, _)| *start + self.micros <= time) else {
            return Ok(());
        };
        sum.cut(self.max_len);
        let summary = sum.summary();
        drop(sum);
        self.bytes += bytes_of(&summary);
        self.summaries.insert(start, summary);
        if self.micros >= HOUR {
            return self.spill_to_fit();
        }
        self.cut_to_fit();
        Ok(())
    }

    fn spill_to_fit(&mut self) -> Result<()> {
        while self.bytes > self.max_bytes
            && let Some((start, summary)) = self.summaries.pop_first()
        {
            self.bytes -= bytes_of(&summary);
            let mut tape = TapeWriter::new(&self.scratch);
            tape.write_all(&summary.cut(whole_keys(self.micros)).to_bytes())?;
            self.spilled.insert(start, tape.finish()?);
        }
        Ok(())
    }

    fn cut_to_fit(&mut self) {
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
        self.spilled = self.spilled.split_off(&time);
        while let Some(old) = self.summaries.first_entry().filter(|old| *old.key() < time) {
            self.bytes -= bytes_of(&old.remove());
        }
        if self.bytes < self.max_bytes / 2 {
            self.max_len = self.max_len.saturating_add(self.max_len / 8 + 1);
        }
    }

    pub fn stored(&self, times: Range<i64>) -> impl Iterator<Item = StoredBucket> {
        let is_period = self.is_of_periods;
        // The number of a bucket of a second or more takes no more than the lower 40 bits.
        let id =
            move |start: i64| (start / self.micros) << 1 ^ (self.cuts << 42) as i64 ^ i64::from(is_period);
        // Spilling may cut a summary. It then keeps its id, since sums that were made from it before are still true.
        let starts = self.spilled.range(times.clone()).map(|(&start, _)| start);
        let starts = starts.chain(self.summaries.range(times).map(|(&start, _)| start));
        starts.map(move |start| StoredBucket { id: id(start), start, is_period })
    }

    /// The summary of a bucket that is [stored](Self::stored).
    pub fn get(&self, start: i64) -> Result<Cow<'_, Summary>, ReadError> {
        match self.summaries.get(&start) {
            Some(summary) => Ok(Cow::Borrowed(summary)),
            None => match read_back(self.spilled[&start].clone()) {
                Ok(summary) => Ok(Cow::Owned(summary)),
                Err(error) => Err(ReadError::Unavailable(error.to_string())),
            },
        }
    }
}
