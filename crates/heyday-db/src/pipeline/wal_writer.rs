//! The ingest stage's thread: group commit, and when to start a checkpoint.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use heyday_core::Batch;

use super::stages::Threads;
use super::{Answer, Request};
use crate::{Downstream, Ingest, Outcome, RequestError, Submission, wall_clock};

/// A group is at most about this many events, unless one request has more.
const GROUP_EVENTS: usize = 100_000;
const TICK: Duration = Duration::from_millis(250);
/// How often it looks whether a deferred write can go.
const POLL: Duration = Duration::from_millis(2);
/// Even with nothing new, old history and log must go.
const IDLE_CHECKPOINT: Duration = Duration::from_secs(600);

pub(super) struct WalWriter {
    pub ingest: Ingest,
    pub threads: Threads,
    pub last_checkpoint: Instant,
    /// Large writes that wait for a checkpoint to end, oldest first, so that small ones need not wait behind them.
    pub deferred: VecDeque<Write>,
}

pub(super) struct Write {
    submission: Submission,
    answer: Answer<Outcome>,
    /// About the most that it adds to the memtable.
    bytes: usize,
}

impl Write {
    fn new(submission: Submission, answer: Answer<Outcome>) -> Self {
        Self { bytes: submission.pieces.iter().map(Batch::counted_bytes).sum(), submission, answer }
    }
}

impl WalWriter {
    pub fn run(mut self, requests: &Receiver<Request>) {
        let every = Duration::from_micros(self.threads.counts.settings.checkpoint_micros as u64);
        let mut held_over = None;
        loop {
            let due = if self.ingest.has_news() { every } else { every.max(IDLE_CHECKPOINT) };
            if (self.last_checkpoint.elapsed() >= due || self.ingest.has_pending_rewrites())
                && self.threads.may_checkpoint(false)
            {
                self.start_checkpoint();
            }
            self.ingest.save_samples(wall_clock(), false);
            let patience = match self.deferred.front() {
                Some(write) if self.has_room(write.bytes) => Duration::ZERO,
                Some(_) => POLL,
                None => TICK,
            };
            match held_over.take().map_or_else(|| requests.recv_timeout(patience), Ok) {
                Ok(Request::Write(submission, answer)) => {
                    held_over = self.write_group(Some(Write::new(submission, answer)), requests)
                }
                Ok(Request::Feed(records, answer)) => answer(match self.fault() {
                    Some(fault) => Err(fault),
                    None => self
                        .write(|ingest, threads| vec![ingest.feed(records, wall_clock(), threads)])
                        .remove(0),
                }),
                Ok(Request::ModerationCommand(stream, command, answer)) => {
                    answer(self.ingest.command(&stream, command, wall_clock(), &mut self.threads));
                }
                Ok(Request::Checkpoint(answer)) => answer(self.checkpoint()),
                Ok(Request::Stop) | Err(RecvTimeoutError::Disconnected) => return self.stop(),
                Err(RecvTimeoutError::Timeout) => held_over = self.write_group(None, requests),
            }
        }
    }

    fn start_checkpoint(&mut self) {
        self.ingest.checkpoint(wall_clock(), &mut self.threads);
        self.last_checkpoint = Instant::now();
    }

    fn fault(&self) -> Option<RequestError> {
        self.threads.shared.stats().checkpoint_fault.clone()
    }

    fn checkpoint(&mut self) -> Result<(), RequestError> {
        if self.threads.may_checkpoint(true) {
            self.start_checkpoint();
            self.threads.may_checkpoint(true);
        }
        self.fault().map_or(Ok(()), Err)
    }

    fn stop(mut self) {
        while let Some(write) = self.deferred.pop_front() {
            self.write_all(vec![write]);
        }
        self.ingest.save_samples(wall_clock(), true);
        if self.ingest.has_news() && self.checkpoint().is_err() {
            tracing::warn!("stopping without a checkpoint; the next start replays the log");
        }
    }

    fn has_room(&self, bytes: usize) -> bool {
        self.threads.room().is_none_or(|room| bytes <= room)
    }

    fn is_small(&self, write: &Write) -> bool {
        write.bytes <= self.threads.counts.settings.small_write_bytes()
    }

    /// Writes what can go now of the deferred requests, this one, and those that wait behind it. Returns the first of
    /// another kind.
    fn write_group(&mut self, mut next: Option<Write>, requests: &Receiver<Request>) -> Option<Request> {
        let events =
            |write: &Write| 1 + write.submission.pieces.iter().map(|piece| piece.items.len()).sum::<usize>();
        let (mut group, mut size, mut bytes, mut other) = (Vec::new(), 0, 0, None);
        loop {
            if let Some(write) = next.take() {
                if self.is_small(&write) {
                    size += events(&write);
                    group.push(write);
                } else {
                    self.deferred.push_back(write);
                }
            }
            while size < GROUP_EVENTS
                && self.deferred.front().is_some_and(|write| self.has_room(bytes + write.bytes))
                && let Some(write) = self.deferred.pop_front()
            {
                (size, bytes) = (size + events(&write), bytes + write.bytes);
                group.push(write);
                // Only one can fill the memtable without waiting, since that starts a checkpoint.
                if bytes > self.threads.counts.settings.memtable_bytes() {
                    size = GROUP_EVENTS;
                }
            }
            if size >= GROUP_EVENTS {
                break;
            }
            match requests.try_recv() {
                Ok(Request::Write(submission, answer)) => next = Some(Write::new(submission, answer)),
                Ok(request) => other = Some(request),
                Err(_) => {}
            }
            if next.is_none() {
                break;
            }
        }
        self.write_all(group);
        other
    }

    fn write_all(&mut self, writes: Vec<Write>) {
        if writes.is_empty() {
            return;
        }
        self.threads.is_write_small = writes.iter().all(|write| self.is_small(write));
        let (group, answers): (Vec<_>, Vec<_>) =
            writes.into_iter().map(|it| (it.submission, it.answer)).unzip();
        // The memtable could not be closed, so they would grow without bound.
        let outcomes = match self.fault() {
            Some(fault) => vec![Err(fault); group.len()],
            None => self.write(|ingest, threads| ingest.write(group, wall_clock(), threads)),
        };
        self.threads.is_write_small = false;
        answers.into_iter().zip(outcomes).for_each(|(answer, outcome)| answer(outcome));
    }

    fn write(&mut self, write: impl FnOnce(&mut Ingest, &mut Threads) -> Vec<Outcome>) -> Vec<Outcome> {
        let position = self.ingest.position();
        let outcomes = write(&mut self.ingest, &mut self.threads);
        let fault = outcomes
            .iter()
            .filter_map(|outcome| outcome.as_ref().err())
            .find(|r| matches!(r, RequestError::Unavailable(_)));
        let mut stats = self.threads.shared.stats();
        if let Some(fault) = fault {
            if stats.log_fault.replace(fault.clone()).is_none() {
                tracing::error!(error = %fault, "the log cannot be written, so writes are refused");
            }
        } else if self.ingest.position() > position {
            stats.fsyncs += 1;
            if stats.log_fault.take().is_some() {
                tracing::info!("the log can be written again");
            }
        }
        let (keys, forgotten) = self.ingest.keys();
        if forgotten.checked_ilog2() > stats.forgotten_keys.checked_ilog2() {
            tracing::warn!(
                forgotten,
                "idempotency keys were forgotten within their hour; raise --max-idempotency-keys"
            );
        }
        (stats.idempotency_keys, stats.forgotten_keys) = (keys, forgotten);
        let held_back = self.ingest.held_back();
        if held_back.cap.sketched_hours.checked_ilog2() > stats.held_back.cap.sketched_hours.checked_ilog2() {
            tracing::info!(
                "an hour has too many users and items for an exact per-user cap; up to twice the cap passes"
            );
        }
        if held_back.cap.forgotten_pairs.checked_ilog2() > stats.held_back.cap.forgotten_pairs.checked_ilog2()
        {
            tracing::warn!(
                "the per-user cap has forgotten users within their hour, and lets more through; raise --memory"
            );
        }
        stats.held_back = held_back;
        outcomes
    }
}
