//! The window, and the periods of its length that say what is usual.

use std::ops::Range;
use std::sync::Mutex;

use heyday_core::Amount;

use super::{ExplainQuery, OpenEvents, Scan};
use crate::ReadError;
use crate::scan::Selector;

const MAX_OTHERS: usize = 24;
/// Where the events begin within the furthest period, it is used if they fill this much of it. Less will do if there is
/// no other.
const LEAST_FILLED: [f64; 2] = [0.5, 0.05];
/// Beyond this multiple of the usual total, a period is itself unusual.
pub(super) const MOST_CALM: f64 = 2.0;

/// A figure for the window, and then for each other period, the nearest first.
pub(super) type ByPeriod<T> = [T; 1 + MAX_OTHERS];

#[derive(Clone, Default)]
pub(super) struct Periods {
    pub window: Range<i64>,
    /// Those of all periods. The others come after the window only if the events begin with it.
    pub times: Range<i64>,
    /// What makes a period's counts those of a whole window. It is 0 for one that says nothing, since it has no events.
    pub scales: ByPeriod<f64>,
    /// Of the selected events.
    pub rows: ByPeriod<u64>,
    pub weights: ByPeriod<f64>,
    pub total: Amount,
}

/// Of any events, whether selected or not.
#[derive(Default)]
struct Extent {
    has_events: ByPeriod<bool>,
    times: Option<Range<i64>>,
}

impl Extent {
    fn add(&mut self, periods: &Periods, times: Range<i64>) {
        let times = times.start.max(periods.times.start)..times.end.min(periods.times.end);
        let (Some(first), Some(last)) = (periods.of(times.start), periods.of(times.end - 1)) else { return };
        self.has_events[first.min(last)..=first.max(last)].fill(true);
        let known = self.times.get_or_insert(times.clone());
        *known = known.start.min(times.start)..known.end.max(times.end);
    }
}

impl Periods {
    /// Also returns the scan of their events.
    pub fn find<'a, 'e: 'a>(
        open: OpenEvents<'_, 'e>,
        selector: &'a Selector<'a>,
        query: &ExplainQuery<'_>,
    ) -> Result<(Scan<'a>, Self), ReadError> {
        let Range { start, end } = query.window;
        for are_later in [false, true] {
            let mut reach = MAX_OTHERS as i64 * (end - start);
            let (events, times) = loop {
                let times = if are_later { start..end + reach } else { start - reach..end };
                match open(times.clone()) {
                    Ok(events) => break (events, times),
                    Err(ReadError::BeyondEvents { oldest })
                        if (times.start + 1..=start).contains(&oldest) =>
                    {
                        reach = start - oldest;
                    }
                    Err(ReadError::ScanTooLarge { .. }) if reach > end - start => reach /= 2,
                    Err(error) => return Err(error),
                }
            };
            let scan = Scan { events, selector };
            let periods = Self { window: start..end, times, ..Self::default() }.measured(&scan, query)?;
            if periods.others().next().is_some() {
                return Ok((scan, periods));
            }
        }
        Err(ReadError::NoBaseline)
    }

    fn measured(self, scan: &Scan<'_>, query: &ExplainQuery<'_>) -> Result<Self, ReadError> {
        let found = Mutex::new((self.clone(), Extent::default()));
        scan.each_batch(
            &[],
            || (),
            |(), _, rows| {
                let (mut counts, mut millionths) = (ByPeriod::<u64>::default(), ByPeriod::<i128>::default());
                for row in rows.selected.iter().map(|&row| row as usize) {
                    if let Some(period) = self.of(rows.time(row)) {
                        counts[period] += 1;
                        millionths[period] += rows.millionths(row);
                    }
                }
                // Most batches lie within one period, and then their ends say it all.
                let times = || (0..rows.batch.rows()).map(|row| rows.time(row));
                let Some((first, last)) = times().min().zip(times().max()) else { return };
                let (periods, extent) = &mut *found.lock().expect("a panic aborts");
                if self.of(first).is_some() && self.of(first) == self.of(last) {
                    extent.add(&self, first..last + 1);
                } else {
                    times().for_each(|time| extent.add(&self, time..time + 1));
                }
                for period in 0..counts.len() {
                    periods.rows[period] += counts[period];
                    periods.weights[period] += Amount::of_millionths(millionths[period]).to_f64();
                }
                periods.total += Amount::of_millionths(millionths[0]);
            },
        )?;
        let (mut periods, mut extent) = found.into_inner().expect("a panic aborts");
        for times in query.left_out_times {
            extent.add(&self, times.clone());
        }
        periods.set_scales(&extent);
        Ok(periods)
    }

    fn set_scales(&mut self, extent: &Extent) {
        self.scales = extent.has_events.map(f64::from);
        self.scales[0] = 1.0;
        let (Some(furthest), Some(times)) = (self.others().last(), &extent.times) else { return };
        let reach = (self.window.start - times.start).max(times.end - self.window.end);
        let filled = reach as f64 / self.micros() as f64 - (furthest - 1) as f64;
        let is_alone = self.others().count() == 1;
        self.scales[furthest] =
            if filled >= LEAST_FILLED[usize::from(is_alone)] { 1.0 / filled } else { 0.0 };
    }

    pub fn micros(&self) -> i64 {
        self.window.end - self.window.start
    }

    /// The period of a time. The window is 0.
    #[inline]
    pub fn of(&self, time: i64) -> Option<usize> {
        self.times
            .contains(&time)
            .then(|| (time - self.window.start).div_euclid(self.micros()).unsigned_abs() as usize)
    }

    /// Those that are used, beside the window.
    pub fn others(&self) -> impl Iterator<Item = usize> {
        (1..self.scales.len()).filter(|&period| self.scales[period] > 0.0)
    }

    /// The other periods without those that had a flood of their own.
    pub fn calm(&self) -> impl Iterator<Item = usize> {
        let most = MOST_CALM * self.usual(&self.weights);
        self.others().filter(move |&period| self.weights[period] * self.scales[period] <= most)
    }

    /// The other periods' counts as those of whole windows, from the least.
    pub fn sorted(&self, counts: &ByPeriod<f64>) -> Vec<f64> {
        let mut scaled = Vec::from_iter(self.others().map(|period| counts[period] * self.scales[period]));
        scaled.sort_by(f64::total_cmp);
        scaled
    }

    pub fn usual(&self, counts: &ByPeriod<f64>) -> f64 {
        median(&self.sorted(counts))
    }
}

pub(super) fn median(sorted: &[f64]) -> f64 {
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}
