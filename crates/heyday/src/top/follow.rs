//! `--follow`: counting as rows arrive, and listing on the wall clock.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use heyday_core::{Batch, Length, List, MICROS_PER_SECOND, Mode, Tally};
use heyday_db::wall_clock;
use heyday_input::{Block, Blocks, Error, Origin, Pace, Parser, Precedent, Spec, decode_as};
use heyday_trend::Terms;

use super::job::{self, Job};
use super::notes::Doubts;
use crate::cli::Output;
use crate::input;
use crate::output::{self, Printer};
use crate::posts::{self, Gate};
use crate::tail::Tail;

/// A reader's stack and buffers.
const FEED_BYTES: usize = 500_000;
const DEFAULT_EVERY: Length = Length::Seconds(5);

/// Sends one source's blocks to the counting thread.
#[derive(Clone)]
struct Feed {
    origin: Origin,
    spec: Arc<Spec>,
    precedent: Precedent,
    zstd_window_bytes: usize,
    blocks: SyncSender<Result<Block, Error>>,
}

impl Feed {
    /// Each file of a rotated log gets a thread of its own, since the old one may still be written to.
    fn tail(self, file: File, path: PathBuf) {
        let (next, next_path) = (self.clone(), path.clone());
        self.start(Tail::new(file, path, move |file| next.tail(file, next_path)));
    }

    fn start(self, raw: io::Result<impl Read + Send + 'static>) {
        thread::spawn(move || {
            if let Err(error) = self.send_all(raw) {
                // If nobody is listening, the command is ending anyway.
                let _ = self.blocks.send(Err(error));
            }
        });
    }

    fn send_all(&self, raw: io::Result<impl Read + Send + 'static>) -> Result<(), Error> {
        let reader = raw.and_then(|raw| decode_as(raw, self.zstd_window_bytes, self.spec.encoding));
        let reader = reader.map_err(|cause| Error::Read { file: self.origin.name.clone(), cause })?;
        let blocks = Blocks::new(reader, self.origin.clone(), self.spec.clone(), Pace::Prompt);
        let (mut blocks, mut block) = (blocks.with_precedent(self.precedent.clone()), Block::default());
        while blocks.next(&mut block)? && self.blocks.send(Ok(std::mem::take(&mut block))).is_ok() {}
        Ok(())
    }
}

pub fn run(job: &Job, every: Option<Length>) -> Result<()> {
    // The tally and the ranker are alive together here, beside a reader for each file.
    let bytes = job.budget.tally_bytes.saturating_sub(job.sources.len() * FEED_BYTES);
    ensure!(
        bytes >= job.budget.tally_bytes / 4,
        "there are too many files to follow; raise --memory by 1MB for each"
    );
    ensure!(job.spec.format != Some(heyday_input::Format::Parquet), "a Parquet file cannot be followed");
    let (sender, blocks) = mpsc::sync_channel(1);
    for source in &job.sources {
        let feed = Feed {
            origin: source.origin.clone(),
            spec: job.spec.clone(),
            precedent: Precedent::default(),
            zstd_window_bytes: job.budget.zstd_window_bytes,
            blocks: sender.clone(),
        };
        match source.path.clone().filter(|_| source.size.is_some()) {
            Some(path) => feed.tail(File::open(&path).context(source.origin.name.clone())?, path),
            None => feed.start(source.open(false)),
        }
    }
    drop(sender);

    let mut view = View::new(job, bytes);
    let every = if view.redraws { Length::Seconds(1) } else { every.unwrap_or(DEFAULT_EVERY) };
    let steps = job::series(every, every)?.in_zone(job.zone, job.started);
    let tick_after = |now: i64| steps.bucket_times(steps.bucket_of(now)).end;
    let mut tick = tick_after(job.started);
    loop {
        let now = wall_clock();
        if now >= tick {
            // A step that ends a window shows that window whole, not the next one empty.
            view.show(tick - 1, now)?;
            // Counting gets at least as long as showing took, even if that means missing steps.
            let shown = wall_clock();
            tick = tick_after(shown + (shown - now).max(0));
            continue;
        }
        match blocks.recv_timeout(Duration::from_micros((tick - now) as u64)) {
            Ok(block) => view.count(&mut block?)?,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return view.finish(tick),
        }
    }
}

fn counter(
    job: &Job,
    terms: &mut Terms,
    gate: &mut Gate,
    tally: &mut Tally,
) -> impl FnMut(&Batch) -> Result<()> {
    |batch| {
        let count = &mut |batch: &Batch| tally.add(batch, &mut |_| Ok(()));
        if job.posts.are_plain() {
            return count(batch);
        }
        posts::each_row(batch, job.posts.kinds, terms, |row| gate.pass(row, count))?;
        gate.flush(count)
    }
}

struct View<'a> {
    job: &'a Job,
    parser: Parser,
    terms: Terms,
    gate: Gate,
    tally: Tally,
    printer: Printer<'a>,
    rank_bytes: usize,
    redraws: bool,
    /// What standard error has been told already.
    told_left_out: u64,
    told_notes: usize,
    told_unproven: bool,
    told_cap: bool,
}

impl<'a> View<'a> {
    fn new(job: &'a Job, bytes: usize) -> Self {
        let mut tally = Tally::new(job.count_plan, Mode::Live, bytes / 4 * 3);
        tally.advance_to(job.started);
        let redraws = job.style.output == Output::Table && io::stdout().is_terminal();
        let (parser, printer) = (Parser::new(job.spec.clone()), Printer::new(&job.style, job.count_plan));
        Self {
            job,
            parser,
            terms: Terms::default(),
            gate: Gate::new(job.posts, job.budget.post_bytes),
            tally,
            printer,
            rank_bytes: bytes / 3,
            redraws,
            told_notes: 0,
            told_left_out: 0,
            told_unproven: false,
            told_cap: false,
        }
    }

    fn count(&mut self, block: &mut Block) -> Result<()> {
        self.parser.parse(
            block,
            wall_clock(),
            &mut counter(self.job, &mut self.terms, &mut self.gate, &mut self.tally),
        )
    }

    /// Shows the last lists, once every source has ended.
    fn finish(mut self, tick: i64) -> Result<()> {
        self.parser.report().check()?;
        let now = wall_clock();
        if now >= tick {
            self.show(tick - 1, now)?;
        }
        self.show(now, now)
    }

    /// Shows the window that holds `moment`.
    fn show(&mut self, moment: i64, now: i64) -> Result<()> {
        let order = self.parser.date_order();
        self.parser
            .settle(order, &mut counter(self.job, &mut self.terms, &mut self.gate, &mut self.tally))?;
        self.tally.advance_to(moment);
        let as_of = now - now % MICROS_PER_SECOND;
        if self.redraws {
            let (mut frame, rows) = (Vec::new(), output::screen_rows());
            self.printer = Printer::new(&self.job.style, self.job.count_plan);
            self.print(&mut frame, moment, as_of, rows)?;
            return Ok(output::redraw(
                &frame,
                &Vec::from_iter(
                    self.left_out()
                        .into_iter()
                        .chain(self.parser.report().notes())
                        .chain(self.gate.limiter.doubt().map(String::from)),
                ),
            )?);
        }

        let mut out = BufWriter::new(io::stdout().lock());
        let doubts = self.print(&mut out, moment, as_of, usize::MAX)?;
        out.flush()?;
        for note in self.parser.report().notes().skip(self.told_notes) {
            self.told_notes += 1;
            output::note(note);
        }
        // Doubling keeps a steady trickle of bad rows from flooding standard error.
        let (left_out, is_last) = (self.parser.report().skipped() + self.tally.late_rows(), moment == now);
        if left_out > self.told_left_out * if is_last { 1 } else { 2 } {
            self.told_left_out = left_out;
            self.left_out().into_iter().for_each(output::note);
        }
        if let Some(doubt) = self.gate.limiter.doubt().filter(|_| !self.told_cap) {
            self.told_cap = true;
            output::note(doubt);
        }
        if let Some(unproven) = doubts.unproven(&self.job.count_plan).filter(|_| !self.told_unproven) {
            self.told_unproven = true;
            output::note(format_args!(
                "{unproven}; more --memory narrows the bounds, and --exact works without --follow"
            ));
        }
        Ok(())
    }

    fn left_out(&self) -> Vec<String> {
        let late = (self.tally.late_rows() > 0)
            .then(|| format!("late rows, older than the window: {}", self.tally.late_rows()));
        // A field that no row has had yet may still come.
        let unknown = self.parser.report().check().err().map(|error| error.to_string());
        unknown.into_iter().chain(late).chain(input::skips(self.parser.report())).collect()
    }

    fn print(&mut self, out: &mut impl Write, moment: i64, as_of: i64, max_lists: usize) -> Result<Doubts> {
        let mut doubts = Doubts::default();
        let mut lists = self.tally.lists_at(moment, self.rank_bytes).take(max_lists).peekable();
        if lists.peek().is_none() && (self.job.style.scope_field.is_none() || self.redraws) {
            let end = self.job.count_plan.windows.map_or(1, |windows| windows.bucket_of(moment) + 1);
            self.printer.print(out, &List { end, ..List::default() }, |_| String::new(), Some(as_of))?;
        }
        for list in lists {
            let list = list?;
            doubts.add(&list, &self.job.count_plan);
            self.printer.print(
                out,
                &list,
                |key| heyday_trend::StreamSamples::name(std::slice::from_ref(&self.gate.spellings), key),
                Some(as_of),
            )?;
        }
        Ok(doubts)
    }
}
