//! The first stage of a write: the log, the catalog and the reply.

use std::collections::BTreeSet;
use std::sync::Arc;

use hashbrown::HashMap;
use heyday_core::{Admitted, Batch, Resolution};
use heyday_text::fold;
use parking_lot::Mutex;

use crate::admission::{Admission, HeldBack};
use crate::applier::Applier;
use crate::checkpoint::Lsn;
use crate::wal::{self, HEADER_BYTES, Log, Step};
use crate::{
    ArchiveCursor, Checkpointer, Clock, Counts, Cut, Disk, Ending, Error, Form, History, IdempotencyCache,
    ModerationCommand, Record, Reply, RequestError, Settings, refold,
};

/// One request's valid events. There may be none.
#[derive(Clone, Debug)]
pub struct Submission {
    pub stream: String,
    pub arrival: i64,
    /// A checkpoint may fall between any two, so no request is too large to count.
    pub pieces: Vec<Batch>,
    pub ending: Ending,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Written {
    pub reply: Reply,
    /// Whether its key was known, so that nothing was counted.
    pub is_repeat: bool,
}

pub type Outcome = Result<Written, RequestError>;

/// The stages after the ingest stage. They get everything in the order of the log.
pub trait Downstream {
    fn count(&mut self, stream: &str, admitted: Admitted);
    /// Freezes what has been counted, and has it written.
    fn checkpoint(&mut self, cut: Cut);
    /// Whether the memtable are full. If so, it first waits until a checkpoint could start.
    fn is_full(&mut self) -> bool;
    /// Whether the last checkpoint is written. `true` for `waits` waits until it is, or has failed.
    fn may_checkpoint(&mut self, waits: bool) -> bool;
}

pub struct Ingest {
    wal: Log,
    applier: Applier,
    admission: Admission,
    frame: Vec<u8>,
}

/// Opens a data folder. `connect` joins the later stages, and the log is then replayed into them.
pub fn open<D: Downstream>(
    disk: Arc<dyn Disk>,
    settings: Arc<Settings>,
    now: i64,
    connect: impl FnOnce(Arc<Counts>, Checkpointer) -> D,
) -> Result<(Ingest, D), Error> {
    let mut replies = IdempotencyCache::new(settings.max_idempotency_keys, settings.rejection_bytes());
    let history = History::create(&*disk)?;
    let (checkpoint, manifest) = history.load(&mut replies)?;
    history.check_newest(&manifest)?;
    History::sync(&*disk)?;
    let (from, mut catalog) = (checkpoint.mark, checkpoint.catalog);
    catalog.set_clock(&settings, now)?;
    for stream in &settings.streams {
        catalog.meta(stream);
    }
    let has_pending_rewrites = catalog.streams.values().any(|meta| !meta.moderation.new_groups.is_empty());
    let (committed, catalog) = (catalog.clone(), Arc::new(Mutex::new(catalog)));
    let archive_cursor = ArchiveCursor::open(&disk, &settings, now)?;
    if archive_cursor.is_none() {
        ArchiveCursor::check_none_waits(&*disk)?;
    }
    let counts = Arc::new(Counts::new(settings.clone(), catalog, &manifest, archive_cursor));
    let mut admission = Admission::open(disk.clone(), counts.clone(), from.position, now, |record| {
        refold_terms(&counts, record)
    })?;
    let checkpointer = Checkpointer::new(disk.clone(), settings.clone(), history, manifest, from, committed);
    // On a full disk, a lower --log-size is the way to make room.
    checkpointer.trim_log(&counts).ok();
    let mut downstream = connect(counts.clone(), checkpointer);

    let mut applier =
        Applier { settings, counts, replies, cut_at: from, events_since_cut: 0, has_pending_rewrites };
    let end = wal::walk(&*disk, from.position, from.least_end(), |step| match step {
        Step::Damage(damage) => Err(damage.error(&*disk)),
        Step::Frame(_, header, _) if header.position < from.position => Ok(()),
        Step::Frame(wal_file, header, payload) => {
            let cause = format!("the frame at byte {} has a bad record", header.position - wal_file.start);
            let mut records = Record::read_all(payload)
                .ok_or(Error::Damaged { file: disk.path(&wal_file.name()), cause })?;
            for record in &mut records {
                refold_terms(&applier.counts, record);
                admission.replay(record, header.position);
            }
            let done = if header.position == from.position { from.records } else { 0 };
            for (record, records) in records.into_iter().zip(0..).skip(done as usize) {
                applier.apply(record, Lsn { position: header.position, records }, &mut downstream);
            }
            Ok(())
        }
    })?;
    // A repair may have taken out the rest of a request.
    applier.counts.catalog.lock().reply = Reply::default();
    applier.replies.forgotten = 0;
    if let Some(last) = end.wal_file.as_ref().filter(|last| last.start + last.len > end.position) {
        let (file, bytes) = (disk.path(&last.name()), last.start + last.len - end.position);
        tracing::warn!(file, bytes, "cutting off a torn write at the end of the log");
    }
    admission.go_on_from(end.position, now);
    applier.counts.archive_cursor.iter().for_each(|archive_cursor| archive_cursor.begin(end.position));
    let mut wal = Log::new(disk, end, &applier.settings, now);
    // On a full disk, reads can still be served. The next write tries again.
    applier
        .counts
        .archive_cursor
        .iter()
        .try_for_each(ArchiveCursor::prepare)
        .and_then(|()| wal.prepare(now))
        .ok();
    let mut ingest = Ingest { wal, applier, admission, frame: Vec::new() };
    ingest.read_clock(now);
    Ok((ingest, downstream))
}

/// For a record that an earlier release may have made.
fn refold_terms(counts: &Counts, record: &mut Record) {
    if record.is_text() == Some(true) || counts.settled_as_text(&record.stream) == Some(true) {
        refold::record(record);
    }
}

/// What is to become of one submission of a group.
enum Disposition {
    Settled(Outcome),
    /// The reply with this number among those of the frame.
    Logged {
        reply: usize,
        is_repeat: bool,
    },
}

/// In a stream of text an event's item is a term, or no rule or look-up would find it.
fn fold_items(events: &mut Batch) {
    let items = std::mem::take(&mut events.items);
    for item in (0..items.len()).map(|at| items.get(at)) {
        let folded = fold(&String::from_utf8_lossy(item));
        events.items.push(if folded.is_empty() { item } else { folded.as_bytes() });
    }
}

impl Ingest {
    /// Logs a group of requests with one fsync, and only then counts them.
    pub fn write(
        &mut self,
        group: Vec<Submission>,
        now: i64,
        downstream: &mut impl Downstream,
    ) -> Vec<Outcome> {
        let (dispositions, mut records) = self.sort_out(group);
        records.iter_mut().for_each(|record| self.admission.judge(record));
        let replies = self.log_and_apply(records, now, downstream).map_err(RequestError::from);
        let outcome = |disposition| match disposition {
            Disposition::Settled(outcome) => outcome,
            Disposition::Logged { reply, is_repeat } => Ok(Written {
                reply: replies.as_ref().map_err(RequestError::clone)?[reply].clone(),
                is_repeat,
            }),
        };
        dispositions.into_iter().map(outcome).collect()
    }

    /// Logs a command in a frame of its own, so that it lies plainly before or after any event. Returns its
    /// position. What a ban takes back is gone after the next checkpoint.
    pub fn command(
        &mut self,
        stream: &str,
        command: ModerationCommand,
        now: i64,
        downstream: &mut impl Downstream,
    ) -> Result<u64, RequestError> {
        self.applier.counts.check(stream, &command)?;
        let (position, command) = (self.position(), Some(command));
        self.log_and_apply(
            vec![Record { stream: stream.into(), arrival: now, command, ..Record::default() }],
            now,
            downstream,
        )?;
        Ok(position)
    }

    /// Logs what a feed has read in one frame, so that its progress is stored with its counts.
    pub fn feed(&mut self, mut records: Vec<Record>, now: i64, downstream: &mut impl Downstream) -> Outcome {
        // A stream of text may have had plain events too.
        let (mut are_text, new) =
            (HashMap::<String, bool>::new(), records.iter().filter(|record| !record.is_replayed));
        for (record, is_text) in new.filter_map(|record| Some((record, record.is_text()?))) {
            let settled = self.applier.counts.settled_as_text(&record.stream);
            if is_text != *are_text.entry_ref(&record.stream).or_insert(settled.unwrap_or(is_text)) {
                let stream = record.stream.clone();
                return Err(if is_text {
                    RequestError::NotForPosts(stream)
                } else {
                    RequestError::OnlyForPosts(stream)
                });
            }
        }
        for record in &mut records {
            if record.is_replayed || record.form != Form::Events || record.command.is_some() {
                refold_terms(&self.applier.counts, record);
            }
            if !record.is_replayed {
                self.admission.judge(record);
            }
        }
        records.last_mut().into_iter().for_each(|last| last.ending = Some(Ending::default()));
        let reply = self.log_and_apply(records, now, downstream)?.pop().unwrap_or_default();
        Ok(Written { reply, is_repeat: false })
    }

    /// Whether a ban or an alias is waiting for a checkpoint.
    pub fn has_pending_rewrites(&self) -> bool {
        self.applier.has_pending_rewrites
    }

    /// Saves the evidence and the cap, if that is due or `is_stopping`.
    pub fn save_samples(&mut self, now: i64, is_stopping: bool) {
        self.admission.save(self.wal.position(), now, is_stopping);
    }

    /// What the rules have held back since the start.
    pub fn held_back(&self) -> HeldBack {
        self.admission.held_back()
    }

    /// Picks out repeats and refusals, and turns the rest into records.
    fn sort_out(&self, group: Vec<Submission>) -> (Vec<Disposition>, Vec<Record>) {
        let (catalog, max_streams) = (self.applier.counts.catalog.lock(), self.applier.settings.max_streams);
        let (mut records, mut replies) = (Vec::new(), 0);
        let (mut keys, mut new_streams) = (HashMap::new(), BTreeSet::new());
        let (mut are_text, mut unfolded) = (HashMap::<String, bool>::new(), Vec::new());
        let disposition = |Submission { stream, arrival, pieces, ending }| {
            if let Some(key) = ending.key {
                let repeat = |reply| Disposition::Settled(Ok(Written { reply, is_repeat: true }));
                let earlier = self.applier.replies.get(key).map(|(first, reply)| (first.body, repeat(reply)));
                let in_group = keys
                    .get(&key.name)
                    .map(|&(body, reply)| (body, Disposition::Logged { reply, is_repeat: true }));
                if let Some((body, disposition)) = earlier.or(in_group) {
                    return if body == key.body {
                        disposition
                    } else {
                        Disposition::Settled(Err(RequestError::KeyReused))
                    };
                }
            } else if pieces.is_empty() {
                let reply = Reply { rejected: ending.rejected, errors: ending.errors, ..Reply::default() };
                return Disposition::Settled(Ok(Written { reply, is_repeat: false }));
            }
            if !pieces.is_empty() && !catalog.streams.contains_key(&stream) && !new_streams.contains(&stream)
            {
                if catalog.streams.len() + new_streams.len() >= max_streams {
                    return Disposition::Settled(Err(RequestError::TooManyStreams(max_streams)));
                }
                new_streams.insert(stream.clone());
            }
            if let Some(are_posts) = pieces.first().map(Batch::are_posts) {
                let settled = catalog.streams.get(&stream).and_then(|meta| meta.settled_as_text(&stream));
                let is_text = settled.unwrap_or(are_posts);
                match (are_posts, *are_text.entry_ref(&stream).or_insert(is_text)) {
                    (true, false) => return Disposition::Settled(Err(RequestError::NotForPosts(stream))),
                    (false, true) => unfolded.extend((records.len()..).take(pieces.len())),
                    _ => {}
                }
            }
            keys.extend(ending.key.map(|key| (key.name, (key.body, replies))));
            let pieces = if pieces.is_empty() { vec![Batch::default()] } else { pieces };
            records.extend(pieces.into_iter().map(|events| Record {
                stream: stream.clone(),
                arrival,
                events,
                ..Record::default()
            }));
            records.last_mut().expect("there is a piece").ending = Some(ending);
            replies += 1;
            Disposition::Logged { reply: replies - 1, is_repeat: false }
        };
        let dispositions = group.into_iter().map(disposition).collect();
        drop(catalog);
        unfolded.into_iter().for_each(|at| fold_items(&mut records[at].events));
        (dispositions, records)
    }

    fn log_and_apply(
        &mut self,
        mut records: Vec<Record>,
        now: i64,
        downstream: &mut impl Downstream,
    ) -> Result<Vec<Reply>, Error> {
        if records.is_empty() {
            return Ok(Vec::new());
        }
        self.applier.counts.catalog.lock().foresee(&mut records);
        self.frame.clear();
        self.frame.resize(HEADER_BYTES, 0);
        records.iter().for_each(|record| record.write(&mut self.frame));
        let (position, events) =
            (self.wal.position(), records.iter().map(|record| record.events.rows() as u32).sum());
        let archive_cursor = self.applier.counts.archive_cursor.as_ref();
        let appended = match archive_cursor
            .is_some_and(|archive_cursor| events > 0 && archive_cursor.bytes() >= archive_cursor.max_bytes())
        {
            true => Err(Error::ArchiveBehind),
            false => archive_cursor
                .into_iter()
                .try_for_each(ArchiveCursor::prepare)
                .and_then(|()| self.wal.append(&mut self.frame, events, now)),
        };
        appended.inspect_err(|_| records.iter().for_each(|record| self.admission.rollback(record)))?;
        archive_cursor.into_iter().for_each(|archive_cursor| archive_cursor.grow(self.wal.position()));
        records.iter().for_each(|record| self.admission.observe(record));
        self.frame.clear();
        self.frame.shrink_to(1 << 20);
        let marked = records.into_iter().zip((0..).map(|records| Lsn { position, records }));
        Ok(marked.filter_map(|(record, mark)| self.applier.apply(record, mark, downstream)).collect())
    }

    /// Where the next frame goes.
    pub fn position(&self) -> u64 {
        self.wal.position()
    }

    /// Whether anything was logged after the last checkpoint.
    pub fn has_news(&self) -> bool {
        self.applier.cut_at != Lsn { position: self.wal.position(), records: 0 }
    }

    /// The last checkpoint must have been written.
    pub fn checkpoint(&mut self, now: i64, downstream: &mut impl Downstream) {
        // An idle log file must end too, or it would never be trimmed. If that fails, the next write says so.
        self.wal.prepare(now).ok();
        self.read_clock(now);
        let mut cut = self.applier.cut(Lsn { position: self.wal.position(), records: 0 }, now);
        if self.applier.settings.clock == Clock::Wall {
            cut.latest_horizon = cut.catalog.clock.latest_horizon(now);
        }
        downstream.checkpoint(cut);
    }

    fn read_clock(&mut self, now: i64) {
        let has_come_back = self.applier.counts.catalog.lock().read_clock(now);
        if has_come_back && self.applier.settings.clock == Clock::Wall {
            tracing::warn!("the clock has gone back; what was counted while it was ahead keeps those times");
            self.applier.counts.sample_store.forget_after(now + Resolution::Minute.micros());
        }
    }

    /// How many idempotency keys are held, and how many were forgotten within their hour.
    pub fn keys(&self) -> (usize, u64) {
        (self.applier.replies.len(), self.applier.replies.forgotten)
    }
}
