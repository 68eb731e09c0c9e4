//! One thread's open counts, and the memory budget that they share.
//!
//! Every scope and bucket with traffic has a cell, which starts exact and grows freely. When the cells no
//! longer fit, the tally closes those that have gone quiet, then shares the budget among the rest by
//! traffic, and if those shares would be too small to be useful, closes them all. It loses nothing until it
//! has seen more than [`EXACT_KEYS`] keys.

mod cell;
mod classic;
mod distinct;
mod follow;
mod partition;
mod route;

use std::sync::Arc;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::cell::{Cell, Event};
use self::distinct::Distinct;
pub use self::partition::PartitionReader;
use self::route::{RowsByScope, Update};
use crate::budget::{Demand, divide};
use crate::{Batch, CountPlan, EXACT_KEYS, Error, KeyFilter, Partial, WeightKind, WeightStats};

pub const MAX_SCOPES: usize = 100_000;
/// What an entry takes in a ranker, with a short key.
const RANKED_ENTRY_BYTES: usize = 160;
const MAX_CELL_BYTES: usize = 256 << 20;
/// Memory that fills with more cells than this, of fewer rows than this each, is scattered.
const SCATTERED: usize = 256;
/// The least that a live cell can shrink to.
const MIN_LIVE_CELL_BYTES: usize = 1_024;

/// Takes the partial of each cell that is closed.
type Closed<'a, E> = &'a mut dyn FnMut(Partial) -> Result<(), E>;

/// What a tally may do when its memory is full.
#[derive(Clone, Debug)]
pub enum Mode {
    /// Drop small counts, within bounds.
    Bounded,
    /// Hand everything over as it is.
    Exact,
    /// As `Exact`, but keys outside the filter count only towards the total.
    ExactFor(Arc<KeyFilter>),
    /// Drop small counts and hand over nothing. The caller reads with [`Tally::lists_at`].
    Live,
}

pub struct Tally {
    plan: CountPlan,
    mode: Mode,
    cells: HashTable<Box<Cell>>,
    /// What the cells take, and may take. The rest of the budget is for growing or closing one of them.
    open_bytes: usize,
    max_open_bytes: usize,
    max_cell_bytes: usize,
    /// The most entries that a closed cell keeps, once anything may be lost.
    keep: usize,
    has_lost: bool,
    keys: Distinct,
    scopes: Distinct,
    newest: Option<i64>,
    weights: WeightStats,
    /// No window wants anything older.
    oldest_bucket: i64,
    late_rows: u64,
    is_scattered: bool,
    batches: u64,
    batches_at_relief: u64,
    updates: Vec<Update>,
    rows_by_scope: RowsByScope,
}

fn cell_hash(scope: Option<&[u8]>, bucket: i64) -> u64 {
    crate::hash::of_pair(bucket as u64, scope.unwrap_or_default())
}

impl Tally {
    pub fn new(plan: CountPlan, mode: Mode, budget_bytes: usize) -> Self {
        // Enough to prove the list, and no more than lets a whole window be ranked in about this budget.
        let buckets = plan.windows.map_or(1, |windows| windows.buckets() as usize);
        let affordable = budget_bytes / RANKED_ENTRY_BYTES / buckets.max(16);
        let keep = affordable.max(plan.k.saturating_mul(16)).max(256);
        Self {
            plan,
            mode,
            cells: HashTable::new(),
            open_bytes: 0,
            max_open_bytes: budget_bytes / 2,
            max_cell_bytes: (budget_bytes * 3 / 10).min(MAX_CELL_BYTES),
            keep,
            has_lost: false,
            keys: Distinct::new(EXACT_KEYS),
            scopes: Distinct::new(MAX_SCOPES),
            newest: None,
            weights: WeightStats::default(),
            oldest_bucket: i64::MIN,
            late_rows: 0,
            is_scattered: false,
            batches: 0,
            batches_at_relief: 0,
            updates: Vec::new(),
            rows_by_scope: RowsByScope::default(),
        }
    }

    /// The time of the newest event, if there were times.
    pub fn newest(&self) -> Option<i64> {
        self.newest
    }

    /// Those of the batches that had any.
    pub fn weights(&self) -> WeightStats {
        self.weights
    }

    /// Counts a batch. Cells closed to make room go to `closed`, mostly in order of scope and bucket.
    pub fn add<E: From<Error>>(&mut self, batch: &Batch, closed: Closed<'_, E>) -> Result<(), E> {
        self.batches += 1;
        self.note(batch);
        // A log has times whether or not they are wanted.
        if self.plan.windows.is_none() && self.plan.half_life_micros.is_none() {
            if batch.scope_columns.is_empty() && batch.weights.is_empty() && !batch.items.is_empty() {
                let events = batch.items.iter().map(|key| (key, 1, 0));
                return self.add_to_cell(None, 0, WeightKind::Whole, events, closed);
            }
            if self.rows_by_scope.sort(batch) {
                return self.add_by_scope(batch, closed);
            }
        }
        let mut updates = self.route(batch);
        for run in route::runs(batch, &mut updates) {
            let events = run.iter().map(|update| {
                let row = update.row as usize;
                (batch.items.get(update.item as usize), batch.weight(row), batch.time(row, 0))
            });
            self.add_to_cell(run[0].scope(batch), run[0].bucket, run[0].kind(batch), events, closed)?;
        }
        self.updates = updates;
        Ok(())
    }

    /// For a batch whose times do not matter, and whose rows have just been sorted.
    fn add_by_scope<E: From<Error>>(&mut self, batch: &Batch, closed: Closed<'_, E>) -> Result<(), E> {
        let sorted = std::mem::take(&mut self.rows_by_scope);
        for (scope, rows) in sorted.iter() {
            let events =
                rows.iter().map(|&row| (batch.items.get(row as usize), batch.weight(row as usize), 0));
            self.add_to_cell(
                Some(batch.scopes[scope].0.value_bytes()),
                0,
                WeightKind::Whole,
                events,
                closed,
            )?;
        }
        self.rows_by_scope = sorted;
        Ok(())
    }

    fn note(&mut self, batch: &Batch) {
        if !batch.weights.is_empty() {
            self.weights.add(batch);
        }
        let newest = batch.times.iter().copied().max();
        self.newest = self.newest.max(newest.filter(|&time| time != Batch::NO_TIME));
    }

    /// The batch's updates that some window wants, in the buffer taken from `self.updates`.
    fn route(&mut self, batch: &Batch) -> Vec<Update> {
        // A live window follows the clock instead, which may be behind the newest event.
        if let Some(windows) = self.plan.windows
            && let Some(newest) = self.newest
            && !matches!(self.mode, Mode::Live)
        {
            self.oldest_bucket = windows.oldest_wanted(newest);
        }
        let mut updates = std::mem::take(&mut self.updates);
        self.late_rows += route::route(batch, self.plan.windows, self.oldest_bucket, &mut updates);
        updates
    }

    #[inline]
    fn add_to_cell<'k, E: From<Error>>(
        &mut self,
        scope: Option<&[u8]>,
        bucket: i64,
        kind: WeightKind,
        events: impl ExactSizeIterator<Item = Event<'k>> + Clone,
        closed: Closed<'_, E>,
    ) -> Result<(), E> {
        let is_it =
            |cell: &Cell| cell.bucket == bucket && cell.kind == kind && cell.scope.as_deref() == scope;
        let mut slot = match self.cells.find_entry(cell_hash(scope, bucket), |cell| is_it(cell)) {
            Ok(slot) => slot,
            Err(absent) => {
                // A live tally forgets old scopes, so only its memory limits them.
                if !matches!(self.mode, Mode::Live) {
                    self.scopes.extend([cell_hash(scope, 0)]);
                }
                if self.scopes.is_past_limit() {
                    return Err(Error::TooManyScopes.into());
                }
                let cell = Cell::new(scope, bucket, kind, &self.plan, self.max_cell_bytes / 2)
                    .map_err(Error::from)?;
                self.open_bytes += cell.memory_bytes();
                absent.into_table().insert_unique(cell.hash(), Box::new(cell), |cell| cell.hash())
            }
        };
        let cell = slot.get_mut();
        self.open_bytes -= cell.memory_bytes();
        cell.traffic += events.len() as u64;
        cell.last_batch = self.batches;
        match &self.mode {
            Mode::ExactFor(filter) => cell.add_only(events, filter),
            _ => cell.add(events),
        }
        .map_err(Error::from)?;

        if cell.memory_bytes() > self.max_cell_bytes {
            if !self.mode.may_limit(&mut self.keys, [&**cell]) {
                let (cell, _) = slot.remove();
                return close(cell, usize::MAX, self.plan.k, closed);
            }
            // Smaller than it was, because a table that fits the processor's cache is faster.
            cell.limit_to(self.max_cell_bytes / 2);
            self.has_lost = true;
        }
        self.open_bytes += cell.memory_bytes();
        if self.open_bytes > self.max_open_bytes { self.relieve(closed) } else { Ok(()) }
    }

    /// Frees at least a quarter of the budget.
    #[cold]
    fn relieve<E: From<Error>>(&mut self, closed: Closed<'_, E>) -> Result<(), E> {
        let target_bytes = self.max_open_bytes / 4 * 3;
        if matches!(self.mode, Mode::Live) {
            if !self.share(target_bytes, MIN_LIVE_CELL_BYTES) {
                return Err(Error::Full.into());
            }
            return Ok(());
        }
        let may_lose = self.mode.may_limit(&mut self.keys, self.cells.iter().map(|cell| &**cell));
        let traffic: u64 = self.cells.iter().map(|cell| cell.traffic).sum();
        self.is_scattered = self.cells.len() >= SCATTERED && traffic < (SCATTERED * self.cells.len()) as u64;
        let keep = if may_lose { self.keep } else { usize::MAX };
        let quiet_before = self.batches.midpoint(self.batches_at_relief);
        self.batches_at_relief = self.batches;
        self.close_where(|cell| cell.last_batch < quiet_before, keep, closed)?;

        let useful_bytes = self.plan.k.max(64).saturating_mul(1_024);
        if self.open_bytes > target_bytes && !(may_lose && self.share(target_bytes, useful_bytes)) {
            self.close_where(|_| true, keep, closed)?;
        }
        Ok(())
    }

    /// Limits the cells to `bytes` in all, unless one would have to go below `least_bytes`.
    fn share(&mut self, bytes: usize, least_bytes: usize) -> bool {
        let mut demands = Vec::with_capacity(self.cells.len());
        let mut all_reserved = 0;
        for cell in &mut self.cells {
            let need = if cell.is_limited() { usize::MAX } else { cell.memory_bytes() };
            let reserved = need.min(least_bytes);
            all_reserved += reserved;
            let need = need.min(self.max_cell_bytes);
            let demand = Demand::new(cell.scope.is_none(), cell.traffic as f64, need, reserved);
            demands.push((cell, demand));
        }
        if all_reserved > bytes {
            return false;
        }
        self.open_bytes = 0;
        for (cell, share) in divide(bytes, demands) {
            if cell.is_limited() || share < cell.memory_bytes() {
                cell.limit_to(share);
                self.has_lost = true;
            }
            self.open_bytes += cell.memory_bytes();
        }
        true
    }

    fn close_where<E: From<Error>>(
        &mut self,
        is_chosen: impl Fn(&Cell) -> bool,
        keep: usize,
        closed: Closed<'_, E>,
    ) -> Result<(), E> {
        let mut chosen: Vec<Box<Cell>> = self.cells.extract_if(|cell| is_chosen(cell)).collect();
        chosen.sort_unstable_by(|a, b| (&a.scope, a.bucket, a.kind).cmp(&(&b.scope, b.bucket, b.kind)));
        for cell in chosen {
            self.open_bytes -= cell.memory_bytes();
            self.has_lost |= cell.len() > keep;
            close(cell, keep, self.plan.k, closed)?;
        }
        Ok(())
    }

    /// Closes every cell, in order of scope and bucket.
    pub fn close_all<E: From<Error>>(&mut self, closed: Closed<'_, E>) -> Result<(), E> {
        self.is_scattered = false;
        self.close_where(|_| true, if self.has_lost { self.keep } else { usize::MAX }, closed)
    }
}

impl Mode {
    /// Whether these cells may lose keys. If they may not, they are about to be closed, so `keys` learns them.
    fn may_limit<'a>(&self, keys: &mut Distinct, cells: impl IntoIterator<Item = &'a Cell> + Clone) -> bool {
        match self {
            Self::Live => true,
            Self::Exact | Self::ExactFor(_) => false,
            Self::Bounded => {
                // Open cells of one kind have no key in common, so a large count needs no look at them.
                let whole = cells.clone().into_iter().filter(|cell| cell.kind == WeightKind::Whole);
                keys.note_at_least(whole.map(Cell::len).sum());
                keys.extend(cells.into_iter().flat_map(|cell| {
                    let seed = cell.hash();
                    cell.keys().map(move |key| xxh3_64_with_seed(key, seed))
                }));
                keys.is_past_limit()
            }
        }
    }
}

/// Frees the cell before handing over its partial, which the caller may need room to encode.
fn close<E: From<Error>>(cell: Box<Cell>, keep: usize, k: usize, closed: Closed<'_, E>) -> Result<(), E> {
    let partial = cell.to_partial(keep, k).map_err(Error::from)?;
    drop(cell);
    closed(partial)
}
