//! What is rising in one scope.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use heyday_core::{Resolution, Sum, Window};
use heyday_sketch::Summary;
use heyday_trend::{
    Baseline, Formula, Outlook, Plan, Trend, TrendFilter, TrendList, WindowCounts, detect_bursts,
};

use super::public::mask_of;
use super::snapshot::Span;
use super::sums::{Cached, Head, Reading, Role};
use super::{Ask, Coverage, ReadError, Reader};
use crate::History;
use crate::history::Segment;
use crate::sample_store::LockedSamples;

/// As long as any list may be.
const LIST_LEN: usize = 1_000;
/// Beyond so many leaders, counts are too uncertain to show a rise.
const MOST_SURVEYED: usize = 65_536;
/// The last two minutes keep at least so many keys.
const WHOLE_NEWEST: usize = 1_000;
pub(super) const DAY: i64 = 24 * Resolution::Hour.micros();

impl Reader {
    /// The start of a trend is looked for only if the `earlier` trend list lacks it.
    pub fn trend_list(
        &self,
        history: &History,
        ask: Ask<'_>,
        formula: Formula,
        earlier: Option<&TrendList>,
        wall_clock: i64,
    ) -> Result<(Coverage, TrendList), ReadError> {
        self.rehearse(Some(history), ask, wall_clock, |reading| reading.baseline());
        self.attempt(Some(history), ask, wall_clock, |reading| {
            let Some(plan) = reading.plan() else {
                return Ok(TrendList { is_learning: true, ..TrendList::default() });
            };
            let mut trend_list = reading.trend_list(&plan, formula, |_, _, _, trend_list| trend_list)?;
            reading.trace(&plan, formula, &mut trend_list.rising, earlier)?;
            reading
                .count_day(&plan, trend_list.rising.iter_mut().chain(&mut trend_list.popular).collect())?;
            Ok(trend_list)
        })
    }

    /// The items that are nearest to rising.
    pub fn outlook(
        &self,
        history: &History,
        ask: Ask<'_>,
        wall_clock: i64,
    ) -> Result<(Coverage, Outlook), ReadError> {
        self.rehearse(Some(history), ask, wall_clock, |reading| reading.baseline());
        self.attempt(Some(history), ask, wall_clock, |reading| {
            let Some(plan) = reading.plan() else { return Ok(Outlook::default()) };
            reading.trend_list(&plan, Formula::default(), |filter, counts, baseline, trend_list| {
                filter.outlook(counts, baseline, &trend_list)
            })
        })
    }
}

impl Reading<'_> {
    /// The sum of some segments that span this long, without its rarest keys.
    fn by_rate(&self, plan: &Plan, segments: &[Segment], micros: i64) -> Result<Arc<Head>, ReadError> {
        let head = self.cached(Role::ByRate { micros }, segments, || {
            let mut sum = self.new_sum();
            self.each_summary(segments, |_, part| Ok(sum.add_summary(part)?))?;
            plan.cut(&mut sum, micros);
            Ok(Cached::Head(Arc::new(Head { summary: sum.summary(), was_exact: false })))
        })?;
        let Cached::Head(head) = head else { unreachable!("a role has one kind of value") };
        Ok(head)
    }

    /// The sum of some summaries, some segments, and the cells of these times.
    fn sum_of(&self, parts: &[&Summary], segments: &[Segment], times: Range<i64>) -> Result<Sum, ReadError> {
        let mut sum = self.new_sum();
        parts.iter().try_for_each(|part| sum.add_summary(part))?;
        self.each_summary(segments, |_, part| Ok(sum.add_summary(part)?))?;
        let mut cells =
            self.snapshot.cells.iter().filter(|(bucket, _)| times.contains(&bucket.times().start));
        cells.try_for_each(|(_, cell)| sum.add_counter(cell))?;
        sum.cut(MOST_SURVEYED);
        Ok(sum)
    }

    /// The counts of the window, and if it has them, of its last five minutes and of its last two.
    fn looks(&self, plan: &Plan) -> Result<(Summary, Option<[Summary; 2]>), ReadError> {
        let (segments, end) = (&self.snapshot.segments, plan.window.end);
        let Some(latest) = &plan.latest else {
            let (settled, newest) = segments.split_at(self.snapshot.settled);
            let settled = self.by_rate(plan, settled, end - plan.window.start)?;
            return Ok((self.sum_of(&[&settled.summary], newest, plan.window.clone())?.summary(), None));
        };
        // Only what follows the seam is added up each time, and then without its long tail.
        let first_from = |time: i64| segments.partition_point(|segment| segment.bucket.times().start < time);
        let seam = end - Plan::NEWEST_MICROS;
        let mut newest = self.sum_of(&[], &segments[first_from(seam)..], seam..end)?;
        newest.cut(newest.entries().filter(|entry| entry.lower > 1).count().max(WHOLE_NEWEST));
        let newest = newest.summary();
        let since = |start: i64| {
            let before = self.by_rate(plan, &segments[first_from(start)..first_from(seam)], end - start)?;
            Ok::<_, ReadError>(self.sum_of(&[&before.summary, &newest], &[], start..seam)?.summary())
        };
        Ok((since(plan.window.start)?, Some([since(latest.start)?, newest])))
    }

    /// The counts of these last times of the window, with each alias counted as its target.
    fn joined<'s>(&self, counts: &'s Summary, times: Range<i64>) -> Result<Cow<'s, Summary>, ReadError> {
        let (snapshot, segments) = (&self.snapshot, &self.snapshot.segments);
        let segments =
            &segments[segments.partition_point(|segment| segment.bucket.times().start < times.start)..];
        let overlaps = self.overlaps(segments, &snapshot.overlap_cells, times, true)?;
        Ok(snapshot.rules.join(counts, |key| snapshot.aliases.bounds_in(key, counts, &overlaps)))
    }

    /// `finish` gets the trend list with what it was made from.
    fn trend_list<T>(
        &self,
        plan: &Plan,
        formula: Formula,
        finish: impl FnOnce(&mut TrendFilter<'_, LockedSamples<'_>>, WindowCounts<'_>, &Baseline, TrendList) -> T,
    ) -> Result<T, ReadError> {
        let (snapshot, counts, baseline) = (&self.snapshot, &self.reader.counts, self.baseline()?);
        let (unjoined, ends) = self.looks(plan)?;
        let (window, mut latest, mut newest) = (self.joined(&unjoined, plan.window.clone())?, None, None);
        if let Some(([of_latest, of_newest], times)) = ends.as_ref().zip(plan.latest.clone()) {
            newest = Some(self.joined(of_newest, times.end - Plan::NEWEST_MICROS..times.end)?);
            latest = Some(self.joined(of_latest, times)?);
        }
        let looks = WindowCounts { window: &window, latest: latest.as_deref(), newest: newest.as_deref() };
        let bursts = detect_bursts(looks, &baseline, formula, &snapshot.rules, LIST_LEN);

        let policy = counts.settings.policy(self.ask.stream);
        let mut filter = TrendFilter {
            stream_samples: &mut LockedSamples {
                sample_store: &counts.sample_store,
                stream: self.ask.stream,
            },
            rules: &snapshot.rules,
            times: plan.window.clone(),
            scope: mask_of(self.ask.scope),
            is_text: snapshot.is_text,
            min_users: policy.min_users,
            signals: policy.signals(snapshot.is_text),
            holds: true,
        };
        let mut trend_list = filter.trend_list(bursts, LIST_LEN);
        for rows in [&mut trend_list.rising, &mut trend_list.popular] {
            let terms = rows.iter().map(|trend| (&*trend.figures.key, trend.figures.lower));
            let are_private = self.reader.are_private(self.ask, plan.window.clone(), terms);
            rows.iter_mut().zip(are_private).for_each(|(trend, is_private)| trend.is_private |= is_private);
        }
        Ok(finish(&mut filter, looks, &baseline, trend_list))
    }

    fn count_day(&self, plan: &Plan, trends: Vec<&mut Trend>) -> Result<(), ReadError> {
        if trends.is_empty() {
            return Ok(());
        }
        let last = Resolution::Hour.bucket_of(plan.window.end - 1);
        let day = Window::ending_with(last, DAY);
        let (span, earlier) =
            (self.span(Resolution::Hour, day.times()), day.buckets(Resolution::Hour).start..last);
        let settled = self.by_rate(plan, span.segments_in(&earlier), DAY - Resolution::Hour.micros())?;
        let overlaps =
            self.overlaps(span.segments_in(&earlier), &[], day.times().start..last.times().start, true)?;
        let rest = Span { segments: span.segments_in(&(last..last.next())).to_vec(), ..span };
        let keys = Vec::from_iter(trends.iter().map(|trend| &*trend.figures.key));
        let (_, counts) = self.tally(&rest, day.buckets(Resolution::Hour), &keys)?;
        for (trend, count) in trends.into_iter().zip(counts) {
            let before = self.snapshot.aliases.bounds_in(&trend.figures.key, &settled.summary, &overlaps);
            let in_window = if plan.window.start >= day.times().start { trend.figures.lower } else { 0 };
            trend.day_count = (before.lower + count.lower).max(in_window);
        }
        Ok(())
    }
}
