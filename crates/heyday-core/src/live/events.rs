use super::Horizon;
use crate::Column;

/// The name of the scope of everything. Any other is `field=value`.
pub const WORLD: &str = "*";
pub const NO_SCOPE: u32 = u32::MAX;
/// The largest whole number that every JSON reader keeps exactly.
pub const MAX_WEIGHT: u64 = 1 << 53;

/// What a key takes in a counter beside its bytes, and what an empty cell takes.
const KEY_OVERHEAD_BYTES: usize = 48;
pub(super) const CELL_OVERHEAD_BYTES: usize = 384;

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
pub struct Events {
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
}

impl Events {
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
        let buckets = (span / super::Resolution::FiveSeconds.micros()) as usize + 2;
        let scopes = self.most_scopes();
        let cells = buckets.saturating_mul(self.scopes.len() + 1).min(self.rows() * scopes);
        (self.items.bytes.len() + self.items.len() * KEY_OVERHEAD_BYTES) * scopes
            + cells * CELL_OVERHEAD_BYTES
    }
}

/// Events with what their stream decided about them.
#[derive(Debug)]
pub struct Admitted {
    pub events: Events,
    pub arrival: i64,
    /// An event counts in the finest bucket that this keeps, if there is one.
    pub horizon: Horizon,
    /// The scopes that the stream has no room for, in rising order.
    pub refused: Vec<usize>,
    /// The name of the scope that every row counts in.
    pub world: &'static str,
    /// The time of the stream's newest event, once these have counted.
    pub newest: i64,
    /// Rows for other scopes, which a reader must see together with these or not at all.
    pub companion: Option<Box<Self>>,
}

impl Admitted {
    /// Events that count wherever they say.
    pub fn new(events: Events, arrival: i64, horizon: Horizon) -> Self {
        Self { events, arrival, horizon, refused: Vec::new(), world: WORLD, newest: arrival, companion: None }
    }
}
