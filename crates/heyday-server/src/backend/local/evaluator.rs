//! Running a query on the database, and adding what only the server knows: how far its feeds are, what its forecasts
//! have learnt, and what the embedding model says.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use heyday_core::link_stream;
use heyday_db::{Clock, Db, wall_clock};
use heyday_query::{Answer, Coverage, Query, ReadError, Starts, Subject};
use heyday_trend::join_by_meaning;

use crate::backend::local::model_state::{Learnt, ModelState};
use crate::backend::local::review_queue::ReviewQueue;
use crate::backend::result::QueryResult;
use crate::config::Counting;

/// A result serves for this long. One that takes long to make serves for some times that, up to the second.
const LIFETIME: Duration = Duration::from_millis(450);
const LONGEST_LIFETIME: Duration = Duration::from_millis(2_000);
const LIFETIME_PER_COST: u32 = 20;
/// Counting is always a moment behind. Only a longer delay shows in `as_of`.
const NOTABLE_LAG_MICROS: i64 = 200_000;

pub(crate) struct Evaluator {
    pub db: Arc<Db>,
    pub counting: Arc<Counting>,
    /// What trend lists have held.
    pub review_queue: ReviewQueue,
    pub model_state: ModelState,
}

/// What the database may use for a query.
pub(crate) enum Reach<'a> {
    CachedSums,
    /// With the starts of the trend list that the answer follows, if any.
    History(&'a Starts),
    /// The same, and the events until it is cancelled.
    Events(&'a AtomicBool),
}

pub(crate) struct Evaluated {
    pub coverage: Coverage,
    pub answer: Answer,
    /// By the wall clock, it has all that was sent before this.
    pub fresh_at: i64,
}

impl Evaluator {
    /// By the wall clock, the time before which all that was sent to a stream is counted. While a feed is catching up
    /// for the first time, nobody can say, and it is 0 or less.
    pub fn fresh_at(&self, stream: &str, now: i64) -> i64 {
        let logged_until = self.counting.feed(stream).map_or(now, |feed| feed.caught_up_at().unwrap_or(0));
        logged_until - self.db.uncounted_since().map_or(0, |since| since.elapsed().as_micros() as i64)
    }

    pub fn evaluate(&self, query: &Query, reach: Reach<'_>) -> Result<Evaluated, ReadError> {
        let now = wall_clock();
        let fresh_at = self.fresh_at(&query.stream, now);
        let (mut coverage, mut answer) = match reach {
            Reach::CachedSums => self.db.query_cached(query)?,
            Reach::History(starts) => self.db.query(query, starts)?,
            Reach::Events(is_cancelled) => self.db.query_until(query, &Starts::default(), is_cancelled)?,
        };
        if let Answer::Rising(list) = &mut answer {
            let moment = coverage.moment().unwrap_or(0);
            let estimate = |learnt: &Learnt| learnt.precedents.estimate(moment, &mut list.rising);
            self.model_state.with(&query.stream, estimate);
            if let Some(embedder) =
                self.counting.embedder.as_ref().filter(|_| !link_stream::is(&query.stream))
            {
                join_by_meaning(&mut list.rising, &**embedder);
            }
        }
        if self.counting.settings.clock == Clock::Wall {
            let as_of = if now - fresh_at > NOTABLE_LAG_MICROS { fresh_at } else { now };
            coverage.as_of = (as_of > 0).then_some(as_of / 1_000 * 1_000);
        }
        Ok(Evaluated { coverage, answer, fresh_at })
    }

    /// The same, for the cache of results. `revision` is the database's from before the call.
    pub fn result(&self, query: &Query, reach: Reach<'_>, revision: u64) -> Result<QueryResult, ReadError> {
        let started = Instant::now();
        let now = wall_clock();
        let Evaluated { coverage, answer, fresh_at } = self.evaluate(query, reach)?;
        if let Answer::Rising(list) = &answer
            && query.at.is_none()
        {
            let start = coverage.times.as_ref().map_or(0, |times| times.start);
            self.review_queue.note(query, list, start, revision);
        }
        let by_cost = started.elapsed() * LIFETIME_PER_COST;
        let lifetime = match query.subject {
            // So that one reader's scans take no more than a third of the time.
            _ if query.needs_scan() => LIFETIME.max(3 * started.elapsed()),
            Subject::Rising(_) | Subject::Places(_) | Subject::Totals { .. } | Subject::Series { .. } => {
                by_cost.clamp(LIFETIME, LONGEST_LIFETIME)
            }
            // It looks a quarter of an hour ahead.
            Subject::Outlook => (5 * by_cost).clamp(LIFETIME, 5 * LONGEST_LIFETIME),
            _ => LIFETIME,
        };
        let behind = if query.at.is_none() && fresh_at > 0 { (now - fresh_at).max(0) } else { 0 };
        let behind = Duration::from_micros(behind as u64);
        Ok(QueryResult { started, behind, revision, ..QueryResult::new(query, coverage, answer, lifetime) })
    }
}
