//! The decayed counts of many keys, from stored buckets. A bucket's events are all taken to have happened at its
//! middle, so its entries share one factor. Past a memory limit, the lowest scores are dropped.

use std::cmp::Reverse;
use std::num::NonZeroU64;
use std::ops::Range;

use heyday_sketch::Entry;

use super::Score;

use crate::key_map::KeyMap;

#[derive(Clone)]
pub struct Scores {
    /// Each key's decayed count at `now`.
    scores: KeyMap<f64>,
    half_life: NonZeroU64,
    now: i64,
    max_bytes: usize,
    /// The most that cuts can have taken from any key, and how many keys outlived the last.
    floor: f64,
    survivors: usize,
}

impl Scores {
    pub fn new(half_life_micros: i64, now: i64, max_bytes: usize) -> Self {
        let half_life = NonZeroU64::new(half_life_micros.unsigned_abs()).unwrap_or(NonZeroU64::MIN);
        Self { scores: KeyMap::default(), half_life, now, max_bytes, floor: 0.0, survivors: 0 }
    }

    /// What is left now of a weight of 1. A time that is still to come has lost nothing.
    fn factor_since(&self, time: i64) -> f64 {
        Score { value: 1.0, time: time.min(self.now) }.at(self.now, self.half_life)
    }

    pub fn add<'a>(&mut self, times: Range<i64>, entries: impl Iterator<Item = Entry<'a>>) {
        let factor = self.factor_since(times.start.midpoint(times.end));
        for entry in entries {
            *self.scores.entry(entry.key) += entry.lower as f64 * factor;
            if self.memory_bytes() > self.max_bytes {
                self.cut(self.scores.len() / 2);
            }
        }
    }

    /// The same scores at a later time.
    #[must_use]
    pub fn at(&self, now: i64) -> Self {
        let mut later = Self { now, ..self.clone() };
        let factor = later.factor_since(self.now);
        for score in later.scores.values_mut() {
            *score *= factor;
        }
        later.floor *= factor;
        later
    }

    pub fn cut(&mut self, len: usize) {
        // No score is negative, so their bits are in the same order.
        self.floor += self.scores.cut(len, f64::to_bits).map_or(0.0, f64::from_bits);
        self.survivors = self.scores.len();
        self.scores.shrink();
    }

    /// Whether a key that was cut could have had more than this score.
    pub fn may_hide_above(&self, score: f64) -> bool {
        let newcomers = self.scores.iter().skip(self.survivors).map(|(_, score)| score);
        self.floor > 0.0 && newcomers.fold(0.0, f64::max) + self.floor > score
    }

    /// Gives one key's score to another.
    pub fn hand_over(&mut self, from: &[u8], to: &[u8]) {
        *self.scores.entry(to) += std::mem::take(self.scores.entry(from));
    }

    pub fn scale(&mut self, key: &[u8], factor: f64) {
        *self.scores.entry(key) *= factor;
    }

    /// By falling score, ties by key.
    pub fn top(&self, k: usize, is_hidden: impl Fn(&[u8]) -> bool) -> Vec<(&[u8], f64)> {
        let mut top: Vec<(&[u8], f64)> = self.scores.iter().filter(|&(key, _)| !is_hidden(key)).collect();
        if k < top.len() {
            top.select_nth_unstable_by_key(k, |&(key, score)| (Reverse(score.to_bits()), key));
            top.truncate(k);
        }
        top.sort_unstable_by_key(|&(key, score)| (Reverse(score.to_bits()), key));
        top
    }

    pub fn memory_bytes(&self) -> usize {
        self.scores.memory_bytes()
    }
}
