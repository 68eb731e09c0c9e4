//! Which bucket a time falls in, and which buckets make each window.
//!
//! Bucket `n` starts `n` bucket lengths after the Unix epoch. A window is named by its *end*: the first
//! bucket after it.

use std::ops::Range;

use crate::Error;

pub const MICROS_PER_SECOND: i64 = 1_000_000;
/// The most buckets in one window.
const MAX_BUCKETS: u64 = 100_000;
const MAX_SECONDS: u64 = 1_000 * 366 * 86_400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Windows {
    bucket_micros: i64,
    buckets: i64,
    /// Buckets from one window's end to the next, or `None` if only the latest window is wanted.
    step: Option<i64>,
}

impl Windows {
    /// The one window that ends with the newest event's bucket. Its length is rounded up to whole buckets.
    pub fn latest(seconds: u64) -> Result<Self, Error> {
        let bucket_seconds = match seconds {
            0..=300 => 5,
            301..=7_200 => 60,
            7_201..=86_400 => 300,
            _ => 3_600,
        };
        Self::new(seconds, bucket_seconds, None)
    }

    /// The windows that end on multiples of a step. Buckets are the longest that divide both lengths.
    pub fn every(seconds: u64, step_seconds: u64) -> Result<Self, Error> {
        let (mut divisor, mut remainder) = (seconds, step_seconds);
        while remainder != 0 {
            (divisor, remainder) = (remainder, divisor % remainder);
        }
        Self::new(seconds, divisor, Some(step_seconds))
    }

    fn new(seconds: u64, bucket_seconds: u64, step_seconds: Option<u64>) -> Result<Self, Error> {
        if [seconds, step_seconds.unwrap_or(1)].iter().any(|length| !(1..=MAX_SECONDS).contains(length)) {
            return Err(Error::WindowLength);
        }
        let buckets = seconds.div_ceil(bucket_seconds);
        if buckets > MAX_BUCKETS {
            return Err(Error::TooManyBuckets(buckets));
        }
        Ok(Self {
            bucket_micros: bucket_seconds as i64 * MICROS_PER_SECOND,
            buckets: buckets as i64,
            step: step_seconds.map(|step| (step / bucket_seconds) as i64),
        })
    }

    /// The same buckets, with only the latest window wanted.
    pub fn only_latest(self) -> Self {
        Self { step: None, ..self }
    }

    #[inline]
    pub fn bucket_of(self, time: i64) -> i64 {
        time.div_euclid(self.bucket_micros)
    }

    /// The times that a bucket holds.
    pub fn bucket_times(self, bucket: i64) -> Range<i64> {
        bucket * self.bucket_micros..(bucket + 1) * self.bucket_micros
    }

    /// The times that the window with this end holds.
    pub fn times(self, end: i64) -> Range<i64> {
        (end - self.buckets) * self.bucket_micros..end * self.bucket_micros
    }

    pub fn buckets(self) -> i64 {
        self.buckets
    }

    pub fn step(self) -> Option<i64> {
        self.step
    }

    /// The first end that comes after a bucket.
    pub fn end_after(self, bucket: i64) -> i64 {
        let step = self.step.unwrap_or(1);
        (bucket.div_euclid(step) + 1) * step
    }

    /// The oldest bucket that is still wanted once an event at `newest` has been seen.
    pub(crate) fn oldest_wanted(self, newest: i64) -> i64 {
        if self.step.is_some() { i64::MIN } else { self.bucket_of(newest) + 1 - self.buckets }
    }
}
