//! The archive, `heyday recount` and `heyday replay`, where the build has them.

#[cfg(not(feature = "exact"))]
mod absent;
mod flags;
#[cfg(feature = "exact")]
mod recount;
#[cfg(feature = "exact")]
mod replay;
#[cfg(feature = "exact")]
mod wiring;

#[cfg(not(feature = "exact"))]
pub use self::absent::*;
pub use self::flags::{ArchiveFlag, ArchiveFlags, ArchivingFlags, RecountFlags, ReplayFlags};
#[cfg(feature = "exact")]
pub use self::{recount::recount, replay::replay, wiring::*};
