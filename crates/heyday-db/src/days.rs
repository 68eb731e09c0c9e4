//! Compacting old hours into the days of their stream's zone, so that a year has few segments.
//!
//! A day's segments are filed under its first hour, and say how many hours they span. So is whatever is added to that day
//! or taken out of it later. A window must then have all of the day, or none of it.

use std::collections::BTreeSet;
use std::ops::Range;

use heyday_core::{Bucket, BucketBudget, DAY, HOUR, Resolution, Window, day_around, round_down};
use heyday_query::ReadError;
use jiff::tz::TimeZone;

use crate::Result;
use crate::compaction::{Compactor, add_up};
use crate::history::{Segment, SegmentKind, StreamManifest};

/// One checkpoint begins no further day once it has read so much.
const MAX_BYTES: u64 = 64 << 20;

fn hour_bucket(number: i64) -> Bucket {
    Bucket { resolution: Resolution::Hour, number }
}

impl StreamManifest {
    /// The times of the compacted day that holds this time, if there is one.
    pub fn day_at(&self, time: i64) -> Option<Range<i64>> {
        let earlier = hour_bucket(i64::MIN)..=Resolution::Hour.bucket_of(time);
        let segment = self.buckets.range(earlier).next_back()?.1.first()?;
        Some(segment.times()).filter(|times| segment.is_day() && times.contains(&time))
    }

    /// In order.
    pub fn days(&self) -> impl Iterator<Item = Range<i64>> {
        let firsts = self.buckets.range(hour_bucket(i64::MIN)..).filter_map(|(_, segments)| segments.first());
        firsts.filter(|segment| segment.is_day()).map(Segment::times)
    }

    /// Where a bucket's counts are filed, and for how many hours.
    pub fn place_of(&self, bucket: Bucket) -> (Bucket, u8) {
        match self.day_at(bucket.times().start).filter(|_| bucket.resolution == Resolution::Hour) {
            Some(day) => (Resolution::Hour.bucket_of(day.start), ((day.end - day.start) / HOUR) as u8),
            None => (bucket, 1),
        }
    }

    /// Fails if a window has only part of a day. One that `may_grow`, and lasts a day or more, starts earlier instead.
    pub fn with_whole_days(&self, window: Window, may_grow: bool) -> Result<Window, ReadError> {
        if window.resolution != Resolution::Hour {
            return Ok(window);
        }
        let mut times = window.times();
        if let Some(day) = self.day_at(times.start).filter(|_| may_grow && times.end - times.start >= DAY) {
            times.start = day.start;
        }
        let cut_at = |edge: i64| self.day_at(edge).filter(|day| day.start < edge);
        match cut_at(times.start).or_else(|| cut_at(times.end)) {
            Some(day) => Err(ReadError::WithinADay { day }),
            None => Ok(Window::within(Resolution::Hour, times)),
        }
    }

    /// The hours of the zone's day that holds this hour. The days of an earlier zone keep theirs.
    fn free_hours_of_day(&self, hour: i64, zone: &TimeZone) -> Range<i64> {
        // Where midnight falls within an hour of UTC, the day starts with that hour.
        let day = day_around(zone, (hour + 1) * HOUR - 1);
        let [first, end] = [day.start, day.end].map(|time| round_down(time, HOUR) / HOUR);
        let is_taken = |hour: &i64| self.day_at(hour * HOUR).is_some();
        let first = (first..hour).rfind(is_taken).map_or(first, |taken| taken + 1);
        first..(hour + 1..end).find(is_taken).unwrap_or(end.max(hour + 1))
    }
}

impl Compactor<'_, '_> {
    /// Compacts the days that ended before `until`, other than those that this checkpoint has `touched`. A day's hours
    /// cannot be recounted afterwards, so one that `awaits_recounts` stays until they have been.
    pub fn compact_days(
        &mut self,
        until: i64,
        zone: &TimeZone,
        touched: &BTreeSet<Bucket>,
        awaits_recounts: bool,
    ) -> Result<()> {
        let end = Resolution::Hour.bucket_of(until).number;
        let mut next = i64::MIN;
        let mut bytes = 0;
        while bytes < MAX_BYTES
            && let Some(hour) = self.first_hour_in(next..end)
        {
            let hours = self.manifest.free_hours_of_day(hour, zone);
            next = hours.end;
            let is_due = self.manifest.recounts.hours.range(hours.clone()).any(|(_, hour)| hour.is_due);
            let must_wait = hours.end > end
                || self.pinned.is_some_and(|pinned| hours.contains(&pinned))
                || touched.range(hour_bucket(hours.start)..hour_bucket(hours.end)).next().is_some()
                || awaits_recounts && (is_due || self.manifest.live_hours(hours.clone()).next().is_some());
            if !must_wait && hours.end - hours.start > 1 {
                bytes += self.compact_day(hours)?;
            }
        }
        Ok(())
    }

    /// The first that has counts and lies in no day.
    fn first_hour_in(&self, hours: Range<i64>) -> Option<i64> {
        let mut buckets =
            self.manifest.buckets.range(hour_bucket(hours.start.min(hours.end))..hour_bucket(hours.end));
        buckets.find(|(_, segments)| !segments.iter().any(Segment::is_day)).map(|(bucket, _)| bucket.number)
    }

    /// Returns the bytes that it read.
    fn compact_day(&mut self, hours: Range<i64>) -> Result<u64> {
        let first = hour_bucket(hours.start);
        let taken = self.manifest.buckets.extract_if(first..hour_bucket(hours.end), |_, _| true);
        let old = Vec::from_iter(taken.flat_map(|(_, segments)| segments));
        let (recounted, live): (Vec<_>, Vec<_>) = old.iter().partition(|it| it.kind == SegmentKind::Recount);
        for (segments, kind) in [(recounted, SegmentKind::Recount), (live, SegmentKind::Live)] {
            if !segments.is_empty() {
                let room = BucketBudget::new(first, self.now, self.sum_bytes);
                let mut new = add_up(self.writing, &segments, kind, room, self.sum_bytes)?;
                new.hours = (hours.end - hours.start) as u8;
                self.manifest.push(new.finish(self.name, first)?);
            }
        }
        old.iter().try_for_each(|old| self.writing.drop_segment(old.id))?;
        Ok(old.iter().map(|segment| segment.bytes).sum())
    }
}
