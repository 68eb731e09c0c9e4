//! Putting an hour's recount in the place of its segments.
//!
//! A [`Pin`] names the segments that an hour had at one checkpoint, and how far the sources had been read for them. The
//! recount has just the events before that cut and replaces just those segments, so whatever comes meanwhile still counts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heyday_core::{Bucket, Horizon, Resolution, Scope, Sum, WORLD, Window};
use heyday_query::is_hidden_scope;
use heyday_sketch::Summary;

use crate::checkpoint::Checkpointer;
use crate::compaction::drop_before;
use crate::history::{History, Segment, SegmentKind, StreamManifest, Writing};
use crate::state::State;
use crate::{ArchiveCursor, Checkpoint, Clock, Db, Error, Moderation, Offsets, Recounted, Recounts};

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
    pub whole_scopes: Option<BTreeSet<Scope>>,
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
        self.segments.iter().any(|segment| segment.kind != SegmentKind::Recount)
    }

    pub fn has_retractions(&self) -> bool {
        self.segments.iter().any(|segment| segment.kind == SegmentKind::Retraction)
    }

    fn counted(&self, history: &History) -> Result<u64, Error> {
        let is_live = |segment: &&Segment| {
            segment.bucket.resolution == Resolution::Hour && segment.kind == SegmentKind::Live
        };
        let claims = history
            .claims(&Vec::from_iter(self.segments.iter().filter(is_live).copied()))?
            .unwrap_or_default();
        Ok(self.earlier.as_ref().map_or(0, |it| it.counted)
            + claims.get(WORLD).map_or(0, |claim| claim.total))
    }

    fn each_live<E: From<Error>>(
        &self,
        history: &History,
        state: &State,
        mut visit: impl FnMut(Bucket, &str, Summary, Summary) -> Result<(), E>,
    ) -> Result<bool, E> {
        let live = Vec::from_iter(
            self.segments.iter().copied().filter(|segment| segment.kind != SegmentKind::Recount),
        );
        for segments in live.chunk_by(|a, b| a.bucket == b.bucket) {
            let retractions = Vec::from_iter(
                segments.iter().copied().filter(|segment| segment.kind == SegmentKind::Retraction),
            );
            let Some(claims) = history.claims(segments)? else { return Ok(false) };
            for scope in claims.keys().filter(|scope| !is_hidden_scope(scope)) {
                let [mut published, mut taken] = [state.settings.sum_bytes(), usize::MAX].map(Sum::new);
                let are_there =
                    history.each_summary(segments, scope, state.settings.sum_bytes(), |_, part| {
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
        if self.settings.clock == Clock::Wall { Some(wall_clock) } else { self.catalog.newest_event(stream) }
    }

    fn stream_manifest(&self, stream: &str) -> Arc<StreamManifest> {
        self.manifest.streams.get(stream).cloned().unwrap_or_default()
    }

    fn horizon(&self, stream: &str) -> Horizon {
        let now = self.catalog.retention_time(stream, self.settings.clock);
        self.stream_manifest(stream).horizon.later(self.settings.retention.horizon(now))
    }

    fn status(&self, stream: &str, wall_clock: i64) -> StreamStatus {
        let stream_manifest = self.stream_manifest(stream);
        let now = self.now_of(stream, wall_clock);
        let oldest_hour = self.horizon(stream).0[Resolution::Hour as usize];
        StreamStatus {
            clock: self.settings.clock,
            now,
            recounts: stream_manifest.recounts.clone(),
            live_hours: stream_manifest.live_hours(oldest_hour..i64::MAX).collect(),
            moderation: self
                .catalog
                .streams
                .get(stream)
                .map(|it| it.lock().moderation.clone())
                .unwrap_or_default(),
            oldest_hour,
        }
    }

    /// Keeps an hour's segments as they are until the next call. `None` if the last checkpoint fell within a frame or before this start, or
    /// the stream has no clock yet.
    pub fn pin(&mut self, state: &State, stream: &str, hour: i64, wall_clock: i64) -> Option<Pin> {
        let now = self.now_of(stream, wall_clock)?;
        let meta = self.catalog.streams.get(stream)?.clone();
        let stream_manifest = self.stream_manifest(stream);
        let mark = Some(self.committed).filter(|mark| mark.records == 0)?;
        let mut cut = self.catalog.offsets.clone();
        cut.retain(|source, _| source.starts_with(&format!("kafka:{stream}:")));
        if let Some((source, start)) = state.archive_cursor.as_ref().map(ArchiveCursor::run) {
            // The cut takes earlier runs whole, and after a crash their last events are in no segment yet.
            (mark.position >= start).then_some(())?;
            cut.insert(source, BTreeMap::from([(0, mark.position as i64)]));
        }
        self.pinned = Some((stream.into(), hour));
        let horizon = self.horizon(stream);
        let meta = meta.lock();
        Some(Pin {
            stream: stream.into(),
            hour,
            cut,
            position: mark.position,
            now,
            horizon,
            earlier: stream_manifest.recounts.hours.get(&hour).cloned(),
            banned: meta.moderation.banned().map(String::from).collect(),
            whole_scopes: meta.scopes.whole_in(window_of(hour)),
            segments: segments_of(&stream_manifest, hour).collect(),
        })
    }

    /// Changes one manifest in a transaction of its own.
    fn amend<E: From<Error>>(
        &mut self,
        state: &State,
        stream: &str,
        change: impl FnOnce(&mut Writing<'_>, &mut StreamManifest) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut manifest = self.manifest.clone();
        let mut writing = self.history.begin(self.manifest.next_id)?;
        let stream_manifest = manifest.streams.entry(stream.into()).or_default();
        change(&mut writing, Arc::make_mut(stream_manifest))?;
        let stream_manifest = stream_manifest.clone();
        manifest.next_id = writing.next_id;
        writing.commit(&Checkpoint::new(self.committed, self.catalog.clone(), &manifest))?;
        state.stream_or_new(stream).lock().manifest = stream_manifest;
        self.manifest = manifest;
        Ok(())
    }

    pub fn swap<E: From<Error>>(
        &mut self,
        state: &State,
        pin: &Pin,
        recounted: impl Iterator<Item = Result<(Bucket, String, Summary), E>>,
        note: impl FnOnce(&mut Recounts),
    ) -> Result<bool, E> {
        let is_new_retraction = |segment: Segment| {
            segment.kind == SegmentKind::Retraction
                && pin.segments.iter().all(|pinned| pinned.id != segment.id)
        };
        if segments_of(&self.stream_manifest(&pin.stream), pin.hour).any(is_new_retraction) {
            return Ok(false);
        }
        self.amend(state, &pin.stream, |writing, stream_manifest| {
            drop_before(writing, stream_manifest, pin.horizon)?;
            drop_segments(writing, stream_manifest, &pin.segments)?;
            let mut recounted = recounted.peekable();
            while let Some((bucket, scope, summary)) = recounted.next().transpose()? {
                if !stream_manifest.horizon.keeps(bucket) {
                    continue;
                }
                let mut new = writing.new_segment(SegmentKind::Recount);
                new.add(&scope, &summary)?;
                while let Some(Ok((_, scope, summary))) =
                    recounted.next_if(|next| next.as_ref().is_ok_and(|next| next.0 == bucket))
                {
                    new.add(&scope, &summary)?;
                }
                let segment = Segment {
                    has_old_terms: stream_manifest.last_old_segment.is_some(),
                    ..new.finish(&pin.stream, bucket)?
                };
                stream_manifest.buckets.entry(bucket).or_default().insert(0, segment);
            }
            note(&mut stream_manifest.recounts);
            stream_manifest.recounts.drop_old_reaches();
            Ok::<_, E>(())
        })?;
        state.revise();
        self.history.clean_up(self.settings.history_bytes).ok();
        Ok(true)
    }

    pub fn clear(&mut self, state: &State, stream: &str, hour: i64) -> Result<(), Error> {
        let replayed = Recounted { replayed_at: self.committed.position.max(1), ..Recounted::default() };
        self.amend(state, stream, |writing, stream_manifest| {
            stream_manifest.recounts.hours.insert(hour, replayed);
            let old = Vec::from_iter(segments_of(stream_manifest, hour));
            drop_segments(writing, stream_manifest, &old)
        })
    }
}

/// What the archive service needs to recount an hour. Each runs between two checkpoints.
impl Db {
    pub fn status(&self, stream: &str) -> Result<StreamStatus, Error> {
        self.queue.with_checkpointer(|checkpointer| checkpointer.status(stream, self.time.now()))
    }

    /// Keeps an hour's segments as they are, until another is pinned or none is. `None` unless the last checkpoint can serve as a cut, which one after a [`flush`](Self::flush) can.
    pub fn pin(&self, stream: &str, hour: i64) -> Result<Option<Pin>, Error> {
        self.queue
            .with_checkpointer(|checkpointer| checkpointer.pin(&self.state, stream, hour, self.time.now()))
    }

    pub fn unpin(&self) -> Result<(), Error> {
        self.queue.with_checkpointer(|checkpointer| checkpointer.pinned = None)
    }

    /// The weight that the rules are known to have counted in the pinned hour, before repeats and bans.
    pub fn counted(&self, pin: &Pin) -> Result<u64, Error> {
        self.with_history(|history| pin.counted(history))
    }

    /// Visits, bucket by bucket, each scope's live summary of the pinned hour as readers get it, and what bans have taken
    /// out of it. Returns false if a bucket has left the history meanwhile.
    pub fn each_live<E: From<Error>>(
        &self,
        pin: &Pin,
        visit: impl FnMut(Bucket, &str, Summary, Summary) -> Result<(), E>,
    ) -> Result<bool, E> {
        self.with_history(|history| pin.each_live(history, &self.state, visit))
    }

    /// Puts a recount, which must come bucket by bucket, in the place of the pinned segments, and has `note` record it. If a ban
    /// has taken anything out of the hour since the pin, the recount would bring that back, so nothing changes and it says false.
    pub fn swap<E: From<Error>>(
        &self,
        pin: &Pin,
        recounted: impl Iterator<Item = Result<(Bucket, String, Summary), E>>,
        note: impl FnOnce(&mut Recounts),
    ) -> Result<bool, E> {
        self.queue.with_checkpointer(|checkpointer| checkpointer.swap(&self.state, pin, recounted, note))?
    }

    pub fn update_recounts(&self, stream: &str, update: impl FnOnce(&mut Recounts)) -> Result<(), Error> {
        self.queue.with_checkpointer(|checkpointer| {
            checkpointer.amend(&self.state, stream, |_, manifest| {
                update(&mut manifest.recounts);
                Ok(())
            })
        })?
    }

    /// Empties an hour for a replay. All that was logged of it must be in the last checkpoint.
    pub fn clear_hour(&self, stream: &str, hour: i64) -> Result<(), Error> {
        self.queue.with_checkpointer(|checkpointer| checkpointer.clear(&self.state, stream, hour))?
    }
}
