//! Taking back what was counted for banned users. Their events are found in the log, and written as segments that are
//! subtracted from the others of their buckets.

use heyday_core::{Admitted, Memtable, Sum, Verdict};
use heyday_query::Aliases;

use crate::compaction::Compactor;
use crate::history::SegmentKind;
use crate::moderation::{Retraction, Retractions};
use crate::{Form, LoggedBatch, Result, refold, wal};

impl Compactor<'_, '_> {
    pub fn retract(&mut self, retractions: &Retractions, aliases: &Aliases) -> Result<()> {
        let start = retractions.values().map(|it| it.positions.start).min().unwrap_or(0);
        let end = retractions.values().map(|it| it.positions.end).max().unwrap_or(0);
        let mut cells = Memtable::default();
        wal::each_batch(self.disk, start..end, |position, mut record| {
            // Workers' samples name users too, but are not what was counted.
            if record.stream != self.name || record.form != Form::Events || record.events.users.is_empty() {
                return Ok(());
            }
            if aliases.is_text {
                refold::items(&mut record.events);
            }
            if let Some(pending) = self.pending(retractions, position, record) {
                cells.add([&pending].into_iter().chain(&aliases.overlaps(&pending)), usize::MAX / 2)?;
            }
            if cells.memory_bytes() > self.sum_bytes {
                self.retract_cells(&std::mem::take(&mut cells))?;
            }
            Ok(())
        })?;
        self.retract_cells(&cells)
    }

    /// The record with only the banned users' items counting, if it has any.
    fn pending(&self, retractions: &Retractions, position: u64, record: LoggedBatch) -> Option<Admitted> {
        let LoggedBatch { arrival, mut events, sent, .. } = record;
        let is_pending = |&row: &usize| {
            let covers = |it: &Retraction| {
                it.positions.contains(&position) && sent.get(row).is_none_or(|&sent| sent < it.sent_before)
            };
            retractions.get(events.user(row)).is_some_and(covers)
                && self.manifest.recounts.may_retract(events.time(row, arrival), position)
        };
        let rows = (0..events.rows()).filter(is_pending);
        let items = Vec::from_iter(rows.flat_map(|row| events.items.row(row)));
        if items.is_empty() {
            return None;
        }
        let mut verdicts = vec![Verdict::Banned; events.items.len()];
        for item in items {
            verdicts[item] = events.verdict(item);
        }
        events.verdicts = verdicts;
        // Every bucket that the segments' horizon keeps has all that was counted.
        Some(Admitted::new(events, arrival, self.manifest.horizon))
    }

    /// Takes exact counts out of their buckets. Rewriting a week of segments for that would take minutes.
    fn retract_cells(&mut self, cells: &Memtable) -> Result<()> {
        for (bucket, scopes) in cells.roll_up(self.manifest.horizon) {
            let mut new = self.writing.new_segment(SegmentKind::Retraction);
            for (scope, parts) in scopes {
                let mut sum = Sum::new(usize::MAX);
                parts.iter().try_for_each(|part| sum.add_counter(part))?;
                new.add(scope, &sum.summary())?;
            }
            self.manifest.push(new.finish(self.name, bucket)?);
        }
        Ok(())
    }
}
