//! One attempt at a query, on one snapshot, and the sums that every kind of answer is made from.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use heyday_core::{Sum, Unit, WeightKind, link_stream, round_down};
use heyday_sketch::{Bounds, Summary};
use heyday_text::{fold, fold_key, link};
use heyday_trend::Rules;
use xxhash_rust::xxh3::Xxh3;

use crate::cache::{Cacheable, Slot, digest};
use crate::{Aliases, Executor, Part, Parts, Query, ReadError, Snapshot, SummarySource, hidden_scope};

pub(crate) struct Execution<'a, S: SummarySource> {
    pub executor: &'a Executor,
    pub source: &'a S,
    pub query: &'a Query,
    pub snapshot: Snapshot<S::Part>,
    /// Otherwise it has only cached sums and cells.
    pub may_read: bool,
}

/// The total of some buckets, and the bounds on some keys in them.
pub(crate) struct KeyCounts {
    pub total: u64,
    pub bounds: Vec<Bounds>,
}

impl Cacheable for Summary {
    fn memory_bytes(&self) -> usize {
        self.memory_bytes()
    }
}

/// No bound is above its total, so bounds then fit too.
pub(crate) fn add_totals(a: u64, b: u64) -> Result<u64, heyday_core::Error> {
    Ok(a.checked_add(b).ok_or(heyday_sketch::Error::Overflow)?)
}

pub(crate) fn digest_of(stored: &[impl Part]) -> u128 {
    digest(|hash| hash_ids(stored, hash))
}

fn hash_ids(stored: &[impl Part], hash: &mut Xxh3) {
    for part in stored {
        hash.write_i64(part.id());
    }
}

impl<P: Part> Parts<P> {
    /// What goes into the hash changes whenever the counts of these times do, since a cell only grows.
    pub(crate) fn hash_counts(&self, times: &Range<i64>, hash: &mut Xxh3) {
        hash_ids(self.stored_in(times), hash);
        self.hash_cells(times, hash);
    }

    /// The same, except for deletions of posts. Those trickle in all the time, and can wait for a baseline's next hour.
    pub(crate) fn hash_past(&self, times: &Range<i64>, hash: &mut Xxh3) {
        hash.write_u64(self.ban_rounds);
        for part in self.stored_in(times).iter().filter(|part| !part.is_retraction()) {
            hash.write_i64(part.id());
        }
        self.hash_cells(times, hash);
    }

    fn hash_cells(&self, times: &Range<i64>, hash: &mut Xxh3) {
        for cell in self.cells_in(times).chain(self.hidden_cells_in(times)) {
            hash.write_u64(cell.total());
        }
    }
}

/// The whole buckets within some times.
pub(crate) fn whole_buckets(times: Range<i64>, bucket_micros: i64) -> Range<i64> {
    let start = round_down(times.start - 1, bucket_micros) + bucket_micros;
    start..round_down(times.end, bucket_micros).max(start)
}

impl<'a, S: SummarySource> Execution<'a, S> {
    pub fn begin(
        executor: &'a Executor,
        source: &'a S,
        query: &'a Query,
        may_read: bool,
    ) -> Result<Self, ReadError> {
        Ok(Self { executor, source, query, snapshot: source.snapshot(query)?, may_read })
    }

    /// Empty while a stream on the event clock has no events.
    pub fn window(&self) -> Range<i64> {
        self.snapshot.coverage.times.clone().unwrap_or_default()
    }

    /// As it was asked for, unless a range leaves that open.
    pub fn window_micros(&self) -> i64 {
        if self.query.since.is_some() {
            self.window().end - self.window().start
        } else {
            self.query.window_micros
        }
    }

    pub fn unit(&self) -> Unit {
        self.snapshot.stream.unit
    }

    /// Gives `read` the same window, with the magnitudes of the negative weights for its counts. `None` if there are none.
    pub fn with_negatives<T>(
        &self,
        read: impl FnOnce(&Execution<'_, S>) -> Result<T, ReadError>,
    ) -> Result<Option<T>, ReadError> {
        let Snapshot { coverage, layout, last, parts, stream, .. } = &self.snapshot;
        if !stream.has_negatives {
            return Ok(None);
        }
        let scope = (*WeightKind::NegativeWhole.scope(&self.query.scope)).into();
        let snapshot = Snapshot {
            coverage: coverage.clone(),
            layout: layout.clone(),
            last: *last,
            parts: Parts {
                stored: parts.stored.clone(),
                cells: parts.negative_cells.clone(),
                ..Parts::default()
            },
            finest: Vec::new(),
            stream: stream.clone(),
        };
        read(&Execution { query: &Query { scope, ..self.query.clone() }, snapshot, ..*self }).map(Some)
    }

    pub fn aliases(&self) -> &Aliases {
        &self.snapshot.stream.aliases
    }

    pub fn rules(&self) -> &Rules {
        &self.aliases().rules
    }

    /// Whether the keys are terms.
    pub fn is_text(&self) -> bool {
        self.aliases().is_text && self.query.selection.key.is_none()
    }

    /// The key that an item which somebody asks for is counted under.
    pub fn key_of(&self, item: &str) -> Result<Vec<u8>, ReadError> {
        if self.rules().is_blocked(&self.folded(item), self.aliases().is_text) {
            return Err(ReadError::Blocked);
        }
        Ok(self.target_of(item))
    }

    /// The same, even if it is blocked.
    pub fn target_of(&self, item: &str) -> Vec<u8> {
        self.rules().target(&self.folded(item)).into()
    }

    fn folded(&self, item: &str) -> Vec<u8> {
        match item {
            text if link_stream::is(&self.query.stream) => {
                link::key(text).unwrap_or(text.into()).into_bytes()
            }
            term if self.aliases().is_text => fold(term).into_bytes(),
            item if self.snapshot.stream.policy.folds => fold_key(item.as_bytes()),
            item => item.into(),
        }
    }

    pub fn names(&self, keys: &[&[u8]]) -> Vec<Option<String>> {
        if !self.is_text() {
            let mut labels = self.source.labels(self.query, keys);
            let held_words = &self.snapshot.stream.policy.held_words;
            for (label, key) in labels.iter_mut().zip(keys).filter(|_| self.query.is_public) {
                label.take_if(|label| held_words.hold_of_term(self.rules(), key, label, false).is_some());
            }
            return labels;
        }
        self.source.names(&self.query.stream, keys).into_iter().map(Some).collect()
    }

    /// A plain item is private only while a list of held words, or the want of a review, keeps it back.
    pub fn are_private(&self, times: Range<i64>, terms: &[(&[u8], u64)]) -> Vec<bool> {
        if !self.is_text() {
            let held_words = &self.snapshot.stream.policy.held_words;
            let is_held = |item: &[u8]| {
                held_words.hold_of_term(self.rules(), item, &String::from_utf8_lossy(item), false).is_some()
            };
            return terms.iter().map(|(item, _)| is_held(item)).collect();
        }
        self.source.are_private(self.query, &self.snapshot.stream, times, terms)
    }

    /// A term that nobody has used gets the same refusal as one that a single person has.
    pub fn check_public(&self, times: Range<i64>, term: &[u8], count: u64) -> Result<(), ReadError> {
        let are_private = || match self.aliases().is_text {
            true => self.source.are_private(self.query, &self.snapshot.stream, times, &[(term, count)]),
            false => self.are_private(times, &[(term, count)]),
        };
        if self.query.is_public && are_private()[0] { Err(ReadError::NotPublic) } else { Ok(()) }
    }

    /// The scope's whole buckets within these times.
    pub fn parts(&self, bucket_micros: i64, times: Range<i64>) -> Result<Parts<S::Part>, ReadError> {
        self.source.parts(self.query, bucket_micros, whole_buckets(times, bucket_micros))
    }

    /// The start of the window's last bucket. The stored parts before it seldom change.
    pub fn settled_until(&self) -> i64 {
        self.window().end - self.snapshot.layout.as_ref().map_or(0, |layout| layout.bucket_micros)
    }

    pub fn new_sum(&self) -> Sum {
        Sum::new(self.executor.sum_bytes)
    }

    pub fn read(
        &self,
        scope: &str,
        stored: &[S::Part],
        visit: impl FnMut(Range<i64>, &Summary) -> Result<(), heyday_core::Error>,
    ) -> Result<(), ReadError> {
        if stored.is_empty() {
            return Ok(());
        }
        if !self.may_read {
            return Err(ReadError::NotCached);
        }
        self.source.read(scope, stored, visit)
    }

    pub fn add_stored(&self, stored: &[S::Part], sum: &mut Sum) -> Result<(), ReadError> {
        self.read(&self.query.scope, stored, |_, summary| sum.add_summary(summary))
    }

    /// Adds the stored parts and the cells of these times.
    pub fn add_all(
        &self,
        parts: &Parts<S::Part>,
        times: &Range<i64>,
        sum: &mut Sum,
    ) -> Result<(), ReadError> {
        self.add_stored(parts.stored_in(times), sum)?;
        for cell in parts.cells_in(times) {
            sum.add_counter(cell)?;
        }
        Ok(())
    }

    /// Past windows share their slots, or a query of every minute would push all else out.
    pub fn slot_key(&self, slot: Slot) -> u128 {
        let Query { stream, scope, window_micros, at, since, selection, .. } = self.query;
        let open_since = since.filter(|_| at.is_none());
        digest(|hash| {
            (stream, scope, window_micros, at.is_some(), open_since, selection, self.unit(), slot).hash(hash)
        })
    }

    pub fn cached<T: Cacheable>(
        &self,
        slot: Slot,
        made_from: u128,
        make: impl FnOnce() -> Result<T, ReadError>,
    ) -> Result<Arc<T>, ReadError> {
        let key = self.slot_key(slot);
        if let Some(value) = self.executor.cache.get(key, made_from) {
            return Ok(value);
        }
        let value = Arc::new(make()?);
        self.executor.cache.insert(key, made_from, value.clone());
        Ok(value)
    }

    /// The hidden scope's sum of these times. With `is_cached`, that of its stored parts is kept.
    pub fn overlaps(
        &self,
        parts: &Parts<S::Part>,
        times: &Range<i64>,
        is_cached: bool,
    ) -> Result<Summary, ReadError> {
        let mut sum = self.new_sum();
        if !self.aliases().may_overlap() {
            return Ok(sum.summary());
        }
        let stored = parts.stored_in(times);
        let add_up = || {
            let mut sum = self.new_sum();
            self.read(&hidden_scope(&self.query.scope), stored, |_, summary| sum.add_summary(summary))?;
            Ok(sum.summary())
        };
        let slot = Slot::Overlaps { micros: times.end - times.start };
        let of_stored =
            if is_cached { self.cached(slot, digest_of(stored), add_up)? } else { Arc::new(add_up()?) };
        sum.add_summary(&of_stored)?;
        for cell in parts.hidden_cells_in(times) {
            sum.add_counter(cell)?;
        }
        Ok(sum.summary())
    }

    /// The bounds on a key's negative weights in the window, with its aliases.
    pub fn subtracted(&self, key: &[u8]) -> Result<KeyCounts, ReadError> {
        let counts = self.with_negatives(|it| it.count_keys(&it.snapshot.parts, &it.window(), &[key]))?;
        Ok(counts.unwrap_or(KeyCounts { total: 0, bounds: vec![Bounds { lower: 0, upper: 0 }] }))
    }

    /// Looks up a few keys, each with its aliases, in every summary of these times. It adds up no others.
    pub fn count_keys(
        &self,
        parts: &Parts<S::Part>,
        times: &Range<i64>,
        keys: &[&[u8]],
    ) -> Result<KeyCounts, ReadError> {
        let terms = Vec::from_iter(keys.iter().flat_map(|key| self.rules().members(key)));
        let mut counts = KeyCounts { total: 0, bounds: vec![Bounds { lower: 0, upper: 0 }; terms.len()] };
        let mut add = |total: u64, get: &dyn Fn(&[u8]) -> Bounds| {
            counts.total = add_totals(counts.total, total)?;
            for (sum, term) in counts.bounds.iter_mut().zip(&terms) {
                let bounds = get(term);
                sum.lower += bounds.lower;
                sum.upper += bounds.upper.min(total);
            }
            Ok(())
        };
        self.read(&self.query.scope, parts.stored_in(times), |_, summary| {
            add(summary.total(), &|key| summary.get(key))
        })?;
        for cell in parts.cells_in(times) {
            add(cell.total(), &|key| cell.get(key))?;
        }
        if terms.len() == keys.len() {
            return Ok(counts);
        }
        let overlaps = self.overlaps(parts, times, false)?;
        let mut of_terms = counts.bounds.into_iter();
        let mut bounds = Vec::with_capacity(keys.len());
        for key in keys {
            let members = of_terms.by_ref().take(self.rules().members(key).count());
            bounds.push(self.aliases().bounds(key, counts.total, members, &overlaps));
        }
        Ok(KeyCounts { total: counts.total, bounds })
    }
}
