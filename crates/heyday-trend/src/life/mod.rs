//! Where a trend is in its life: when it began, its peak so far, and whether it is still growing.

mod episodes;
mod onset;
mod precedents;

use std::ops::Range;

use heyday_core::round_down;
use serde::{Deserialize, Serialize};

use self::onset::Onset;
use crate::{Baseline, HOUR, MINUTE, Plan};

pub use self::episodes::{Episode, Step, episodes};
pub use self::precedents::Precedents;

/// Below this share of its peak a trend is fading, and above the next it may be emerging.
const FADING_SHARE: f64 = 0.7;
const EMERGING_SHARE: f64 = 0.9;
const LEAST_GROWTH: f64 = 1.1;
/// The end of a step, which tells a rise that goes on from a spike that is over.
const NEWEST_SHARE: f64 = 0.4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Emerging,
    Peak,
    Fading,
}

impl Phase {
    pub fn name(self) -> &'static str {
        ["emerging", "peak", "fading"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Life {
    pub phase: Phase,
    pub started_at: i64,
    /// The end of the step with the highest count so far, and that count.
    pub peak_at: i64,
    pub peak_count: u64,
    pub step_micros: i64,
    /// The last step's count, in percent of the one before.
    pub growth: u16,
    /// The estimate, and the range that holds in four cases of five. [`Precedents`] may give these, unless it is fading.
    pub micros_to_peak: Option<[i64; 3]>,
}

/// An item's count in some times, from buckets of any lengths, oldest first. Each is taken to be spread evenly.
fn count_in(buckets: &[(Range<i64>, u64)], times: Range<i64>) -> f64 {
    let first = buckets.partition_point(|(its, _)| its.end <= times.start);
    let within = buckets[first..].iter().take_while(|(its, _)| its.start < times.end);
    let overlap = |its: &Range<i64>| (its.end.min(times.end) - its.start.max(times.start)) as f64;
    within.map(|(its, count)| *count as f64 * (overlap(its) / (its.end - its.start) as f64)).sum()
}

impl Life {
    /// Whole buckets.
    pub fn step_micros(window_micros: i64, bucket_micros: i64) -> i64 {
        let least =
            if window_micros <= Plan::LONGEST_WITH_LATEST_MICROS { Plan::LATEST_MICROS } else { HOUR };
        (least + bucket_micros - 1) / bucket_micros * bucket_micros
    }

    /// A peak that goes on ends with the last whole minute, so that a list stays the same while its counts do.
    pub fn peak_minute(&self) -> i64 {
        round_down(self.peak_at, MINUTE).max(self.started_at)
    }

    /// The buckets are those from its start, oldest first, and the last may end after `now`.
    fn of(
        mut buckets: Vec<(Range<i64>, u64)>,
        started_at: i64,
        now: i64,
        step_micros: i64,
        dispersion: f64,
    ) -> Self {
        let whole_steps = buckets.iter().map(|(times, _)| times.end - step_micros..times.end);
        let counts = Vec::from_iter(whole_steps.map(|times| (count_in(&buckets, times.clone()), times.end)));
        let first_highest = counts.into_iter().rev().max_by(|a, b| a.0.total_cmp(&b.0));
        let (peak, peak_end) = first_highest.unwrap_or((0.0, now));

        let now = buckets.last().map_or(now, |(times, _)| now.max(times.start + 1));
        if let Some((times, _)) = buckets.last_mut() {
            times.end = times.end.min(now);
        }
        let before = |steps: f64| now - (steps * step_micros as f64) as i64;
        let [newest, latest, earlier] = [(NEWEST_SHARE, 0.0), (1.0, 0.0), (2.0, 1.0)]
            .map(|(from, to)| count_in(&buckets, before(from)..before(to)));
        let is_surely_more = |more: f64, less: f64| more - less > ((more + less) * dispersion).sqrt();
        let phase = if latest < FADING_SHARE * peak && is_surely_more(peak, latest) {
            Phase::Fading
        } else if latest >= (EMERGING_SHARE * peak).max(LEAST_GROWTH * earlier)
            && is_surely_more(latest, earlier)
            && newest >= latest * NEWEST_SHARE / 2.0
        {
            Phase::Emerging
        } else {
            Phase::Peak
        };
        Self {
            phase,
            started_at,
            peak_at: peak_end.min(now),
            peak_count: peak as u64,
            step_micros,
            growth: (100.0 * (latest + dispersion) / (earlier + dispersion)) as u16,
            micros_to_peak: None,
        }
    }
}

/// It is given a rising item's buckets from the newest back, until it [is whole](Self::is_whole).
pub struct Trajectory {
    odds: f64,
    dispersion: f64,
    onset: Onset,
    known_start: Option<i64>,
    reached: i64,
    buckets: Vec<(Range<i64>, u64)>,
}

impl Trajectory {
    /// `odds` is the item's usual count divided by that of all other items. A start that was once found stays.
    pub fn new(odds: f64, baseline: &Baseline, known_start: Option<i64>) -> Self {
        let dispersion = baseline.noises.newest.dispersion;
        Self {
            odds,
            dispersion,
            onset: Onset::default(),
            known_start,
            reached: i64::MAX,
            buckets: Vec::new(),
        }
    }

    pub fn is_whole(&self) -> bool {
        self.known_start.map_or(self.onset.is_found(), |start| self.reached <= start)
    }

    pub fn add(&mut self, times: Range<i64>, count: u64, total: u64) {
        self.reached = times.start;
        let expected = self.odds * total.saturating_sub(count) as f64;
        self.onset.add(times.start, count as f64 / self.dispersion, expected / self.dispersion);
        if count > 0 {
            self.buckets.push((times, count));
        }
    }

    pub fn life(mut self, window_start: i64, now: i64, step_micros: i64) -> Life {
        let start = self.known_start.or(self.onset.time).unwrap_or(window_start);
        self.buckets.retain(|(times, _)| times.end > start);
        self.buckets.reverse();
        if let Some((times, _)) = self.buckets.first_mut() {
            times.start = times.start.max(start);
        }
        Life::of(self.buckets, start, now, step_micros, self.dispersion)
    }
}
