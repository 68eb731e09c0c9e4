//! One thread's share of a read: from blocks to sorted partials.

use std::sync::Arc;

use anyhow::Result;
use heyday_core::{Batch, CountPlan, Mode, Partial, Tally};
use heyday_input::{Block, DateOrder, Parser, Report};
use heyday_text::Terms;
use heyday_trend::StreamSamples;

use crate::Run;
use crate::posts::{self, Gate, Ordering};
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
    intake: Intake,
}

struct Intake {
    settings: posts::Settings,
    terms: Terms,
    /// Rows that wait for the cap pass only the second.
    gate: Option<Gate>,
    ordering: Option<Ordering>,
    counts: Counts,
}

/// What one thread found.
pub struct Share {
    pub partials: Sorter,
    /// The times of the newest event that counted, and of the newest row of any kind.
    pub newest: Option<i64>,
    pub newest_row: Option<i64>,
    pub report: Report,
    pub rows: Option<Sorter>,
    pub spellings: Option<StreamSamples>,
}

/// From batches to partials.
pub struct Counts {
    spill: Spill,
    piles: Piles,
}

struct Spill {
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
    pub fn new(run: &Run, count_plan: CountPlan, mode: Mode, scratch: &Arc<Scratch>) -> Self {
        let (settings, bytes) = (run.posts, run.budget.post_bytes / run.budget.threads);
        let intake = Intake {
            settings,
            terms: Terms::default(),
            gate: settings.per_user.is_none().then(|| Gate::new(settings, bytes)),
            ordering: settings
                .needs_order()
                .then(|| Ordering::new(!settings.needs_samples, bytes / 2, scratch)),
            counts: Counts::new(run, count_plan, mode, scratch),
        };
        Self { parser: Parser::new(run.spec.clone()), intake }
    }

    pub fn add(&mut self, block: &mut Block, now: i64) -> Result<()> {
        self.parser.parse(block, now, &mut |batch| self.intake.add(batch))
    }

    pub fn date_order(&self) -> DateOrder {
        self.parser.date_order()
    }

    pub fn finish(mut self, order: DateOrder) -> Result<Share> {
        self.parser.settle(order, &mut |batch| self.intake.add(batch))?;
        let Intake { mut gate, ordering, mut counts, .. } = self.intake;
        gate.iter_mut().try_for_each(|gate| gate.flush(&mut |batch| counts.add(batch)))?;
        let (rows, (partials, newest)) = (ordering.map(Ordering::finish).transpose()?, counts.finish()?);
        Ok(Share {
            partials,
            newest,
            newest_row: self.parser.newest(),
            report: self.parser.report().clone(),
            rows,
            spellings: gate.map(|gate| gate.spellings),
        })
    }
}

impl Intake {
    fn add(&mut self, batch: &Batch) -> Result<()> {
        if self.settings.are_plain() {
            return self.counts.add(batch);
        }
        posts::each_row(batch, self.settings.kinds, &mut self.terms, |row| {
            self.ordering.iter_mut().try_for_each(|ordering| ordering.push(row))?;
            self.gate.iter_mut().try_for_each(|gate| gate.pass(row, &mut |batch| self.counts.add(batch)))
        })
    }
}

impl Counts {
    pub fn new(run: &Run, count_plan: CountPlan, mode: Mode, scratch: &Arc<Scratch>) -> Self {
        let tally = Tally::new(count_plan, mode, run.budget.tally_bytes);
        Self {
            spill: Spill { tally, partials: Sorter::new(scratch), scratch: scratch.clone() },
            piles: Piles::default(),
        }
    }

    pub fn add(&mut self, batch: &Batch) -> Result<()> {
        self.spill.add(batch, &mut self.piles)
    }

    /// The partials, and the time of the newest event.
    pub fn finish(mut self) -> Result<(Sorter, Option<i64>)> {
        self.spill.finish(self.piles)?;
        Ok((self.spill.partials, self.spill.tally.newest()))
    }
}

impl Spill {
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
