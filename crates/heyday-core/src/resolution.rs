//! Time is counted in buckets of five seconds, a minute or an hour, and a window's length decides which of them
//! make it. Finer buckets are kept for less long: a [`Retention`] says how long, and a [`Horizon`] says which are
//! left at some moment.

use std::ops::Range;

use crate::{HOUR, MICROS_PER_SECOND, MINUTE};

/// The start of the step of this length that holds `time`.
#[inline]
pub fn round_down(time: i64, step_micros: i64) -> i64 {
    time - time.rem_euclid(step_micros)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resolution {
    FiveSeconds,
    Minute,
    Hour,
}

impl Resolution {
    pub const ALL: [Self; 3] = [Self::FiveSeconds, Self::Minute, Self::Hour];

    pub const fn micros(self) -> i64 {
        [5 * MICROS_PER_SECOND, MINUTE, HOUR][self as usize]
    }

    /// Hours also make any longer window.
    pub const fn longest_window_micros(self) -> i64 {
        [5 * MINUTE, 2 * HOUR, 7 * 24 * HOUR][self as usize]
    }

    /// The buckets that make a window of this length, for a file and a server alike.
    pub fn of_window(micros: i64) -> Self {
        let mut resolutions = Self::ALL.into_iter();
        resolutions.find(|resolution| micros <= resolution.longest_window_micros()).unwrap_or(Self::Hour)
    }

    #[inline]
    pub fn bucket_of(self, time: i64) -> Bucket {
        Bucket { resolution: self, number: time.div_euclid(self.micros()) }
    }

    /// The longest window of this resolution that ends with the bucket of `now`.
    pub fn longest_window(self, now: i64) -> Window {
        Window::ending_with(self.bucket_of(now), self.longest_window_micros())
    }
}

/// It starts `number` lengths after the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bucket {
    pub resolution: Resolution,
    pub number: i64,
}

impl Bucket {
    #[must_use]
    pub fn next(self) -> Self {
        Self { number: self.number + 1, ..self }
    }

    #[inline]
    pub fn times(self) -> Range<i64> {
        self.number * self.resolution.micros()..(self.number + 1) * self.resolution.micros()
    }
}

/// A run of buckets of one resolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub resolution: Resolution,
    first: i64,
    end: i64,
}

impl Window {
    /// The length is rounded up to whole buckets.
    pub fn ending_with(last: Bucket, micros: i64) -> Self {
        let resolution = last.resolution;
        let end = last.number + 1;
        Self { resolution, first: end - (micros + resolution.micros() - 1) / resolution.micros(), end }
    }

    /// The whole buckets within some times.
    pub fn within(resolution: Resolution, times: Range<i64>) -> Self {
        let first = resolution.bucket_of(times.start - 1).number + 1;
        Self { resolution, first, end: resolution.bucket_of(times.end).number.max(first) }
    }

    /// The fewest buckets that hold all of these times.
    pub fn around(resolution: Resolution, times: Range<i64>) -> Self {
        let first = resolution.bucket_of(times.start).number;
        Self { resolution, first, end: resolution.bucket_of(times.end - 1).number + 1 }
    }

    pub fn times(self) -> Range<i64> {
        self.first * self.resolution.micros()..self.end * self.resolution.micros()
    }

    /// The same times in this or a finer resolution.
    pub fn buckets(self, resolution: Resolution) -> Range<Bucket> {
        resolution.bucket_of(self.times().start)..resolution.bucket_of(self.times().end)
    }
}

/// How long buckets of each resolution are kept.
#[derive(Clone, Copy, Debug)]
pub struct Retention([i64; 3]);

impl Retention {
    /// Enough for any window that ended up to so long ago, by the minute or by the hour.
    pub fn new(by_minute_micros: i64, by_hour_micros: i64) -> Self {
        let past = [MINUTE, by_minute_micros.min(by_hour_micros), by_hour_micros];
        Self(Resolution::ALL.map(|resolution| past[resolution as usize] + resolution.longest_window_micros()))
    }

    pub fn horizon(self, now: i64) -> Horizon {
        Horizon(std::array::from_fn(|i| Resolution::ALL[i].bucket_of(now - self.0[i]).number))
    }
}

/// The number of the oldest bucket of each resolution that holds all of its events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Horizon(pub [i64; 3]);

impl Horizon {
    pub const NONE: Self = Self([i64::MIN; 3]);

    #[must_use]
    pub fn later(self, other: Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i].max(other.0[i])))
    }

    #[must_use]
    pub fn earlier(self, other: Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i].min(other.0[i])))
    }

    #[inline]
    pub fn keeps(self, bucket: Bucket) -> bool {
        bucket.number >= self.0[bucket.resolution as usize]
    }

    /// The finest bucket that an event at this time can still count in.
    pub fn bucket_of(self, time: i64) -> Option<Bucket> {
        let mut buckets = Resolution::ALL.into_iter().map(|resolution| resolution.bucket_of(time));
        buckets.find(|&bucket| self.keeps(bucket))
    }

    /// The window that ends with the bucket of `last`, in the finest resolution that still has all of it.
    pub fn window(self, last: i64, micros: i64) -> Option<Window> {
        let able = Resolution::ALL.into_iter().filter(|&each| each >= Resolution::of_window(micros));
        let mut windows = able.map(|resolution| Window::ending_with(resolution.bucket_of(last), micros));
        windows.find(|window| self.keeps(window.buckets(window.resolution).start))
    }

    /// The start of the oldest bucket of this resolution.
    pub fn oldest(self, resolution: Resolution) -> i64 {
        self.0[resolution as usize].saturating_mul(resolution.micros())
    }

    /// The buckets from `since` up to `until`, or else up to the one that is filling `now`, in order. A long range is
    /// hours, with minutes at an edge that needs them. Fails with the resolution that is no longer kept.
    pub fn range(self, since: i64, until: Option<i64>, now: i64) -> Result<Vec<Window>, Resolution> {
        let times = since..until.unwrap_or(now.max(since) + 1);
        for resolution in [Resolution::FiveSeconds, Resolution::Minute] {
            let window = Window::around(resolution, times.clone());
            if times.end - since <= resolution.longest_window_micros()
                && window.times().start >= self.oldest(resolution)
            {
                return Ok(vec![window]);
            }
        }
        if since < self.oldest(Resolution::Hour) {
            return Err(Resolution::Hour);
        }
        let last = if until.is_some() { Resolution::Minute } else { Resolution::Hour };
        let whole = round_down(since, MINUTE)..Window::around(last, times).times().end;
        let hours = Window::within(Resolution::Hour, whole.clone());
        let minutes = |times: Range<i64>| Window::within(Resolution::Minute, times);
        let head = minutes(whole.start..hours.times().start.min(whole.end));
        let mut windows = vec![head, hours, minutes(hours.times().end..whole.end)];
        windows.retain(|window| window.first < window.end);
        match windows.iter().find(|window| window.times().start < self.oldest(window.resolution)) {
            Some(lost) => Err(lost.resolution),
            None => Ok(windows),
        }
    }

    /// The window in parts that get finer towards `last`, for when the times within it matter.
    pub fn tiles(self, window: Window, last: i64) -> Vec<Window> {
        let mut tiles = vec![window];
        for &resolution in Resolution::ALL[..window.resolution as usize].iter().rev() {
            let coarse = tiles.last_mut().expect("there is a first tile");
            let ratio = coarse.resolution.micros() / resolution.micros();
            let oldest = resolution.longest_window(last).first.max(self.0[resolution as usize]);
            let seam = (oldest + ratio - 1).div_euclid(ratio).clamp(coarse.first, coarse.end);
            let fine = Window { resolution, first: seam * ratio, end: coarse.end * ratio };
            coarse.end = seam;
            tiles.push(fine);
        }
        tiles
    }
}
