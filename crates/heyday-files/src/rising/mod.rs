//! Lists of the items that are furthest above their own past.
//!
//! Bursts are detected in the counts, scope by scope. They are then put in order of time, beside the rows, whose
//! samples decide what is listed and flagged.

mod series;
mod timeline;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use heyday_core::{CountPlan, Error, MAX_SCOPES, Mode, Partial, ScopeValue};
use heyday_input::Report;
use heyday_text::Embedder;
use heyday_trend::{
    Bursts, Formula, Post, Precedents, Rules, STORY_ROWS, ScopeMask, Signal, StreamSamples, TrendFilter,
    TrendList, each_word, join_by_meaning,
};

use self::timeline::{Timeline, moment};
use crate::count::{Counted, count};
use crate::posts::{Limiter, Ordered};
use crate::spill::{Merge, Scratch, SortKey, Sorter};
use crate::{Pass, Run};

/// A bucket is cut as for a list this long, which leaves it thousands of keys.
const DEPTH: usize = 512;

#[derive(Clone, Copy)]
pub struct RisingOptions<'a> {
    pub formula: Formula,
    /// How many different users an item needs, if rows have users.
    pub min_users: usize,
    /// It joins stories across languages.
    pub embedder: Option<&'a dyn Embedder>,
}

/// The list of one window and scope.
pub struct RisingList {
    /// The bucket that ends the window.
    pub end: i64,
    pub scope: ScopeValue,
    pub trends: TrendList,
}

/// What a run found. Its lists are made one at a time, by [`for_each`](Self::for_each).
pub struct RisingLists<'a> {
    /// The time of the newest row.
    pub newest: Option<i64>,
    pub report: Report,
    /// Whether the per-user cap ran out of memory, and so let too much through.
    pub cap_fell_short: bool,
    run: &'a Run,
    options: RisingOptions<'a>,
    all_bursts: Merge,
    rows: Ordered,
}

/// The run must have a window.
pub fn rising<'a>(run: &'a Run, options: RisingOptions<'a>) -> Result<RisingLists<'a>> {
    let windows = run.count_plan.windows.expect("there is a window");
    let count_plan = CountPlan { windows: Some(windows.by_bucket()), ..CountPlan::top(DEPTH) };
    let scratch = Scratch::new(run.budget.spill_bytes, run.budget.page_bytes);
    let Counted { partials, newest, report, rows, cap_fell_short, .. } =
        count(run, count_plan, &Mode::Bounded, &scratch, Pass::First)?;
    let all_bursts = survey_all(run, options.formula, partials, newest.unwrap_or(0), &scratch)?;
    Ok(RisingLists { newest, report, cap_fell_short, run, options, all_bursts, rows })
}

/// In order of the windows' ends, then of scope.
fn survey_all(
    run: &Run,
    formula: Formula,
    mut partials: Merge,
    newest: i64,
    scratch: &Arc<Scratch>,
) -> Result<Merge> {
    let (windows, mut all_bursts, mut scopes) =
        (run.count_plan.windows.expect("there is a window"), Sorter::new(scratch), 0);
    while let Some(scope) = partials.peek().map(|key| key.scope.clone()) {
        scopes += 1;
        ensure!(scopes <= MAX_SCOPES, Error::TooManyScopes);
        let mut timeline = Timeline::new(windows, formula, run.count_plan.k, newest, run.budget.rank_bytes);
        loop {
            let partial = partials
                .next_if(|key| key.scope == scope)?
                .map(|bytes| Partial::from_bytes(&bytes))
                .transpose()?;
            while let Some((end, bursts)) =
                timeline.next_before(partial.as_ref().map_or(i64::MAX, |partial| partial.bucket))?
            {
                all_bursts.push(SortKey { end, scope: scope.clone(), bucket: 0 }, &bursts.to_bytes())?;
            }
            let Some(partial) = partial else { break };
            timeline.add(&partial)?;
        }
    }
    Ok(all_bursts.finish()?)
}

impl RisingLists<'_> {
    /// Visits the lists in order of their windows' ends, then of scope.
    pub fn for_each(&mut self, mut visit: impl FnMut(RisingList) -> Result<()>) -> Result<()> {
        let Self { run, options, all_bursts, rows, .. } = self;
        let windows = run.count_plan.windows.expect("there is a window");
        // The cap is the same as when counting, so it decides the same. Nothing else needs memory by now.
        let mut limiter = Limiter::new(run.posts.per_user, run.budget.post_bytes / 2);
        let (mut stream_samples, max_bytes) =
            (StreamSamples::for_window(windows.micros()), run.budget.rank_bytes);
        let (mut precedents, mut words) = (Precedents::default(), Vec::new());
        while let Some(SortKey { end, scope, .. }) = all_bursts.peek().cloned() {
            let times = windows.times(end);
            while let Some(row) = rows.next_before(times.end, &mut limiter)? {
                let scopes = row.scopes.iter().fold(ScopeMask::default(), |mask, scope| mask.with(scope));
                words.clear();
                row.items.iter().for_each(|(item, _)| each_word(item, |word| words.push(word)));
                stream_samples.add(
                    &Post {
                        time: row.time,
                        user: row.user,
                        id: &[],
                        minhash: row.minhash,
                        scopes,
                        words: &words,
                    },
                    limiter.judge(&row),
                );
                stream_samples.fit(max_bytes);
            }
            let bursts = all_bursts.next_if(|_| true)?.and_then(|bytes| Bursts::from_bytes(&bytes));
            let (now, mask) = (
                moment(&times, self.newest.unwrap_or(0)),
                scope.iter().fold(ScopeMask::default(), |mask, scope| mask.with(scope)),
            );
            let mut filter = TrendFilter {
                stream_samples: &mut stream_samples,
                rules: &Rules::default(),
                times,
                scope: mask,
                is_text: run.posts.kinds.is_some(),
                min_users: options.min_users,
                signals: &Signal::ALL,
                holds: false,
            };
            let mut trend_list = filter
                .trend_list(bursts.context("a temporary file is damaged")?, run.count_plan.k.max(STORY_ROWS));
            precedents.observe(mask.0, now, &trend_list.rising);
            precedents.estimate(now, &mut trend_list.rising);
            if let Some(embedder) = options.embedder {
                join_by_meaning(&mut trend_list.rising, embedder);
            }
            visit(RisingList { end, scope, trends: trend_list })?;
        }
        Ok(())
    }
}
