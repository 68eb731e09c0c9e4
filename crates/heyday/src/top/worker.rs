//! One thread's share of a read: from blocks to sorted partials.

use std::sync::Arc;

use anyhow::Result;
use heyday_engine::{Batch, Mode, Partial, Query, Tally};
use heyday_input::{Block, DateOrder, Parser, Report};

use super::job::Job;
use crate::spill::{Scratch, SortKey, Sorter};

const PILES: usize = 32;
/// Two rounds of piles make room for a thousand times the cells.
const MAX_PILE_DEPTH: u32 = 2;
const PILE_BATCH_BYTES: usize = 8 << 10;

pub fn push_partial(sorter: &mut Sorter, partial: Partial) -> Result<()> {
    let key = SortKey { end: 0, scope: partial.scope.clone(), bucket: partial.bucket };
    Ok(sorter.push(key, &partial.into_bytes())?)
}

pub struct Worker {
    parser: Parser,
    counts: Counts,
    piles: Piles,
}

struct Counts {
    tally: Tally,
    partials: Sorter,
    scratch: Arc<Scratch>,
}

/// Rows set aside since the tally found them too scattered. Empty until then.
#[derive(Default)]
struct Piles {
    depth: u32,
    filling: Vec<Batch>,
    stored: Vec<Sorter>,
}

impl Worker {
    pub fn new(job: &Job, query: Query, mode: Mode, scratch: &Arc<Scratch>) -> Self {
        let tally = Tally::new(query, mode, job.budget.tally_bytes);
        let counts = Counts { tally, partials: Sorter::new(scratch), scratch: scratch.clone() };
        Self { parser: Parser::new(job.spec.clone()), counts, piles: Piles::default() }
    }

    pub fn add(&mut self, block: &mut Block, now: i64) -> Result<()> {
        self.parser.parse(block, now, &mut |batch| self.counts.add(batch, &mut self.piles))
    }

    pub fn date_order(&self) -> DateOrder {
        self.parser.date_order()
    }

    /// The partials, the time of the newest event, and what happened to the rows.
    pub fn finish(mut self, order: DateOrder) -> Result<(Sorter, Option<i64>, Report)> {
        self.parser.settle(order, &mut |batch| self.counts.add(batch, &mut self.piles))?;
        self.counts.finish(self.piles)?;
        Ok((self.counts.partials, self.counts.tally.newest(), self.parser.report().clone()))
    }
}

impl Counts {
    fn add(&mut self, batch: &Batch, piles: &mut Piles) -> Result<()> {
        if !piles.stored.is_empty() {
            return self.tally.pile_up(batch, piles.depth, &mut piles.filling, |number, pile| {
                if pile.packed_bytes() >= PILE_BATCH_BYTES {
                    piles.stored[number].push(SortKey::default(), &std::mem::take(pile).to_bytes())?;
                }
                Ok(())
            });
        }
        self.tally.add(batch, &mut |partial| push_partial(&mut self.partials, partial))?;
        if self.tally.is_scattered() && piles.depth < MAX_PILE_DEPTH {
            self.close_all()?;
            piles.filling.resize_with(PILES, Batch::default);
            piles.stored.resize_with(PILES, || Sorter::new(&self.scratch));
        }
        Ok(())
    }

    fn close_all(&mut self) -> Result<()> {
        self.tally.close_all(&mut |partial| push_partial(&mut self.partials, partial))
    }

    fn finish(&mut self, piles: Piles) -> Result<()> {
        let stored = piles.filling.into_iter().zip(piles.stored).map(|(last, mut pile)| {
            pile.push(SortKey::default(), &last.to_bytes())?;
            pile.finish()
        });
        for mut pile in stored.collect::<Result<Vec<_>, _>>()? {
            let mut deeper = Piles { depth: piles.depth + 1, ..Piles::default() };
            while let Some(bytes) = pile.next_if(|_| true)? {
                self.add(&Batch::from_bytes(&bytes)?, &mut deeper)?;
            }
            drop(pile);
            self.finish(deeper)?;
        }
        self.close_all()
    }
}
