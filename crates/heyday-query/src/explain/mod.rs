//! Naming the few conditions that account for what grew in a window.
//!
//! The window is held against earlier periods of its own length. Their events are scanned three times:
//!
//! 1. [`periods`] finds which of them have events, and how many.
//! 2. [`sample`] draws some thousands from each, and [`search`] finds the causes among those.
//! 3. [`count`] counts each cause's events exactly, and finds when it began.
//!
//! So a sample decides which causes are named, but no figure comes from it. The method follows hierarchical heavy hitters
//! (Cormode, Korn, Muthukrishnan and Srivastava, 2003) and MacroBase's DIFF (Abuzaid and others, 2018).

mod count;
mod levels;
mod periods;
mod sample;
mod search;
mod tally;

use std::ops::Range;

use heyday_core::{Amount, Batch, MICROS_PER_SECOND, MILLION, Scope};
use heyday_input::Filter;
use heyday_trend::Rules;

use self::periods::Periods;
use self::sample::Sample;
use crate::execution::Execution;
use crate::scan::Selector;
use crate::{Columns, Events, ReadError, Selection, SummarySource};

/// Events are accepted up to a minute ahead of the clock.
const MOST_AHEAD: i64 = 61 * MICROS_PER_SECOND;

/// What grew in a window. Like the figures of rising items, these are of the positive weights.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Explanation {
    pub total: Amount,
    /// The median of the other periods' totals.
    pub baseline: f64,
    /// The largest first.
    pub causes: Vec<Cause>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    /// One or two, as `--where` takes them.
    pub conditions: Vec<String>,
    /// Exactly, of all the window's events that meet them.
    pub count: Amount,
    pub baseline: f64,
    pub started_at: i64,
}

/// Gives the events at some times.
pub type OpenEvents<'a, 'e> = &'a dyn Fn(Range<i64>) -> Result<Box<dyn Events + 'e>, ReadError>;

/// Which events to explain, and by what.
pub struct ExplainQuery<'a> {
    pub window: Range<i64>,
    /// Those that a cause may name.
    pub fields: &'a [String],
    /// The times of any events that were left out beforehand. A period among these is quiet, and no gap in the data.
    pub left_out_times: &'a [Range<i64>],
    pub memory_bytes: usize,
}

/// Some events, and which of them a question is about.
struct Scan<'a> {
    events: Box<dyn Events + 'a>,
    selector: &'a Selector<'a>,
}

/// A batch, its time of arrival, and its rows that are selected.
#[derive(Clone, Copy)]
struct Rows<'a> {
    batch: &'a Batch,
    arrival: i64,
    selected: &'a [u32],
}

impl Rows<'_> {
    /// In millionths. A negative weight counts for nothing.
    #[inline]
    fn millionths(self, row: usize) -> i128 {
        self.batch.given_weight(row).map_or(MILLION.into(), |weight| weight.millionths().max(0))
    }

    #[inline]
    fn weight(self, row: usize) -> f64 {
        if self.batch.weights.is_empty() { 1.0 } else { self.millionths(row) as f64 / MILLION as f64 }
    }

    #[inline]
    fn time(self, row: usize) -> i64 {
        self.batch.time(row, self.arrival)
    }
}

impl Scan<'_> {
    /// Visits each batch, with these fields in it. Each part has a selector and a `State` of its own.
    fn each_batch<State>(
        &self,
        fields: &[&str],
        start: impl Fn() -> State + Sync,
        visit: impl Fn(&mut State, &Selector<'_>, Rows<'_>) + Sync,
    ) -> Result<(), ReadError> {
        let columns = Columns { times: true, ..self.selector.columns_with(fields) };
        self.events.for_each_part(&|part| {
            let selector = self.selector.clone();
            let times = self.events.parts()[part].times.as_ref();
            let mut state = start();
            let mut selected = Vec::new();
            self.events.read(part, &columns, &mut |batch, arrival| {
                selector.select(batch, arrival, times, &mut selected);
                visit(&mut state, &selector, Rows { batch, arrival, selected: &selected });
                Ok(())
            })
        })
    }
}

fn explain_selected(
    open: OpenEvents<'_, '_>,
    selector: &Selector<'_>,
    query: &ExplainQuery<'_>,
) -> Result<Explanation, ReadError> {
    let (scan, periods) = Periods::find(open, selector, query)?;
    let fields =
        Vec::from_iter(query.fields.iter().map(String::as_str).filter(|name| Filter::can_name(name)));
    let sample = Sample::draw(&scan, &periods, &fields, query.memory_bytes)?;
    let mut causes = count::causes(&scan, &periods, search::causes(&sample, &periods))?;
    causes.sort_by_key(|cause| std::cmp::Reverse(cause.count));
    Ok(Explanation { total: periods.total, baseline: periods.usual(&periods.weights), causes })
}

/// For events that no moderator has judged.
pub fn explain(open: OpenEvents<'_, '_>, query: &ExplainQuery<'_>) -> Result<Explanation, ReadError> {
    let (scope, rules) = (Scope::world(), Rules::default());
    explain_selected(open, &Selector::new(&scope, Selection::default(), &rules, None), query)
}

impl<S: SummarySource> Execution<'_, S> {
    pub fn causes(&self, fields: &[String]) -> Result<Explanation, ReadError> {
        let mut window = self.window();
        if window.is_empty() {
            return Ok(Explanation::default());
        }
        // A window that ends with the hour that is filling would be held against longer periods.
        if let Some(now) = self.snapshot.coverage.as_of.filter(|&now| now > window.start) {
            window.end = window.end.min(now + MOST_AHEAD);
        }
        let query =
            ExplainQuery { window, fields, left_out_times: &[], memory_bytes: 2 * self.executor.sum_bytes };
        explain_selected(&|times| self.source.events(self.query, times), &self.selector(None)?, &query)
    }
}
