//! The test of significance. It *looks* at the whole window, and by themselves at its last five minutes and its last
//! two, where a new burst shows sooner. Each look has its own noise.

use heyday_sketch::Summary;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::baseline::Traffic;
use crate::{Baseline, DAY, Noise, Plan, Rules};

/// At least so many independent events are expected, so that nothing is infinitely surprising.
pub(crate) const PRIOR: f64 = 1.0;
/// However sure it is, a smaller rise is not a trend.
pub(crate) const LEAST_RISE: f64 = 1.5;
pub(crate) const LEAST_SURPRISE: f64 = 6.0;
/// Items with no more independent events than this are the long tail, which no luck makes significant.
const TAIL_EVENTS: f64 = 2.0;

/// One scope's counts now, with aliases already joined.
#[derive(Clone, Copy)]
pub struct WindowCounts<'a> {
    pub window: &'a Summary,
    /// Those of the window's last five minutes, and of its last two.
    pub latest: Option<&'a Summary>,
    pub newest: Option<&'a Summary>,
    /// Whether the keys are terms of posts.
    pub is_text: bool,
}

/// One count, as it was tested.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rise {
    pub(crate) count: f64,
    pub(crate) expected: f64,
    noise: Noise,
    bar: f64,
}

impl Rise {
    /// Its evidence as a multiple of the bar, if only this share of its count is believed. From 1 it is significant.
    pub(crate) fn strength(self, share: f64) -> f64 {
        let count = share * self.count;
        if count >= LEAST_RISE * self.expected {
            self.noise.evidence(count, self.expected) / self.bar
        } else {
            0.0
        }
    }
}

pub(crate) struct Look<'a> {
    pub counts: &'a Summary,
    micros: i64,
    pub noise: Noise,
    traffic: Traffic,
    /// The evidence that a count needs against a large past.
    least_bar: f64,
    shortfall: f64,
    /// Whether the baseline has a past that lies before this look.
    pub is_tested: bool,
}

impl<'a> Look<'a> {
    /// At the window, at its last five minutes and at its last two.
    pub fn all(counts: WindowCounts<'a>, baseline: &Baseline) -> [Option<Self>; 3] {
        let noises = baseline.noises;
        let mut window = Self::new(counts.window, baseline.window_micros, noises.window, baseline);
        window.is_tested &= !baseline.is_of_window;
        [
            Some(window),
            counts.latest.map(|counts| Self::new(counts, Plan::LATEST_MICROS, noises.latest, baseline)),
            counts.newest.map(|counts| Self::new(counts, Plan::NEWEST_MICROS, noises.newest, baseline)),
        ]
    }

    fn new(counts: &'a Summary, micros: i64, noise: Noise, baseline: &Baseline) -> Self {
        // Any item could be lucky in any of a day's windows. Luck alone passes this bar less than once a day.
        let items = counts.iter().filter(|entry| entry.lower as f64 > TAIL_EVENTS * noise.dispersion).count();
        let chances = items as f64 * (DAY as f64 / micros as f64).max(1.0);
        let traffic = baseline.traffic(counts, micros);
        let (least_bar, shortfall) = (chances.ln().max(LEAST_SURPRISE), baseline.shortfall(&traffic));
        Self { counts, micros, noise, traffic, least_bar, shortfall, is_tested: baseline.has_past }
    }

    /// The evidence that this count needs. An item's own count does not make the past seem smaller.
    pub fn bar(&self, count: f64) -> f64 {
        let share_of_others = 1.0 - count / self.counts.total().max(1) as f64;
        self.least_bar * (self.shortfall * share_of_others).max(1.0)
    }

    /// The estimate of the count of all other items, divided by their plain sum.
    pub fn traffic_scale(&self, key: &[u8], count: u64) -> f64 {
        let plain = (self.counts.total() - count) as f64;
        (self.traffic.others(xxh3_64(key), count) + self.noise.dispersion) / (plain + self.noise.dispersion)
    }

    /// What is expected of an item that has this count.
    pub fn expected(&self, baseline: &Baseline, key: &[u8], count: u64, rules: &Rules) -> f64 {
        let others = self.traffic.others(xxh3_64(key), count);
        baseline.expected(baseline.usual(key, rules), others, self.micros).max(PRIOR * self.noise.dispersion)
    }

    /// `None` unless it is significant.
    pub fn rise(&self, count: f64, expected: f64) -> Option<Rise> {
        Some(Rise { count, expected, noise: self.noise, bar: self.bar(count) })
            .filter(|rise| rise.strength(1.0) >= 1.0)
    }

    /// Whether this count would be significant for an item without a past. It spares looking most items up.
    pub fn may_be_significant(&self, count: u64) -> bool {
        let count = count as f64;
        count > TAIL_EVENTS * self.noise.dispersion
            && self.rise(count, PRIOR * self.noise.dispersion).is_some()
    }
}
