//! From the log to the archive.
//!
//! The archive's last commit says how far each source has come, so whatever is read twice is passed over. A row from
//! Kafka goes by its partition and offset rather than by its place in the log, which lets replicas share an archive.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use backon::BlockingRetryable;
use heyday_core::{BatchBuilder, RowValues};
use heyday_db::{
    ArchiveCursor, Db, Form, LoggedBatch, Offsets, Record, StreamInfo, offset_in, rest, rest_until,
    wall_clock,
};

use super::{ArchiveService, cursor_of};
use crate::archive::{ChunkBuilder, LatestCommit, NOTHING_YET, Writer};

/// So much of the log is archived at once, however soon that is.
const PROMPT_BYTES: u64 = 64 << 20;
const CHUNK_BYTES: usize = 6 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// What is to be added to one stream.
struct Intake {
    builder: ChunkBuilder,
    from: Offsets,
    to: Offsets,
    is_from_kafka: bool,
    /// The number of the commit that `from` is of.
    commit: u64,
    first_arrival: i64,
}

/// By stream.
type Intakes = BTreeMap<String, Intake>;

/// One row without a term for each retracted post of which nothing counts in its hour any more. A recount sees any
/// other edit for itself.
fn deletions(record: &LoggedBatch) -> LoggedBatch {
    let mut builder = BatchBuilder::default();
    let mut posts = Vec::new();
    for (row, &post) in record.retracted().iter().enumerate().filter(|(_, post)| post.is_last) {
        builder.batch.items.push(b"");
        builder.batch.minhashes.push(0);
        let time = Some(record.events.time(row, record.arrival));
        builder.end_row(RowValues { time, id: Some(record.events.post_id(row)), ..RowValues::default() });
        posts.push(post);
    }
    let form = Form::Retractions(posts);
    LoggedBatch { arrival: record.arrival, events: builder.finish(), form, ..LoggedBatch::default() }
}

impl Intake {
    fn start_of(&self, source: &str, partition: i32) -> i64 {
        offset_in(&self.from, source, partition)
    }

    fn reach(&mut self, source: &str, partition: i32, next: i64) {
        let start = self.start_of(source, partition);
        let reach = self.to.entry(source.into()).or_default().entry(partition).or_insert(start);
        *reach = next.max(*reach);
    }

    fn add_logged(&mut self, record: &LoggedBatch, source: &str, position: i64) -> Result<()> {
        if position >= self.start_of(source, 0) {
            self.builder.add(record, 0..record.events.rows(), (source, 0), |_| position)?;
            self.reach(source, 0, position + 1);
        }
        Ok(())
    }

    fn add_fed(&mut self, record: &LoggedBatch, source: &str) -> Result<()> {
        let times = format!("sent:{source}");
        let mut end = 0;
        for run in record.offsets.chunk_by(|a, b| a.0 == b.0) {
            let partition = run[0].0;
            let start = end;
            let new = start + run.partition_point(|&(_, offset)| offset < self.start_of(source, partition));
            end += run.len();
            ensure!(
                record.sent[start..new].iter().all(|&sent| sent <= self.start_of(&times, partition)),
                "the archive has older records at the same offsets of `{source}`, so the topic was made anew; \
                 give another --archive"
            );
            if let Some(&sent) = record.sent[new..end].iter().max() {
                self.builder.add(record, new..end, (source, partition), |row| record.offsets[row].1)?;
                self.reach(source, partition, record.offsets[end - 1].1 + 1);
                self.reach(&times, partition, sent);
                self.is_from_kafka = true;
            }
        }
        Ok(())
    }
}

impl ArchiveService {
    pub(super) fn archive_until(&self, db: &Db, is_over: &AtomicBool) {
        let cursor = cursor_of(db);
        let is_due = || {
            self.is_hurried.load(Ordering::SeqCst)
                || cursor.bytes() >= PROMPT_BYTES.min(cursor.max_bytes() / 8)
                || self.has_new_bans(db)
        };
        while self.archive_with_retries(db, is_over) && rest_until(self.config.archive_every, is_over, is_due)
        {
        }
    }

    /// Returns false if the process stopped first.
    fn archive_with_retries(&self, db: &Db, is_over: &AtomicBool) -> bool {
        let attempt = || {
            self.is_hurried.store(false, Ordering::SeqCst);
            self.archive_all(db, false, is_over)
        };
        // The library's sleeper cannot borrow `is_over`, so the back-off itself waits, and ends at a stop.
        let pauses = (1..).map(|failures| LONGEST_PAUSE.min(FIRST_PAUSE * failures));
        let backoff = pauses.map_while(|pause| rest(pause, is_over).then_some(Duration::ZERO));
        let mut failures = 0;
        let note_failure = |error: &anyhow::Error| {
            if failures % 100 == 0 {
                let error = format!("{error:#}");
                tracing::error!(error, "the archive cannot be written; events wait in the log");
            }
            failures += 1;
            self.metrics.archive_failures.inc();
            true
        };
        let is_done = attempt.retry(backoff).when(note_failure).call().is_ok();
        if is_done && failures > 0 {
            tracing::info!("the archive can be written again");
        }
        is_done
    }

    /// Archives the bans and what is in the log now, and records that. After `is_last` the log gets no more.
    pub(super) fn archive_all(&self, db: &Db, is_last: bool, is_over: &AtomicBool) -> Result<()> {
        let _archiving = self.archiving.lock();
        let cursor = cursor_of(db);
        // The times come first, so that all that arrived before them lies before `end`.
        let mut times = Vec::new();
        for StreamInfo { name: stream, .. } in db.streams() {
            let logged_until = self.feed_of(&stream).map_or(Some(wall_clock()), |feed| feed.caught_up_at());
            if let Some(time) = logged_until {
                times.push((stream, time));
            }
        }
        let end = cursor.positions().end;
        while cursor.positions().start < end {
            if is_over.load(Ordering::SeqCst) {
                return Ok(());
            }
            self.archive_some(db)?;
        }
        self.archive_bans(db)?;
        for (stream, time) in times {
            self.record_watermark(db, &stream, time, is_last)?;
        }
        Ok(())
    }

    fn record_watermark(&self, db: &Db, stream: &str, time: i64, is_last: bool) -> Result<()> {
        let cursor = cursor_of(db);
        let commit = self.latest_commit(stream, cursor)?;
        if self.feed_of(stream).is_none() {
            let is_active = db.stream(stream)?.last_write.is_some() && !is_last;
            return self.archive.set_watermark(stream, Writer::Folder(&cursor.folder()), time, is_active);
        }
        // A server that reads summaries archives nothing of its topic. There the workers keep the watermark.
        let prefix = format!("kafka:{}:", heyday_core::link_stream::owner(stream));
        if db
            .offsets()
            .keys()
            .any(|source| source.starts_with(&prefix) && commit.offsets.contains_key(source))
        {
            self.archive.advance_kafka_watermark(stream, time)?;
        }
        Ok(())
    }

    /// A folder that is not mounted looks like a new archive.
    pub(super) fn latest_commit(&self, stream: &str, cursor: &ArchiveCursor) -> Result<LatestCommit> {
        let commit = self.archive.latest_commit(stream)?;
        let known = cursor.last_commit(&self.archive.address_of(stream));
        ensure!(
            commit.number >= known,
            "the archive had commit {known} of `{stream}`, and is now at {}; bring it back, or give a new --archive",
            commit.number
        );
        Ok(commit)
    }

    fn has_new_bans(&self, db: &Db) -> bool {
        let known = self.ban_changes.lock();
        known.iter().any(|(stream, &known)| db.moderation(stream).is_ok_and(|it| it.ban_changes != known))
    }

    fn archive_bans(&self, db: &Db) -> Result<()> {
        db.streams().iter().try_for_each(|stream| self.archive_bans_of(db, &stream.name))
    }

    /// Bans that this folder knows nothing of stay.
    fn archive_bans_of(&self, db: &Db, stream: &str) -> Result<()> {
        let mut known = self.ban_changes.lock();
        let moderation = db.moderation(stream)?;
        if known.get(stream) == Some(&moderation.ban_changes) {
            return Ok(());
        }
        // At a start, this also finishes a commit that a crash cut short.
        self.latest_commit(stream, cursor_of(db))?;
        if !moderation.erasures.is_empty() {
            self.archive.add_erasures(stream, &moderation.erasures)?;
        }
        if moderation.has_bans() {
            let before = self.archive.banned(stream)?;
            let mut users = BTreeSet::from_iter(before.iter().map(String::as_str));
            for (user, is_banned, _) in moderation.ban_states() {
                if is_banned {
                    users.insert(user);
                } else {
                    users.remove(user);
                }
            }
            if !users.iter().eq(&before) {
                self.archive.set_banned(stream, users.into_iter())?;
            }
        }
        known.insert(stream.into(), moderation.ban_changes);
        Ok(())
    }

    /// Moves the cursor on, unless another replica got there first.
    fn archive_some(&self, db: &Db) -> Result<()> {
        let cursor = cursor_of(db);
        let Some((log, positions)) = cursor.next() else { return Ok(()) };
        let mut intakes = Intakes::new();
        let mut commits = BTreeMap::new();
        let mut is_stored = true;
        let max_bytes = self.config.memory_bytes / 24;
        let bytes = |all: &Intakes| all.values().map(|it| it.builder.memory_bytes()).sum::<usize>();
        let end = cursor.read(positions, |position, records| {
            let mut last_offset = None;
            for (record, number) in records.iter().zip(0..) {
                let Some(record) = record.batch().filter(|batch| batch.is_for_archive()) else { continue };
                // One record of Kafka's is never divided.
                let is_between = record.offsets.is_empty() || record.offsets.first() != last_offset;
                if is_between
                    && bytes(&intakes) > max_bytes / 4 * 5
                    && !self.store(std::mem::take(&mut intakes), db, &mut commits)?
                {
                    is_stored = false;
                    return Ok(false);
                }
                if !intakes.contains_key(&record.stream) {
                    let builder = ChunkBuilder::new(CHUNK_BYTES.min(max_bytes / 4));
                    let commit = self.latest_commit(&record.stream, cursor)?;
                    let intake = Intake {
                        builder,
                        from: commit.offsets,
                        to: Offsets::new(),
                        is_from_kafka: false,
                        commit: commit.number,
                        first_arrival: record.arrival,
                    };
                    intakes.insert(record.stream.clone(), intake);
                }
                let intake = intakes.get_mut(&record.stream).expect("it was just made");
                last_offset = record.offsets.last();
                // A record takes more than a byte, so this is below the next frame.
                let place = position as i64 + number;
                if !record.retracted().is_empty() {
                    intake.add_logged(&deletions(record), &log, place)?;
                } else if record.offsets.is_empty() {
                    intake.add_logged(record, &log, place)?;
                } else {
                    let Some(Record::Offsets(progress)) = records.last() else {
                        bail!("a frame from Kafka has no source")
                    };
                    intake.add_fed(record, &progress.source)?;
                }
            }
            anyhow::Ok(bytes(&intakes) < max_bytes)
        })?;
        if is_stored && self.store(intakes, db, &mut commits)? {
            // Whoever sees that nothing is unarchived counts on the bans too.
            self.archive_bans(db)?;
            cursor.advance(end, commits)?;
        }
        Ok(())
    }

    /// `commits` gets a number that each stream's commits have now reached.
    fn store(&self, intakes: Intakes, db: &Db, commits: &mut BTreeMap<String, u64>) -> Result<bool> {
        let mut is_stored = true;
        for (stream, Intake { builder, from, to, is_from_kafka, commit, first_arrival }) in intakes {
            commits.insert(self.archive.address_of(&stream), commit + u64::from(!to.is_empty()));
            if to.is_empty() {
                continue;
            }
            let folder = cursor_of(db).folder();
            if self.feed_of(&stream).is_some() {
                self.archive.begin_watermark(&stream, Writer::Kafka, NOTHING_YET)?;
            } else {
                self.archive.begin_watermark(&stream, Writer::Folder(&folder), first_arrival)?;
            }
            let replica = is_from_kafka.then_some(&*folder);
            is_stored &= self.archive.append(&stream, builder.finish()?, &from, &to, replica)?;
        }
        Ok(is_stored)
    }
}
