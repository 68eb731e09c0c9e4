//! The events of a request's body. A bad event is rejected alone.

mod framing;
mod piece;
mod schema;
mod values;

use heyday_engine::live::Events;
use heyday_trend::Terms;

use self::framing::Framing;
use self::piece::Piece;
pub use self::schema::{Kind, Limits, Schema};
use self::schema::{MAX_SCOPE_FIELDS, Paths, REGION};
use self::values::{Items, TOO_LONG, Values};
use crate::TimeFormat;
use crate::format::json;
use crate::row::Row;
use crate::value::Clock;
use crate::value::event::Fault;

#[derive(Debug, Default)]
pub struct Parsed {
    pub pieces: Vec<Events>,
    pub rejected: u32,
    /// The first few: each one's place among the body's events, from 0, and the cause.
    pub errors: Vec<(u32, String)>,
    /// What the terms of posts take, which can be many times their text. Past the limit, reading stops.
    pub term_bytes: usize,
}

impl Schema {
    /// Reads a body that arrived at this time. `max_errors` of the rejected events are described.
    pub fn parse(&self, kind: Kind, body: &[u8], arrival: i64, max_errors: usize) -> Parsed {
        let (paths, mut terms) = (&self.paths[kind as usize], Terms::default());
        let (mut parsed, mut piece, mut framing) =
            (Parsed::default(), Piece::new(self, arrival), Framing::new(body));
        let (mut hints, mut clock) =
            (json::Hints::new(self.limits.json_depth), Clock::new(TimeFormat::default()));
        let (mut row, is_all_utf8) = (Row::default(), str::from_utf8(body).is_ok());
        row.set_fields(paths.paths.len());

        let mut indexes = 0..;
        while let (Some(record), Some(index)) = (framing.next(), indexes.next())
            && parsed.term_bytes <= self.limits.term_bytes
        {
            row.clear();
            let extracted = match record[0] {
                b'{' => json::extract(record, &paths.paths, &mut hints, &mut row),
                _ => Err("an event must be a JSON object"),
            };
            match extracted {
                Ok(len) => framing.pass(len),
                Err(_) => framing.pass_bad(),
            }
            let values = Values { schema: self, paths, row: &row, record, is_all_utf8 };
            let outcome = extracted.map_err(Fault::from).and_then(|_| {
                let items = match kind {
                    Kind::Events => Items::One(values.item()?),
                    Kind::Posts => {
                        values.find_terms(&mut terms)?;
                        parsed.term_bytes +=
                            terms.iter().map(|(key, spelled)| key.len() + spelled.len() + 16).sum::<usize>();
                        Items::Terms(&terms)
                    }
                };
                let (event, mut scopes, mut len) =
                    (values.event(items, &mut clock, arrival)?, [(0, &[][..]); MAX_SCOPE_FIELDS], 0);
                for field in REGION..paths.fields.len() {
                    if let Some((_, text)) = values.get(field)? {
                        (scopes[len], len) = ((field, text), len + 1);
                    }
                }
                Ok(piece.push(&event, index, &scopes[..len]))
            });
            match outcome {
                Ok(false) => {}
                Ok(true) => {
                    parsed.pieces.extend(std::mem::replace(&mut piece, Piece::new(self, arrival)).finish())
                }
                Err(fault) => {
                    parsed.rejected += 1;
                    parsed.errors.extend(
                        (parsed.errors.len() < max_errors).then(|| (index, self.describe(paths, fault))),
                    );
                }
            }
        }
        parsed.pieces.extend(piece.finish());
        parsed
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
