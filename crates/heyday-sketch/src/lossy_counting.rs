use hashbrown::HashTable;

use crate::error::add_to_total;
use crate::{Bounds, Entry, Error, Summary, key};

/// A table that now and then forgets every key counted at most ε × total.
///
/// From Manku and Motwani, *Approximate Frequency Counts over Data Streams* (2002). The paper prunes after
/// each 1 / ε events. This also waits for the table to grow by half, so that heavy weights do not make every
/// update prune.
///
/// # Error
///
/// No key's `upper - lower` exceeds ε × total, and every key counted more than that is held. The table has
/// O(log(ε × total) / ε) keys at worst, and usually about 1 / ε.
///
/// ```
/// use heyday_sketch::LossyCounting;
///
/// let mut sketch = LossyCounting::new(0.01)?;
/// for n in 0..10_000 {
///     sketch.add(format!("rare-{n}").as_bytes(), 1)?;
///     sketch.add(b"common", 1)?;
/// }
/// let summary = sketch.summary();
/// assert!(summary.len() < 200 && summary.floor() <= 200);
/// assert_eq!(summary.get(b"common").lower, 10_000);
/// # Ok::<(), heyday_sketch::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LossyCounting {
    table: HashTable<(Box<[u8]>, Bounds)>,
    /// The weight of one of the paper's buckets: ⌈1 / ε⌉.
    bucket_weight: u64,
    len_after_prune: usize,
    key_bytes: usize,
    floor: u64,
    total: u64,
}

impl LossyCounting {
    /// A sketch whose error is at most `epsilon` times the total.
    ///
    /// # Errors
    ///
    /// [`Error::Argument`] unless `epsilon` is between 0 and 1.
    pub fn new(epsilon: f64) -> Result<Self, Error> {
        if !(epsilon > 0.0 && epsilon < 1.0) {
            return Err(Error::Argument("epsilon must be between 0 and 1"));
        }
        let bucket_weight = epsilon.recip().ceil() as u64;
        Ok(Self {
            table: HashTable::new(),
            bucket_weight,
            len_after_prune: 0,
            key_bytes: 0,
            floor: 0,
            total: 0,
        })
    }

    /// Adds `weight` to a key.
    ///
    /// # Errors
    ///
    /// [`Error::Overflow`], which changes nothing.
    pub fn add(&mut self, key: &[u8], weight: u64) -> Result<(), Error> {
        self.total = add_to_total(self.total, weight)?;
        let hash = key::hash(key);
        if let Some((_, bounds)) = self.table.find_mut(hash, |(held, _)| key::equal(held, key)) {
            bounds.lower += weight;
            bounds.upper += weight;
        } else if weight > 0 {
            let bounds = Bounds { lower: weight, upper: self.floor + weight };
            self.table.insert_unique(hash, (key.into(), bounds), |(held, _)| key::hash(held));
            self.key_bytes += key.len();
            if self.total / self.bucket_weight > self.floor && self.table.len() * 2 > self.len_after_prune * 3
            {
                self.prune();
            }
        }
        Ok(())
    }

    fn prune(&mut self) {
        self.floor = self.total / self.bucket_weight;
        self.table.retain(|(_, bounds)| bounds.upper > self.floor);
        self.len_after_prune = self.table.len();
        self.key_bytes = self.table.iter().map(|(key, _)| key.len()).sum();
        // A pass costs the table's capacity, so one that was once large must not stay so.
        self.table.shrink_to(self.len_after_prune * 8, |(held, _)| key::hash(held));
    }

    /// The bounds on any key's count, held or not.
    pub fn get(&self, key: &[u8]) -> Bounds {
        let held = self.table.find(key::hash(key), |(held, _)| key::equal(held, key));
        held.map_or(Bounds { lower: 0, upper: self.floor }, |&(_, bounds)| bounds)
    }

    /// What has been counted so far, in the form that can be added, ranked and stored.
    pub fn summary(&self) -> Summary {
        let held: Vec<_> = self.table.iter().collect();
        Summary::collect(self.total, self.floor, held.len(), 0..held.len(), |i| {
            let (key, Bounds { lower, upper }) = held[i];
            Entry { key, lower: *lower, upper: *upper }
        })
    }

    /// The heap memory in use.
    pub fn memory_bytes(&self) -> usize {
        self.table.allocation_size() + self.key_bytes + self.table.len() * key::BOX_OVERHEAD_BYTES
    }
}
