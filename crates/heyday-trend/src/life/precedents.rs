//! How long a stream's past trends took to peak, from the same phase and about the same age and growth.
//!
//! Each estimate is scored once its trend is over. None is given out unless the recent ones have beaten the guess that
//! the peak is now, and their ranges have held as often as they should.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use heyday_core::hash;
use serde::{Deserialize, Serialize};

use super::{Life, Phase};
use crate::Trend;

/// Times are in steps. A trend is over once it has been off the list for so many.
const QUIET: i64 = 3;
const KEPT: usize = 1_000;
/// An estimate goes by so many of the nearest cases.
const NEAREST: usize = 60;
const RANGE_SHARE: f64 = 0.8;
/// Estimates are judged once there are so many, by their error against that of the plain guess, and by their ranges.
const LEAST_SCORED: usize = 200;
const MOST_ERROR: f32 = 0.9;
const WITHIN_RANGE: Range<f64> = 0.72..0.92;
const MAX_FOLLOWED: usize = 500;
const MAX_MOMENTS: usize = 48;

/// The logarithms of a trend's age and of its growth.
type Look = [f32; 2];

struct Followed {
    life: Life,
    seen: i64,
    /// At most one a step.
    moments: Vec<Moment>,
}

struct Moment {
    time: i64,
    phase: Phase,
    look: Look,
    figures: Option<[f32; 3]>,
}

/// How one estimate turned out, in steps.
#[derive(Serialize, Deserialize)]
struct Outcome {
    truth: f32,
    error: f32,
    is_within_range: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Precedents {
    /// For the two phases before fading, how long it was from each moment to the peak. The newest is last.
    cases: [VecDeque<(Look, f32)>; 2],
    #[serde(default)]
    outcomes: VecDeque<Outcome>,
    #[serde(skip)]
    followed: BTreeMap<u64, Followed>,
}

fn look(life: &Life, now: i64) -> Option<Look> {
    let age = (now - life.started_at).max(0) as f32 / life.step_micros as f32;
    (life.phase != Phase::Fading).then(|| [age, f32::from(life.growth) / 100.0].map(f32::ln_1p))
}

impl Precedents {
    /// Takes in one scope's list. Lists must come in order of time.
    pub fn observe(&mut self, scope: u64, now: i64, trends: &[Trend]) {
        let over = self.followed.extract_if(.., |_, it| now - it.seen > QUIET * it.life.step_micros);
        for (_, Followed { life, moments, .. }) in over {
            for Moment { time, phase, look, figures } in moments {
                let truth = (life.peak_at - time).max(0) as f32 / life.step_micros as f32;
                let cases = &mut self.cases[phase as usize];
                cases.push_back((look, truth));
                cases.drain(..cases.len().saturating_sub(KEPT));
                if let Some([estimate, soonest, latest]) = figures {
                    let is_within_range = (soonest..=latest).contains(&truth);
                    self.outcomes.push_back(Outcome {
                        truth,
                        error: (estimate - truth).abs(),
                        is_within_range,
                    });
                    self.outcomes.drain(..self.outcomes.len().saturating_sub(KEPT));
                }
            }
        }
        for (key, life) in trends.iter().filter_map(|trend| Some((&trend.figures.key, trend.figures.life?))) {
            let key = hash::of_pair(scope, key);
            if self.followed.len() >= MAX_FOLLOWED && !self.followed.contains_key(&key) {
                continue;
            }
            let followed =
                self.followed.entry(key).or_insert(Followed { life, seen: now, moments: Vec::new() });
            // A second wave may get a start of its own, and so forget a higher peak.
            if life.peak_count > followed.life.peak_count {
                followed.life = life;
            }
            let is_due = followed.moments.last().is_none_or(|last| now - last.time >= life.step_micros);
            followed.seen = now;
            if is_due
                && followed.moments.len() < MAX_MOMENTS
                && let Some(look) = look(&life, now)
            {
                let figures = figures(&self.cases[life.phase as usize], look);
                followed.moments.push(Moment { time: now, phase: life.phase, look, figures });
            }
        }
    }

    fn has_earned_trust(&self) -> bool {
        let sum = |figure: fn(&Outcome) -> f32| self.outcomes.iter().map(figure).sum::<f32>();
        let within = self.outcomes.iter().filter(|outcome| outcome.is_within_range).count();
        self.outcomes.len() >= LEAST_SCORED
            && sum(|outcome| outcome.error) < MOST_ERROR * sum(|outcome| outcome.truth)
            && WITHIN_RANGE.contains(&(within as f64 / self.outcomes.len() as f64))
    }

    pub fn estimate(&self, now: i64, trends: &mut [Trend]) {
        if trends.is_empty() || !self.has_earned_trust() {
            return;
        }
        for life in trends.iter_mut().filter_map(|trend| trend.figures.life.as_mut()) {
            let figures = look(life, now).and_then(|look| figures(&self.cases[life.phase as usize], look));
            // In hundredths of a step, so that a minute of five comes out whole.
            let micros = |steps: f32| (steps * 100.0).round() as i64 * (life.step_micros / 100);
            life.micros_to_peak = figures.map(|figures| figures.map(micros));
        }
    }
}

/// The median of the nearest cases, and the shortest range that holds four in five of them.
fn figures(cases: &VecDeque<(Look, f32)>, [age, growth]: Look) -> Option<[f32; 3]> {
    let distance = |&([its_age, its_growth], steps): &(Look, f32)| {
        ((age - its_age).abs() + 3.0 * (growth - its_growth).abs(), steps)
    };
    if cases.len() < NEAREST {
        return None;
    }
    let mut cases = Vec::from_iter(cases.iter().map(distance));
    cases.select_nth_unstable_by(NEAREST - 1, |a, b| a.0.total_cmp(&b.0));
    let mut cases = Vec::from_iter(cases[..NEAREST].iter().map(|&(_, steps)| steps));
    cases.sort_by(f32::total_cmp);
    let ranges = cases.windows((cases.len() as f64 * RANGE_SHARE).ceil() as usize);
    let ends = ranges.map(|range| [range[0], range[range.len() - 1]]);
    let [soonest, latest] = ends.min_by(|a, b| (a[1] - a[0]).total_cmp(&(b[1] - b[0])))?;
    Some([cases[cases.len() / 2], soonest, latest])
}
