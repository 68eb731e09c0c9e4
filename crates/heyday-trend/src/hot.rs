//! The default score, which ranks what is happening now.
//!
//! The end of a window is cut into *steps*, as a rule minutes. An item's score is the sum of its evidence in each, with
//! a weight that falls with the step's age. So a burst leads within a minute or two, and gives way when it is over. The
//! whole window's evidence has a small weight too, which orders the rises that are slow or past.

use std::collections::BTreeMap;
use std::ops::Range;

use heyday_core::round_down;

use crate::baseline::Usual;
use crate::look::PRIOR;
use crate::{Baseline, Candidate, Noise, Plan, Rules};

/// The steps reach back so far, in a window that is about the last minutes and in a longer one.
const SHORT_STEPS: i64 = 15;
const LONG_STEPS: i64 = 24;
/// The age at which a step's weight has fallen to a quarter, as a share of a short window and of a longer one.
const SHORT_AGE: f64 = 1.0 / 24.0;
const LONG_AGE: f64 = 1.0 / 2.0;

/// It is given one item's buckets, and makes its score.
pub struct HotScore<'a> {
    baseline: &'a Baseline,
    usual: Usual,
    traffic_scale: f64,
    window: Range<i64>,
    step_micros: i64,
    /// The start of the oldest step.
    pub start: i64,
    /// By its start, each step's count and total.
    steps: BTreeMap<i64, (u64, u64)>,
}

fn is_short(window: &Range<i64>) -> bool {
    window.end - window.start <= Plan::LONGEST_WITH_LATEST_MICROS
}

impl<'a> HotScore<'a> {
    /// `None` for a window of one step, whose evidence is its score.
    pub fn new(
        baseline: &'a Baseline,
        candidate: &Candidate,
        rules: &Rules,
        window: Range<i64>,
        step_micros: i64,
    ) -> Option<Self> {
        if window.end - window.start <= step_micros {
            return None;
        }
        let steps = if is_short(&window) { SHORT_STEPS } else { LONG_STEPS };
        let last = round_down(window.end - 1, step_micros);
        let start = round_down(window.start, step_micros).max(last - (steps - 1) * step_micros);
        let usual = baseline.usual(&candidate.key, rules);
        let traffic_scale = candidate.traffic_scale;
        Some(Self { baseline, usual, traffic_scale, window, step_micros, start, steps: BTreeMap::new() })
    }

    /// A bucket that is older or longer than the steps is passed over.
    pub fn add(&mut self, times: Range<i64>, count: u64, total: u64) {
        if times.start >= self.start && times.end - times.start <= self.step_micros {
            let step = self.steps.entry(round_down(times.start, self.step_micros)).or_default();
            step.0 += count;
            step.1 += total;
        }
    }

    /// The last step may have only just begun, so the one before it has full weight too.
    fn weight(&self, start: i64) -> f64 {
        let last = round_down(self.window.end - 1, self.step_micros);
        let age = (last - self.step_micros - start).max(0) as f64;
        let share = if is_short(&self.window) { SHORT_AGE } else { LONG_AGE };
        (1.0 + age / (share * (self.window.end - self.window.start) as f64)).powi(-2)
    }

    fn evidence(&self, noise: Noise, count: u64, total: u64, micros: i64) -> f64 {
        let others = self.traffic_scale * total.saturating_sub(count) as f64;
        let expected = self.baseline.expected(self.usual, others, micros);
        noise.evidence(count as f64, expected.max(PRIOR * noise.dispersion))
    }

    /// `total` is the window's.
    pub fn score(&self, candidate: &Candidate, total: u64) -> f64 {
        let noises = self.baseline.noises;
        let of_window = self.evidence(noises.window, candidate.lower, total, self.baseline.window_micros);
        let mut score = of_window * self.weight(self.start) / 2.0;
        for (&start, &(count, total)) in &self.steps {
            score += self.weight(start) * self.evidence(noises.newest, count, total, self.step_micros);
        }
        score
    }
}
