//! Reading the parameters that say which times a query is about.

use heyday_core::{HOUR, MICROS_PER_SECOND};
use heyday_db::wall_clock;
use heyday_input::TimeFormat;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;
use utoipa::IntoParams;

use crate::http::Parameters;
use crate::problem::{Result, require};

const MAX_WINDOW_MICROS: i64 = 3_660 * 24 * HOUR;

pub(crate) const TIME_PARAMETERS: &[&str] = &["window", "at", "since", "until", "timezone"];

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what the routes read")]
pub(crate) struct TimeParameters {
    /// From `5s` to as long as the history, rounded up to whole buckets; by default `1h`.
    window: Option<String>,
    /// A past time. The window is the first that ends at or after it.
    at: Option<String>,
    /// The start of a range, which lasts `until` a time, for a `window`, or else to the present.
    since: Option<String>,
    /// The end of a range, which it leaves out. Without `since`, the range is one `window` long.
    until: Option<String>,
    /// The zone of times that give none, such as `Europe/Paris` or `+05:30`; by default UTC.
    timezone: Option<String>,
}

/// As in a [`Query`](heyday_query::Query).
pub(crate) struct Times {
    pub window_micros: i64,
    pub at: Option<i64>,
    pub since: Option<i64>,
}

pub(crate) fn micros_of(text: &str, most: i64) -> Option<i64> {
    let seconds = i64::try_from(heyday_input::seconds(text).ok()?).ok()?;
    seconds.checked_mul(MICROS_PER_SECOND).filter(|&micros| micros <= most)
}

// In a query string, the plus of an offset stands for a space unless it was escaped.
fn zone_of(text: &str) -> Option<TimeZone> {
    DateTimeParser::new().parse_time_zone(text.replace(' ', "+")).ok()
}

fn time_of(text: &str, format: &TimeFormat) -> Option<i64> {
    let parts = text.rsplit_once(' ').filter(|_| text.contains('T'));
    let with_plus = parts.and_then(|(time, offset)| format.parse(&format!("{time}+{offset}")));
    with_plus.or_else(|| format.parse_typed(text))
}

pub(crate) fn times_in(given: &Parameters) -> Result<Times> {
    let zone = given.read("timezone", "a name such as Europe/Paris, or an offset such as +05:30", zone_of)?;
    let format = TimeFormat { pattern: None, zone: zone.unwrap_or(TimeZone::UTC) };
    let time = |text: &str| time_of(text, &format);
    let past_time = |text: &str| time(text).filter(|&time| time <= wall_clock() + 60 * MICROS_PER_SECOND);
    let in_the_past = "a date or a time such as 2026-03-01T14:00:00Z, and not in the future";
    let window = given.read(
        "window",
        "from 5s to 3660d, in s, m, h or d, such as 15m; for months, give `since`",
        |text| micros_of(text, MAX_WINDOW_MICROS),
    )?;
    let at = given.read("at", in_the_past, past_time)?;
    let since = given.read("since", in_the_past, past_time)?;
    let until = given.read("until", "a time such as 2026-03-01T14:00:00Z", time)?;
    let window_micros = window.unwrap_or(HOUR);
    let (since, until) = match (since, until) {
        (None, None) => return Ok(Times { window_micros, at, since: None }),
        (None, Some(until)) => (until - window_micros, Some(until)),
        (Some(since), None) => (since, window.map(|micros| since + micros)),
        (Some(since), Some(until)) => {
            require(window.is_none(), "give two of `since`, `until` and `window` at most")?;
            (since, Some(until))
        }
    };
    require(at.is_none(), "`at` does not go with `since` or `until`")?;
    let micros = until.unwrap_or_else(|| wall_clock().max(since + 1)) - since;
    require(micros > 0, "`since` must be before `until`")?;
    require(until.is_none() || micros <= MAX_WINDOW_MICROS, "a range may last 3,660 days at most")?;
    Ok(Times {
        window_micros: if until.is_some() { micros } else { window_micros },
        at: until,
        since: Some(since),
    })
}
