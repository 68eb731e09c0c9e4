//! Counting the past of a new alias.
//!
//! A post with a term and its alias must count once, for which a hidden scope counts how often they came together: see
//! [`Aliases`](heyday_query::Aliases). When an alias is made, the next checkpoint fills that scope in from the log.

use std::collections::BTreeSet;

use heyday_core::{Admitted, Horizon, Memtable, Resolution, Verdict};

use crate::{Disk, Error, Form, Moderation, Recounts, refold, wal};

/// Counting, for some new groups, the posts that the log has from before them. Leaving a post out only widens bounds.
pub(crate) struct Backfill<'a> {
    pub stream: &'a str,
    pub targets: &'a BTreeSet<String>,
    pub moderation: &'a Moderation,
    pub recounts: &'a Recounts,
    /// The hour that is being recounted, whose counts are about to be replaced.
    pub pinned: Option<i64>,
    /// The position from which the history has all that the log has.
    pub reach: u64,
    pub horizon: Horizon,
    pub max_bytes: usize,
}

impl Backfill<'_> {
    /// Gives `add` the hidden scopes' counts, some at a time.
    pub fn run(
        &self,
        disk: &dyn Disk,
        mut add: impl FnMut(&Memtable) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let aliases = self.moderation.aliases(true);
        let mut cells = Memtable::default();
        let end = self.targets.iter().map(|target| aliases.formed_at(target.as_bytes())).max().unwrap_or(0);
        wal::each_batch(disk, self.reach..end, |position, mut record| {
            if record.stream != self.stream || record.form != Form::Events {
                return Ok(());
            }
            refold::items(&mut record.events);
            let events = &mut record.events;
            let arrival = record.arrival;
            events.verdicts.resize(events.items.len(), Verdict::Counted);
            for row in 0..events.rows() {
                let time = events.time(row, arrival);
                let is_pinned = self.pinned == Some(Resolution::Hour.bucket_of(time).number);
                if is_pinned
                    || !self.recounts.may_retract(time, position)
                    || self.moderation.was_banned(events.user(row))
                {
                    events.verdicts[events.items.row(row)].fill(Verdict::Banned);
                }
            }
            let is_new = |target: &[u8]| {
                position < aliases.formed_at(target)
                    && str::from_utf8(target).is_ok_and(|it| self.targets.contains(it))
            };
            cells.add(
                &aliases.overlaps_of(&Admitted::new(record.events, arrival, self.horizon), is_new),
                usize::MAX / 2,
            )?;
            if cells.memory_bytes() > self.max_bytes { add(&std::mem::take(&mut cells)) } else { Ok(()) }
        })?;
        add(&cells)
    }
}
