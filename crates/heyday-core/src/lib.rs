//! Batches, scopes, windows and lists. Internal to the `heyday` binary: any release may change it.
//!
//! Events come as a [`Batch`], and are counted in one summary for each [`Scope`] and bucket of time. Summaries add, so
//! a window's [`List`] is the top of the sum of its buckets. There is no I/O, clock or thread here, and times are
//! microseconds since the Unix epoch.
//!
//! A server must answer for any window at any time. It counts in a [`Memtable`], and adds buckets up in a [`Sum`].
//!
//! A run over files knows its windows from the start. A [`Tally`] counts within a memory budget, and hands its caller a
//! [`Partial`] whenever it closes one scope's bucket. A [`Ranker`] takes a scope's partials back in time order, and
//! gives the list of each window:
//!
//! ```
//! use heyday_core::{Batch, Error, Mode, CountPlan, Ranker, Tally, Windows};
//!
//! let plan = CountPlan { windows: Some(Windows::every(120, 60)?), ..CountPlan::top(1) };
//! let mut batch = Batch::default();
//! for (second, item) in [(70, "b"), (5, "a"), (65, "b")] {
//!     batch.items.push(item.as_bytes());
//!     batch.times.push(second * 1_000_000);
//! }
//!
//! let mut tally = Tally::new(plan, Mode::Exact, 1 << 20);
//! let mut partials = Vec::new();
//! let mut keep = |partial| Ok::<_, Error>(partials.push(partial));
//! tally.add(&batch, &mut keep)?;
//! tally.close_all(&mut keep)?;
//!
//! let mut ranker = Ranker::new(plan, tally.weights(), None, 70_000_000, 1 << 20);
//! let mut leaders = Vec::new();
//! for partial in partials {
//!     while let Some(list) = ranker.next_list_before(partial.bucket) {
//!         leaders.push(list.items[0].key.to_vec());
//!     }
//!     ranker.add(partial)?;
//! }
//! leaders.extend(ranker.finish().map(|list| list.items[0].key.to_vec()));
//! assert_eq!(leaders, [b"a", b"b"]);
//! # Ok::<(), Error>(())
//! ```

mod batch;
mod budget;
mod builder;
mod calendar;
mod column;
mod count_plan;
mod decay;
mod dimension;
mod error;
pub mod hash;
mod key_filter;
mod key_map;
mod labels;
pub mod link_stream;
mod list;
mod live_list;
mod memtable;
mod partial;
mod rank;
mod resolution;
mod scope;
mod singles;
mod sum;
mod table;
mod tally;
pub mod temporary;
mod time;
mod unit;
mod users;
mod weight;
mod windows;
pub mod wire;

pub use batch::{
    Batch, BatchSink, CELL_OVERHEAD_BYTES, FULL_DIMENSIONS, ITEM_OVERHEAD_BYTES, KEY_OVERHEAD_BYTES,
    MAX_WEIGHT, NO_SCOPE, Verdict, Withdrawal,
};
pub use budget::{BucketBudget, ScopeSize, fit_scopes, share_out, share_rows};
pub use builder::{BatchBuilder, RowValues};
pub use calendar::day_around;
pub use column::{Column, Span};
pub use count_plan::{Algorithm, CountPlan, ScopeValue};
pub use decay::{Score, Scores};
pub use dimension::Dimension;
pub use error::Error;
pub use key_filter::KeyFilter;
pub use labels::{Labels, Recency};
pub use list::{Item, List};
pub use live_list::{LiveParts, live_bounds};
pub use memtable::{Admitted, Cut, CutPart, Memtable, SHARDS, Updates, shard_of};
pub use partial::Partial;
pub use rank::Ranker;
pub use resolution::{Bucket, Horizon, Resolution, Retention, Window, round_down};
pub use scope::{Scope, WORLD};
pub use sum::Sum;
pub use tally::{MAX_SCOPES, Mode, PartitionReader, Tally};
pub use time::{DAY, HOUR, MICROS_PER_SECOND, MINUTE, WEEK, hour_of};
pub use unit::{Amount, NetBounds, Unit};
pub use users::UserCounter;
pub use weight::{MILLION, Weight, WeightKind, WeightStats};
pub use windows::{Length, Windows};

/// Up to this many distinct keys, summed over buckets and scopes, counts are exact.
pub const EXACT_KEYS: usize = 100_000;
