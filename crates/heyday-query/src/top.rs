//! Lists by count and by decayed count, and the look-up of one item.
//!
//! Each is the cached sum of the window's stored parts, cut to its leading keys, plus the cells.

use std::sync::Arc;

use heyday_core::{
    EXACT_KEYS, Item, List, LiveParts, MICROS_PER_SECOND, NetBounds, Scores, Sum, Unit, link_stream,
    live_bounds,
};
use heyday_input::Field;
use heyday_sketch::{Bounds, Summary};
use heyday_text::{fold_key_prefix, fold_prefix};

use crate::cache::{Cacheable, Slot};
use crate::execution::{Execution, add_totals, digest_of};
use crate::{
    DecayedItem, DecayedList, ItemCount, ROLLUP_KEYS, ReadError, Subject, SummarySource, TopList, USER_FIELD,
};

/// Enough for a decayed list, unless the counts are flat.
const SCORES_KEPT: usize = 8_192;
/// A list this short is cheap, and as a rule enough to see that no more items are wanted.
const FEW: usize = 10;
/// A public list is chosen from at most so many leaders.
const MOST_VETTED: usize = 4_000;
/// Rollups widen the bounds on a key that led on only some of the days, so shorter windows do without.
const MAX_UNROLLED_MICROS: i64 = 8 * 86_400 * MICROS_PER_SECOND;

/// The leading keys of some parts' sum.
struct Leaders {
    summary: Summary,
    /// Whether the sum had no floor and few keys before any cut, so that a list from it has to be exact.
    was_exact: bool,
}

impl Cacheable for Leaders {
    fn memory_bytes(&self) -> usize {
        self.summary.memory_bytes()
    }
}

impl Cacheable for Scores {
    fn memory_bytes(&self) -> usize {
        self.memory_bytes()
    }
}

/// Gives any key's bounds in the window.
struct LookUp<'a, S: SummarySource> {
    execution: &'a Execution<'a, S>,
    total: u64,
    leaders: Arc<Leaders>,
    overlaps: Summary,
}

impl<S: SummarySource> LookUp<'_, S> {
    fn alone(&self, key: &[u8]) -> Bounds {
        let cells = self.execution.snapshot.parts.cells.iter().map(|cell| &*cell.counter);
        live_bounds(&self.leaders.summary, cells, key)
    }

    fn with_aliases(&self, key: &[u8]) -> Bounds {
        let terms = self.execution.rules().members(key).map(|member| self.alone(member));
        self.execution.aliases().bounds(key, self.total, terms, &self.overlaps)
    }
}

impl<S: SummarySource> Execution<'_, S> {
    pub fn top(&self, k: usize) -> Result<TopList, ReadError> {
        let list = if self.query.is_public { self.public_list(k)? } else { self.list(k)? };
        Ok(self.named(list))
    }

    pub fn marked_top(&self, k: usize) -> Result<TopList, ReadError> {
        let list = self.list(k)?;
        let are_private = self.private_items(&list);
        Ok(TopList { are_private, ..self.named(list) })
    }

    pub fn at_least(&self, least: u64, k: usize) -> Result<TopList, ReadError> {
        let mut list = self.list(FEW)?;
        let least = least.saturating_mul(list.unit.per_one());
        if list.items.get(FEW - 1).is_some_and(|last| last.lower >= least) {
            list = self.list(k)?;
        }
        list.items.retain(|item| item.lower >= least);
        Ok(self.named(list))
    }

    pub fn item(&self, item: &str) -> Result<ItemCount, ReadError> {
        let key = self.key_of(item)?;
        let counts = self.look_up()?;
        let added = counts.with_aliases(&key);
        self.check_public(self.window(), &key, added.lower)?;
        let mut figures = self.baseline()?.describe(&key, added, 0.0, self.rules());
        figures.round_to_whole(self.unit());
        let (subtracted_total, subtracted) = self.look_up_subtracted(&[&key])?;
        Ok(ItemCount {
            total: self.unit().amount(i128::from(counts.total) - i128::from(subtracted_total)),
            net: NetBounds::new(added, subtracted[0], self.unit()),
            figures,
            name: self.names(&[&key]).pop().flatten(),
        })
    }

    pub fn decayed(&self, k: usize, half_life_micros: i64) -> Result<DecayedList, ReadError> {
        let counts = self.look_up()?;
        let len = if self.query.is_public { MOST_VETTED.min(4 * k + 200).max(k) } else { k };
        let mut items = self.highest_scores(&counts, len, half_life_micros)?;
        if self.query.is_public {
            let terms = Vec::from_iter(items.iter().map(|item| (&*item.key, item.bounds.lower)));
            let mut are_private = self.are_private(self.window(), &terms).into_iter();
            items.retain(|_| are_private.next() == Some(false));
            items.truncate(k);
        }
        let names = self.names(&Vec::from_iter(items.iter().map(|item| &*item.key)));
        Ok(DecayedList { total: counts.total, unit: self.unit(), items, names })
    }

    fn named(&self, list: List) -> TopList {
        let keys = Vec::from_iter(list.items.iter().map(|item| &*item.key));
        let names = self.names(&keys);
        TopList { list, names, are_private: Vec::new() }
    }

    pub fn private_items(&self, list: &List) -> Vec<bool> {
        self.are_private(
            self.window(),
            &Vec::from_iter(list.items.iter().map(|item| (&*item.key, item.lower))),
        )
    }

    fn public_list(&self, k: usize) -> Result<List, ReadError> {
        let mut len = 2 * k + FEW;
        loop {
            let mut list = self.list(len)?;
            let has_more = list.items.len() == len;
            let are_private = if self.prefix().is_some() {
                self.private_completions(&list)?
            } else {
                self.private_items(&list)
            };
            let mut are_private = are_private.into_iter();
            list.items.retain(|_| are_private.next() == Some(false));
            if list.items.len() >= k || !has_more || len >= MOST_VETTED {
                list.truncate(k);
                return Ok(list);
            }
            len = MOST_VETTED.min(8 * len);
        }
    }

    /// As the keys are spelled.
    fn prefix(&self) -> Option<Vec<u8>> {
        let Subject::Completions { prefix, .. } = &self.query.subject else { return None };
        let stream = &self.snapshot.stream;
        let is_folded = |key: &Field| !stream.dimensions.contains(key.name()) && key.name() != USER_FIELD;
        Some(match prefix {
            text if self.is_text() && !link_stream::is(&self.query.stream) => fold_prefix(text).into_bytes(),
            text if stream.policy.folds
                && !self.is_text()
                && self.query.selection.key.as_ref().is_none_or(is_folded) =>
            {
                fold_key_prefix(text)
            }
            text => text.clone().into_bytes(),
        })
    }

    fn is_net(&self) -> bool {
        !matches!(self.query.subject, Subject::AtLeast { is_net: false, .. })
    }

    fn list(&self, k: usize) -> Result<List, ReadError> {
        let selection = &self.query.selection;
        if selection.is_default() {
            return Ok(List { unit: self.unit(), ..self.list_of_summaries(k)? });
        }
        let prefix = self.prefix().unwrap_or_default();
        let is_blocked = |key: &[u8]| selection.key.is_none() && self.rules().is_blocked(key, self.is_text());
        let is_hidden = |key: &[u8]| !key.starts_with(&prefix) || is_blocked(key);
        if selection.by_users {
            let users = self.scan_users()?;
            return Ok(List {
                total: users.events,
                unit: Unit::WHOLE,
                ..users.sum.net_list(&self.new_sum(), k, is_hidden)
            });
        }
        let [added, subtracted] = self.scan_weights(None)?;
        let subtracted = if self.is_net() { subtracted } else { self.new_sum() };
        Ok(List { unit: self.unit(), ..added.net_list(&subtracted, k, is_hidden) })
    }

    fn list_of_summaries(&self, k: usize) -> Result<List, ReadError> {
        let rules = self.rules();
        let cells = Vec::from_iter(self.snapshot.parts.cells.iter().map(|cell| &*cell.counter));
        let must_join = !self.snapshot.stream.are_aliases_joined && rules.targets().next().is_some();
        let prefix = self.prefix();
        let groups = if must_join {
            self.alias_groups(prefix.as_deref().unwrap_or_default())?
        } else {
            List::default()
        };
        let is_hidden =
            |key: &[u8]| must_join && rules.is_joined(key) || rules.is_blocked(key, self.is_text());
        if prefix.is_some() || self.snapshot.stream.has_negatives && self.is_net() {
            let prefix = prefix.unwrap_or_default();
            let added = self.sum_starting_with(&prefix)?;
            let mut list = match self.with_negatives(|negatives| negatives.sum_starting_with(&prefix))? {
                Some(subtracted) => added.net_list(&subtracted, k, is_hidden),
                None => added.list(k, is_hidden),
            };
            list.join(groups, k);
            return Ok(list);
        }
        let list_from = |leaders: &Leaders, depth: usize| -> Result<List, ReadError> {
            let mut list = LiveParts::new(&leaders.summary, &cells)?.list(depth, k, is_hidden);
            list.join(groups.clone(), k);
            Ok(list)
        };

        let depth = (8 * k + rules.iter().len()).next_power_of_two().max(256);
        let leaders = self.leaders(depth)?;
        let list = list_from(&leaders, depth)?;
        let must_be_exact =
            leaders.was_exact && cells.iter().all(|cell| cell.floor() == 0 && cell.len() <= EXACT_KEYS);
        if must_be_exact && !list.is_exact(k) {
            return list_from(&*self.leaders(EXACT_KEYS)?, EXACT_KEYS);
        }
        Ok(list)
    }

    /// With the total of all keys.
    fn sum_starting_with(&self, prefix: &[u8]) -> Result<Sum, ReadError> {
        let mut sum = self.new_sum();
        let stored = &self.leaders(EXACT_KEYS)?.summary;
        let entries = stored.starting_with(prefix);
        sum.add(stored.total(), stored.floor(), entries.len(), entries)?;
        for cell in self.snapshot.parts.cells.iter().map(|cell| &cell.counter) {
            sum.add(
                cell.total(),
                cell.floor(),
                0,
                cell.iter().filter(|entry| entry.key.starts_with(prefix)),
            )?;
        }
        Ok(sum)
    }

    /// A row for each term that has aliases, in no order.
    fn alias_groups(&self, prefix: &[u8]) -> Result<List, ReadError> {
        let counts = self.look_up()?;
        let mut groups = List::default();
        let is_wanted =
            |target: &&[u8]| target.starts_with(prefix) && !self.rules().is_blocked(target, self.is_text());
        let targets = Vec::from_iter(self.rules().targets().filter(is_wanted));
        let (_, subtracted) = self.look_up_subtracted(&targets)?;
        for (target, less) in targets.into_iter().zip(subtracted) {
            let added = counts.with_aliases(target);
            match (added.lower.saturating_sub(less.upper), added.upper.saturating_sub(less.lower)) {
                (0, upper) => groups.others_at_most = groups.others_at_most.max(upper),
                (lower, upper) => groups.items.push(Item::by_count(target, lower, upper)),
            }
        }
        Ok(groups)
    }

    /// The total of the negative weights, and the bounds on each key's, as far as the query takes those off.
    fn look_up_subtracted(&self, keys: &[&[u8]]) -> Result<(u64, Vec<Bounds>), ReadError> {
        let found = self.with_negatives(|negatives| {
            let counts = negatives.look_up()?;
            Ok((counts.total, keys.iter().map(|key| counts.with_aliases(key)).collect()))
        })?;
        Ok(found.filter(|_| self.is_net()).unwrap_or((0, vec![Bounds { lower: 0, upper: 0 }; keys.len()])))
    }

    fn look_up(&self) -> Result<LookUp<'_, S>, ReadError> {
        let leaders = self.leaders(EXACT_KEYS)?;
        let mut in_cells = self.snapshot.parts.cells.iter().map(|cell| cell.counter.total());
        let total = in_cells.try_fold(leaders.summary.total(), add_totals)?;
        let overlaps = self.overlaps(&self.snapshot.parts, &self.window(), true)?;
        Ok(LookUp { execution: self, total, leaders, overlaps })
    }

    /// The sum of all stored parts, cut to `depth` keys. That of the settled ones is cached apart, so that most
    /// checkpoints cost a reader only the newest bucket.
    fn leaders(&self, depth: usize) -> Result<Arc<Leaders>, ReadError> {
        let may_roll_up = depth <= ROLLUP_KEYS / 4 && self.window_micros() > MAX_UNROLLED_MICROS;
        let add_up = |earlier: Option<&Leaders>, stored: &[S::Part]| {
            let mut sum = self.new_sum();
            if let Some(earlier) = earlier {
                sum.add_summary(&earlier.summary)?;
            }
            let floor = sum.floor();
            let mut was_exact = earlier.is_none_or(|earlier| earlier.was_exact);
            if may_roll_up && self.may_read {
                self.source.read_rolled_up(&self.query.scope, stored, |part, is_exact| {
                    was_exact &= is_exact;
                    sum.add_summary(part)
                })?;
            } else {
                self.add_stored(stored, &mut sum)?;
                was_exact &= sum.floor() == floor;
            }
            was_exact &= sum.len() <= EXACT_KEYS;
            sum.cut(depth);
            Ok(Leaders { summary: sum.summary(), was_exact })
        };
        let parts = &self.snapshot.parts;
        self.cached(Slot::Leaders { depth }, digest_of(&parts.stored), || {
            let settled = parts.stored_in(&(i64::MIN..self.settled_until()));
            let earlier =
                self.cached(Slot::SettledLeaders { depth }, digest_of(settled), || add_up(None, settled))?;
            add_up(Some(&earlier), &parts.stored[settled.len()..])
        })
    }

    fn highest_scores(
        &self,
        counts: &LookUp<'_, S>,
        k: usize,
        half_life_micros: i64,
    ) -> Result<Vec<DecayedItem>, ReadError> {
        let rules = self.rules();
        let is_hidden = |key: &[u8]| rules.target(key) != key || rules.is_blocked(key, self.is_text());
        let mut items = Vec::new();
        for depth in [SCORES_KEPT, EXACT_KEYS] {
            let mut scores = self.stored_scores(half_life_micros, depth)?.at(self.snapshot.last);
            for cell in &self.snapshot.parts.cells {
                scores.add(cell.times.clone(), cell.counter.iter());
            }
            for target in rules.targets() {
                for alias in rules.members(target).skip(1) {
                    scores.hand_over(alias, target);
                }
                // A post with several of the terms is in the score of each.
                let of_terms: u64 = rules.members(target).map(|term| counts.alone(term).lower).sum();
                scores.scale(target, counts.with_aliases(target).lower as f64 / of_terms.max(1) as f64);
            }
            let top = scores.top(k, is_hidden);
            let item = |&(key, score): &(&[u8], f64)| DecayedItem {
                key: key.into(),
                bounds: counts.with_aliases(key),
                score: self.unit().real(score),
            };
            items = top.iter().map(item).collect();
            if !scores.may_hide_above(top.get(k - 1).map_or(0.0, |&(_, score)| score)) {
                break;
            }
        }
        items.retain(|item| item.bounds.upper > 0);
        Ok(items)
    }

    fn stored_scores(&self, half_life_micros: i64, depth: usize) -> Result<Arc<Scores>, ReadError> {
        let finest = &self.snapshot.finest;
        self.cached(Slot::Scores { half_life_micros, depth, at: self.query.at }, digest_of(finest), || {
            let mut scores = Scores::new(half_life_micros, self.snapshot.last, self.executor.sum_bytes / 3);
            self.read(&self.query.scope, finest, |times, summary| {
                scores.add(times, summary.iter());
                Ok(())
            })?;
            scores.cut(depth);
            Ok(scores)
        })
    }
}
