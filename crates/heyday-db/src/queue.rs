//! The second and third stages of a write, and the queue in front of them.
//!
//! The log's writer queues each batch that it has logged. The *counter* takes all that waits and adds it to the
//! memtables. When the writer has queued a checkpoint's barrier, the counter then freezes them, and the *checkpointer*
//! writes them as segments. The queue is bounded, so a writer that is too far ahead waits.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use heyday_core::Admitted;
use parking_lot::{Condvar, MappedMutexGuard, Mutex, MutexGuard};

use crate::checkpoint::{Barrier, Checkpointer};
use crate::state::{Frozen, State};
use crate::threads::spawn;
use crate::{Error, RequestError, Result, Stats, TimeSource};

/// Under steady traffic the counter waits this long between rounds, to have more to count at once.
const GATHER: Duration = Duration::from_millis(25);
const RETRY: Duration = Duration::from_secs(1);
/// Fewer do not repay starting a thread.
const ITEMS_FOR_A_THREAD: usize = 4_096;
static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// Lets a test say that the memtables are full.
pub(crate) type FullWhen = Box<dyn Fn() -> bool + Send + Sync>;

#[derive(Default)]
struct Waiting {
    stats: Stats,
    /// What waits for the counter. Nothing is added behind a barrier until the counter has taken it.
    batches: BTreeMap<String, Vec<Admitted>>,
    waiting_since: Option<Instant>,
    barrier: Option<Barrier>,
    /// What waits for the checkpointer.
    frozen: Option<Frozen>,
    /// Of the batches that wait, and of those being counted.
    waiting_bytes: usize,
    counting_bytes: usize,
    /// Whether what is being written is small enough to use the memtables' margin, rather than wait for a checkpoint.
    is_write_small: bool,
    is_checkpointing: bool,
    is_hurried: bool,
    is_over: bool,
}

pub(crate) struct Queue {
    pub state: Arc<State>,
    waiting: Mutex<Waiting>,
    changed: Condvar,
    /// `None` after a close, which also closes the history.
    checkpointer: Mutex<Option<Checkpointer>>,
    time: Arc<dyn TimeSource>,
    /// Only without threads.
    stepped: Option<FullWhen>,
}

/// The two stages' threads, which end when this is dropped.
pub(crate) struct Workers {
    pub queue: Arc<Queue>,
    threads: Vec<JoinHandle<()>>,
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.queue.waiting.lock().is_over = true;
        self.queue.changed.notify_all();
        for thread in self.threads.drain(..) {
            thread.join().expect("a panic aborts");
        }
        *self.queue.checkpointer.lock() = None;
    }
}

/// The writer's side.
impl Queue {
    pub fn start(
        state: Arc<State>,
        checkpointer: Checkpointer,
        time: Arc<dyn TimeSource>,
        stepped: Option<FullWhen>,
    ) -> Workers {
        let checkpointer = Mutex::new(Some(checkpointer));
        let changed = Condvar::new();
        let queue = Arc::new(Self { state, waiting: Mutex::default(), changed, checkpointer, time, stepped });
        let mut threads = Vec::new();
        if !queue.is_stepped() {
            let (for_counter, for_checkpointer) = (queue.clone(), queue.clone());
            threads.push(spawn("count", move || for_counter.keep_counting()));
            threads.push(spawn("checkpoint", move || for_checkpointer.keep_writing_checkpoints()));
        }
        Workers { queue, threads }
    }

    pub fn is_stepped(&self) -> bool {
        self.stepped.is_some()
    }

    pub fn stats(&self) -> MappedMutexGuard<'_, Stats> {
        MutexGuard::map(self.waiting.lock(), |waiting| &mut waiting.stats)
    }

    /// No checkpoint is written while this is held.
    pub fn checkpointer(&self) -> Result<MappedMutexGuard<'_, Checkpointer>> {
        MutexGuard::try_map(self.checkpointer.lock(), Option::as_mut).map_err(|_| Error::Closed)
    }

    pub fn push(&self, stream: &str, admitted: Admitted) {
        let settings = &self.state.settings;
        let bytes = admitted.events.counted_bytes();
        let fits = |waiting: &Waiting| match waiting.waiting_bytes + waiting.counting_bytes {
            0 => true,
            ahead => {
                waiting.waiting_bytes < settings.queue_bytes()
                    && waiting.stats.memtable_bytes + ahead + bytes <= settings.most_memtable_bytes()
            }
        };
        let mut waiting = self.wait_until(|waiting| waiting.barrier.is_none() && fits(waiting));
        waiting.waiting_bytes += bytes;
        waiting.batches.entry(stream.into()).or_default().push(admitted);
        waiting.stats.uncounted_since.get_or_insert_with(Instant::now);
        let is_half_full = waiting.waiting_bytes > settings.queue_bytes() / 2;
        if waiting.waiting_since.is_none() || is_half_full {
            waiting.waiting_since.get_or_insert_with(Instant::now);
            waiting.is_hurried = is_half_full;
            self.changed.notify_all();
        }
    }

    /// Has all that was pushed before frozen and written. The last checkpoint must have been written.
    pub fn push_barrier(&self, barrier: Barrier) {
        let mut waiting = self.waiting.lock();
        waiting.barrier = Some(barrier);
        waiting.is_checkpointing = true;
        waiting.is_hurried = true;
        self.changed.notify_all();
    }

    pub fn set_write_small(&self, is_small: bool) {
        self.waiting.lock().is_write_small = is_small;
    }

    /// Whether the memtables are full. If so, it first waits until a checkpoint could start.
    pub fn is_full(&self) -> bool {
        let settings = &self.state.settings;
        let waiting = self.waiting.lock();
        let has_margin = waiting.is_write_small && waiting.is_checkpointing;
        let max_bytes = if has_margin { settings.most_memtable_bytes() } else { settings.memtable_bytes() };
        let is_full = waiting.barrier.is_none() && waiting.stats.memtable_bytes >= max_bytes;
        drop(waiting);
        (is_full || self.stepped.as_ref().is_some_and(|is_full| is_full())) && self.may_checkpoint(true)
    }

    /// Whether the last checkpoint is written. With `waits`, it first waits until that is so, or the checkpoint has
    /// failed.
    pub fn may_checkpoint(&self, waits: bool) -> bool {
        let is_decided = |waiting: &Waiting| {
            !waits || !waiting.is_checkpointing || waiting.stats.checkpoint_fault.is_some()
        };
        !self.wait_until(is_decided).is_checkpointing
    }

    /// Waits until everything so far is counted.
    pub fn catch_up(&self) {
        drop(self.wait_until(|waiting| waiting.waiting_bytes + waiting.counting_bytes == 0));
    }

    /// Whether so many bytes can be counted without waiting for a checkpoint that is being written.
    pub fn has_room(&self, bytes: usize) -> bool {
        let settings = &self.state.settings;
        let waiting = self.waiting.lock();
        if !waiting.is_checkpointing || waiting.stats.checkpoint_fault.is_some() {
            return true;
        }
        let counted = if waiting.barrier.is_some() { 0 } else { waiting.stats.memtable_bytes };
        counted < settings.memtable_bytes()
            && counted + waiting.waiting_bytes + waiting.counting_bytes + bytes
                <= settings.most_memtable_bytes()
    }

    /// Has the counter start at once. Without threads, it runs the other stages itself.
    fn wait_until(&self, is_done: impl Fn(&Waiting) -> bool) -> MutexGuard<'_, Waiting> {
        let mut waiting = self.waiting.lock();
        while !is_done(&waiting) {
            if self.is_stepped() {
                let has_worked =
                    MutexGuard::unlocked(&mut waiting, || self.count() || self.write_checkpoint());
                assert!(has_worked, "the writer waits for stages that have nothing to do");
            } else {
                waiting.is_hurried = true;
                self.changed.notify_all();
                self.changed.wait(&mut waiting);
            }
        }
        waiting
    }
}

/// The counter's and the checkpointer's side.
impl Queue {
    /// One round of the counter. Says whether anything waited.
    pub fn count(&self) -> bool {
        let mut waiting = self.waiting.lock();
        if waiting.batches.is_empty() && waiting.barrier.is_none() {
            return false;
        }
        let batches = std::mem::take(&mut waiting.batches);
        let barrier = waiting.barrier.take();
        waiting.counting_bytes = std::mem::take(&mut waiting.waiting_bytes);
        waiting.waiting_since = None;
        waiting.is_hurried = false;
        if barrier.is_some() {
            waiting.stats.memtable_bytes = 0;
        }
        self.changed.notify_all();
        drop(waiting);

        self.count_streams(batches);
        let mut memtable_bytes = self.state.memtable_bytes();
        let frozen = barrier.map(|barrier| self.state.freeze(barrier));

        let mut waiting = self.waiting.lock();
        if frozen.is_some() {
            waiting.frozen = frozen;
            memtable_bytes = 0;
        }
        waiting.stats.memtable_bytes = memtable_bytes;
        waiting.counting_bytes = 0;
        waiting.stats.uncounted_since = waiting.waiting_since;
        self.changed.notify_all();
        true
    }

    /// Streams share nothing here, so busy ones get a thread each, as far as there are cores.
    fn count_streams(&self, batches: BTreeMap<String, Vec<Admitted>>) {
        let items =
            |batches: &[Admitted]| batches.iter().map(|batch| batch.events.items.len()).sum::<usize>();
        let busy_streams = batches.values().filter(|batches| items(batches) >= ITEMS_FOR_A_THREAD).count();
        let threads = if self.is_stepped() { 1 } else { busy_streams.min(*CORES) };
        let uncounted = Mutex::new(batches.into_iter());
        let next = || uncounted.lock().next();
        let count = || {
            while let Some((stream, batches)) = next() {
                self.state.add(&stream, &batches).expect("the catalog keeps totals from overflowing");
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..threads {
                // Without another thread, this one counts it all.
                std::thread::Builder::new().name("count".into()).spawn_scoped(scope, count).ok();
            }
            count();
        });
    }

    /// One try of the checkpointer's. Says whether anything was frozen.
    pub fn write_checkpoint(&self) -> bool {
        let Some(frozen) = self.waiting.lock().frozen.take() else { return false };
        let Ok(mut checkpointer) = self.checkpointer() else { return false };
        let started = Instant::now();
        if let Err(error) = checkpointer.write(&frozen, &self.state) {
            // As the log ages, this may make the room that the checkpoint lacks.
            self.state.catalog.lock().read_clock(self.time.now());
            checkpointer.trim_log(&self.state).ok();
            let fault = RequestError::from(error);
            let mut waiting = self.waiting.lock();
            waiting.frozen = Some(frozen);
            waiting.stats.checkpoint_failures += 1;
            if waiting.stats.checkpoint_fault.replace(fault.clone()).is_none() {
                tracing::error!(error = %fault, "a checkpoint failed; writes are refused until one succeeds");
            }
            self.changed.notify_all();
            return true;
        }
        drop(frozen);
        if let Err(error) = checkpointer.clean_up(&self.state) {
            tracing::warn!(%error, "old data could not be removed");
        }
        let mut waiting = self.waiting.lock();
        if waiting.stats.checkpoint_fault.take().is_some() {
            tracing::info!("checkpoints work again");
        }
        waiting.stats.checkpoints += 1;
        waiting.stats.last_checkpoint = started.elapsed();
        waiting.is_checkpointing = false;
        tracing::debug!(seconds = started.elapsed().as_secs_f64(), "checkpoint written");
        self.changed.notify_all();
        true
    }

    fn keep_counting(&self) {
        loop {
            let mut waiting = self.waiting.lock();
            self.changed
                .wait_while(&mut waiting, |it| it.batches.is_empty() && it.barrier.is_none() && !it.is_over);
            if waiting.is_over && waiting.barrier.is_none() {
                return;
            }
            drop(waiting);
            let started = Instant::now();
            self.count();
            let may_gather = |it: &mut Waiting| !it.is_hurried && !it.is_over;
            self.changed.wait_while_until(&mut self.waiting.lock(), may_gather, started + GATHER);
        }
    }

    fn keep_writing_checkpoints(&self) {
        loop {
            let mut waiting = self.waiting.lock();
            let has_failed = waiting.stats.checkpoint_fault.is_some();
            if has_failed {
                self.changed.wait_while_for(&mut waiting, |it| !it.is_over, RETRY);
            }
            self.changed
                .wait_while(&mut waiting, |it| it.frozen.is_none() && (it.is_checkpointing || !it.is_over));
            if waiting.is_over && (has_failed || !waiting.is_checkpointing) {
                return;
            }
            drop(waiting);
            self.write_checkpoint();
        }
    }
}
