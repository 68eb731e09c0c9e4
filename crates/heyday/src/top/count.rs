//! One read of the input, on all threads, into sorted partials.

use std::sync::Arc;
use std::thread;

use anyhow::Result;
use heyday_engine::{Batch, Mode, Partial, Query, Tally};
use heyday_input::{Block, Blocks, DateOrder, Error, Pace, Parser, Report, decode};

use super::dealer::{Dealer, Deck};
use super::job::{Job, wall_clock};
use super::progress::Progress;
use crate::spill::{Merge, Scratch, SortKey, Sorter};

pub struct Counted {
    /// In order of scope and bucket.
    pub partials: Merge,
    pub newest: Option<i64>,
    pub report: Report,
}

struct Worker {
    parser: Parser,
    tally: Tally,
    sorter: Sorter,
}

pub fn push_partial(sorter: &mut Sorter, partial: Partial) -> Result<()> {
    let mut body = Vec::new();
    partial.pack(&mut body);
    Ok(sorter.push(SortKey { end: 0, scope: partial.scope.into(), bucket: partial.bucket }, &body)?)
}

impl Worker {
    /// Runs a step of the parser with its batches going to the tally, and closed buckets to the sorter.
    fn feed(
        &mut self,
        step: impl FnOnce(&mut Parser, &mut dyn FnMut(&Batch) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        step(&mut self.parser, &mut |batch| {
            self.tally.add(batch, &mut |partial| push_partial(&mut self.sorter, partial))
        })
    }

    fn finish(mut self, order: DateOrder) -> Result<(Sorter, Option<i64>, Report)> {
        self.feed(|parser, mut count| parser.settle(order, &mut count))?;
        let newest = self.tally.newest();
        self.tally.finish(&mut |partial| push_partial(&mut self.sorter, partial))?;
        Ok((self.sorter, newest, self.parser.report().clone()))
    }
}

/// The blocks of every source in turn.
fn deck(job: &Job, is_second_read: bool) -> impl Deck + Send {
    let mut progress = Progress::new(&job.sources, if is_second_read { "Checking" } else { "Counting" });
    let (mut sources, mut blocks, mut done_bytes) = (job.sources.iter().peekable(), None, 0);
    move |block: &mut Block| {
        while let Some(source) = sources.peek() {
            let open = match &mut blocks {
                Some(open) => open,
                None => {
                    let reader =
                        source.open(is_second_read).and_then(|raw| decode(raw, job.budget.zstd_window_bytes));
                    let reader =
                        reader.map_err(|cause| Error::Read { file: source.origin.name.clone(), cause })?;
                    blocks.insert(Blocks::new(reader, source.origin.clone(), job.spec.clone(), Pace::Full))
                }
            };
            if open.next(block)? {
                progress.show(done_bytes + source.read_bytes());
                return Ok(true);
            }
            done_bytes += source.read_bytes();
            blocks = None;
            sources.next();
        }
        Ok(false)
    }
}

/// Runs `work` on each of `inputs`, each on a thread of its own.
fn in_parallel<I: Send, T: Send>(
    inputs: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    thread::scope(|scope| {
        let (mut inputs, work) = (inputs.into_iter(), &work);
        let first = inputs.next();
        let others: Vec<_> = inputs.map(|input| scope.spawn(move || work(input))).collect();
        let others = others
            .into_iter()
            .map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        first.map(work).into_iter().chain(others).collect()
    })
}

pub fn count(
    job: &Job,
    query: Query,
    mode: &Mode,
    scratch: &Arc<Scratch>,
    is_second_read: bool,
) -> Result<Counted> {
    let threads = job.budget.threads;
    let dealer = Dealer::new(deck(job, is_second_read), threads);
    // A file may be read twice and must give the same rows, but a pipe may deliver rows for hours.
    let is_stored = job.sources.iter().all(|source| source.size.is_some());
    let outcomes = in_parallel(0..threads, |thread| {
        let tally = Tally::new(query, mode.clone(), job.budget.tally_bytes);
        let mut worker =
            Worker { parser: Parser::new(job.spec.clone()), tally, sorter: Sorter::new(scratch) };
        let outcome = dealer.play(thread, |block| {
            let now = if is_stored { job.started } else { wall_clock() };
            worker.feed(|parser, mut count| parser.parse(block, now, &mut count))
        });
        outcome.map(|()| worker)
    });
    drop(dealer);

    let (mut workers, mut errors) = (Vec::new(), Vec::new());
    for outcome in outcomes {
        match outcome {
            Ok(worker) => workers.push(worker),
            Err(error) => errors.push(error),
        }
    }
    if let Some((_, earliest)) = errors.into_iter().min_by_key(|&(block, _)| block) {
        return Err(earliest);
    }

    let order =
        workers.iter().map(|worker| worker.parser.date_order()).fold(DateOrder::default(), DateOrder::with);
    let (mut sorter, mut newest, mut report) = (Sorter::new(scratch), None, Report::default());
    for finished in in_parallel(workers, |worker| worker.finish(order)) {
        let (partials, its_newest, its_report) = finished?;
        sorter.append(partials)?;
        newest = newest.max(its_newest);
        report.add(its_report);
    }
    report.check()?;
    Ok(Counted { partials: sorter.finish()?, newest, report })
}
