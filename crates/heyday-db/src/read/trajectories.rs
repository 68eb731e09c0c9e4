//! Following each trend back to its start, bucket by bucket.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use heyday_core::{Bucket, Resolution};
use heyday_trend::{Formula, Life, Plan, Trajectory, Trend, TrendList};
use xxhash_rust::xxh3::xxh3_64;

use super::ReadError;
use super::snapshot::Span;
use super::sums::{Cached, Reading, Role, digest};
use super::trend_list::DAY;

/// Some keys' counts in one bucket.
struct Tally {
    /// A digest of what they were read from.
    source: u128,
    total: u64,
    /// In order of the keys' hashes.
    counts: Vec<(u64, u64)>,
}

impl Tally {
    fn count(&self, key: &[u8]) -> Option<u64> {
        let found = self.counts.binary_search_by_key(&xxh3_64(key), |&(hash, _)| hash);
        found.ok().map(|at| self.counts[at].1)
    }
}

/// What the last trend list read, so that the next reads only the buckets that have changed, and those of its new trends.
#[derive(Default)]
pub(super) struct Tallies(BTreeMap<Bucket, Arc<Tally>>);

impl Tallies {
    pub fn memory_bytes(&self) -> usize {
        self.0.values().map(|tally| 128 + size_of_val(&tally.counts[..])).sum()
    }
}

impl Reading<'_> {
    fn tally_again(
        &self,
        span: &Span,
        bucket: Bucket,
        keys: &[&[u8]],
        last: &Tallies,
    ) -> Result<Arc<Tally>, ReadError> {
        let buckets = bucket..bucket.next();
        let source = digest(|hash| {
            span.segments_in(&buckets).iter().for_each(|segment| segment.id.hash(hash));
            span.cells_in(&buckets).for_each(|cell| cell.total().hash(hash));
            let overlap_cells = span.overlap_cells.iter().filter(|(its, _)| *its == bucket);
            overlap_cells.for_each(|(_, cell)| cell.total().hash(hash));
            let rules = &self.snapshot.rules;
            rules.targets().flat_map(|target| rules.members(target)).for_each(|member| member.hash(hash));
        });
        let is_enough =
            |tally: &&Arc<Tally>| tally.source == source && keys.iter().all(|key| tally.count(key).is_some());
        if let Some(tally) = last.0.get(&bucket).filter(is_enough) {
            return Ok(tally.clone());
        }
        let (total, bounds) = self.tally(span, buckets, keys)?;
        let mut counts =
            Vec::from_iter(keys.iter().zip(bounds).map(|(key, bounds)| (xxh3_64(key), bounds.lower)));
        counts.sort_unstable();
        Ok(Arc::new(Tally { source, total, counts }))
    }

    /// Gives each trend its start and its life. It goes back by the minute for an hour or two, and then by the hour for a
    /// day or the window.
    pub fn trace(
        &self,
        plan: &Plan,
        formula: Formula,
        trends: &mut [Trend],
        earlier: Option<&TrendList>,
    ) -> Result<(), ReadError> {
        let Some((window, horizon)) = self.snapshot.window.filter(|_| !trends.is_empty()) else {
            return Ok(());
        };
        let end = Resolution::Hour.bucket_of(plan.window.end - 1).times().end;
        let seam = Some(end - 2 * Resolution::Hour.micros())
            .filter(|&seam| horizon.keeps(Resolution::Minute.bucket_of(seam)));
        let minutes = seam.unwrap_or(end)..Resolution::Minute.bucket_of(plan.window.end - 1).times().end;
        let hours = (end - DAY).min(plan.window.start)..minutes.start;

        let starts = earlier
            .iter()
            .flat_map(|trend_list| &trend_list.rising)
            .map(|trend| (&trend.figures.key, trend.since));
        let starts = BTreeMap::from_iter(starts);
        let trajectory = |trend: &Trend| {
            Trajectory::new(trend.figures.odds, starts.get(&trend.figures.key).copied().flatten())
        };
        let mut trajectories = Vec::from_iter(trends.iter().map(trajectory));
        let (place, mut tallies) = (self.place(Role::Tallies(formula)), Tallies::default());
        let last = match self.reader.cache.get(&place) {
            Some((_, Cached::Tallies(last))) => last,
            _ => Arc::default(),
        };
        for span in [self.span(Resolution::Minute, minutes), self.span(Resolution::Hour, hours)] {
            for &bucket in span.busy.iter().rev() {
                let open =
                    trends.iter().zip(&mut trajectories).filter(|(_, trajectory)| !trajectory.is_whole());
                let (keys, open): (Vec<_>, Vec<_>) =
                    open.map(|(trend, trajectory)| (&*trend.figures.key, trajectory)).unzip();
                if keys.is_empty() {
                    break;
                }
                let tally = self.tally_again(&span, bucket, &keys, &last)?;
                for (key, trajectory) in keys.into_iter().zip(open) {
                    trajectory.add(bucket.times(), tally.count(key).unwrap_or(0), tally.total);
                }
                tallies.0.insert(bucket, tally);
            }
        }
        self.reader.cache.insert(place, (0, Cached::Tallies(Arc::new(tallies))));

        let resolution =
            if seam.is_some() { window.resolution.max(Resolution::Minute) } else { Resolution::Hour };
        let step_micros = Life::step_micros(plan.window.end - plan.window.start, resolution.micros());
        let now = self.snapshot.coverage.moment().unwrap_or(plan.window.end);
        for (trend, trajectory) in trends.iter_mut().zip(trajectories) {
            let life = trajectory.life(plan.window.start, now, step_micros);
            (trend.since, trend.figures.life) = (Some(life.started_at), Some(life));
        }
        Ok(())
    }
}
