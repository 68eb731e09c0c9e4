//! What a reader asks. Equal queries have equal answers, so a query can be the key of a cache.

use std::hash::Hash;

use heyday_core::Scope;
use heyday_trend::Formula;

use crate::Selection;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    pub stream: String,
    pub scope: Scope,
    /// The window's length, which is rounded up to whole buckets.
    pub window_micros: i64,
    /// The window is the first that ends at or after this time. By default it ends with the bucket that is filling.
    pub at: Option<i64>,
    /// If this is given, the window starts here rather than by its length, and ends exactly `at`.
    pub since: Option<i64>,
    pub subject: Subject,
    /// Only for lists by count, totals and causes.
    pub selection: Selection,
    /// Whether the answer may have only what anybody may see. A trend list ignores this, and marks its private rows.
    pub is_public: bool,
}

/// What is asked of the window.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// The `k` most frequent items.
    Top { k: usize },
    /// The same among the items that start with a text.
    Completions { prefix: String, k: usize },
    /// The most frequent, with each item marked if it is private, for a list that is published for all kinds of reader.
    MarkedTop { k: usize },
    /// Those of the `k` most frequent items that surely have this count. Unless it `is_net`, negative weights are left out.
    AtLeast { least: u64, k: usize, is_net: bool },
    /// The net total of each step that the window touches. A step is whole buckets.
    Totals { step_micros: i64 },
    /// The `k` items with the highest decayed counts.
    Decayed { k: usize, half_life_micros: i64 },
    /// The trend list, from which lists of any length are cut.
    Rising(Formula),
    /// What grew, by conditions on these fields.
    Causes { fields: Vec<String> },
    /// The items that are nearest to rising.
    Outlook,
    /// One item's count, whether or not it is in any list.
    Item(String),
    /// The regions in which an item is counted most.
    Places(String),
    /// An item's count in each step of the last `micros`, the open step included. A step is whole minutes.
    Series { item: String, micros: i64, step_micros: i64 },
    /// The least count of each of these keys on each of the last UTC days, the open one included.
    Days { keys: Vec<Box<[u8]>>, days: usize },
}

impl Query {
    /// About the whole of a stream, now, for a trusted reader.
    pub fn overall(stream: &str, window_micros: i64, subject: Subject) -> Self {
        Self {
            stream: stream.into(),
            scope: Scope::world(),
            window_micros,
            at: None,
            since: None,
            subject,
            selection: Selection::default(),
            is_public: false,
        }
    }

    /// Whether only the events themselves can answer it.
    pub fn needs_scan(&self) -> bool {
        !self.selection.is_default() || matches!(self.subject, Subject::Causes { .. })
    }

    /// The default trend list of the same window and scope.
    #[must_use]
    pub fn rising(&self) -> Self {
        Self {
            subject: Subject::Rising(Formula::default()),
            selection: Selection::default(),
            is_public: false,
            ..self.clone()
        }
    }
}
