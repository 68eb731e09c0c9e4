//! Building the columns of some events.

use hashbrown::HashTable;
use heyday_core::{Batch, Column, NO_SCOPE, Span, hash};

use super::schema::{REGION, Schema};
use super::values::{Event, Items};

const MAX_ROWS: usize = 8_192;
/// What a row may add to one scope's counts, beside its key.
const ROW_BYTES: usize = 432;

/// A scope as some event spelled it.
struct Spelling {
    hash: u64,
    field: u32,
    text: Span,
    scope: u32,
}

pub(super) struct Piece<'s> {
    schema: &'s Schema,
    arrival: i64,
    events: Batch,
    spellings: HashTable<Spelling>,
    texts: Vec<u8>,
}

/// Gives a column that starts late a value for each earlier row.
#[inline]
fn push_at<T: Clone>(column: &mut Vec<T>, row: usize, value: T, absent: T) {
    if column.len() < row {
        column.resize(row, absent);
    }
    column.push(value);
}

#[inline]
fn push_text_at(column: &mut Column, row: usize, text: &[u8]) {
    let start = column.bytes.len() as u32;
    column.bytes.extend_from_slice(text);
    push_at(&mut column.spans, row, Span { start, end: column.bytes.len() as u32 }, Span::default());
}

fn fill<T: Clone>(column: &mut Vec<T>, rows: usize, absent: T) {
    if !column.is_empty() {
        column.resize(rows, absent);
    }
}

impl<'s> Piece<'s> {
    pub fn new(schema: &'s Schema, arrival: i64) -> Self {
        let events = Batch { scope_columns: vec![Vec::new(); schema.scope_names.len()], ..Batch::default() };
        Self { schema, arrival, events, spellings: HashTable::new(), texts: Vec::new() }
    }

    /// Adds an event with its scopes, and says whether the piece is now full.
    #[inline]
    pub fn push(&mut self, event: &Event<'_>, index: u32, scopes: &[(usize, &[u8])]) -> bool {
        let (row, events) = (self.events.rows(), &mut self.events);
        match event.items {
            Items::One(item) => events.items.push(item),
            Items::Terms(terms) => {
                for (term, spelling) in
                    terms.iter().filter(|(term, _)| term.len() <= self.schema.limits.key_bytes)
                {
                    events.items.push(term);
                    events.spellings.push(spelling);
                }
                events.items.end_row(row);
                events.minhashes.push(terms.minhash().0);
            }
        }
        events.indexes.push(index);
        event.time.into_iter().for_each(|time| push_at(&mut events.times, row, time, self.arrival));
        event.weight.into_iter().for_each(|weight| push_at(&mut events.weights, row, weight, 1));
        event.bot_score.into_iter().for_each(|score| push_at(&mut events.bot_scores, row, score, 0.0));
        event.user.into_iter().for_each(|user| push_text_at(&mut events.users, row, user));
        event.id.into_iter().for_each(|id| push_text_at(&mut events.ids, row, id));
        for &(field, text) in scopes {
            let scope = self.scope(field, text);
            push_at(&mut self.events.scope_columns[field - REGION], row, scope, NO_SCOPE);
        }
        let bytes =
            (self.events.items.bytes.len() + self.events.items.len() * ROW_BYTES) * (scopes.len() + 2);
        row + 1 == MAX_ROWS || bytes > self.schema.limits.piece_bytes
    }

    #[inline]
    fn scope(&mut self, field: usize, text: &[u8]) -> u32 {
        let hash = hash::of_key(text) ^ field as u64;
        let is_it = |known: &Spelling| {
            known.field as usize == field
                && self.texts[known.text.start as usize..known.text.end as usize] == *text
        };
        match self.spellings.find(hash, is_it) {
            Some(known) => known.scope,
            None => self.new_spelling(field, text, hash),
        }
    }

    #[inline(never)]
    fn new_spelling(&mut self, field: usize, text: &[u8], hash: u64) -> u32 {
        let schema = self.schema;
        let scope = match schema.spelling(field, str::from_utf8(text).expect("values were checked")) {
            None => NO_SCOPE,
            Some((value, _)) if value.as_bytes() != text => self.scope(field, value.as_bytes()),
            Some((value, parent)) => {
                let parent = parent.map_or(NO_SCOPE, |parent| self.scope(field, parent.as_bytes()));
                self.events
                    .scopes
                    .push(([&schema.scope_names[field - REGION], "=", &value].concat(), parent));
                self.events.scopes.len() as u32 - 1
            }
        };
        let span = Span { start: self.texts.len() as u32, end: (self.texts.len() + text.len()) as u32 };
        self.texts.extend_from_slice(text);
        self.spellings.insert_unique(
            hash,
            Spelling { hash, field: field as u32, text: span, scope },
            |known| known.hash,
        );
        scope
    }

    /// `None` if it has no events.
    pub fn finish(self) -> Option<Batch> {
        let (rows, mut events) = (self.events.rows(), self.events);
        fill(&mut events.times, rows, self.arrival);
        fill(&mut events.weights, rows, 1);
        fill(&mut events.bot_scores, rows, 0.0);
        fill(&mut events.users.spans, rows, Span::default());
        fill(&mut events.ids.spans, rows, Span::default());
        events.scope_columns.retain(|column| !column.is_empty());
        events.scope_columns.iter_mut().for_each(|column| fill(column, rows, NO_SCOPE));
        if events.weights.is_empty() {
            events.indexes = Vec::new();
        }
        (rows > 0).then_some(events)
    }
}
