//! Turning flags into one checked description of the work.

use std::io::{self, IsTerminal};
use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use heyday_engine::{MICROS_PER_SECOND, Query, Windows};
use heyday_input::{Spec, TimeFormat};
use jiff::Timestamp;

use crate::cli::{self, InputFlags, Output, TopFlags};
use crate::memory::Budget;
use crate::output::{self, Style};
use crate::source::Source;

pub struct Job {
    pub sources: Vec<Source>,
    pub spec: Arc<Spec>,
    pub query: Query,
    pub budget: Budget,
    pub style: Style,
    /// The wall clock when the job started.
    pub started: i64,
}

pub fn wall_clock() -> i64 {
    Timestamp::now().as_microsecond()
}

impl Job {
    pub fn new(flags: TopFlags) -> Result<Self> {
        let started = wall_clock();
        let half_life = flags.half_life.map(|seconds| seconds.saturating_mul(MICROS_PER_SECOND as u64));
        let query = Query {
            k: flags.k.get(),
            windows: windows(&flags)?,
            half_life_micros: half_life.and_then(NonZeroU64::new),
            algorithm: flags.algorithm,
        };
        let style = Style {
            output: flags.output.unwrap_or(if io::stdout().is_terminal() {
                Output::Table
            } else {
                Output::Tsv
            }),
            scope_field: flags.input.scope.as_ref().map(|field| field.text.clone()),
            is_composite: flags.input.key.len() > 1,
        };
        let mut spec = spec(flags.input, started)?;
        spec.needs_time |= query.windows.is_some() || half_life.is_some();
        spec.arrival_time = flags.follow;
        let threads = if flags.follow { NonZeroUsize::new(1) } else { flags.threads };
        let budget = Budget::new(flags.memory.as_u64(), threads)?;
        Ok(Self { sources: Source::all(flags.files)?, spec: Arc::new(spec), query, budget, style, started })
    }
}

fn windows(flags: &TopFlags) -> Result<Option<Windows>> {
    let windows = match (flags.window, flags.every) {
        (Some(window), None) => Windows::latest(window),
        (Some(window), Some(step)) => Windows::every(window, step),
        (None, Some(step)) if !flags.follow => Windows::every(step, step),
        _ => return Ok(None),
    };
    let windows = windows.map_err(|error| match error {
        heyday_engine::Error::TooManyBuckets(_) => {
            anyhow!("{error}; shorten --window, or give a longer --every that divides it")
        }
        _ => error.into(),
    })?;
    let times = windows.times(0);
    let seconds = (times.end - times.start) / MICROS_PER_SECOND;
    if flags.window.is_some_and(|asked| asked != seconds as u64) {
        let length = jiff::SignedDuration::from_secs(seconds);
        output::note(format_args!("--window is rounded up to {length:#}, a whole number of buckets"));
    }
    Ok(Some(if flags.follow { windows.only_latest() } else { windows }))
}

fn spec(flags: InputFlags, now: i64) -> Result<Spec> {
    let time_format = TimeFormat { pattern: flags.time_format, zone: flags.timezone };
    let since = flags.since.map(|text| moment("--since", &text, &time_format, now)).transpose()?;
    let until = flags.until.map(|text| moment("--until", &text, &time_format, now)).transpose()?;
    let period = since.or(until).map(|_| since.unwrap_or(i64::MIN)..until.unwrap_or(i64::MAX));
    ensure!(period.as_ref().is_none_or(|period| !period.is_empty()), "--since must be before --until");
    Ok(Spec {
        format: flags.format,
        separator: flags.separator,
        no_header: flags.no_header,
        no_quotes: flags.no_quotes,
        keys: flags.key,
        time: flags.time,
        weight: flags.weight,
        scope: flags.scope,
        filters: flags.filters,
        time_format,
        needs_time: period.is_some(),
        period,
        arrival_time: false,
        strict: flags.strict,
    })
}

/// A time, or a duration before `now`.
fn moment(flag: &str, text: &str, format: &TimeFormat, now: i64) -> Result<i64> {
    if let Ok(seconds) = cli::seconds(text.trim_start_matches('-').trim_end_matches(" ago")) {
        return Ok(now.saturating_sub((seconds as i64).saturating_mul(MICROS_PER_SECOND)));
    }
    let time = match text.parse() {
        _ if text == "now" => Some(now),
        // Nobody types these to mean August 1970.
        Ok(19_000_101..21_000_101) => format.parse(&format!("{text}T00:00")),
        Ok(1_900..2_100) => {
            output::note(format_args!(
                "{flag} {text} is read as epoch seconds; for the year, write {text}-01-01"
            ));
            format.parse(text)
        }
        _ => format.parse(text),
    };
    time.with_context(|| {
        format!("{flag} {text}: write a time such as 2026-03-01T14:00, or a duration such as 2h")
    })
}
