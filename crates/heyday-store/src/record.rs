//! What the log holds: each request's valid events, in one or more records.

use heyday_engine::live::{Events, MAX_WEIGHT, NO_SCOPE};
use heyday_engine::{Column, Span};

use crate::wire::{Put, Take, is_time};
use crate::{Key, Rejection};

const EVENTS: u8 = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub stream: String,
    pub arrival: i64,
    pub events: Events,
    /// On a request's last record.
    pub ending: Option<Ending>,
}

/// What a request's reply needs beside its events.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ending {
    pub key: Option<Key>,
    pub rejected: u32,
    pub errors: Vec<Rejection>,
}

fn put_all<T>(out: &mut Vec<u8>, elements: &[T], mut put: impl FnMut(&mut Vec<u8>, &T)) {
    out.number(elements.len() as u64);
    elements.iter().for_each(|element| put(out, element));
}

/// The values must fill the column's buffer in order.
fn put_column(out: &mut Vec<u8>, column: &Column) {
    debug_assert_eq!(column.iter().map(<[u8]>::len).sum::<usize>(), column.bytes.len());
    put_all(out, &column.spans, |out, span| out.number((span.end - span.start).into()));
    out.extend_from_slice(&column.bytes);
}

fn take_column(from: &mut Take<'_>) -> Option<Column> {
    let (mut column, mut end) = (Column::default(), 0u32);
    column.spans = from.many(|from| {
        let start = end;
        end = start.checked_add(from.small()?)?;
        Some(Span { start, end })
    })?;
    column.bytes = from.bytes(end as usize)?.to_vec();
    Some(column)
}

fn put_scope(out: &mut Vec<u8>, scope: u32) {
    out.number(scope.wrapping_add(1).into());
}

fn take_scope(from: &mut Take<'_>, scopes: usize) -> Option<u32> {
    Some(from.small()?.wrapping_sub(1)).filter(|&scope| scope == NO_SCOPE || (scope as usize) < scopes)
}

impl Record {
    pub fn write(&self, out: &mut Vec<u8>) {
        let events = &self.events;
        out.push(EVENTS);
        out.text(&self.stream);
        out.signed(self.arrival);
        [&events.items, &events.users, &events.ids].into_iter().for_each(|column| put_column(out, column));
        let mut last = self.arrival;
        put_all(out, &events.times, |out, &time| out.signed(time - std::mem::replace(&mut last, time)));
        put_all(out, &events.weights, |out, &weight| out.number(weight));
        let mut last = 0;
        put_all(out, &events.indexes, |out, &index| {
            out.number((index - std::mem::replace(&mut last, index)).into())
        });
        put_all(out, &events.bot_scores, |out, score| out.extend(score.to_le_bytes()));
        put_all(out, &events.scopes, |out, (name, parent)| {
            out.text(name);
            put_scope(out, *parent);
        });
        put_all(out, &events.scope_columns, |out, column| {
            put_all(out, column, |out, &scope| put_scope(out, scope))
        });
        put_all(out, self.ending.as_slice(), |out, ending| {
            put_all(out, ending.key.as_slice(), |out, key| key.write(out));
            out.number(ending.rejected.into());
            Rejection::write_all(&ending.errors, out);
        });
    }

    /// The records of a frame, unless they could not have been written.
    pub fn read_all(payload: &[u8]) -> Option<Vec<Self>> {
        let (mut from, mut records) = (Take(payload), Vec::new());
        while !from.0.is_empty() {
            records.push(Self::read(&mut from)?);
        }
        Some(records)
    }

    fn read(from: &mut Take<'_>) -> Option<Self> {
        (from.array()? == [EVENTS]).then_some(())?;
        let (stream, arrival) = (from.text()?.to_owned(), from.signed().filter(|&time| is_time(time))?);
        let events = Self::read_events(from, arrival)?;
        let mut endings = from.many(|from| {
            let key = from.many(Key::read)?.pop();
            Some(Ending { key, rejected: from.small()?, errors: Rejection::read_all(from)? })
        })?;
        Some(Self { stream, arrival, events, ending: endings.pop() })
    }

    fn read_events(from: &mut Take<'_>, arrival: i64) -> Option<Events> {
        let (mut time, mut index, mut scopes) = (arrival, 0u32, 0);
        let events = Events {
            items: take_column(from)?,
            users: take_column(from)?,
            ids: take_column(from)?,
            times: from.many(|from| {
                time = time.checked_add(from.signed()?)?;
                is_time(time).then_some(time)
            })?,
            weights: from.many(|from| from.number().filter(|&weight| weight <= MAX_WEIGHT))?,
            indexes: from.many(|from| {
                index = index.checked_add(from.small()?)?;
                Some(index)
            })?,
            bot_scores: from
                .many(|from| from.array().map(f32::from_le_bytes).filter(|score| score.is_finite()))?,
            scopes: from.many(|from| {
                scopes += 1;
                Some((from.text()?.to_owned(), take_scope(from, scopes - 1)?))
            })?,
            scope_columns: from.many(|from| from.many(|from| take_scope(from, scopes)))?,
        };
        let optional = [
            events.users.len(),
            events.ids.len(),
            events.times.len(),
            events.weights.len(),
            events.bot_scores.len(),
        ];
        let is_square = optional.into_iter().all(|len| len == 0 || len == events.rows())
            && events.indexes.len() == events.weights.len()
            && events.scope_columns.iter().all(|column| column.len() == events.rows());
        is_square.then_some(events)
    }
}
