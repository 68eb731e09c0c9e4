//! What standard error says beside the lists.

use heyday_core::{CountPlan, List};
use heyday_input::Report;

use super::job::Job;
use crate::cli::Output;
use crate::input::skips;
use crate::output::{grouped, note};

/// How far some lists fall short of exact.
#[derive(Default)]
pub struct Doubts {
    lists: u64,
    unproven: u64,
    inexact: u64,
}

impl Doubts {
    pub fn add(&mut self, list: &List, count_plan: &CountPlan) {
        let by_count = count_plan.half_life_micros.is_none();
        self.lists += 1;
        self.unproven += u64::from(if by_count { !list.is_proven(count_plan.k) } else { list.lossy });
        self.inexact += u64::from(by_count && !list.is_exact(count_plan.k));
    }

    pub fn unproven(&self, count_plan: &CountPlan) -> Option<String> {
        let which = match (self.unproven, self.lists) {
            (0, _) => return None,
            (_, 1) => "the list is".into(),
            (1, lists) => format!("1 of {} lists is", grouped(lists)),
            (unproven, lists) => format!("{} of {} lists are", grouped(unproven), grouped(lists)),
        };
        let cause =
            count_plan.half_life_micros.map_or("", |_| ": rare keys were dropped, so scores may be low");
        Some(format!("{which} not fully proven{cause}"))
    }
}

pub fn after_files(job: &Job, report: &Report, doubts: &Doubts, newest: Option<i64>) {
    on_input(job, report, doubts.lists, newest);
    if let Some(unproven) = doubts.unproven(&job.count_plan) {
        note(format_args!("{unproven}; --exact settles it, and more --memory narrows the bounds"));
    } else if doubts.inexact > 0 && job.style.output == Output::Tsv {
        note("the items are proven, but some counts are lower bounds; other outputs show the upper ones");
    }
}

pub fn on_input(job: &Job, report: &Report, lists: u64, newest: Option<i64>) {
    report.notes().chain(skips(report)).for_each(note);
    if lists == 0 {
        let is_latest =
            newest.is_some() && job.count_plan.windows.is_some_and(|windows| windows.step().is_none());
        note(if is_latest { "no row was left to count in the window" } else { "no row was left to count" });
    }
}
