use std::ops::Range;
use std::sync::Arc;

use heyday_engine::live::Bucket;
use heyday_sketch::Counter;

use crate::history::Pack;
use crate::{Clock, Counts, Refusal};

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
pub struct Frame {
    pub as_of: Option<i64>,
    pub times: Option<Range<i64>>,
}

/// All of one scope's counts in a window, as they stood at one moment.
#[derive(Default)]
pub(super) struct Snapshot {
    pub frame: Frame,
    /// The moment that the window was asked for.
    pub last: i64,
    /// Oldest first.
    pub packs: Vec<Pack>,
    /// How many of them are from before the window's last bucket, and so seldom change.
    pub settled: usize,
    /// The same events, in the finest packs that there are.
    pub tiles: Vec<Pack>,
    pub cells: Vec<(Bucket, Arc<Counter>)>,
}

impl Snapshot {
    pub fn take(counts: &Counts, ask: Ask<'_>, wall_clock: i64) -> Result<Self, Refusal> {
        let (settings, streams) = (&counts.settings, counts.streams.lock());
        let stream = streams.get(ask.stream);
        let now = if settings.clock == Clock::Wall {
            Some(wall_clock)
        } else {
            stream.and_then(|stream| stream.newest)
        };
        let (mut snapshot, mut chosen) = (Self::default(), None);
        if let Some(now) = now {
            let horizon = settings.retention.horizon(now);
            let horizon = stream.map_or(horizon, |stream| stream.horizon().later(horizon));
            let last = ask.at.map_or(now, |at| at - 1);
            let window = horizon.window(last, ask.window_micros).ok_or(Refusal::BeyondHistory)?;
            (snapshot.frame, snapshot.last) =
                (Frame { as_of: Some(now), times: Some(window.times()) }, last.min(now));
            let opens = stream
                .into_iter()
                .flat_map(|stream| stream.frozen.as_deref().into_iter().chain([&stream.open]));
            snapshot.cells.extend(opens.flat_map(|open| open.counters(ask.scope, window)));
            chosen = Some((window, horizon, stream.map(|stream| stream.shelf.clone()).unwrap_or_default()));
        }
        drop(streams);

        let has_all = |window| {
            counts.ledger.lock().streams.get(ask.stream).map(|account| account.has_all_of(ask.scope, window))
        };
        match has_all(chosen.as_ref().map(|&(window, _, _)| window)) {
            None => return Err(Refusal::NoStream(ask.stream.into())),
            Some(false) => return Err(Refusal::ScopeNotCounted(settings.max_scopes)),
            Some(true) => {}
        }
        if let Some((window, horizon, shelf)) = chosen {
            snapshot.packs.extend(shelf.packs_in(window));
            snapshot.settled =
                snapshot.packs.partition_point(|pack| pack.bucket.times().end < window.times().end);
            snapshot.tiles.extend(
                horizon.tiles(window, snapshot.last).into_iter().flat_map(|tile| shelf.packs_in(tile)),
            );
        }
        Ok(snapshot)
    }
}
