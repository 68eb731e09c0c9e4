//! Turning flags into one checked description of the work.

use std::io::{self, IsTerminal};
use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use heyday_engine::{Algorithm, MICROS_PER_SECOND, Query, Windows};
use heyday_input::Spec;
use heyday_store::wall_clock;

use crate::cli::{ListFlags, Output};
use crate::memory::Budget;
use crate::output::{self, Style};
use crate::source::Source;
use crate::{input, posts};

pub struct Job {
    pub sources: Vec<Source>,
    pub spec: Arc<Spec>,
    pub query: Query,
    pub posts: posts::Settings,
    pub budget: Budget,
    pub style: Style,
    /// The wall clock when the job started.
    pub started: i64,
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
        let query = Query {
            k: flags.k.get(),
            windows: windows(&flags, extras.follows)?,
            half_life_micros: half_life.and_then(NonZeroU64::new),
            algorithm: extras.algorithm,
        };
        let posts =
            posts::Settings { kinds: flags.input.kinds(), per_user: flags.per_user, needs_evidence: false };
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
        spec.needs_time |= query.windows.is_some() || half_life.is_some();
        spec.arrival_time = extras.follows;
        let threads = if extras.follows { NonZeroUsize::new(1) } else { flags.threads };
        let budget = Budget::new(flags.memory.as_u64(), threads, style.is_text || spec.user.is_some())?;
        Ok(Self {
            sources: Source::all(flags.files)?,
            spec: Arc::new(spec),
            query,
            posts,
            budget,
            style,
            started,
        })
    }
}

fn windows(flags: &ListFlags, follows: bool) -> Result<Option<Windows>> {
    let windows = match (flags.window, flags.every) {
        (Some(window), None) => Windows::latest(window),
        (Some(window), Some(step)) => Windows::every(window, step),
        (None, Some(step)) if !follows => Windows::every(step, step),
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
    Ok(Some(if follows { windows.only_latest() } else { windows }))
}
