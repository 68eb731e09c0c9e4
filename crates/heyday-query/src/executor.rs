//! Running a query: taking a snapshot of its source, choosing the work by its subject, and trying again if the source
//! has changed meanwhile.

use std::cmp::Reverse;

use heyday_core::{Amount, NetBounds, Scope};
use heyday_trend::{Bursts, Formula};

use crate::cache::SumCache;
use crate::execution::Execution;
use crate::{Answer, Coverage, Query, ReadError, Starts, Subject, SummarySource};

/// Parts vanish under a reader only when a compaction ends, so one more try is nearly always enough.
const TRIES: usize = 8;
/// So many regions are searched for an item, countries first, and so many are given.
const PLACES_SEARCHED: usize = 600;
const PLACES_GIVEN: usize = 20;

/// It caches sums by the ids of their parts, so it serves one source, and any number of threads.
pub struct Executor {
    pub(crate) cache: SumCache,
    /// The memory of one sum, past which it drops its smallest keys.
    pub(crate) sum_bytes: usize,
}

impl Executor {
    pub fn new(sum_bytes: usize, cache_bytes: usize) -> Self {
        Self { cache: SumCache::new(cache_bytes), sum_bytes }
    }

    /// A trend keeps the start that it has in `starts`, which are those of the list that this one follows.
    pub fn run(
        &self,
        source: &impl SummarySource,
        query: &Query,
        starts: &Starts,
    ) -> Result<(Coverage, Answer), ReadError> {
        if let Subject::Places(item) = &query.subject {
            return Ok((Coverage::default(), Answer::Places(self.places(source, query, item)?)));
        }
        if query.needs_scan() {
            let (coverage, answer) =
                self.attempt(source, query, true, |execution| execution.answer(starts))?;
            // A scan has the events as they came, whatever a recount has made of them.
            return Ok((Coverage { reconciled: None, ..coverage }, answer));
        }
        // Cells that a reader holds cannot be freed, so slow sums are first made and cached without them.
        let mut warm_up = Execution::begin(self, source, query, true)?;
        if !std::mem::take(&mut warm_up.snapshot.parts.cells).is_empty() {
            warm_up.snapshot.parts.hidden_cells.clear();
            warm_up.snapshot.parts.negative_cells.clear();
            warm_up.warm_up().ok();
        }
        drop(warm_up);
        self.attempt(source, query, true, |execution| execution.answer(starts))
    }

    /// The same from cached sums and cells alone, which is quick, or else [`ReadError::NotCached`].
    pub fn run_cached(
        &self,
        source: &impl SummarySource,
        query: &Query,
    ) -> Result<(Coverage, Answer), ReadError> {
        match query.subject {
            _ if query.needs_scan() => Err(ReadError::NotCached),
            Subject::Top { .. }
            | Subject::Completions { .. }
            | Subject::AtLeast { .. }
            | Subject::Decayed { .. }
            | Subject::Item(_) => {
                self.attempt(source, query, false, |execution| execution.answer(&Starts::default()))
            }
            _ => Err(ReadError::NotCached),
        }
    }

    /// The first half of a trend list: what the counts say. A caller that has its samples only later gives these to
    /// [`filter_bursts`](crate::filter_bursts) then.
    pub fn bursts(
        &self,
        source: &impl SummarySource,
        query: &Query,
        formula: Formula,
        len: usize,
        starts: &Starts,
    ) -> Result<Bursts, ReadError> {
        let (_, bursts) =
            self.attempt(source, query, true, |execution| execution.bursts(formula, len, starts))?;
        Ok(bursts)
    }

    fn attempt<S: SummarySource, T>(
        &self,
        source: &S,
        query: &Query,
        may_read: bool,
        make: impl Fn(&Execution<'_, S>) -> Result<T, ReadError>,
    ) -> Result<(Coverage, T), ReadError> {
        for _ in 0..TRIES {
            let execution = Execution::begin(self, source, query, may_read)?;
            match make(&execution) {
                Err(ReadError::Outdated) => continue,
                made => return Ok((execution.snapshot.coverage, made?)),
            }
        }
        Err(ReadError::Outdated)
    }

    /// It caches no region's sum, which would push the lists' sums out.
    fn places(
        &self,
        source: &impl SummarySource,
        query: &Query,
        item: &str,
    ) -> Result<Vec<(Scope, NetBounds)>, ReadError> {
        let mut regions = source.scopes(&query.stream);
        regions.retain(|scope| scope.region().is_some());
        regions.sort_by_key(|scope| scope.len());
        let mut found = Vec::new();
        for scope in regions.into_iter().take(PLACES_SEARCHED) {
            let query = Query { scope, ..query.clone() };
            let counted = self.attempt(source, &query, true, |execution| {
                let key = execution.key_of(item)?;
                let added = execution.count_keys(&execution.snapshot.parts, &execution.window(), &[&key])?;
                Ok(NetBounds::new(added.bounds[0], execution.subtracted(&key)?.bounds[0], execution.unit()))
            });
            match counted {
                Ok((_, net)) if net.lower > Amount::default() => found.push((query.scope, net)),
                Ok(_) | Err(ReadError::ScopeNotCounted(_)) => {}
                Err(error) => return Err(error),
            }
        }
        found.sort_by_key(|(scope, bounds)| (Reverse(bounds.lower), scope.clone()));
        found.truncate(PLACES_GIVEN);
        Ok(found)
    }
}

impl<S: SummarySource> Execution<'_, S> {
    fn answer(&self, starts: &Starts) -> Result<Answer, ReadError> {
        Ok(match self.query.subject {
            Subject::Top { k } | Subject::Completions { k, .. } => Answer::Top(self.top(k)?),
            Subject::MarkedTop { k } => Answer::Top(self.marked_top(k)?),
            Subject::AtLeast { least, k, .. } => Answer::Top(self.at_least(least, k)?),
            Subject::Totals { step_micros } => Answer::Totals(self.totals(step_micros)?),
            Subject::Decayed { k, half_life_micros } => Answer::Decayed(self.decayed(k, half_life_micros)?),
            Subject::Rising(formula) => {
                let mut list = self.rising(formula, starts)?;
                list.round_to_whole(self.unit());
                Answer::Rising(list)
            }
            Subject::Causes { ref fields } => Answer::Causes(self.causes(fields)?),
            Subject::Outlook => Answer::Outlook(self.outlook()?),
            Subject::Item(ref item) => Answer::Item(self.item(item)?),
            Subject::Series { ref item, micros, step_micros } => {
                Answer::Series(self.series(item, micros, step_micros)?)
            }
            Subject::Days { ref keys, days } => Answer::Days(self.days(keys, days)?),
            Subject::Places(_) => unreachable!("each place has an execution of its own"),
        })
    }

    /// Caches the sums that the answer will need.
    fn warm_up(&self) -> Result<(), ReadError> {
        match self.query.subject {
            Subject::Rising(_) | Subject::Outlook => self.baseline().map(drop),
            Subject::Series { .. } | Subject::Totals { .. } | Subject::Days { .. } => Ok(()),
            _ => self.answer(&Starts::default()).map(drop),
        }
    }
}
