//! `heyday rising`.
//!
//! The counts are surveyed scope by scope. The surveys are then put in order of time, beside the rows, whose
//! evidence decides what is listed and flagged.

mod series;
mod timeline;

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use heyday_core::{CountPlan, Error, Length, MAX_SCOPES, Mode, Partial};
use heyday_trend::{
    Bursts, Formula, Post, Precedents, Rules, STORY_ROWS, ScopeMask, Signal, StreamSamples, TrendFilter,
    TrendList, each_word, join_by_meaning,
};

use self::timeline::{Timeline, moment};
use crate::cli::{Output, RisingFlags};
use crate::embeddings::Foreground;
use crate::output::{Printer, grouped, note};
use crate::posts::{Limiter, Ordered};
use crate::spill::{Merge, Scratch, SortKey, Sorter};
use crate::top::count::{Counted, count};
use crate::top::job::{Extras, Job};
use crate::top::{notes, with_advice};

const DEFAULT_WINDOW: Length = Length::Seconds(3_600);
const MAX_K: usize = 10_000;
/// A bucket is cut as for a list this long, which leaves it thousands of keys.
const DEPTH: usize = 512;

pub fn run(RisingFlags { mut list, score, min_users, stories, embeddings }: RisingFlags) -> Result<()> {
    ensure!(list.k.get() <= MAX_K, "-k may be 10,000 at most");
    list.window = list.window.or(list.every).or(Some(DEFAULT_WINDOW));
    let mut job = Job::new(list, Extras::default())?;
    ensure!(job.style.is_text || !stories && embeddings.is_none(), "--stories and --embeddings need --text");
    job.posts.needs_samples = job.style.is_text || job.spec.user.is_some();
    let windows = job.count_plan.windows.expect("there is a window");
    let count_plan = CountPlan { windows: Some(windows.by_bucket()), ..CountPlan::top(DEPTH) };

    let model = embeddings.as_deref().map(Foreground::start).transpose()?;
    let scratch = Scratch::new(job.budget.spill_bytes, job.budget.page_bytes);
    let Counted { partials, newest, report, rows, cap_doubt, .. } =
        count(&job, count_plan, &Mode::Bounded, &scratch, false).map_err(with_advice)?;
    ensure!(report.usable() > 0, "the input has no rows");
    let all_bursts = survey_all(&job, score, partials, newest.unwrap_or(0), &scratch).map_err(with_advice)?;

    let mut lists = Lists {
        job: &job,
        min_users: min_users.into(),
        is_folded: stories,
        model,
        newest,
        all: 0,
        learning: 0,
        last_note: None,
    };
    // A reader that leaves early, as `head` does, should still hear of skipped rows.
    let outcome = lists.print(all_bursts, rows);
    notes::on_input(&job, &report, lists.all, newest);
    cap_doubt.map(String::from).into_iter().chain(lists.note()).for_each(note);
    outcome
}

/// In order of the windows' ends, then of scope.
fn survey_all(
    job: &Job,
    formula: Formula,
    mut partials: Merge,
    newest: i64,
    scratch: &Arc<Scratch>,
) -> Result<Merge> {
    let (windows, mut all_bursts, mut scopes) =
        (job.count_plan.windows.expect("there is a window"), Sorter::new(scratch), 0);
    while let Some(scope) = partials.peek().map(|key| key.scope.clone()) {
        scopes += 1;
        ensure!(scopes <= MAX_SCOPES, Error::TooManyScopes);
        let mut timeline = Timeline::new(windows, formula, job.count_plan.k, newest, job.budget.rank_bytes);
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

struct Lists<'a> {
    job: &'a Job,
    min_users: usize,
    is_folded: bool,
    model: Option<Foreground>,
    newest: Option<i64>,
    /// How many have been printed, and how many of those are still learning.
    all: u64,
    learning: u64,
    last_note: Option<&'static str>,
}

impl Lists<'_> {
    fn print(&mut self, mut all_bursts: Merge, mut rows: Ordered) -> Result<()> {
        let (job, mut out) = (self.job, BufWriter::with_capacity(64 << 10, io::stdout().lock()));
        let (windows, mut printer) =
            (job.count_plan.windows.expect("there is a window"), Printer::new(&job.style, job.count_plan));
        // The cap is the same as when counting, so it decides the same. Nothing else needs memory by now.
        let mut limiter = Limiter::new(job.posts.per_user, job.budget.post_bytes / 2);
        let (mut stream_samples, max_bytes) =
            (StreamSamples::for_window(windows.micros()), job.budget.rank_bytes);
        let (mut precedents, mut words) = (Precedents::default(), Vec::new());
        if all_bursts.peek().is_none()
            && let Some(end) = job.last_end(self.newest)
        {
            printer.print_trends(&mut out, (&TrendList::default(), false), (end, &None), self.newest)?;
        }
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
                is_text: job.style.is_text,
                min_users: self.min_users,
                signals: &Signal::ALL,
                holds: false,
            };
            let mut trend_list = filter
                .trend_list(bursts.context("a temporary file is damaged")?, job.count_plan.k.max(STORY_ROWS));
            precedents.observe(mask.0, now, &trend_list.rising);
            precedents.estimate(now, &mut trend_list.rising);
            if let Some(model) = &mut self.model {
                join_by_meaning(&mut trend_list.rising, model);
                model.check()?;
            }
            (self.all, self.learning, self.last_note) =
                (self.all + 1, self.learning + u64::from(trend_list.is_learning), trend_list.note());
            printer.print_trends(&mut out, (&trend_list, self.is_folded), (end, &scope), self.newest)?;
        }
        Ok(out.flush()?)
    }

    /// What `tsv` has no place for.
    fn note(&self) -> Option<String> {
        match (self.all, self.learning, self.last_note) {
            _ if self.job.style.output != Output::Tsv => None,
            (1, _, Some(note)) => Some(note.into()),
            (_, 0, _) => None,
            (1, ..) => {
                Some("the list is still learning: it has less than a week of the past to go on".into())
            }
            (all, learning, _) => Some(format!(
                "{} of {} lists are still learning: they have less than a week of the past to go on",
                grouped(learning),
                grouped(all)
            )),
        }
    }
}
