//! Exponential decay: an event's weight halves with each half-life that passes. [`Score::at`] is the formula.
//!
//! A run over files knows the half-life from the start, so it dates each event by its own time. A server learns the
//! half-life only when it is read, so [`Scores`] dates a bucket's events by the bucket's middle.

mod scores;

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

pub use self::scores::Scores;

/// A decayed count as it stood at some time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score {
    pub(crate) value: f64,
    pub(crate) time: i64,
}

impl Score {
    pub(crate) const ZERO: Self = Self { value: 0.0, time: i64::MIN };

    fn half_lives_after(self, time: i64, half_life: NonZeroU64) -> f64 {
        self.time.saturating_sub(time) as f64 / half_life.get() as f64
    }

    /// The decayed count at `time`.
    pub fn at(self, time: i64, half_life: NonZeroU64) -> f64 {
        self.value * self.half_lives_after(time, half_life).min(512.0).exp2()
    }

    pub(crate) fn plus(self, other: Self, half_life: NonZeroU64) -> Self {
        let time = self.time.max(other.time);
        Self { value: self.at(time, half_life) + other.at(time, half_life), time }
    }

    /// A number that orders scores, even those too old for an `f64`. The nearer `now` is, the finer it is.
    pub(crate) fn rank(self, now: i64, half_life: NonZeroU64) -> u64 {
        let logarithm = self.value.log2() + self.half_lives_after(now, half_life);
        if logarithm.is_sign_negative() { !logarithm.to_bits() } else { logarithm.to_bits() | 1 << 63 }
    }
}

/// A sum of scores that parts can be taken out of again.
#[derive(Clone, Copy)]
pub(crate) struct RunningScore {
    net: Score,
    /// Everything added since the sum was last made afresh. Rounding errors are in proportion to it.
    gross: Score,
}

impl RunningScore {
    pub const ZERO: Self = Self { net: Score::ZERO, gross: Score::ZERO };

    pub fn get(&self) -> Score {
        self.net
    }

    pub fn add(&mut self, part: Score, half_life: NonZeroU64) {
        self.net = self.net.plus(part, half_life);
        self.gross = self.gross.plus(part, half_life);
    }

    /// If subtracting leaves too few good digits, it adds up the `rest` of the parts instead.
    pub fn remove(&mut self, part: Score, rest: impl ExactSizeIterator<Item = Score>, half_life: NonZeroU64) {
        self.net.value -= part.at(self.net.time, half_life);
        if rest.len() == 0 || self.net.value < self.gross.value * 1e-4 {
            *self = Self::ZERO;
            for part in rest {
                self.add(part, half_life);
            }
        }
    }
}
