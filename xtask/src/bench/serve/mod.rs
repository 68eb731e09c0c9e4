//! `heyday serve`, driven over HTTP. Linux only.

mod mixed;
mod peers;
mod process;
mod simulation;
mod traffic;

pub use self::peers::against_peers;
pub use self::simulation::{day, tenfold};
