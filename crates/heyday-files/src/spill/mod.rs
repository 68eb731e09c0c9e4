//! Room for what does not fit in memory, and a way to sort it.

mod sorter;
mod tape;

pub use sorter::{Merge, SortKey, Sorter};
pub use tape::Scratch;
