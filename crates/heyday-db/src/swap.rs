//! Putting an hour's recount in the place of its segments.
//!
//! A [`Pin`] names the segments that an hour had at one checkpoint, and how far the sources had been read for them. The
//! recount has just the events before that cut and replaces just those segments, so whatever comes meanwhile still counts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heyday_core::{Bucket, Horizon, Resolution, Sum, WORLD, Window};
use heyday_sketch::Summary;

use crate::aliases::is_hidden_scope;
use crate::compaction::drop_before;
use crate::history::{NewSegment, Segment, StreamManifest, Writing};
use crate::{
    ArchiveCursor, Checkpoint, Checkpointer, Clock, Counts, Error, History, Moderation, Offsets, Recounted,
    Recounts,
};

/// A stream as of the last checkpoint.
pub struct StreamStatus {
    pub clock: Clock,
    /// Its clock. On the event clock it has none at first.
    pub now: Option<i64>,
    pub recounts: Recounts,
    /// The hours with events that no recount has had.
    pub live_hours: BTreeSet<i64>,
    pub moderation: Moderation,
    pub oldest_hour: i64,
}

pub struct Pin {
    pub stream: String,
    pub hour: i64,
    pub cut: Offsets,
    /// The cut in the log.
    pub position: u64,
    pub now: i64,
    pub horizon: Horizon,
    pub earlier: Option<Recounted>,
    pub banned: Vec<String>,
    /// If the limit on scopes was hit in that hour, those that had all their events counted.
    pub whole_scopes: Option<BTreeSet<String>>,
    segments: Vec<Segment>,
}

fn window_of(hour: i64) -> Window {
    Window::ending_with(Bucket { resolution: Resolution::Hour, number: hour }, 1)
}

/// An hour's segments of every resolution.
fn segments_of(stream_manifest: &StreamManifest, hour: i64) -> impl Iterator<Item = Segment> {
    let buckets = Resolution::ALL
        .into_iter()
        .flat_map(move |resolution| stream_manifest.buckets.range(window_of(hour).buckets(resolution)));
    buckets.flat_map(|(_, segments)| segments).copied()
}

fn drop_segments(
    writing: &Writing<'_>,
    stream_manifest: &mut StreamManifest,
    old: &[Segment],
) -> Result<(), Error> {
    for old in old {
        stream_manifest.buckets.entry(old.bucket).or_default().retain(|segment| segment.id != old.id);
        writing.drop_segment(old.id)?;
    }
    stream_manifest.buckets.retain(|_, segments| !segments.is_empty());
    Ok(())
}

impl Pin {
    pub fn has_live_segments(&self) -> bool {
        self.segments.iter().any(|segment| !segment.is_recounted())
    }

    pub fn has_retractions(&self) -> bool {
        self.segments.iter().any(|segment| segment.is_retraction)
    }

    /// The weight that the rules are known to have counted, before repeats and bans.
    pub fn counted(&self, history: &History) -> Result<u64, Error> {
        let is_live = |segment: &&Segment| {
            segment.bucket.resolution == Resolution::Hour && !segment.is_retraction && !segment.is_recounted()
        };
        let claims = history
            .claims(&Vec::from_iter(self.segments.iter().filter(is_live).copied()))?
            .unwrap_or_default();
        Ok(self.earlier.as_ref().map_or(0, |it| it.counted)
            + claims.get(WORLD).map_or(0, |claim| claim.total))
    }

    /// Visits, bucket by bucket, each scope's live summary as readers get it, and what bans have taken out of it.
    /// Returns false if a bucket has left the history meanwhile.
    pub fn each_live<E: From<Error>>(
        &self,
        history: &History,
        counts: &Counts,
        mut visit: impl FnMut(Bucket, &str, Summary, Summary) -> Result<(), E>,
    ) -> Result<bool, E> {
        let live = Vec::from_iter(self.segments.iter().copied().filter(|segment| !segment.is_recounted()));
        for segments in live.chunk_by(|a, b| a.bucket == b.bucket) {
            let retractions =
                Vec::from_iter(segments.iter().copied().filter(|segment| segment.is_retraction));
            let Some(claims) = history.claims(segments)? else { return Ok(false) };
            for scope in claims.keys().filter(|scope| !is_hidden_scope(scope)) {
                let [mut published, mut taken] = [counts.settings.sum_bytes(), usize::MAX].map(Sum::new);
                let are_there =
                    history.each_summary(segments, scope, counts.settings.sum_bytes(), |_, part| {
                        Ok(published.add_summary(part)?)
                    })? && history.each_stored(
                        &retractions,
                        scope,
                        |_, part| Ok(taken.add_summary(part)?),
                    )?;
                if !are_there {
                    return Ok(false);
                }
                visit(segments[0].bucket, scope, published.summary(), taken.summary())?;
            }
        }
        Ok(true)
    }
}

impl Checkpointer {
    fn now_of(&self, stream: &str, wall_clock: i64) -> Option<i64> {
        let newest = || self.catalog.streams.get(stream)?.newest_event;
        if self.settings.clock == Clock::Wall { Some(wall_clock) } else { newest() }
    }

    fn stream_manifest(&self, stream: &str) -> Arc<StreamManifest> {
        self.manifest.streams.get(stream).cloned().unwrap_or_default()
    }

    fn horizon(&self, stream: &str) -> Horizon {
        let now = self.catalog.retention_time(stream, self.settings.clock);
        self.stream_manifest(stream).horizon.later(self.settings.retention.horizon(now))
    }

    pub fn standing(&self, stream: &str, wall_clock: i64) -> StreamStatus {
        let (stream_manifest, now) = (self.stream_manifest(stream), self.now_of(stream, wall_clock));
        let oldest_hour = self.horizon(stream).0[Resolution::Hour as usize];
        StreamStatus {
            clock: self.settings.clock,
            now,
            recounts: stream_manifest.recounts.clone(),
            live_hours: stream_manifest.live_hours(oldest_hour..i64::MAX).collect(),
            moderation: self.catalog.streams.get(stream).map(|it| it.moderation.clone()).unwrap_or_default(),
            oldest_hour,
        }
    }

    /// Keeps an hour's segments as they are until the next call. `None` if the last checkpoint fell within a frame or before this start, or
    /// the stream has no clock yet.
    pub fn pin(&mut self, counts: &Counts, stream: &str, hour: i64, wall_clock: i64) -> Option<Pin> {
        let (meta, now) = (self.catalog.streams.get(stream)?, self.now_of(stream, wall_clock)?);
        let (stream_manifest, mark) =
            (self.stream_manifest(stream), Some(self.committed).filter(|mark| mark.records == 0)?);
        let mut cut = self.catalog.offsets.clone();
        cut.retain(|source, _| source.starts_with(&format!("kafka:{stream}:")));
        if let Some((source, start)) = counts.archive_cursor.as_ref().map(ArchiveCursor::run) {
            // The cut takes earlier runs whole, and after a crash their last events are in no segment yet.
            (mark.position >= start).then_some(())?;
            cut.insert(source, BTreeMap::from([(0, mark.position as i64)]));
        }
        self.pinned = Some((stream.into(), hour));
        Some(Pin {
            stream: stream.into(),
            hour,
            cut,
            position: mark.position,
            now,
            horizon: self.horizon(stream),
            earlier: stream_manifest.recounts.hours.get(&hour).cloned(),
            banned: meta.moderation.banned().map(String::from).collect(),
            whole_scopes: meta.scopes.whole_in(window_of(hour)),
            segments: segments_of(&stream_manifest, hour).collect(),
        })
    }

    pub fn unpin(&mut self) {
        self.pinned = None;
    }

    /// Changes one manifest in a transaction of its own.
    fn amend<E: From<Error>>(
        &mut self,
        counts: &Counts,
        stream: &str,
        change: impl FnOnce(&mut Writing<'_>, &mut StreamManifest) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut manifest, mut writing) = (self.manifest.clone(), self.history.begin(self.manifest.next_id)?);
        let stream_manifest = manifest.streams.entry(stream.into()).or_default();
        change(&mut writing, Arc::make_mut(stream_manifest))?;
        let stream_manifest = stream_manifest.clone();
        manifest.next_id = writing.next_id;
        writing.commit(&Checkpoint::new(self.committed, self.catalog.clone(), &manifest))?;
        counts.streams.lock().entry(stream.into()).or_default().stream_manifest = stream_manifest;
        self.manifest = manifest;
        Ok(())
    }

    pub fn note(
        &mut self,
        counts: &Counts,
        stream: &str,
        note: impl FnOnce(&mut Recounts),
    ) -> Result<(), Error> {
        self.amend(counts, stream, |_, stream_manifest| {
            note(&mut stream_manifest.recounts);
            Ok(())
        })
    }

    /// `recounted` must come bucket by bucket. If a ban has taken anything out of the hour since the pin, the recount
    /// would bring that back, so nothing changes and it says false.
    pub fn swap<E: From<Error>>(
        &mut self,
        counts: &Counts,
        pin: &Pin,
        recounted: impl Iterator<Item = Result<(Bucket, String, Summary), E>>,
        note: impl FnOnce(&mut Recounts),
    ) -> Result<bool, E> {
        let is_new_retraction = |segment: Segment| {
            segment.is_retraction && pin.segments.iter().all(|pinned| pinned.id != segment.id)
        };
        if segments_of(&self.stream_manifest(&pin.stream), pin.hour).any(is_new_retraction) {
            return Ok(false);
        }
        self.amend(counts, &pin.stream, |writing, stream_manifest| {
            drop_before(writing, stream_manifest, pin.horizon)?;
            drop_segments(writing, stream_manifest, &pin.segments)?;
            let (horizon, mut open) = (stream_manifest.horizon, None);
            for part in recounted.map(Some).chain([None]) {
                let part = part.transpose()?;
                let is_whole = |(bucket, _): &mut _| part.as_ref().is_none_or(|(next, ..)| next != bucket);
                if let Some((bucket, whole)) = open.take_if(is_whole) {
                    let segment = NewSegment::finish(whole, &pin.stream, bucket, false)?;
                    let segment =
                        Segment { has_old_terms: stream_manifest.last_old_segment.is_some(), ..segment };
                    stream_manifest.buckets.entry(bucket).or_default().insert(0, segment);
                }
                if let Some((bucket, scope, summary)) = part.filter(|(bucket, ..)| horizon.keeps(*bucket)) {
                    open.get_or_insert_with(|| (bucket, writing.new_segment(true)))
                        .1
                        .add(&scope, &summary)?;
                }
            }
            note(&mut stream_manifest.recounts);
            stream_manifest.recounts.drop_old_reaches();
            Ok::<_, E>(())
        })?;
        counts.revise();
        self.history.clean_up(self.settings.history_bytes).ok();
        Ok(true)
    }

    /// Empties an hour for a replay. All that was logged of it must be in the last checkpoint.
    pub fn clear(&mut self, counts: &Counts, stream: &str, hour: i64) -> Result<(), Error> {
        let replayed = Recounted { replayed_at: self.committed.position.max(1), ..Recounted::default() };
        self.amend(counts, stream, |writing, stream_manifest| {
            stream_manifest.recounts.hours.insert(hour, replayed);
            let old = Vec::from_iter(segments_of(stream_manifest, hour));
            drop_segments(writing, stream_manifest, &old)
        })
    }
}
