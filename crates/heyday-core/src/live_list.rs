//! The list of a stored sum and some of a memtable's cells, without adding up their long tails.
//!
//! This is the threshold algorithm. The stored leaders show a count that the runner-up reaches. That count is shared
//! out among the parts, and a key that stays under its share in every part cannot matter. Only the others, the
//! *candidates*, are looked up.

use std::cmp::Reverse;

use hashbrown::HashTable;
use heyday_sketch::{Bounds, Counter, Entry, Summary};

use crate::{Error, List, hash};

/// One key's bounds in a stored sum and some cells together.
pub fn live_bounds<'a>(stored: &Summary, cells: impl Iterator<Item = &'a Counter>, key: &[u8]) -> Bounds {
    let mut sum = stored.get(key);
    for cell in cells {
        let bounds = cell.get(key);
        sum.lower += bounds.lower;
        sum.upper += bounds.upper;
    }
    sum
}

pub struct LiveParts<'a> {
    stored: &'a Summary,
    cells: &'a [&'a Counter],
    total: u64,
    floor: u64,
}

#[derive(Default)]
struct Candidates<'a> {
    keys: HashTable<&'a [u8]>,
    others_at_most: u64,
    /// Whether a cell had more of them than it may put forward.
    is_cut: bool,
}

impl<'a> Candidates<'a> {
    fn add(&mut self, entries: &[Entry<'a>]) {
        self.keys.reserve(entries.len(), |key| hash::of_key(key));
        for &Entry { key, .. } in entries {
            self.keys.entry(hash::of_key(key), |&it| it == key, |key| hash::of_key(key)).or_insert(key);
        }
    }
}

impl<'a> LiveParts<'a> {
    pub fn new(stored: &'a Summary, cells: &'a [&'a Counter]) -> Result<Self, Error> {
        let total = cells.iter().try_fold(stored.total(), |total, cell| total.checked_add(cell.total()));
        let total = total.ok_or(heyday_sketch::Error::Overflow)?;
        let floor = stored.floor() + cells.iter().map(|cell| cell.floor()).sum::<u64>();
        Ok(Self { stored, cells, total, floor })
    }

    /// Without its scope and end. A cell puts forward at most `depth` keys. It says nothing of hidden keys.
    pub fn list(&self, depth: usize, k: usize, is_hidden: impl Fn(&[u8]) -> bool) -> List {
        let runner_up = self.runner_up_at_least(k, &is_hidden);
        let slack = runner_up.checked_sub(self.floor).and_then(|above| above.checked_sub(1));
        let mut candidates = self.candidates(depth, slack);
        if slack.is_some() && candidates.others_at_most >= runner_up {
            candidates = self.candidates(depth, None);
        }
        let visible = candidates.keys.into_iter().filter(|key| !is_hidden(key));
        let entries = visible.map(|key| self.get(key)).collect();
        let lossy = self.floor > 0 || candidates.is_cut;
        List { total: self.total, lossy, ..List::of_entries(entries, candidates.others_at_most, k) }
    }

    fn get(&self, key: &'a [u8]) -> Entry<'a> {
        let Bounds { lower, upper } = live_bounds(self.stored, self.cells.iter().copied(), key);
        Entry { key, lower, upper }
    }

    /// A lower bound that more than `k` visible keys reach, or 0.
    fn runner_up_at_least(&self, k: usize, is_hidden: impl Fn(&[u8]) -> bool) -> u64 {
        let mut entries = Vec::with_capacity(self.stored.len());
        entries.extend(self.stored.iter().filter(|entry| !is_hidden(entry.key)));
        if entries.len() <= k {
            return 0;
        }
        entries.select_nth_unstable_by_key(k, |entry| Reverse(entry.lower));
        entries[..=k].iter().map(|entry| self.get(entry.key).lower).min().unwrap_or(0)
    }

    /// The keys that pass some part's floor by more than its share of `slack`. Without that, all keys.
    fn candidates(&self, depth: usize, slack: Option<u64>) -> Candidates<'a> {
        let least_of = |floor: u64, total: u64| {
            let share = |slack: u64| (u128::from(slack) * u128::from(total) / u128::from(self.total)) as u64;
            slack.map_or(0, |slack| floor + share(slack) + 1)
        };
        let least = least_of(self.stored.floor(), self.stored.total());
        let mut entries = Vec::with_capacity(self.stored.len());
        entries.extend(self.stored.iter().filter(|entry| entry.upper >= least));
        let others_at_most = least.saturating_sub(1).max(self.stored.floor());
        let mut found = Candidates { others_at_most, ..Candidates::default() };
        found.add(&entries);
        for cell in self.cells {
            let least = least_of(cell.floor(), cell.total());
            entries.clear();
            entries.extend(cell.iter().filter(|entry| entry.upper >= least));
            let mut left_out = least.saturating_sub(1);
            if entries.len() > depth {
                left_out = entries.select_nth_unstable_by_key(depth, |entry| Reverse(entry.upper)).1.upper;
                entries.truncate(depth);
                found.is_cut = true;
            }
            found.others_at_most += left_out.max(cell.floor());
            found.add(&entries);
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_is_the_list_of_the_whole_sum_or_within_bounds() {
        let mut state = 1_u64;
        let mut below = |n: u64| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) % n
        };
        let is_hidden = |key: &[u8]| key.ends_with(b"3");
        let mut whole_lists = 0;
        for _ in 0..1_000 {
            let max_bytes = [1_000, 4_000, 1 << 20][below(3) as usize];
            let (depth, k) = ([8, 40, 1_000][below(3) as usize], 1 + below(8) as usize);
            let mut truth = BTreeMap::<Vec<u8>, u64>::new();
            let parts = Vec::from_iter((0..1 + below(5)).map(|_| {
                let (mut counter, first) = (Counter::new(max_bytes), below(3) * below(20));
                for _ in 0..below(600) {
                    let key = (first + 200 / (1 + below(200))).to_string().into_bytes();
                    counter.add(&key, 1).unwrap();
                    *truth.entry(key).or_default() += 1;
                }
                counter
            }));
            let stored = parts[0].summary();
            let cells = Vec::from_iter(&parts[1..]);
            let live = LiveParts::new(&stored, &cells).unwrap();
            let mut list = live.list(depth, k, is_hidden);

            if depth == 1_000 {
                let mut keys = Vec::from_iter(parts.iter().flat_map(Counter::iter).map(|entry| entry.key));
                keys.retain(|key| !is_hidden(key));
                keys.sort_unstable();
                keys.dedup();
                let whole = List::of_entries(keys.iter().map(|key| live.get(key)).collect(), live.floor, k);
                assert_eq!(list.items, whole.items);
                assert!(live.floor > 0 || list.others_at_most == whole.others_at_most);
                whole_lists += 1;
            }
            assert_eq!(list.total, truth.values().sum::<u64>());
            for item in list.items.drain(..) {
                assert!((item.lower..=item.upper).contains(&truth.remove(&*item.key).unwrap()));
            }
            assert!(truth.iter().all(|(key, &count)| is_hidden(key) || count <= list.others_at_most));
        }
        assert!(whole_lists > 200);
    }
}
