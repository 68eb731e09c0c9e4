//! Following each trend back to its start, bucket by bucket, which gives it its life cycle and its default score.
//!
//! It goes back in fine buckets through the last two periods, as a rule by the minute for two hours, and then in
//! periods.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use heyday_core::{DAY, round_down};
use heyday_trend::{Baseline, Bursts, Formula, HotScore, Life, Trajectory};
use xxhash_rust::xxh3::xxh3_64;

use crate::cache::{Cacheable, Slot, digest};
use crate::execution::{Execution, whole_buckets};
use crate::{Layout, Parts, ReadError, Starts, SummarySource};

/// A rise is followed back for a day, for the window or for so many periods, whichever is longest.
const TRACED_PERIODS: i64 = 14;
/// One whose start is known is followed back to that, up to this long before the window.
const MOST_TRACED_MICROS: i64 = 28 * DAY;

/// Some keys' counts in one bucket.
struct BucketCounts {
    made_from: u128,
    total: u64,
    /// Each key's hash and count, in order of the hashes.
    counts: Vec<(u64, u64)>,
}

impl BucketCounts {
    fn get(&self, key: &[u8]) -> Option<u64> {
        let at = self.counts.binary_search_by_key(&xxh3_64(key), |&(hash, _)| hash).ok()?;
        Some(self.counts[at].1)
    }
}

/// What the last list read, by the start and the end of each bucket. The next list reads only the buckets that have
/// changed, and those of its new trends.
#[derive(Default)]
struct LastRead(BTreeMap<(i64, i64), Arc<BucketCounts>>);

impl Cacheable for LastRead {
    fn memory_bytes(&self) -> usize {
        self.0.values().map(|bucket| 128 + size_of_val(&bucket.counts[..])).sum()
    }
}

/// What is being worked out for one item from its buckets, newest first.
struct Trace<'a> {
    trajectory: Trajectory,
    hot: Option<HotScore<'a>>,
}

impl Trace<'_> {
    fn needs(&self, bucket_start: i64) -> bool {
        !self.trajectory.is_whole() || self.hot.as_ref().is_some_and(|hot| bucket_start >= hot.start)
    }

    fn add(&mut self, times: Range<i64>, count: u64, total: u64) {
        if let Some(hot) = &mut self.hot {
            hot.add(times.clone(), count, total);
        }
        if !self.trajectory.is_whole() {
            self.trajectory.add(times, count, total);
        }
    }
}

impl<S: SummarySource> Execution<'_, S> {
    pub fn trace(
        &self,
        layout: &Layout,
        formula: Formula,
        baseline: &Baseline,
        bursts: &mut Bursts,
        starts: &Starts,
    ) -> Result<(), ReadError> {
        let total = bursts.total();
        let rising = bursts.candidates_mut();
        if rising.is_empty() {
            return Ok(());
        }
        let &Layout { fine_micros, period_micros, .. } = layout;
        let window = self.window();
        let end = round_down(window.end - 1, period_micros) + period_micros;
        let seam =
            whole_buckets(layout.oldest_fine.max(end - 2 * period_micros)..end, period_micros).start.min(end);
        let fine = seam..round_down(window.end - 1, fine_micros) + fine_micros;
        let known_starts = rising.iter().filter_map(|it| starts.0.get(&it.key).copied());
        let oldest_start = known_starts.fold(window.start, i64::min).max(window.start - MOST_TRACED_MICROS);
        let coarse =
            round_down(oldest_start, period_micros).min(end - DAY.max(TRACED_PERIODS * period_micros))..seam;

        let bucket_micros = if seam < end { layout.bucket_micros.max(fine_micros) } else { period_micros };
        let mut traces = Vec::new();
        for candidate in &*rising {
            let hot = || HotScore::new(baseline, candidate, self.rules(), window.clone(), bucket_micros);
            traces.push(Trace {
                trajectory: Trajectory::new(candidate.odds, baseline, starts.0.get(&candidate.key).copied()),
                hot: if formula == Formula::Hot { hot() } else { None },
            });
        }
        let slot = self.slot_key(Slot::Trajectories(formula));
        let last: Arc<LastRead> = self.executor.cache.get(slot, 0).unwrap_or_default();
        let mut read = LastRead::default();
        for (bucket_micros, times) in [(fine_micros, fine), (period_micros, coarse)] {
            let parts = self.parts(bucket_micros, times)?;
            for &start in parts.busy.iter().rev() {
                let open = rising.iter().zip(&mut traces).filter(|(_, trace)| trace.needs(start));
                let (keys, open): (Vec<_>, Vec<_>) = open.map(|(it, trace)| (&*it.key, trace)).unzip();
                if keys.is_empty() {
                    break;
                }
                let bucket = start..start + bucket_micros;
                let counts = self.count_bucket(&parts, &bucket, &keys, &last)?;
                for (key, trace) in keys.into_iter().zip(open) {
                    trace.add(bucket.clone(), counts.get(key).unwrap_or(0), counts.total);
                }
                read.0.insert((bucket.start, bucket.end), counts);
            }
        }
        self.executor.cache.insert(slot, 0, Arc::new(read));

        let step_micros = Life::step_micros(window.end - window.start, bucket_micros);
        let now = self.snapshot.coverage.moment().unwrap_or(window.end);
        for (candidate, Trace { trajectory, hot }) in rising.iter_mut().zip(traces) {
            candidate.life = Some(trajectory.life(window.start, now, step_micros));
            if let Some(hot) = hot {
                candidate.score = hot.score(candidate, total);
            }
        }
        bursts.sort();
        Ok(())
    }

    fn count_bucket(
        &self,
        parts: &Parts<S::Part>,
        bucket: &Range<i64>,
        keys: &[&[u8]],
        last: &LastRead,
    ) -> Result<Arc<BucketCounts>, ReadError> {
        let made_from = digest(|hash| {
            parts.hash_counts(bucket, hash);
            for member in self.rules().targets().flat_map(|target| self.rules().members(target)) {
                member.hash(hash);
            }
        });
        if let Some(known) = last.0.get(&(bucket.start, bucket.end))
            && known.made_from == made_from
            && keys.iter().all(|key| known.get(key).is_some())
        {
            return Ok(known.clone());
        }
        let found = self.count_keys(parts, bucket, keys)?;
        let mut counts =
            Vec::from_iter(keys.iter().zip(found.bounds).map(|(key, bounds)| (xxh3_64(key), bounds.lower)));
        counts.sort_unstable();
        Ok(Arc::new(BucketCounts { made_from, total: found.total, counts }))
    }
}
