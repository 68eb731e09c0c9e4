//! Room for what does not fit in memory, and a way to sort it.
//!
//! A run has one [`Scratch`]: some memory, and then a temporary file. A [`Sorter`] writes keyed records there,
//! and a [`Merge`] reads them back in order.

mod sorter;
mod tape;

pub use sorter::{Merge, SortKey, Sorter};
pub use tape::{Scratch, TapeReader, TapeWriter};
