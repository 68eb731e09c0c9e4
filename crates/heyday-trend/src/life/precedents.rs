//! How long a stream's past trends took to peak, from the same phase and about the same age.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Life, Phase};
use crate::Trend;

/// Times are in steps. These divide the ages.
const AGES: [f32; 2] = [2.0, 8.0];
/// A trend is over once it has been off the list for so long.
const QUIET: i64 = 3;
const KEPT: usize = 400;
/// With fewer cases, `USUAL` stands for each phase.
const LEAST_CASES: usize = 30;
const USUAL: [[f32; 3]; 2] = [[1.0, 0.0, 8.0], [0.0, 0.0, 6.0]];
const RANGE_SHARE: f64 = 0.8;
const MAX_FOLLOWED: usize = 1_000;
const MAX_MOMENTS: usize = 48;

struct Followed {
    life: Life,
    seen: i64,
    /// At most one a step: its kind and its time.
    moments: Vec<(usize, i64)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Precedents {
    /// For each kind of moment, how long it was from there to the peak. The newest is last.
    cases: BTreeMap<usize, VecDeque<f32>>,
    #[serde(skip)]
    followed: BTreeMap<u64, Followed>,
}

fn kind(life: &Life, now: i64) -> Option<usize> {
    let age = (now - life.started_at) as f32 / life.step_micros as f32;
    let age = AGES.partition_point(|&limit| limit < age);
    (life.phase != Phase::Fading).then_some(life.phase as usize * (AGES.len() + 1) + age)
}

impl Precedents {
    /// Takes in one scope's list. Lists must come in order of time.
    pub fn observe(&mut self, scope: u64, now: i64, trends: &[Trend]) {
        let over = self.followed.extract_if(.., |_, it| now - it.seen > QUIET * it.life.step_micros);
        for (_, Followed { life, moments, .. }) in over {
            for (kind, time) in moments {
                let cases = self.cases.entry(kind).or_default();
                cases.push_back((life.peak_at - time).max(0) as f32 / life.step_micros as f32);
                cases.drain(..cases.len().saturating_sub(KEPT));
            }
        }
        for (key, life) in trends.iter().filter_map(|trend| Some((&trend.figures.key, trend.figures.life?))) {
            let key = xxh3_64_with_seed(key, scope);
            if self.followed.len() >= MAX_FOLLOWED && !self.followed.contains_key(&key) {
                continue;
            }
            let followed =
                self.followed.entry(key).or_insert(Followed { life, seen: now, moments: Vec::new() });
            // A second wave may get a start of its own, and so forget a higher peak.
            if life.peak_count > followed.life.peak_count {
                followed.life = life;
            }
            let is_due = followed.moments.last().is_none_or(|&(_, time)| now - time >= life.step_micros);
            followed.seen = now;
            if is_due && followed.moments.len() < MAX_MOMENTS {
                followed.moments.extend(kind(&life, now).map(|kind| (kind, now)));
            }
        }
    }

    /// The median, and the shortest range that holds four cases in five.
    fn figures(&self, kind: usize) -> [f32; 3] {
        let mut cases = Vec::from_iter(self.cases.get(&kind).into_iter().flatten().copied());
        if cases.len() < LEAST_CASES {
            return USUAL[kind / (AGES.len() + 1)];
        }
        cases.sort_by(f32::total_cmp);
        let ranges = cases.windows((cases.len() as f64 * RANGE_SHARE).ceil() as usize);
        let ends = ranges.map(|range| [range[0], range[range.len() - 1]]);
        let [soonest, latest] =
            ends.min_by(|a, b| (a[1] - a[0]).total_cmp(&(b[1] - b[0]))).expect("there are cases");
        [cases[cases.len() / 2], soonest, latest]
    }

    pub fn estimate(&self, now: i64, trends: &mut [Trend]) {
        let mut known = BTreeMap::new();
        for life in trends.iter_mut().filter_map(|trend| trend.figures.life.as_mut()) {
            let figures =
                kind(life, now).map(|kind| *known.entry(kind).or_insert_with(|| self.figures(kind)));
            // In hundredths of a step, so that a minute of five comes out whole.
            let micros = |steps: f32| (steps * 100.0).round() as i64 * (life.step_micros / 100);
            life.micros_to_peak = figures.map(|figures| figures.map(micros));
        }
    }
}
