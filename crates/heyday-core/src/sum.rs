//! Adding many summaries at a cost of just their entries.
//!
//! A key's upper bound is kept as its *excess* over the sum's floor, so a part that lacks the key raises its
//! bound by raising the floor.

use std::cmp::Reverse;

use heyday_sketch::{Counter, Entry, Summary};

use crate::key_map::KeyMap;
use crate::{EXACT_KEYS, Error, Item, List};

#[derive(Clone, Copy, Default)]
struct Amount {
    lower: u64,
    excess: u64,
}

pub struct Sum {
    amounts: KeyMap<Amount>,
    total: u64,
    floor: u64,
    max_bytes: usize,
}

impl Sum {
    /// Past `max_bytes` it drops its smallest keys, within bounds.
    pub fn new(max_bytes: usize) -> Self {
        Self { amounts: KeyMap::default(), total: 0, floor: 0, max_bytes }
    }

    /// Starts again, for parts with about `entries` in all.
    pub(crate) fn clear(&mut self, entries: usize) {
        self.amounts.clear();
        self.amounts.reserve(entries.min(self.max_bytes / 192));
        self.total = 0;
        self.floor = 0;
    }

    pub fn len(&self) -> usize {
        self.amounts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn floor(&self) -> u64 {
        self.floor
    }

    pub fn add_summary(&mut self, part: &Summary) -> Result<(), Error> {
        self.add(part.total(), part.floor(), part.len(), part.iter())
    }

    pub fn add_counter(&mut self, part: &Counter) -> Result<(), Error> {
        self.add(part.total(), part.floor(), part.len(), part.iter())
    }

    fn add<'a>(
        &mut self,
        total: u64,
        floor: u64,
        len: usize,
        entries: impl Iterator<Item = Entry<'a>>,
    ) -> Result<(), Error> {
        self.total = self.total.checked_add(total).ok_or(heyday_sketch::Error::Overflow)?;
        self.floor += floor;
        self.amounts.reserve(len.min(self.max_bytes / 192));
        for entry in entries {
            let amount = self.amounts.entry(entry.key);
            amount.lower += entry.lower;
            amount.excess += entry.upper.saturating_sub(floor);
            if self.amounts.memory_bytes() > self.limit_bytes() {
                self.cut(self.len() / 2);
                self.amounts.shrink();
            }
        }
        Ok(())
    }

    /// Only a sum that may still have to be exact gets all of its bytes.
    fn limit_bytes(&self) -> usize {
        if self.floor == 0 && self.len() <= EXACT_KEYS { self.max_bytes } else { self.max_bytes / 3 }
    }

    /// Keeps the `len` keys with the highest upper bounds, and raises the floor to cover the rest.
    pub fn cut(&mut self, len: usize) {
        if let Some((excess, _)) = self.amounts.cut(len, |amount| (amount.excess, amount.lower)) {
            // Cuts in the middle of a part may cover the same events twice.
            self.floor = self.floor.saturating_add(excess).min(self.total);
            for amount in self.amounts.values_mut() {
                amount.excess -= excess;
            }
        }
    }

    fn entry<'a>(&self, key: &'a [u8], amount: Amount) -> Entry<'a> {
        Entry { key, lower: amount.lower, upper: amount.excess.saturating_add(self.floor).min(self.total) }
    }

    /// The bounds on any key's count, whether or not it has an entry.
    pub fn get<'a>(&self, key: &'a [u8]) -> Entry<'a> {
        self.entry(key, self.amounts.get(key).unwrap_or_default())
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.amounts.iter().map(|(key, amount)| self.entry(key, amount))
    }

    pub fn summary(&self) -> Summary {
        Summary::from_entries(self.total, self.floor, self.entries()).expect("sound parts have a sound sum")
    }

    /// The summary without some events that are known to be in it.
    pub fn summary_without(&self, taken: &Summary) -> Summary {
        let less = |entry: Entry<'_>| {
            let count = taken.get(entry.key);
            (entry.lower.saturating_sub(count.upper), entry.upper.saturating_sub(count.lower))
        };
        // In a scope that missed events more may be taken than it has, and the result must still be a summary.
        let listed = self.entries().map(|entry| less(entry).0).sum();
        let total = self.total.saturating_sub(taken.total()).max(listed);
        let entries = self.entries().filter_map(|entry| {
            let (lower, upper) = less(entry);
            (upper.min(total) > 0).then_some(Entry { lower, upper: upper.min(total), ..entry })
        });
        Summary::from_entries(total, self.floor.min(total), entries).expect("it was made sound")
    }

    /// The list of this sum and some of a memtable's cells, without its scope and end. Only the `depth` leading keys
    /// of a larger cell are put forward, which spares adding up its long tail. It says nothing of hidden keys.
    pub fn list<'a>(
        mut self,
        cells: impl Iterator<Item = &'a Counter>,
        depth: usize,
        k: usize,
        is_hidden: impl Fn(&[u8]) -> bool,
    ) -> Result<List, Error> {
        let (large, small): (Vec<&Counter>, Vec<&Counter>) = cells.partition(|cell| cell.len() > depth);
        for cell in small {
            self.add_counter(cell)?;
        }
        let mut total = self.total;
        let mut others_at_most = self.floor;
        let mut entries: Vec<Entry<'_>> = Vec::new();
        for cell in &large {
            total = total.checked_add(cell.total()).ok_or(heyday_sketch::Error::Overflow)?;
            entries.clear();
            entries.extend(cell.iter());
            let (best, next, _) = entries.select_nth_unstable_by_key(depth, |entry| Reverse(entry.upper));
            others_at_most += next.upper.max(cell.floor());
            for leader in best {
                self.amounts.entry(leader.key);
            }
        }

        let mut entries: Vec<Entry<'_>> = self.entries().filter(|entry| !is_hidden(entry.key)).collect();
        for cell in large {
            for entry in &mut entries {
                let bounds = cell.get(entry.key);
                (entry.lower, entry.upper) = (entry.lower + bounds.lower, entry.upper + bounds.upper);
            }
        }
        let lossy = others_at_most > 0;
        if k < entries.len() {
            entries.select_nth_unstable_by_key(k, |entry| (Reverse(entry.lower), entry.key));
            others_at_most = entries.drain(k..).map(|entry| entry.upper).fold(others_at_most, u64::max);
        }
        entries.sort_unstable_by_key(|entry| (Reverse(entry.lower), entry.key));
        let items = entries.iter().map(|entry| Item::by_count(entry.key, entry.lower, entry.upper)).collect();
        Ok(List { total, others_at_most, lossy, items, ..List::default() })
    }
}
