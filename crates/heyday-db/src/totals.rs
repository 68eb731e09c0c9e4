//! A stream's totals for many past hours, cheaply enough to ask again and again.

use std::collections::BTreeMap;

use heyday_core::{Bucket, HOUR, MINUTE, WORLD};
use heyday_query::{Query, ReadError, Subject, SummarySource};

use crate::Db;
use crate::db::NEVER_CANCELLED;

/// For one stream, the total of each minute's segments, with their ids.
#[derive(Default)]
pub struct MinuteTotals(BTreeMap<Bucket, (Vec<i64>, u64)>);

impl MinuteTotals {
    pub fn forget_before(&mut self, time: i64) {
        self.0.retain(|bucket, _| bucket.times().end > time);
    }
}

impl Db {
    /// The edition of the hour before each of these whole minutes, which must be in order.
    pub fn editions(
        &self,
        stream: &str,
        ends: &[i64],
        known: &mut MinuteTotals,
    ) -> Result<Vec<Edition>, ReadError> {
        let (Some(&first), Some(&last)) = (ends.first(), ends.last()) else { return Ok(Vec::new()) };
        // This comes first, so that a total is never older than its recount.
        let manifest = self.state.stream(stream).lock().manifest.clone();
        let mut minutes = BTreeMap::<i64, u64>::new();
        let query = Query::overall(stream, HOUR, Subject::Top { k: 1 });
        self.with_history(|history| {
            let source = self.source(Some(history), &NEVER_CANCELLED);
            source.weights.set(self.state.with_meta(stream, |meta| meta.weights).unwrap_or_default());
            let parts = source.parts(&query, MINUTE, first - HOUR..last)?;
            for segments in parts.stored.chunk_by(|a, b| a.bucket == b.bucket) {
                let bucket = segments[0].bucket;
                let ids = Vec::from_iter(segments.iter().map(|segment| segment.id));
                if known.0.get(&bucket).is_none_or(|(its_ids, _)| *its_ids != ids) {
                    let mut total = 0;
                    source.read(WORLD, segments, |_, summary| {
                        total += summary.total();
                        Ok(())
                    })?;
                    known.0.insert(bucket, (ids, total));
                }
                minutes.insert(bucket.number, known.0[&bucket].1);
            }
            // A deletion or a ban must not hide a late event.
            for (&minute, &weight) in manifest.retracted.range((first - HOUR) / MINUTE..last / MINUTE) {
                *minutes.entry(minute).or_default() += weight * source.weights.get().unit().per_one();
            }
            for cell in &parts.cells {
                *minutes.entry(cell.times.start.div_euclid(MINUTE)).or_default() += cell.counter.total();
            }
            Ok::<_, ReadError>(())
        })?;
        let of_hour = |&end: &i64| Edition {
            recounted_at: manifest.reconciled(end - HOUR..end, &[], 0).map_or(0, |it| it.at),
            total: minutes.range((end - HOUR) / MINUTE..end / MINUTE).map(|(_, total)| total).sum(),
        };
        Ok(ends.iter().map(of_hour).collect())
    }
}

/// Of two snapshots of an hour, the one with the later recount is the better, and else the one with more events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edition {
    /// 0 before the first.
    pub recounted_at: i64,
    /// With what has been taken back, so that it only grows.
    pub total: u64,
}
