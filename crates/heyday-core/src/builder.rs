//! Building a batch row by row, for files and requests alike.
//!
//! A column starts with the first row that has a value for it, and the rows before that get the value that means
//! "none". So a column that no row uses costs nothing. Scopes are looked up by their text, so that each is made once.

use hashbrown::HashTable;

use crate::hash::{SHORT_BYTES, words};
use crate::{Batch, Column, Dimension, NO_SCOPE, Scope, Span, Weight, WeightKind, hash};

/// A batch is full once it has this many updates, which are items times scopes, or this many bytes of text.
const FULL_UPDATES: usize = 4_096;
const FULL_BYTES: usize = 128 << 10;
/// Up to so many scopes, and bytes of their texts, are kept for the next batch, which mostly names the same.
const KEPT_SCOPES: usize = 4_096;
const KEPT_SCOPE_BYTES: usize = 48 << 10;
/// Fewer, for batches that are logged with all of their scopes.
const INHERITED_SCOPES: usize = 1_024;
const RECENT_SCOPE_BITS: u32 = 7;

/// What a row has beside its items and scopes.
#[derive(Clone, Copy, Default)]
pub struct RowValues<'a> {
    pub time: Option<i64>,
    pub weight: Option<Weight>,
    pub user: Option<&'a [u8]>,
    pub id: Option<&'a [u8]>,
    pub bot_score: Option<f32>,
}

/// A text that some row had, and the scope that it stands for. A short one needs no other look.
#[derive(Clone)]
struct KnownScope {
    words: [u64; 2],
    context: u32,
    text: Span,
    scope: u32,
}

/// A dimension's value, with enough of it that a short one needs no other look.
struct KnownValue {
    words: [u64; 2],
    len: u32,
    code: u32,
}

#[inline(always)]
fn value_hash(words: [u64; 2], len: usize, text: impl FnOnce() -> u64) -> u64 {
    if len <= SHORT_BYTES { hash::of_words(words, len) } else { text() }
}

/// Push a row's items to `batch`, set its scopes, and then call [`end_row`](Self::end_row).
#[derive(Default)]
pub struct BatchBuilder {
    pub batch: Batch,
    rows: usize,
    /// For a row without a time, if another row has one. By default, [`Batch::NO_TIME`].
    default_time: Option<i64>,
    known_scopes: HashTable<KnownScope>,
    scope_texts: Vec<u8>,
    /// For each of the batch's dimensions.
    known_values: Vec<HashTable<KnownValue>>,
    dimension_bytes: usize,
    /// Of each dimension of the batch that was last flushed: its rows, its values and their bytes.
    last_sizes: Vec<[usize; 3]>,
}

#[inline(always)]
fn push_at<T: Clone>(column: &mut Vec<T>, row: usize, value: T, absent: T) {
    if column.len() < row {
        std::hint::cold_path();
        column.resize(row, absent);
    }
    column.push(value);
}

#[inline]
fn push_text_at(column: &mut Column, row: usize, text: &[u8]) {
    if column.len() < row {
        column.spans.resize(row, Span::default());
    }
    column.push(text);
}

fn fill<T: Clone>(column: &mut Vec<T>, rows: usize, absent: T) {
    if !column.is_empty() {
        column.resize(rows, absent);
    }
}

#[inline(always)]
fn scope_hash(context: u32, text: &[u8]) -> u64 {
    hash::of_short_key(text) ^ u64::from(context).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A value of up to seven bytes as a number, with a 1 above its last byte.
#[inline(always)]
fn packed(bytes: &[u8], value: Span) -> Option<u64> {
    let word = u64::from_le_bytes(*bytes[value.start as usize..].first_chunk()?);
    let end_mark = 1_u64.checked_shl(8 * (value.end - value.start))?;
    Some(word & (end_mark - 1) | end_mark)
}

impl BatchBuilder {
    pub fn new(default_time: i64) -> Self {
        Self { default_time: Some(default_time), ..Self::default() }
    }

    /// How many rows have been ended.
    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The index of the scope that a text stands for. `define` is asked only the first time. The same text may
    /// stand for another scope in another `context`, such as another field.
    #[inline(always)]
    pub fn find_scope(&mut self, context: u32, text: &[u8], define: impl FnOnce(&mut Self) -> u32) -> u32 {
        let words = words(text);
        let is_it = |known: &KnownScope| {
            let len = (known.text.end - known.text.start) as usize;
            (known.words[0], known.words[1], known.context, len) == (words[0], words[1], context, text.len())
                && (len <= SHORT_BYTES || known.text.of(&self.scope_texts) == text)
        };
        match self.known_scopes.find(scope_hash(context, text), is_it) {
            Some(known) => known.scope,
            None => self.define_scope(context, text, define),
        }
    }

    #[inline(never)]
    fn define_scope(&mut self, context: u32, text: &[u8], define: impl FnOnce(&mut Self) -> u32) -> u32 {
        let scope = define(self);
        let start = self.scope_texts.len() as u32;
        self.scope_texts.extend_from_slice(text);
        let span = Span { start, end: self.scope_texts.len() as u32 };
        let known = KnownScope { words: words(text), context, text: span, scope };
        let rehash = |known: &KnownScope| scope_hash(known.context, known.text.of(&self.scope_texts));
        self.known_scopes.insert_unique(scope_hash(context, text), known, rehash);
        scope
    }

    /// Adds a scope to the batch's dictionary, and returns its index.
    pub fn add_scope(&mut self, scope: Scope, parent: u32) -> u32 {
        self.batch.scopes.push((scope, parent));
        self.batch.scopes.len() as u32 - 1
    }

    /// Puts the row in the scope with this index.
    #[inline(always)]
    pub fn set_scope(&mut self, kind: usize, scope: u32) {
        let columns = &mut self.batch.scope_columns;
        if columns.len() <= kind {
            columns.resize_with(kind + 1, Vec::new);
        }
        push_at(&mut columns[kind], self.rows, scope, NO_SCOPE);
    }

    /// Gives the row this value, in the place of any that it had. Rows mostly repeat their names in the same order, so
    /// the dimension is first looked for at `likely_place`.
    #[inline]
    pub fn set_dimension(&mut self, likely_place: usize, name: &[u8], value: &[u8]) {
        let is_it = |dimension: &Dimension| {
            let known = dimension.name().as_bytes();
            known.len() == name.len()
                && words(known) == words(name)
                && (name.len() <= SHORT_BYTES || known == name)
        };
        let place = match self.batch.dimensions.get(likely_place) {
            Some(dimension) if is_it(dimension) => likely_place,
            _ => self.dimension_place(name),
        };
        self.set_value(place, value);
    }

    /// The same for the dimension at a place that [`dimension_place`](Self::dimension_place) gave for this batch.
    #[inline(always)]
    pub fn set_value(&mut self, place: usize, value: &[u8]) {
        let Dimension { values, codes, .. } = &mut self.batch.dimensions[place];
        let text_of = |known: &KnownValue| values.get(known.code as usize - 1);
        let (words, len) = (words(value), value.len());
        let hash = value_hash(words, len, || hash::of_key(value));
        let table = &self.known_values[place];
        // Each look-up is small enough to be inlined, which one for both lengths is not.
        let found = match len {
            ..=SHORT_BYTES => table
                .find(hash, |it| (it.words[0], it.words[1], it.len as usize) == (words[0], words[1], len)),
            _ => table.find(hash, |known| text_of(known) == value),
        };
        let code = if let Some(known) = found {
            known.code
        } else {
            let code = values.len() as u32 + 1;
            let rehash =
                |it: &KnownValue| value_hash(it.words, it.len as usize, || hash::of_key(text_of(it)));
            self.known_values[place].insert_unique(hash, KnownValue { words, len: len as u32, code }, rehash);
            values.push(value);
            self.dimension_bytes += len + size_of::<Span>();
            code
        };
        codes.truncate(self.rows);
        push_at(codes, self.rows, code, 0);
    }

    /// It adds the dimension if the batch lacks it. Give the row a value then.
    #[inline(never)]
    pub fn dimension_place(&mut self, name: &[u8]) -> usize {
        let dimensions = &mut self.batch.dimensions;
        dimensions.iter().position(|dimension| dimension.name().as_bytes() == name).unwrap_or_else(|| {
            let mut dimension = Dimension::new(&String::from_utf8_lossy(name));
            // A batch is mostly like the last, so nothing has to grow.
            let [rows, values, bytes] = self.last_sizes.get(dimensions.len()).copied().unwrap_or_default();
            dimension.codes.reserve(rows + rows / 8);
            dimension.values.spans.reserve(values + values / 4);
            dimension.values.bytes.reserve(bytes + bytes / 4);
            dimensions.push(dimension);
            self.known_values.push(HashTable::with_capacity(2 * values));
            dimensions.len() - 1
        })
    }

    /// What the dimensions take once every row has a code in each.
    #[inline]
    pub fn dimension_bytes(&self) -> usize {
        self.dimension_bytes + self.batch.dimensions.len() * self.rows * size_of::<u32>()
    }

    /// Puts a file's row in the scope of each value, as [`Batch::scope_values`] will give them back.
    ///
    /// A JSON array gives a row several values of one kind. Each then has the next for its parent.
    #[inline(always)]
    pub fn set_scope_values<'v>(&mut self, values: impl DoubleEndedIterator<Item = &'v [u8]>) {
        let mut scope = NO_SCOPE;
        for value in values.rev() {
            let parent = scope;
            scope = self.find_scope(parent, value, |this| this.add_scope(Scope::of_file(value), parent));
        }
        if scope != NO_SCOPE {
            self.set_scope(0, scope);
        }
    }

    #[inline(always)]
    pub fn end_row(&mut self, values: RowValues<'_>) {
        let row = self.rows;
        let batch = &mut self.batch;
        batch.items.end_row(row);
        if let Some(time) = values.time {
            push_at(&mut batch.times, row, time, self.default_time.unwrap_or(Batch::NO_TIME));
        }
        if let Some(Weight { magnitude, kind }) = values.weight {
            push_at(&mut batch.weights, row, magnitude, 1);
            if kind != WeightKind::Whole {
                push_at(&mut batch.weight_kinds, row, kind, WeightKind::Whole);
            }
        }
        if let Some(score) = values.bot_score {
            push_at(&mut batch.bot_scores, row, score, 0.0);
        }
        if let Some(user) = values.user {
            push_text_at(&mut batch.users, row, user);
        }
        if let Some(id) = values.id {
            push_text_at(&mut batch.ids, row, id);
        }
        self.rows += 1;
    }

    /// Puts each of the next rows of a file in the scope of the value at one of these places in `bytes`. Then call
    /// [`end_rows`](Self::end_rows).
    #[inline]
    pub fn set_scope_of_each(&mut self, bytes: &[u8], values: impl ExactSizeIterator<Item = Span>) {
        if values.len() == 0 {
            return;
        }
        if self.batch.scope_columns.is_empty() {
            self.batch.scope_columns.push(Vec::new());
        }
        let mut column = std::mem::take(&mut self.batch.scope_columns[0]);
        column.resize(self.rows, NO_SCOPE);
        // Most scopes are a few short codes, so a small cache saves looking each one up.
        let mut recent = [(0, NO_SCOPE); 1 << RECENT_SCOPE_BITS];
        column.extend(values.map(|value| {
            let Some(packed) = packed(bytes, value) else { return self.scope_of_file(value.of(bytes)) };
            let slot = packed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - RECENT_SCOPE_BITS);
            let (known, scope) = &mut recent[slot as usize];
            if *known != packed {
                (*known, *scope) = (packed, self.scope_of_file(value.of(bytes)));
            }
            *scope
        }));
        self.batch.scope_columns[0] = column;
    }

    #[inline(never)]
    fn scope_of_file(&mut self, value: &[u8]) -> u32 {
        self.find_scope(NO_SCOPE, value, |this| this.add_scope(Scope::of_file(value), NO_SCOPE))
    }

    /// Adds a row for the item at each of these places in `bytes`. `weights` and `times` are empty, or have one for each.
    #[inline]
    pub fn end_rows(
        &mut self,
        bytes: &[u8],
        items: impl ExactSizeIterator<Item = Span> + Clone,
        weights: &[Weight],
        times: &[i64],
    ) {
        let (batch, first) = (&mut self.batch, self.rows);
        self.rows += items.len();
        batch.items.push_rows(bytes, items);
        if !times.is_empty() {
            batch.times.resize(first, self.default_time.unwrap_or(Batch::NO_TIME));
            batch.times.extend_from_slice(times);
        }
        if !weights.is_empty() {
            batch.weights.resize(first, 1);
            batch.weights.extend(weights.iter().map(|weight| weight.magnitude));
        }
        if weights.iter().any(|weight| weight.kind != WeightKind::Whole) {
            batch.weight_kinds.resize(first, WeightKind::Whole);
            batch.weight_kinds.extend(weights.iter().map(|weight| weight.kind));
        }
    }

    /// Adds a copy of another batch's post, with its verdicts and spellings.
    pub fn copy_post(&mut self, from: &Batch, row: usize, arrival: i64) {
        for item in from.items.row(row) {
            self.batch.items.push(from.items.get(item));
            self.batch.verdicts.push(from.verdict(item));
            self.batch.spellings.push(if from.spellings.is_empty() { &[] } else { from.spellings.get(item) });
        }
        self.end_as_post(from, row, arrival);
    }

    /// Ends a row that has all but the items of another batch's post.
    pub fn end_as_post(&mut self, from: &Batch, row: usize, arrival: i64) {
        self.batch.minhashes.push(from.minhashes[row]);
        for (kind, column) in from.scope_columns.iter().enumerate() {
            let scope = self.copy_scope(from, column[row]);
            self.set_scope(kind, scope);
        }
        for (place, dimension) in from.dimensions.iter().enumerate() {
            if let Some(value) = dimension.value(row) {
                self.set_dimension(place, dimension.name().as_bytes(), value);
            }
        }
        self.end_row(RowValues {
            time: Some(from.time(row, arrival)),
            user: Some(from.user(row)),
            id: Some(from.post_id(row)),
            ..RowValues::default()
        });
    }

    fn copy_scope(&mut self, from: &Batch, scope: u32) -> u32 {
        let Some((name, parent)) = from.scopes.get(scope as usize) else { return NO_SCOPE };
        let parent = self.copy_scope(from, *parent);
        self.find_scope(parent, name.as_bytes(), |this| this.add_scope(name.clone(), parent))
    }

    /// Whether a batch that has this many updates is large enough to hand to a tally.
    #[inline]
    pub fn is_full(&self, updates: usize) -> bool {
        let bytes = self.batch.items.bytes.len() + self.scope_texts.len() + self.batch.users.bytes.len();
        updates >= FULL_UPDATES || bytes + self.dimension_bytes >= FULL_BYTES
    }

    /// Gives every column that has started a value for the last rows too.
    fn fill_columns(&mut self) {
        let batch = &mut self.batch;
        fill(&mut batch.times, self.rows, self.default_time.unwrap_or(Batch::NO_TIME));
        fill(&mut batch.weights, self.rows, 1);
        fill(&mut batch.weight_kinds, self.rows, WeightKind::Whole);
        for dimension in &mut batch.dimensions {
            fill(&mut dimension.codes, self.rows, 0);
        }
        fill(&mut batch.bot_scores, self.rows, 0.0);
        fill(&mut batch.users.spans, self.rows, Span::default());
        fill(&mut batch.ids.spans, self.rows, Span::default());
        batch.scope_columns.retain(|column| !column.is_empty());
        for column in &mut batch.scope_columns {
            fill(column, self.rows, NO_SCOPE);
        }
    }

    /// A builder for further rows, which starts with the same scopes unless there are very many.
    #[must_use]
    pub fn next(&self, default_time: i64) -> Self {
        let mut next = Self::new(default_time);
        if self.batch.scopes.len() <= INHERITED_SCOPES && self.scope_texts.len() <= KEPT_SCOPE_BYTES {
            next.batch.scopes.clone_from(&self.batch.scopes);
            next.known_scopes.clone_from(&self.known_scopes);
            next.scope_texts.clone_from(&self.scope_texts);
        }
        next
    }

    pub fn finish(mut self) -> Batch {
        self.fill_columns();
        self.batch
    }

    /// Lends the batch to `read` if it has any items or withdrawals, and then starts a new one in the same memory.
    pub fn flush<E>(&mut self, read: impl FnOnce(&Batch) -> Result<(), E>) -> Result<(), E> {
        self.fill_columns();
        let is_empty = self.batch.items.is_empty() && self.batch.withdrawals.is_empty();
        let outcome = if is_empty { Ok(()) } else { read(&self.batch) };
        let sizes = |it: &Dimension| [it.codes.len(), it.values.len(), it.values.bytes.len()];
        self.last_sizes = self.batch.dimensions.iter().map(sizes).collect();
        self.batch.clear_rows();
        self.rows = 0;
        self.known_values.clear();
        self.dimension_bytes = 0;
        if self.batch.scopes.len() > KEPT_SCOPES || self.scope_texts.len() > KEPT_SCOPE_BYTES {
            self.batch.scopes.clear();
            self.known_scopes.clear();
            self.scope_texts.clear();
        }
        outcome
    }
}
