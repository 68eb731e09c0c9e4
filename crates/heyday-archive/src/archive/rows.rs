//! From the log's records to the archive's rows: one for each event, or for each term of a post.

use std::collections::BTreeMap;
use std::iter::repeat_n;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use heyday_core::Verdict;
use heyday_db::Record;

use super::Chunk;
use super::pages::{Column, Encoder, Values};
use super::parquet::GROUP_ROWS;
use super::scope_lists::ScopeLists;
use crate::Period;
use crate::period::hour_of;

pub(crate) const VERDICTS: [&str; Verdict::ALL.len()] = ["counted", "bot", "banned", "capped", "rejected"];
const SCOPE_COLUMNS: [&str; 3] = ["region", "category", "lang"];
/// What a row takes beside its texts.
const ROW_BYTES: usize = 64;
/// Rows are added so many at a time, and a chunk may end after each step.
const STEP_BYTES: usize = 128 << 10;

pub(crate) fn schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        let time = || DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
        let columns = [
            ("ts", time(), false),
            ("item_id", DataType::Utf8, false),
            ("weight", DataType::Int64, false),
            ("verdict", DataType::Utf8, false),
            ("user_id", DataType::Utf8, true),
            ("event_id", DataType::Utf8, true),
            ("region", DataType::Utf8, true),
            ("category", DataType::Utf8, true),
            ("lang", DataType::Utf8, true),
            ("scopes", DataType::Utf8, false),
            ("bot_score", DataType::Float32, true),
            ("term", DataType::Int32, true),
            ("spelling", DataType::Utf8, true),
            ("minhash", DataType::Int64, true),
            ("arrival", time(), false),
            ("source", DataType::Utf8, false),
            ("position", DataType::Int64, false),
        ];
        Arc::new(Schema::new(
            columns.map(|(name, kind, may_be_null)| Field::new(name, kind, may_be_null)).to_vec(),
        ))
    });
    SCHEMA.clone()
}

/// A column that may have nulls. Those at its end are not written down.
#[derive(Default)]
struct Sparse<T> {
    values: Vec<T>,
    present: Vec<u32>,
}

impl<T> Sparse<T> {
    fn add(&mut self, first_row: usize, values: impl Iterator<Item = T>) {
        let known = self.values.len();
        self.values.extend(values);
        self.present.resize(first_row, 0);
        self.present.resize(first_row + self.values.len() - known, 1);
    }

    fn clear(&mut self) {
        self.values.clear();
        self.present.clear();
    }

    fn column<'a>(&'a mut self, rows: usize, values: impl FnOnce(&'a [T]) -> Values<'a>) -> Column<'a> {
        self.present.resize(if self.values.is_empty() { 0 } else { rows }, 0);
        Column { values: values(&self.values), present: &self.present }
    }
}

/// An empty one is null.
#[derive(Default)]
struct Texts {
    lengths: Sparse<i64>,
    bytes: Vec<u8>,
}

impl Texts {
    #[inline]
    fn add(
        &mut self,
        first_row: usize,
        from: &heyday_core::Column,
        places: impl Iterator<Item = usize> + Clone,
    ) {
        if from.is_empty() {
            return;
        }
        let (spans, mut run) = (places.map(|place| from.spans[place]), 0..0);
        self.lengths.present.resize(first_row, 0);
        self.lengths.present.extend(spans.clone().map(|span| u32::from(span.end > span.start)));
        for span in spans.filter(|span| span.end > span.start) {
            self.lengths.values.push((span.end - span.start).into());
            if span.start as usize != run.end {
                self.bytes.extend_from_slice(&from.bytes[run]);
                run = span.start as usize..0;
            }
            run.end = span.end as usize;
        }
        self.bytes.extend_from_slice(&from.bytes[run]);
    }

    fn column(&mut self, rows: usize) -> Column<'_> {
        self.lengths.column(rows, |lengths| Values::Texts(lengths, &self.bytes))
    }
}

#[derive(Default)]
struct Rows {
    times: Vec<i64>,
    item_lengths: Vec<i64>,
    items: Vec<u8>,
    weights: Vec<i64>,
    verdicts: Vec<u32>,
    users: Texts,
    ids: Texts,
    scope_lists: Vec<u32>,
    bot_scores: Sparse<f32>,
    terms: Sparse<i64>,
    spellings: Texts,
    minhashes: Sparse<i64>,
    arrivals: Vec<i64>,
    sources: Vec<u32>,
    positions: Vec<i64>,
}

/// What is known of a record's rows beside the record.
struct RecordContext<'a, P> {
    record: &'a Record,
    /// From this row on.
    scope_lists: (usize, &'a [u32]),
    source: u32,
    position: P,
}

impl Rows {
    fn clear(&mut self) {
        let Self {
            times,
            item_lengths,
            items,
            weights,
            verdicts,
            scope_lists,
            arrivals,
            sources,
            positions,
            ..
        } = self;
        [times, item_lengths, weights, arrivals, positions].into_iter().for_each(Vec::clear);
        [verdicts, scope_lists, sources].into_iter().for_each(Vec::clear);
        items.clear();
        for texts in [&mut self.users, &mut self.ids, &mut self.spellings] {
            texts.lengths.clear();
            texts.bytes.clear();
        }
        [&mut self.terms, &mut self.minhashes].into_iter().for_each(Sparse::clear);
        self.bot_scores.clear();
    }

    fn bytes(&self) -> usize {
        let texts = [&self.items, &self.users.bytes, &self.ids.bytes, &self.spellings.bytes];
        ROW_BYTES * self.times.len() + texts.into_iter().map(Vec::len).sum::<usize>()
    }

    /// `rows` gives the row of each of the items.
    #[inline]
    fn add(
        &mut self,
        context: &RecordContext<'_, impl Fn(usize) -> i64>,
        items: Range<usize>,
        rows: impl Iterator<Item = usize> + Clone,
    ) {
        let (Record { events, arrival, .. }, first, len) = (context.record, self.times.len(), items.len());
        // An absent column is filled in one step, below.
        let of = |is_absent: bool| (!is_absent).then(|| rows.clone());
        of(events.times.is_empty())
            .into_iter()
            .for_each(|rows| self.times.extend(rows.map(|row| events.times[row])));
        of(events.weights.is_empty())
            .into_iter()
            .for_each(|rows| self.weights.extend(rows.map(|row| events.weights[row] as i64)));
        self.verdicts.extend(
            events.verdicts.get(items.clone()).unwrap_or_default().iter().map(|&verdict| verdict as u32),
        );
        let spans = &events.items.spans[items.clone()];
        self.item_lengths.extend(spans.iter().map(|span| i64::from(span.end - span.start)));
        for run in spans.chunk_by(|a, b| a.end == b.start) {
            self.items.extend_from_slice(
                &events.items.bytes[run[0].start as usize..run[run.len() - 1].end as usize],
            );
        }
        self.users.add(first, &events.users, rows.clone());
        self.ids.add(first, &events.ids, rows.clone());
        self.scope_lists.extend(rows.clone().map(|row| context.scope_lists.1[row - context.scope_lists.0]));
        if !events.bot_scores.is_empty() {
            self.bot_scores.add(first, rows.clone().map(|row| events.bot_scores[row]));
        }
        if events.are_posts() {
            self.terms.add(
                first,
                items
                    .clone()
                    .zip(rows.clone())
                    .map(|(item, row)| (item - events.items.row(row).start) as i64),
            );
            self.minhashes.add(first, rows.clone().map(|row| events.minhashes[row] as i64));
            self.spellings.add(first, &events.spellings, items);
        }
        self.times.resize(first + len, *arrival);
        self.weights.resize(first + len, 1);
        self.verdicts.resize(first + len, Verdict::Counted as u32);
        self.arrivals.resize(first + len, *arrival);
        self.sources.resize(first + len, context.source);
        self.positions.extend(rows.map(&context.position));
    }

    fn encode(
        &mut self,
        scope_lists: &ScopeLists,
        sources: &[String],
        encoder: &mut Encoder,
    ) -> Result<Vec<u8>> {
        let (rows, mut lists, mut places) = (self.times.len(), Vec::new(), vec![u32::MAX; scope_lists.len()]);
        for list in &mut self.scope_lists {
            if places[*list as usize] == u32::MAX {
                places[*list as usize] = lists.len() as u32;
                lists.push(scope_lists.names(*list));
            }
            *list = places[*list as usize];
        }
        let texts =
            Vec::from_iter(lists.iter().map(|names| serde_json::to_string(names).expect("they are text")));
        let own = SCOPE_COLUMNS.map(|field| {
            let (mut labels, mut column) = (BTreeMap::new(), Sparse::default());
            let place = |names: &Vec<_>| {
                let (label, next) = (
                    names.iter().find_map(|name: &&str| name.strip_prefix(field)?.strip_prefix('='))?,
                    labels.len(),
                );
                Some(*labels.entry(label).or_insert(next as u32))
            };
            let places = Vec::from_iter(lists.iter().map(place));
            if !labels.is_empty() {
                let of_rows = self.scope_lists.iter().map(|&list| places[list as usize]);
                (column.present, column.values) =
                    (of_rows.clone().map(|it| it.is_some().into()).collect(), of_rows.flatten().collect());
            }
            let mut labels = Vec::from_iter(labels);
            labels.sort_by_key(|&(_, place)| place);
            (Vec::from_iter(labels.into_iter().map(|(label, _)| label)), column)
        });
        let [region, category, lang] = own.each_ref().map(|(labels, Sparse { values, present })| Column {
            values: Values::Labels(labels.clone(), values),
            present,
        });
        let whole = |values| Column { values, present: &[] };
        let columns = [
            whole(Values::Numbers(&self.times)),
            whole(Values::Texts(&self.item_lengths, &self.items)),
            whole(Values::Numbers(&self.weights)),
            whole(Values::Labels(VERDICTS.into(), &self.verdicts)),
            self.users.column(rows),
            self.ids.column(rows),
            region,
            category,
            lang,
            whole(Values::Labels(texts.iter().map(String::as_str).collect(), &self.scope_lists)),
            self.bot_scores.column(rows, Values::Floats),
            self.terms.column(rows, Values::Numbers),
            self.spellings.column(rows),
            self.minhashes.column(rows, Values::Numbers),
            whole(Values::Numbers(&self.arrivals)),
            whole(Values::Labels(sources.iter().map(String::as_str).collect(), &self.sources)),
            whole(Values::Numbers(&self.positions)),
        ];
        encoder.encode(rows, &columns)
    }
}

/// Sorts rows into chunks by their hours.
pub(crate) struct ChunkBuilder {
    hours: BTreeMap<i64, Rows>,
    /// The buffers of the last chunk. Fresh pages cost as much as filling them.
    spare: Rows,
    scope_lists: ScopeLists,
    sources: Vec<String>,
    encoder: Encoder,
    chunk_bytes: usize,
    chunks: Vec<Chunk>,
    /// Of the open rows, and of the chunks.
    bytes: [usize; 2],
}

impl ChunkBuilder {
    pub fn new(chunk_bytes: usize) -> Result<Self> {
        let (hours, spare, scope_lists, sources, chunks, bytes) = Default::default();
        Ok(Self { hours, spare, scope_lists, sources, encoder: Encoder::new()?, chunk_bytes, chunks, bytes })
    }

    pub fn memory_bytes(&self) -> usize {
        2 * self.bytes[0] + 1_024 * self.hours.len() + self.bytes[1] + self.scope_lists.bytes
    }

    /// `source` is a name and a partition, and `position` gives a row's place there.
    pub fn add(
        &mut self,
        record: &Record,
        mut range: Range<usize>,
        source: (&str, i32),
        position: impl Fn(usize) -> i64,
    ) -> Result<()> {
        let (events, name) = (&record.events, format!("{}/{}", source.0, source.1));
        let source = self.sources.iter().position(|known| *known == name).unwrap_or(self.sources.len());
        self.sources.extend((source == self.sources.len()).then_some(name));
        let scope_lists = self.scope_lists.of_rows(events, range.clone());
        let context = RecordContext {
            record,
            scope_lists: (range.start, &scope_lists),
            source: source as u32,
            position,
        };
        let texts =
            [&events.items, &events.users, &events.ids, &events.spellings].map(|column| column.bytes.len());
        let step = (STEP_BYTES * events.rows()
            / (texts.iter().sum::<usize>() + ROW_BYTES * events.items.len() + 1))
            .max(1);
        while !range.is_empty() {
            let hour = hour_of(events.time(range.start, record.arrival));
            let (times, most) = (Period::hour(hour).times(), range.start..range.end.min(range.start + step));
            let len = events
                .times
                .get(most.clone())
                .and_then(|all| all.iter().position(|time| !times.contains(time)));
            let run = range.start..len.map_or(most.end, |len| range.start + len);
            let (rows, items) = (
                self.hours.entry(hour).or_insert_with(|| std::mem::take(&mut self.spare)),
                events.items.row(run.start).start..events.items.row(run.end - 1).end,
            );
            (range.start, self.bytes[0]) = (run.end, self.bytes[0] - rows.bytes());
            match events.are_posts() {
                true => {
                    rows.add(&context, items, run.flat_map(|row| repeat_n(row, events.items.row(row).len())))
                }
                false => rows.add(&context, items, run),
            }
            self.bytes[0] += rows.bytes();
            if rows.times.len() + step > GROUP_ROWS || rows.bytes() >= self.chunk_bytes {
                self.close(hour)?;
            }
        }
        Ok(())
    }

    fn close(&mut self, hour: i64) -> Result<()> {
        if let Some(mut rows) = self.hours.remove(&hour).filter(|rows| !rows.times.is_empty()) {
            self.bytes[0] -= rows.bytes();
            let chunk = rows.encode(&self.scope_lists, &self.sources, &mut self.encoder)?;
            self.bytes[1] += chunk.len();
            self.chunks.push((hour, chunk));
            rows.clear();
            self.spare = rows;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Chunk>> {
        while let Some(&hour) = self.hours.keys().next() {
            self.close(hour)?;
        }
        Ok(self.chunks)
    }
}
