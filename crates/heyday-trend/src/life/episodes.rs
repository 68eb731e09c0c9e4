//! Finding an item's past rises in its counts, so that nothing has to be stored of them.

use super::{Life, Onset};
use crate::look::{LEAST_SURPRISE, PRIOR};
use crate::{HOUR, MINUTE};

/// A rise is over once it has added nothing for this long, and for two steps.
const QUIET: i64 = 15 * MINUTE;
/// With traffic for less long, nothing is known to be usual.
const LEAST_PAST: i64 = 15 * MINUTE;

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub start: i64,
    pub count: u64,
    /// Of all items.
    pub total: u64,
    /// Its count at this hour of earlier weeks or days.
    pub usual: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Episode {
    pub life: Life,
    pub ended_at: Option<i64>,
    pub count: u64,
}

/// For each step, its usual count, or what goes with the traffic in the quieter half of them, if that is more.
fn expectations(steps: &[Step], step_micros: i64) -> Vec<f64> {
    let others = |step: &Step| step.total.saturating_sub(step.count) as f64 + PRIOR;
    // Single steps of a rare item are mostly empty, so whole stretches are compared.
    let stretches = steps.chunks((steps.len() / 12).max(1));
    let mut odds = Vec::from_iter(stretches.map(|steps| {
        steps.iter().map(|step| step.count as f64).sum::<f64>() / steps.iter().map(others).sum::<f64>()
    }));
    odds.sort_by(f64::total_cmp);
    let is_known = steps.len() as i64 * step_micros > LEAST_PAST && steps.len() > 2;
    let odds = if is_known { odds[(odds.len() - 1) / 2] } else { 0.0 };
    let least = PRIOR * (step_micros as f64 / HOUR as f64).min(1.0);
    steps.iter().map(|step| (odds * others(step)).max(step.usual).max(least)).collect()
}

/// The steps follow each other from the stream's first traffic, and the last holds `now`. Oldest first.
pub fn episodes(steps: &[Step], step_micros: i64, now: i64) -> Vec<Episode> {
    let expected = expectations(steps, step_micros);
    let mut episodes = Vec::new();
    let quiet = (QUIET / step_micros).max(2) as usize;
    let least = LEAST_SURPRISE + (steps.len() as f64).ln();
    // How much likelier a step's count is at twice the expected rate.
    let gain = |at: usize| steps[at].count as f64 * std::f64::consts::LN_2 - expected[at];
    let mut next = 0;
    while let Some(first) = (next..steps.len()).find(|&at| gain(at) > 0.0) {
        let mut last = first;
        let mut since_last = 0.0;
        for at in first + 1..steps.len() {
            since_last += gain(at);
            if since_last > 0.0 {
                last = at;
                since_last = 0.0;
            } else if at - last >= quiet {
                break;
            }
        }
        next = last + 1;
        let highest = (first..next).rev().max_by_key(|&at| steps[at].count).unwrap_or(first);
        let [mut start, mut whole] = [Onset::default(); 2];
        for at in (first..next).rev() {
            whole.add(steps[at].start, steps[at].count as f64, expected[at]);
            if at <= highest {
                start.add(steps[at].start, steps[at].count as f64, expected[at]);
            }
        }
        let started_at = start.time.into_iter().chain(whole.time).min();
        let Some(started_at) = started_at.filter(|_| whole.best.max(start.best) >= least) else { continue };
        let is_over = steps.len() - next >= quiet;
        let end = if is_over { next } else { steps.len() };
        let its = steps[first..end].iter().filter(|step| step.start >= started_at);
        let buckets = Vec::from_iter(its.map(|step| (step.start..step.start + step_micros, step.count)));
        episodes.push(Episode {
            count: buckets.iter().fold(0, |sum, (_, count)| count.saturating_add(sum)),
            life: Life::of(buckets, started_at, now, Life::step_micros(0, step_micros), 1.0),
            ended_at: is_over.then(|| steps[next].start),
        });
        if !is_over {
            break;
        }
    }
    episodes
}
