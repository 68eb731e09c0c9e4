//! Turning the archive's rows back into batches of a bounded size, for a replay or a scan.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use datafusion::arrow::array::{Array, AsArray, RecordBatch, StringViewArray};
use datafusion::arrow::datatypes::{Float32Type, Int32Type, Int64Type, TimestampMicrosecondType};
use hashbrown::HashMap;
use heyday_core::wire::is_time;
use heyday_core::{Batch, Dimension, FULL_DIMENSIONS, ITEM_OVERHEAD_BYTES, NO_SCOPE, Verdict, WeightKind};
use serde::Deserialize;

use super::{DELETED, VERDICTS};
use crate::recount::{texts, weights};

/// It is copied only if it has escapes.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The events of one batch.
#[derive(Default)]
struct Piece {
    events: Batch,
    scopes: HashMap<String, u32>,
    /// Each kind of scope's column, and for a list of scopes its place in each.
    fields: Vec<String>,
    settings: HashMap<String, Vec<(usize, u32)>>,
    /// For each dimension, the code of each value.
    codes: Vec<HashMap<String, u32>>,
    /// Of the post that has not ended yet, the place after its last term.
    terms: usize,
    bytes: usize,
}

impl Piece {
    fn learn(&mut self, list: &str) -> Option<()> {
        let names: Vec<String> = serde_json::from_str(list).ok()?;
        let field = |name: &String| name.split_once('=').map(|(field, _)| field.to_owned());
        let mut setting = Vec::new();
        for lineage in names.chunk_by(|a, b| field(a) == field(b)) {
            let own = lineage.iter().rev().fold(NO_SCOPE, |parent, name| {
                *self.scopes.entry_ref(name).or_insert_with(|| {
                    self.events.scopes.push((name.as_str().into(), parent));
                    self.events.scopes.len() as u32 - 1
                })
            });
            let field = field(&lineage[0])?;
            let column = self.fields.iter().position(|known| *known == field).unwrap_or_else(|| {
                self.fields.push(field);
                self.events.scope_columns.push(vec![NO_SCOPE; self.events.times.len()]);
                self.fields.len() - 1
            });
            setting.push((column, own));
        }
        self.settings.insert(list.into(), setting);
        Some(())
    }

    /// For the row that comes next.
    fn set_dimension(&mut self, name: &str, value: &str) {
        let dimensions = &mut self.events.dimensions;
        let place = dimensions.iter().position(|known| known.name() == name).unwrap_or(dimensions.len());
        if place == dimensions.len() {
            dimensions.push(Dimension::new(name));
            self.codes.push(HashMap::new());
        }
        let Dimension { values, codes, .. } = &mut dimensions[place];
        self.bytes += value.len() + ITEM_OVERHEAD_BYTES;
        let code = *self.codes[place].entry_ref(value).or_insert_with(|| {
            values.push(value.as_bytes());
            values.len() as u32
        });
        codes.resize(self.events.times.len(), 0);
        codes.push(code);
    }

    fn end_post(&mut self) {
        if std::mem::take(&mut self.terms) > 0 {
            self.events.items.end_row(self.events.times.len() - 1);
        }
    }

    fn finish(mut self) -> Batch {
        self.end_post();
        let events = &mut self.events;
        for column in [&mut events.users, &mut events.ids, &mut events.spellings] {
            if column.bytes.is_empty() {
                column.clear();
            }
        }
        if events.weight_kinds.iter().all(|&kind| kind == WeightKind::Whole) {
            events.weight_kinds.clear();
        }
        for dimension in &mut events.dimensions {
            dimension.codes.resize(events.times.len(), 0);
        }
        events.indexes = vec![0; events.rows()];
        self.events
    }
}

fn text_at(column: Option<&StringViewArray>, row: usize) -> &str {
    column.filter(|column| column.is_valid(row)).map_or("", |column| column.value(row))
}

pub(crate) struct Decoder<'a> {
    piece: Piece,
    /// About the most that counting one batch takes.
    max_bytes: usize,
    /// By default, all are kept.
    dimensions: Option<&'a [String]>,
    /// The batches that are full, for the caller to take.
    pub full: Vec<Batch>,
}

impl<'a> Decoder<'a> {
    /// It needs these, and takes any others that it is given.
    pub const COLUMNS: [&'static str; 6] = ["ts", "weight", "weight_millionths", "verdict", "scopes", "term"];

    pub fn new(max_bytes: usize, dimensions: Option<&'a [String]>) -> Self {
        Self { piece: Piece::default(), max_bytes, dimensions, full: Vec::new() }
    }

    /// A deletion becomes a post without terms, which takes the place of the one before.
    pub fn add(&mut self, batch: &RecordBatch, is_wanted: impl Fn(usize) -> bool) -> Result<()> {
        let [items, users, ids, spellings, dimensions] =
            ["item_id", "user_id", "event_id", "spelling", "dimensions"]
                .map(|name| batch.column_by_name(name).map(AsArray::as_string_view));
        let [verdicts, scopes] = ["verdict", "scopes"].map(|name| texts(batch, name));
        let times = batch["ts"].as_primitive::<TimestampMicrosecondType>();
        let terms = batch["term"].as_primitive::<Int32Type>();
        let minhashes = batch.column_by_name("minhash").map(AsArray::as_primitive::<Int64Type>);
        let scores = batch.column_by_name("bot_score").map(AsArray::as_primitive::<Float32Type>);
        let weight_of = weights(batch);
        for row in (0..batch.num_rows()).filter(|&row| is_wanted(row)) {
            let [item, user, id, spelling] =
                [items, users, ids, spellings].map(|column| text_at(column, row));
            let time = times.value(row);
            let is_post = terms.is_valid(row);
            let list = scopes.value(row);
            let verdict = VERDICTS.iter().position(|&known| known == verdicts.value(row));
            let verdict = verdict.filter(|_| is_time(time)).context("a row makes no sense")?;
            // A worker's chunks may divide a post.
            let place = if is_post { terms.value(row) as usize } else { 0 };
            if self.piece.terms == 0 || place != self.piece.terms {
                self.begin_row(is_post, list, text_at(dimensions, row))?;
                let weight = weight_of(row)?;
                let events = &mut self.piece.events;
                events.times.push(time);
                events.weights.push(weight.magnitude);
                events.weight_kinds.push(weight.kind);
                events.users.push(user.as_bytes());
                events.ids.push(id.as_bytes());
                let score = scores.filter(|scores| scores.is_valid(row)).map(|scores| scores.value(row));
                events.bot_scores.push(score.filter(|score| score.is_finite()).unwrap_or(0.0));
                events.minhashes.extend(is_post.then(|| minhashes.map_or(0, |it| it.value(row) as u64)));
            }
            let Piece { events, terms, bytes, .. } = &mut self.piece;
            if verdict == DELETED {
                events.items.end_row(events.times.len() - 1);
                continue;
            }
            *bytes +=
                (item.len() + ITEM_OVERHEAD_BYTES) * (events.scope_columns.len() + 2) + user.len() + id.len();
            events.items.push(item.as_bytes());
            events.spellings.push(spelling.as_bytes());
            events.verdicts.push(Verdict::ALL[verdict]);
            *terms = if is_post { place + 1 } else { 0 };
        }
        Ok(())
    }

    fn begin_row(&mut self, is_post: bool, scopes: &str, dimensions: &str) -> Result<()> {
        self.piece.end_post();
        let Piece { events, bytes, .. } = &self.piece;
        if *bytes > self.max_bytes
            || events.dimensions.len() >= FULL_DIMENSIONS
            || is_post != events.are_posts()
        {
            self.flush();
        }
        if !self.piece.settings.contains_key(scopes) {
            self.piece.learn(scopes).context("a row's `scopes` must be a JSON array of texts")?;
        }
        if !dimensions.is_empty() {
            let members = serde_json::from_str::<BTreeMap<Text<'_>, Text<'_>>>(dimensions);
            for (Text(name), Text(value)) in
                members.context("a row's `dimensions` must be a JSON object of texts")?
            {
                if self.dimensions.is_none_or(|wanted| wanted.iter().any(|wanted| *wanted == name)) {
                    self.piece.set_dimension(&name, &value);
                }
            }
        }
        let Piece { events, settings, .. } = &mut self.piece;
        for column in &mut events.scope_columns {
            column.push(NO_SCOPE);
        }
        for &(column, scope) in &settings[scopes] {
            events.scope_columns[column][events.times.len()] = scope;
        }
        Ok(())
    }

    /// Ends the batch that is being filled.
    pub fn flush(&mut self) {
        let events = std::mem::take(&mut self.piece).finish();
        self.full.extend((events.rows() > 0).then_some(events));
    }
}
