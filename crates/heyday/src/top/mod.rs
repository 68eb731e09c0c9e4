//! `heyday top`.

pub mod count;
mod follow;
pub mod job;
pub mod notes;
mod rank;
mod round_robin;
mod worker;

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use heyday_core::{CountPlan, Error, KeyFilter, List, Mode};
use heyday_input::Report;
use heyday_trend::StreamSamples;

use self::count::Counted;
use self::job::{Extras, Job};
use self::notes::Doubts;
use self::rank::{ListTooLong, Lists, Ranking};
use crate::cli::TopFlags;
use crate::output::{Printer, note};
use crate::spill::Scratch;

/// What one read of the input found.
struct Answer {
    lists: Lists,
    newest: Option<i64>,
    report: Report,
    spellings: Vec<StreamSamples>,
    cap_doubt: Option<&'static str>,
}

pub fn run(flags: TopFlags) -> Result<()> {
    let TopFlags { follow: follows, list, half_life: half_life_seconds, exact, algorithm } = flags;
    if list.input.user.is_some() && list.per_user.is_none() {
        note("--user changes no count without --per-user");
    }
    let (every, job) = (list.every, Job::new(list, Extras { follows, half_life_seconds, algorithm })?);
    let outcome = if follows {
        follow::run(&job, every)
    } else {
        answer(&job, exact).and_then(|found| print(&job, found))
    };
    outcome.map_err(with_advice)
}

pub fn with_advice(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(Error::TooManyScopes) => {
            anyhow!("{error}; narrow the rows with --where, or add the field to --key instead")
        }
        Some(Error::Full) => anyhow!("{error}; raise --memory, or use fewer scopes or buckets"),
        _ => error,
    }
}

fn answer(job: &Job, exact: bool) -> Result<Answer> {
    let scratch = Scratch::new(job.budget.spill_bytes, job.budget.page_bytes);
    let read = |count_plan: CountPlan, mode: Mode, is_second_read: bool| -> Result<Answer> {
        let Counted { partials, newest, report, spellings, cap_doubt, .. } =
            count::count(job, count_plan, &mode, &scratch, is_second_read)?;
        let ranking =
            Ranking { count_plan, newest: newest.unwrap_or(0), budget: job.budget, scratch: &scratch };
        Ok(Answer { lists: ranking.lists(partials)?, newest, report, spellings, cap_doubt })
    };
    if !exact {
        return read(job.count_plan, Mode::Bounded, false);
    }
    // Bounds on counts say nothing about which keys have the highest scores.
    let k = job.count_plan.k;
    if job.sources.iter().any(|source| source.size.is_none())
        || job.count_plan.half_life_micros.is_some()
        || k > MAX_CONTENDERS
    {
        return read(job.count_plan, Mode::Exact, false);
    }

    let first = match read(CountPlan { k: 2 * k + 64, ..job.count_plan }, Mode::Bounded, false) {
        Err(error) if error.is::<ListTooLong>() => return read(job.count_plan, Mode::Exact, false),
        first => first?,
    };
    let Some(mode) = second_read_mode(first.lists.clone(), k)? else { return Ok(first) };
    let Answer { report, newest, .. } = { first };
    let second = read(job.count_plan, mode, true)?;
    // If a file was replaced between the reads, the contenders were another file's.
    if (report.usable(), newest) == (second.report.usable(), second.newest) {
        return Ok(second);
    }
    drop(second);
    read(job.count_plan, Mode::Exact, false)
}

/// For a longer list, a first read with bounds would seldom narrow the keys down.
const MAX_CONTENDERS: usize = 10_000;

/// How to read again so that the top `k` of these longer lists become exact, unless they already are.
fn second_read_mode(lists: Lists, k: usize) -> Result<Option<Mode>> {
    // Small enough for the processor's cache. Overfull, it lets more keys through, which only costs time.
    let (mut contenders, mut is_exact, mut is_narrowed) = (KeyFilter::with_bits(1 << 21), true, true);
    for list in lists {
        let mut list = list?;
        match list.contenders(k) {
            Some(keys) => keys.for_each(|key| contenders.insert(key)),
            None => is_narrowed = false,
        }
        list.truncate(k);
        is_exact &= list.is_exact(k);
    }
    Ok((!is_exact).then(|| if is_narrowed { Mode::ExactFor(Arc::new(contenders)) } else { Mode::Exact }))
}

fn print(job: &Job, answer: Answer) -> Result<()> {
    ensure!(answer.report.usable() > 0, "the input has no rows");
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let (mut printer, mut doubts) = (Printer::new(&job.style, job.count_plan), Doubts::default());
    let mut lists = answer.lists.peekable();
    if lists.peek().is_none()
        && let Some(end) = job.last_end(answer.newest)
    {
        printer.print(&mut out, &List { end, ..List::default() }, |_| String::new(), answer.newest)?;
    }
    let mut print_all = || -> Result<()> {
        for list in &mut lists {
            let mut list = list?;
            list.truncate(job.count_plan.k);
            doubts.add(&list, &job.count_plan);
            printer.print(
                &mut out,
                &list,
                |key| heyday_trend::StreamSamples::name(&answer.spellings, key),
                answer.newest,
            )?;
        }
        Ok(out.flush()?)
    };
    // A reader that leaves early, as `head` does, should still hear of skipped rows.
    let outcome = print_all();
    answer.cap_doubt.into_iter().for_each(note);
    notes::after_files(job, &answer.report, &doubts, answer.newest);
    outcome
}
