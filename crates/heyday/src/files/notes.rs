//! What standard error says beside the lists of files: rows that were left out, and lists that are not exact.

use heyday_core::{CountPlan, List};
use heyday_files::Run;
use heyday_input::Report;

use crate::input;
use crate::output::{grouped, note};

pub const CAP_FELL_SHORT: &str =
    "an hour had too many users and items for an exact --per-user, so it let more through; raise --memory";

/// How many of the printed lists fall short of exact.
pub struct Accuracy {
    plan: CountPlan,
    pub lists: u64,
    unproven: u64,
    pub inexact: u64,
}

impl Accuracy {
    pub fn new(plan: CountPlan) -> Self {
        Self { plan, lists: 0, unproven: 0, inexact: 0 }
    }

    pub fn add(&mut self, list: &List) {
        self.lists += 1;
        if self.plan.half_life_micros.is_some() {
            self.unproven += u64::from(list.lossy);
        } else {
            self.unproven += u64::from(!list.is_proven(self.plan.k));
            self.inexact += u64::from(!list.is_exact(self.plan.k));
        }
    }

    pub fn unproven_note(&self) -> Option<String> {
        let which = match (self.unproven, self.lists) {
            (0, _) => return None,
            (_, 1) => "the list is".into(),
            (1, lists) => format!("1 of {} lists is", grouped(lists)),
            (unproven, lists) => format!("{} of {} lists are", grouped(unproven), grouped(lists)),
        };
        let is_decayed = self.plan.half_life_micros.is_some();
        let cause = if is_decayed { ": rare keys were dropped, so scores may be low" } else { "" };
        Some(format!("{which} not fully proven{cause}"))
    }
}

pub fn on_input(run: &Run, report: &Report, lists: u64, newest: Option<i64>) {
    input::note_report(report);
    if lists == 0 {
        let is_latest =
            newest.is_some() && run.count_plan.windows.is_some_and(|windows| windows.step().is_none());
        note(if is_latest { "no row was left to count in the window" } else { "no row was left to count" });
    }
}
