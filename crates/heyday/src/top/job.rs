//! Turning flags into one checked description of the work.

use std::io::{self, IsTerminal};
use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use heyday_core::{Algorithm, CountPlan, Length, MICROS_PER_SECOND, Windows};
use heyday_db::wall_clock;
use heyday_input::Spec;
use jiff::tz::TimeZone;

use crate::cli::{ListFlags, Output};
use crate::memory::Budget;
use crate::output::{self, Style};
use crate::source::Source;
use crate::{input, posts};

pub struct Job {
    pub sources: Vec<Source>,
    pub spec: Arc<Spec>,
    pub count_plan: CountPlan,
    pub posts: posts::Settings,
    pub budget: Budget,
    pub style: Style,
    /// The wall clock when the job started.
    pub started: i64,
    pub zone: &'static TimeZone,
}

/// What only `heyday top` has.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    pub follows: bool,
    pub half_life_seconds: Option<u64>,
    pub algorithm: Option<Algorithm>,
}

impl Job {
    pub fn new(flags: ListFlags, extras: Extras) -> Result<Self> {
        let started = wall_clock();
        let half_life =
            extras.half_life_seconds.map(|seconds| seconds.saturating_mul(MICROS_PER_SECOND as u64));
        // Queries are copied freely, and a process has one job.
        let zone = &*Box::leak(Box::new(flags.input.timezone.clone()));
        let count_plan = CountPlan {
            k: flags.k.get(),
            windows: windows(&flags, extras.follows, zone, started)?,
            half_life_micros: half_life.and_then(NonZeroU64::new),
            algorithm: extras.algorithm,
        };
        let posts =
            posts::Settings { kinds: flags.input.kinds(), per_user: flags.per_user, needs_samples: false };
        let style = Style {
            output: flags.output.unwrap_or(if io::stdout().is_terminal() {
                Output::Table
            } else {
                Output::Tsv
            }),
            scope_field: flags.input.scope.as_ref().map(|field| field.text.clone()),
            is_composite: flags.input.key.len() > 1,
            is_text: posts.kinds.is_some(),
        };
        let mut spec = input::spec(flags.input, started)?;
        spec.needs_time |= count_plan.windows.is_some() || half_life.is_some();
        spec.arrival_time = extras.follows;
        let threads = if extras.follows { NonZeroUsize::new(1) } else { flags.threads };
        let budget = Budget::new(flags.memory.as_u64(), threads, style.is_text || spec.user.is_some())?;
        Ok(Self {
            sources: Source::all(flags.files)?,
            spec: Arc::new(spec),
            count_plan,
            posts,
            budget,
            style,
            started,
            zone,
        })
    }

    /// The end of the last list's window. If no row's time is known, there is no such window.
    pub fn last_end(&self, newest: Option<i64>) -> Option<i64> {
        let Some(windows) = self.count_plan.windows else { return Some(0) };
        Some(windows.end_after(windows.bucket_of(newest?)))
    }
}

/// The windows that end on multiples of a step, in UTC.
pub fn series(window: Length, step: Length) -> Result<Windows> {
    let windows = match (window, step) {
        (Length::Seconds(window), Length::Seconds(step)) => Windows::every(window, step),
        (Length::Months(window), Length::Months(step)) => Windows::every_months(window, step),
        _ => bail!("months differ in length, so give both --window and --every in months, or neither"),
    };
    windows.map_err(with_advice)
}

fn with_advice(error: heyday_core::Error) -> anyhow::Error {
    match error {
        heyday_core::Error::TooManyBuckets(_) => {
            anyhow!("{error}; shorten --window, or give a longer --every that divides it")
        }
        _ => error.into(),
    }
}

fn windows(flags: &ListFlags, follows: bool, zone: &'static TimeZone, now: i64) -> Result<Option<Windows>> {
    let windows = match (flags.window, flags.every) {
        (Some(Length::Seconds(window)), None) => Windows::latest(window).map_err(with_advice)?,
        (Some(Length::Months(_)), None) => {
            bail!("months differ in length; give --window in days, or add --every 1mo for calendar months")
        }
        (Some(window), Some(step)) => series(window, step)?,
        (None, Some(step)) if !follows => series(step, step)?,
        _ => return Ok(None),
    };
    let seconds = windows.micros() / MICROS_PER_SECOND;
    if matches!(flags.window, Some(Length::Seconds(asked)) if asked != seconds as u64) {
        let length = jiff::SignedDuration::from_secs(seconds);
        output::note(format_args!("--window is rounded up to {length:#}, a whole number of buckets"));
    }
    let windows = windows.in_zone(zone, now);
    Ok(Some(if follows { windows.only_latest() } else { windows }))
}
