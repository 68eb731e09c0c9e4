//! The database, and its few operations: open, write, moderate, query, flush and close.
//!
//! A write passes three stages, which run on a thread each so that fsync, counting and checkpoints overlap. A test
//! opens it with [`Db::open_stepped`] instead, and runs the same stages one [`Step`] at a time.

use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Instant;

use heyday_core::Dimension;
use heyday_query::{Answer, Coverage, Executor, Query, ReadError, Selection, Starts};
use parking_lot::Mutex;

use crate::history::History;
use crate::ingest::Ingest;
use crate::queue::{FullWhen, Queue};
use crate::source::Source;
use crate::state::State;
use crate::threads::spawn;
use crate::time::SystemTime;
use crate::wal_writer::{Callback, Request, WalWriter};
use crate::{
    ArchivedEvents, Disk, Error, ModerationCommand, Outcome, Record, RequestError, Result, Settings,
    Submission, TimeSource,
};

pub(crate) static NEVER_CANCELLED: AtomicBool = AtomicBool::new(false);

pub struct Db {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) state: Arc<State>,
    pub(crate) queue: Arc<Queue>,
    pub(crate) time: Arc<dyn TimeSource>,
    pub(crate) purge_turn: Mutex<()>,
    pub(crate) feed_turn: Mutex<()>,
    pub(crate) archive: OnceLock<Arc<dyn ArchivedEvents>>,
    executor: Executor,
    idle_histories: Mutex<Vec<History>>,
    requests: Sender<Request>,
    writer: Mutex<Writer>,
}

enum Writer {
    Thread(JoinHandle<()>),
    Stepped(Box<WalWriter>),
    Closed,
}

/// What a database that has no threads can be told to do next.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Log the next group of requests, or start a checkpoint or a save of the samples that is due.
    Write,
    /// Count what has been logged, and freeze the memtables if a checkpoint has started.
    Count,
    /// Try once to write the frozen memtables.
    Checkpoint,
    /// Start a checkpoint, or save the samples, although it is not due.
    StartCheckpoint,
    SaveSamples,
}

impl Db {
    /// Returns once the log is replayed and counted.
    pub fn open(disk: Arc<dyn Disk>, settings: Arc<Settings>) -> Result<Self> {
        Self::open_with(disk, settings, Arc::new(SystemTime { started: Instant::now() }), None)
    }

    /// Without threads: a stage runs only in [`step`](Self::step), or when another would wait for it. Before each
    /// record, `is_full` may say that the memtables are full although they are not.
    pub fn open_stepped(
        disk: Arc<dyn Disk>,
        settings: Arc<Settings>,
        time: Arc<dyn TimeSource>,
        is_full: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::open_with(disk, settings, time, Some(Box::new(is_full)))
    }

    fn open_with(
        disk: Arc<dyn Disk>,
        settings: Arc<Settings>,
        time: Arc<dyn TimeSource>,
        stepped: Option<FullWhen>,
    ) -> Result<Self> {
        let executor = Executor::new(settings.sum_bytes(), settings.sum_cache_bytes());
        let ingest = Ingest::open(disk.clone(), settings, time.clone(), stepped)?;
        let queue = ingest.applier.queue.clone();
        queue.catch_up();
        let (requests, receiver) = mpsc::channel();
        let writer = WalWriter::new(ingest, receiver, time.clone());
        let writer = Mutex::new(if queue.is_stepped() {
            Writer::Stepped(Box::new(writer))
        } else {
            Writer::Thread(spawn("log", move || writer.run()))
        });
        let state = queue.state.clone();
        let (purge_turn, feed_turn, archive, idle_histories) = Default::default();
        let db = Self {
            disk,
            state,
            queue,
            time,
            purge_turn,
            feed_turn,
            archive,
            executor,
            idle_histories,
            requests,
            writer,
        };
        // On a full disk, reads can still be served.
        if let Err(error) = db.finish_purges() {
            tracing::error!(%error, "a deletion or an erasure is still unfinished; ask for it again");
        }
        Ok(db)
    }

    /// Says whether there was anything to do. With threads it does nothing.
    pub fn step(&self, step: Step) -> bool {
        let Writer::Stepped(writer) = &mut *self.writer.lock() else { return false };
        match step {
            Step::Write => writer.step(false).is_some_and(|has_worked| has_worked),
            Step::Count => self.queue.count(),
            Step::Checkpoint => self.queue.write_checkpoint(),
            Step::StartCheckpoint => writer.start_checkpoint(true),
            Step::SaveSamples => writer.save_samples(true),
        }
    }

    /// `done` is called once the events are on disk. After a close it is dropped instead, like every other callback.
    pub fn write(&self, submission: Submission, done: impl FnOnce(Outcome) + Send + 'static) {
        self.send(Request::Write(submission, Box::new(done)));
    }

    /// Writes what a feed has read. Returns once the records are on disk, all or none of them.
    pub fn write_records(&self, records: Vec<Record>) -> Outcome {
        self.ask(|done| Request::Feed(records, done))
    }

    /// `done` gets the command's position in the log, once it is there.
    pub fn moderate(
        &self,
        stream: &str,
        command: ModerationCommand,
        done: impl FnOnce(Result<u64, RequestError>) + Send + 'static,
    ) {
        self.send(Request::Moderate(stream.into(), command, Box::new(done)));
    }

    /// Returns once all that was acknowledged is in the history.
    pub fn flush(&self) -> Result<(), RequestError> {
        self.ask(Request::Flush)
    }

    /// Scans then reach into it, and a stream is deleted from it too.
    pub fn set_archive(&self, archive: Arc<dyn ArchivedEvents>) {
        self.archive.get_or_init(|| archive);
    }

    /// It may read the history for seconds. `starts` are those of the trend list that the answer follows, if any.
    pub fn query(&self, query: &Query, starts: &Starts) -> Result<(Coverage, Answer), ReadError> {
        self.query_until(query, starts, &NEVER_CANCELLED)
    }

    /// The same, but a scan stops once it `is_cancelled`.
    pub fn query_until(
        &self,
        query: &Query,
        starts: &Starts,
        is_cancelled: &AtomicBool,
    ) -> Result<(Coverage, Answer), ReadError> {
        let run = |query: &Query| {
            self.with_history(|history| {
                self.executor.run(&self.source(Some(history), is_cancelled), query, starts)
            })
        };
        match self.by_summaries(query).map(|query| run(&query)) {
            // A recount keeps no summaries of dimensions.
            None | Some(Err(ReadError::ScopeNotCounted(_))) => run(query),
            Some(outcome) => outcome,
        }
    }

    /// For a query that only ranks a dimension, the same of that dimension's own summaries.
    fn by_summaries(&self, query: &Query) -> Option<Query> {
        let Selection { key: Some(key), filters, by_users: false } = &query.selection else { return None };
        let has_summaries = self.settings().has_dimension_summaries
            && self.state.with_meta(&query.stream, |meta| meta.dimensions.contains(key.name()))?;
        (has_summaries && filters.is_empty() && query.scope.is_world() && !key.has_depth()).then(|| Query {
            scope: Dimension::scope_of(key.name()),
            selection: Selection::default(),
            ..query.clone()
        })
    }

    /// The same without reading the history, or else [`ReadError::NotCached`].
    pub fn query_cached(&self, query: &Query) -> Result<(Coverage, Answer), ReadError> {
        let source = self.source(None, &NEVER_CANCELLED);
        match self.by_summaries(query).map(|query| self.executor.run_cached(&source, &query)) {
            None | Some(Err(ReadError::ScopeNotCounted(_))) => self.executor.run_cached(&source, query),
            Some(outcome) => outcome,
        }
    }

    /// Finishes the writes that were asked for, and then a last checkpoint. Queries still work afterwards.
    pub fn close(&self) {
        self.send(Request::Close);
        let writer = std::mem::replace(&mut *self.writer.lock(), Writer::Closed);
        match writer {
            Writer::Thread(thread) => thread.join().expect("a panic aborts"),
            Writer::Stepped(writer) => writer.run(),
            Writer::Closed => {}
        }
    }

    pub(crate) fn send(&self, request: Request) {
        self.requests.send(request).ok();
    }

    /// Waits for the outcome.
    pub(crate) fn ask<T: Send + 'static>(
        &self,
        request: impl FnOnce(Callback<Result<T, RequestError>>) -> Request,
    ) -> Result<T, RequestError> {
        let (sender, outcome) = mpsc::channel();
        self.send(request(Box::new(move |outcome| drop(sender.send(outcome)))));
        while self.queue.is_stepped() && self.step(Step::Write) {}
        outcome.recv().map_err(|_| Error::Closed)?
    }

    pub(crate) fn source<'a>(
        &'a self,
        history: Option<&'a History>,
        is_cancelled: &'a AtomicBool,
    ) -> Source<'a> {
        let wall_clock = self.time.now();
        Source {
            db: self,
            state: &self.state,
            history,
            wall_clock,
            weights: Default::default(),
            is_cancelled,
        }
    }

    /// Gives `read` a connection of its own. Without threads it needs none, and has the checkpointer's.
    pub(crate) fn with_history<T, E: From<Error>>(
        &self,
        read: impl FnOnce(&History) -> Result<T, E>,
    ) -> Result<T, E> {
        if self.queue.is_stepped() {
            return read(&self.queue.checkpointer()?.history);
        }
        let idle = self.idle_histories.lock().pop();
        let history = idle.map_or_else(|| History::open(&*self.disk), Ok)?;
        let outcome = read(&history);
        self.idle_histories.lock().push(history);
        outcome
    }
}
