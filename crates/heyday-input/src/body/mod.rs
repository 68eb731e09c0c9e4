//! The events of a request's body. A bad event is rejected alone.

mod framing;
mod piece;
mod schema;

use heyday_engine::live::{Events, MAX_WEIGHT};

use self::framing::Framing;
use self::piece::Piece;
use self::schema::{BOT_SCORE, ID, ITEM, MAX_SCOPE_FIELDS, REGION, TIME, USER, WEIGHT};
pub use self::schema::{Limits, Schema};
use crate::TimeFormat;
use crate::format::json;
use crate::row::{Row, State};
use crate::value::event::{Fault, MAX_AHEAD_MICROS, MISSING, TOO_FAR_AHEAD, fault};
use crate::value::{Clock, weight};

const TOO_LONG: &str = "is too long";

#[derive(Debug, Default)]
pub struct Parsed {
    pub pieces: Vec<Events>,
    pub rejected: u32,
    /// The first few: each one's place among the body's events, from 0, and the cause.
    pub errors: Vec<(u32, String)>,
}

struct Event<'a> {
    item: &'a [u8],
    time: Option<i64>,
    weight: Option<u64>,
    user: Option<&'a [u8]>,
    id: Option<&'a [u8]>,
    bot_score: Option<f32>,
}

/// One event's JSON, and where its wanted values are.
#[derive(Clone, Copy)]
struct Values<'a> {
    schema: &'a Schema,
    row: &'a Row,
    record: &'a [u8],
    is_all_utf8: bool,
}

impl<'a> Values<'a> {
    /// A field's path and text, unless it is absent, null or empty.
    #[inline(always)]
    fn get(self, field: usize) -> Result<Option<(usize, &'a [u8])>, Fault> {
        let paths = self.row.fields_found() & self.schema.fields[field].1;
        if paths == 0 {
            return Ok(None);
        }
        let path = paths.trailing_zeros() as usize;
        match self.row.plain_text(self.record, path) {
            Some(text) if text.len() <= self.schema.limits.key_bytes && self.is_all_utf8 => {
                Ok(Some((path, text)))
            }
            _ => self.get_unusual(paths),
        }
    }

    #[cold]
    fn get_unusual(self, paths: u64) -> Result<Option<(usize, &'a [u8])>, Fault> {
        for path in json::each(paths) {
            let text = match self.row.state(path) {
                State::Bad(cause) => return Err(fault(path, cause)),
                _ if self.row.len(path) > 1 => return Err(fault(path, "is an array, not one value")),
                _ => self.row.texts(self.record, path).next().unwrap_or_default(),
            };
            match str::from_utf8(text) {
                Ok("") => {}
                Ok(_) if text.len() <= self.schema.limits.key_bytes => return Ok(Some((path, text))),
                Ok(_) => return Err(fault(path, TOO_LONG)),
                Err(_) => return Err(fault(path, "is not UTF-8")),
            }
        }
        Ok(None)
    }

    #[inline(always)]
    fn id(self, field: usize) -> Result<Option<&'a [u8]>, Fault> {
        let Some((path, text)) = self.get(field)? else { return Ok(None) };
        let is_integer = || text.strip_prefix(b"-").unwrap_or(text).iter().all(u8::is_ascii_digit);
        match self.row.is_quoted(self.record, path) || is_integer() {
            true => Ok(Some(text)),
            false => Err(fault(path, "is not a string or an integer")),
        }
    }

    #[inline(always)]
    fn read<T>(
        self,
        field: usize,
        read: impl FnOnce(&[u8]) -> Result<T, &'static str>,
    ) -> Result<Option<T>, Fault> {
        self.get(field)?.map(|(path, text)| read(text).map_err(|cause| fault(path, cause))).transpose()
    }

    #[inline(always)]
    fn event(self, clock: &mut Clock, arrival: i64) -> Result<Event<'a>, Fault> {
        let time = |text: &[u8]| match clock.read(text) {
            Ok((Some(time), false)) if time > arrival + MAX_AHEAD_MICROS => Err(TOO_FAR_AHEAD),
            Ok((Some(time), false)) => Ok(time),
            Ok(_) => Err("could have its day or its month first; use RFC 3339"),
            Err(_) => Err("is not a time; use RFC 3339, or epoch seconds or milliseconds"),
        };
        let weight = |text: &[u8]| {
            let weight = weight::parse(text, None).ok().filter(|&weight| weight <= MAX_WEIGHT);
            weight.ok_or("is not a whole number from 0 to 2^53")
        };
        let score = |text: &[u8]| {
            let score = str::from_utf8(text).ok().and_then(|text| text.trim().parse::<f32>().ok());
            score.filter(|score| score.is_finite()).ok_or("is not a number")
        };
        Ok(Event {
            item: self
                .id(ITEM)?
                .ok_or(fault(self.schema.fields[ITEM].1.trailing_zeros() as usize, MISSING))?,
            time: self.read(TIME, time)?,
            weight: self.read(WEIGHT, weight)?,
            user: self.id(USER)?,
            id: self.id(ID)?,
            bot_score: self.read(BOT_SCORE, score)?,
        })
    }
}

impl Schema {
    /// Reads a body that arrived at this time. `max_errors` of the rejected events are described.
    pub fn parse(&self, body: &[u8], arrival: i64, max_errors: usize) -> Parsed {
        let (mut parsed, mut piece, mut framing) =
            (Parsed::default(), Piece::new(self, arrival), Framing::new(body));
        let (mut hints, mut clock) =
            (json::Hints::new(self.limits.json_depth), Clock::new(TimeFormat::default()));
        let (mut row, is_all_utf8) = (Row::default(), str::from_utf8(body).is_ok());
        row.set_fields(self.paths.len());

        let mut indexes = 0..;
        while let (Some(record), Some(index)) = (framing.next(), indexes.next()) {
            row.clear();
            let extracted = match record[0] {
                b'{' => json::extract(record, &self.paths, &mut hints, &mut row),
                _ => Err("an event must be a JSON object"),
            };
            match extracted {
                Ok(len) => framing.pass(len),
                Err(_) => framing.pass_bad(),
            }
            let values = Values { schema: self, row: &row, record, is_all_utf8 };
            let outcome = extracted.map_err(Fault::from).and_then(|_| {
                let (event, mut scopes, mut len) =
                    (values.event(&mut clock, arrival)?, [(0, &[][..]); MAX_SCOPE_FIELDS], 0);
                for field in REGION..self.fields.len() {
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
                    parsed
                        .errors
                        .extend((parsed.errors.len() < max_errors).then(|| (index, self.describe(fault))));
                }
            }
        }
        parsed.pieces.extend(piece.finish());
        parsed
    }

    fn describe(&self, Fault { field, cause }: Fault) -> String {
        let Limits { key_bytes, json_depth, .. } = self.limits;
        let cause = match cause {
            TOO_LONG => format!("is longer than the limit of {key_bytes} bytes (--max-key)"),
            json::TOO_DEEP => {
                format!("the JSON nests deeper than the limit of {json_depth} (--max-json-depth)")
            }
            _ => cause.into(),
        };
        field
            .map_or(cause.clone(), |path| format!("`{}` {cause}", String::from_utf8_lossy(&self.paths[path])))
    }
}
