//! Deleting a stream, and erasing a user.
//!
//! The counts go first, in one checkpoint, which also notes the *purge* as pending. The log's files are then written again
//! with those bytes blanked. Every record keeps its length, so no position changes. A start finishes a pending purge.

use std::collections::BTreeMap;

use heyday_core::wire::Take;
use heyday_core::{Batch, Column, Dimension};
use serde::{Deserialize, Serialize};

use crate::checkpoint::Checkpointer;
use crate::record::{BLANK_NAME, ERASED_USER};
use crate::state::State;
use crate::wal::{Found, HEADER_BYTES, Header, WalFile, scan};
use crate::wal_writer::Request;
use crate::{
    Action, Checkpoint, Db, EVERY_STREAM, Erasure, Form, LoggedBatch, LoggedCommand, ModerationCommand,
    Record, RequestError, Result,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Subject {
    Stream(String),
    User(Erasure),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Purge {
    pub subject: Subject,
    /// It is of the frames before this position.
    pub until: u64,
}

impl Purge {
    pub fn is_erasure(&self) -> bool {
        matches!(self.subject, Subject::User(_))
    }

    /// An erasure's own command lies at `until`.
    fn is_sealed_at(&self, position: u64) -> bool {
        self.until + u64::from(self.is_erasure()) <= position
    }
}

fn fill(column: &mut Column, index: usize, byte: u8) {
    if let Some(span) = column.spans.get(index) {
        column.bytes[span.start as usize..span.end as usize].fill(byte);
    }
}

fn blank_name(name: &str) -> String {
    BLANK_NAME.repeat(name.len())
}

/// Blanks all texts of these rows, other than their users and scopes.
fn blank_rows(events: &mut Batch, is_chosen: &[bool]) {
    for row in (0..events.rows()).filter(|&row| is_chosen[row]) {
        for item in events.items.row(row) {
            fill(&mut events.items, item, 0);
            fill(&mut events.spellings, item, 0);
        }
        fill(&mut events.ids, row, 0);
        if let Some(minhash) = events.minhashes.get_mut(row) {
            *minhash = 0;
        }
    }
    for Dimension { values, codes, .. } in &mut events.dimensions {
        let mut is_needed = vec![false; values.len() + 1];
        for (&code, is_chosen) in codes.iter().zip(is_chosen) {
            is_needed[code as usize] |= !is_chosen;
        }
        for index in (0..values.len()).filter(|&index| !is_needed[index + 1]) {
            fill(values, index, 0);
        }
    }
}

fn blank_stream(batch: &mut LoggedBatch) {
    let events = &mut batch.events;
    batch.stream = blank_name(&batch.stream);
    blank_rows(events, &vec![true; events.rows()]);
    events.users.bytes.fill(0);
    for (scope, _) in &mut events.scopes {
        *scope = blank_name(scope).into();
    }
    for dimension in &mut events.dimensions {
        let mut blank = Dimension::new(&blank_name(dimension.name()));
        blank.values = std::mem::take(&mut dimension.values);
        blank.codes = std::mem::take(&mut dimension.codes);
        *dimension = blank;
    }
}

/// Blanks these rows, and marks them as erased users'. Says whether there were any.
pub(crate) fn blank_users(events: &mut Batch, is_chosen: &[bool]) -> bool {
    if !is_chosen.contains(&true) {
        return false;
    }
    blank_rows(events, is_chosen);
    let mut is_needed = vec![false; events.scopes.len()];
    for row in (0..is_chosen.len()).filter(|&row| !is_chosen[row]) {
        events.each_scope(row, |scope| is_needed[scope] = true);
    }
    // A scope's value may be the user's id. A country is nobody's.
    for ((scope, _), is_needed) in events.scopes.iter_mut().zip(is_needed) {
        if !is_needed && !scope.is_country() {
            *scope = blank_name(scope).into();
        }
    }
    for row in (0..is_chosen.len()).filter(|&row| is_chosen[row]) {
        fill(&mut events.users, row, ERASED_USER);
    }
    true
}

fn blank_erased(batch: &mut LoggedBatch, erasure: &Erasure) -> bool {
    let LoggedBatch { arrival, events, sent, form, .. } = &*batch;
    // A copy of a row comes later than the row itself.
    let sent = |row: usize| match form {
        Form::Retractions(posts) => posts[row].sent,
        _ => *sent.get(row).unwrap_or(arrival),
    };
    let is_covered = |(row, id): (usize, &[u8])| sent(row) < erasure.until && erasure.user.is_of(id);
    let are_covered = Vec::from_iter(events.users.iter().enumerate().map(is_covered));
    blank_users(&mut batch.events, &are_covered)
}

/// Spaces take the place of the chosen actions and of the reason. Says whether there were any.
fn blank_actions(
    LoggedCommand { command, .. }: &mut LoggedCommand,
    is_chosen: impl Fn(&Action) -> bool,
) -> bool {
    if !command.actions.iter().any(&is_chosen) {
        return false;
    }
    let len = command.to_json().len();
    command.actions.retain(|action| !is_chosen(action));
    command.reason = Some(String::new());
    command.reason = Some(" ".repeat(len - command.to_json().len()));
    true
}

impl Subject {
    /// Says whether the record had anything of it.
    fn blank(&self, record: &mut Record) -> bool {
        match (self, record) {
            (Self::Stream(name), Record::Batch(batch)) if batch.stream == *name => {
                blank_stream(batch);
                true
            }
            (Self::Stream(name), Record::Command(logged)) if logged.stream == *name => {
                logged.stream = blank_name(name);
                blank_actions(logged, |_| true);
                true
            }
            (Self::User(erasure), Record::Batch(batch)) => blank_erased(batch, erasure),
            (Self::User(Erasure { user, .. }), Record::Command(logged)) => {
                blank_actions(logged, |action| action.user().is_some_and(|id| user.is_of(id.as_bytes())))
            }
            _ => false,
        }
    }
}

/// The payload with its records blanked, if any had to be. `Err` if it could not have been written.
fn blank_payload(payload: &[u8], subjects: &[&Subject]) -> Result<Option<Vec<u8>>, ()> {
    let mut from = Take(payload);
    let mut blanked = None;
    while !from.0.is_empty() {
        let start = payload.len() - from.0.len();
        let mut record = LoggedBatch::read(&mut from, None).ok_or(())?;
        if subjects.iter().filter(|subject| subject.blank(&mut record)).count() > 0 {
            let mut bytes = Vec::new();
            record.write(&mut bytes);
            let place =
                &mut blanked.get_or_insert_with(|| payload.to_vec())[start..payload.len() - from.0.len()];
            if place.len() != bytes.len() {
                return Err(());
            }
            place.copy_from_slice(&bytes);
        }
    }
    Ok(blanked)
}

impl Checkpointer {
    /// The last checkpoint must have all of the log.
    pub fn delete_stream(&mut self, name: &str, state: &State) -> Result<()> {
        let purge = Purge { subject: Subject::Stream(name.into()), until: self.committed.position };
        let mut manifest = self.manifest.clone();
        let mut catalog = self.catalog.clone();
        catalog.delete_stream(name, purge.clone(), &self.settings);
        let writing = self.history.begin(manifest.next_id)?;
        for segment in manifest.streams.remove(name).unwrap_or_default().buckets.values().flatten() {
            writing.drop_segment(segment.id)?;
        }
        writing.roll_up(&manifest, &BTreeMap::new(), 0)?;
        writing.commit(&Checkpoint::new(self.committed, catalog.clone(), &manifest))?;
        self.manifest = manifest;
        self.catalog = catalog;
        state.delete_stream(name, purge);
        Ok(())
    }

    /// Nothing is trimmed meanwhile, or the new file would bring back a trimmed one.
    fn blank_file(&self, file: &WalFile, purges: &[&Purge]) -> Result<()> {
        let name = file.name();
        let mut bytes = match self.disk.read(&name) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
            read => read.map_err(self.disk.blame(&name))?,
        };
        let mut changes = Vec::new();
        for found in scan(&bytes, file.start) {
            let (header, payload) = match found {
                Found::Frame(header, payload) => (header, payload),
                Found::Bad(position, _) => return Err(file.damaged(&*self.disk, position)),
                Found::Newer(_) => return Err(file.damaged(&*self.disk, file.start)),
            };
            if header.is_gap {
                let end = (header.end() - file.start).min(bytes.len() as u64);
                let len = (end - (header.position - file.start)) as usize - HEADER_BYTES;
                changes.push((header, vec![0; len]));
                continue;
            }
            let earlier = purges.iter().filter(|purge| header.position < purge.until);
            let blanked = blank_payload(payload, &Vec::from_iter(earlier.map(|purge| &purge.subject)))
                .map_err(|()| file.damaged(&*self.disk, header.position))?;
            changes.extend(
                blanked.map(|payload| (Header { payload_crc: crc32fast::hash(&payload), ..header }, payload)),
            );
        }
        if changes.is_empty() {
            return Ok(());
        }
        for (header, payload) in changes {
            let frame = &mut bytes[(header.position - file.start) as usize..][..HEADER_BYTES + payload.len()];
            frame[..HEADER_BYTES].copy_from_slice(&header.to_bytes());
            frame[HEADER_BYTES..].copy_from_slice(&payload);
        }
        self.disk.replace(&name, |file| file.write_at(0, &bytes))
    }
}

impl Db {
    /// Returns once nothing of the stream is left in the folder or the archive. One that is configured is then there
    /// again, empty.
    pub fn delete_stream(&self, name: &str) -> Result<(), RequestError> {
        let is_there = |name: &str| self.has_stream(name) || self.state.catalog.lock().is_being_deleted(name);
        let links = heyday_core::link_stream::of(name);
        if !is_there(name) && !is_there(&links) {
            return Err(RequestError::NoStream(name.into()));
        }
        // The links go first, so that a crash leaves none without their stream. A post may bring more meanwhile.
        for name in [&links, name, &links] {
            if is_there(name) {
                self.delete_one_stream(name)?;
            }
        }
        Ok(())
    }

    fn delete_one_stream(&self, name: &str) -> Result<(), RequestError> {
        let delete_here = || {
            let _turn = self.purge_turn.lock();
            if self.has_stream(name) {
                self.ask(|done| Request::DeleteStream(name.into(), done))?;
            }
            self.blank_log(&self.purges())
        };
        match self.archive.get() {
            Some(archive) => archive.delete_stream(name, &delete_here),
            None => delete_here(),
        }
    }

    /// The command for [`EVERY_STREAM`] that takes back all that a user has sent so far.
    pub fn erasure_of(&self, user: &str) -> ModerationCommand {
        let user = self.state.catalog.lock().everywhere.erasures.pseudonym_for(user.as_bytes());
        // The clock may have gone back.
        let latest =
            self.streams().iter().filter_map(|stream| stream.last_write).fold(self.time.now(), i64::max);
        let actions = vec![Action::Erase(Erasure { user, until: latest + 1 })];
        ModerationCommand { actions, ..ModerationCommand::default() }
    }

    /// Returns once the user's events are taken back, and the id is nobody's in the folder.
    pub fn erase(&self, user: &str) -> Result<(), RequestError> {
        self.ask(|done| Request::Moderate(EVERY_STREAM.into(), self.erasure_of(user), done))?;
        self.finish_purges()
    }

    /// Carries out the erasures that are logged, and whatever a crash or a full disk has cut short.
    pub fn finish_purges(&self) -> Result<(), RequestError> {
        let _turn = self.purge_turn.lock();
        let purges = self.purges();
        if purges.is_empty() {
            return Ok(());
        }
        self.ask(Request::Seal)?;
        self.blank_log(&purges)
    }

    fn purges(&self) -> Vec<Purge> {
        self.state.catalog.lock().purges.clone()
    }

    /// Nothing is done about an erasure that came after the log was last sealed, since its counts may not be gone yet.
    fn blank_log(&self, purges: &[Purge]) -> Result<(), RequestError> {
        let files = WalFile::all(&*self.disk)?;
        let sealed = self.queue.stats().sealed_position;
        let purges = Vec::from_iter(purges.iter().filter(|purge| purge.is_sealed_at(sealed)));
        for file in files.iter().filter(|file| purges.iter().any(|purge| file.start < purge.until)) {
            self.queue.checkpointer()?.blank_file(file, &purges)?;
        }
        // Once while the purge is pending, in case of a crash, and once for the checkpoints that name it.
        self.queue.checkpointer()?.history.drop_remnants()?;
        self.state.catalog.lock().purges.retain(|purge| !purges.contains(&purge));
        self.flush()?;
        self.state.revise();
        Ok(self.queue.checkpointer()?.history.drop_remnants()?)
    }
}
