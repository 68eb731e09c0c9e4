//! The sum of a window's partials, kept up to date as buckets enter and leave.
//!
//! A key's upper bound is what the partials that list it say, plus the floors of all the others. So each
//! key keeps the sum of the floors that it has *covered*, and a partial's cost is just its own entries.

use std::collections::VecDeque;
use std::num::NonZeroU64;

use hashbrown::HashTable;

use crate::decay::RunningScore;
use crate::table::{grow_gently, spread};
use crate::{Error, KeyFilter, Partial, Score, hash};

/// What a slot takes in the free list and among the leaders.
const BOOKKEEPING_BYTES: usize = 12;
/// The most filters to ask about one key.
const MAX_DROPPED_FILTERS: usize = 1_024;

/// What some partials that list a key add up to.
#[derive(Clone, Copy, Default)]
pub(super) struct Bounds {
    pub lower: u64,
    upper: u64,
    covered: u64,
}

impl Bounds {
    fn combine(&mut self, other: Self, operation: fn(u64, u64) -> u64) {
        self.lower = operation(self.lower, other.lower);
        self.upper = operation(self.upper, other.upper);
        self.covered = operation(self.covered, other.covered);
    }

    /// How far the key's upper bound is above the window's floor.
    pub fn excess(self) -> u64 {
        self.upper.saturating_sub(self.covered)
    }
}

#[derive(Clone, Copy, Default)]
struct Slot {
    amount: Bounds,
    key_start: usize,
    key_len: u32,
    hash: u32,
    /// How many buckets list the key. At 0 the slot is free.
    buckets: u32,
    /// The key's newest contribution, counted from the first contribution ever, with wrapping.
    newest_contribution: u32,
}

/// What one bucket gave one key, to be taken back when the bucket leaves.
struct Contribution {
    slot: u32,
    /// The same key's next contribution, counted like `Slot::newest_contribution`.
    next: u32,
    amount: Bounds,
}

struct BucketTotals {
    number: i64,
    total: u64,
    floor: u64,
    contributions: usize,
}

#[derive(Default)]
pub(super) struct WindowSum {
    pub total: u64,
    pub floor: u64,
    half_life: Option<NonZeroU64>,
    /// Whether buckets leave one at a time. If not, there is no need for contributions.
    slides: bool,
    slots: Vec<Slot>,
    free_slots: Vec<u32>,
    index: HashTable<u32>,
    keys: Vec<u8>,
    dead_key_bytes: usize,
    buckets: VecDeque<BucketTotals>,
    contributions: VecDeque<Contribution>,
    contributions_gone: u32,
    /// With a half-life, one for each slot and one for each contribution.
    slot_scores: Vec<RunningScore>,
    contribution_scores: VecDeque<Score>,
    /// The bucket, floor and dropped keys of partials that know them.
    dropped: VecDeque<(i64, u64, KeyFilter)>,
    dropped_bytes: usize,
}

impl WindowSum {
    pub fn new(slides: bool, half_life: Option<NonZeroU64>) -> Self {
        Self { slides, half_life, ..Self::default() }
    }

    pub fn newest_bucket(&self) -> Option<i64> {
        self.buckets.back().map(|bucket| bucket.number)
    }

    pub fn is_live(&self, slot: u32) -> bool {
        self.slots.get(slot as usize).is_some_and(|slot| slot.buckets > 0)
    }

    #[inline]
    pub fn key(&self, slot: u32) -> &[u8] {
        let Slot { key_start, key_len, .. } = self.slots[slot as usize];
        &self.keys[key_start..][..key_len as usize]
    }

    #[inline]
    pub fn amount(&self, slot: u32) -> Bounds {
        self.slots[slot as usize].amount
    }

    pub fn score(&self, slot: u32) -> Score {
        self.slot_scores.get(slot as usize).map_or(Score::ZERO, RunningScore::get)
    }

    /// The key's upper bound, less the floors of partials that surely never saw it.
    pub fn upper(&self, slot: u32) -> u64 {
        let Bounds { upper, covered, .. } = self.amount(slot);
        if covered == self.floor {
            return upper;
        }
        let hash = KeyFilter::hash(self.key(slot));
        let strangers = self.dropped.iter().filter(|(_, _, dropped)| !dropped.may_hold(hash));
        let ruled_out: u64 = strangers.map(|(_, floor, _)| floor).sum();
        // A partial may be both covered and ruled out, so only the larger sum is safe to take off.
        upper + (self.floor - covered.max(ruled_out))
    }

    pub fn memory_bytes(&self) -> usize {
        self.slots.capacity() * (size_of::<Slot>() + BOOKKEEPING_BYTES)
            // The index's real size depends on its seed, and cuts must not.
            + self.slots.capacity() * 2 * (size_of::<u32>() + 1)
            + self.keys.capacity()
            + self.buckets.capacity() * size_of::<BucketTotals>()
            + self.contributions.capacity() * size_of::<Contribution>()
            + self.slot_scores.capacity() * size_of::<RunningScore>()
            + self.contribution_scores.capacity() * size_of::<Score>()
            + self.dropped_bytes
    }

    /// Adds a partial of the newest bucket or a later one, and tells `changed` of each slot that it touches.
    /// After an error the sum is of no further use.
    pub fn add(
        &mut self,
        partial: Partial,
        max_bytes: usize,
        mut changed: impl FnMut(&Self, u32),
    ) -> Result<(), Error> {
        let (total, floor) = (partial.summary.total(), partial.summary.floor());
        self.total = self.total.checked_add(total).ok_or(heyday_sketch::Error::Overflow)?;
        self.floor += floor;
        let mut bucket = (self.buckets.pop_back_if(|newest| newest.number == partial.bucket || !self.slides))
            .unwrap_or(BucketTotals { number: 0, total: 0, floor: 0, contributions: 0 });
        bucket.number = partial.bucket;
        bucket.total += total;
        bucket.floor += floor;

        for (i, entry) in partial.summary.iter().enumerate() {
            let amount = Bounds { lower: entry.lower, upper: entry.upper, covered: floor };
            let score = partial.scores.get(i).copied().unwrap_or(Score::ZERO);
            let slot = self.slot_for(entry.key);
            self.add_contribution(slot, amount, score, &mut bucket);
            changed(self, slot);
            // Splitting the keys cannot make room for a single one.
            if self.memory_bytes() > max_bytes && self.index.len() > 1 {
                return Err(Error::Full);
            }
        }
        self.buckets.push_back(bucket);

        if let Some(dropped) = partial.dropped
            && self.dropped.len() < MAX_DROPPED_FILTERS
            && self.dropped_bytes + dropped.memory_bytes() <= max_bytes / 4
        {
            self.dropped_bytes += dropped.memory_bytes();
            self.dropped.push_back((partial.bucket, floor, dropped));
        }
        Ok(())
    }

    #[inline]
    fn slot_for(&mut self, key: &[u8]) -> u32 {
        let hash = hash::of_key(key) as u32;
        if let Some(&slot) = self.index.find(spread(hash), |&slot| self.key(slot) == key) {
            return slot;
        }
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            grow_gently(&mut self.slots, 1);
            self.slots.push(Slot::default());
            if self.half_life.is_some() {
                self.slot_scores.push(RunningScore::ZERO);
            }
            self.slots.len() as u32 - 1
        });
        self.slots[slot as usize] =
            Slot { key_start: self.keys.len(), key_len: key.len() as u32, hash, ..Slot::default() };
        grow_gently(&mut self.keys, key.len());
        self.keys.extend_from_slice(key);
        self.index.insert_unique(spread(hash), slot, |&slot| spread(self.slots[slot as usize].hash));
        slot
    }

    #[inline]
    fn add_contribution(&mut self, slot: u32, amount: Bounds, score: Score, bucket: &mut BucketTotals) {
        let held = &mut self.slots[slot as usize];
        held.amount.combine(amount, |a, b| a + b);
        if let Some(half_life) = self.half_life {
            self.slot_scores[slot as usize].add(score, half_life);
        }
        if !self.slides {
            held.buckets = 1;
            return;
        }
        let newest = held.newest_contribution.wrapping_sub(self.contributions_gone) as usize;
        if held.buckets > 0 && newest >= self.contributions.len() - bucket.contributions {
            self.contributions[newest].amount.combine(amount, |a, b| a + b);
            if let Some(half_life) = self.half_life {
                self.contribution_scores[newest] = self.contribution_scores[newest].plus(score, half_life);
            }
            return;
        }
        held.newest_contribution = self.contributions_gone.wrapping_add(self.contributions.len() as u32);
        if held.buckets > 0 {
            self.contributions[newest].next = held.newest_contribution;
        }
        held.buckets += 1;
        if self.contributions.len() == self.contributions.capacity() {
            self.contributions.reserve_exact(self.contributions.len() / 4 + 16);
        }
        self.contributions.push_back(Contribution { slot, next: 0, amount });
        if self.half_life.is_some() {
            self.contribution_scores.push_back(score);
        }
        bucket.contributions += 1;
    }

    /// Takes out the buckets before `oldest`, and tells `changed` of each slot that they had.
    pub fn expire(&mut self, oldest: i64, mut changed: impl FnMut(&Self, u32)) {
        while let Some(bucket) = self.buckets.pop_front_if(|bucket| bucket.number < oldest) {
            self.total -= bucket.total;
            self.floor -= bucket.floor;
            for _ in 0..bucket.contributions {
                let slot = self.take_oldest_contribution();
                changed(self, slot);
                if !self.is_live(slot) {
                    self.free(slot);
                }
            }
        }
        while let Some((_, _, dropped)) = self.dropped.pop_front_if(|(bucket, _, _)| *bucket < oldest) {
            self.dropped_bytes -= dropped.memory_bytes();
        }
        if self.dead_key_bytes > self.keys.len() / 3 + self.slots.len() {
            self.compact_keys();
        }
    }

    fn take_oldest_contribution(&mut self) -> u32 {
        let Contribution { slot, mut next, amount } =
            self.contributions.pop_front().expect("a bucket's contributions are queued");
        self.contributions_gone = self.contributions_gone.wrapping_add(1);
        self.slots[slot as usize].amount.combine(amount, |a, b| a - b);
        self.slots[slot as usize].buckets -= 1;
        if let (Some(half_life), Some(score)) = (self.half_life, self.contribution_scores.pop_front()) {
            let remaining = (0..self.slots[slot as usize].buckets).map(|_| {
                let contribution = next.wrapping_sub(self.contributions_gone) as usize;
                next = self.contributions[contribution].next;
                self.contribution_scores[contribution]
            });
            self.slot_scores[slot as usize].remove(score, remaining, half_life);
        }
        slot
    }

    fn free(&mut self, slot: u32) {
        let held = &mut self.slots[slot as usize];
        self.index.find_entry(spread(held.hash), |&other| other == slot).expect("slots are indexed").remove();
        self.dead_key_bytes += held.key_len as usize;
        (held.key_start, held.key_len) = (0, 0);
        self.free_slots.push(slot);
    }

    fn compact_keys(&mut self) {
        let mut live: Vec<(usize, u32)> =
            self.index.iter().map(|&slot| (self.slots[slot as usize].key_start, slot)).collect();
        live.sort_unstable();
        let mut end = 0;
        for (start, slot) in live {
            let held = &mut self.slots[slot as usize];
            self.keys.copy_within(start..start + held.key_len as usize, end);
            held.key_start = end;
            end += held.key_len as usize;
        }
        self.keys.truncate(end);
        self.dead_key_bytes = 0;
    }
}
