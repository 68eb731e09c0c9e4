use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::error::add_to_total;
use crate::keyed_heap::KeyedHeap;
use crate::{Bounds, Entry, Error, Summary, key};

const MAX_CELLS: f64 = (1u64 << 27) as f64;

/// A grid of counters that bounds every key from above, with a heap of candidates for the top.
///
/// From Cormode and Muthukrishnan, *An Improved Data Stream Summary: The Count-Min Sketch and its
/// Applications* (2005). The grid is ⌈e / ε⌉ cells wide and ⌈ln(1 / δ)⌉ deep.
///
/// # Error
///
/// An upper bound is never below the true count, and with probability 1 − δ it is at most ε × total above.
/// That probability is no use as a proof, so a lower bound is only what a key has gained while a candidate.
///
/// ```
/// use heyday_sketch::CountMin;
///
/// let mut here = CountMin::new(0.001, 0.01, 100)?;
/// assert_eq!((here.width(), here.depth()), (2_719, 5));
/// let mut there = here.clone();
/// here.add(b"a", 4)?;
/// there.add(b"a", 3)?;
/// here.merge(&there)?;
/// assert_eq!(here.get(b"a").upper, 7);
/// # Ok::<(), heyday_sketch::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct CountMin {
    cells: Vec<u64>,
    width: usize,
    candidates: KeyedHeap,
    /// The highest bound of any key that the heap has refused or lost.
    floor: u64,
    total: u64,
}

impl CountMin {
    /// A sketch for the error `epsilon` and failure probability `delta` that tracks `candidates` keys.
    ///
    /// # Errors
    ///
    /// [`Error::Argument`] unless `epsilon` and `delta` are between 0 and 1, the grid fits in 1 GiB, and
    /// `candidates` is at least 1.
    pub fn new(epsilon: f64, delta: f64, candidates: usize) -> Result<Self, Error> {
        if !(epsilon > 0.0 && epsilon < 1.0 && delta > 0.0 && delta < 1.0) {
            return Err(Error::Argument("epsilon and delta must be between 0 and 1"));
        }
        if candidates == 0 {
            return Err(Error::Argument("there must be at least 1 candidate"));
        }
        let (width, depth) = ((std::f64::consts::E / epsilon).ceil(), (-delta.ln()).ceil());
        if width * depth > MAX_CELLS {
            return Err(Error::Argument("the grid would take more than 1 GiB: raise epsilon"));
        }
        let cells = vec![0; (width * depth) as usize];
        Ok(Self { cells, width: width as usize, candidates: KeyedHeap::new(candidates), floor: 0, total: 0 })
    }

    /// The number of cells in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of rows.
    pub fn depth(&self) -> usize {
        self.cells.len() / self.width
    }

    /// Adds `weight` to a key.
    ///
    /// # Errors
    ///
    /// [`Error::Overflow`], which changes nothing.
    pub fn add(&mut self, key: &[u8], weight: u64) -> Result<(), Error> {
        self.total = add_to_total(self.total, weight)?;
        let mut upper = u64::MAX;
        for place in self.places(key) {
            self.cells[place] += weight;
            upper = upper.min(self.cells[place]);
        }
        if let Some(node) = self.candidates.find(key) {
            self.candidates.raise(node, weight);
        } else if weight > 0 {
            self.offer(Entry { key, lower: weight, upper });
        }
        Ok(())
    }

    /// Adds another sketch cell by cell, and picks candidates from both.
    ///
    /// # Errors
    ///
    /// [`Error::Argument`] if the grids differ in size, or [`Error::Overflow`]. Neither changes anything.
    pub fn merge(&mut self, other: &Self) -> Result<(), Error> {
        if (self.width, self.depth()) != (other.width, other.depth()) {
            return Err(Error::Argument("the sketches differ in width or depth"));
        }
        let sum = self.summary().add(&other.summary())?;
        self.cells.iter_mut().zip(&other.cells).for_each(|(ours, theirs)| *ours += theirs);
        (self.total, self.floor) = (sum.total(), sum.floor());
        self.candidates = KeyedHeap::new(self.candidates.capacity());
        for entry in sum.iter() {
            self.offer(Entry { upper: entry.upper.min(self.estimate(entry.key)), ..entry });
        }
        Ok(())
    }

    /// The bounds on any key's count, candidate or not.
    pub fn get(&self, key: &[u8]) -> Bounds {
        let held = self.candidates.find(key).map(|node| self.candidates.entry(node).bounds());
        held.unwrap_or_else(|| Bounds { lower: 0, upper: self.estimate(key).min(self.floor) })
    }

    /// The candidates, in the form that can be added, ranked and stored.
    pub fn summary(&self) -> Summary {
        self.candidates.summary(self.total, self.floor)
    }

    /// The heap memory in use.
    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.cells[..]) + self.candidates.memory_bytes()
    }

    fn places<'k>(&self, key: &'k [u8]) -> impl Iterator<Item = usize> + use<'k> {
        let width = self.width;
        (0..self.depth())
            .map(move |row| row * width + key::reduce(xxh3_64_with_seed(key, row as u64) as u32, width))
    }

    fn estimate(&self, key: &[u8]) -> u64 {
        self.places(key).map(|place| self.cells[place]).fold(u64::MAX, u64::min)
    }

    fn offer(&mut self, entry: Entry<'_>) {
        let lowest = self.candidates.next_out();
        self.floor = self.floor.max(lowest.unwrap_or(0).min(entry.upper));
        if lowest.is_none_or(|lowest| entry.upper > lowest) {
            self.candidates.insert(entry);
        }
    }
}
