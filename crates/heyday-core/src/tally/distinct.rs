//! Finding out whether there are more than so many distinct hashes. It can undercount, but never overcounts.

use hashbrown::HashTable;

pub(super) struct Distinct {
    /// Given up once the limit is passed.
    seen: Option<HashTable<u32>>,
    limit: usize,
}

impl Distinct {
    pub fn new(limit: usize) -> Self {
        Self { seen: Some(HashTable::new()), limit }
    }

    pub fn is_past_limit(&self) -> bool {
        self.seen.is_none()
    }

    /// Stops tracking keys if `len`, a lower bound on their number, is over the limit.
    pub fn note_at_least(&mut self, len: usize) {
        self.seen.take_if(|_| len > self.limit);
    }

    pub fn extend(&mut self, hashes: impl IntoIterator<Item = u64>) {
        let Some(seen) = &mut self.seen else { return };
        let spread = |&short: &u32| crate::hash::of_number(short.into());
        for short in hashes.into_iter().map(|hash| hash as u32) {
            seen.entry(spread(&short), |&other| other == short, spread).or_insert(short);
            if seen.len() > self.limit {
                self.seen = None;
                return;
            }
        }
    }
}
