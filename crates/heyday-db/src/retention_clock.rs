//! The time by which old data is dropped.
//!
//! A machine may start with its clock a year ahead, and an import may have one event from the present. Dropping by
//! such a reading would erase the history. So this clock follows readings only from one hour into the next. After a
//! longer jump it waits for readings in several different hours: three, and one more for each day of the jump, up to
//! 24.

use std::collections::BTreeMap;

use heyday_core::wire::is_time;
use heyday_core::{HOUR, Horizon, Resolution, hour_of};
use serde::{Deserialize, Serialize};

const LEAST_HOURS: i64 = 3;
const MOST_HOURS: i64 = 24;
/// The first day of the year 1, by which nothing is old.
const NEVER: i64 = -62_135_596_800_000_000;
/// The start of 2026, before heyday was written. A clock that has lost its time goes back to such a date.
const EARLIEST: i64 = 1_767_225_600_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RetentionClock {
    now: i64,
    /// A reading before this is a clock's that is behind. The first reading alone cannot tell, since it may be ahead.
    earliest: i64,
    /// For each hour beyond a jump that is not believed yet, its latest reading.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    ahead: BTreeMap<i64, i64>,
}

impl Default for RetentionClock {
    fn default() -> Self {
        Self { now: NEVER, earliest: NEVER, ahead: BTreeMap::new() }
    }
}

impl RetentionClock {
    pub fn now(&self) -> i64 {
        self.now
    }

    pub fn is_started(&self) -> bool {
        self.now != NEVER
    }

    /// Does nothing once it has a time.
    pub fn start(&mut self, time: i64) {
        if !self.is_started() {
            self.now = time;
            self.earliest = time.min(EARLIEST);
            self.ahead.retain(|_, reading| *reading > time);
        }
    }

    /// Takes in a time that need not be the latest, such as an event's.
    #[inline]
    pub fn observe(&mut self, time: i64) {
        if time <= self.now {
            return;
        }
        if self.ahead.is_empty() && hour_of(time) <= hour_of(self.now) + 1 {
            self.now = time;
        } else {
            self.weigh(time);
        }
    }

    fn weigh(&mut self, time: i64) {
        let latest = self.ahead.entry(hour_of(time)).or_insert(time);
        *latest = time.max(*latest);
        while let Some(time) = self.latest_believable() {
            self.now = time;
            self.ahead.retain(|_, reading| *reading > time);
        }
    }

    fn latest_believable(&self) -> Option<i64> {
        for ((&hour, &time), hours_from_it) in self.ahead.iter().rev().zip(1..) {
            let jump = hour - hour_of(self.now);
            if jump <= 1 || hours_from_it >= (LEAST_HOURS + jump / 24).min(MOST_HOURS) {
                return Some(time);
            }
        }
        None
    }

    /// Takes in what the wall clock says now. Returns whether that has come back from more than an hour ahead.
    pub fn read(&mut self, time: i64) -> bool {
        let latest = self.ahead.values().copied().fold(self.now, i64::max);
        self.start(time);
        self.ahead.retain(|_, reading| *reading <= time);
        self.now = self.now.min(time);
        self.observe(time);
        latest > time + HOUR && time >= self.earliest
    }

    /// The latest horizon under which events of this time still count. One that is later was left by a clock that had
    /// been ahead for long enough to be believed. `None` for a clock that is behind.
    pub fn latest_horizon(&self, time: i64) -> Option<Horizon> {
        // An event may be a minute early, and those so far may have counted in a coarser bucket.
        let next =
            |resolution: Resolution| resolution.bucket_of(time + Resolution::Minute.micros()).number + 1;
        (time >= self.earliest)
            .then(|| Horizon([next(Resolution::FiveSeconds), next(Resolution::Minute), hour_of(time)]))
    }

    /// Whether this could have been written.
    pub fn is_sound(&self) -> bool {
        self.ahead.iter().all(|(&hour, &time)| is_time(time) && hour == hour_of(time))
            && is_time(self.now)
            && is_time(self.earliest)
    }
}
