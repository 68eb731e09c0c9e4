//! Deciding what each row adds to the exact counts, and what it added to the live ones.

use std::sync::Arc;

use anyhow::Result;
use datafusion::arrow::array::{Array, AsArray, BinaryBuilder, Int64Builder, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimestampMicrosecondType};
use datafusion::execution::TaskContext;
use hashbrown::{HashMap, HashSet};
use heyday_core::Verdict;
use heyday_core::wire::Put;
use heyday_db::Offsets;

use super::candidates::{BloomFilter, each_id};
use super::groups::Contribution;
use super::plan::Plan;
use super::scan::{numbers, texts};
use super::spill::{SpillFile, SpillWriter, each_row};
use super::{RecountSpec, Totals};
use crate::archive::VERDICTS;

pub(super) const COLUMNS: [&str; 8] =
    ["ts", "item_id", "weight", "verdict", "user_id", "event_id", "scopes", "term"];
/// Only a cut needs these.
pub(super) const SOURCE_COLUMNS: [&str; 2] = ["source", "position"];

/// What is known of one source's partition.
#[derive(Clone, Copy)]
struct SourceRange {
    /// Rows from here on are left out.
    cut: i64,
    /// Those from here on are in the live segments.
    live_from: i64,
    reach: i64,
}

fn split(source: &str) -> (&str, i32) {
    source
        .rsplit_once('/')
        .and_then(|(name, partition)| Some((name, partition.parse().ok()?)))
        .unwrap_or((source, 0))
}

/// One thread's part.
pub(super) struct Classifier<'a> {
    pub spec: &'a RecountSpec,
    pub banned: &'a HashSet<&'a str>,
    pub candidates: &'a BloomFilter,
    pub items: SpillWriter<'a>,
    pub ids: SpillWriter<'a>,
    pub totals: Totals,
    pub ranges: SourceRanges,
}

#[derive(Default)]
pub(super) struct SourceRanges(HashMap<String, SourceRange>);

impl SourceRanges {
    fn of(&mut self, source: &str, spec: &RecountSpec) -> &mut SourceRange {
        self.0.entry_ref(source).or_insert_with(|| {
            let (name, partition) = split(source);
            let at =
                |all: &Offsets| all.get(name).map(|offsets| offsets.get(&partition).copied().unwrap_or(0));
            let live_from = spec.live_from.as_ref().map_or(i64::MAX, |reach| at(reach).unwrap_or(0));
            SourceRange { cut: spec.cut.as_ref().and_then(at).unwrap_or(i64::MAX), live_from, reach: 0 }
        })
    }
}

impl Classifier<'_> {
    pub fn classify(&mut self, batch: &RecordBatch) -> Result<()> {
        let [items, verdicts, users, ids, scopes] =
            ["item_id", "verdict", "user_id", "event_id", "scopes"].map(|name| texts(batch, name));
        let (times, weights) =
            (batch["ts"].as_primitive::<TimestampMicrosecondType>(), numbers(batch, "weight"));
        let ranges = self.spec.cut.as_ref().map(|_| (texts(batch, "source"), numbers(batch, "position")));
        let (mut hashes, period) = (vec![0; batch.num_rows()], self.spec.period.times());
        each_id(batch, |row, hash| hashes[row] = hash);
        // A loop of its own lets the cache misses overlap.
        let are_candidates = Vec::from_iter(hashes.iter().map(|&hash| self.candidates.has(hash)));
        self.totals.has_ids |= ids.null_count() < ids.len();

        for (row, (hash, is_candidate)) in hashes.into_iter().zip(are_candidates).enumerate() {
            let (time, weight, mut is_live) = (times.value(row), weights.value(row) as u64, false);
            let is_within = period.contains(&time);
            if let Some((sources, positions)) = ranges {
                let (range, position) = (self.ranges.of(sources.value(row), self.spec), positions.value(row));
                if position >= range.cut {
                    continue;
                }
                range.reach = range.reach.max(if is_within { position + 1 } else { 0 });
                is_live = position >= range.live_from;
            }
            let (verdict, within) = (verdicts.value(row), if is_within { weight } else { 0 });
            self.totals.rows += u64::from(is_within);
            if verdict != VERDICTS[Verdict::Counted as usize] {
                let is_arguable =
                    [Verdict::Banned, Verdict::Capped].iter().any(|&it| verdict == VERDICTS[it as usize]);
                self.totals.arguable =
                    self.totals.arguable.saturating_add(if is_arguable { within } else { 0 });
                continue;
            }
            self.totals.counted = self.totals.counted.saturating_add(within);
            let user = if users.is_valid(row) { users.value(row) } else { "" };
            let mut contribution = Contribution {
                item: items.value(row).as_bytes(),
                scopes: scopes.value(row).as_bytes(),
                user: user.as_bytes(),
                time,
                exact: weight,
                live: if is_live { weight } else { 0 },
            };
            if !self.banned.is_empty() && self.banned.contains(user) {
                self.totals.banned = self.totals.banned.saturating_add(within);
                contribution.exact = 0;
            } else if is_candidate && ids.is_valid(row) {
                let term = if batch["term"].is_valid(row) { contribution.item } else { &[] };
                let texts = [
                    ids.value(row).as_bytes(),
                    term,
                    contribution.item,
                    contribution.scopes,
                    contribution.user,
                ];
                let bytes = texts.iter().map(|text| text.len() + 3).sum::<usize>() + 30;
                self.ids.write(hash as u32 as usize % self.ids.len(), bytes, |out| {
                    texts.iter().for_each(|text| out.bytes(text));
                    [time, weight as i64, contribution.live as i64]
                        .into_iter()
                        .for_each(|number| out.signed(number));
                })?;
                continue;
            }
            if is_within {
                contribution.write(self.spec, &mut self.items)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Totals> {
        for (source, range) in self.ranges.0.iter().filter(|(_, range)| range.reach > 0) {
            let (name, partition) = split(source);
            self.totals.reach.entry(name.into()).or_default().insert(partition, range.reach);
        }
        self.items.finish().and(self.ids.finish()).map(|()| self.totals)
    }
}

const CANDIDATE_TEXTS: [&str; 5] = ["event_id", "term", "item_id", "scopes", "user_id"];
const CANDIDATE_NUMBERS: [&str; 3] = ["ts", "weight", "live"];

/// Deals the first of each id in one pile of suspects to the items, and returns the weight of the rest.
pub(super) fn drop_repeats(
    spec: &RecountSpec,
    (candidates, part): (&Arc<SpillFile>, usize),
    context: &Arc<TaskContext>,
    items: &mut SpillWriter<'_>,
) -> Result<u64> {
    let fields = CANDIDATE_TEXTS.map(|name| Field::new(name, DataType::Binary, false)).into_iter();
    let fields = fields.chain(CANDIDATE_NUMBERS.map(|name| Field::new(name, DataType::Int64, false)));
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    let own = schema.clone();
    let to_batch = move |rows: Result<Vec<u8>>| {
        let (mut texts, mut numbers) =
            (CANDIDATE_TEXTS.map(|_| BinaryBuilder::new()), CANDIDATE_NUMBERS.map(|_| Int64Builder::new()));
        each_row(&rows?, |from| {
            texts.iter_mut().try_for_each(|column| from.sized().map(|text| column.append_value(text)))?;
            numbers.iter_mut().try_for_each(|column| from.signed().map(|number| column.append_value(number)))
        })?;
        let texts = texts.iter_mut().map(|column| Arc::new(column.finish()) as _);
        let columns = texts.chain(numbers.iter_mut().map(|column| Arc::new(column.finish()) as _));
        Ok(RecordBatch::try_new(own.clone(), columns.collect())?)
    };
    // The first is the earliest. The further keys only settle ties the same way in every engine.
    let ordering = ["event_id", "term", "ts", "item_id", "weight", "scopes", "user_id"];
    let (mut last, mut repeats, period) = (Vec::new(), 0u64, spec.period.times());
    let mut key = Vec::new();
    Plan::of(schema, candidates.read(part).map(to_batch))?.sort(&ordering)?.run(context, |batch| {
        let texts = CANDIDATE_TEXTS.map(|name| batch[name].as_binary::<i32>());
        let numbers = CANDIDATE_NUMBERS.map(|name| numbers(&batch, name));
        for row in 0..batch.num_rows() {
            let [id, term, item, scopes, user] = texts.map(|column| column.value(row));
            let [time, weight, live] = numbers.map(|column| column.value(row));
            key.clear();
            key.bytes(id);
            key.bytes(term);
            let exact = if key == last { 0 } else { weight as u64 };
            std::mem::swap(&mut key, &mut last);
            if period.contains(&time) {
                repeats = repeats.saturating_add(weight as u64 - exact);
                Contribution { item, scopes, user, time, exact, live: live as u64 }.write(spec, items)?;
            }
        }
        Ok(())
    })?;
    Ok(repeats)
}
