//! Storing a feed's writes in order, and running the threads that make them.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use anyhow::{Result, bail};
use heyday_db::{FeedStatus, rest};
use parking_lot::Mutex;

use crate::batcher::{Batcher, Write};
use crate::closings::Closings;
use crate::reader::Reader;
use crate::sink::{Failure, Sink, retry};
use crate::source::Settings;

const QUEUE_LEN: usize = 512;
const AFTER_MOVE: Duration = Duration::from_secs(1);
const WHILE_FULL: Duration = Duration::from_millis(250);

/// What others may see of a feed while it runs.
#[derive(Default)]
pub(crate) struct Progress {
    pub status: Mutex<FeedStatus>,
    /// The stored cursor's time.
    pub stored_time: AtomicI64,
}

/// Returns once the batcher has ended, and all of its writes are stored.
fn store_all<S: Sink>(
    writes: Receiver<Write<S::Rows>>,
    sink: &S,
    closings: &Closings,
    progress: &Progress,
    is_over: &AtomicBool,
) -> Result<(), Failure> {
    let mut rejections = 0_u64;
    for Write { mut rows, mut cursor, accounts, unread_since } in writes {
        let waiting = accounts.iter().map(|(_, closing)| closing.cursor_time).chain(closings.oldest());
        cursor.closed_since = waiting.chain(unread_since).min().unwrap_or(0);
        if let Some(rejection) = retry(is_over, || sink.write(&mut rows, &cursor))? {
            rejections += 1;
            if rejections.is_power_of_two() {
                tracing::warn!(cause = rejection.error, "an event of a feed was rejected");
            }
        }
        progress.stored_time.store(cursor.time, Ordering::Relaxed);
        for (user, closing) in accounts {
            closings.add(user, closing);
        }
        while closings.is_full() && rest(WHILE_FULL, is_over) {}
    }
    Ok(())
}

/// From the stored cursor until `is_over`, or until the reader, the writer or the search for closed accounts fails.
fn run_once(
    settings: &Settings,
    sink: &impl Sink,
    progress: &Progress,
    is_over: &AtomicBool,
) -> Result<(), Failure> {
    let stored = retry(is_over, || sink.cursor())?;
    progress.stored_time.store(stored.time, Ordering::Relaxed);
    let (item_sender, items) = sync_channel(QUEUE_LEN);
    // The batcher prepares one write while the one before is being stored.
    let (write_sender, writes) = sync_channel(1);
    let reader = Reader::new(settings, &progress.status, &stored, item_sender);
    let closings = &Closings::default();
    let is_done = &AtomicBool::new(false);
    let end = |outcome: Result<(), Failure>| {
        is_done.store(true, Ordering::SeqCst);
        outcome
    };
    std::thread::scope(|scope| {
        scope.spawn(move || Batcher::new(stored).run(sink, items, write_sender));
        let parts = [
            scope.spawn(move || end(store_all(writes, sink, closings, progress, is_done))),
            scope.spawn(move || {
                end(reader.run(is_done).map_err(|error| Failure::Lasting(format!("{error:#}"))))
            }),
            scope.spawn(move || end(closings.keep_withdrawing(sink, is_done))),
        ];
        heyday_db::rest_until(Duration::MAX, is_over, || is_done.load(Ordering::SeqCst));
        is_done.store(true, Ordering::SeqCst);
        let outcomes = parts.map(|part| part.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        outcomes.into_iter().find(|it| !matches!(it, Ok(()) | Err(Failure::Stopped))).unwrap_or(Ok(()))
    })
}

/// Reads a feed into a sink until `is_over`.
pub(crate) fn run(
    settings: &Settings,
    sink: &impl Sink,
    progress: &Progress,
    is_over: &AtomicBool,
) -> Result<()> {
    loop {
        match run_once(settings, sink, progress, is_over) {
            Ok(()) | Err(Failure::Stopped) => return Ok(()),
            Err(Failure::Lasting(cause)) => bail!("{cause}"),
            Err(Failure::Moved(cause) | Failure::Passing(cause)) => {
                tracing::warn!(cause, "going on from the stored cursor")
            }
        }
        if !rest(AFTER_MOVE, is_over) {
            return Ok(());
        }
    }
}
