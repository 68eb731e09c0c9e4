//! What a run over files is to count and list. Every tally and ranker of the run gets the same plan.

use std::num::NonZeroU64;

use crate::Windows;

#[derive(Clone, Copy, Debug)]
pub struct CountPlan {
    /// The length of a list.
    pub k: usize,
    /// Without windows, everything counts in bucket 0.
    pub windows: Option<Windows>,
    /// Rank by decayed count. Batches must then have times.
    pub half_life_micros: Option<NonZeroU64>,
    /// A classic sketch to count with, in place of heyday's own.
    pub algorithm: Option<Algorithm>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    CountMin,
    SpaceSaving,
    LossyCounting,
}

impl CountPlan {
    /// One list of everything, by count.
    pub fn top(k: usize) -> Self {
        Self { k, windows: None, half_life_micros: None, algorithm: None }
    }
}

/// A run over files has at most one field for scopes, so it names a scope by its value, or by `None` for the world.
/// An empty value would do, but comparing empty slices is very slow with some versions of `memcmp`.
pub type ScopeValue = Option<Box<[u8]>>;
