//! A stream's events in the log, for the executor to scan. Each file of the log is one part.
//!
//! The log has the verdicts that rows got when they came. Bans, edits and replays since then are applied as it is read.

use std::hash::{Hash, Hasher};
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use heyday_core::{Batch, MICROS_PER_SECOND, MINUTE, Resolution, Verdict, round_down};
use heyday_query::{Columns, EventPart, ReadError};
use xxhash_rust::xxh3::Xxh3;

use super::digest;
use crate::log_index::LogIndex;
use crate::record::numbered;
use crate::wal::{self, WalFile};
use crate::{Db, Error, Form, LoggedBatch, Moderation, Record, Recounts};

const MAX_BYTES: u64 = 4_000_000_000;

pub(super) struct LogEvents<'a> {
    db: &'a Db,
    stream: String,
    /// For each part, as far as it is synced.
    files: Vec<WalFile>,
    pub parts: Vec<EventPart>,
    /// In order, the numbers of the rows that were edited or deleted.
    retracted: Vec<u64>,
    moderation: Moderation,
    recounts: Recounts,
    index: LogIndex,
    is_cancelled: &'a AtomicBool,
}

fn positions(file: &WalFile) -> Range<u64> {
    file.start..file.start + file.len
}

/// The first whole minute from which the log has all of a stream's events, if any were trimmed.
pub(super) fn oldest_whole(index: &LogIndex, first_file: &WalFile) -> Option<i64> {
    let gone = index.times_at(0..first_file.start)?;
    // No event is more than a minute ahead of its arrival.
    let by_arrival = (first_file.begun_seconds as i64 + 1) * MICROS_PER_SECOND + MINUTE;
    Some(round_down(gone.end.min(by_arrival) - 1, MINUTE) + MINUTE)
}

impl<'a> LogEvents<'a> {
    pub fn new(
        db: &'a Db,
        stream: &str,
        times: Range<i64>,
        is_cancelled: &'a AtomicBool,
    ) -> Result<Self, ReadError> {
        let end = db.queue.stats().log_position;
        let found = db.state.with_meta(stream, |meta| (meta.log_index.clone(), meta.moderation.clone()));
        let (index, moderation) = found.ok_or_else(|| ReadError::NoStream(stream.into()))?;
        let mut all = WalFile::all(&*db.disk)?;
        if let Some(oldest) = all.first().and_then(|first| oldest_whole(&index, first))
            && times.start < oldest
            && !times.is_empty()
        {
            return Err(ReadError::BeyondEvents { oldest });
        }
        let mut next_start = end;
        for file in all.iter_mut().rev() {
            file.len = next_start.saturating_sub(file.start);
            next_start = next_start.min(file.start);
        }
        let has_wanted = |file: &WalFile| {
            !times.is_empty()
                && index
                    .times_at(positions(file))
                    .is_some_and(|its| its.start < times.end && its.end > times.start)
        };
        let files = Vec::from_iter(all.iter().filter(|file| file.len > 0 && has_wanted(file)).cloned());
        let bytes = files.iter().map(|file| file.len).sum();
        if bytes > MAX_BYTES {
            return Err(ReadError::ScanTooLarge { bytes, limit: MAX_BYTES });
        }
        let mut events = Self {
            db,
            stream: stream.into(),
            files,
            parts: Vec::new(),
            retracted: Vec::new(),
            moderation,
            recounts: db.recounts(stream),
            index,
            is_cancelled,
        };
        events.retracted = events.find_retracted()?;
        events.parts = events.files.iter().map(|file| events.part(file, &times)).collect();
        Ok(events)
    }

    /// A retraction has the time of its post, so it lies in one of the files too.
    fn find_retracted(&self) -> Result<Vec<u64>, ReadError> {
        let mut numbers = Vec::new();
        for file in self.files.iter().filter(|file| self.index.has_retractions_at(positions(file))) {
            self.each_frame(file, &Columns::default(), |_, records| {
                let batches =
                    records.iter().filter_map(Record::batch).filter(|batch| batch.stream == self.stream);
                numbers.extend(batches.flat_map(LoggedBatch::retracted).map(|post| post.number));
                Ok(())
            })?;
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn part(&self, file: &WalFile, wanted: &Range<i64>) -> EventPart {
        let own = self.index.times_at(positions(file)).unwrap_or_default();
        // An end that cuts off nothing stays out of the name, which then holds while the window slides.
        let start = if wanted.start > own.start { wanted.start } else { i64::MIN };
        let end = if wanted.end < own.end { wanted.end } else { i64::MAX };
        let Range { start: first, end: last } = positions(file);
        let retracted = self.retracted.iter().filter(|number| (first..last).contains(number));
        let replayed_at = self.recounts.hours.values().map(|hour| hour.replayed_at).max();
        let mut version = Xxh3::new();
        (last.min(self.index.last_position() + 1), self.moderation.ban_changes, replayed_at)
            .hash(&mut version);
        retracted.for_each(|&number| version.write_u64(number));
        EventPart {
            name: digest((&self.stream, file.start, start, end)),
            version: version.digest128(),
            times: (start > i64::MIN || end < i64::MAX).then_some(start..end),
        }
    }

    fn each_frame(
        &self,
        file: &WalFile,
        columns: &Columns,
        mut visit: impl FnMut(u64, &mut [Record]) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        // What a repair or a trim has taken from this file is in no other.
        let lacks_events = |positions: Range<u64>| {
            let times = self.index.times_at(positions);
            times.map_or(Ok(()), |times| {
                Err(ReadError::BeyondEvents { oldest: round_down(times.end - 1, MINUTE) + MINUTE })
            })
        };
        let mut frames = wal::Frames::new(&*self.db.disk, file);
        loop {
            if self.is_cancelled.load(Ordering::Relaxed) {
                return Err(ReadError::Cancelled);
            }
            match frames.next() {
                Ok(None) => return Ok(()),
                Ok(Some((header, _))) if header.is_gap => lacks_events(header.position..header.end())?,
                Ok(Some((header, payload))) => {
                    let records = Record::read_columns(payload, Some(columns));
                    visit(
                        header.position,
                        &mut records.ok_or_else(|| file.damaged(&*self.db.disk, header.position))?,
                    )?;
                }
                Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => {
                    return lacks_events(positions(file));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn has_replays(&self) -> bool {
        self.recounts.hours.values().any(|hour| hour.replayed_at > 0)
    }

    /// Gives a batch today's verdicts. Its first row has this number.
    fn rejudge(&self, position: u64, first_number: u64, batch: &mut LoggedBatch, has_replays: bool) {
        let LoggedBatch { arrival, events, sent, .. } = batch;
        if self.moderation.has_bans() && !events.users.is_empty() {
            for row in 0..events.rows() {
                let Some(effect) = self.moderation.effect(events.user(row)) else { continue };
                let sent = *sent.get(row).unwrap_or(arrival);
                events.verdicts.resize(events.items.len(), Verdict::Counted);
                for verdict in &mut events.verdicts[events.items.row(row)] {
                    *verdict = if effect.counts(*verdict, position, sent) {
                        Verdict::Counted
                    } else {
                        Verdict::Banned
                    };
                }
            }
        }
        let later = &self.retracted[self.retracted.partition_point(|&number| number < first_number)..];
        for row in later.iter().map(|number| (number - first_number) as usize) {
            if row >= events.rows() {
                break;
            }
            events.set_verdict(row, Verdict::Repeated);
        }
        for row in (0..events.rows()).take_while(|_| has_replays) {
            let hour = Resolution::Hour.bucket_of(events.time(row, *arrival)).number;
            if self.recounts.was_replayed_after(hour, position) {
                events.set_verdict(row, Verdict::Repeated);
            }
        }
    }

    pub fn read(
        &self,
        part: usize,
        columns: &Columns,
        visit: &mut dyn FnMut(&Batch, i64) -> Result<(), heyday_core::Error>,
    ) -> Result<(), ReadError> {
        let has_replays = self.has_replays();
        let has_old_terms =
            columns.items && self.db.state.stream(&self.stream).lock().manifest.last_old_segment.is_some();
        let users = columns.users || self.moderation.has_bans();
        let columns = Columns { users, times: columns.times || has_replays, ..columns.clone() };
        self.each_frame(&self.files[part], &columns, |position, records| {
            for (first_number, batch) in numbered(position, records) {
                // The first release did not note in its catalog that a stream has sums.
                if batch.stream == self.stream && matches!(batch.form, Form::Sums { .. }) {
                    return Err(ReadError::OnlySums);
                }
                if batch.stream == self.stream && batch.form == Form::Events {
                    self.rejudge(position, first_number, batch, has_replays);
                    if has_old_terms {
                        crate::refold::items(&mut batch.events);
                    }
                    visit(&batch.events, batch.arrival)?;
                }
            }
            Ok(())
        })
    }
}
