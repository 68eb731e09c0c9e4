//! For input that is spread over more cells than fit, such as an unsorted month by the minute.
//!
//! Each cell would be opened and closed again for every few rows. It is far cheaper for the caller to store
//! the rows in piles that have no cell in common, and to count one pile after another.

use super::{Tally, cell_hash};
use crate::Batch;

impl Tally {
    /// Whether cells have had to be closed after only a few rows each. [`close_all`](Self::close_all) resets it.
    pub fn is_scattered(&self) -> bool {
        self.is_scattered
    }

    /// Moves a batch's rows onto up to 1,024 piles, and tells `grown` of each pile that gains one.
    /// To split a pile again, give a greater `depth`, up to 3.
    pub fn pile_up<E>(
        &mut self,
        batch: &Batch,
        depth: u32,
        piles: &mut [Batch],
        mut grown: impl FnMut(usize, &mut Batch) -> Result<(), E>,
    ) -> Result<(), E> {
        let updates = self.route(batch);
        for update in &updates {
            let (scope, row) = (update.scope(batch), update.row as usize);
            let number = (cell_hash(scope, update.bucket) >> (16 + 10 * depth)) as usize % piles.len();
            let pile = &mut piles[number];
            pile.items.push(batch.items.get(update.item as usize));
            if let Some(scope) = scope {
                pile.scope_values.push(scope);
            }
            if self.count_plan.windows.is_some() || self.count_plan.half_life_micros.is_some() {
                pile.times.push(batch.times[row]);
            }
            pile.weights.extend(batch.weights.get(row));
            grown(number, pile)?;
        }
        self.updates = updates;
        Ok(())
    }
}
