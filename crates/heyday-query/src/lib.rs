//! Answering a query. Internal to the `heyday` binary: any release may change it.
//!
//! A [`Query`] names a stream, a scope, a window and a [`Subject`], such as the top ten or what is rising. The
//! [`Executor`] answers it by adding up summaries and ranking last. It gets them from a [`SummarySource`], which is a
//! run over files, a database or a published list, so the same events give the same [`Answer`] from each.
//!
//! There is no I/O, clock or thread here. Times are microseconds since the Unix epoch.

mod aliases;
mod answer;
mod baseline;
mod cache;
mod completions;
mod error;
mod execution;
mod executor;
mod explain;
mod query;
mod rising;
mod scan;
mod selection;
mod series;
mod source;
mod top;
mod totals;
mod trajectories;

pub use aliases::{Aliases, hidden_scope, is_hidden_scope};
pub use answer::{Answer, Coverage, DecayedItem, DecayedList, ItemCount, Point, Reconciled, Series, TopList};
pub use error::ReadError;
pub use executor::Executor;
pub use explain::{Cause, ExplainQuery, Explanation, OpenEvents, explain};
pub use query::{Query, Subject};
pub use rising::{Starts, TREND_LIST_LEN, filter_bursts};
pub use scan::{Columns, EventPart, Events};
pub use selection::{ITEM_FIELD, Selection, USER_FIELD};
pub use source::{Cell, Layout, Part, Parts, ROLLUP_KEYS, Snapshot, StreamRules, SummarySource};
