//! Lengths of time, in microseconds.

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
pub const WEEK: i64 = 7 * DAY;

/// The number of the hour that holds this time.
pub fn hour_of(time: i64) -> i64 {
    time.div_euclid(HOUR)
}
