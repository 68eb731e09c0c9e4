//! A snapshot of every place's trends for each minute. They are made from the history, so those that PostgreSQL
//! has missed need no queue, and survive a restart. One whose hour has since had more events, or a
//! recount, is made again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use heyday_core::{HOUR, MICROS_PER_SECOND, MINUTE, Resolution};
use heyday_db::{Clock, Edition, MinuteTotals, wall_clock};
use heyday_query::ReadError;

use crate::backend::local::yield_to_others;
use crate::json::timestamp;
use crate::problem::{Problem, Result};
use crate::stores::{Guarded, Listing, PATIENTLY, Snapshots};
use crate::tasks::publish::publisher::Publisher;

/// On the wall clock, a minute's events are given this long to arrive.
const GRACE_MICROS: i64 = 5 * MICROS_PER_SECOND;
const POLL: Duration = Duration::from_secs(1);
const REVIEW: Duration = Duration::from_secs(5);

/// What one stream's snapshots need.
struct Work {
    stream: String,
    /// The first missing minute, as far as is known.
    missing: i64,
    /// Minutes that lack events or a recount, oldest first, and when they were last looked for.
    short: Vec<i64>,
    reviewed: Instant,
    totals: MinuteTotals,
}

pub(crate) fn run(publisher: &mut Publisher<'_>) {
    yield_to_others(5);
    let mut all = BTreeMap::<String, Work>::new();
    while !publisher.is_over() {
        let mut has_more = false;
        for stream in publisher.streams() {
            let Some(now) = publisher.settled_until(&stream) else { continue };
            let work = all.entry(stream.clone()).or_insert_with(|| Work {
                stream,
                missing: Resolution::Minute.bucket_of(now).times().start,
                short: Vec::new(),
                reviewed: Instant::now(),
                totals: MinuteTotals::default(),
            });
            has_more |= match publisher.write_next(work, now) {
                Ok(false) => publisher.amend_next(work, now).unwrap_or(false),
                written => written.is_ok(),
            };
            publisher.app.metrics.observe_snapshots(&work.stream, (now - work.missing).max(0));
        }
        if !has_more {
            std::thread::sleep(POLL);
        }
    }
}

impl<'a> Publisher<'a> {
    fn snapshots(&self) -> &'a Guarded<dyn Snapshots> {
        self.app.stores.snapshots.as_ref().expect("the job needs them")
    }

    fn settled_until(&self, stream: &str) -> Option<i64> {
        match self.evaluator.counting.settings.clock {
            Clock::Wall => Some(self.evaluator.fresh_at(stream, wall_clock()) - GRACE_MICROS),
            Clock::Event => self.evaluator.db.newest(stream),
        }
    }

    /// With a minute to spare, since the horizon moves while a snapshot is made.
    fn oldest_possible(&self, stream: &str, now: i64) -> i64 {
        self.evaluator.db.oldest_minute(stream, now) + HOUR + 2 * MINUTE
    }

    fn editions(&self, work: &mut Work, minutes: &[i64]) -> Result<Vec<Edition>, ReadError> {
        self.evaluator.db.editions(&work.stream, minutes, &mut work.totals)
    }

    /// Writes the first minute that is missing, and says whether there was one.
    fn write_next(&mut self, work: &mut Work, now: i64) -> Result<bool> {
        let stream = &work.stream.clone();
        let last = self.runtime.block_on(self.snapshots().call(PATIENTLY, |it| it.last_minute(stream)))?;
        // Snapshots from a clock that was far ahead must not hold up all others until that time comes.
        let is_possible = |minute: i64| minute <= wall_clock() + HOUR;
        match last {
            Some((last, _)) if is_possible(last) => work.missing = last + MINUTE,
            _ if is_possible(work.missing) => {}
            _ => work.missing = Resolution::Minute.bucket_of(now).times().start,
        }
        let minute = self.oldest_possible(stream, now).max(work.missing);
        if minute > now {
            return Ok(false);
        }
        self.write(work, minute)?;
        if minute > work.missing {
            let [from, until] = [work.missing, minute].map(timestamp);
            let message = "these minutes have no snapshots: they are beyond --minute-history";
            tracing::error!(stream, from, until, "{message}");
        }
        work.missing = minute + MINUTE;
        Ok(true)
    }

    /// Writes the newest minute that lacks events again, and says whether there was one.
    fn amend_next(&mut self, work: &mut Work, now: i64) -> Result<bool> {
        let oldest = self.oldest_possible(&work.stream, now);
        if work.short.is_empty() && work.reviewed.elapsed() >= REVIEW {
            work.reviewed = Instant::now();
            work.totals.forget_before(oldest - HOUR);
            let due = self.snapshots().call(PATIENTLY, |it| it.due_for_review(&work.stream, oldest));
            let (minutes, stored): (Vec<i64>, Vec<Edition>) = self.runtime.block_on(due)?.into_iter().unzip();
            let editions = self.editions(work, &minutes)?;
            work.short
                .extend((0..minutes.len()).filter(|&at| editions[at] > stored[at]).map(|at| minutes[at]));
        }
        let Some(minute) = work.short.pop().filter(|&minute| minute >= oldest) else { return Ok(false) };
        // What began to rise after that minute says nothing of it.
        let starts = std::mem::take(&mut self.starts);
        let written = self.write(work, minute);
        self.starts = starts;
        written.map(|()| true)
    }

    fn write(&mut self, work: &mut Work, minute: i64) -> Result<()> {
        // The edition comes first, so that every list has at least those events.
        let edition = self.editions(work, &[minute])?[0];
        let stream = &*work.stream;
        let mut places = Vec::<(u64, Listing)>::new();
        for (woeid, scope) in self.places() {
            if scope.is_world() || self.evaluator.db.has_scope(stream, &scope) {
                match self.trends(stream, &scope, Some(minute)) {
                    Err(ReadError::ScopeNotCounted(_)) => {}
                    list => places.push((woeid, list?)),
                }
            }
        }
        if self.is_over() {
            return Err(Problem::stopping());
        }
        let put = self.snapshots().call(6 * PATIENTLY, |it| it.put(stream, minute, edition, &places));
        self.runtime.block_on(put)
    }
}
