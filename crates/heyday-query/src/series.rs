//! One item's count step by step, beside what is usual for it, and the rises among those steps.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use heyday_core::{DAY, HOUR, NetBounds, WEEK, round_down};
use heyday_sketch::Bounds;
use heyday_trend::{Step, episodes};

use crate::execution::{Execution, KeyCounts};
use crate::{Layout, Parts, Point, ReadError, Series, SummarySource};

impl<S: SummarySource> Execution<'_, S> {
    pub fn series(&self, item: &str, micros: i64, step: i64) -> Result<Series, ReadError> {
        let key = self.key_of(item)?;
        let mut series = Series { name: self.names(&[&key]).pop().flatten(), key, ..Series::default() };
        let Some(layout) = &self.snapshot.layout else {
            self.check_public(0..0, &series.key, 0)?;
            return Ok(series);
        };
        let end = round_down(self.snapshot.last, step) + step;
        let times = end - (micros + step - 1) / step * step..end;
        let bucket_micros =
            if step % layout.period_micros == 0 { layout.period_micros } else { layout.fine_micros };
        self.source.check_whole(self.query, bucket_micros, times.clone())?;

        let parts = self.parts(bucket_micros, times.clone())?;
        let usual = self.usual_hours(&series.key, &times)?;
        let starts = times.clone().step_by(step as usize);
        let subtracted = self.with_negatives(|negatives| {
            let parts = negatives.parts(bucket_micros, times.clone())?;
            let count =
                |start| Ok(negatives.count_step(&parts, start..start + step, &series.key, layout)?.bounds[0]);
            starts.clone().map(count).collect::<Result<Vec<_>, _>>()
        })?;
        let unit = self.unit();
        let mut steps = Vec::new();
        for (at, start) in starts.enumerate() {
            let counts = self.count_step(&parts, start..start + step, &series.key, layout)?;
            let mut baseline = 0.0;
            for (&hour, count) in usual.range(round_down(start, HOUR)..start + step) {
                let overlap = (start + step).min(hour + HOUR) - start.max(hour);
                baseline += count * overlap as f64 / HOUR as f64;
            }
            let added = counts.bounds[0];
            let less = subtracted.as_ref().map_or(Bounds { lower: 0, upper: 0 }, |all| all[at]);
            series.points.push(Point {
                start,
                net: NetBounds::new(added, less, unit),
                added: unit.real(added.lower as f64),
                baseline: unit.real(baseline),
            });
            steps.push(Step { start, count: added.lower, total: counts.total, usual: baseline });
        }
        let count = steps.iter().map(|it| it.count).fold(0, u64::saturating_add);
        self.check_public(times, &series.key, count)?;

        let first_traffic = parts.busy.first().copied().unwrap_or(end);
        steps.retain(|it| it.start + step > first_traffic);
        series.episodes = episodes(&steps, step, self.snapshot.last);
        for episode in &mut series.episodes {
            episode.count /= unit.per_one();
            episode.life.peak_count /= unit.per_one();
        }
        Ok(series)
    }

    pub fn days(&self, keys: &[Box<[u8]>], days: usize) -> Result<Vec<(i64, Vec<u64>)>, ReadError> {
        let keys = Vec::from_iter(keys.iter().map(|key| &**key));
        let mut all = Vec::new();
        for start in (0..days as i64).map(|back| round_down(self.snapshot.last, DAY) - back * DAY) {
            let day = start..start + DAY;
            if self.source.check_whole(self.query, HOUR, day.clone()).is_err() {
                break;
            }
            let counts = self.count_keys(&self.parts(HOUR, day.clone())?, &day, &keys)?;
            all.push((start, counts.bounds.iter().map(|it| it.lower / self.unit().per_one()).collect()));
        }
        Ok(all)
    }

    /// A past series leaves out what came after its end, as far as the buckets that are kept can tell.
    fn count_step(
        &self,
        parts: &Parts<S::Part>,
        step: Range<i64>,
        key: &[u8],
        layout: &Layout,
    ) -> Result<KeyCounts, ReadError> {
        let has_fine = step.start >= layout.oldest_fine;
        let bucket_micros = if has_fine { layout.fine_micros } else { layout.period_micros };
        let end = round_down(self.snapshot.last, bucket_micros) + bucket_micros;
        if self.query.at.is_none() || end >= step.end {
            return self.count_keys(parts, &step, &[key]);
        }
        self.count_keys(&self.parts(bucket_micros, step.start..end)?, &(step.start..end), &[key])
    }

    /// By the start of each hour that these times touch, the key's mean count in that hour of earlier weeks, or else
    /// of earlier days.
    fn usual_hours(&self, key: &[u8], times: &Range<i64>) -> Result<BTreeMap<i64, f64>, ReadError> {
        let past = self.parts(HOUR, times.start - 4 * WEEK - HOUR..times.end)?;
        let mut counts = BTreeMap::new();
        let mut usual = BTreeMap::new();
        for hour in (round_down(times.start, HOUR)..times.end).step_by(HOUR as usize) {
            let busy_before = |cycle: i64, repeats: i64| {
                Vec::from_iter(
                    (1..=repeats)
                        .map(|back| hour - back * cycle)
                        .filter(|start| past.busy.binary_search(start).is_ok()),
                )
            };
            let mut earlier = busy_before(WEEK, 4);
            if earlier.is_empty() {
                earlier = busy_before(DAY, 7);
            }
            let mut mean = 0.0;
            for &start in &earlier {
                if let Entry::Vacant(unknown) = counts.entry(start) {
                    unknown.insert(self.count_keys(&past, &(start..start + HOUR), &[key])?.bounds[0].upper);
                }
                mean += counts[&start] as f64 / earlier.len() as f64;
            }
            usual.insert(hour, mean);
        }
        Ok(usual)
    }
}
