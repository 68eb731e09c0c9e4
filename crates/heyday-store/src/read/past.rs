//! A scope's baseline, learnt from its packs and cached until they change.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use heyday_engine::live::{Bucket, Grain, Sum, WORLD, Window};
use heyday_trend::{Baseline, Past, Plan};

use super::Halt;
use super::snapshot::Span;
use super::sums::{Cached, Reading, Role, digest};

/// The world's baseline has as many items as its packs. The other scopes share this many, and each also keeps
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
        (span, Window::within(span.grain, times).buckets(span.grain))
    }
}

impl Past for Packed<'_> {
    type Error = Halt;

    fn first_traffic(&self, times: Range<i64>, is_fine: bool) -> Option<i64> {
        let (span, buckets) = self.buckets(times, is_fine);
        span.busy.range(buckets).next().map(|bucket| bucket.times().start)
    }

    fn add(&mut self, times: Range<i64>, is_fine: bool, sum: &mut Sum) -> Result<(), Halt> {
        let (span, buckets) = self.buckets(times, is_fine);
        self.reading.each_summary(span.packs_in(&buckets), |_, part| Ok(sum.add_summary(part)?))?;
        Ok(span.cells_in(&buckets).try_for_each(|cell| sum.add_counter(cell))?)
    }
}

impl Reading<'_> {
    pub fn plan(&self) -> Option<Plan> {
        let (window, _) = self.snapshot.window?;
        let times = window.times();
        let has_latest = window.grain == Grain::Minute && times.end - times.start > Plan::LATEST_MICROS;
        let share =
            if self.ask.scope == WORLD { MOST_ITEMS } else { SHARED_ITEMS / (self.snapshot.scopes + 1) };
        Some(Plan {
            latest: has_latest.then_some(times.end - Plan::LATEST_MICROS..times.end),
            window: times,
            period_micros: Grain::Hour.micros(),
            items: share.clamp(LEAST_ITEMS, MOST_ITEMS)..MOST_ITEMS,
            sum_bytes: self.reader.counts.settings.sum_bytes(),
        })
    }

    pub fn span(&self, grain: Grain, times: Range<i64>) -> Span {
        Span::take(&self.reader.counts, self.ask, Window::within(grain, times))
    }

    pub fn baseline(&self) -> Result<Arc<Baseline>, Halt> {
        let Some(plan) = self.plan() else { return Ok(Arc::default()) };
        let [coarse, fine] = plan.reach();
        let mut past =
            Packed { reading: self, spans: [self.span(Grain::Hour, coarse), self.span(Grain::Minute, 0..0)] };
        let is_young = plan.is_young(&past);
        if is_young {
            past.spans[1] = self.span(Grain::Minute, fine.clone());
        }
        let source = digest(|hash| {
            (plan.periods(), is_young.then_some(fine)).hash(hash);
            for span in &past.spans {
                span.busy.hash(hash);
                span.packs.iter().for_each(|pack| pack.id.hash(hash));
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
