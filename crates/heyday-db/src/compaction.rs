//! Adding, merging and dropping one stream's segments. A checkpoint gives each bucket with new counts one more
//! segment. Once a bucket has many, or they outgrow its share of entries, compaction adds them up into one and cuts
//! that to the share.

use std::collections::BTreeSet;

use heyday_core::{Bucket, BucketBudget, Horizon, Memtable, Resolution, ScopeSize, Sum, fit_scopes};

use crate::Error;
use crate::history::{Segment, SegmentKind, StreamManifest, Writing};

/// A back-fill touches thousands of old buckets at once. One checkpoint rewrites only so much of those, beside three
/// times what it adds, unless a bucket has this many segments.
const OLD_MERGE_BYTES: u64 = 4 << 20;
const MOST_SEGMENTS: usize = 32;

pub(crate) fn drop_before(
    writing: &Writing<'_>,
    manifest: &mut StreamManifest,
    horizon: Horizon,
) -> Result<(), Error> {
    let horizon = manifest.horizon.later(horizon);
    manifest.horizon = horizon;
    manifest.recounts.hours = manifest.recounts.hours.split_off(&horizon.0[Resolution::Hour as usize]);
    let old = manifest.buckets.extract_if(.., |&bucket, _| !horizon.keeps(bucket));
    old.flat_map(|(_, segments)| segments).try_for_each(|segment| writing.drop_segment(segment.id))
}

/// One stream's part of a checkpoint.
pub(crate) struct Compactor<'a, 'h> {
    pub writing: &'a mut Writing<'h>,
    pub name: &'a str,
    pub manifest: &'a mut StreamManifest,
    pub now: i64,
    pub sum_bytes: usize,
}

impl Compactor<'_, '_> {
    /// Gives each bucket that has new counts one more segment, and returns those buckets.
    pub fn add(&mut self, cells: &Memtable) -> Result<BTreeSet<Bucket>, Error> {
        let mut touched = BTreeSet::new();
        for (bucket, scopes) in cells.roll_up(self.manifest.horizon) {
            let claims = scopes.iter().map(|(&scope, parts)| {
                let mut claim = ScopeSize::default();
                parts
                    .iter()
                    .for_each(|part| claim.add(ScopeSize { entries: part.len(), total: part.total() }));
                (scope, claim)
            });
            let mut new = self.writing.new_segment(SegmentKind::Live);
            fit_scopes(
                claims.collect(),
                BucketBudget::new(bucket, self.now, self.sum_bytes),
                |scope, sum| Ok(scopes[scope].iter().try_for_each(|part| sum.add_counter(part))?),
                |scope, summary| new.add(scope, &summary),
            )?;
            self.manifest.buckets.entry(bucket).or_default().push(new.finish(self.name, bucket)?);
            touched.insert(bucket);
        }
        Ok(touched)
    }

    /// Takes exact counts out of their buckets. Rewriting a week of segments for that would take minutes.
    pub fn retract(&mut self, cells: &Memtable) -> Result<(), Error> {
        for (bucket, scopes) in cells.roll_up(self.manifest.horizon) {
            let mut new = self.writing.new_segment(SegmentKind::Retraction);
            for (scope, parts) in scopes {
                let mut sum = Sum::new(usize::MAX);
                parts.iter().try_for_each(|part| sum.add_counter(part))?;
                new.add(scope, &sum.summary())?;
            }
            self.manifest.buckets.entry(bucket).or_default().push(new.finish(self.name, bucket)?);
        }
        Ok(())
    }

    /// Makes one segment of each bucket's segments, where that is worth reading and writing them all. An audit needs to know
    /// what bans took, so with `keeps_retractions` those are merged only with each other.
    pub fn merge(
        &mut self,
        touched: &BTreeSet<Bucket>,
        pinned: Option<i64>,
        keeps_retractions: bool,
    ) -> Result<(), Error> {
        let kind = |segment: &Segment| match segment.kind {
            SegmentKind::Retraction if !keeps_retractions => SegmentKind::Live,
            kind => kind,
        };
        let added = touched
            .iter()
            .filter_map(|bucket| self.manifest.buckets.get(bucket)?.last())
            .map(|segment| segment.bytes);
        let mut old_bytes_left = OLD_MERGE_BYTES + 3 * added.sum::<u64>();
        for (&bucket, segments) in self.manifest.buckets.iter_mut().rev() {
            if pinned == Some(Resolution::Hour.bucket_of(bucket.times().start).number) {
                continue;
            }
            let room = BucketBudget::new(bucket, self.now, self.sum_bytes);
            let is_at_rest = bucket.resolution != Resolution::FiveSeconds && !touched.contains(&bucket);
            for wanted in [SegmentKind::Live, SegmentKind::Retraction, SegmentKind::Recount] {
                let are_retractions = wanted == SegmentKind::Retraction;
                let alike = || segments.iter().filter(|segment| kind(segment) == wanted);
                let entries: usize = alike().map(|segment| segment.entries).sum();
                let largest = alike().map(|segment| segment.entries).max().unwrap_or(0);
                let is_too_large = entries > 3 * room.entries
                    || (is_at_rest && (largest > room.entries || entries - largest > largest / 8));
                if alike().count() < 8 && (are_retractions || !is_too_large) {
                    continue;
                }

                // Small segments are merged with each other until they are worth rewriting a large one for.
                let is_old = bucket.times().end < self.now - 2 * Resolution::Hour.micros();
                let spares_largest = is_old
                    && !is_too_large
                    && entries - largest < largest / 4
                    && !alike().any(|segment| segment.kind == SegmentKind::Retraction);
                let is_chosen = |segment: &Segment| {
                    kind(segment) == wanted && !(spares_largest && segment.entries == largest)
                };
                if is_old && alike().count() < MOST_SEGMENTS {
                    if old_bytes_left == 0 {
                        continue;
                    }
                    let bytes = segments
                        .iter()
                        .filter(|segment| is_chosen(segment))
                        .map(|segment| segment.bytes)
                        .sum();
                    old_bytes_left = old_bytes_left.saturating_sub(bytes);
                }

                let old = Vec::from_iter(segments.extract_if(.., |segment| is_chosen(segment)));
                let history = self.writing.history;
                let mut new = self.writing.new_segment(wanted);
                let missing = || history.damaged("a segment is missing");
                let claims = history.claims(&old)?.ok_or_else(missing)?;
                if are_retractions {
                    for scope in claims.keys() {
                        let mut sum = Sum::new(usize::MAX);
                        history.each_stored(&old, scope, |_, part| Ok(sum.add_summary(part)?))?;
                        new.add(scope, &sum.summary())?;
                    }
                } else {
                    fit_scopes(
                        claims.iter().map(|(scope, &claim)| (scope.as_str(), claim)).collect(),
                        room,
                        |scope, sum| {
                            let add = |_, part: &_| Ok(sum.add_summary(part)?);
                            history
                                .each_summary(&old, scope, self.sum_bytes, add)?
                                .then_some(())
                                .ok_or_else(missing)
                        },
                        |scope, summary| new.add(scope, &summary),
                    )?;
                }
                segments.push(new.finish(self.name, bucket)?);
                old.iter().try_for_each(|old| self.writing.drop_segment(old.id))?;
            }
        }
        Ok(())
    }
}
