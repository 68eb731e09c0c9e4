//! Finding a window's top keys without looking at all of them.
//!
//! A few keys are *hot*. Every other key ranks below a bar, and one figure bounds them all. A list needs only
//! the hot keys, until too few of them are left above the bar; a tournament then finds the next ones.

use std::cmp::Reverse;
use std::num::NonZeroU64;

use super::sum::WindowSum;
use super::tournament::Tournament;
use crate::{Item, List};

/// Sorts first if better.
type Standing<'a> = (Reverse<u64>, &'a [u8]);

#[derive(Default)]
pub(super) struct Leaders {
    /// The half-life, and the time that ranks are taken at.
    decay: Option<(NonZeroU64, i64)>,
    hot: Vec<u32>,
    is_hot: Vec<bool>,
    /// The best standing of any cold key. Without it, all keys are hot.
    bar: Option<(u64, Box<[u8]>)>,
    /// The most that a cold key's upper bound is above the floor.
    cold_excess: u64,
    tournament: Tournament,
}

impl Leaders {
    pub fn new(decay: Option<(NonZeroU64, i64)>) -> Self {
        Self { decay, ..Self::default() }
    }

    #[inline]
    fn rank(&self, sum: &WindowSum, slot: u32) -> u64 {
        match self.decay {
            None => sum.amount(slot).lower,
            Some((half_life, now)) => sum.score(slot).rank(now, half_life),
        }
    }

    fn standing<'a>(&self, sum: &'a WindowSum, slot: u32) -> Standing<'a> {
        (Reverse(self.rank(sum, slot)), sum.key(slot))
    }

    #[inline]
    fn clears_bar(&self, sum: &WindowSum, slot: u32) -> bool {
        self.bar.as_ref().is_none_or(|(rank, key)| {
            self.rank(sum, slot).cmp(rank).then_with(|| (**key).cmp(sum.key(slot))).is_gt()
        })
    }

    /// Must hear of every change to a slot.
    #[inline]
    pub fn note(&mut self, sum: &WindowSum, slot: u32) {
        if slot as usize == self.is_hot.len() {
            self.is_hot.push(false);
        }
        self.tournament.mark_stale(slot);
        if self.is_hot[slot as usize] || !sum.is_live(slot) {
            return;
        }
        if self.clears_bar(sum, slot) {
            self.is_hot[slot as usize] = true;
            self.hot.push(slot);
        } else {
            self.cold_excess = self.cold_excess.max(sum.amount(slot).excess());
        }
    }

    /// A list without its scope and end.
    pub fn list(&mut self, sum: &WindowSum, k: usize) -> List {
        self.refresh(sum, k);
        let mut hot = std::mem::take(&mut self.hot);
        hot.sort_by(|&a, &b| self.standing(sum, a).cmp(&self.standing(sum, b)));
        let (listed, rest) = hot.split_at(k.min(hot.len()));

        // The excess may be from a time when the total was larger.
        let mut others_at_most = sum.floor.saturating_add(self.cold_excess).min(sum.total);
        for &slot in rest {
            if sum.floor + sum.amount(slot).excess() > others_at_most {
                others_at_most = others_at_most.max(sum.upper(slot));
            }
        }
        let items = listed.iter().map(|&slot| Item {
            key: sum.key(slot).into(),
            lower: sum.amount(slot).lower,
            upper: sum.upper(slot),
            score: sum.score(slot),
            rank: self.rank(sum, slot),
        });
        let items = items.collect();
        self.hot = hot;
        List { total: sum.total, others_at_most, lossy: sum.floor > 0, items, ..List::default() }
    }

    /// Makes the hot keys few, and more than `k` of them above the bar unless there is no bar.
    fn refresh(&mut self, sum: &WindowSum, k: usize) {
        let mut hot = std::mem::take(&mut self.hot);
        hot.retain(|&slot| {
            self.is_hot[slot as usize] = false;
            let is_live = sum.is_live(slot);
            let stays = is_live && self.clears_bar(sum, slot);
            if is_live && !stays {
                self.cold_excess = self.cold_excess.max(sum.amount(slot).excess());
            }
            stays
        });
        let enough = k.saturating_mul(2).saturating_add(64);
        if hot.len() <= k && self.bar.is_some() {
            let mut tournament = std::mem::take(&mut self.tournament);
            (hot, self.cold_excess) = tournament.best(sum, enough + 1, |slot| self.standing(sum, slot));
            self.tournament = tournament;
            self.bar = None;
        }
        if hot.len() / 2 > enough || (self.bar.is_none() && hot.len() > enough) {
            let (_, &mut best_cold, _) =
                hot.select_nth_unstable_by_key(enough, |&slot| self.standing(sum, slot));
            self.bar = Some((self.rank(sum, best_cold), sum.key(best_cold).into()));
            let excesses = hot.drain(enough..).map(|slot| sum.amount(slot).excess());
            self.cold_excess = excesses.fold(self.cold_excess, u64::max);
        }
        for &slot in &hot {
            self.is_hot[slot as usize] = true;
        }
        self.hot = hot;
    }
}
