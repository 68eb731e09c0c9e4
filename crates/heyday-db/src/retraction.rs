//! Finding in the log what was counted for some banned users.

use heyday_core::{Admitted, Horizon, Memtable, Verdict};
use heyday_query::Aliases;

use crate::moderation::{Retraction, Retractions};
use crate::{Disk, Error, Form, LoggedBatch, Recounts, refold, wal};

pub(crate) struct RetractionScan<'a> {
    pub stream: &'a str,
    pub recounts: &'a Recounts,
    pub retractions: &'a Retractions,
    pub aliases: &'a Aliases,
    /// That of the stream's segments. Every bucket that it keeps has all that was counted.
    pub horizon: Horizon,
    pub max_bytes: usize,
}

impl RetractionScan<'_> {
    /// Gives `retract` the exact counts, some at a time.
    pub fn run(
        &self,
        disk: &dyn Disk,
        mut retract: impl FnMut(&Memtable) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let ranges = || self.retractions.values().map(|retraction| &retraction.positions);
        let positions = ranges().map(|pending| pending.start).min().unwrap_or(0)
            ..ranges().map(|pending| pending.end).max().unwrap_or(0);
        let mut cells = Memtable::default();
        wal::each_batch(disk, positions, |position, record| {
            if let Some(pending) = self.pending(position, record) {
                cells.add([&pending].into_iter().chain(&self.aliases.overlaps(&pending)), usize::MAX / 2)?;
            }
            if cells.memory_bytes() > self.max_bytes { retract(&std::mem::take(&mut cells)) } else { Ok(()) }
        })?;
        retract(&cells)
    }

    /// The record with only the banned users' items counting, if it has any.
    fn pending(&self, position: u64, mut record: LoggedBatch) -> Option<Admitted> {
        if self.aliases.is_text && record.stream == self.stream {
            refold::items(&mut record.events);
        }
        let LoggedBatch { stream, arrival, mut events, form, sent, .. } = record;
        // Workers' samples name users too, but are not what was counted.
        (stream == self.stream && form == Form::Events && !events.users.is_empty()).then_some(())?;
        let is_pending = |&row: &usize| {
            let covers = |retraction: &Retraction| {
                retraction.positions.contains(&position)
                    && sent.get(row).is_none_or(|&sent| sent < retraction.sent_before)
            };
            self.retractions.get(events.user(row)).is_some_and(covers)
                && self.recounts.may_retract(events.time(row, arrival), position)
        };
        let items =
            Vec::from_iter((0..events.rows()).filter(is_pending).flat_map(|row| events.items.row(row)));
        items.first()?;
        let mut verdicts = vec![Verdict::Banned; events.items.len()];
        items.into_iter().for_each(|item| verdicts[item] = events.verdict(item));
        events.verdicts = verdicts;
        Some(Admitted::new(events, arrival, self.horizon))
    }
}
