//! Between instants and a zone's wall clock. A *local* time is the wall clock's reading, in microseconds since it
//! showed 1970-01-01 00:00.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use crate::{DAY, MICROS_PER_SECOND};

const IN_RANGE: &str = "times and window lengths are limited to keep this in range";

fn timestamp(micros: i64) -> Timestamp {
    Timestamp::from_second(micros.div_euclid(MICROS_PER_SECOND)).expect(IN_RANGE)
}

fn micros(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * MICROS_PER_SECOND
}

/// How far the wall clock is ahead of UTC at this instant.
pub(crate) fn offset(zone: &TimeZone, time: i64) -> i64 {
    micros(zone.to_offset(timestamp(time)))
}

/// The first instant at which the wall clock shows this time or a later one.
pub(crate) fn first_instant(zone: &TimeZone, local: i64) -> i64 {
    match zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(timestamp(local))).offset() {
        AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { before: offset, .. } => {
            local - micros(offset)
        }
        AmbiguousOffset::Gap { before, after } => {
            let change = zone.following(timestamp(local - micros(after))).next();
            change.map_or(local - micros(before), |change| change.timestamp().as_microsecond())
        }
    }
}

/// The instants of the zone's day that holds this one.
pub fn day_around(zone: &TimeZone, time: i64) -> Range<i64> {
    let midnight = crate::round_down(time + offset(zone, time), DAY);
    first_instant(zone, midnight)..first_instant(zone, midnight + DAY)
}

/// The number of the month that holds a local time. January of the year 0 is month 0.
pub(crate) fn month_of(local: i64) -> i64 {
    let date = Offset::UTC.to_datetime(timestamp(local));
    i64::from(date.year()) * 12 + i64::from(date.month()) - 1
}

/// The local time at which a month begins.
pub(crate) fn month_start(month: i64) -> i64 {
    let first = Date::new(month.div_euclid(12) as i16, month.rem_euclid(12) as i8 + 1, 1).expect(IN_RANGE);
    Offset::UTC.to_timestamp(first.at(0, 0, 0, 0)).expect(IN_RANGE).as_microsecond()
}
