//! Counting for a server: every scope and window at once, for as long as it runs.
//!
//! [`Events`] count in [`Memtable`] cells, one for each scope and bucket. From time to time the caller closes
//! them all: they roll up into each coarser [`Resolution`], and only then are they cut to size by [`fit_scopes`]. A list
//! is the [`Sum`] of what the caller stored and what is still open.

mod decay;
mod events;
mod fit;
mod keys;
mod memtable;
mod resolution;
mod route;
mod shares;
mod sum;

pub use decay::Scores;
pub use events::{Admitted, Events, MAX_WEIGHT, NO_SCOPE, Verdict, WORLD};
pub use fit::{Claim, Room, fit_scopes, share_out};
pub use memtable::Memtable;
pub use resolution::{Bucket, Horizon, Resolution, Retention, Window};
pub use sum::Sum;
