//! One read of the input, on all threads, into sorted partials.

mod round_robin;
mod worker;

use std::sync::Arc;
use std::thread;

use anyhow::Result;
use heyday_core::{CountPlan, Mode};
use heyday_input::{Block, DateOrder, Pace, Report};
use heyday_trend::StreamSamples;

use self::round_robin::{BlockSource, RoundRobin};
use self::worker::{Counts, Worker};
use crate::posts::{Gate, Ordered};
use crate::spill::{Merge, Scratch, Sorter};
use crate::{Pass, Run, wall_clock};

pub use self::worker::push_partial;

pub struct Counted {
    /// In order of scope and bucket.
    pub partials: Merge,
    /// Where the last window ends. No filter moves it.
    pub newest: Option<i64>,
    pub report: Report,
    pub spellings: Vec<StreamSamples>,
    /// If they had to be put in order.
    pub rows: Ordered,
    /// Whether the per-user cap ran out of memory, and so let too much through.
    pub cap_fell_short: bool,
}

/// The blocks of every source in turn.
fn block_source(run: &Run, pass: Pass) -> impl BlockSource + Send {
    let mut progress = (run.start_progress)(&run.sources, pass);
    let mut sources = run.sources.iter().peekable();
    let mut blocks = None;
    let mut done_bytes = 0;
    move |block: &mut Block| {
        while let Some(source) = sources.peek() {
            let open = match &mut blocks {
                Some(open) => open,
                None => {
                    blocks.insert(source.blocks(&run.spec, Pace::Full, pass, run.budget.zstd_window_bytes)?)
                }
            };
            if open.next(block)? {
                progress(done_bytes + source.read_bytes());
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
        let mut inputs = inputs.into_iter();
        let work = &work;
        let first = inputs.next();
        let others: Vec<_> = inputs.map(|input| scope.spawn(move || work(input))).collect();
        let others = others
            .into_iter()
            .map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        first.map(work).into_iter().chain(others).collect()
    })
}

pub fn count(
    run: &Run,
    count_plan: CountPlan,
    mode: &Mode,
    scratch: &Arc<Scratch>,
    pass: Pass,
) -> Result<Counted> {
    let threads = run.budget.threads;
    let round_robin = RoundRobin::new(block_source(run, pass), threads);
    let outcomes = in_parallel(0..threads, |thread| {
        let mut worker = Worker::new(run, count_plan, mode.clone(), scratch);
        let outcome = round_robin.run(thread, |block| worker.add(block, wall_clock()));
        outcome.map(|()| worker)
    });
    drop(round_robin);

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
    let mut sorter = Sorter::new(scratch);
    let mut newest = None;
    let mut report = Report::default();
    let mut rows = Sorter::new(scratch);
    let mut spellings = Vec::new();
    let mut newest_row = None;
    for share in in_parallel(workers, |worker| worker.finish(order)) {
        let share = share?;
        sorter.append(share.partials)?;
        share.rows.into_iter().try_for_each(|ordered| rows.append(ordered))?;
        spellings.extend(share.spellings);
        newest = newest.max(share.newest);
        newest_row = newest_row.max(share.newest_row);
        report.add(share.report);
    }
    report.check()?;

    let rows = Ordered::new(rows.finish()?);
    let mut cap_fell_short = false;
    if run.posts.per_user.is_some() {
        let mut waiting = rows.clone();
        let mut gate = Gate::new(run.posts, run.budget.post_bytes);
        let mut counts = Counts::new(run, count_plan, mode.clone(), scratch);
        while let Some(row) = waiting.next_before(i64::MAX, &mut gate.limiter)? {
            gate.pass(&row, &mut |batch| counts.add(batch))?;
        }
        gate.flush(&mut |batch| counts.add(batch))?;
        ((sorter, newest), cap_fell_short, spellings) =
            (counts.finish()?, gate.limiter.fell_short(), vec![gate.spellings]);
    }
    Ok(Counted {
        partials: sorter.finish()?,
        newest: newest.max(newest_row),
        report,
        spellings,
        rows,
        cap_fell_short,
    })
}
