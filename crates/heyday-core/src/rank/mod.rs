//! Turning one scope's partials, in order of bucket, into the list of each window that has any. A running sum gains
//! each bucket as it enters the window and loses it as it leaves. So the work is in proportion to the entries added
//! and the items listed, however many buckets a window has.

mod leaders;
mod sum;
mod tournament;

use self::leaders::Leaders;
use self::sum::WindowSum;
use crate::{CountPlan, Error, List, Partial, ScopeValue};

/// Take every list from [`next_list_before`](Self::next_list_before) before adding a partial.
pub struct Ranker {
    plan: CountPlan,
    scope: ScopeValue,
    now: i64,
    budget_bytes: usize,
    sum: WindowSum,
    leaders: Leaders,
    next_end: i64,
    last_end: i64,
}

impl Ranker {
    /// The last window is the first that ends after `now`.
    pub fn new(plan: CountPlan, scope: ScopeValue, now: i64, budget_bytes: usize) -> Self {
        let last_end = plan.windows.map_or(1, |windows| windows.end_after(windows.bucket_of(now)));
        let (sum, leaders) = Self::empty(&plan, now);
        Self { plan, scope, now, budget_bytes, sum, leaders, next_end: last_end, last_end }
    }

    fn empty(plan: &CountPlan, now: i64) -> (WindowSum, Leaders) {
        let slides =
            plan.windows.is_some_and(|windows| windows.step().is_some_and(|step| step < windows.buckets()));
        let half_life = plan.half_life_micros;
        (WindowSum::new(slides, half_life), Leaders::new(half_life.map(|half_life| (half_life, now))))
    }

    fn first_bucket(&self) -> i64 {
        self.next_end - self.plan.windows.map_or(1, |windows| windows.buckets())
    }

    /// Adds a partial, unless no window holds its bucket.
    ///
    /// After [`Error::Full`], start again on the parts from [`Partial::split`].
    pub fn add(&mut self, partial: Partial) -> Result<(), Error> {
        if let Some(windows) = self.plan.windows
            && windows.step().is_some()
            && self.sum.newest_bucket().is_none()
        {
            self.next_end = windows.end_after(partial.bucket);
        }
        if !(self.first_bucket()..self.last_end).contains(&partial.bucket) {
            return Ok(());
        }
        self.sum.add(partial, self.budget_bytes, |sum, slot| self.leaders.note(sum, slot))
    }

    /// The list of the next window that is over when `bucket` starts.
    pub fn next_list_before(&mut self, bucket: i64) -> Option<List> {
        let newest_bucket = self.sum.newest_bucket()?;
        if self.next_end > bucket.min(self.last_end) {
            return None;
        }
        let list = self.leaders.list(&self.sum, self.plan.k);
        let list = List { scope: self.scope.clone(), end: self.next_end, ..list };

        let step = self.plan.windows.and_then(|windows| windows.step());
        self.next_end += step.unwrap_or(1);
        if step.is_none() || newest_bucket < self.first_bucket() {
            (self.sum, self.leaders) = Self::empty(&self.plan, self.now);
        } else {
            self.sum.expire(self.first_bucket(), |sum, slot| self.leaders.note(sum, slot));
        }
        Some(list)
    }

    /// The remaining lists.
    pub fn finish(mut self) -> impl Iterator<Item = List> {
        std::iter::from_fn(move || self.next_list_before(i64::MAX))
    }
}
