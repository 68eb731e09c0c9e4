use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use heyday_core::{Bucket, Horizon, Resolution, Window};
use heyday_sketch::Counter;
use heyday_text::fold;
use heyday_trend::Rules;

use crate::aliases::{Aliases, hidden_scope};
use crate::counts::Stream;
use crate::history::Segment;
use crate::{Clock, Counts, ReadError, Reconciled, RequestError};

#[derive(Clone, Copy, Debug, Hash)]
pub struct Ask<'a> {
    pub stream: &'a str,
    pub scope: &'a str,
    pub window_micros: i64,
    /// The window is the first that ends at or after this. By default it ends with the open bucket.
    pub at: Option<i64>,
}

/// Which times an answer covers, and when it was made. A stream on the event clock has none at first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub as_of: Option<i64>,
    pub times: Option<Range<i64>>,
    /// Only for a list that was kept for when no current one can be had.
    pub age_seconds: Option<u64>,
    pub reconciled: Option<Reconciled>,
}

impl Coverage {
    /// The time that it speaks of: now, or the end of a past window.
    pub fn moment(&self) -> Option<i64> {
        self.as_of.zip(self.times.as_ref()).map(|(as_of, times)| as_of.min(times.end))
    }
}

/// All of one scope's counts in a window, as they stood at one moment.
#[derive(Default)]
pub(super) struct Snapshot {
    pub coverage: Coverage,
    /// The moment that the window was asked for.
    pub last: i64,
    /// Oldest first.
    pub segments: Vec<Segment>,
    /// How many of them are from before the window's last bucket, and so seldom change.
    pub settled: usize,
    /// The same events, in the finest segments that there are.
    pub tiles: Vec<Segment>,
    pub cells: Vec<(Bucket, Arc<Counter>)>,
    /// Those of the hidden scope that [`Aliases`] need.
    pub overlap_cells: Vec<(Bucket, Arc<Counter>)>,
    pub aliases: Aliases,
    /// Absent while a stream on the event clock has no events.
    pub window: Option<(Window, Horizon)>,
    pub rules: Arc<Rules>,
    pub is_text: bool,
    /// How many the stream has.
    pub scopes: usize,
}

/// All of one scope's counts in any run of buckets.
pub(super) struct Span {
    pub resolution: Resolution,
    pub segments: Vec<Segment>,
    /// Each with the bucket of this resolution that it lies in.
    pub cells: Vec<(Bucket, Arc<Counter>)>,
    pub overlap_cells: Vec<(Bucket, Arc<Counter>)>,
    /// The buckets in which any scope of the stream had traffic.
    pub busy: BTreeSet<Bucket>,
}

impl Span {
    pub fn take(counts: &Counts, ask: Ask<'_>, window: Window) -> Self {
        let (streams, resolution) = (counts.streams.lock(), window.resolution);
        let (segments, cells, overlap_cells, busy) = Default::default();
        let (mut span, hidden) =
            (Self { resolution, segments, cells, overlap_cells, busy }, hidden_scope(ask.scope));
        let Some(stream) = streams.get(ask.stream) else { return span };
        let widen = |bucket: Bucket| resolution.bucket_of(bucket.times().start);
        for open in stream.frozen.as_deref().into_iter().chain([&stream.open]) {
            span.cells.extend(open.counters(ask.scope, window).map(|(bucket, cell)| (widen(bucket), cell)));
            span.overlap_cells
                .extend(open.counters(&hidden, window).map(|(bucket, cell)| (widen(bucket), cell)));
            span.busy.extend(open.buckets(window).map(widen));
        }
        span.segments.extend(stream.stream_manifest.segments_in(window));
        span.busy.extend(span.segments.iter().map(|segment| segment.bucket));
        span
    }

    pub fn segments_in(&self, buckets: &Range<Bucket>) -> &[Segment] {
        let [start, end] = [buckets.start, buckets.end]
            .map(|bucket| self.segments.partition_point(|segment| segment.bucket < bucket));
        &self.segments[start..end]
    }

    pub fn cells_in(&self, buckets: &Range<Bucket>) -> impl Iterator<Item = &Counter> {
        self.cells.iter().filter(|(bucket, _)| buckets.contains(bucket)).map(|(_, cell)| &**cell)
    }
}

impl Snapshot {
    /// The key that an item which somebody asks for is counted under.
    pub fn key_of(&self, item: &[u8]) -> Result<Vec<u8>, ReadError> {
        let folded = self.is_text.then(|| fold(&String::from_utf8_lossy(item)));
        let key = folded.as_ref().map_or(item, String::as_bytes);
        if self.rules.is_blocked(key, self.is_text) {
            Err(ReadError::Refused(RequestError::Blocked))
        } else {
            Ok(self.rules.target(key).into())
        }
    }

    pub fn take(counts: &Counts, ask: Ask<'_>, wall_clock: i64) -> Result<Self, RequestError> {
        let (settings, streams) = (&counts.settings, counts.streams.lock());
        let stream = streams.get(ask.stream);
        let now = if settings.clock == Clock::Wall {
            Some(wall_clock)
        } else {
            stream.and_then(|stream| stream.newest)
        };
        let (mut snapshot, mut chosen, mut open_hours, mut ban_changes) =
            (Self::default(), None, Vec::new(), 0);
        if let Some(now) = now {
            let mut horizon = stream.map_or(Horizon::NONE, Stream::horizon);
            // The newest event may be a stray one, so only what has really been dropped is out of reach.
            if settings.clock == Clock::Wall {
                horizon = horizon.later(settings.retention.horizon(now));
            }
            let last = ask.at.map_or(now, |at| at - 1);
            let window = horizon.window(last, ask.window_micros).ok_or(RequestError::BeyondHistory)?;
            (snapshot.coverage, snapshot.last) = (
                Coverage { as_of: Some(now), times: Some(window.times()), ..Coverage::default() },
                last.min(now),
            );
            let opens = stream
                .into_iter()
                .flat_map(|stream| stream.frozen.as_deref().into_iter().chain([&stream.open]));
            let buckets = opens.clone().flat_map(|open| open.buckets(window));
            open_hours.extend(buckets.map(|bucket| Resolution::Hour.bucket_of(bucket.times().start).number));
            let hidden = hidden_scope(ask.scope);
            snapshot.overlap_cells.extend(opens.clone().flat_map(|open| open.counters(&hidden, window)));
            snapshot.cells.extend(opens.flat_map(|open| open.counters(ask.scope, window)));
            chosen = Some((
                window,
                horizon,
                stream.map(|stream| stream.stream_manifest.clone()).unwrap_or_default(),
            ));
        }
        drop(streams);

        snapshot.window = chosen.as_ref().map(|&(window, horizon, _)| (window, horizon));
        let has_all = counts.with_meta(ask.stream, |meta| {
            (snapshot.rules, snapshot.is_text) = (meta.moderation.rules.clone(), meta.is_text(ask.stream));
            snapshot.aliases = meta.moderation.aliases(snapshot.is_text);
            (snapshot.scopes, ban_changes) = (meta.scopes.len(), meta.moderation.ban_changes);
            meta.scopes.have_all_of(ask.scope, snapshot.window.map(|(window, _)| window))
        })?;
        if !has_all {
            return Err(RequestError::ScopeNotCounted(settings.max_scopes));
        }
        if let Some((window, horizon, stream_manifest)) = chosen {
            snapshot.coverage.reconciled =
                stream_manifest.reconciled(window.times(), open_hours.into_iter(), ban_changes);
            snapshot.segments.extend(stream_manifest.segments_in(window));
            snapshot.settled =
                snapshot.segments.partition_point(|segment| segment.bucket.times().end < window.times().end);
            snapshot.tiles.extend(
                horizon
                    .tiles(window, snapshot.last)
                    .into_iter()
                    .flat_map(|tile| stream_manifest.segments_in(tile)),
            );
        }
        Ok(snapshot)
    }
}
