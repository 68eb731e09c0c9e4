//! A snapshot of every place's trends for each minute. They are made from the history, so those that PostgreSQL
//! has missed need no queue, and survive a restart.

use std::collections::BTreeMap;
use std::time::Duration;

use heyday_engine::MICROS_PER_SECOND;
use heyday_engine::live::{Grain, WORLD};
use heyday_store::{Clock, Halt, Listing, Refusal, wall_clock};

use super::Publisher;
use crate::breaker::PATIENTLY;
use crate::problem::Problem;
use crate::read::{timestamp, yield_to_others};

const MINUTE: i64 = Grain::Minute.micros();
/// On the wall clock, a minute's events are given this long to arrive.
const GRACE_MICROS: i64 = 5 * MICROS_PER_SECOND;
const POLL: Duration = Duration::from_secs(1);

pub(super) fn run(publisher: &mut Publisher<'_>) {
    yield_to_others();
    // Each stream's first missing minute, as far as is known.
    let mut missing = BTreeMap::<String, i64>::new();
    while !publisher.is_over() {
        let mut is_behind = false;
        for stream in publisher.streams() {
            let Some(now) = publisher.settled_until(&stream) else { continue };
            let next = missing.entry(stream.clone()).or_insert(Grain::Minute.bucket_of(now).times().start);
            is_behind |= publisher.write_next(&stream, next, now).is_ok_and(|is_behind| is_behind);
            publisher.app.metrics.observe_snapshots(&stream, (now - *next).max(0));
        }
        if !is_behind {
            std::thread::sleep(POLL);
        }
    }
}

impl Publisher<'_> {
    fn settled_until(&self, stream: &str) -> Option<i64> {
        match self.local.counting.settings.clock {
            Clock::Wall => Some(self.maker.fresh_at(stream, wall_clock()) - GRACE_MICROS),
            Clock::Event => self.maker.counts().newest(stream),
        }
    }

    /// Writes the first minute that is missing, and says whether there was one.
    fn write_next(&mut self, stream: &str, next: &mut i64, now: i64) -> Result<bool, Problem> {
        let snapshots = self.app.snapshots.as_ref().expect("the job needs them");
        let last =
            self.runtime.block_on(snapshots.call(PATIENTLY, |snapshots| snapshots.last_minute(stream)))?;
        *next = last.map_or(*next, |(last, _)| last + MINUTE);
        // With a minute to spare, since the horizon moves while a snapshot is made.
        let oldest = self.maker.counts().oldest_minute(stream, now) + Grain::Hour.micros() + 2 * MINUTE;
        let minute = oldest.max(*next);
        if minute > now {
            return Ok(false);
        }
        let mut places = Vec::<(u64, Listing)>::new();
        for (woeid, scope) in self.places() {
            if scope == WORLD || self.maker.counts().has_scope(stream, &scope) {
                match self.trends(stream, &scope, Some(minute)) {
                    Err(Halt::Refused(Refusal::ScopeNotCounted(_))) => {}
                    list => places.push((woeid, list.map_err(Refusal::from)?)),
                }
            }
        }
        if self.is_over() {
            return Ok(false);
        }
        self.runtime
            .block_on(snapshots.call(6 * PATIENTLY, |snapshots| snapshots.add(stream, minute, &places)))?;
        if minute > *next {
            let [from, until] = [*next, minute].map(|time| timestamp(Some(time)));
            tracing::error!(
                stream,
                from,
                until,
                "these minutes have no snapshots: they are beyond --minute-history"
            );
        }
        Ok(true)
    }
}
