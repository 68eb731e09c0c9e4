//! Turning requests into records of the log. It picks out repeats, refusals and edits, has admission judge the rest,
//! logs a group of them as one frame, and only then applies them. Opening a folder replays the log through the same steps.

use std::sync::Arc;

use hashbrown::HashMap;
use heyday_core::{Batch, Resolution, link_stream};
use heyday_text::fold;

use crate::admission::Admission;
use crate::applier::Applier;
use crate::catalog::StreamMeta;
use crate::checkpoint::{Checkpointer, Lsn};
use crate::correction::Corrections;
use crate::edits::mark_edits;
use crate::history::History;
use crate::links::take_links;
use crate::post_index::PostIndex;
use crate::queue::{FullWhen, Queue, Workers};
use crate::state::State;
use crate::wal::{self, HEADER_BYTES, Log, Visited};
use crate::{
    ArchiveCursor, Clock, Disk, Ending, Error, Form, IdempotencyCache, LoggedBatch, LoggedCommand, Record,
    Reply, RequestError, Result, Settings, StreamKind, TimeSource,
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

pub(crate) struct Ingest {
    pub wal: Log,
    pub applier: Applier,
    pub admission: Admission,
    disk: Arc<dyn Disk>,
    post_index: PostIndex,
    frame: Vec<u8>,
    /// The later stages end with this one.
    _workers: Workers,
}

/// Applies the log's records from a checkpoint's barrier on, and returns where the log ends.
fn replay(disk: &dyn Disk, from: Lsn, admission: &mut Admission, applier: &mut Applier) -> Result<wal::End> {
    let end = wal::walk(disk, from.position, from.least_end(), |step| match step {
        Visited::Damage(damage) => Err(damage.error(disk)),
        Visited::Frame(_, header, _) if header.position < from.position => Ok(()),
        Visited::Frame(file, header, payload) => {
            let cause = format!("the frame at byte {} has a bad record", header.position - file.start);
            let mut records =
                Record::read_all(payload).ok_or(Error::Damaged { file: disk.path(&file.name()), cause })?;
            for record in &mut records {
                applier.state.refold(record);
                admission.replay(record, header.position);
            }
            let done = if header.position == from.position { from.records } else { 0 };
            for (record, records) in records.into_iter().zip(0..).skip(done as usize) {
                applier.apply(record, Lsn { position: header.position, records });
            }
            // A feed's frame is no request, so nothing ends its reply.
            applier.state.catalog.lock().reply = Reply::default();
            Ok(())
        }
    })?;
    // A repair may have taken out the rest of a request.
    applier.state.catalog.lock().reply = Reply::default();
    applier.replies.forgotten = 0;
    if let Some(last) = end.wal_file.as_ref().filter(|last| last.start + last.len > end.position) {
        let bytes = last.start + last.len - end.position;
        let file = disk.path(&last.name());
        tracing::warn!(file, bytes, "cutting off a torn write at the end of the log");
    }
    Ok(end)
}

/// What is to become of one submission of a group. One that is logged gets the frame's reply with that number.
enum Disposition {
    Settled(Written),
    Logged { reply: usize, is_repeat: bool },
}

/// A group of submissions on its way to the log.
#[derive(Default)]
struct NextFrame {
    batches: Vec<LoggedBatch>,
    replies: usize,
    /// By the name of each idempotency key, the hash of its body and the number of its reply.
    keys: HashMap<[u64; 2], (u64, usize)>,
    kinds: HashMap<String, StreamKind>,
    new_streams: usize,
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
    /// Opens a data folder. It starts the later stages, and then replays the log into them.
    pub fn open(
        disk: Arc<dyn Disk>,
        settings: Arc<Settings>,
        time: Arc<dyn TimeSource>,
        stepped: Option<FullWhen>,
    ) -> Result<Self> {
        let now = time.now();
        let mut replies = IdempotencyCache::new(settings.max_idempotency_keys, settings.rejection_bytes());
        let history = History::create(&*disk)?;
        let (checkpoint, manifest) = history.load(&mut replies)?;
        history.check_newest(&manifest)?;
        History::sync(&*disk)?;

        let from = checkpoint.mark;
        let mut catalog = checkpoint.catalog;
        catalog.set_clock(&settings, now)?;
        for stream in &settings.streams {
            catalog.meta(stream);
        }
        let has_pending_rewrites =
            catalog.streams.values().any(|meta| !meta.lock().moderation.new_groups.is_empty());
        let committed = catalog.clone().detached();
        let archive_cursor = ArchiveCursor::open(&disk, &settings, now)?;
        let state = Arc::new(State::new(settings.clone(), catalog, &manifest, archive_cursor));
        let mut admission = Admission::open(disk.clone(), state.clone(), from.position, now)?;
        let checkpointer = Checkpointer {
            disk: disk.clone(),
            settings: settings.clone(),
            history,
            manifest,
            committed: from,
            catalog: committed,
            pinned: None,
        };
        // On a full disk, a lower --log-size is the way to make room.
        checkpointer.trim_log(&state).ok();

        let workers = Queue::start(state.clone(), checkpointer, time, stepped);
        let queue = workers.queue.clone();
        let corrections = Corrections::default();
        let mut applier = Applier {
            state,
            queue,
            replies,
            barrier_at: from,
            events_since_barrier: 0,
            has_pending_rewrites,
            corrections,
        };
        let end = replay(&*disk, from, &mut admission, &mut applier)?;
        admission.go_on_from(end.position, now);
        let cursor = applier.state.archive_cursor.as_ref();
        if let Some(cursor) = cursor {
            cursor.begin(end.position);
        }
        let mut wal = Log::new(disk.clone(), end, &settings, now);
        // On a full disk, reads can still be served. The next write tries again.
        if cursor.is_none_or(|cursor| cursor.prepare().is_ok()) {
            wal.prepare(now).ok();
        }
        let post_index = PostIndex::open(disk.clone(), wal.wal_file(), settings.post_filter_bytes())?;
        let mut ingest =
            Self { wal, applier, admission, disk, post_index, frame: Vec::new(), _workers: workers };
        ingest.read_clock(now);
        Ok(ingest)
    }

    /// Logs a group of requests with one fsync, and only then counts them.
    pub fn write(&mut self, group: Vec<Submission>, now: i64) -> Vec<Outcome> {
        let mut frame = NextFrame::default();
        let dispositions = Vec::from_iter(group.into_iter().map(|it| self.sort_in(it, &mut frame)));
        let records = frame.batches.into_iter().map(Record::Batch).collect();
        let replies = self.log_and_apply(records, now).map_err(RequestError::from);
        let outcome = |disposition: Result<_, RequestError>| match disposition? {
            Disposition::Settled(written) => Ok(written),
            Disposition::Logged { reply, is_repeat } => {
                let reply = replies.as_ref().map_err(RequestError::clone)?[reply].clone();
                Ok(Written { reply, is_repeat })
            }
        };
        dispositions.into_iter().map(outcome).collect()
    }

    /// Logs a command in a frame of its own, so that it lies plainly before or after any event. Returns its
    /// position. What a ban takes back is gone after the next checkpoint.
    pub fn command(&mut self, logged: LoggedCommand) -> Result<u64, RequestError> {
        self.applier.state.check(&logged.stream, &logged.command)?;
        let position = self.wal.position();
        let now = logged.time;
        self.log_and_apply(vec![Record::Command(logged)], now)?;
        Ok(position)
    }

    /// Logs what a feed has read in one frame, so that its offsets are stored with its counts.
    pub fn feed(&mut self, mut records: Vec<Record>, now: i64) -> Outcome {
        let mut kinds = HashMap::<String, StreamKind>::new();
        // What is replayed may be plain events that a stream of text has had.
        for batch in records.iter().filter_map(Record::batch).filter(|batch| !batch.is_replayed) {
            let Some(kind) = batch.kind() else { continue };
            let settled = || self.applier.state.kind(&batch.stream).unwrap_or(kind);
            match *kinds.entry_ref(&batch.stream).or_insert_with(settled) {
                same if same == kind => {}
                StreamKind::Events => return Err(RequestError::NotForPosts(batch.stream.clone())),
                StreamKind::Text => return Err(RequestError::OnlyForPosts(batch.stream.clone())),
            }
        }
        for record in &mut records {
            if !record.batch().is_some_and(|batch| batch.form == Form::Events && !batch.is_replayed) {
                self.applier.state.refold(record);
            }
        }
        self.log_and_apply(records, now)?;
        Ok(Written { reply: self.applier.finish_request(Ending::default(), now), is_repeat: false })
    }

    /// Picks out a repeat or a refusal, and adds any other submission to the frame.
    fn sort_in(&self, submission: Submission, frame: &mut NextFrame) -> Result<Disposition, RequestError> {
        let Submission { stream, arrival, mut pieces, ending } = submission;
        if let Some(key) = ending.key {
            if let Some((first, reply)) = self.applier.replies.get(key) {
                let repeat = Disposition::Settled(Written { reply, is_repeat: true });
                return if first.body == key.body { Ok(repeat) } else { Err(RequestError::KeyReused) };
            }
            if let Some(&(body, reply)) = frame.keys.get(&key.name) {
                let repeat = Disposition::Logged { reply, is_repeat: true };
                return if body == key.body { Ok(repeat) } else { Err(RequestError::KeyReused) };
            }
        }
        if !pieces.is_empty() {
            self.fit(&stream, &mut pieces, frame)?;
        } else if ending.key.is_some() {
            pieces.push(Batch::default());
        } else {
            let Ending { rejected, private: filtered, errors, .. } = ending;
            let reply = Reply { rejected, filtered, errors, ..Reply::default() };
            return Ok(Disposition::Settled(Written { reply, is_repeat: false }));
        }
        let reply = frame.replies;
        frame.replies += 1;
        if let Some(key) = ending.key {
            frame.keys.insert(key.name, (key.body, reply));
        }
        for events in pieces {
            let stream = stream.clone();
            frame.batches.push(LoggedBatch { stream, arrival, events, ..LoggedBatch::default() });
        }
        frame.batches.last_mut().expect("there is a piece").ending = Some(ending);
        Ok(Disposition::Logged { reply, is_repeat: false })
    }

    /// Fails if the stream cannot be made, or cannot take this kind of row.
    fn fit(&self, stream: &str, pieces: &mut [Batch], frame: &mut NextFrame) -> Result<(), RequestError> {
        let state = &self.applier.state;
        let Some(first) = pieces.iter().find(|piece| piece.rows() > 0) else { return Ok(()) };
        let given = if first.are_posts() { StreamKind::Text } else { StreamKind::Events };
        if !frame.kinds.contains_key(stream) {
            if state.catalog.lock().is_being_deleted(stream) {
                return Err(RequestError::Unavailable(format!("the stream `{stream}` is being deleted")));
            }
            let found = state.with_meta(stream, StreamMeta::kind);
            if found.is_none() {
                if state.catalog.lock().own_streams() + frame.new_streams >= state.settings.max_streams {
                    return Err(RequestError::TooManyStreams(state.settings.max_streams));
                }
                frame.new_streams += 1;
            }
            frame.kinds.insert(stream.into(), found.flatten().unwrap_or(given));
        }
        match (given, frame.kinds[stream]) {
            (StreamKind::Text, StreamKind::Events) => return Err(RequestError::NotForPosts(stream.into())),
            (StreamKind::Events, StreamKind::Text) => pieces.iter_mut().for_each(fold_items),
            _ => {}
        }
        Ok(())
    }

    /// Gives a frame's rows their verdicts, and adds the retractions of the posts that it edits or deletes.
    fn admit(&mut self, records: &mut Vec<Record>, now: i64) -> Result<()> {
        let position = self.wal.position();
        let mark = |records: &mut [Record], of_links: bool| {
            let streams = |stream: &str| link_stream::is(stream) == of_links;
            mark_edits(&*self.disk, &self.post_index, &self.applier.state, records, position, now, streams)
        };
        let (mut retractions, known) = mark(records, false)?;
        let links = take_links(records, &known);
        // A feed's offsets stay last.
        let end = records.iter().rposition(|it| !matches!(it, Record::Offsets(_))).map_or(0, |last| last + 1);
        records.splice(end..end, links);
        retractions.extend(mark(records, true)?.0);
        for retractions in &retractions {
            self.admission.refund(&retractions.batch);
        }
        for record in records.iter_mut() {
            // A worker may not have heard of a ban yet, so its samples are judged too.
            if let Record::Batch(batch @ LoggedBatch { is_replayed: false, .. }) = record {
                self.admission.judge(batch);
            }
        }
        for batch in Vec::from_iter(retractions.into_iter().map(|it| it.into_batch(records))) {
            // A post leaves the samples before its edit enters them. A sample may be of this very frame.
            let end = records.iter().rposition(|it| it.batch().is_some()).map_or(0, |last| last + 1);
            records.insert(if batch.retracted()[0].is_sample { end } else { 0 }, Record::Batch(batch));
        }
        records.retain_mut(|record| {
            let Record::Batch(batch) = record else { return true };
            batch.events.withdrawals.clear();
            batch.events.rows() > 0 || !link_stream::is(&batch.stream)
        });
        Ok(())
    }

    fn log_and_apply(&mut self, mut records: Vec<Record>, now: i64) -> Result<Vec<Reply>> {
        if records.is_empty() {
            return Ok(Vec::new());
        }
        self.admit(&mut records, now)?;
        self.applier.state.catalog.lock().foresee(&mut records);
        let position = self.wal.position();
        if let Err(error) = self.log(&records, now) {
            for batch in records.iter().rev().filter_map(Record::batch) {
                self.admission.rollback(batch);
            }
            return Err(error);
        }
        self.post_index.add(self.wal.wal_file(), position, &records);
        for record in &records {
            self.admission.observe(record);
        }
        let mut replies = Vec::new();
        for (record, records) in records.into_iter().zip(0..) {
            replies.extend(self.applier.apply(record, Lsn { position, records }));
        }
        Ok(replies)
    }

    fn log(&mut self, records: &[Record], now: i64) -> Result<()> {
        let batches = records.iter().filter_map(Record::batch).filter(|batch| batch.retracted().is_empty());
        let events = batches.map(|batch| batch.events.rows() as u32).sum();
        let cursor = self.applier.state.archive_cursor.as_ref();
        if let Some(cursor) = cursor {
            if events > 0 && cursor.bytes() >= cursor.max_bytes() {
                return Err(Error::ArchiveBehind);
            }
            cursor.prepare()?;
        }
        self.frame.clear();
        self.frame.resize(HEADER_BYTES, 0);
        for record in records {
            record.write(&mut self.frame);
        }
        self.wal.append(&mut self.frame, events, now)?;
        self.frame.clear();
        self.frame.shrink_to(1 << 20);
        if let Some(cursor) = cursor {
            cursor.grow(self.wal.position());
        }
        Ok(())
    }

    /// Whether anything was logged after the last checkpoint.
    pub fn has_news(&self) -> bool {
        self.applier.barrier_at != Lsn { position: self.wal.position(), records: 0 }
    }

    /// The last checkpoint must have been written.
    pub fn checkpoint(&mut self, now: i64) {
        // An idle log file must end too, or it would never be trimmed. If that fails, the next write says so.
        self.wal.prepare(now).ok();
        self.read_clock(now);
        let mut barrier = self.applier.barrier(Lsn { position: self.wal.position(), records: 0 }, now);
        if self.applier.state.settings.clock == Clock::Wall {
            barrier.latest_horizon = barrier.catalog.clock.latest_horizon(now);
        }
        self.applier.queue.push_barrier(barrier);
    }

    fn read_clock(&mut self, now: i64) {
        let has_come_back = self.applier.state.catalog.lock().read_clock(now);
        if has_come_back && self.applier.state.settings.clock == Clock::Wall {
            tracing::warn!("the clock has gone back; what was counted while it was ahead keeps those times");
            self.applier.state.sample_store.forget_after(now + Resolution::Minute.micros());
        }
    }
}
