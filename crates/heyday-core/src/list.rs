//! The answer to a query: the leading items of one scope and window. Each item has bounds on its true count, and
//! the list has one bound for every key that it leaves out, so it can tell which of its items are proven.

use serde::{Deserialize, Serialize};

use crate::{Error, ScopeValue, Score, temporary};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    #[serde(with = "serde_bytes")]
    pub key: Box<[u8]>,
    /// Also the best estimate: across buckets it ranks better than the midpoint.
    pub lower: u64,
    pub upper: u64,
    /// Zero unless the list is by decayed count.
    pub score: Score,
    /// What the list is ordered by: `lower`, or the score's rank.
    pub(crate) rank: u64,
}

impl Item {
    pub fn by_count(key: &[u8], lower: u64, upper: u64) -> Self {
        Self { key: key.into(), lower, upper, score: Score::ZERO, rank: lower }
    }
}

/// The leading items of one scope and window, best first, ties by key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct List {
    #[serde(with = "serde_bytes")]
    pub scope: ScopeValue,
    /// See [`Windows::times`](crate::Windows::times).
    pub end: i64,
    pub total: u64,
    /// No key missing from `items` has a true count above this.
    pub others_at_most: u64,
    /// Whether any key was dropped on the way, so that decayed scores may be too low.
    pub lossy: bool,
    pub items: Vec<Item>,
}

impl List {
    /// Whether the item surely belongs in the list.
    pub fn proves(&self, item: &Item) -> bool {
        item.lower >= self.others_at_most
    }

    pub fn proven(&self) -> usize {
        self.items.iter().filter(|item| self.proves(item)).count()
    }

    pub fn is_exact(&self, k: usize) -> bool {
        self.is_proven(k) && self.items.iter().all(|item| item.lower == item.upper)
    }

    /// Whether these are surely the top `k`.
    pub fn is_proven(&self, k: usize) -> bool {
        self.proven() == self.items.len() && (self.items.len() == k || self.others_at_most == 0)
    }

    pub fn truncate(&mut self, k: usize) {
        let dropped = self.items.drain(k.min(self.items.len())..);
        self.others_at_most = dropped.map(|item| item.upper).fold(self.others_at_most, u64::max);
    }

    /// Takes in the list of another part of the same keys; see [`Partial::split`](crate::Partial::split).
    pub fn join(&mut self, other: Self, k: usize) {
        self.total = self.total.max(other.total);
        self.others_at_most = self.others_at_most.max(other.others_at_most);
        self.lossy |= other.lossy;
        self.items.extend(other.items);
        self.items.sort_by(|a, b| b.rank.cmp(&a.rank).then_with(|| a.key.cmp(&b.key)));
        self.truncate(k);
    }

    /// The keys whose exact counts settle the top `k` and the runner-up, if this longer list holds them all.
    pub fn contenders(&self, k: usize) -> Option<impl Iterator<Item = &[u8]>> {
        let bar = self.items.get(k).map_or(0, |runner_up| runner_up.lower);
        let contenders = self.items.iter().filter(move |item| item.upper >= bar);
        (self.others_at_most <= bar).then(|| contenders.map(|item| &*item.key))
    }

    pub fn memory_bytes(&self) -> usize {
        self.items.iter().map(|item| size_of::<Item>() + item.key.len() + 24).sum()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        temporary::append(self, Vec::with_capacity(self.memory_bytes()))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Ok(temporary::take(bytes)?.0)
    }
}
