//! Sends the rows of files to a [`Target`], as the JSON of events or posts. One thread reads rows while the
//! caller's thread delivers them.

#[cfg(feature = "kafka")]
mod combine;
mod events;
mod server;
#[cfg(feature = "kafka")]
mod topic;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use heyday_core::Batch;
use heyday_files::{Pass, Source, wall_clock};
use heyday_input::{Block, Pace, Parser, Report, Spec};

pub use self::events::{Lines, Shape};
pub use self::server::{Server, ServerSettings};
#[cfg(feature = "kafka")]
pub use self::topic::{Topic, TopicSettings};

/// A request takes in whatever has been read, up to about this.
const BODY_BYTES: usize = 800_000;
const QUIET: Duration = Duration::from_millis(200);
const ZSTD_WINDOW_BYTES: usize = 128 << 20;
const DEFAULT_RETRY_FOR: Duration = Duration::from_secs(300);
const SHOWN_REJECTIONS: usize = 5;

/// Where events go.
pub trait Target {
    /// Picks the kind of scope that the rows' scope field is, from these names.
    fn choose_scope(&mut self, names: &[&str]) -> Result<String>;
    /// It is also called without any lines while the input is quiet.
    fn take(&mut self, lines: &Lines) -> Result<()>;
    /// Returns once all that it took has arrived.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
    fn totals(&self) -> &Totals;
}

/// What became of the events, as the server counts them.
#[derive(Default)]
pub struct Totals {
    pub accepted: u64,
    pub rejected: u64,
    pub late: u64,
    pub expired: u64,
    pub filtered: u64,
    pub unscoped: u64,
    pub first_rejections: Vec<String>,
}

impl Totals {
    fn add_example(&mut self, event: &[u8], cause: &str) {
        if self.first_rejections.len() < SHOWN_REJECTIONS {
            let event = String::from_utf8_lossy(event[..event.len().min(80)].trim_ascii());
            self.first_rejections.push(format!("{cause}, in {event}"));
        }
    }
}

/// Sends every row, and reports on those that could not be read. `progress` is told the bytes read so far. Even
/// after an error, the target's totals say what has arrived.
pub fn send(
    sources: Vec<Source>,
    spec: Spec,
    shape: Shape,
    target: &mut dyn Target,
    mut progress: impl FnMut(u64),
) -> Result<Report> {
    let is_strict = spec.strict;
    let spec = Arc::new(spec);
    check_files(&sources, &spec)?;

    let sources = Arc::new(sources);
    let (sender, chunks) = mpsc::sync_channel(8);
    let shared = sources.clone();
    let reader = std::thread::spawn(move || read(&shared, &spec, &shape, &sender));
    let mut deliver_all = || {
        while let Some(lines) = next_body(&chunks) {
            target.take(&lines)?;
            progress(sources.iter().map(Source::read_bytes).sum());
            ensure!(!is_strict || target.totals().rejected == 0, "the server rejected an event (--strict)");
        }
        Ok(())
    };
    let delivered = deliver_all();
    let finished = target.finish();
    // The reader is not waited for after an error, since a pipe may never end.
    delivered.and(finished)?;
    reader.join().map_err(|_| anyhow!("the reader failed"))?
}

/// What has been read so far, which is nothing if the input is quiet. `None` at its end.
fn next_body(chunks: &Receiver<Lines>) -> Option<Lines> {
    let mut lines = match chunks.recv_timeout(QUIET) {
        Ok(lines) => lines,
        Err(RecvTimeoutError::Timeout) => Lines::default(),
        Err(RecvTimeoutError::Disconnected) => return None,
    };
    while lines.bytes.len() < BODY_BYTES
        && let Ok(more) = chunks.try_recv()
    {
        lines.append(&more);
    }
    Some(lines)
}

/// Refuses files that would fail in the end before any of their rows is sent, so that the command can be mended
/// and run again. It reads only until the rows look sound, which is nearly always one block. A pipe cannot be
/// read twice.
fn check_files(sources: &[Source], spec: &Arc<Spec>) -> Result<()> {
    if sources.iter().any(|source| source.size.is_none()) {
        return Ok(());
    }
    let mut parser = Parser::new(spec.clone());
    let mut block = Block::default();
    let ignore = &mut |_: &Batch| anyhow::Ok(());
    for source in sources {
        let mut blocks = source.blocks(spec, Pace::Full, Pass::First, ZSTD_WINDOW_BYTES)?;
        while blocks.next(&mut block)? {
            parser.parse(&mut block, wall_clock(), ignore)?;
            if parser.report().usable() > 0 && parser.report().check().is_ok() {
                return Ok(());
            }
        }
    }
    parser.settle(parser.date_order(), ignore)?;
    Ok(parser.report().check()?)
}

fn read(sources: &[Source], spec: &Arc<Spec>, shape: &Shape, chunks: &SyncSender<Lines>) -> Result<Report> {
    let mut parser = Parser::new(spec.clone());
    let mut block = Block::default();
    let hand_over = |lines: Lines| {
        if lines.ends.is_empty() { Ok(()) } else { chunks.send(lines).ok().context("the sender stopped") }
    };
    for source in sources {
        let pace = if source.size.is_some() { Pace::Full } else { Pace::Prompt };
        let mut blocks = source.blocks(spec, pace, Pass::First, ZSTD_WINDOW_BYTES)?;
        while blocks.next(&mut block)? {
            let are_events = spec.keys.is_empty() && block.is_json();
            ensure!(
                spec.may_be_json || !are_events,
                "name the item with --key or --text too; JSON objects are sent as they are only if no field is named"
            );
            let mut lines = Lines::default();
            let parsed =
                parser.parse(&mut block, wall_clock(), &mut |batch| lines.add(batch, shape, are_events));
            // Once they are sent, misread times cannot be taken back.
            parser.report().check_times()?;
            hand_over(lines)?;
            parsed?;
        }
    }
    parser.settle(parser.date_order(), &mut |batch| {
        let mut lines = Lines::default();
        lines.add(batch, shape, false)?;
        hand_over(lines)
    })?;
    Ok(parser.report().clone())
}
