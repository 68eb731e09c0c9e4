//! The slow, exact path. Internal to the `heyday` binary: any release may change it. `docs/storage.md` lays out the
//! archive.
//!
//! ```text
//! the log, or workers -> archive -> recount -> table: a period's exact counts
//!                           \          \-> hour: an audit of the live segments, and new ones for their place
//!                            \-> replay -> a database
//! ```
//!
//! In a server, the `service` archives the log and schedules recounts. It hands each `job` that needs much memory to a
//! child process.
#![cfg(feature = "exact")]

mod archive;
mod hour;
mod job;
mod objects;
mod parquet_lines;
mod period;
mod recount;
mod replay;
mod service;
mod table;

pub use crate::archive::Archive;
pub use crate::job::run_child_job;
pub use crate::parquet_lines::parquet_lines;
pub use crate::period::Period;
pub use crate::recount::{Resources, Totals};
pub use crate::replay::{Replay, Replayed};
pub use crate::service::{ArchiveConfig, ArchiveService};
pub use crate::table::{Count, Published, Requirements, Table};
