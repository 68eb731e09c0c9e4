use crate::Error;
use crate::packing::{Reader, Writer};

/// Where one value lies in a column's buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

/// Byte strings in one buffer, any number of them to a row.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Column {
    /// A reader may put a whole block of input here and point `spans` into it, which copies nothing.
    pub bytes: Vec<u8>,
    pub spans: Vec<Span>,
    /// Where each row's values end. Empty for as long as every row has exactly one.
    row_ends: Vec<u32>,
}

impl Column {
    /// Adds a value to the row being built.
    #[inline]
    pub fn push(&mut self, value: &[u8]) {
        self.push_with(|bytes| bytes.extend_from_slice(value));
    }

    /// Adds the value that `write` appends to the buffer.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len() as u32;
        write(&mut self.bytes);
        self.spans.push(Span { start, end: self.bytes.len() as u32 });
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> &[u8] {
        let Span { start, end } = self.spans[index];
        &self.bytes[start as usize..end as usize]
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        let bytes = &self.bytes[..];
        self.spans.iter().map(move |span| &bytes[span.start as usize..span.end as usize])
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
        self.row_ends.clear();
    }

    /// The indexes of a row's values.
    #[inline]
    pub fn row(&self, row: usize) -> std::ops::Range<usize> {
        if self.row_ends.is_empty() {
            return row..row + 1;
        }
        row.checked_sub(1).map_or(0, |before| self.row_ends[before] as usize)..self.row_ends[row] as usize
    }

    /// Closes this row, which is the one after the last that was closed.
    #[inline]
    pub fn end_row(&mut self, row: usize) {
        if !self.row_ends.is_empty() || self.spans.len() != row + 1 {
            self.row_ends.extend(self.row_ends.len() as u32 + 1..=row as u32);
            self.row_ends.push(self.spans.len() as u32);
        }
    }

    /// Divides its values into rows of these lengths, unless they add up to something else.
    pub fn group(&mut self, lengths: impl Iterator<Item = usize>) -> Option<()> {
        let mut end = 0u32;
        let mut next_end = |len: usize| {
            end = end.checked_add(len.try_into().ok()?)?;
            Some(end)
        };
        self.row_ends = lengths.map(&mut next_end).collect::<Option<_>>()?;
        (end as usize == self.len()).then_some(())
    }

    #[inline]
    pub fn rows(&self) -> usize {
        if self.row_ends.is_empty() { self.spans.len() } else { self.row_ends.len() }
    }
}

/// Rows in columns. A column is either empty, and then costs nothing, or has a value for every row.
///
/// Each of a row's items counts, with the row's weight, in each of its scopes.
#[derive(Debug, Default)]
pub struct Batch {
    pub items: Column,
    /// Without scopes, rows count in the scope of everything.
    pub scopes: Column,
    pub times: Vec<i64>,
    /// Without weights, each row weighs 1.
    pub weights: Vec<u64>,
    /// For what is applied before counting, and for samples. A tally does not look at them.
    pub users: Column,
    pub ids: Column,
    rows_ended: usize,
}

impl Batch {
    /// The time of a row that has none, when no window or half-life needs it.
    pub const NO_TIME: i64 = i64::MIN;

    /// Closes the row whose values were just pushed. If every row has one item and at most one scope, there
    /// is no need to call it.
    #[inline]
    pub fn end_row(&mut self) {
        self.items.end_row(self.rows_ended);
        if !self.scopes.is_empty() {
            self.scopes.end_row(self.rows_ended);
        }
        self.rows_ended += 1;
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.items.rows()
    }

    #[inline]
    pub fn weight(&self, row: usize) -> u64 {
        self.weights.get(row).copied().unwrap_or(1)
    }

    pub fn clear(&mut self) {
        self.items.clear();
        self.scopes.clear();
        self.times.clear();
        self.weights.clear();
        self.users.clear();
        self.ids.clear();
        self.rows_ended = 0;
    }

    /// About what [`to_bytes`](Self::to_bytes) will take.
    #[inline]
    pub fn packed_bytes(&self) -> usize {
        let lengths = 4 * (self.items.len() + self.scopes.len());
        self.items.bytes.len()
            + self.scopes.bytes.len()
            + lengths
            + 8 * (self.times.len() + self.weights.len())
    }

    /// Segments a batch whose rows have one item and at most one scope.
    pub fn to_bytes(&self) -> Vec<u8> {
        assert!(self.items.row_ends.is_empty() && self.scopes.row_ends.is_empty());
        let mut out = Writer::new(self.packed_bytes());
        for column in [&self.items, &self.scopes] {
            out.len(column.len());
            column.iter().for_each(|value| out.bytes(value));
        }
        out.len(self.times.len());
        self.times.iter().for_each(|&time| out.word(time as u64));
        out.len(self.weights.len());
        self.weights.iter().for_each(|&weight| out.word(weight));
        out.finish()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let (mut from, mut batch) = (Reader::new(bytes)?, Self::default());
        for column in [&mut batch.items, &mut batch.scopes] {
            from.many(|from| from.bytes().map(|value| column.push(value)))?;
        }
        batch.times = from.many(|from| Ok(from.word()? as i64))?;
        batch.weights = from.many(Reader::word)?;
        Ok(batch)
    }
}
