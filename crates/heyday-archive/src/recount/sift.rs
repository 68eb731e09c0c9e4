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

use super::groups::Share;
use super::piles::{Piles, RoundRobin, each_row};
use super::plan::Plan;
use super::scan::{numbers, texts};
use super::suspects::{Filter, each_id};
use super::{Ask, Totals};
use crate::archive::VERDICTS;

pub(super) const COLUMNS: [&str; 8] =
    ["ts", "item_id", "weight", "verdict", "user_id", "event_id", "scopes", "term"];
/// Only a cut needs these.
pub(super) const ORIGIN_COLUMNS: [&str; 2] = ["source", "position"];

/// What is known of one source's partition.
#[derive(Clone, Copy)]
struct Origin {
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
pub(super) struct Sifter<'a> {
    pub ask: &'a Ask,
    pub banned: &'a HashSet<&'a str>,
    pub suspects: &'a Filter,
    pub items: RoundRobin<'a>,
    pub ids: RoundRobin<'a>,
    pub totals: Totals,
    pub origins: Origins,
}

#[derive(Default)]
pub(super) struct Origins(HashMap<String, Origin>);

impl Origins {
    fn of(&mut self, source: &str, ask: &Ask) -> &mut Origin {
        self.0.entry_ref(source).or_insert_with(|| {
            let (name, partition) = split(source);
            let at =
                |all: &Offsets| all.get(name).map(|offsets| offsets.get(&partition).copied().unwrap_or(0));
            let live_from = ask.live_from.as_ref().map_or(i64::MAX, |reach| at(reach).unwrap_or(0));
            Origin { cut: ask.cut.as_ref().and_then(at).unwrap_or(i64::MAX), live_from, reach: 0 }
        })
    }
}

impl Sifter<'_> {
    pub fn sift(&mut self, batch: &RecordBatch) -> Result<()> {
        let [items, verdicts, users, ids, scopes] =
            ["item_id", "verdict", "user_id", "event_id", "scopes"].map(|name| texts(batch, name));
        let (times, weights) =
            (batch["ts"].as_primitive::<TimestampMicrosecondType>(), numbers(batch, "weight"));
        let origins = self.ask.cut.as_ref().map(|_| (texts(batch, "source"), numbers(batch, "position")));
        let (mut hashes, period) = (vec![0; batch.num_rows()], self.ask.period.times());
        each_id(batch, |row, hash| hashes[row] = hash);
        // A loop of its own lets the cache misses overlap.
        let are_suspect = Vec::from_iter(hashes.iter().map(|&hash| self.suspects.has(hash)));
        self.totals.has_ids |= ids.null_count() < ids.len();

        for (row, (hash, is_suspect)) in hashes.into_iter().zip(are_suspect).enumerate() {
            let (time, weight, mut is_live) = (times.value(row), weights.value(row) as u64, false);
            let is_within = period.contains(&time);
            if let Some((sources, positions)) = origins {
                let (origin, position) =
                    (self.origins.of(sources.value(row), self.ask), positions.value(row));
                if position >= origin.cut {
                    continue;
                }
                origin.reach = origin.reach.max(if is_within { position + 1 } else { 0 });
                is_live = position >= origin.live_from;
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
            let mut share = Share {
                item: items.value(row).as_bytes(),
                scopes: scopes.value(row).as_bytes(),
                user: user.as_bytes(),
                time,
                exact: weight,
                live: if is_live { weight } else { 0 },
            };
            if !self.banned.is_empty() && self.banned.contains(user) {
                self.totals.banned = self.totals.banned.saturating_add(within);
                share.exact = 0;
            } else if is_suspect && ids.is_valid(row) {
                let term = if batch["term"].is_valid(row) { share.item } else { &[] };
                let texts = [ids.value(row).as_bytes(), term, share.item, share.scopes, share.user];
                let bytes = texts.iter().map(|text| text.len() + 3).sum::<usize>() + 30;
                self.ids.deal(hash as u32 as usize % self.ids.len(), bytes, |out| {
                    texts.iter().for_each(|text| out.bytes(text));
                    [time, weight as i64, share.live as i64]
                        .into_iter()
                        .for_each(|number| out.signed(number));
                })?;
                continue;
            }
            if is_within {
                share.deal(self.ask, &mut self.items)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Totals> {
        for (source, origin) in self.origins.0.iter().filter(|(_, origin)| origin.reach > 0) {
            let (name, partition) = split(source);
            self.totals.reach.entry(name.into()).or_default().insert(partition, origin.reach);
        }
        self.items.finish().and(self.ids.finish()).map(|()| self.totals)
    }
}

const SUSPECT_TEXTS: [&str; 5] = ["event_id", "term", "item_id", "scopes", "user_id"];
const SUSPECT_NUMBERS: [&str; 3] = ["ts", "weight", "live"];

/// Deals the first of each id in one pile of suspects to the items, and returns the weight of the rest.
pub(super) fn drop_repeats(
    ask: &Ask,
    (suspects, pile): (&Arc<Piles>, usize),
    context: &Arc<TaskContext>,
    items: &mut RoundRobin<'_>,
) -> Result<u64> {
    let fields = SUSPECT_TEXTS.map(|name| Field::new(name, DataType::Binary, false)).into_iter();
    let fields = fields.chain(SUSPECT_NUMBERS.map(|name| Field::new(name, DataType::Int64, false)));
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    let own = schema.clone();
    let to_batch = move |rows: Result<Vec<u8>>| {
        let (mut texts, mut numbers) =
            (SUSPECT_TEXTS.map(|_| BinaryBuilder::new()), SUSPECT_NUMBERS.map(|_| Int64Builder::new()));
        each_row(&rows?, |from| {
            texts.iter_mut().try_for_each(|column| from.sized().map(|text| column.append_value(text)))?;
            numbers.iter_mut().try_for_each(|column| from.signed().map(|number| column.append_value(number)))
        })?;
        let texts = texts.iter_mut().map(|column| Arc::new(column.finish()) as _);
        let columns = texts.chain(numbers.iter_mut().map(|column| Arc::new(column.finish()) as _));
        Ok(RecordBatch::try_new(own.clone(), columns.collect())?)
    };
    // The first is the earliest. The further keys only settle ties the same way in every engine.
    let command = ["event_id", "term", "ts", "item_id", "weight", "scopes", "user_id"];
    let (mut last, mut repeats, period) = (Vec::new(), 0u64, ask.period.times());
    let mut key = Vec::new();
    Plan::of(schema, suspects.read(pile).map(to_batch))?.sort(&command)?.run(context, |batch| {
        let texts = SUSPECT_TEXTS.map(|name| batch[name].as_binary::<i32>());
        let numbers = SUSPECT_NUMBERS.map(|name| numbers(&batch, name));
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
                Share { item, scopes, user, time, exact, live: live as u64 }.deal(ask, items)?;
            }
        }
        Ok(())
    })?;
    Ok(repeats)
}
