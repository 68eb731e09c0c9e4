//! What grew in a window of some files. They are read once, into a [`Spool`], which is then scanned as a server's log is.

mod spool;

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use heyday_core::{MICROS_PER_SECOND, Resolution, round_down};
use heyday_input::Report;
use heyday_query::{Events, ExplainQuery, Explanation};

use self::spool::{Spool, SpooledEvents};
use crate::{Input, Read};

/// Without a length, a window is the longest of these that the input has four times.
const USUAL_SECONDS: [i64; 6] = [3_600, 1_800, 900, 300, 60, 10];

/// What the user has said of the window.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub since: Option<i64>,
    pub until: Option<i64>,
    pub micros: Option<i64>,
}

pub struct Explained {
    pub report: Report,
    /// Those that were looked at.
    pub fields: Vec<String>,
    /// With its window. Skipped rows may be why there is none.
    pub outcome: Result<(Range<i64>, Explanation)>,
}

impl Span {
    /// `times` are those of the input's rows. By default it ends as `top`'s would, but within a minute of the newest.
    fn window(self, times: Range<i64>) -> Result<Range<i64>> {
        let lengths = USUAL_SECONDS.map(|seconds| seconds * MICROS_PER_SECOND);
        let usual = lengths.into_iter().find(|micros| 4 * micros <= times.end - times.start);
        let micros = self.micros.or(usual).unwrap_or(lengths[lengths.len() - 1]);
        let bucket = Resolution::of_window(micros).micros().min(Resolution::Minute.micros());
        let last_end = round_down(times.end - 1, bucket) + bucket;
        ensure!(
            self.since.and(self.until).and(self.micros).is_none(),
            "give two of --since, --until and --window at most"
        );
        let window = match (self.since, self.until) {
            (Some(since), Some(until)) => since..until,
            (Some(since), None) => since..self.micros.map_or(last_end, |micros| since + micros),
            (None, Some(until)) => until - micros..until,
            (None, None) => last_end - micros..last_end,
        };
        let at = |time| jiff::Timestamp::from_microsecond(time).unwrap_or_default();
        ensure!(
            window.start < times.end && window.end > times.start,
            "the input has no rows in that window; they are from {} to {}",
            at(times.start),
            at(times.end - 1)
        );
        // Periods of a window that is partly empty would be too long.
        Ok(window.start.max(round_down(times.start, bucket))..window.end.min(last_end))
    }
}

/// The input's spec must explore.
pub fn explain(input: Input<'_>, span: Span) -> Result<Explained> {
    let in_memory_bytes = input.budget.spill_bytes / input.budget.threads;
    let read = input.read(|| Spool::new(in_memory_bytes), Spool::push)?;
    let mut fields = Vec::from_iter(read.sinks.iter().flat_map(Spool::names).cloned());
    fields.sort();
    fields.dedup();
    let outcome = explain_spools(&read, &fields, span, input.budget.cap_bytes / 5 * 2);
    Ok(Explained { report: read.report, fields, outcome })
}

fn explain_spools(
    read: &Read<Spool>,
    fields: &[String],
    span: Span,
    memory_bytes: usize,
) -> Result<(Range<i64>, Explanation)> {
    let spools = &read.sinks;
    let end = read.newest.context("the input has no rows")? + 1;
    let minute = Resolution::Minute.micros();
    let left_out_times =
        Vec::from_iter(read.left_out_minutes.iter().map(|&it| it * minute..end.min((it + 1) * minute)));
    let starts =
        spools.iter().filter_map(Spool::first_time).chain(left_out_times.first().map(|times| times.start));
    let times = starts.min().unwrap_or(end - 1)..end;
    let window = span.window(times)?;

    let query =
        ExplainQuery { window: window.clone(), fields, left_out_times: &left_out_times, memory_bytes };
    let open = |times| Ok(Box::new(SpooledEvents::new(spools, times)) as Box<dyn Events>);
    Ok((window, heyday_query::explain(&open, &query)?))
}
