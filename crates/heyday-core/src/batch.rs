use crate::packing::{Reader, Writer};
use crate::{Column, Error, Resolution};

pub const NO_SCOPE: u32 = u32::MAX;
/// The largest whole number that every JSON reader keeps exactly.
pub const MAX_WEIGHT: u64 = 1 << 53;

/// What a key takes in a counter beside its bytes, and what an empty cell takes.
const KEY_OVERHEAD_BYTES: usize = 48;
pub(crate) const CELL_OVERHEAD_BYTES: usize = 384;

/// What the rules decided about one item of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Counted,
    Bot,
    Banned,
    Capped,
    /// Rejected, since its hour had no room for its weight.
    TooHeavy,
}

impl Verdict {
    pub const ALL: [Self; 5] = [Self::Counted, Self::Bot, Self::Banned, Self::Capped, Self::TooHeavy];
}

/// A batch for a server. An event has one item, and a post any number. Any other column is empty, or has a
/// value for every row or every item.
///
/// A row counts in the world, in the scopes that it names, and in their parents.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    pub items: Column,
    /// Without times, rows take their arrival's.
    pub times: Vec<i64>,
    pub weights: Vec<u64>,
    /// Empty where a row has none.
    pub users: Column,
    pub ids: Column,
    /// 0 where a row has none.
    pub bot_scores: Vec<f32>,
    /// Each scope's name and parent. A parent comes before its children.
    pub scopes: Vec<(String, u32)>,
    /// For each kind of scope, such as region or category, the one that each row names.
    pub scope_columns: Vec<Vec<u32>>,
    /// With weights: each row's place in its request, in case it has to be rejected after all.
    pub indexes: Vec<u32>,
    /// Only posts have these: one for each row's text, which may be 0.
    pub minhashes: Vec<u64>,
    /// For each item of a post. Empty where it was spelled as it is folded.
    pub spellings: Column,
    /// For each item. Without them, all count.
    pub verdicts: Vec<Verdict>,
    pub scope_values: Column,
    pub rows_ended: usize,
}

impl Batch {
    #[inline]
    pub fn rows(&self) -> usize {
        self.items.rows()
    }

    pub fn are_posts(&self) -> bool {
        !self.minhashes.is_empty()
    }

    #[inline]
    pub fn verdict(&self, item: usize) -> Verdict {
        self.verdicts.get(item).copied().unwrap_or(Verdict::Counted)
    }

    /// Whether the rules held back all of its items.
    #[inline]
    pub fn is_filtered(&self, row: usize) -> bool {
        let verdicts = self.verdicts.get(self.items.row(row)).unwrap_or_default();
        !verdicts.is_empty() && !verdicts.contains(&Verdict::Counted)
    }

    /// Empty if it has none.
    #[inline]
    pub fn user(&self, row: usize) -> &[u8] {
        if self.users.is_empty() { &[] } else { self.users.get(row) }
    }

    #[inline]
    pub fn time(&self, row: usize, arrival: i64) -> i64 {
        self.times.get(row).copied().unwrap_or(arrival)
    }

    #[inline]
    pub fn weight(&self, row: usize) -> u64 {
        self.weights.get(row).copied().unwrap_or(1)
    }

    /// The row's scopes and their parents, without the world.
    #[inline]
    pub fn each_scope(&self, row: usize, mut visit: impl FnMut(usize)) {
        for column in &self.scope_columns {
            let mut scope = column[row];
            while scope != NO_SCOPE {
                visit(scope as usize);
                scope = self.scopes[scope as usize].1;
            }
        }
    }

    /// The most scopes that a row can count in.
    fn most_scopes(&self) -> usize {
        let mut depths = Vec::with_capacity(self.scopes.len());
        for &(_, parent) in &self.scopes {
            depths.push(depths.get(parent as usize).map_or(1, |depth| depth + 1));
        }
        self.scope_columns.len() + depths.into_iter().max().unwrap_or(1)
    }

    /// About the most that counting these can add to the memtable.
    pub fn counted_bytes(&self) -> usize {
        let span = self.times.iter().max().zip(self.times.iter().min()).map_or(0, |(max, min)| max - min);
        let buckets = (span / Resolution::FiveSeconds.micros()) as usize + 2;
        let scopes = self.most_scopes();
        let cells = buckets.saturating_mul(self.scopes.len() + 1).min(self.rows() * scopes);
        (self.items.bytes.len() + self.items.len() * KEY_OVERHEAD_BYTES) * scopes
            + cells * CELL_OVERHEAD_BYTES
    }

    /// The time of a row that has none, when no window or half-life needs it.
    pub const NO_TIME: i64 = i64::MIN;

    /// Closes the row whose values were just pushed. If every row has one item and at most one scope, there
    /// is no need to call it.
    #[inline]
    pub fn end_row(&mut self) {
        self.items.end_row(self.rows_ended);
        if !self.scope_values.is_empty() {
            self.scope_values.end_row(self.rows_ended);
        }
        self.rows_ended += 1;
    }

    pub fn clear(&mut self) {
        self.items.clear();
        self.scope_values.clear();
        self.times.clear();
        self.weights.clear();
        self.users.clear();
        self.ids.clear();
        self.rows_ended = 0;
    }

    /// About what [`to_bytes`](Self::to_bytes) will take.
    #[inline]
    pub fn packed_bytes(&self) -> usize {
        let lengths = 4 * (self.items.len() + self.scope_values.len());
        self.items.bytes.len()
            + self.scope_values.bytes.len()
            + lengths
            + 8 * (self.times.len() + self.weights.len())
    }

    /// Segments a batch whose rows have one item and at most one scope.
    pub fn to_bytes(&self) -> Vec<u8> {
        assert!(self.items.row_ends.is_empty() && self.scope_values.row_ends.is_empty());
        let mut out = Writer::new(self.packed_bytes());
        for column in [&self.items, &self.scope_values] {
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
        for column in [&mut batch.items, &mut batch.scope_values] {
            from.many(|from| from.bytes().map(|value| column.push(value)))?;
        }
        batch.times = from.many(|from| Ok(from.word()? as i64))?;
        batch.weights = from.many(Reader::word)?;
        Ok(batch)
    }
}
