//! The real store, with its stages run in turn.

mod aliases;
mod archive;
mod bans;
mod clocks;
mod crashes;
mod damage;
mod fake_disk;
mod feeds;
mod formats;
mod keeping;
mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;

use heyday_core::{Admitted, Batch, List, NO_SCOPE, Retention};
use heyday_db::*;

use crate::fake_disk::FakeDisk;

const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
/// 2026-03-01T14:00:00Z.
const START: i64 = 1_772_373_600 * SECOND;

fn settings() -> Settings {
    Settings {
        clock: Clock::Wall,
        streams: vec!["events".into()],
        policies: BTreeMap::new(),
        max_streams: 4,
        max_scopes: 2_000,
        places: Default::default(),
        max_idempotency_keys: 1_000,
        checkpoint_micros: 30 * SECOND,
        retention: Retention::new(DAY, 90 * DAY),
        history_bytes: 1 << 30,
        log_micros: DAY,
        log_bytes: 1 << 30,
        has_archive: false,
        memory_bytes: 512_000_000,
    }
}

#[derive(Clone)]
struct Random(u64);

impl Random {
    fn below(&mut self, end: u64) -> u64 {
        self.0 += 1;
        xxhash_rust::xxh3::xxh3_64(&self.0.to_le_bytes()) % end
    }

    fn micros_below(&mut self, end: impl FnOnce(&mut Self) -> i64) -> i64 {
        let end = end(self);
        self.below(end as u64) as i64
    }

    fn one_in(&mut self, n: u64) -> bool {
        self.below(n) == 0
    }

    fn zipf(&mut self, end: u64) -> u64 {
        (end as f64).powf(self.below(1 << 30) as f64 / (1 << 30) as f64) as u64
    }
}

#[derive(Clone, Debug)]
struct Event {
    item: String,
    time: i64,
    weight: u64,
    /// A scope, then its parent if it has one.
    scopes: Vec<String>,
}

fn event(item: impl ToString, time: i64) -> Event {
    Event { item: item.to_string(), time, weight: 1, scopes: Vec::new() }
}

impl Event {
    fn within(self, scopes: &[&str]) -> Self {
        Self { scopes: scopes.iter().map(|scope| scope.to_string()).collect(), ..self }
    }
}

fn piece(rows: &[Event]) -> Batch {
    let (mut events, mut column, mut known) = (Batch::default(), Vec::new(), BTreeMap::new());
    for (row, index) in rows.iter().zip(0..) {
        events.items.push(row.item.as_bytes());
        events.times.push(row.time);
        events.weights.push(row.weight);
        events.indexes.push(index);
        column.push(row.scopes.iter().rev().fold(NO_SCOPE, |parent, name| {
            *known.entry(name).or_insert_with(|| {
                events.scopes.push((name.as_str().into(), parent));
                events.scopes.len() as u32 - 1
            })
        }));
    }
    Batch { scope_columns: vec![column], ..events }
}

fn submission(rows: &[Event], key: Option<&str>, arrival: i64) -> Submission {
    let key = key.map(|key| Key::new("events", key.as_bytes(), &rows.len().to_le_bytes()));
    let (pieces, ending) = (rows.chunks(5_000).map(piece).collect(), Ending { key, ..Ending::default() });
    Submission { stream: "events".into(), arrival, pieces, ending }
}

/// Counts at once, and writes a checkpoint only when it must or is told to.
struct Stages {
    counts: Arc<Counts>,
    checkpointer: Checkpointer,
    frozen: Option<Frozen>,
    /// With this, the cells are full now and then, even in the middle of a request.
    fills: Option<Random>,
}

impl Downstream for Stages {
    fn count(&mut self, stream: &str, admitted: Admitted) {
        self.counts.add(stream, &[admitted]).unwrap();
    }

    fn checkpoint(&mut self, cut: Cut) {
        self.frozen = Some(self.counts.freeze(cut));
    }

    fn is_full(&mut self) -> bool {
        self.fills.as_mut().is_some_and(|random| random.one_in(8)) && self.may_checkpoint(true)
    }

    fn may_checkpoint(&mut self, waits: bool) -> bool {
        if self
            .frozen
            .take_if(|frozen| waits && self.checkpointer.write(frozen, &self.counts).is_ok())
            .is_some()
        {
            self.checkpointer.clean_up(&self.counts).ok();
        }
        self.frozen.is_none()
    }
}

struct Store {
    ingest: Ingest,
    stages: Stages,
    reader: Reader,
    now: i64,
}

fn ask(scope: &str, window_micros: i64) -> Ask<'_> {
    Ask { stream: "events", scope, window_micros, at: None }
}

impl Store {
    fn open(disk: &FakeDisk, settings: &Settings, now: i64) -> Result<Self, Error> {
        let connect = |counts, checkpointer| Stages { counts, checkpointer, frozen: None, fills: None };
        let (ingest, stages) = open(Arc::new(disk.clone()), Arc::new(settings.clone()), now, connect)?;
        Ok(Self { reader: Reader::new(stages.counts.clone()), ingest, stages, now })
    }

    fn new(settings: &Settings) -> (FakeDisk, Self) {
        let disk = FakeDisk::default();
        (disk.clone(), Self::open(&disk, settings, START).unwrap())
    }

    /// After a power cut.
    fn reopen(self, disk: &FakeDisk, settings: &Settings) -> Self {
        let now = self.now;
        disk.crash_after(0);
        drop(self);
        disk.reboot(|| false);
        Self::open(disk, settings, now).unwrap()
    }

    fn submit(&mut self, submission: Submission) -> Outcome {
        self.ingest.write(vec![submission], self.now, &mut self.stages).remove(0)
    }

    fn write(&mut self, rows: &[Event]) -> Reply {
        self.submit(submission(rows, None, self.now)).unwrap().reply
    }

    fn command(&mut self, action: Action) -> Result<u64, RequestError> {
        let command = ModerationCommand { actions: vec![action], ..ModerationCommand::default() };
        self.ingest.command("events", command, self.now, &mut self.stages)
    }

    fn start_checkpoint(&mut self) {
        if self.stages.may_checkpoint(true) {
            self.ingest.checkpoint(self.now, &mut self.stages);
        }
    }

    fn checkpoint(&mut self) {
        self.start_checkpoint();
        assert!(self.stages.may_checkpoint(true));
    }

    /// Lets time pass, with the hourly checkpoints by which a jump of the clock comes to be believed.
    fn wait(&mut self, micros: i64) {
        let end = self.now + micros;
        for hours_left in (0..=(micros / HOUR).min(25)).rev() {
            self.now = end - hours_left * HOUR;
            self.checkpoint();
        }
    }

    fn history(&self) -> Option<&History> {
        Some(self.stages.checkpointer.history())
    }

    fn list(&self, ask: Ask<'_>, k: usize) -> Result<(Coverage, List), RequestError> {
        Ok(self.reader.list(self.history(), ask, k, self.now)?)
    }

    /// Every item of a window that must be exact.
    fn counts(&self, ask: Ask<'_>) -> BTreeMap<String, u64> {
        let (_, list) = self.list(ask, 1_000).unwrap();
        assert!(list.is_exact(1_000) && list.others_at_most == 0);
        assert_eq!(list.total, list.items.iter().map(|item| item.lower).sum::<u64>());
        list.items.iter().map(|item| (String::from_utf8(item.key.to_vec()).unwrap(), item.lower)).collect()
    }

    fn total(&self, window_micros: i64) -> u64 {
        self.list(ask("*", window_micros), 1).unwrap().1.total
    }
}
