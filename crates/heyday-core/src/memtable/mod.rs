//! One stream's counts since it was last closed.

mod admitted;
mod route;

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashTable;
use heyday_sketch::Counter;

pub use self::admitted::Admitted;
use self::route::Routes;
use crate::batch::CELL_OVERHEAD_BYTES;
use crate::budget::{Shares, claim_of};
use crate::{Bucket, EXACT_KEYS, Error, Horizon, Resolution, Window, hash};

const LEAST_CELL_BYTES: usize = 4_096;
/// A larger counter is slower, and holds keys that closing it would drop.
const MAX_LIMITED_CELL_BYTES: usize = 2 << 20;

struct Cell {
    scope: Box<str>,
    /// Shared with readers. The first write after a reader took it makes a copy.
    counter: Arc<Counter>,
    traffic: u64,
    limit_bytes: Option<usize>,
}

impl Cell {
    fn hash(&self) -> u64 {
        hash::of_key(self.scope.as_bytes())
    }

    /// A limited cell is charged for what it may grow to.
    fn charged_bytes(&self) -> usize {
        CELL_OVERHEAD_BYTES + self.scope.len() + self.limit_bytes.unwrap_or(self.counter.memory_bytes())
    }
}

/// One bucket's cells.
#[derive(Default)]
struct Layer {
    cells: HashTable<Cell>,
    bytes: usize,
    /// Every key that a cell ever took in.
    keys: usize,
}

impl Layer {
    fn cell(&self, scope: &str) -> Option<&Cell> {
        self.cells.find(hash::of_key(scope.as_bytes()), |cell| &*cell.scope == scope)
    }

    fn add<'k>(
        &mut self,
        scope: &str,
        updates: impl ExactSizeIterator<Item = (&'k [u8], u64)>,
    ) -> Result<(), Error> {
        let entry =
            self.cells.entry(hash::of_key(scope.as_bytes()), |cell| &*cell.scope == scope, Cell::hash);
        let entry = entry.or_insert_with(|| {
            let counter = Arc::new(Counter::with_random_seed(usize::MAX));
            let cell = Cell { scope: scope.into(), counter, traffic: 0, limit_bytes: None };
            self.bytes += cell.charged_bytes();
            cell
        });
        let cell = entry.into_mut();
        let (bytes, keys) = (cell.charged_bytes(), cell.counter.len());
        cell.traffic += updates.len() as u64;
        Arc::make_mut(&mut cell.counter).add_all(updates)?;
        self.bytes = self.bytes - bytes + cell.charged_bytes();
        self.keys += cell.counter.len().saturating_sub(keys);
        Ok(())
    }

    /// Limits the cells to `bytes` in all, by the square root of their traffic.
    fn share(&mut self, bytes: usize) {
        let claim = |cell: &Cell| claim_of(&cell.scope, cell.traffic as f64);
        // Room to double, or cells that are just under their share would bring this back again and again.
        let need = |cell: &Cell| match cell.limit_bytes {
            None => (2 * cell.counter.memory_bytes()).min(MAX_LIMITED_CELL_BYTES),
            Some(_) => MAX_LIMITED_CELL_BYTES,
        };
        let mut cells: Vec<&mut Cell> = self.cells.iter_mut().collect();
        cells.sort_by(|a, b| (need(a) as f64 / claim(a)).total_cmp(&(need(b) as f64 / claim(b))));
        let mut shares = Shares::new(bytes, LEAST_CELL_BYTES, cells.iter().map(|cell| claim(cell)));
        for cell in cells {
            let share = shares.take(claim(cell), need(cell));
            if share < need(cell) || share == MAX_LIMITED_CELL_BYTES {
                Arc::make_mut(&mut cell.counter).set_max_bytes(share);
                cell.limit_bytes = Some(share);
            }
        }
        self.bytes = self.cells.iter().map(Cell::charged_bytes).sum();
    }
}

#[derive(Default)]
pub struct Memtable {
    layers: BTreeMap<Bucket, Layer>,
    bytes: usize,
}

impl Memtable {
    /// Many batches at once are quicker, because each cell then gets a longer run of updates.
    ///
    /// A bucket with more than 100,000 keys over all its scopes is held to about `bucket_bytes`. To bound the
    /// whole, the caller closes it.
    pub fn add<'a>(
        &mut self,
        batches: impl IntoIterator<Item = &'a Admitted>,
        bucket_bytes: usize,
    ) -> Result<(), Error> {
        let mut routes = Routes::default();
        batches.into_iter().for_each(|batch| routes.add(batch));
        let mut order = Vec::from_iter(&routes.routes);
        order.sort_by_key(|route| route.bucket);
        for of_bucket in order.chunk_by(|a, b| a.bucket == b.bucket) {
            let layer = self.layers.entry(of_bucket[0].bucket).or_default();
            self.bytes -= layer.bytes;
            for route in of_bucket {
                layer.add(routes.scope_of(route), route.rows.iter().map(|&row| routes.rows[row as usize]))?;
            }
            let fixed_bytes = layer.cells.len() * (CELL_OVERHEAD_BYTES + LEAST_CELL_BYTES / 4);
            if layer.keys > EXACT_KEYS && layer.bytes > bucket_bytes + fixed_bytes {
                layer.share(bucket_bytes / 8 * 7);
            }
            self.bytes += layer.bytes;
        }
        Ok(())
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes
    }

    /// The layers that lie within a window, whatever their resolution.
    fn layers_in(&self, window: Window) -> impl Iterator<Item = (&Bucket, &Layer)> {
        let resolutions =
            Resolution::ALL.into_iter().filter(move |&resolution| resolution <= window.resolution);
        resolutions.flat_map(move |resolution| self.layers.range(window.buckets(resolution)))
    }

    /// The buckets within a window that have counts in any scope.
    pub fn buckets(&self, window: Window) -> impl Iterator<Item = Bucket> {
        self.layers_in(window).map(|(&bucket, _)| bucket)
    }

    /// A scope's counts within a window, as they stand now.
    pub fn counters(&self, scope: &str, window: Window) -> impl Iterator<Item = (Bucket, Arc<Counter>)> {
        let layers = self.layers_in(window);
        layers.filter_map(move |(&bucket, layer)| Some((bucket, layer.cell(scope)?.counter.clone())))
    }

    /// Every bucket, of any resolution, that has counts here and that the horizon keeps, with each scope's parts.
    pub fn roll_up(&self, horizon: Horizon) -> impl Iterator<Item = (Bucket, BTreeMap<&str, Vec<&Counter>>)> {
        let mut buckets: Vec<Bucket> = (self.layers.keys())
            .flat_map(|bucket| {
                Resolution::ALL[bucket.resolution as usize..]
                    .iter()
                    .map(|g| g.bucket_of(bucket.times().start))
            })
            .filter(|&bucket| horizon.keeps(bucket))
            .collect();
        buckets.sort_unstable();
        buckets.dedup();
        buckets.into_iter().map(|bucket| {
            let mut scopes: BTreeMap<&str, Vec<&Counter>> = BTreeMap::new();
            for cell in self.layers_in(Window::ending_with(bucket, 1)).flat_map(|(_, layer)| &layer.cells) {
                scopes.entry(&cell.scope).or_default().push(&cell.counter);
            }
            (bucket, scopes)
        })
    }
}
