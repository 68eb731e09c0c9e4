//! From one scope's partials, in order of time, to a survey of each of its windows.
//!
//! It works in [nominal](Windows::nominal) time, in which all days and months are equally long. Only the times of
//! a life cycle leave it, and those are made real again.

use std::collections::BTreeMap;
use std::ops::Range;

use heyday_core::{Error, Partial, Resolution, Sum, Windows};
use heyday_trend::{
    Baseline, Bursts, Candidate, Formula, Life, Past, Plan, Rules, Trajectory, WindowCounts, detect_bursts,
};

use super::series::SummarySeries;

const HOUR: i64 = Resolution::Hour.micros();
/// So many periods are also added up in one block, without the keys that came only once or twice. A week is
/// then a few small sums rather than 168 large ones.
const BLOCK_PERIODS: i64 = 24;
const RARE: u64 = 2;
/// About what an item of a baseline takes while it is being learnt.
const BASELINE_ITEM_BYTES: usize = 256;

/// A rise is followed back for a day, or for so many windows.
const TRACED_WINDOWS: i64 = 14;

/// The sum of the bucket or period that is filling, and its start.
type Filling = Option<(i64, Sum)>;

pub struct Timeline {
    /// In nominal time.
    windows: Windows,
    formula: Formula,
    k: usize,
    max_bytes: usize,
    past: Ladders,
    bucket: Filling,
    period: Filling,
    /// The end of the next window that has anything, and of the last that is wanted.
    next_end: Option<i64>,
    last_end: i64,
    newest: i64,
    /// When the rises of the last window began.
    starts: BTreeMap<Box<[u8]>, i64>,
    /// With the periods that it was learnt for.
    baseline: Option<(Range<i64>, Baseline)>,
}

struct Ladders {
    real_windows: Windows,
    buckets: SummarySeries,
    periods: SummarySeries,
    blocks: SummarySeries,
    period_micros: i64,
    sum_bytes: usize,
}

impl Past for Ladders {
    type Error = Error;

    fn first_traffic(&self, times: Range<i64>, is_fine: bool) -> Option<i64> {
        if is_fine { &self.buckets } else { &self.periods }.first(times)
    }

    fn add(&mut self, times: Range<i64>, is_fine: bool, sum: &mut Sum) -> Result<(), Error> {
        if is_fine {
            return self.buckets.add_to(times, sum);
        }
        let (block, mut start) = (BLOCK_PERIODS * self.period_micros, times.start);
        while start < times.end {
            let end = times.end.min(start - start.rem_euclid(block) + block);
            if end - start == block && self.blocks.first(start..end).is_none() {
                let mut whole = Sum::new(self.sum_bytes);
                self.periods.add_to(start..end, &mut whole)?;
                whole.cut(whole.entries().filter(|entry| entry.upper > RARE).count());
                self.blocks.insert(start, whole);
            }
            if end - start == block { &self.blocks } else { &self.periods }.add_to(start..end, sum)?;
            start = end;
        }
        Ok(())
    }

    fn days_before(&self, start: i64, micros: i64) -> i64 {
        let time = self.real_windows.days_before(start, micros);
        time - time.rem_euclid(self.period_micros)
    }
}

/// The time that a window's list speaks of. The last is filled only as far as the newest row.
pub fn moment(window: &Range<i64>, newest: i64) -> i64 {
    window.end.min(newest + 1)
}

impl Timeline {
    /// The last window is the first that ends after `newest`.
    pub fn new(real_windows: Windows, formula: Formula, k: usize, newest: i64, max_bytes: usize) -> Self {
        let (windows, newest) = (real_windows.nominal(), real_windows.to_nominal(newest));
        let bucket_micros = windows.bucket_micros();
        let past = Ladders {
            real_windows,
            buckets: SummarySeries::new(max_bytes / 4),
            periods: SummarySeries::new(max_bytes / 2),
            blocks: SummarySeries::new(max_bytes / 16),
            period_micros: (HOUR + bucket_micros - 1) / bucket_micros * bucket_micros,
            sum_bytes: max_bytes / 4,
        };
        let last_end = windows.end_after(windows.bucket_of(newest));
        Self {
            windows,
            formula,
            k,
            max_bytes,
            past,
            bucket: None,
            period: None,
            next_end: None,
            last_end,
            newest,
            starts: BTreeMap::new(),
            baseline: None,
        }
    }

    fn plan(&self, end: i64) -> Plan {
        let (window, bucket_micros) = (self.windows.times(end), self.windows.bucket_micros());
        let has_latest = (Plan::LATEST_MICROS + 1..=Plan::LONGEST_WITH_LATEST_MICROS)
            .contains(&(window.end - window.start))
            && Plan::LATEST_MICROS % bucket_micros == 0;
        let items = self.max_bytes / 4 / BASELINE_ITEM_BYTES;
        Plan {
            latest: has_latest.then_some(window.end - Plan::LATEST_MICROS..window.end),
            window,
            period_micros: self.past.period_micros,
            items: items..items,
            sum_bytes: self.past.sum_bytes,
        }
    }

    /// Take every survey from [`next_before`](Self::next_before) first.
    pub fn add(&mut self, partial: &Partial) -> Result<(), Error> {
        let is_series = self.windows.step().is_some();
        let end = if is_series { self.windows.end_after(partial.bucket) } else { self.last_end };
        self.next_end = self.next_end.or(Some(end));
        let (start, [coarse, fine]) =
            (self.windows.bucket_times(partial.bucket).start, self.plan(end).reach());
        let period_start = start - start.rem_euclid(self.past.period_micros);
        for (filling, start, oldest) in
            [(&mut self.bucket, start, fine.start), (&mut self.period, period_start, coarse.start)]
        {
            if start >= oldest {
                filling
                    .get_or_insert_with(|| (start, Sum::new(self.past.sum_bytes)))
                    .1
                    .add_summary(&partial.summary)?;
            }
        }
        Ok(())
    }

    /// The end and the survey of the next window that is over when `bucket` starts.
    pub fn next_before(&mut self, bucket: i64) -> Result<Option<(i64, Bursts)>, Error> {
        let time = self.windows.bucket_times(bucket.min(self.last_end)).start;
        if let Some((start, sum)) = self.bucket.take_if(|(start, _)| *start < time) {
            self.past.buckets.insert(start, sum);
        }
        if let Some((start, sum)) = self.period.take_if(|(start, _)| *start + self.past.period_micros <= time)
        {
            self.past.periods.insert(start, sum);
        }
        let Some(end) = self.next_end.take_if(|end| *end <= bucket.min(self.last_end)) else {
            return Ok(None);
        };
        let plan = self.plan(end);
        if self.past.buckets.first(plan.window.clone()).is_none() {
            self.starts.clear();
            return Ok(None);
        }
        self.next_end = self.windows.step().map(|step| end + step);
        self.bursts(&plan).map(|bursts| Some((end, bursts)))
    }

    fn bursts(&mut self, plan: &Plan) -> Result<Bursts, Error> {
        let [coarse, fine] = plan.reach();
        self.past.buckets.drop_before(fine.start);
        self.past.periods.drop_before(coarse.start);
        self.past.blocks.drop_before(plan.last_week().start);
        let known = self
            .baseline
            .take()
            .filter(|(periods, _)| *periods == plan.periods() && !plan.is_young(&self.past));
        let baseline =
            known.map_or_else(|| Baseline::learn(plan, &mut self.past), |(_, baseline)| Ok(baseline))?;
        let summary = |times: Range<i64>| {
            let mut sum = Sum::new(self.past.sum_bytes);
            self.past.buckets.add_to(times, &mut sum).map(|()| sum.summary())
        };
        let (window, latest) = (summary(plan.window.clone())?, plan.latest.clone().map(summary).transpose()?);
        let has_newest = latest.is_some() && Plan::NEWEST_MICROS % self.windows.bucket_micros() == 0;
        let newest = has_newest
            .then(|| summary(plan.window.end - Plan::NEWEST_MICROS..plan.window.end))
            .transpose()?;
        let mut found = detect_bursts(
            WindowCounts { window: &window, latest: latest.as_ref(), newest: newest.as_ref() },
            &baseline,
            self.formula,
            &Rules::default(),
            self.k,
        );
        self.baseline = Some((plan.periods(), baseline));
        self.trace(plan, found.candidates_mut());
        Ok(found)
    }

    /// Goes back by buckets as far as there are any, and then by periods.
    fn trace(&mut self, plan: &Plan, candidates: &mut [Candidate]) {
        let (window, Ladders { buckets, periods, period_micros, .. }) = (&plan.window, &self.past);
        let (bucket_micros, window_micros) = (self.windows.bucket_micros(), window.end - window.start);
        let first_bucket = plan.reach()[1].start;
        let seam = (first_bucket + (-first_bucket).rem_euclid(*period_micros)).min(window.start);
        let oldest = seam - (TRACED_WINDOWS * window_micros).max(24 * HOUR);
        let fine = buckets
            .newest_first(seam..window.end)
            .map(|(start, counts)| (start..start + bucket_micros, counts));
        let coarse = periods
            .newest_first(oldest..seam - period_micros + 1)
            .map(|(start, counts)| (start..start + period_micros, counts));
        let past = Vec::from_iter(fine.chain(coarse));
        let (known, step_micros) =
            (std::mem::take(&mut self.starts), Life::step_micros(window_micros, bucket_micros));
        for candidate in candidates {
            let mut trajectory = Trajectory::new(candidate.odds, known.get(&candidate.key).copied());
            for (times, counts) in &past {
                if trajectory.is_whole() {
                    break;
                }
                trajectory.add(times.clone(), counts.get(&candidate.key).lower, counts.total());
            }
            let life = candidate.life.insert(trajectory.life(
                window.start,
                moment(window, self.newest),
                step_micros,
            ));
            self.starts.insert(candidate.key.clone(), life.started_at);
            life.started_at = self.past.real_windows.to_real(life.started_at);
            life.peak_at = self.past.real_windows.to_real(life.peak_at);
        }
    }
}
