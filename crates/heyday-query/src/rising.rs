//! The trend list of one scope, in three steps.
//!
//! 1. The counts of the window, and of its last minutes, are held against the baseline. That gives the *bursts*.
//! 2. Each burst is followed back to its start, which gives it its life cycle and its default score.
//! 3. The samples of posts and the stream's rules turn bursts into rows: one for each subject, and none that is
//!    being pushed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use heyday_core::{DAY, HOUR, Sum, round_down};
use heyday_sketch::Summary;
use heyday_trend::{
    Baseline, Bursts, Candidate, Formula, Outlook, Plan, SampleAccess, ScopeMask, StreamSamples, Trend,
    TrendFilter, TrendList, WindowCounts, detect_bursts,
};

use crate::cache::Slot;
use crate::execution::{Execution, digest_of};
use crate::{Layout, ReadError, StreamRules, SummarySource};

/// As long as any list of a server's may be.
pub const TREND_LIST_LEN: usize = 1_000;
/// Beyond so many leaders, counts are too uncertain to show a rise.
const MOST_KEYS: usize = 65_536;
/// The last minutes keep at least so many keys.
const WHOLE_NEWEST: usize = 1_000;

/// When the rises of an earlier list began. A start that was once found stays.
#[derive(Clone, Default)]
pub struct Starts(pub(crate) BTreeMap<Box<[u8]>, i64>);

impl Starts {
    pub fn of<'a>(rising: impl IntoIterator<Item = &'a Candidate>) -> Self {
        Self(rising.into_iter().filter_map(|it| Some((it.key.clone(), it.life?.started_at))).collect())
    }
}

/// The second half of a trend list, of up to `len` rows, for bursts in these times.
pub fn filter_bursts(
    bursts: Bursts,
    samples: &mut impl SampleAccess,
    stream: &StreamRules,
    scope: ScopeMask,
    times: Range<i64>,
    len: usize,
) -> TrendList {
    trend_filter(samples, stream, scope, times).trend_list(bursts, len)
}

fn trend_filter<'a, A>(
    samples: &'a mut A,
    stream: &'a StreamRules,
    scope: ScopeMask,
    times: Range<i64>,
) -> TrendFilter<'a, A> {
    TrendFilter {
        stream_samples: samples,
        rules: &stream.aliases.rules,
        times,
        scope,
        is_text: stream.aliases.is_text,
        min_users: stream.policy.min_users,
        signals: stream.policy.signals(stream.aliases.is_text),
        held_words: &stream.policy.held_words,
    }
}

impl<S: SummarySource> SampleAccess for &Execution<'_, S> {
    fn with_samples<T>(&mut self, step: impl FnOnce(&mut StreamSamples) -> T) -> T {
        self.source.with_samples(&self.query.stream, step)
    }
}

/// What bursts are detected in. Each alias is counted as its target.
struct Sums {
    window: Summary,
    /// The last five minutes, and the last two.
    latest: Option<Summary>,
    newest: Option<Summary>,
    is_text: bool,
    baseline: Arc<Baseline>,
}

impl Sums {
    fn counts(&self) -> WindowCounts<'_> {
        WindowCounts {
            window: &self.window,
            latest: self.latest.as_ref(),
            newest: self.newest.as_ref(),
            is_text: self.is_text,
        }
    }
}

impl<S: SummarySource> Execution<'_, S> {
    pub fn rising(&self, formula: Formula, starts: &Starts) -> Result<TrendList, ReadError> {
        let Some((plan, _)) = self.plan() else {
            return Ok(TrendList { is_learning: true, ..TrendList::default() });
        };
        let bursts = self.bursts(formula, TREND_LIST_LEN, starts)?;
        let mut list = self.trend_list(bursts);
        for rows in [&mut list.rising, &mut list.popular] {
            let terms = Vec::from_iter(rows.iter().map(|trend| (&*trend.figures.key, trend.figures.lower)));
            let are_private = self.are_private(self.window(), &terms);
            for (trend, is_private) in rows.iter_mut().zip(are_private) {
                trend.is_private |= is_private;
            }
        }
        for trend in
            list.rising.iter_mut().chain(&mut list.popular).chain(&mut list.held).filter(|_| !self.is_text())
        {
            trend.name = self.names(&[&trend.figures.key]).pop().flatten();
        }
        for trend in &mut list.rising {
            trend.since = trend.figures.life.map(|life| life.started_at);
        }
        self.count_day(&plan, list.rising.iter_mut().chain(&mut list.popular).collect())?;
        Ok(list)
    }

    pub fn bursts(&self, formula: Formula, len: usize, starts: &Starts) -> Result<Bursts, ReadError> {
        let Some((plan, layout)) = self.plan() else { return Ok(Bursts::default()) };
        let sums = self.sums(&plan, layout)?;
        let mut bursts = detect_bursts(sums.counts(), &sums.baseline, formula, self.rules(), len);
        self.trace(layout, formula, &sums.baseline, &mut bursts, starts)?;
        Ok(bursts)
    }

    pub fn outlook(&self) -> Result<Outlook, ReadError> {
        let Some((plan, layout)) = self.plan() else { return Ok(Outlook::default()) };
        let sums = self.sums(&plan, layout)?;
        let bursts =
            detect_bursts(sums.counts(), &sums.baseline, Formula::default(), self.rules(), TREND_LIST_LEN);
        let list = self.trend_list(bursts);
        let scope = ScopeMask::of(&self.query.scope);
        Ok(trend_filter(&mut &*self, &self.snapshot.stream, scope, self.window()).outlook(
            sums.counts(),
            &sums.baseline,
            &list,
        ))
    }

    fn trend_list(&self, bursts: Bursts) -> TrendList {
        let scope = ScopeMask::of(&self.query.scope);
        filter_bursts(bursts, &mut &*self, &self.snapshot.stream, scope, self.window(), TREND_LIST_LEN)
    }

    fn sums(&self, plan: &Plan, layout: &Layout) -> Result<Sums, ReadError> {
        let baseline = self.baseline()?;
        let parts = &self.snapshot.parts;
        let end = plan.window.end;
        let has_newest = plan.latest.is_some() && Plan::NEWEST_MICROS % layout.bucket_micros == 0;
        let seam = if has_newest { end - Plan::NEWEST_MICROS } else { self.settled_until() };

        // Only what follows the seam is added up each time. The last two minutes then lose their long tail.
        let mut tail = self.new_sum();
        self.add_all(parts, &(seam..end), &mut tail)?;
        tail.cut(MOST_KEYS);
        if has_newest {
            tail.cut(tail.entries().filter(|entry| entry.lower > 1).count().max(WHOLE_NEWEST));
        }
        let tail = tail.summary();

        let since = |start: i64| {
            if start >= seam {
                return self.joined(tail.clone(), start..end);
            }
            let mut sum = self.by_rate(plan, parts.stored_in(&(start..seam)), end - start, layout)?;
            sum.add_summary(&tail)?;
            for cell in parts.cells_in(&(start..seam)) {
                sum.add_counter(cell)?;
            }
            sum.cut(MOST_KEYS);
            self.joined(sum.summary(), start..end)
        };
        let window = since(plan.window.start)?;
        let latest = plan.latest.as_ref().map(|times| since(times.start)).transpose()?;
        let newest = if has_newest { Some(self.joined(tail, seam..end)?) } else { None };
        Ok(Sums { window, latest, newest, is_text: self.is_text(), baseline })
    }

    /// The sum of some parts, without the keys that are rare in a time of this length.
    fn by_rate(
        &self,
        plan: &Plan,
        stored: &[S::Part],
        micros: i64,
        layout: &Layout,
    ) -> Result<Sum, ReadError> {
        if layout.is_sliding {
            return self.add_up_by_rate(plan, stored, micros);
        }
        let mut sum = self.new_sum();
        sum.add_summary(&*self.cached_by_rate(plan, stored, micros)?)?;
        Ok(sum)
    }

    fn add_up_by_rate(&self, plan: &Plan, stored: &[S::Part], micros: i64) -> Result<Sum, ReadError> {
        let mut sum = Sum::with_long_tail(self.executor.sum_bytes, MOST_KEYS);
        self.add_stored(stored, &mut sum)?;
        plan.cut(&mut sum, micros);
        Ok(sum)
    }

    fn cached_by_rate(
        &self,
        plan: &Plan,
        stored: &[S::Part],
        micros: i64,
    ) -> Result<Arc<Summary>, ReadError> {
        self.cached(Slot::ByRate { micros }, digest_of(stored), || {
            Ok(self.add_up_by_rate(plan, stored, micros)?.summary())
        })
    }

    /// The counts of these times of the window, with each alias counted as its target.
    fn joined(&self, counts: Summary, times: Range<i64>) -> Result<Summary, ReadError> {
        let overlaps = self.overlaps(&self.snapshot.parts, &times, true)?;
        if let Cow::Owned(joined) =
            self.rules().join(&counts, |key| self.aliases().bounds_in(key, &counts, &overlaps))
        {
            return Ok(joined);
        }
        Ok(counts)
    }

    /// Gives each trend its count of the last 24 clock hours, the open one included.
    fn count_day(&self, plan: &Plan, trends: Vec<&mut Trend>) -> Result<(), ReadError> {
        if trends.is_empty() {
            return Ok(());
        }
        let end = round_down(plan.window.end - 1, HOUR) + HOUR;
        let day = self.parts(HOUR, end - DAY..end)?;
        let earlier = end - DAY..end - HOUR;
        let settled = self.cached_by_rate(plan, day.stored_in(&earlier), DAY - HOUR)?;
        let mut rest = day.clone();
        rest.stored = day.stored_in(&(earlier.end..end)).to_vec();
        let stored = crate::Parts { stored: day.stored, ..Default::default() };
        let overlaps = self.overlaps(&stored, &earlier, true)?;
        let keys = Vec::from_iter(trends.iter().map(|trend| &*trend.figures.key));
        let counts = self.count_keys(&rest, &(end - DAY..end), &keys)?;
        for (trend, in_rest) in trends.into_iter().zip(counts.bounds) {
            let before = self.aliases().bounds_in(&trend.figures.key, &settled, &overlaps);
            let in_window = if plan.window.start >= earlier.start { trend.figures.lower } else { 0 };
            trend.day_count = (before.lower + in_rest.lower).max(in_window);
        }
        Ok(())
    }
}
