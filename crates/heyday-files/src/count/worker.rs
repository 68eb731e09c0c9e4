//! One thread's part of a run: it parses blocks, counts their rows in a tally, and hands over the tally's partials
//! in sorted order.
//!
//! If the rows turn out to be scattered over more scopes and buckets than fit in memory, the rest are hashed into
//! partitions in the temporary file, and counted one partition at a time when the input ends.

use std::sync::Arc;

use anyhow::Result;
use heyday_core::{Batch, CountPlan, Mode, Partial, PartitionReader, Tally};
use heyday_input::{Block, DateOrder, Parser, Report};
use heyday_text::Terms;
use heyday_trend::StreamSamples;

use crate::Run;
use crate::posts::{self, Gate, Ordering};
use crate::spill::{Scratch, SortKey, Sorter};

const PARTITIONS: usize = 32;
/// Two rounds of partitions make room for a thousand times the cells.
const MAX_PARTITION_DEPTH: u32 = 2;
/// A partition's rows are stored, and later counted, this many bytes at a time.
const PARTITION_CHUNK_BYTES: usize = 8 << 10;

pub fn push_partial(sorter: &mut Sorter, partial: Partial) -> Result<()> {
    let key = SortKey { end: 0, scope: partial.scope.clone(), bucket: partial.bucket };
    Ok(sorter.push(key, &partial.into_bytes())?)
}

pub struct Worker {
    parser: Parser,
    intake: Intake,
}

/// What a parsed batch goes through.
struct Intake {
    settings: posts::Settings,
    terms: Terms,
    /// `None` with a cap, which must wait until all the rows are in order.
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
    partitions: Partitions,
}

struct Spill {
    tally: Tally,
    partials: Sorter,
    scratch: Arc<Scratch>,
}

/// Rows set aside since the tally found them too scattered. Empty until then.
#[derive(Default)]
struct Partitions {
    depth: u32,
    filling: Vec<Vec<u8>>,
    stored: Vec<Sorter>,
}

impl Worker {
    pub fn new(run: &Run, count_plan: CountPlan, mode: Mode, scratch: &Arc<Scratch>) -> Self {
        let settings = run.posts;
        let bytes = run.budget.post_bytes / run.budget.threads;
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
        if let Some(gate) = &mut gate {
            gate.flush(&mut |batch| counts.add(batch))?;
        }
        let rows = ordering.map(Ordering::finish).transpose()?;
        let (partials, newest) = counts.finish()?;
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
            if let Some(ordering) = &mut self.ordering {
                ordering.push(row)?;
            }
            if let Some(gate) = &mut self.gate {
                gate.pass(row, &mut |batch| self.counts.add(batch))?;
            }
            Ok(())
        })
    }
}

impl Counts {
    pub fn new(run: &Run, count_plan: CountPlan, mode: Mode, scratch: &Arc<Scratch>) -> Self {
        let tally = Tally::new(count_plan, mode, run.budget.tally_bytes);
        Self {
            spill: Spill { tally, partials: Sorter::new(scratch), scratch: scratch.clone() },
            partitions: Partitions::default(),
        }
    }

    pub fn add(&mut self, batch: &Batch) -> Result<()> {
        self.spill.add(batch, &mut self.partitions)
    }

    /// The partials, and the time of the newest event.
    pub fn finish(mut self) -> Result<(Sorter, Option<i64>)> {
        self.spill.finish(self.partitions)?;
        Ok((self.spill.partials, self.spill.tally.newest()))
    }
}

impl Spill {
    fn add(&mut self, batch: &Batch, partitions: &mut Partitions) -> Result<()> {
        if !partitions.stored.is_empty() {
            return self.tally.partition(
                batch,
                partitions.depth,
                &mut partitions.filling,
                |number, bytes| {
                    if bytes.len() >= PARTITION_CHUNK_BYTES {
                        partitions.stored[number].push(SortKey::default(), &std::mem::take(bytes))?;
                    }
                    Ok(())
                },
            );
        }
        self.tally.add(batch, &mut |partial| push_partial(&mut self.partials, partial))?;
        if self.tally.is_scattered() && partitions.depth < MAX_PARTITION_DEPTH {
            self.close_all()?;
            partitions.filling.resize_with(PARTITIONS, Vec::new);
            partitions.stored.resize_with(PARTITIONS, || Sorter::new(&self.scratch));
        }
        Ok(())
    }

    fn close_all(&mut self) -> Result<()> {
        self.tally.close_all(&mut |partial| push_partial(&mut self.partials, partial))
    }

    fn finish(&mut self, partitions: Partitions) -> Result<()> {
        let mut stored = Vec::new();
        for (last_bytes, mut partition) in partitions.filling.into_iter().zip(partitions.stored) {
            partition.push(SortKey::default(), &last_bytes)?;
            stored.push(partition.finish()?);
        }
        for mut partition in stored {
            let mut reader = PartitionReader::default();
            let mut deeper = Partitions { depth: partitions.depth + 1, ..Partitions::default() };
            while let Some(bytes) = partition.next_if(|_| true)? {
                reader.read(&bytes, |batch| self.add(batch, &mut deeper))?;
            }
            drop(reader);
            drop(partition);
            self.finish(deeper)?;
        }
        self.close_all()
    }
}
