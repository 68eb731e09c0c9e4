//! What a query gives: an [`Answer`] of its subject's kind, and the [`Coverage`] that says which times it speaks of.

use std::ops::Range;

use heyday_core::{Amount, List, NetBounds, Scope, Unit};
use heyday_sketch::Bounds;
use heyday_trend::{Candidate, Episode, Outlook, TrendList};
use serde::{Deserialize, Serialize};

use crate::Explanation;

/// Which times an answer covers, and when it was made. A stream on the event clock has neither before its first event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    pub as_of: Option<i64>,
    pub times: Option<Range<i64>>,
    /// Only for a list that was kept for when no current one can be had.
    pub age_seconds: Option<u64>,
    pub reconciled: Option<Reconciled>,
}

impl Coverage {
    /// The time that the answer speaks of: now, or the end of a past window.
    pub fn moment(&self) -> Option<i64> {
        Some(self.as_of?.min(self.times.as_ref()?.end))
    }
}

/// How much of a window has been recounted from the archive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reconciled {
    pub until: i64,
    /// When the latest of those recounts was.
    pub at: i64,
    /// Whether a late event or a ban has come since.
    pub is_pending: bool,
}

pub enum Answer {
    /// For `Top`, `MarkedTop` and `AtLeast`.
    Top(TopList),
    Decayed(DecayedList),
    Rising(TrendList),
    Outlook(Outlook),
    Item(ItemCount),
    /// By falling count.
    Places(Vec<(Scope, NetBounds)>),
    /// With the start of each step.
    Totals(Vec<(i64, Amount)>),
    Series(Series),
    /// Newest first, the start of each day that is kept whole, with each key's count.
    Days(Vec<(i64, Vec<u64>)>),
    Causes(Explanation),
}

/// A list by count, without blocked items, and with aliases counted as their targets.
#[derive(Debug, Default)]
pub struct TopList {
    pub list: List,
    /// Each item's label or most common spelling, if it has one.
    pub names: Vec<Option<String>>,
    /// Only for `MarkedTop`.
    pub are_private: Vec<bool>,
}

#[derive(Debug, Default)]
pub struct DecayedList {
    /// Like all of its figures, of the positive weights.
    pub total: u64,
    /// That of the total and the bounds.
    pub unit: Unit,
    /// By falling score, ties by key.
    pub items: Vec<DecayedItem>,
    /// As in a [`TopList`].
    pub names: Vec<Option<String>>,
}

#[derive(Debug)]
pub struct DecayedItem {
    pub key: Box<[u8]>,
    /// On its plain count in the window.
    pub bounds: Bounds,
    pub score: f64,
}

/// One item in a window.
#[derive(Debug)]
pub struct ItemCount {
    pub total: Amount,
    pub net: NetBounds,
    /// Of the positive weights. Its key is the one that the item counts as. Its baseline has no stand-in.
    pub figures: Candidate,
    pub name: Option<String>,
}

#[derive(Debug, Default)]
pub struct Series {
    /// What the item is counted under.
    pub key: Vec<u8>,
    pub name: Option<String>,
    pub points: Vec<Point>,
    pub episodes: Vec<Episode>,
}

/// One step of a [`Series`].
#[derive(Debug)]
pub struct Point {
    pub start: i64,
    pub net: NetBounds,
    /// The least that its positive weights come to.
    pub added: f64,
    /// The usual count for a time of this length, at this hour of the week or else of the day.
    pub baseline: f64,
}

impl Answer {
    pub fn memory_bytes(&self) -> usize {
        let names_bytes = |names: &[Option<String>]| {
            size_of_val(names) + names.iter().flatten().map(|name| 24 + name.len()).sum::<usize>()
        };
        match self {
            Self::Top(top) => top.list.memory_bytes() + names_bytes(&top.names),
            Self::Decayed(list) => {
                list.items.iter().map(|item| 64 + item.key.len()).sum::<usize>() + names_bytes(&list.names)
            }
            Self::Rising(list) => list.memory_bytes(),
            Self::Outlook(outlook) => outlook.memory_bytes(),
            Self::Item(item) => 2 * item.figures.key.len(),
            Self::Places(places) => places.iter().map(|(scope, _)| 64 + scope.len()).sum(),
            Self::Causes(explanation) => explanation
                .causes
                .iter()
                .flat_map(|cause| &cause.conditions)
                .map(|text| 64 + text.len())
                .sum(),
            Self::Days(days) => days.iter().map(|(_, counts)| 32 + size_of_val(&counts[..])).sum(),
            Self::Totals(steps) => size_of_val(&steps[..]),
            Self::Series(series) => size_of_val(&series.points[..]) + size_of_val(&series.episodes[..]),
        }
    }
}
