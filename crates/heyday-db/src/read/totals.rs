//! A stream's totals for many past hours, cheaply enough to ask again and again.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::Hash;

use heyday_core::{Bucket, Resolution, WORLD};

use super::sums::digest;
use super::{Ask, ReadError, Reader};
use crate::{Edition, History};

const MINUTE: i64 = Resolution::Minute.micros();
const HOUR: i64 = Resolution::Hour.micros();

/// For one stream, the total of each minute's segments, with a digest of them.
#[derive(Default)]
pub struct PackedTotals(RefCell<BTreeMap<Bucket, (u128, u64)>>);

impl PackedTotals {
    pub fn forget_before(&mut self, time: i64) {
        self.0.get_mut().retain(|bucket, _| bucket.times().end > time);
    }
}

impl Reader {
    /// The edition of the hour before each of these whole minutes, which must be in order.
    pub fn editions(
        &self,
        history: &History,
        stream: &str,
        ends: &[i64],
        known: &PackedTotals,
        wall_clock: i64,
    ) -> Result<Vec<Edition>, ReadError> {
        let (Some(&first), Some(&last)) = (ends.first(), ends.last()) else { return Ok(Vec::new()) };
        // These come first, so that a total is never older than its recount.
        let stream_manifest =
            self.counts.streams.lock().get(stream).map(|it| it.stream_manifest.clone()).unwrap_or_default();
        let ask = Ask { stream, scope: WORLD, window_micros: HOUR, at: None };
        let (_, minutes) = self.attempt(Some(history), ask, wall_clock, |reading| {
            let (span, mut known) =
                (reading.span(Resolution::Minute, first - HOUR..last), known.0.borrow_mut());
            let mut minutes = BTreeMap::<i64, u64>::new();
            for segments in span.segments.chunk_by(|a, b| a.bucket == b.bucket) {
                let (bucket, source) = (
                    segments[0].bucket,
                    digest(|hash| segments.iter().for_each(|segment| segment.id.hash(hash))),
                );
                if known.get(&bucket).is_none_or(|&(its, _)| its != source) {
                    let mut total = 0;
                    reading.each_summary(segments, |_, part| {
                        total += part.total();
                        Ok(())
                    })?;
                    known.insert(bucket, (source, total));
                }
                minutes.insert(bucket.number, known[&bucket].1);
            }
            span.cells
                .iter()
                .for_each(|(bucket, cell)| *minutes.entry(bucket.number).or_default() += cell.total());
            Ok(minutes)
        })?;
        let of_hour = |&end: &i64| Edition {
            recounted_at: stream_manifest
                .reconciled(end - HOUR..end, std::iter::empty(), 0)
                .map_or(0, |it| it.at),
            total: minutes.range((end - HOUR) / MINUTE..end / MINUTE).map(|(_, total)| total).sum(),
        };
        Ok(ends.iter().map(of_hour).collect())
    }
}
