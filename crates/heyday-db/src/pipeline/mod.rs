//! A thread for each stage of a write, so that parsing, fsync, counting and checkpoints overlap.

mod stages;
mod wal_writer;

use std::collections::VecDeque;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::stages::{Shared, Threads};
use self::wal_writer::WalWriter;
use crate::{
    Checkpointer, Counts, Disk, Error, HeldBack, ModerationCommand, Outcome, Record, RequestError, Settings,
    Submission, wall_clock,
};

type Answer<T> = Box<dyn FnOnce(T) + Send>;

enum Request {
    Write(Submission, Answer<Outcome>),
    Feed(Vec<Record>, Answer<Outcome>),
    ModerationCommand(String, ModerationCommand, Answer<Result<u64, RequestError>>),
    Checkpoint(Answer<Result<(), RequestError>>),
    Stop,
}

#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub memtable_bytes: usize,
    /// When the oldest event that is acknowledged but not yet counted was logged.
    pub uncounted_since: Option<Instant>,
    pub checkpoints: u64,
    pub checkpoint_failures: u64,
    pub last_checkpoint: Duration,
    pub fsyncs: u64,
    pub idempotency_keys: usize,
    pub forgotten_keys: u64,
    pub held_back: HeldBack,
    /// Why checkpoints are failing, and why the last write to the log did.
    pub checkpoint_fault: Option<RequestError>,
    pub log_fault: Option<RequestError>,
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    thread::Builder::new()
        .name(name.into())
        .spawn(|| crate::abort_on_panic(work))
        .expect("a thread can be started")
}

fn stopping() -> RequestError {
    RequestError::Unavailable("the server is stopping".into())
}

/// A running store.
pub struct Pipeline {
    pub counts: Arc<Counts>,
    shared: Arc<Shared>,
    checkpointer: Weak<Mutex<Checkpointer>>,
    requests: Sender<Request>,
    wal_writer: Mutex<Option<JoinHandle<()>>>,
}

impl Pipeline {
    /// Returns once the log is replayed and counted.
    pub fn start(disk: Arc<dyn Disk>, settings: Arc<Settings>) -> Result<Self, Error> {
        let (ingest, threads) = crate::open(disk, settings, wall_clock(), Threads::start)?;
        threads.catch_up();
        threads.shared.stats().idempotency_keys = ingest.keys().0;
        let (counts, shared, (requests, receiver)) =
            (threads.counts.clone(), threads.shared.clone(), mpsc::channel());
        let checkpointer = threads.checkpointer.clone();
        let wal_writer =
            WalWriter { ingest, threads, last_checkpoint: Instant::now(), deferred: VecDeque::new() };
        let wal_writer = Mutex::new(Some(spawn("log", move || wal_writer.run(&receiver))));
        Ok(Self { counts, shared, checkpointer, requests, wal_writer })
    }

    /// `answer` is called once the events are on disk. After a stop it is dropped instead.
    pub fn write(&self, submission: Submission, answer: impl FnOnce(Outcome) + Send + 'static) {
        self.requests.send(Request::Write(submission, Box::new(answer))).ok();
    }

    /// Returns once the records are on disk, all or none of them.
    pub fn feed(&self, records: Vec<Record>) -> Outcome {
        let (sender, outcome) = mpsc::channel();
        self.requests.send(Request::Feed(records, Box::new(move |outcome| drop(sender.send(outcome))))).ok();
        outcome.recv().map_err(|_| stopping())?
    }

    /// `answer` gets the command's position in the log, once it is there.
    pub fn command(
        &self,
        stream: &str,
        command: ModerationCommand,
        answer: impl FnOnce(Result<u64, RequestError>) + Send + 'static,
    ) {
        self.requests.send(Request::ModerationCommand(stream.into(), command, Box::new(answer))).ok();
    }

    pub fn checkpoint(&self, answer: impl FnOnce(Result<(), RequestError>) + Send + 'static) {
        self.requests.send(Request::Checkpoint(Box::new(answer))).ok();
    }

    /// Returns once all that was acknowledged is in the history.
    pub fn settle(&self) -> Result<(), RequestError> {
        let (sender, outcome) = mpsc::channel();
        self.checkpoint(move |outcome| drop(sender.send(outcome)));
        outcome.recv().map_err(|_| stopping())?
    }

    /// Runs `work` between two checkpoints.
    pub fn with_checkpointer<T>(
        &self,
        work: impl FnOnce(&mut Checkpointer, &Counts) -> T,
    ) -> Result<T, RequestError> {
        Ok(work(&mut self.checkpointer.upgrade().ok_or_else(stopping)?.lock(), &self.counts))
    }

    /// As in the [`Stats`].
    pub fn uncounted_since(&self) -> Option<Instant> {
        self.shared.stats().uncounted_since
    }

    pub fn stats(&self) -> Stats {
        self.shared.stats().clone()
    }

    /// Finishes the writes that were asked for, and then a last checkpoint.
    pub fn stop(&self) {
        self.requests.send(Request::Stop).ok();
        self.wal_writer
            .lock()
            .take()
            .into_iter()
            .for_each(|wal_writer| wal_writer.join().expect("a panic aborts"));
    }
}
