//! Counting for a server: every scope and window at once, for as long as it runs.
//!
//! [`Events`] count in [`Open`] cells, one for each scope and bucket. From time to time the caller closes
//! them all: they roll up into each coarser [`Grain`], and only then are they cut to size by [`pack`]. A list
//! is the [`Sum`] of what the caller stored and what is still open.

mod decay;
mod events;
mod grain;
mod keys;
mod open;
mod pack;
mod route;
mod shares;
mod sum;

pub use decay::Scores;
pub use events::{Admitted, Events, MAX_WEIGHT, NO_SCOPE, Verdict, WORLD};
pub use grain::{Bucket, Grain, Horizon, Retention, Window};
pub use open::Open;
pub use pack::{Claim, Room, pack, share_out};
pub use sum::Sum;
