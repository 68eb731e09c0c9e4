//! Rows in columns: what files, requests and Kafka are all read into, and what the log stores.
//!
//! Each of a row's items counts with the row's weight in each of the row's scopes. The scopes are dictionary-
//! encoded: a row names one entry of [`Batch::scopes`] for each kind of scope, and also counts in that entry's parent,
//! and so on. That is how a town's events reach its country. A server counts every row in the world too, and a run
//! over files only if its batch has no scopes.

use crate::{Column, Dimension, Resolution, Scope, Weight, WeightKind};

/// In place of an index into [`Batch::scopes`].
pub const NO_SCOPE: u32 = u32::MAX;
/// The largest whole number that every JSON reader keeps exactly.
pub const MAX_WEIGHT: u64 = 1 << 53;

/// What a key takes in a counter beside its bytes, and what an empty cell takes.
pub const KEY_OVERHEAD_BYTES: usize = 48;
pub const CELL_OVERHEAD_BYTES: usize = 384;
/// What an item may add to one scope's counts, beside its key.
pub const ITEM_OVERHEAD_BYTES: usize = KEY_OVERHEAD_BYTES + CELL_OVERHEAD_BYTES;
/// A batch with this many dimensions is full. Each takes a code in every row, so their number must be bounded.
pub const FULL_DIMENSIONS: usize = 96;

/// What the rules decided about one item of one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Counted,
    Bot,
    Banned,
    Capped,
    /// Rejected, since its hour had no room for its weight.
    TooHeavy,
    /// Its post is here already, is deleted, or comes again later in the same write.
    Repeated,
    /// It came during its user's ban, but was sent to a feed before it, or edits a post from before it. It counts once
    /// the ban is lifted.
    Withheld,
    /// It had counted, and its user has been erased since. Only its time, its weight and its scopes are left.
    Erased,
}

impl Verdict {
    pub const ALL: [Self; 8] = [
        Self::Counted,
        Self::Bot,
        Self::Banned,
        Self::Capped,
        Self::TooHeavy,
        Self::Repeated,
        Self::Withheld,
        Self::Erased,
    ];
}

/// A column is either empty, and then costs nothing, or has a value for every row or every item.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    /// An event has one item, and a post any number.
    pub items: Column,
    /// Without times, rows take their arrival's.
    pub times: Vec<i64>,
    /// Their magnitudes. Without weights, each row weighs 1.
    pub weights: Vec<u64>,
    /// Without these, every weight is whole and not negative.
    pub weight_kinds: Vec<WeightKind>,
    /// Empty where a row has none.
    pub users: Column,
    pub ids: Column,
    /// 0 where a row has none.
    pub bot_scores: Vec<f32>,
    /// Each scope with the index of its parent, which comes before it.
    pub scopes: Vec<(Scope, u32)>,
    /// For each kind of scope, such as region or category, the scope that each row names.
    pub scope_columns: Vec<Vec<u32>>,
    pub dimensions: Vec<Dimension>,
    /// With weights: each row's place in its request, in case it has to be rejected after all.
    pub indexes: Vec<u32>,
    /// Only posts have these: one for each row's text, which may be 0.
    pub minhashes: Vec<u64>,
    /// For each item of a post, or of a stream that folds. Empty where it was spelled as it is folded.
    pub spellings: Column,
    /// For each item. Without them, all count.
    pub verdicts: Vec<Verdict>,
    /// These are never stored.
    pub withdrawals: Vec<Withdrawal>,
    /// Nor are these: each time that a row names a scope that was folded, its index and how the row spelled its value.
    pub spelled_scopes: Vec<(u32, Box<[u8]>)>,
    /// Nor these: each link of a post, after its row. A database moves them to the [link stream](crate::link_stream).
    pub links: Vec<(usize, Box<str>)>,
    /// Nor these: in order, the rows that can only replace an earlier post, and take its time.
    pub edit_rows: Vec<usize>,
}

/// A post that is not public. It has no row, but takes the place of any earlier post with its id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Withdrawal {
    pub rows_before: usize,
    pub id: Box<[u8]>,
}

/// Where a reader hands each batch that it has filled.
pub type BatchSink<'a, E> = &'a mut dyn FnMut(&Batch) -> Result<(), E>;

impl Batch {
    /// The time of a row that has none, when no window or half-life needs it.
    pub const NO_TIME: i64 = i64::MIN;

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

    /// Gives all of a row's items this verdict.
    pub fn set_verdict(&mut self, row: usize, verdict: Verdict) {
        self.verdicts.resize(self.items.len(), Verdict::Counted);
        self.verdicts[self.items.row(row)].fill(verdict);
    }

    /// A row without items never is.
    pub fn is_repeated(&self, row: usize) -> bool {
        let mut items = self.items.row(row);
        !items.is_empty() && items.all(|item| self.verdict(item) == Verdict::Repeated)
    }

    /// Empty for a plain event, and for a post without one.
    #[inline]
    pub fn post_id(&self, row: usize) -> &[u8] {
        if self.are_posts() && !self.ids.is_empty() { self.ids.get(row) } else { &[] }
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

    /// Its magnitude, which goes with its [kind](Self::weight_kind).
    #[inline]
    pub fn weight(&self, row: usize) -> u64 {
        self.weights.get(row).copied().unwrap_or(1)
    }

    #[inline]
    pub fn weight_kind(&self, row: usize) -> WeightKind {
        self.weight_kinds.get(row).copied().unwrap_or_default()
    }

    /// `None` if the batch has no weights.
    #[inline]
    pub fn given_weight(&self, row: usize) -> Option<Weight> {
        Some(Weight { magnitude: *self.weights.get(row)?, kind: self.weight_kind(row) })
    }

    /// Whether any of the row's items counts.
    #[inline]
    pub fn is_counted(&self, row: usize) -> bool {
        self.items.row(row).any(|item| self.verdict(item) == Verdict::Counted)
    }

    pub fn dimension(&self, name: &str) -> Option<&Dimension> {
        self.dimensions.iter().find(|dimension| dimension.name() == name)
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

    /// The values of the row's scopes, which is all that tells a file's scopes apart.
    pub fn scope_values(&self, row: usize) -> Vec<&[u8]> {
        let mut values = Vec::new();
        self.each_scope(row, |scope| values.push(self.scopes[scope].0.value_bytes()));
        values
    }

    /// Empties everything but the dictionary of scopes.
    pub(crate) fn clear_rows(&mut self) {
        for column in [&mut self.items, &mut self.users, &mut self.ids, &mut self.spellings] {
            column.clear();
        }
        for column in &mut self.scope_columns {
            column.clear();
        }
        self.times.clear();
        self.weights.clear();
        self.weight_kinds.clear();
        self.dimensions.clear();
        self.bot_scores.clear();
        self.indexes.clear();
        self.minhashes.clear();
        self.verdicts.clear();
        self.withdrawals.clear();
        self.spelled_scopes.clear();
        self.links.clear();
        self.edit_rows.clear();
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
        let kinds = if self.weight_kinds.is_empty() { 1 } else { WeightKind::ALL.len() };
        let of_dimension = |Dimension { values, .. }: &Dimension| {
            let keys = buckets.saturating_mul(values.len()).min(self.rows());
            keys * (values.bytes.len() / values.len().max(1) + KEY_OVERHEAD_BYTES)
                + buckets.min(self.rows()) * CELL_OVERHEAD_BYTES
        };
        (self.items.bytes.len() + self.items.len() * KEY_OVERHEAD_BYTES) * scopes
            + (cells * kinds).min(self.rows() * scopes) * CELL_OVERHEAD_BYTES
            + self.dimensions.iter().map(of_dimension).sum::<usize>()
    }
}
