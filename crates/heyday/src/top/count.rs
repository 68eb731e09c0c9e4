//! One read of the input, on all threads, into sorted partials.

use std::sync::Arc;
use std::thread;

use anyhow::Result;
use heyday_engine::{Mode, Query};
use heyday_input::{Block, Blocks, DateOrder, Error, Pace, Report, decode};
use heyday_store::wall_clock;

use super::dealer::{Dealer, Deck};
use super::job::Job;
use super::worker::Worker;
use crate::progress::Progress;
use crate::spill::{Merge, Scratch, Sorter};

pub struct Counted {
    /// In order of scope and bucket.
    pub partials: Merge,
    pub newest: Option<i64>,
    pub report: Report,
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
    let outcomes = in_parallel(0..threads, |thread| {
        let mut worker = Worker::new(job, query, mode.clone(), scratch);
        let outcome = dealer.play(thread, |block| worker.add(block, wall_clock()));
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

    let order = workers.iter().map(|worker| worker.date_order()).fold(DateOrder::default(), DateOrder::with);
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
