//! Times, as microseconds since the Unix epoch.

use heyday_core::{Length, MICROS_PER_SECOND};
use jiff::civil::{self, Date, DateTime};
use jiff::fmt::strtime;
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, SpanRelativeTo, Timestamp};

use super::date::{self, Day};
use super::{decimal, digits, zone};
use crate::fault::Outcome;

/// The start of the year 1.
const EARLIEST: i64 = -62_135_596_800 * MICROS_PER_SECOND;
/// A time that is less far ahead was written in another zone, and not a year ago.
const ZONE_SLACK: i64 = 2 * 86_400 * MICROS_PER_SECOND;

/// How times are written.
#[derive(Clone, Debug)]
pub struct TimeFormat {
    /// A `strptime` pattern, `epoch`, or `spreadsheet` for days since 1899-12-30. By default, any common spelling.
    pub pattern: Option<String>,
    /// The zone of times that do not give their own, and of the abbreviations that it uses.
    pub zone: TimeZone,
}

impl Default for TimeFormat {
    fn default() -> Self {
        Self { pattern: None, zone: TimeZone::UTC }
    }
}

/// What rows have shown about whether `03/04/2026` has its day or its month first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DateOrder {
    pub(crate) day_first: bool,
    pub(crate) month_first: bool,
}

impl DateOrder {
    #[must_use]
    pub fn with(self, other: Self) -> Self {
        let day_first = self.day_first || other.day_first;
        Self { day_first, month_first: self.month_first || other.month_first }
    }

    pub fn is_settled(self) -> bool {
        self.day_first != self.month_first
    }
}

/// What the times that were bare numbers look like so far. Spreadsheets' days and dates without separators are
/// also epoch times, of the 1970s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum NumericTimes {
    #[default]
    None,
    Days,
    Dates,
    /// Some time is neither, so numbers are what they seem.
    Epochs,
}

impl NumericTimes {
    fn of(time: i64) -> Self {
        match time / MICROS_PER_SECOND {
            36_000..55_000 => Self::Days,
            19_700_101..21_000_101 | 197_001_010..210_001_010 => Self::Dates,
            _ => Self::Epochs,
        }
    }

    #[must_use]
    pub fn with(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, only) | (only, Self::None) => only,
            _ if self == other => self,
            _ => Self::Epochs,
        }
    }

    /// What else they could all be.
    pub fn other_reading(self) -> Option<&'static str> {
        match self {
            Self::Days => Some("a spreadsheet's days; give --time-format spreadsheet"),
            Self::Dates => Some("dates without separators; give a --time-format such as %Y%m%d"),
            Self::None | Self::Epochs => None,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum ParsedTime {
    Certain(i64),
    /// It can only be read in this order.
    Showing(i64, DateOrder),
    Ambiguous {
        day_first: i64,
        month_first: i64,
    },
}

impl TimeFormat {
    /// A time that a person typed, in any common spelling that is not ambiguous, or in the pattern.
    pub fn parse(&self, text: &str) -> Option<i64> {
        let by_pattern = self.pattern.as_ref().and_then(|_| self.read(text.as_bytes()));
        match by_pattern.or_else(|| self.read_any(text.trim().as_bytes()))? {
            ParsedTime::Certain(time) | ParsedTime::Showing(time, _) => Some(time),
            ParsedTime::Ambiguous { .. } => None,
        }
    }

    /// The same for the edge of a range, which may also be a year, a month, or a date without separators.
    pub fn parse_typed(&self, text: &str) -> Option<i64> {
        match (text.parse(), text.as_bytes()) {
            // Nobody types these to mean a time in 1970.
            (Ok(19_000_101..21_000_101), _) => self.parse(&format!("{text}T00:00")),
            (Ok(1_900..2_100), _) => self.parse(&format!("{text}-01-01")),
            (_, [_, _, _, _, b'-', _, _]) => self.parse(text).or_else(|| self.parse(&format!("{text}-01"))),
            _ => self.parse(text),
        }
    }

    fn read(&self, text: &[u8]) -> Option<ParsedTime> {
        let text = text.trim_ascii();
        let time = match self.pattern.as_deref() {
            None => return self.read_any(text),
            Some("epoch") => epoch(text)?,
            Some("spreadsheet") => {
                // Rounded to a second, because days are stored with few decimals.
                let seconds =
                    (str::from_utf8(text).ok()?.replace(',', ".").parse::<f64>().ok()? * 86_400.0).round();
                let since = jiff::SignedDuration::try_from_secs_f64(seconds).ok()?;
                instant(civil::date(1899, 12, 30).at(0, 0, 0, 0).checked_add(since).ok()?, None, &self.zone)?
            }
            Some(pattern) if let Some(pattern) = pattern.strip_suffix("%Z") => {
                let letters = text.iter().rev().take_while(|byte| byte.is_ascii_alphabetic()).count();
                let (text, abbreviation) = text.split_at(text.len() - letters);
                let parts = strtime::parse(pattern.trim_end(), text.trim_ascii_end()).ok()?;
                self.instant(parts.to_datetime().ok()?, parts.offset(), Some(abbreviation))?
            }
            Some(pattern) => {
                let parts = strtime::parse(pattern, text).ok()?;
                let in_zone = |zone: &TimeZone| instant(parts.to_datetime().ok()?, parts.offset(), zone);
                match (parts.timestamp(), parts.iana_time_zone()) {
                    (Some(timestamp), _) => timestamp.as_microsecond(),
                    (_, Some(zone)) => in_zone(&TimeZone::get(zone).ok()?)?,
                    _ => in_zone(&self.zone)?,
                }
            }
        };
        (time >= EARLIEST).then_some(ParsedTime::Certain(time))
    }

    /// `Mar 15 14:05:07`, in the last year in which that had come when it was written.
    fn read_yearless(&self, text: &[u8], written_by: i64) -> Option<ParsedTime> {
        if self.pattern.is_some() || date::yearless_len(text) != Some(text.len()) {
            return None;
        }
        let latest = written_by + ZONE_SLACK;
        let last_year = TimeZone::UTC.to_datetime(Timestamp::from_microsecond(latest).ok()?).year();
        // 29 February comes at least once in so many years.
        let mut years = (last_year - 8..=last_year).rev();
        years.find_map(|year| match self.read_any(&[format!("{year} ").as_bytes(), text].concat())? {
            ParsedTime::Certain(time) if time <= latest => Some(ParsedTime::Certain(time)),
            _ => None,
        })
    }

    fn read_any(&self, text: &[u8]) -> Option<ParsedTime> {
        if let Some(time) = epoch(text) {
            return (time >= EARLIEST).then_some(ParsedTime::Certain(time));
        }
        let spelled = date::parse(text)?;
        let at =
            |date: Date| self.instant(date.to_datetime(spelled.time), spelled.offset, spelled.abbreviation);
        let order = |day_first: bool| DateOrder { day_first, month_first: !day_first };
        Some(match spelled.day {
            Day::Certain(date) => ParsedTime::Certain(at(date)?),
            Day::Numeric { day_first, month_first } => match (day_first, month_first) {
                (Some(a), Some(b)) if a == b => ParsedTime::Certain(at(a)?),
                (Some(a), Some(b)) => ParsedTime::Ambiguous { day_first: at(a)?, month_first: at(b)? },
                _ => ParsedTime::Showing(at(day_first.or(month_first)?)?, order(day_first.is_some())),
            },
        })
    }

    fn instant(&self, local: DateTime, offset: Option<Offset>, abbreviation: Option<&[u8]>) -> Option<i64> {
        let offset = match (offset, abbreviation) {
            (None, Some(abbreviation)) => Some(zone::offset(abbreviation, local, &self.zone)?),
            _ => offset,
        };
        instant(local, offset, &self.zone)
    }
}

fn instant(local: DateTime, offset: Option<Offset>, zone: &TimeZone) -> Option<i64> {
    let instant: Timestamp =
        offset.map_or_else(|| zone.to_timestamp(local), |o| o.to_timestamp(local)).ok()?;
    Some(instant.as_nanosecond().div_euclid(1_000) as i64).filter(|&time| time >= EARLIEST)
}

/// The power of ten that turns an epoch number into microseconds. As seconds, 10^11 would be the year 5138.
#[inline]
fn shift_for(magnitude: u128) -> i32 {
    match magnitude {
        ..100_000_000_000 => 6,
        100_000_000_000..100_000_000_000_000 => 3,
        100_000_000_000_000..100_000_000_000_000_000 => 0,
        _ => -3,
    }
}

#[inline]
fn whole_epoch(text: &[u8]) -> Option<i64> {
    let number = digits(text)?;
    Some(match shift_for(number.into()) {
        6 => number * 1_000_000,
        3 => number * 1_000,
        0 => number,
        _ => number / 1_000,
    } as i64)
}

fn epoch(text: &[u8]) -> Option<i64> {
    if text.iter().any(|byte| !matches!(byte, b'0'..=b'9' | b'.' | b',' | b'-' | b'+' | b'e' | b'E')) {
        return None;
    }
    let text = str::from_utf8(text).ok()?;
    // A comma before three digits may group thousands, which would make this no epoch at all.
    let with_point =
        text.split_once(',').filter(|(whole, _)| whole.len() > 3).map(|(a, b)| format!("{a}.{b}"));
    let text = with_point.as_deref().unwrap_or(text);
    decimal(text, shift_for(decimal(text, 0)?.0.unsigned_abs()))?.0.try_into().ok()
}

/// Reads the times of many rows, and learns their date order.
#[derive(Default)]
pub(crate) struct Clock {
    format: TimeFormat,
    pub order: DateOrder,
    pub numeric_times: NumericTimes,
    /// When the rows were written at the latest, if a time may lack its year.
    written_by: Option<i64>,
    /// Logs repeat a time from line to line.
    last_text: Vec<u8>,
    last_parsed: Option<ParsedTime>,
}

/// Without a call to `memcmp`, for 16 to 32 bytes.
#[inline(always)]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        len if len != b.len() => false,
        16..=32 => (a.first_chunk::<16>(), a.last_chunk::<16>()) == (b.first_chunk(), b.last_chunk()),
        _ => a == b,
    }
}

impl Clock {
    pub fn new(format: TimeFormat) -> Self {
        Self { format, ..Self::default() }
    }

    /// With a time, it can read syslog's, which have no year.
    pub fn set_written_by(&mut self, time: Option<i64>) {
        if std::mem::replace(&mut self.written_by, time) != time {
            self.last_text.clear();
            self.last_parsed = None;
        }
    }

    /// Reads the time of a row that is not counted, only if it could settle the date order.
    pub fn learn_order(&mut self, text: &[u8]) {
        if self.order == DateOrder::default() && text.iter().take(3).any(|byte| b"/-".contains(byte)) {
            self.read(text).ok();
        }
    }

    fn note_if_numeric(&mut self, text: &[u8]) {
        if let (None, Some(ParsedTime::Certain(time))) = (&self.format.pattern, self.last_parsed) {
            let kind = match NumericTimes::of(time) {
                kind if kind != NumericTimes::Epochs && epoch(text.trim_ascii()).is_some() => kind,
                _ => NumericTimes::Epochs,
            };
            self.numeric_times = self.numeric_times.with(kind);
        }
    }

    /// The time if it can be told yet, and whether it depends on the date order.
    #[inline(always)]
    pub fn read(&mut self, text: &[u8]) -> Outcome<(Option<i64>, bool)> {
        // Neighbouring lines of a log mostly share their second.
        if let Some(ParsedTime::Certain(time)) = self.last_parsed
            && is_same(text, &self.last_text)
        {
            return Ok((Some(time), false));
        }
        if self.format.pattern.is_none()
            && let Some(time) = whole_epoch(text)
        {
            if self.numeric_times != NumericTimes::Epochs {
                self.numeric_times = self.numeric_times.with(NumericTimes::of(time));
            }
            return Ok((Some(time), false));
        }
        self.read_spelled(text)
    }

    #[inline(never)]
    fn read_spelled(&mut self, text: &[u8]) -> Outcome<(Option<i64>, bool)> {
        if text != self.last_text {
            text.clone_into(&mut self.last_text);
            let yearless = self.written_by.and_then(|time| self.format.read_yearless(text, time));
            self.last_parsed = yearless.or_else(|| self.format.read(text));
            if self.numeric_times != NumericTimes::Epochs {
                self.note_if_numeric(text);
            }
        }
        match self.last_parsed {
            Some(ParsedTime::Certain(time)) => Ok((Some(time), false)),
            Some(ParsedTime::Showing(time, order)) => {
                self.order = self.order.with(order);
                Ok((Some(time), false))
            }
            Some(ParsedTime::Ambiguous { day_first, month_first }) => {
                let time = if self.order.day_first { day_first } else { month_first };
                Ok((self.order.is_settled().then_some(time), true))
            }
            None if self.format.pattern.is_some() => Err("does not fit --time-format"),
            None if has_strange_abbreviation(text) => {
                Err("has an abbreviation that --timezone does not use; give the zone that uses it")
            }
            None => Err("is not a time that heyday knows; --time-format can describe it"),
        }
    }
}

fn has_strange_abbreviation(text: &[u8]) -> bool {
    let word = date::parse(text.trim_ascii()).and_then(|spelled| spelled.abbreviation);
    word.is_some_and(|word| zone::standard_offset(word).is_none())
}

/// As [`seconds`], or a number of calendar months or years.
pub fn length(text: &str) -> Result<Length, String> {
    if let Ok(span) = text.parse::<Span>()
        && let months @ 1.. = i32::from(span.get_years()) * 12 + span.get_months()
        && span.years(0).months(0).is_zero()
    {
        return Ok(Length::Months(months.unsigned_abs()));
    }
    seconds(text).map(Length::Seconds)
}

/// A length of time. A day is always 24 hours.
pub fn seconds(text: &str) -> Result<u64, String> {
    let span: Option<Span> = text.parse().ok();
    let duration = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    match duration.filter(|duration| duration.is_positive() && duration.subsec_nanos() == 0) {
        Some(duration) => Ok(duration.as_secs().unsigned_abs()),
        None => Err("write a whole number of seconds or more with its unit: 30s, 5m, 1h30m, 7d or 2w".into()),
    }
}

/// One time from the future would move every window ahead of the real events.
#[inline]
pub(crate) fn refuse_future(time: i64, now: i64) -> Outcome<i64> {
    let latest = now + 60 * MICROS_PER_SECOND;
    if time > latest { Err("is more than a minute ahead of the clock") } else { Ok(time) }
}
