//! A database's clocks. Tests give it their own, which can jump.

use std::time::{Duration, Instant};

pub trait TimeSource: Send + Sync {
    /// The wall clock, in microseconds since the Unix epoch. It may be wrong, and may go back.
    fn now(&self) -> i64;

    /// A time that only goes forward.
    fn uptime(&self) -> Duration;
}

pub(crate) struct SystemTime {
    pub started: Instant,
}

impl TimeSource for SystemTime {
    fn now(&self) -> i64 {
        wall_clock()
    }

    fn uptime(&self) -> Duration {
        self.started.elapsed()
    }
}

/// Microseconds since the Unix epoch.
pub fn wall_clock() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}
