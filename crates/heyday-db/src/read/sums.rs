//! One attempt at an answer, and the cache of the sums that it needs.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use heyday_core::{Bucket, EXACT_KEYS, Scores, Sum};
use heyday_sketch::{Bounds, Counter, Summary};
use heyday_trend::{Baseline, Formula};
use quick_cache::Weighter;
use xxhash_rust::xxh3::Xxh3;

use super::snapshot::Snapshot;
use super::trajectories::Tallies;
use super::{Ask, ReadError, Reader};
use crate::aliases::hidden_scope;
use crate::history::Segment;
use crate::{Error, History};

/// The leading keys of some segments' sum.
pub(super) struct Head {
    pub summary: Summary,
    /// Whether the sum had no floor and few keys before any cut, so that a list from it has to be exact.
    pub was_exact: bool,
}

#[derive(Clone)]
pub(super) enum Cached {
    Head(Arc<Head>),
    Scores(Arc<Scores>),
    Baseline(Arc<Baseline>),
    Tallies(Arc<Tallies>),
}

/// What is cached for an ask. Each has one place, so a newer one takes that of the older.
#[derive(Clone, Copy, Hash)]
pub(super) enum Role {
    Settled {
        depth: usize,
    },
    Head {
        depth: usize,
    },
    Scores {
        half_life_micros: i64,
        depth: usize,
    },
    /// A sum of settled segments that is cut by rate.
    ByRate {
        micros: i64,
    },
    /// The hidden scope's sum of the segments of so long a time.
    Overlaps {
        micros: i64,
    },
    Baseline,
    Tallies(Formula),
}

#[derive(Clone)]
pub(super) struct ByBytes;

impl Weighter<u128, (u128, Cached)> for ByBytes {
    fn weight(&self, _: &u128, (_, cached): &(u128, Cached)) -> u64 {
        256 + match cached {
            Cached::Head(head) => head.summary.memory_bytes() as u64,
            Cached::Scores(scores) => scores.memory_bytes() as u64,
            Cached::Baseline(baseline) => baseline.memory_bytes() as u64,
            Cached::Tallies(tallies) => tallies.memory_bytes() as u64,
        }
    }
}

pub(super) fn digest(fill: impl FnOnce(&mut Xxh3)) -> u128 {
    let mut hash = Xxh3::new();
    fill(&mut hash);
    hash.digest128()
}

pub(super) struct Reading<'a> {
    pub reader: &'a Reader,
    pub history: Option<&'a History>,
    pub ask: Ask<'a>,
    pub snapshot: Snapshot,
}

impl Reading<'_> {
    pub fn new_sum(&self) -> Sum {
        Sum::new(self.reader.counts.settings.sum_bytes())
    }

    pub fn each_summary(
        &self,
        segments: &[Segment],
        visit: impl FnMut(Bucket, &Summary) -> Result<(), Error>,
    ) -> Result<(), ReadError> {
        self.each_summary_of(self.ask.scope, segments, visit)
    }

    fn each_summary_of(
        &self,
        scope: &str,
        segments: &[Segment],
        visit: impl FnMut(Bucket, &Summary) -> Result<(), Error>,
    ) -> Result<(), ReadError> {
        if segments.is_empty() {
            return Ok(());
        }
        let history = self.history.ok_or(ReadError::NeedsHistory)?;
        history
            .each_summary(segments, scope, self.reader.counts.settings.sum_bytes(), visit)?
            .then_some(())
            .ok_or(ReadError::Outdated)
    }

    pub fn cached(
        &self,
        role: Role,
        segments: &[Segment],
        make: impl FnOnce() -> Result<Cached, ReadError>,
    ) -> Result<Cached, ReadError> {
        self.cached_from(
            role,
            digest(|hash| segments.iter().for_each(|segment| hash.write_i64(segment.id))),
            make,
        )
    }

    pub fn place(&self, role: Role) -> u128 {
        // Past windows share a place, or a snapshot of every minute would push all else out.
        let at = self.ask.at.map(|at| if matches!(role, Role::Scores { .. }) { at } else { 0 });
        digest(|hash| (Ask { at, ..self.ask }, role).hash(hash))
    }

    pub fn cached_from(
        &self,
        role: Role,
        source: u128,
        make: impl FnOnce() -> Result<Cached, ReadError>,
    ) -> Result<Cached, ReadError> {
        let place = self.place(role);
        if let Some((_, cached)) = self.reader.cache.get(&place).filter(|&(made_from, _)| made_from == source)
        {
            return Ok(cached);
        }
        let made = make()?;
        self.reader.cache.insert(place, (source, made.clone()));
        Ok(made)
    }

    /// The sum of all segments, cut to `depth` keys. That of the settled ones is kept apart, so that most
    /// checkpoints cost a reader only the newest bucket.
    pub fn head(&self, depth: usize) -> Result<Arc<Head>, ReadError> {
        let add_up = |earlier: Option<&Cached>, segments: &[Segment]| {
            let (mut sum, mut was_exact) = (self.new_sum(), true);
            if let Some(Cached::Head(earlier)) = earlier {
                sum.add_summary(&earlier.summary)?;
                was_exact = earlier.was_exact;
            }
            let floor = sum.floor();
            self.each_summary(segments, |_, part| Ok(sum.add_summary(part)?))?;
            was_exact &= sum.floor() == floor && sum.len() <= EXACT_KEYS;
            sum.cut(depth);
            Ok(Cached::Head(Arc::new(Head { summary: sum.summary(), was_exact })))
        };
        let (settled, newest) = self.snapshot.segments.split_at(self.snapshot.settled);
        let head = self.cached(Role::Head { depth }, &self.snapshot.segments, || {
            add_up(Some(&self.cached(Role::Settled { depth }, settled, || add_up(None, settled))?), newest)
        })?;
        let Cached::Head(head) = head else { unreachable!("a role has one kind of value") };
        Ok(head)
    }

    pub fn scores(&self, half_life_micros: i64, depth: usize) -> Result<Arc<Scores>, ReadError> {
        let scores = self.cached(Role::Scores { half_life_micros, depth }, &self.snapshot.tiles, || {
            let max_bytes = self.reader.counts.settings.sum_bytes() / 3;
            let mut scores = Scores::new(half_life_micros, self.snapshot.last, max_bytes);
            self.each_summary(&self.snapshot.tiles, |bucket, part| {
                scores.add(bucket, part.iter());
                Ok(())
            })?;
            scores.cut(depth);
            Ok(Cached::Scores(Arc::new(scores)))
        })?;
        let Cached::Scores(scores) = scores else { unreachable!("a role has one kind of value") };
        Ok(scores)
    }

    /// The hidden scope's sum of some segments, and of the cells within the same times. With `is_cached`, that of the segments
    /// is kept.
    pub fn overlaps(
        &self,
        segments: &[Segment],
        cells: &[(Bucket, Arc<Counter>)],
        times: Range<i64>,
        is_cached: bool,
    ) -> Result<Summary, ReadError> {
        let mut sum = self.new_sum();
        if !self.snapshot.aliases.may_overlap() {
            return Ok(sum.summary());
        }
        let add_up = || {
            let mut sum = self.new_sum();
            self.each_summary_of(&hidden_scope(self.ask.scope), segments, |_, part| {
                Ok(sum.add_summary(part)?)
            })?;
            Ok(Cached::Head(Arc::new(Head { summary: sum.summary(), was_exact: false })))
        };
        let role = Role::Overlaps { micros: times.end - times.start };
        let stored = if is_cached { self.cached(role, segments, add_up) } else { add_up() };
        let Cached::Head(stored) = stored? else { unreachable!("a role has one kind of value") };
        sum.add_summary(&stored.summary)?;
        for (_, cell) in cells.iter().filter(|(bucket, _)| times.contains(&bucket.times().start)) {
            sum.add_counter(cell)?;
        }
        Ok(sum.summary())
    }

    pub fn look_up(&self) -> Result<LookUp<'_>, ReadError> {
        let (snapshot, head) = (&self.snapshot, self.head(EXACT_KEYS)?);
        let total = head.summary.total() + snapshot.cells.iter().map(|(_, cell)| cell.total()).sum::<u64>();
        let times = snapshot.coverage.times.clone().unwrap_or_default();
        let overlaps = self.overlaps(&snapshot.segments, &snapshot.overlap_cells, times, true)?;
        Ok(LookUp { total, snapshot, head, overlaps })
    }
}

/// Any key's bounds in a window.
pub(super) struct LookUp<'a> {
    pub total: u64,
    snapshot: &'a Snapshot,
    head: Arc<Head>,
    overlaps: Summary,
}

impl LookUp<'_> {
    pub fn alone(&self, key: &[u8]) -> Bounds {
        let add = |a: Bounds, b: Bounds| Bounds { lower: a.lower + b.lower, upper: a.upper + b.upper };
        self.snapshot.cells.iter().map(|(_, cell)| cell.get(key)).fold(self.head.summary.get(key), add)
    }

    pub fn with_aliases(&self, key: &[u8]) -> Bounds {
        let terms = self.snapshot.rules.members(key).map(|member| self.alone(member));
        self.snapshot.aliases.bounds(key, self.total, terms, &self.overlaps)
    }
}
