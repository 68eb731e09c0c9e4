//! From the log's records to the archive's rows: one for each event, or for each term of a post.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use datafusion::arrow::array::{
    ArrayRef, Float32Builder, Int32Builder, Int64Array, Int64Builder, RecordBatch, StringArray,
    StringBuilder, TimestampMicrosecondArray,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use hashbrown::HashMap;
use heyday_engine::live::{Events, NO_SCOPE, Verdict};
use heyday_store::Record;

use super::parquet::GROUP_ROWS;
use super::{Chunk, to_bytes};
use crate::period::hour_of;

pub(crate) const VERDICTS: [&str; Verdict::ALL.len()] = ["counted", "bot", "banned", "capped", "rejected"];
const SCOPE_COLUMNS: [&str; 3] = ["region", "category", "lang"];
const ROW_BYTES: usize = 64;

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

/// Lists of scopes by number. Each is a shorter list and one more scope; 0 is the empty one.
#[derive(Default)]
struct Settings {
    steps: Vec<(u32, String)>,
    numbers: HashMap<(u32, String), u32>,
    bytes: usize,
}

impl Settings {
    fn with(&mut self, mut setting: u32, events: &Events, mut scope: u32) -> u32 {
        while scope != NO_SCOPE {
            let (name, parent) = &events.scopes[scope as usize];
            setting = *self.numbers.entry((setting, name.clone())).or_insert_with_key(|step| {
                self.steps.push(step.clone());
                self.bytes += 2 * name.len() + 128;
                self.steps.len() as u32
            });
            scope = *parent;
        }
        setting
    }

    fn names(&self, mut setting: u32) -> Vec<&str> {
        let mut names = Vec::new();
        while let Some((shorter, name)) = self.steps.get((setting as usize).wrapping_sub(1)) {
            names.insert(0, name.as_str());
            setting = *shorter;
        }
        names
    }
}

#[derive(Default)]
struct Rows {
    times: Vec<i64>,
    items: StringBuilder,
    weights: Vec<i64>,
    verdicts: Vec<Verdict>,
    users: StringBuilder,
    ids: StringBuilder,
    settings: Vec<u32>,
    bot_scores: Float32Builder,
    terms: Int32Builder,
    spellings: StringBuilder,
    prints: Int64Builder,
    arrivals: Vec<i64>,
    sources: Vec<u32>,
    positions: Vec<i64>,
    bytes: usize,
}

/// Sorts rows into chunks by their hours.
pub(crate) struct Sorter {
    hours: BTreeMap<i64, Rows>,
    settings: Settings,
    sources: Vec<String>,
    chunk_bytes: usize,
    chunks: Vec<Chunk>,
}

impl Sorter {
    pub fn new(chunk_bytes: usize) -> Self {
        let (hours, settings, sources, chunks) = Default::default();
        Self { hours, settings, sources, chunk_bytes, chunks }
    }

    pub fn memory_bytes(&self) -> usize {
        let open = self.hours.values().map(|rows| 2 * rows.bytes + 2_048);
        open.chain(self.chunks.iter().map(|(_, bytes)| bytes.capacity())).sum::<usize>() + self.settings.bytes
    }

    pub fn add(
        &mut self,
        record: &Record,
        range: Range<usize>,
        source: (&str, i32),
        position: impl Fn(usize) -> i64,
    ) -> Result<()> {
        let (events, source) = (&record.events, format!("{}/{}", source.0, source.1));
        let number = self.sources.iter().position(|known| *known == source).unwrap_or_else(|| {
            self.sources.push(source);
            self.sources.len() - 1
        });
        let mut known = HashMap::<(u32, u32), u32>::new();
        let text = |bytes| String::from_utf8_lossy(bytes);
        let optional = |bytes: Option<_>| bytes.map(text).filter(|text| !text.is_empty());
        for row in range {
            let (time, mut setting) = (events.time(row, record.arrival), 0);
            for scope in events.scope_columns.iter().map(|column| column[row]) {
                setting = *known
                    .entry((setting, scope))
                    .or_insert_with(|| self.settings.with(setting, events, scope));
            }
            let rows = self.hours.entry(hour_of(time)).or_default();
            for (item, term) in events.items.row(row).zip(0..) {
                let id = optional((!events.ids.is_empty()).then(|| events.ids.get(row)));
                rows.bytes += ROW_BYTES + events.items.get(item).len() + events.user(row).len();
                rows.times.push(time);
                rows.items.append_value(text(events.items.get(item)));
                rows.weights.push(events.weight(row) as i64);
                rows.verdicts.push(events.verdict(item));
                rows.users.append_option(optional(Some(events.user(row))));
                rows.ids.append_option(id);
                rows.settings.push(setting);
                rows.bot_scores.append_option(events.bot_scores.get(row).copied());
                rows.terms.append_option(events.are_posts().then_some(term));
                rows.spellings.append_option(optional(
                    (!events.spellings.is_empty()).then(|| events.spellings.get(item)),
                ));
                rows.prints.append_option(events.prints.get(row).map(|&print| print as i64));
                rows.arrivals.push(record.arrival);
                rows.sources.push(number as u32);
                rows.positions.push(position(row));
            }
            if rows.times.len() >= GROUP_ROWS || rows.bytes >= self.chunk_bytes {
                self.close(hour_of(time))?;
            }
        }
        Ok(())
    }

    fn close(&mut self, hour: i64) -> Result<()> {
        let Some(mut rows) = self.hours.remove(&hour).filter(|rows| !rows.times.is_empty()) else {
            return Ok(());
        };
        let mut names = HashMap::new();
        for &setting in &rows.settings {
            names.entry(setting).or_insert_with(|| {
                let names = self.settings.names(setting);
                let own = SCOPE_COLUMNS
                    .map(|field| names.iter().find_map(|name| name.strip_prefix(field)?.strip_prefix('=')));
                (own, serde_json::to_string(&names).expect("they are text"))
            });
        }
        let own = |at: usize| {
            Arc::new(StringArray::from_iter(rows.settings.iter().map(|it| names[it].0[at]))) as ArrayRef
        };
        let time = |times| Arc::new(TimestampMicrosecondArray::from(times).with_timezone("UTC")) as ArrayRef;
        let columns: Vec<ArrayRef> = vec![
            time(rows.times),
            Arc::new(rows.items.finish()),
            Arc::new(Int64Array::from(rows.weights)),
            Arc::new(StringArray::from_iter_values(rows.verdicts.iter().map(|&it| VERDICTS[it as usize]))),
            Arc::new(rows.users.finish()),
            Arc::new(rows.ids.finish()),
            own(0),
            own(1),
            own(2),
            Arc::new(StringArray::from_iter_values(rows.settings.iter().map(|it| &names[it].1))),
            Arc::new(rows.bot_scores.finish()),
            Arc::new(rows.terms.finish()),
            Arc::new(rows.spellings.finish()),
            Arc::new(rows.prints.finish()),
            time(rows.arrivals),
            Arc::new(StringArray::from_iter_values(
                rows.sources.iter().map(|&it| &self.sources[it as usize]),
            )),
            Arc::new(Int64Array::from(rows.positions)),
        ];
        self.chunks.push((hour, to_bytes(schema(), [Ok(RecordBatch::try_new(schema(), columns)?)])?));
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Chunk>> {
        while let Some(&hour) = self.hours.keys().next() {
            self.close(hour)?;
        }
        Ok(self.chunks)
    }
}
