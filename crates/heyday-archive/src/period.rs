//! A period is a run of whole UTC hours, the unit of recounts and replays. Its name, such as `2026-03-01` or
//! `2026-03-01T14`, is part of the archive's paths.

use std::fmt;
use std::ops::Range;

use heyday_core::{HOUR, hour_of};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// The hours' numbers from the epoch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Period(pub Range<i64>);

pub(crate) fn write_hour(hour: i64, pattern: &str) -> String {
    Timestamp::from_second(hour * 3_600).unwrap_or(Timestamp::MAX).strftime(pattern).to_string()
}

pub(crate) fn read_hour(text: &str, pattern: &str) -> Option<i64> {
    let time = TimeZone::UTC.to_timestamp(DateTime::strptime(pattern, text).ok()?).ok()?;
    Some(hour_of(time.as_microsecond())).filter(|&hour| write_hour(hour, pattern) == text)
}

impl Period {
    pub(crate) const HOUR_NAME: &str = "%Y-%m-%dT%H";

    pub fn hour(hour: i64) -> Self {
        Self(hour..hour + 1)
    }

    pub fn day(day: i64) -> Self {
        Self(24 * day..24 * (day + 1))
    }

    pub fn times(&self) -> Range<i64> {
        self.0.start * HOUR..self.0.end * HOUR
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [start, end] = [self.0.start, self.0.end].map(|hour| write_hour(hour, Self::HOUR_NAME));
        match self.0.end - self.0.start {
            1 => f.write_str(&start),
            24 if self.0.start % 24 == 0 => f.write_str(&write_hour(self.0.start, "%Y-%m-%d")),
            _ => write!(f, "{start}--{end}"),
        }
    }
}
