//! Lists and look-ups: the cached sum of a window's segments, plus its memtable.

mod past;
mod places;
mod public;
mod series;
mod snapshot;
mod sums;
mod totals;
mod trajectories;
mod trend_list;

use std::sync::Arc;

use heyday_core::{EXACT_KEYS, Item, List};
use heyday_sketch::Bounds;
use heyday_trend::Candidate;
use quick_cache::OptionsBuilder;
use quick_cache::sync::Cache;

pub use self::places::PlaceCounts;
pub use self::series::{Point, Series};
use self::snapshot::Snapshot;
pub use self::snapshot::{Ask, Coverage};
use self::sums::{ByBytes, Cached, Head, Reading};
pub use self::totals::PackedTotals;
use crate::{Counts, Error, History, RequestError};

/// Segments vanish under a reader only when a checkpoint ends, so one more try is nearly always enough.
const TRIES: usize = 8;
/// Enough for a decayed list, unless the counts are flat.
const SCORES_KEPT: usize = 8_192;

#[derive(Debug, Default)]
pub struct Decayed {
    pub total: u64,
    /// By falling score, ties by key.
    pub items: Vec<(Box<[u8]>, Bounds, f64)>,
}

/// One item in a window.
#[derive(Debug)]
pub struct ItemCount {
    pub total: u64,
    /// Its key is the one that the item counts as. Its baseline has no stand-in.
    pub figures: Candidate,
}

/// Why there is no answer.
#[derive(Debug)]
pub enum ReadError {
    /// A sum is not in the cache, and no history was given to make it from.
    NeedsHistory,
    /// A checkpoint dropped a segment while it was being read.
    Outdated,
    Refused(RequestError),
}

impl<E: Into<Error>> From<E> for ReadError {
    fn from(error: E) -> Self {
        Self::Refused(error.into().into())
    }
}

impl From<ReadError> for RequestError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Refused(refusal) => refusal,
            _ => Self::Unavailable("the history kept changing while it was read; try again".into()),
        }
    }
}

pub struct Reader {
    counts: Arc<Counts>,
    /// With a digest of the segments that each was made from. Segments never change, so it stays right for those.
    cache: Cache<u128, (u128, Cached), ByBytes>,
}

impl Reader {
    pub fn new(counts: Arc<Counts>) -> Self {
        // One shard, or a large sum would not fit the share of its own.
        let mut options = OptionsBuilder::new();
        options
            .shards(1)
            .estimated_items_capacity(4_096)
            .weight_capacity(counts.settings.sum_cache_bytes() as u64);
        let options = options.build().expect("the options are whole");
        Self { counts, cache: Cache::with_options(options, ByBytes, Default::default(), Default::default()) }
    }

    fn begin<'a>(
        &'a self,
        history: Option<&'a History>,
        ask: Ask<'a>,
        wall_clock: i64,
    ) -> Result<Reading<'a>, ReadError> {
        let snapshot = Snapshot::take(&self.counts, ask, wall_clock).map_err(ReadError::Refused)?;
        Ok(Reading { reader: self, history, ask, snapshot })
    }

    fn attempt<T>(
        &self,
        history: Option<&History>,
        ask: Ask<'_>,
        wall_clock: i64,
        make: impl Fn(&Reading<'_>) -> Result<T, ReadError>,
    ) -> Result<(Coverage, T), ReadError> {
        for _ in 0..TRIES {
            let reading = self.begin(history, ask, wall_clock)?;
            match make(&reading) {
                Err(ReadError::Outdated) => std::thread::yield_now(),
                made => return Ok((reading.snapshot.coverage, made?)),
            }
        }
        Err(ReadError::Outdated)
    }

    /// Cells that a reader holds cannot be freed, so slow sums are first made and cached without them.
    fn rehearse<T>(
        &self,
        history: Option<&History>,
        ask: Ask<'_>,
        wall_clock: i64,
        make: impl Fn(&Reading<'_>) -> Result<T, ReadError>,
    ) {
        if history.is_some()
            && let Ok(mut rehearsal) = self.begin(history, ask, wall_clock)
        {
            rehearsal.snapshot.cells.clear();
            rehearsal.snapshot.overlap_cells.clear();
            make(&rehearsal).ok();
        }
    }

    fn answer<T>(
        &self,
        history: Option<&History>,
        ask: Ask<'_>,
        wall_clock: i64,
        make: impl Fn(&Reading<'_>) -> Result<T, ReadError>,
    ) -> Result<(Coverage, T), ReadError> {
        self.rehearse(history, ask, wall_clock, &make);
        self.attempt(history, ask, wall_clock, make)
    }

    /// Without blocked items, and with aliases counted as their targets.
    pub fn list(
        &self,
        history: Option<&History>,
        ask: Ask<'_>,
        k: usize,
        wall_clock: i64,
    ) -> Result<(Coverage, List), ReadError> {
        self.answer(history, ask, wall_clock, |reading| {
            let cells = || reading.snapshot.cells.iter().map(|(_, cell)| &**cell);
            let (rules, is_text) = (&reading.snapshot.rules, reading.snapshot.is_text);
            let is_hidden = |key: &[u8]| rules.is_joined(key) || rules.is_blocked(key, is_text);
            let mut joined = List::default();
            if rules.targets().next().is_some() {
                let counts = reading.look_up()?;
                for target in rules.targets().filter(|target| !rules.is_blocked(target, is_text)) {
                    match counts.with_aliases(target) {
                        Bounds { lower: 0, upper } => {
                            joined.others_at_most = joined.others_at_most.max(upper)
                        }
                        Bounds { lower, upper } => joined.items.push(Item::by_count(target, lower, upper)),
                    }
                }
            }
            let list_from = |head: &Head, depth| {
                let mut sum = reading.new_sum();
                sum.add_summary(&head.summary)?;
                let mut list = sum.list(cells(), depth, k, is_hidden)?;
                list.join(joined.clone(), k);
                Ok(list)
            };
            let depth = (8 * k + rules.iter().len()).next_power_of_two().max(256);
            let head = reading.head(depth)?;
            let list: Result<List, ReadError> = list_from(&head, depth);
            let must_be_exact =
                head.was_exact && cells().all(|cell| cell.floor() == 0 && cell.len() <= EXACT_KEYS);
            match list? {
                list if must_be_exact && !list.is_exact(k) => {
                    list_from(&*reading.head(EXACT_KEYS)?, EXACT_KEYS)
                }
                list => Ok(list),
            }
        })
    }

    /// Any item, listed or not.
    pub fn item(
        &self,
        history: Option<&History>,
        ask: Ask<'_>,
        item: &[u8],
        wall_clock: i64,
    ) -> Result<(Coverage, ItemCount), ReadError> {
        self.answer(history, ask, wall_clock, |reading| {
            let (key, counts) = (reading.snapshot.key_of(item)?, reading.look_up()?);
            let figures =
                reading.baseline()?.describe(&key, counts.with_aliases(&key), 0.0, &reading.snapshot.rules);
            Ok(ItemCount { total: counts.total, figures })
        })
    }

    pub fn decayed(
        &self,
        history: Option<&History>,
        ask: Ask<'_>,
        (k, half_life_micros): (usize, i64),
        wall_clock: i64,
    ) -> Result<(Coverage, Decayed), ReadError> {
        self.answer(history, ask, wall_clock, |reading| {
            let counts = reading.look_up()?;
            let (rules, is_text) = (&reading.snapshot.rules, reading.snapshot.is_text);
            let is_hidden = |key: &[u8]| rules.target(key) != key || rules.is_blocked(key, is_text);
            let mut items = Vec::new();
            for depth in [SCORES_KEPT, EXACT_KEYS] {
                let mut scores = reading.scores(half_life_micros, depth)?.at(reading.snapshot.last);
                reading.snapshot.cells.iter().for_each(|(bucket, cell)| scores.add(*bucket, cell.iter()));
                for target in rules.targets() {
                    rules.members(target).skip(1).for_each(|alias| scores.hand_over(alias, target));
                    // A post with several of the terms is in the score of each.
                    let of_terms: u64 = rules.members(target).map(|term| counts.alone(term).lower).sum();
                    scores.scale(target, counts.with_aliases(target).lower as f64 / of_terms.max(1) as f64);
                }
                let top = scores.top(k, is_hidden);
                items =
                    top.iter().map(|&(key, score)| (key.into(), counts.with_aliases(key), score)).collect();
                if !scores.may_hide_above(top.get(k - 1).map_or(0.0, |&(_, score)| score)) {
                    break;
                }
            }
            items.retain(|(_, bounds, _): &(_, Bounds, _)| bounds.upper > 0);
            Ok(Decayed { total: counts.total, items })
        })
    }
}
