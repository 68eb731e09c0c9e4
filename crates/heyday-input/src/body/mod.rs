//! Reading the JSON of a request's body, or of Kafka records, into batches. A stream's [`Schema`] says where each
//! field is. A bad event is rejected alone, with its place in the body and the cause, and the others still count.

mod batches;
mod framing;
mod schema;
mod values;

use heyday_core::{Batch, BatchBuilder, Dimension, Withdrawal};
use heyday_text::Terms;
use smallvec::SmallVec;

use self::framing::Framing;
use self::schema::{DIMENSIONS, ID, MAX_SCOPE_FIELDS, NAME, Paths, REGION, VISIBILITY};
pub use self::schema::{Kind, Limits, Schema};
use self::values::{HAS_LONG_VALUE, Items, TOO_LONG, Values};
use crate::fault::Fault;
use crate::format::json;
use crate::row::Row;
use crate::value::{Clock, is_public, refuse_future};

#[derive(Debug, Default)]
pub struct Parsed {
    pub pieces: Vec<Batch>,
    pub rejected: u32,
    /// How many posts were left out because they were not public.
    pub private: u32,
    /// The first few: each one's place among the body's events, from 0, and the cause.
    pub errors: Vec<(u32, String)>,
    /// What the terms of posts take, which can be many times their text. Past the limit, reading stops.
    pub term_bytes: usize,
}

/// Reads bodies one after another, into the same batches.
pub struct BodyReader<'s> {
    schema: &'s Schema,
    kind: Kind,
    arrival: i64,
    builder: BatchBuilder,
    terms: Terms,
    hints: json::Hints,
    clock: Clock,
    row: Row,
    rows: usize,
    parsed: Parsed,
}

impl BodyReader<'_> {
    /// Events without a time get `usual_time`, or else their arrival. `reject` is told each bad event's place
    /// in the body, and can ask for its cause. Returns what the terms take: past the limit, reading has stopped.
    #[inline]
    pub fn add(
        &mut self,
        body: &[u8],
        usual_time: Option<i64>,
        mut reject: impl FnMut(u32, &dyn Fn() -> String),
    ) -> usize {
        let schema = self.schema;
        let paths = &schema.paths[self.kind as usize];
        let is_all_utf8 = body.is_ascii() || str::from_utf8(body).is_ok();
        let term_bytes_before = self.parsed.term_bytes;
        let mut framing = Framing::new(body);
        let mut index = 0;
        while let Some(record) = framing.next()
            && self.parsed.term_bytes - term_bytes_before <= schema.limits.term_bytes
        {
            self.row.clear();
            let extracted = match record[0] {
                b'{' => json::extract(record, &paths.paths, &mut self.hints, &mut self.row),
                _ => Err("an event must be a JSON object"),
            };
            let outcome = match extracted {
                Ok(len) => {
                    framing.pass(len);
                    self.add_event(paths, record, is_all_utf8, index, usual_time)
                }
                Err(cause) => {
                    framing.pass_bad();
                    Err(cause.into())
                }
            };
            if let Err(fault) = outcome {
                self.parsed.rejected += 1;
                reject(index, &|| schema.describe(paths, fault));
            }
            index += 1;
        }
        self.parsed.term_bytes - term_bytes_before
    }

    /// Adds the event whose fields are in `self.row`. A bad one leaves nothing in the batch.
    #[inline(always)]
    fn add_event(
        &mut self,
        paths: &Paths,
        record: &[u8],
        is_all_utf8: bool,
        index: u32,
        usual_time: Option<i64>,
    ) -> Result<(), Fault> {
        let fields = Values { schema: self.schema, paths, row: &self.row, record, is_all_utf8 };
        let items = match self.kind {
            Kind::Events => Items::One(fields.item()?),
            Kind::Posts => {
                if fields.get(VISIBILITY)?.is_some_and(|(_, text)| !is_public(text)) {
                    self.parsed.private += 1;
                    if let Ok(Some(id)) = fields.id(ID) {
                        let rows_before = self.builder.rows();
                        self.builder.batch.withdrawals.push(Withdrawal { rows_before, id: id.into() });
                    }
                    return Ok(());
                }
                fields.find_terms(&mut self.terms)?;
                let bytes = self.terms.iter().map(|(key, spelled)| key.len() + spelled.len() + 16);
                self.parsed.term_bytes += bytes.sum::<usize>();
                Items::Terms(&self.terms)
            }
        };
        let mut values = fields.row_values(&mut self.clock, self.arrival)?;
        if values.time.is_none()
            && let Some(time) = usual_time
        {
            let cause = "it has no time, and its record's is more than a minute ahead of the clock";
            values.time = Some(refuse_future(time, self.arrival).map_err(|_| cause)?);
        }
        let mut scopes = SmallVec::<[_; MAX_SCOPE_FIELDS]>::new();
        for field in REGION..paths.fields.len() {
            if let Some((_, text)) = fields.get(field)? {
                scopes.push((field, text));
            }
        }
        let links = if self.kind == Kind::Posts { fields.find_links()? } else { Vec::new() };

        if self.row.fields_found() & (paths.fields[DIMENSIONS] | paths.fields[NAME]) != 0
            || !paths.dimensions.is_empty()
        {
            let mut dimensions = SmallVec::<[_; Dimension::MAX_PER_EVENT]>::new();
            fields.each_dimension(|name, value| dimensions.push((name, value)))?;
            for (place, &(name, value)) in dimensions.iter().enumerate() {
                // A kind of scope is a dimension already.
                match self.schema.scope_names.iter().position(|scope| scope.as_bytes() == name) {
                    None => self.builder.set_dimension(place, name, value),
                    Some(kind) if scopes.iter().any(|&(field, _)| field == REGION + kind) => {}
                    Some(kind) => scopes.push((REGION + kind, value)),
                }
            }
        }
        if self.kind == Kind::Posts {
            let row = self.builder.rows();
            for link in links {
                self.parsed.term_bytes += link.len() + 16;
                self.builder.batch.links.push((row, link.into()));
            }
            self.builder.batch.edit_rows.extend(fields.is_edit().then_some(row));
        }
        self.rows += 1;
        if batches::push(&mut self.builder, self.schema, index, items, values, &scopes) {
            let next = self.builder.next(self.arrival);
            let full = std::mem::replace(&mut self.builder, next);
            self.parsed.pieces.extend(batches::finish(full));
        }
        Ok(())
    }

    /// How many events it has taken so far.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// For bodies that come later than the first.
    pub fn set_clock(&mut self, now: i64) {
        self.arrival = now;
    }

    pub fn finish(mut self) -> Parsed {
        self.parsed.pieces.extend(batches::finish(self.builder));
        self.parsed
    }
}

impl Schema {
    pub fn reader(&self, kind: Kind, arrival: i64) -> BodyReader<'_> {
        let mut row = Row::default();
        row.set_fields(self.paths[kind as usize].paths.len());
        BodyReader {
            schema: self,
            kind,
            arrival,
            builder: BatchBuilder::new(arrival),
            terms: Terms::without(self.stop_words.clone()),
            hints: json::Hints::new(self.limits.json_depth, self.paths[kind as usize].fields[DIMENSIONS]),
            clock: Clock::default(),
            row,
            rows: 0,
            parsed: Parsed::default(),
        }
    }

    /// Reads a body that arrived at this time. `max_errors` of the rejected events are described.
    pub fn parse(&self, kind: Kind, body: &[u8], arrival: i64, max_errors: usize) -> Parsed {
        let mut reader = self.reader(kind, arrival);
        let mut errors = Vec::new();
        reader.add(body, None, |index, cause| {
            if errors.len() < max_errors {
                errors.push((index, cause()));
            }
        });
        Parsed { errors, ..reader.finish() }
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    fn describe(&self, paths: &Paths, Fault { field, cause }: Fault) -> String {
        let Limits { key_bytes, json_depth: depth, .. } = self.limits;
        let cause = match cause {
            TOO_LONG => format!("is longer than the limit of {key_bytes} bytes (--max-key)"),
            HAS_LONG_VALUE => {
                format!("has a value that is longer than the limit of {key_bytes} bytes (--max-key)")
            }
            json::TOO_DEEP => {
                format!("the JSON nests deeper than the limit of {depth} (--max-json-depth)")
            }
            _ => cause.into(),
        };
        let Some(path) = field else { return cause };
        format!("`{}` {cause}", String::from_utf8_lossy(&paths.paths[path]))
    }
}
