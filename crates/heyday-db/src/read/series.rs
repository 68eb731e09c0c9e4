//! Some items' counts, bucket by bucket.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use heyday_core::{Bucket, Resolution, Window};
use heyday_sketch::Bounds;
use heyday_trend::{Episode, Step, episodes};

use super::snapshot::Span;
use super::sums::Reading;
use super::{Ask, ReadError, Reader};
use crate::{History, RequestError};

const HOUR: i64 = Resolution::Hour.micros();
const DAY: i64 = 24 * HOUR;
const WEEK: i64 = 7 * DAY;
const NOTHING: Bounds = Bounds { lower: 0, upper: 0 };

#[derive(Debug)]
pub struct Point {
    pub start: i64,
    pub bounds: Bounds,
    total: u64,
    /// The usual count for a time of this length, at this hour of the week or else of the day.
    pub baseline: f64,
}

#[derive(Debug, Default)]
pub struct Series {
    /// What the item is counted under.
    pub key: Vec<u8>,
    pub points: Vec<Point>,
    pub episodes: Vec<Episode>,
}

impl Reading<'_> {
    /// The total of some buckets, and the bounds on each key with its aliases.
    pub fn tally(
        &self,
        span: &Span,
        buckets: Range<Bucket>,
        keys: &[&[u8]],
    ) -> Result<(u64, Vec<Bounds>), ReadError> {
        let rules = &self.snapshot.rules;
        let terms = Vec::from_iter(keys.iter().flat_map(|key| rules.members(key)));
        let (mut total, mut sums) = (0, vec![NOTHING; terms.len()]);
        let mut add = |part_total: u64, of: &dyn Fn(&[u8]) -> Bounds| {
            total += part_total;
            for (sum, bounds) in sums.iter_mut().zip(terms.iter().map(|term| of(term))) {
                *sum = Bounds {
                    lower: sum.lower + bounds.lower,
                    upper: sum.upper + bounds.upper.min(part_total),
                };
            }
        };
        self.each_summary(span.segments_in(&buckets), |_, part| {
            add(part.total(), &|key| part.get(key));
            Ok(())
        })?;
        span.cells_in(&buckets).for_each(|cell| add(cell.total(), &|key| cell.get(key)));

        let segments = if terms.len() > keys.len() { span.segments_in(&buckets) } else { &[] };
        let times = buckets.start.times().start..buckets.end.times().start;
        let (overlaps, mut sums) =
            (self.overlaps(segments, &span.overlap_cells, times, false)?, sums.into_iter());
        let join = |key: &&[u8]| {
            self.snapshot.aliases.bounds(
                key,
                total,
                sums.by_ref().take(rules.members(key).count()),
                &overlaps,
            )
        };
        Ok((total, keys.iter().map(join).collect()))
    }

    /// For each hour that these times touch, the key's mean count in it in earlier weeks, or else on earlier days.
    fn usual_hours(&self, key: &[u8], times: &Range<i64>) -> Result<BTreeMap<i64, f64>, ReadError> {
        let (span, mut known) =
            (self.span(Resolution::Hour, times.start - 4 * WEEK - HOUR..times.end), BTreeMap::new());
        let mut usual = BTreeMap::new();
        for hour in
            Resolution::Hour.bucket_of(times.start).number..=Resolution::Hour.bucket_of(times.end - 1).number
        {
            let earlier = |cycle: i64, repeats: i64| {
                let buckets =
                    (1..=repeats).map(|back| Resolution::Hour.bucket_of(hour * HOUR - back * cycle));
                Vec::from_iter(buckets.filter(|bucket| span.busy.contains(bucket)))
            };
            let buckets =
                Some(earlier(WEEK, 4)).filter(|weeks| !weeks.is_empty()).unwrap_or_else(|| earlier(DAY, 7));
            for &bucket in &buckets {
                if let Entry::Vacant(unknown) = known.entry(bucket) {
                    unknown.insert(self.tally(&span, bucket..bucket.next(), &[key])?.1[0].upper);
                }
            }
            usual
                .insert(hour, buckets.iter().map(|bucket| known[bucket] as f64 / buckets.len() as f64).sum());
        }
        Ok(usual)
    }
}

impl Reader {
    /// An item's counts in each step of the last `micros`, the open one included. A step is whole
    /// minutes.
    pub fn series(
        &self,
        history: &History,
        ask: Ask<'_>,
        item: &[u8],
        (micros, step): (i64, i64),
        wall_clock: i64,
    ) -> Result<Series, ReadError> {
        let ask = Ask { window_micros: micros.min(WEEK), ..ask };
        let made = self.attempt(Some(history), ask, wall_clock, |reading| {
            let key = reading.snapshot.key_of(item)?;
            let Some((_, horizon)) = reading.snapshot.window else {
                return Ok(Series { key, ..Series::default() });
            };
            let end = (reading.snapshot.last.div_euclid(step) + 1) * step;
            let times = end - (micros + step - 1) / step * step..end;
            let resolution = if step % HOUR == 0 { Resolution::Hour } else { Resolution::Minute };
            let has_all = self.counts.with_meta(ask.stream, |meta| {
                meta.scopes.have_all_of(ask.scope, Some(Window::within(resolution, times.clone())))
            });
            if !has_all.map_err(ReadError::Refused)? {
                return Err(ReadError::Refused(RequestError::ScopeNotCounted(
                    self.counts.settings.max_scopes,
                )));
            }
            if !horizon.keeps(resolution.bucket_of(times.start)) {
                return Err(ReadError::Refused(if resolution == Resolution::Hour {
                    RequestError::BeyondHistory
                } else {
                    RequestError::BeyondMinutes
                }));
            }

            let (span, usual) = (reading.span(resolution, times.clone()), reading.usual_hours(&key, &times)?);
            let point = |start: i64| {
                let (total, bounds) = reading.tally(
                    &span,
                    resolution.bucket_of(start)..resolution.bucket_of(start + step),
                    &[&key],
                )?;
                let overlap = |hour: i64| (start + step).min((hour + 1) * HOUR) - start.max(hour * HOUR);
                let hours = usual.range(start.div_euclid(HOUR)..=(start + step - 1).div_euclid(HOUR));
                let baseline = hours.map(|(&hour, count)| count * overlap(hour) as f64 / HOUR as f64).sum();
                Ok(Point { start, bounds: bounds[0], total, baseline })
            };
            let points = times.step_by(step as usize).map(point).collect::<Result<Vec<_>, ReadError>>()?;
            let first_traffic = span.busy.first().map_or(end, |bucket| bucket.times().start);
            let steps = points.iter().filter(|point| point.start + step > first_traffic).map(|point| Step {
                start: point.start,
                count: point.bounds.lower,
                total: point.total,
                usual: point.baseline,
            });
            Ok(Series {
                episodes: episodes(&Vec::from_iter(steps), step, reading.snapshot.last),
                key,
                points,
            })
        });
        Ok(made?.1)
    }
}
