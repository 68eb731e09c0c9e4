//! Lists and look-ups: the cached sum of a window's packs, plus its open cells.

use std::ops::Range;
use std::sync::Arc;

use heyday_engine::live::{Bucket, Scores, Sum, Window};
use heyday_engine::{EXACT_KEYS, List};
use heyday_sketch::{Bounds, Counter, Summary};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use xxhash_rust::xxh3::Xxh3;

use crate::history::Pack;
use crate::{Clock, Counts, Error, History, Refusal};

const SCORES_KEPT: usize = 8_192;
/// Packs vanish under a reader only when a checkpoint ends, so one more try is nearly always enough.
const TRIES: usize = 8;

#[derive(Clone, Copy, Debug)]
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

#[derive(Debug, Default)]
pub struct Decayed {
    pub total: u64,
    /// By falling score, ties by key.
    pub items: Vec<(Box<[u8]>, Bounds, f64)>,
}

/// All of one scope's counts in a window, as they stood at one moment.
#[derive(Default)]
struct Snapshot {
    frame: Frame,
    /// The moment that the window was asked for.
    last: i64,
    packs: Vec<Pack>,
    /// The same events, in the finest packs that there are.
    tiles: Vec<Pack>,
    cells: Vec<(Bucket, Arc<Counter>)>,
}

#[derive(Clone)]
enum Stored {
    /// The leading keys, and whether the packs' sum was exact and small before it was cut to them.
    Sum(Arc<Summary>, bool),
    Scores(Arc<Scores>),
}

#[derive(Clone)]
struct Bytes;

impl Weighter<u128, Stored> for Bytes {
    fn weight(&self, _: &u128, stored: &Stored) -> u64 {
        256 + match stored {
            Stored::Sum(summary, _) => summary.memory_bytes() as u64,
            Stored::Scores(scores) => scores.memory_bytes() as u64,
        }
    }
}

/// Why an answer could not be made from a snapshot.
enum Halt {
    Outdated,
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub struct Reader {
    counts: Arc<Counts>,
    /// Packs never change, so what was made from the same ones stays right.
    cache: Cache<u128, Stored, Bytes>,
}

fn cache_key(packs: &[Pack], scope: &str, variety: i64) -> u128 {
    let mut hash = Xxh3::new();
    let numbers = [variety, packs.len() as i64].into_iter().chain(packs.iter().map(|pack| pack.id));
    numbers.for_each(|number| hash.update(&number.to_le_bytes()));
    hash.update(scope.as_bytes());
    hash.digest128()
}

impl Reader {
    pub fn new(counts: Arc<Counts>) -> Self {
        // One shard, or a large sum would not fit the share of its own.
        let mut options = quick_cache::OptionsBuilder::new();
        options
            .shards(1)
            .estimated_items_capacity(4_096)
            .weight_capacity(counts.settings.cache_bytes() as u64);
        let options = options.build().expect("the options are whole");
        Self { counts, cache: Cache::with_options(options, Bytes, Default::default(), Default::default()) }
    }

    fn snapshot(&self, ask: Ask<'_>, wall_clock: i64) -> Result<Snapshot, Refusal> {
        let settings = &self.counts.settings;
        let (mut snapshot, mut chosen): (Snapshot, Option<Window>) = Default::default();
        let streams = self.counts.streams.lock();
        let stream = streams.get(ask.stream);
        let now =
            if settings.clock == Clock::Wall { Some(wall_clock) } else { stream.and_then(|s| s.newest) };
        if let Some(now) = now {
            let horizon = settings.retention.horizon(now);
            let horizon = stream.map_or(horizon, |stream| stream.horizon().later(horizon));
            let last = ask.at.map_or(now, |at| at - 1);
            let window = horizon.window(last, ask.window_micros).ok_or(Refusal::BeyondHistory)?;
            (snapshot.frame, snapshot.last) =
                (Frame { as_of: Some(now), times: Some(window.times()) }, last.min(now));
            if let Some(stream) = stream {
                snapshot.packs.extend(stream.shelf.packs_in(window));
                snapshot.tiles.extend(
                    horizon.tiles(window, last).into_iter().flat_map(|tile| stream.shelf.packs_in(tile)),
                );
                let opens = stream.frozen.as_deref().into_iter().chain([&stream.open]);
                snapshot.cells.extend(opens.flat_map(|open| open.counters(ask.scope, window)));
            }
            chosen = Some(window);
        }
        drop(streams);

        let ledger = self.counts.ledger.lock();
        let account = ledger.streams.get(ask.stream).ok_or_else(|| Refusal::NoStream(ask.stream.into()))?;
        if chosen.is_some_and(|window| !account.has_all_of(ask.scope, window)) {
            return Err(Refusal::ScopeNotCounted(settings.max_scopes));
        }
        Ok(snapshot)
    }

    fn answer<T>(
        &self,
        ask: Ask<'_>,
        wall_clock: i64,
        make: impl Fn(&Snapshot) -> Result<T, Halt>,
    ) -> Result<(Frame, T), Refusal> {
        for _ in 0..TRIES {
            let snapshot = self.snapshot(ask, wall_clock)?;
            match make(&snapshot) {
                Ok(answer) => return Ok((snapshot.frame, answer)),
                Err(Halt::Failed(error)) => return Err(error.into()),
                Err(Halt::Outdated) => std::thread::yield_now(),
            }
        }
        Err(Refusal::Unavailable("the history kept changing while it was read; try again".into()))
    }

    fn sum_of(&self, history: &History, packs: &[Pack], scope: &str) -> Result<Sum, Halt> {
        let mut sum = Sum::new(self.counts.settings.sum_bytes());
        let are_there = history.each_summary(packs, scope, |_, part| Ok(sum.add_summary(part)?))?;
        if are_there { Ok(sum) } else { Err(Halt::Outdated) }
    }

    /// The packs' sum cut to `len` keys, and whether that cut spoilt a sum that had to be exact.
    fn head(
        &self,
        history: &History,
        packs: &[Pack],
        scope: &str,
        len: usize,
    ) -> Result<(Arc<Summary>, bool), Halt> {
        let stored = self.cache.get_or_insert_with(&cache_key(packs, scope, len as i64), || {
            let mut sum = self.sum_of(history, packs, scope)?;
            let was_exact = sum.floor() == 0 && (len + 1..=EXACT_KEYS).contains(&sum.len());
            sum.cut(len);
            Ok::<_, Halt>(Stored::Sum(Arc::new(sum.summary()), was_exact))
        })?;
        let Stored::Sum(summary, was_exact) = stored else { unreachable!("sums have positive varieties") };
        Ok((summary, was_exact))
    }

    pub fn list(
        &self,
        history: &History,
        ask: Ask<'_>,
        k: usize,
        wall_clock: i64,
    ) -> Result<(Frame, List), Refusal> {
        self.answer(ask, wall_clock, |snapshot| {
            let list_from = |len: usize| {
                let (head, was_exact) = self.head(history, &snapshot.packs, ask.scope, len)?;
                let mut sum = Sum::new(self.counts.settings.sum_bytes());
                sum.add_summary(&head)?;
                snapshot.cells.iter().try_for_each(|(_, cell)| sum.add_counter(cell))?;
                Ok::<_, Halt>((sum.list(k), was_exact))
            };
            let (list, was_exact) = list_from((8 * k).next_power_of_two().max(256))?;
            let could_be_exact = was_exact && snapshot.cells.iter().all(|(_, cell)| cell.floor() == 0);
            // Which of the keys tied for last place are listed must not depend on the cut either.
            let is_clear =
                list.is_exact(k) && list.items.last().is_none_or(|last| last.lower > list.others_at_most);
            if could_be_exact && !is_clear { Ok(list_from(EXACT_KEYS)?.0) } else { Ok(list) }
        })
    }

    /// Returns the window's total, and a way to look up any key.
    fn look_up<'a>(
        &self,
        history: &History,
        snapshot: &'a Snapshot,
        scope: &str,
    ) -> Result<(u64, impl Fn(&[u8]) -> Bounds + use<'a>), Halt> {
        let (stored, _) = self.head(history, &snapshot.packs, scope, EXACT_KEYS)?;
        let cells = || snapshot.cells.iter().map(|(_, cell)| cell);
        let total = stored.total() + cells().map(|cell| cell.total()).sum::<u64>();
        let add = |a: Bounds, b: Bounds| Bounds { lower: a.lower + b.lower, upper: a.upper + b.upper };
        Ok((total, move |key: &[u8]| cells().map(|cell| cell.get(key)).fold(stored.get(key), add)))
    }

    /// The window's total, and the bounds on one item.
    pub fn item(
        &self,
        history: &History,
        ask: Ask<'_>,
        item: &[u8],
        wall_clock: i64,
    ) -> Result<(Frame, (u64, Bounds)), Refusal> {
        self.answer(ask, wall_clock, |snapshot| {
            self.look_up(history, snapshot, ask.scope).map(|(total, bounds_of)| (total, bounds_of(item)))
        })
    }

    pub fn decayed(
        &self,
        history: &History,
        ask: Ask<'_>,
        (k, half_life_micros): (usize, i64),
        wall_clock: i64,
    ) -> Result<(Frame, Decayed), Refusal> {
        self.answer(ask, wall_clock, |snapshot| {
            let Snapshot { tiles, last, cells, .. } = snapshot;
            // Scores can be brought forward, but a past moment needs its own.
            let key = cache_key(tiles, ask.scope, -half_life_micros) ^ ask.at.map_or(0, |_| *last as u128);
            let stored = self.cache.get_or_insert_with(&key, || {
                let mut scores = Scores::new(half_life_micros, *last, self.counts.settings.sum_bytes());
                let add = |pack: &Pack, part: &Summary| {
                    scores.add(pack.bucket, part.iter());
                    Ok(())
                };
                history.each_summary(tiles, ask.scope, add)?.then_some(()).ok_or(Halt::Outdated)?;
                scores.cut(SCORES_KEPT);
                Ok::<_, Halt>(Stored::Scores(Arc::new(scores)))
            })?;
            let Stored::Scores(stored) = stored else { unreachable!("scores have negative varieties") };
            let mut scores = stored.at(*last);
            cells.iter().for_each(|(bucket, cell)| scores.add(*bucket, cell.iter()));
            let (total, bounds_of) = self.look_up(history, snapshot, ask.scope)?;
            let items = scores.top(k).into_iter().map(|(key, score)| (key.into(), bounds_of(key), score));
            Ok(Decayed { total, items: items.collect() })
        })
    }
}
