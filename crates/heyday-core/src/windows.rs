//! Which bucket a time falls in, and which buckets make each window.
//!
//! A window is named by its *end*: the first bucket after it. Bucket `n` starts at `n` bucket lengths of *nominal*
//! time, in which every bucket is as long as any other. In UTC that is simply the time since the Unix epoch. With a
//! zone it follows the wall clock, so the bucket of a local day may really last 23 or 25 hours.

use std::ops::Range;

use jiff::tz::TimeZone;

use crate::{DAY, Error, HOUR, MICROS_PER_SECOND, Resolution, WEEK, calendar};

const NOMINAL_MONTH: i64 = 30 * DAY;
/// The epoch was a Thursday.
const MONDAY_TO_EPOCH: i64 = 3 * DAY;
/// The most buckets in one window.
const MAX_BUCKETS: u64 = 100_000;
const MAX_YEARS: u32 = 1_000;
const MAX_SECONDS: u64 = MAX_YEARS as u64 * 366 * 86_400;

static UTC: TimeZone = TimeZone::UTC;

/// Of a window or a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Seconds(u64),
    Months(u32),
}

/// Where buckets begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Grid {
    /// At even distances in real time.
    Elapsed,
    /// At even distances on the zone's wall clock.
    WallClock,
    Months,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Windows {
    bucket_micros: i64,
    buckets: i64,
    /// Buckets from one window's end to the next, or `None` if only the latest window is wanted.
    step: Option<i64>,
    grid: Grid,
    /// How far nominal time is ahead of the grid's clock.
    shift_micros: i64,
    zone: &'static TimeZone,
}

/// The greatest common divisor.
fn gcd(mut divisor: u64, mut remainder: u64) -> u64 {
    while remainder != 0 {
        (divisor, remainder) = (remainder, divisor % remainder);
    }
    divisor
}

impl Windows {
    /// The one window that ends with the newest event's bucket. Its length is rounded up to whole buckets.
    pub fn latest(seconds: u64) -> Result<Self, Error> {
        let resolution = Resolution::of_window(seconds.min(MAX_SECONDS) as i64 * MICROS_PER_SECOND);
        Self::new(seconds, (resolution.micros() / MICROS_PER_SECOND) as u64, None)
    }

    /// The windows that end on multiples of a step, or on Mondays if that is whole weeks. Buckets are the longest
    /// that divide both lengths.
    pub fn every(seconds: u64, step_seconds: u64) -> Result<Self, Error> {
        let mut windows = Self::new(seconds, gcd(seconds, step_seconds), Some(step_seconds))?;
        if windows.step_micros() % WEEK == 0 {
            windows.shift_micros = MONDAY_TO_EPOCH;
        }
        Ok(windows)
    }

    /// As [`every`](Self::every), in calendar months. A step that divides a year starts with January.
    pub fn every_months(months: u32, step_months: u32) -> Result<Self, Error> {
        if months.max(step_months) > MAX_YEARS * 12 {
            return Err(Error::WindowLength);
        }
        let seconds = |months: u32| u64::from(months) * (NOMINAL_MONTH / MICROS_PER_SECOND) as u64;
        let windows = Self::every(seconds(months), seconds(step_months))?;
        Ok(Self { grid: Grid::Months, shift_micros: 0, ..windows })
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
            grid: Grid::Elapsed,
            shift_micros: 0,
            zone: &UTC,
        })
    }

    /// Moves windows of UTC to a zone.
    ///
    /// Steps of whole days, and of over an hour that divide a day, follow its wall clock. Any other step keeps its
    /// length when the clocks change, and is aligned by the offset with which the year of `now` began.
    #[must_use]
    pub fn in_zone(mut self, zone: &'static TimeZone, now: i64) -> Self {
        self.zone = zone;
        if self.grid == Grid::Months {
            return self;
        }
        let step = self.step_micros();
        let fits_days = step > HOUR && (step % DAY == 0 || DAY % step == 0);
        if fits_days && zone.to_fixed_offset().is_err() {
            self.grid = Grid::WallClock;
        } else {
            let january = calendar::month_of(now).div_euclid(12) * 12;
            self.shift_micros += calendar::offset(zone, calendar::month_start(january));
        }
        self
    }

    /// The same buckets, with only the latest window wanted.
    pub fn only_latest(self) -> Self {
        Self { step: None, ..self }
    }

    /// The same buckets, each a window of its own.
    pub fn by_bucket(self) -> Self {
        Self { buckets: 1, step: Some(1), ..self }
    }

    #[inline]
    pub fn bucket_of(self, time: i64) -> i64 {
        match self.grid {
            Grid::Elapsed => (time + self.shift_micros).div_euclid(self.bucket_micros),
            _ => self.local_bucket_of(time),
        }
    }

    fn local_bucket_of(self, time: i64) -> i64 {
        let local = time + calendar::offset(self.zone, time);
        let mut bucket = match self.grid {
            Grid::Months => calendar::month_of(local).div_euclid(self.bucket_micros / NOMINAL_MONTH),
            _ => (local + self.shift_micros).div_euclid(self.bucket_micros),
        };
        // When the clocks go back, a bucket that has ended does not begin again.
        while self.start_of(bucket + 1) <= time {
            bucket += 1;
        }
        bucket
    }

    #[inline]
    fn start_of(self, bucket: i64) -> i64 {
        let start = bucket * self.bucket_micros - self.shift_micros;
        match self.grid {
            Grid::Elapsed => start,
            Grid::WallClock => calendar::first_instant(self.zone, start),
            Grid::Months => calendar::first_instant(self.zone, calendar::month_start(start / NOMINAL_MONTH)),
        }
    }

    /// The times that a bucket holds.
    #[inline]
    pub fn bucket_times(self, bucket: i64) -> Range<i64> {
        self.start_of(bucket)..self.start_of(bucket + 1)
    }

    /// The times that the window with this end holds.
    pub fn times(self, end: i64) -> Range<i64> {
        self.start_of(end - self.buckets)..self.start_of(end)
    }

    /// The same windows, with their times in nominal time.
    pub fn nominal(self) -> Self {
        Self { grid: Grid::Elapsed, shift_micros: 0, zone: &UTC, ..self }
    }

    /// The nominal time that is as far through the same bucket.
    pub fn to_nominal(self, time: i64) -> i64 {
        let bucket = self.bucket_of(time);
        rescale(time, self.bucket_times(bucket), self.nominal().bucket_times(bucket))
    }

    /// The real time that is as far through the same bucket.
    pub fn to_real(self, nominal: i64) -> i64 {
        let bucket = self.nominal().bucket_of(nominal);
        rescale(nominal, self.nominal().bucket_times(bucket), self.bucket_times(bucket))
    }

    /// The nominal time at which the wall clock showed the same, whole days before this one.
    pub fn days_before(self, nominal: i64, micros: i64) -> i64 {
        if self.grid != Grid::Elapsed {
            return nominal - micros;
        }
        let time = nominal - self.shift_micros;
        calendar::first_instant(self.zone, time + calendar::offset(self.zone, time) - micros)
            + self.shift_micros
    }

    pub fn zone(self) -> &'static TimeZone {
        self.zone
    }

    /// A bucket's nominal length.
    pub fn bucket_micros(self) -> i64 {
        self.bucket_micros
    }

    /// A window's nominal length.
    pub fn micros(self) -> i64 {
        self.buckets * self.bucket_micros
    }

    fn step_micros(self) -> i64 {
        self.step.unwrap_or(1) * self.bucket_micros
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

fn rescale(time: i64, from: Range<i64>, to: Range<i64>) -> i64 {
    let scaled =
        i128::from(time - from.start) * i128::from(to.end - to.start) / i128::from(from.end - from.start);
    to.start + scaled as i64
}
