//! Lists and look-ups: the cached sum of a window's packs, plus its open cells.

mod snapshot;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use heyday_engine::live::{Scores, Sum};
use heyday_engine::{EXACT_KEYS, List};
use heyday_sketch::{Bounds, Summary};
use quick_cache::sync::Cache;
use quick_cache::{OptionsBuilder, Weighter};
use xxhash_rust::xxh3::Xxh3;

use self::snapshot::Snapshot;
pub use self::snapshot::{Ask, Frame};
use crate::history::Pack;
use crate::{Counts, Error, History, Refusal};

const SCORES_KEPT: usize = 8_192;
/// Packs vanish under a reader only when a checkpoint ends, so one more try is nearly always enough.
const TRIES: usize = 8;

#[derive(Debug, Default)]
pub struct Decayed {
    pub total: u64,
    /// By falling score, ties by key.
    pub items: Vec<(Box<[u8]>, Bounds, f64)>,
}

/// Why there is no answer.
#[derive(Debug)]
pub enum Halt {
    /// A sum is not in the cache, and no history was given to make it from.
    NeedsHistory,
    /// A checkpoint dropped a pack while it was being read.
    Outdated,
    Refused(Refusal),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Refused(error.into().into())
    }
}

impl From<Halt> for Refusal {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Refused(refusal) => refusal,
            _ => Self::Unavailable("the history kept changing while it was read; try again".into()),
        }
    }
}

/// The leading keys of some packs' sum.
struct Head {
    summary: Summary,
    /// Whether the sum had no floor and few keys before any cut, so that a list from it has to be exact.
    was_exact: bool,
}

#[derive(Clone)]
enum Cached {
    Head(Arc<Head>),
    Scores(Arc<Scores>),
}

/// What is cached for an ask. Each has one place, so a newer one takes that of the older.
#[derive(Clone, Copy, Hash)]
enum Role {
    Settled { depth: usize },
    Head { depth: usize },
    Scores { half_life_micros: i64 },
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<u128, (u128, Cached)> for ByBytes {
    fn weight(&self, _: &u128, (_, cached): &(u128, Cached)) -> u64 {
        256 + match cached {
            Cached::Head(head) => head.summary.memory_bytes() as u64,
            Cached::Scores(scores) => scores.memory_bytes() as u64,
        }
    }
}

fn digest(fill: impl FnOnce(&mut Xxh3)) -> u128 {
    let mut hash = Xxh3::new();
    fill(&mut hash);
    hash.digest128()
}

pub struct Reader {
    counts: Arc<Counts>,
    /// With a digest of the packs that each was made from. Packs never change, so it stays right for those.
    cache: Cache<u128, (u128, Cached), ByBytes>,
}

/// One attempt at an answer.
struct Reading<'a> {
    reader: &'a Reader,
    history: Option<&'a History>,
    ask: Ask<'a>,
    snapshot: Snapshot,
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

    fn answer<T>(
        &self,
        history: Option<&History>,
        ask: Ask<'_>,
        wall_clock: i64,
        make: impl Fn(&Reading<'_>) -> Result<T, Halt>,
    ) -> Result<(Frame, T), Halt> {
        let begin = || {
            let snapshot = Snapshot::take(&self.counts, ask, wall_clock).map_err(Halt::Refused)?;
            Ok::<_, Halt>(Reading { reader: self, history, ask, snapshot })
        };
        // Cells that a reader holds cannot be freed, so the slow sums are first made and cached without them.
        if history.is_some() {
            let mut rehearsal = begin()?;
            rehearsal.snapshot.cells.clear();
            make(&rehearsal).ok();
        }
        for _ in 0..TRIES {
            let reading = begin()?;
            match make(&reading) {
                Err(Halt::Outdated) => std::thread::yield_now(),
                made => return Ok((reading.snapshot.frame, made?)),
            }
        }
        Err(Halt::Outdated)
    }

    pub fn list(
        &self,
        history: Option<&History>,
        ask: Ask<'_>,
        k: usize,
        wall_clock: i64,
    ) -> Result<(Frame, List), Halt> {
        self.answer(history, ask, wall_clock, |reading| {
            let cells = || reading.snapshot.cells.iter().map(|(_, cell)| &**cell);
            let list_from = |head: &Head, depth| {
                let mut sum = reading.new_sum();
                sum.add_summary(&head.summary)?;
                Ok(sum.list(cells(), depth, k)?)
            };
            let depth = (8 * k).next_power_of_two().max(256);
            let head = reading.head(depth)?;
            let list: Result<List, Halt> = list_from(&head, depth);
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

    /// The window's total, and the bounds on one item.
    pub fn item(
        &self,
        history: Option<&History>,
        ask: Ask<'_>,
        item: &[u8],
        wall_clock: i64,
    ) -> Result<(Frame, (u64, Bounds)), Halt> {
        self.answer(history, ask, wall_clock, |reading| {
            reading.look_up().map(|(total, bounds_of)| (total, bounds_of(item)))
        })
    }

    pub fn decayed(
        &self,
        history: Option<&History>,
        ask: Ask<'_>,
        (k, half_life_micros): (usize, i64),
        wall_clock: i64,
    ) -> Result<(Frame, Decayed), Halt> {
        self.answer(history, ask, wall_clock, |reading| {
            let mut scores = reading.scores(half_life_micros)?.at(reading.snapshot.last);
            reading.snapshot.cells.iter().for_each(|(bucket, cell)| scores.add(*bucket, cell.iter()));
            let (total, bounds_of) = reading.look_up()?;
            let items = scores.top(k).into_iter().map(|(key, score)| (key.into(), bounds_of(key), score));
            Ok(Decayed { total, items: items.collect() })
        })
    }
}

impl Reading<'_> {
    fn new_sum(&self) -> Sum {
        Sum::new(self.reader.counts.settings.sum_bytes())
    }

    fn each_summary(
        &self,
        packs: &[Pack],
        visit: impl FnMut(&Pack, &Summary) -> Result<(), Error>,
    ) -> Result<(), Halt> {
        if packs.is_empty() {
            return Ok(());
        }
        let history = self.history.ok_or(Halt::NeedsHistory)?;
        history.each_summary(packs, self.ask.scope, visit)?.then_some(()).ok_or(Halt::Outdated)
    }

    fn cached(
        &self,
        role: Role,
        packs: &[Pack],
        make: impl FnOnce() -> Result<Cached, Halt>,
    ) -> Result<Cached, Halt> {
        let place = digest(|hash| (self.ask, role).hash(hash));
        let source = digest(|hash| packs.iter().for_each(|pack| hash.write_i64(pack.id)));
        if let Some((_, cached)) = self.reader.cache.get(&place).filter(|&(made_from, _)| made_from == source)
        {
            return Ok(cached);
        }
        let made = make()?;
        self.reader.cache.insert(place, (source, made.clone()));
        Ok(made)
    }

    /// The sum of all packs, cut to `depth` keys. That of the settled ones is kept apart, so that most
    /// checkpoints cost a reader only the newest bucket.
    fn head(&self, depth: usize) -> Result<Arc<Head>, Halt> {
        let add_up = |earlier: Option<&Cached>, packs: &[Pack]| {
            let (mut sum, mut was_exact) = (self.new_sum(), true);
            if let Some(Cached::Head(earlier)) = earlier {
                sum.add_summary(&earlier.summary)?;
                was_exact = earlier.was_exact;
            }
            let floor = sum.floor();
            self.each_summary(packs, |_, part| Ok(sum.add_summary(part)?))?;
            was_exact &= sum.floor() == floor && sum.len() <= EXACT_KEYS;
            sum.cut(depth);
            Ok(Cached::Head(Arc::new(Head { summary: sum.summary(), was_exact })))
        };
        let (settled, newest) = self.snapshot.packs.split_at(self.snapshot.settled);
        let head = self.cached(Role::Head { depth }, &self.snapshot.packs, || {
            add_up(Some(&self.cached(Role::Settled { depth }, settled, || add_up(None, settled))?), newest)
        })?;
        let Cached::Head(head) = head else { unreachable!("a role has one kind of value") };
        Ok(head)
    }

    fn scores(&self, half_life_micros: i64) -> Result<Arc<Scores>, Halt> {
        let scores = self.cached(Role::Scores { half_life_micros }, &self.snapshot.tiles, || {
            let max_bytes = self.reader.counts.settings.sum_bytes() / 3;
            let mut scores = Scores::new(half_life_micros, self.snapshot.last, max_bytes);
            self.each_summary(&self.snapshot.tiles, |pack, part| {
                scores.add(pack.bucket, part.iter());
                Ok(())
            })?;
            scores.cut(SCORES_KEPT);
            Ok(Cached::Scores(Arc::new(scores)))
        })?;
        let Cached::Scores(scores) = scores else { unreachable!("a role has one kind of value") };
        Ok(scores)
    }

    /// The window's total, and a way to look up any key.
    fn look_up(&self) -> Result<(u64, impl Fn(&[u8]) -> Bounds), Halt> {
        let (head, cells) = (self.head(EXACT_KEYS)?, || self.snapshot.cells.iter().map(|(_, cell)| cell));
        let total = head.summary.total() + cells().map(|cell| cell.total()).sum::<u64>();
        let add = |a: Bounds, b: Bounds| Bounds { lower: a.lower + b.lower, upper: a.upper + b.upper };
        Ok((total, move |key: &[u8]| cells().map(|cell| cell.get(key)).fold(head.summary.get(key), add)))
    }
}
