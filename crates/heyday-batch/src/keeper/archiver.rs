//! From the log to the archive.
//!
//! The archive's last commit says how far each source has come, so whatever is read twice is passed over. A row from
//! Kafka goes by its partition and offset rather than by its place in the log, which lets replicas share an archive.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use heyday_store::{Counts, Offsets, Record, Tail, offset_in, rest, rest_until};

use super::{Keeper, tail_of};
use crate::archive::{Head, Sorter};

/// So much of the log is archived at once, however soon that is.
const PROMPT_BYTES: u64 = 64 << 20;
const CHUNK_BYTES: usize = 6 << 20;
const RETRY: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(10)];

/// What is to be added to one stream.
struct Intake {
    sorter: Sorter,
    from: Offsets,
    to: Offsets,
    is_from_kafka: bool,
    /// The number of the commit that `from` is of.
    commit: u64,
}

impl Intake {
    fn start_of(&self, source: &str, partition: i32) -> i64 {
        offset_in(&self.from, source, partition)
    }

    fn reach(&mut self, source: &str, partition: i32, next: i64) {
        let start = self.start_of(source, partition);
        self.to
            .entry(source.into())
            .or_default()
            .entry(partition)
            .and_modify(|it| *it = next.max(*it))
            .or_insert(next.max(start));
    }

    fn add_logged(&mut self, record: &Record, source: &str, position: i64) -> Result<()> {
        if position >= self.start_of(source, 0) {
            self.sorter.add(record, 0..record.events.rows(), (source, 0), |_| position)?;
            self.reach(source, 0, position + 1);
        }
        Ok(())
    }

    fn add_fed(&mut self, record: &Record, source: &str) -> Result<()> {
        let (times, mut end) = (format!("sent:{source}"), 0);
        for run in record.offsets.chunk_by(|a, b| a.0 == b.0) {
            let (partition, start) = (run[0].0, end);
            let new = start + run.partition_point(|&(_, offset)| offset < self.start_of(source, partition));
            end += run.len();
            ensure!(
                record.sent[start..new].iter().all(|&sent| sent <= self.start_of(&times, partition)),
                "the archive has older records at the same offsets of `{source}`, so the topic was made anew; give another --archive"
            );
            if let Some(&sent) = record.sent[new..end].iter().max() {
                self.sorter.add(record, new..end, (source, partition), |row| record.offsets[row].1)?;
                self.reach(source, partition, record.offsets[end - 1].1 + 1);
                self.reach(&times, partition, sent);
                self.is_from_kafka = true;
            }
        }
        Ok(())
    }
}

impl Keeper {
    pub(super) fn archive_until(&self, counts: &Counts, is_over: &AtomicBool) {
        let (tail, mut failures) = (tail_of(counts), 0);
        loop {
            self.is_hurried.store(false, Ordering::SeqCst);
            let is_due = || {
                self.is_hurried.load(Ordering::SeqCst)
                    || tail.bytes() >= PROMPT_BYTES.min(tail.max_bytes() / 8)
                    || self.has_new_bans(counts)
            };
            let goes_on = match self.archive_all(counts, is_over) {
                Ok(()) => {
                    if std::mem::take(&mut failures) > 0 {
                        tracing::info!("the archive can be written again");
                    }
                    rest_until(self.routine.archive_every, is_over, is_due)
                }
                Err(error) => {
                    if failures % 100 == 0 {
                        tracing::error!(
                            error = format!("{error:#}"),
                            "the archive cannot be written; events wait in the log"
                        );
                    }
                    failures += 1;
                    self.metrics.archive_failures.inc();
                    rest(RETRY[1].min(RETRY[0] * failures), is_over)
                }
            };
            if !goes_on {
                return;
            }
        }
    }

    /// Archives the bans, and what is in the log now.
    pub(super) fn archive_all(&self, counts: &Counts, is_over: &AtomicBool) -> Result<()> {
        let (_archiving, tail) = (self.archiving.lock(), tail_of(counts));
        let end = tail.positions().end;
        while tail.positions().start < end && !is_over.load(Ordering::SeqCst) {
            self.archive_some(tail)?;
        }
        counts.streams().iter().try_for_each(|(stream, _)| self.archive_bans(counts, stream))
    }

    /// A folder that is not mounted looks like a new archive.
    pub(super) fn head(&self, stream: &str, tail: &Tail) -> Result<Head> {
        let (head, known) = (self.archive.head(stream)?, tail.last_commit(&self.archive.address_of(stream)));
        ensure!(
            head.number >= known,
            "the archive had commit {known} of `{stream}`, and is now at {}; bring it back, or give a new --archive",
            head.number
        );
        Ok(head)
    }

    fn has_new_bans(&self, counts: &Counts) -> bool {
        let known = self.ban_changes.lock();
        known.iter().any(|(stream, &known)| counts.moderation(stream).is_ok_and(|it| it.ban_changes != known))
    }

    /// Bans that this folder knows nothing of stay.
    pub(super) fn archive_bans(&self, counts: &Counts, stream: &str) -> Result<()> {
        let (mut known, moderation) = (self.ban_changes.lock(), counts.moderation(stream)?);
        if known.get(stream) == Some(&moderation.ban_changes) {
            return Ok(());
        }
        // At a start, this also finishes a commit that a crash cut short.
        self.head(stream, tail_of(counts))?;
        if moderation.has_bans() {
            let before = self.archive.banned(stream)?;
            let mut users = BTreeSet::from_iter(before.iter().map(String::as_str));
            moderation.ban_states().for_each(|(user, is_banned, _)| {
                _ = if is_banned { users.insert(user) } else { users.remove(user) }
            });
            if !users.iter().eq(&before) {
                self.archive.set_banned(stream, users.into_iter())?;
            }
        }
        known.insert(stream.into(), moderation.ban_changes);
        Ok(())
    }

    /// Moves the tail on, unless another replica got there first.
    fn archive_some(&self, tail: &Tail) -> Result<()> {
        let Some((log, positions)) = tail.next() else { return Ok(()) };
        let (mut intakes, mut commits, mut is_stored) =
            (BTreeMap::<String, Intake>::new(), BTreeMap::new(), true);
        let max_bytes = self.routine.memory_bytes / 24;
        let bytes = |intakes: &BTreeMap<_, Intake>| {
            intakes.values().map(|intake| intake.sorter.memory_bytes()).sum::<usize>()
        };
        let end = tail.read(positions, |position, records| {
            let mut last_offset = None;
            for (record, number) in records.iter().zip(0..).filter(|(record, _)| record.is_for_archive()) {
                // One record of Kafka's is never divided.
                let is_between = record.offsets.is_empty() || record.offsets.first() != last_offset;
                if is_between
                    && bytes(&intakes) > max_bytes / 4 * 5
                    && !self.store(std::mem::take(&mut intakes), tail, &mut commits)?
                {
                    is_stored = false;
                    return Ok(false);
                }
                if !intakes.contains_key(&record.stream) {
                    let (sorter, head) =
                        (Sorter::new(CHUNK_BYTES.min(max_bytes / 4))?, self.head(&record.stream, tail)?);
                    let intake = Intake {
                        sorter,
                        from: head.offsets,
                        to: Offsets::new(),
                        is_from_kafka: false,
                        commit: head.number,
                    };
                    intakes.insert(record.stream.clone(), intake);
                }
                let intake = intakes.get_mut(&record.stream).expect("it was just made");
                last_offset = record.offsets.last();
                if record.offsets.is_empty() {
                    // A record takes more than a byte, so this is below the next frame.
                    intake.add_logged(record, &log, position as i64 + number)?;
                } else {
                    let mut sources =
                        records.iter().rev().filter_map(|record| Some(&record.progress.as_ref()?.source));
                    intake.add_fed(record, sources.next().context("a frame from Kafka has no source")?)?;
                }
            }
            anyhow::Ok(bytes(&intakes) < max_bytes)
        })?;
        if is_stored && self.store(intakes, tail, &mut commits)? {
            tail.advance(end, commits)?;
        }
        Ok(())
    }

    /// `commits` gets a number that each stream's commits have now reached.
    fn store(
        &self,
        intakes: BTreeMap<String, Intake>,
        tail: &Tail,
        commits: &mut BTreeMap<String, u64>,
    ) -> Result<bool> {
        let mut is_stored = true;
        for (stream, Intake { sorter, from, to, is_from_kafka, commit }) in intakes {
            commits.insert(self.archive.address_of(&stream), commit + u64::from(!to.is_empty()));
            let replica = is_from_kafka.then(|| tail.folder());
            is_stored &= to.is_empty()
                || self.archive.append(&stream, sorter.finish()?, &from, &to, replica.as_deref())?;
        }
        Ok(is_stored)
    }
}
