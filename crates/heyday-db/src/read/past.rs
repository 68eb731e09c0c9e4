//! A scope's baseline, learnt from its segments and cached until they change.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use heyday_core::{Bucket, Resolution, Sum, WORLD, Window};
use heyday_trend::{Baseline, Past, Plan};

use super::ReadError;
use super::snapshot::Span;
use super::sums::{Cached, Reading, Role, digest};

/// The world's baseline has as many items as its segments. The other scopes share this many, and each also keeps
/// those that come often.
const MOST_ITEMS: usize = 32_768;
const SHARED_ITEMS: usize = 200_000;
const LEAST_ITEMS: usize = 256;

struct Packed<'a> {
    reading: &'a Reading<'a>,
    /// Hours, and minutes.
    spans: [Span; 2],
}

impl Packed<'_> {
    fn buckets(&self, times: Range<i64>, is_fine: bool) -> (&Span, Range<Bucket>) {
        let span = &self.spans[usize::from(is_fine)];
        (span, Window::within(span.resolution, times).buckets(span.resolution))
    }
}

impl Past for Packed<'_> {
    type Error = ReadError;

    fn first_traffic(&self, times: Range<i64>, is_fine: bool) -> Option<i64> {
        let (span, buckets) = self.buckets(times, is_fine);
        span.busy.range(buckets).next().map(|bucket| bucket.times().start)
    }

    fn add(&mut self, times: Range<i64>, is_fine: bool, sum: &mut Sum) -> Result<(), ReadError> {
        let (span, buckets) = self.buckets(times, is_fine);
        self.reading.each_summary(span.segments_in(&buckets), |_, part| Ok(sum.add_summary(part)?))?;
        Ok(span.cells_in(&buckets).try_for_each(|cell| sum.add_counter(cell))?)
    }
}

impl Reading<'_> {
    pub fn plan(&self) -> Option<Plan> {
        let (window, _) = self.snapshot.window?;
        let times = window.times();
        let has_latest =
            window.resolution == Resolution::Minute && times.end - times.start > Plan::LATEST_MICROS;
        let share =
            if self.ask.scope == WORLD { MOST_ITEMS } else { SHARED_ITEMS / (self.snapshot.scopes + 1) };
        Some(Plan {
            latest: has_latest.then_some(times.end - Plan::LATEST_MICROS..times.end),
            window: times,
            period_micros: Resolution::Hour.micros(),
            items: share.clamp(LEAST_ITEMS, MOST_ITEMS)..MOST_ITEMS,
            sum_bytes: self.reader.counts.settings.sum_bytes(),
        })
    }

    pub fn span(&self, resolution: Resolution, times: Range<i64>) -> Span {
        Span::take(&self.reader.counts, self.ask, Window::within(resolution, times))
    }

    pub fn baseline(&self) -> Result<Arc<Baseline>, ReadError> {
        let Some(plan) = self.plan() else { return Ok(Arc::default()) };
        let [coarse, fine] = plan.reach();
        let mut past = Packed {
            reading: self,
            spans: [self.span(Resolution::Hour, coarse), self.span(Resolution::Minute, 0..0)],
        };
        let is_young = plan.is_young(&past);
        if is_young {
            past.spans[1] = self.span(Resolution::Minute, fine.clone());
        }
        let source = digest(|hash| {
            (plan.periods(), is_young.then_some(fine)).hash(hash);
            for span in &past.spans {
                span.busy.hash(hash);
                span.segments.iter().for_each(|segment| segment.id.hash(hash));
                span.cells.iter().for_each(|(bucket, cell)| (bucket, cell.total()).hash(hash));
            }
        });
        let learn = || Ok(Cached::Baseline(Arc::new(Baseline::learn(&plan, &mut past)?)));
        let Cached::Baseline(baseline) = self.cached_from(Role::Baseline, source, learn)? else {
            unreachable!("a role has one kind of value")
        };
        Ok(baseline)
    }
}
