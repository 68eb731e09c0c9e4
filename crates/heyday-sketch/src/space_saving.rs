use crate::error::add_to_total;
use crate::keyed_heap::KeyedHeap;
use crate::{Bounds, Entry, Error, Summary};

/// A fixed number of counters, where a new key takes over the smallest.
///
/// From Metwally, Agrawal and El Abbadi, *Efficient Computation of Frequent and Top-k Elements in Data
/// Streams* (2005), on a heap so that updates can have weights.
///
/// # Error
///
/// No key's `upper - lower` exceeds `total / capacity`, and every key counted more than that is held. It is
/// exact while there are at most `capacity` distinct keys.
///
/// ```
/// use heyday_sketch::{Bounds, SpaceSaving};
///
/// let mut sketch = SpaceSaving::new(2)?;
/// sketch.add(b"a", 10)?;
/// sketch.add(b"b", 1)?;
/// sketch.add(b"c", 3)?; // takes over the counter of "b"
/// assert_eq!(sketch.get(b"c"), Bounds { lower: 3, upper: 4 });
/// assert_eq!(sketch.summary().top(1).proven(), 1);
/// # Ok::<(), heyday_sketch::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SpaceSaving {
    counters: KeyedHeap,
    floor: u64,
    total: u64,
}

impl SpaceSaving {
    /// A sketch that holds up to `capacity` keys.
    ///
    /// # Errors
    ///
    /// [`Error::Argument`] if `capacity` is 0.
    pub fn new(capacity: usize) -> Result<Self, Error> {
        if capacity == 0 {
            return Err(Error::Argument("the capacity must be at least 1"));
        }
        Ok(Self { counters: KeyedHeap::new(capacity), floor: 0, total: 0 })
    }

    /// Adds `weight` to a key.
    ///
    /// # Errors
    ///
    /// [`Error::Overflow`], which changes nothing.
    pub fn add(&mut self, key: &[u8], weight: u64) -> Result<(), Error> {
        self.total = add_to_total(self.total, weight)?;
        if let Some(node) = self.counters.find(key) {
            self.counters.raise(node, weight);
        } else if weight > 0 {
            self.floor = self.counters.next_out().unwrap_or(0);
            self.counters.insert(Entry { key, lower: weight, upper: self.floor + weight });
        }
        Ok(())
    }

    /// The bounds on any key's count, held or not.
    pub fn get(&self, key: &[u8]) -> Bounds {
        let held = self.counters.find(key).map(|node| self.counters.entry(node).bounds());
        held.unwrap_or(Bounds { lower: 0, upper: self.floor })
    }

    /// What has been counted so far, in the form that can be added, ranked and stored.
    pub fn summary(&self) -> Summary {
        self.counters.summary(self.total, self.floor)
    }

    /// The heap memory in use.
    pub fn memory_bytes(&self) -> usize {
        self.counters.memory_bytes()
    }
}
