//! The journal's thread: group commit, and when to start a checkpoint.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::stages::Threads;
use super::{Answer, Request};
use crate::{Downstream, Journal, Outcome, Refusal, Submission, wall_clock};

/// A group is at most about this many events, unless one request has more.
const GROUP_EVENTS: usize = 100_000;
const TICK: Duration = Duration::from_millis(250);
/// Even with nothing new, old history and log must go.
const IDLE_CHECKPOINT: Duration = Duration::from_secs(600);

pub(super) struct Scribe {
    pub journal: Journal,
    pub threads: Threads,
    pub last_checkpoint: Instant,
}

impl Scribe {
    pub fn run(mut self, requests: &Receiver<Request>) {
        let every = Duration::from_micros(self.threads.counts.settings.checkpoint_micros as u64);
        let mut held_over = None;
        loop {
            let due = if self.journal.has_news() { every } else { every.max(IDLE_CHECKPOINT) };
            if (self.last_checkpoint.elapsed() >= due || self.journal.has_debts())
                && self.threads.may_checkpoint(false)
            {
                self.start_checkpoint();
            }
            self.journal.save_recall(wall_clock(), false);
            match held_over.take().map_or_else(|| requests.recv_timeout(TICK), Ok) {
                Ok(Request::Write(submission, answer)) => {
                    held_over = self.write_group(submission, answer, requests)
                }
                Ok(Request::Feed(records, answer)) => answer(match self.fault() {
                    Some(fault) => Err(fault),
                    None => self
                        .write(|journal, threads| vec![journal.feed(records, wall_clock(), threads)])
                        .remove(0),
                }),
                Ok(Request::Order(stream, order, answer)) => {
                    answer(self.journal.order(&stream, order, wall_clock(), &mut self.threads));
                }
                Ok(Request::Checkpoint(answer)) => answer(self.checkpoint()),
                Ok(Request::Stop) | Err(RecvTimeoutError::Disconnected) => return self.stop(),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }

    fn start_checkpoint(&mut self) {
        self.journal.checkpoint(wall_clock(), &mut self.threads);
        self.last_checkpoint = Instant::now();
    }

    fn fault(&self) -> Option<Refusal> {
        self.threads.shared.stats().checkpoint_fault.clone()
    }

    fn checkpoint(&mut self) -> Result<(), Refusal> {
        if self.threads.may_checkpoint(true) {
            self.start_checkpoint();
            self.threads.may_checkpoint(true);
        }
        self.fault().map_or(Ok(()), Err)
    }

    fn stop(mut self) {
        self.journal.save_recall(wall_clock(), true);
        if self.journal.has_news() && self.checkpoint().is_err() {
            tracing::warn!("stopping without a checkpoint; the next start replays the log");
        }
    }

    /// Writes this request and those that wait behind it. Returns the first of another kind.
    fn write_group(
        &mut self,
        first: Submission,
        answer: Answer<Outcome>,
        requests: &Receiver<Request>,
    ) -> Option<Request> {
        let events = |submission: &Submission| {
            1 + submission.pieces.iter().map(|piece| piece.items.len()).sum::<usize>()
        };
        let (mut size, mut group, mut answers, mut other) = (events(&first), vec![first], vec![answer], None);
        while size < GROUP_EVENTS
            && other.is_none()
            && let Ok(request) = requests.try_recv()
        {
            match request {
                Request::Write(submission, answer) => {
                    size += events(&submission);
                    group.push(submission);
                    answers.push(answer);
                }
                request => other = Some(request),
            }
        }

        // Open cells could not be closed, so they would grow without bound.
        let outcomes = match self.fault() {
            Some(fault) => vec![Err(fault); group.len()],
            None => self.write(|journal, threads| journal.write(group, wall_clock(), threads)),
        };
        answers.into_iter().zip(outcomes).for_each(|(answer, outcome)| answer(outcome));
        other
    }

    fn write(&mut self, write: impl FnOnce(&mut Journal, &mut Threads) -> Vec<Outcome>) -> Vec<Outcome> {
        let position = self.journal.position();
        let outcomes = write(&mut self.journal, &mut self.threads);
        let fault = outcomes
            .iter()
            .filter_map(|outcome| outcome.as_ref().err())
            .find(|r| matches!(r, Refusal::Unavailable(_)));
        let mut stats = self.threads.shared.stats();
        if let Some(fault) = fault {
            if stats.log_fault.replace(fault.clone()).is_none() {
                tracing::error!(error = %fault, "the log cannot be written, so writes are refused");
            }
        } else if self.journal.position() > position {
            stats.fsyncs += 1;
            if stats.log_fault.take().is_some() {
                tracing::info!("the log can be written again");
            }
        }
        let (keys, forgotten) = self.journal.keys();
        if forgotten.checked_ilog2() > stats.forgotten_keys.checked_ilog2() {
            tracing::warn!(
                forgotten,
                "idempotency keys were forgotten within their hour; raise --max-idempotency-keys"
            );
        }
        (stats.idempotency_keys, stats.forgotten_keys) = (keys, forgotten);
        let held_back = self.journal.held_back();
        if held_back.forgotten_pairs.checked_ilog2() > stats.held_back.forgotten_pairs.checked_ilog2() {
            tracing::warn!(
                "the per-user cap has forgotten users within their hour, and lets more through; raise --memory"
            );
        }
        stats.held_back = held_back;
        outcomes
    }
}
