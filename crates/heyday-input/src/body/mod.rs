//! The events of a request's body. A bad event is rejected alone.

mod framing;
mod piece;
mod schema;
mod values;

use heyday_core::Batch;
use heyday_text::Terms;

use self::framing::Framing;
use self::piece::Piece;
pub use self::schema::{Kind, Limits, Schema};
use self::schema::{MAX_SCOPE_FIELDS, Paths, REGION};
use self::values::{Items, TOO_LONG, Values};
use crate::TimeFormat;
use crate::format::json;
use crate::row::Row;
use crate::value::Clock;
use crate::value::event::{Fault, MAX_AHEAD_MICROS};

#[derive(Debug, Default)]
pub struct Parsed {
    pub pieces: Vec<Batch>,
    pub rejected: u32,
    /// The first few: each one's place among the body's events, from 0, and the cause.
    pub errors: Vec<(u32, String)>,
    /// What the terms of posts take, which can be many times their text. Past the limit, reading stops.
    pub term_bytes: usize,
}

/// Reads bodies one after another, into the same pieces.
pub struct BodyReader<'s> {
    schema: &'s Schema,
    kind: Kind,
    arrival: i64,
    piece: Piece<'s>,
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
        let Self { schema, kind, arrival, ref mut piece, ref mut terms, ref mut row, .. } = *self;
        let (paths, mut framing) = (&schema.paths[kind as usize], Framing::new(body));
        let (is_all_utf8, mut term_bytes) = (body.is_ascii() || str::from_utf8(body).is_ok(), 0);
        let mut indexes = 0..;
        while let (Some(record), Some(index)) = (framing.next(), indexes.next())
            && term_bytes <= schema.limits.term_bytes
        {
            row.clear();
            let extracted = match record[0] {
                b'{' => json::extract(record, &paths.paths, &mut self.hints, row),
                _ => Err("an event must be a JSON object"),
            };
            match extracted {
                Ok(len) => framing.pass(len),
                Err(_) => framing.pass_bad(),
            }
            let values = Values { schema, paths, row, record, is_all_utf8 };
            let outcome = extracted.map_err(Fault::from).and_then(|_| {
                let items = match kind {
                    Kind::Events => Items::One(values.item()?),
                    Kind::Posts => {
                        values.find_terms(terms)?;
                        term_bytes +=
                            terms.iter().map(|(key, spelled)| key.len() + spelled.len() + 16).sum::<usize>();
                        Items::Terms(terms)
                    }
                };
                let (mut event, mut scopes, mut len) =
                    (values.event(items, &mut self.clock, arrival)?, [(0, &[][..]); MAX_SCOPE_FIELDS], 0);
                if event.time.is_none() && usual_time > Some(arrival + MAX_AHEAD_MICROS) {
                    return Err(
                        "it has no time, and its record's is more than a minute ahead of the clock".into()
                    );
                }
                event.time = event.time.or(usual_time);
                for field in REGION..paths.fields.len() {
                    if let Some((_, text)) = values.get(field)? {
                        (scopes[len], len) = ((field, text), len + 1);
                    }
                }
                Ok(piece.push(&event, index, &scopes[..len]))
            });
            self.rows += usize::from(outcome.is_ok());
            match outcome {
                Ok(false) => {}
                Ok(true) => {
                    self.parsed.pieces.extend(std::mem::replace(piece, Piece::new(schema, arrival)).finish())
                }
                Err(fault) => {
                    self.parsed.rejected += 1;
                    reject(index, &|| schema.describe(paths, fault));
                }
            }
        }
        self.parsed.term_bytes += term_bytes;
        term_bytes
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
        self.parsed.pieces.extend(self.piece.finish());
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
            piece: Piece::new(self, arrival),
            terms: Terms::default(),
            hints: json::Hints::new(self.limits.json_depth),
            clock: Clock::new(TimeFormat::default()),
            row,
            rows: 0,
            parsed: Parsed::default(),
        }
    }

    /// Reads a body that arrived at this time. `max_errors` of the rejected events are described.
    pub fn parse(&self, kind: Kind, body: &[u8], arrival: i64, max_errors: usize) -> Parsed {
        let (mut reader, mut errors) = (self.reader(kind, arrival), Vec::new());
        reader.add(body, None, |index, cause| {
            errors.extend((errors.len() < max_errors).then(|| (index, cause())))
        });
        Parsed { errors, ..reader.finish() }
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    fn describe(&self, paths: &Paths, Fault { field, cause }: Fault) -> String {
        let Limits { key_bytes, json_depth, .. } = self.limits;
        let cause = match cause {
            TOO_LONG => format!("is longer than the limit of {key_bytes} bytes (--max-key)"),
            json::TOO_DEEP => {
                format!("the JSON nests deeper than the limit of {json_depth} (--max-json-depth)")
            }
            _ => cause.into(),
        };
        field.map_or(cause.clone(), |path| {
            format!("`{}` {cause}", String::from_utf8_lossy(&paths.paths[path]))
        })
    }
}
