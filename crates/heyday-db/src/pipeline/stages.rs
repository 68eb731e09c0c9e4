//! The counter's and the checkpointer's threads, and the queue in front of them.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use heyday_core::Admitted;
use parking_lot::{Condvar, MappedMutexGuard, Mutex, MutexGuard};

use super::{Stats, spawn};
use crate::{Checkpointer, Counts, Cut, Downstream, Frozen, RequestError, wall_clock};

/// Under steady traffic the counter waits this long between rounds, to have more to count at once.
const GATHER: Duration = Duration::from_millis(25);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct State {
    stats: Stats,
    /// What waits for the counter. Nothing is added behind a cut until the counter has taken it.
    batches: BTreeMap<String, Vec<Admitted>>,
    waiting_since: Option<Instant>,
    cut: Option<Cut>,
    /// Of the batches that wait, and of those being counted.
    waiting_bytes: usize,
    counting_bytes: usize,
    is_checkpointing: bool,
    is_hurried: bool,
    is_over: bool,
}

#[derive(Default)]
pub(super) struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    pub fn stats(&self) -> MappedMutexGuard<'_, Stats> {
        MutexGuard::map(self.state.lock(), |state| &mut state.stats)
    }
}

/// The ingest stage's end of the later stages.
pub(super) struct Threads {
    pub shared: Arc<Shared>,
    pub counts: Arc<Counts>,
    /// Its thread owns it, so that the history is closed by a stop.
    pub checkpointer: Weak<Mutex<Checkpointer>>,
    /// Whether what is being written is small enough to use the memtable' margin, rather than wait for a checkpoint.
    pub is_write_small: bool,
    handles: Vec<JoinHandle<()>>,
}

impl Threads {
    pub fn start(counts: Arc<Counts>, checkpointer: Checkpointer) -> Self {
        let (shared, (sender, receiver)) = (Arc::<Shared>::default(), mpsc::channel());
        let (for_counter, for_checkpoints) =
            ((shared.clone(), counts.clone()), (shared.clone(), counts.clone()));
        let owned = Arc::new(Mutex::new(checkpointer));
        let checkpointer = Arc::downgrade(&owned);
        let handles = vec![
            spawn("count", move || count(&for_counter.0, &for_counter.1, sender)),
            spawn("checkpoint", move || {
                write_checkpoints(&for_checkpoints.0, &for_checkpoints.1, &owned, receiver)
            }),
        ];
        Self { shared, counts, checkpointer, is_write_small: false, handles }
    }

    /// Waits until everything so far is counted.
    pub fn catch_up(&self) {
        drop(self.hurry(|state| state.waiting_bytes + state.counting_bytes == 0));
    }

    /// While a checkpoint is being written, how much can be counted without waiting for it.
    pub fn room(&self) -> Option<usize> {
        let (state, settings) = (self.shared.state.lock(), &self.counts.settings);
        let is_busy = state.is_checkpointing && state.stats.checkpoint_fault.is_none();
        let memtable_bytes = if state.cut.is_some() { 0 } else { state.stats.memtable_bytes };
        let room = settings
            .most_memtable_bytes()
            .saturating_sub(memtable_bytes + state.waiting_bytes + state.counting_bytes);
        is_busy.then_some(if memtable_bytes >= settings.memtable_bytes() { 0 } else { room })
    }

    /// Has the counter start at once, and waits until `is_done`.
    fn hurry(&self, is_done: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let mut state = self.shared.state.lock();
        while !is_done(&state) {
            state.is_hurried = true;
            self.shared.changed.notify_all();
            self.shared.changed.wait(&mut state);
        }
        state
    }
}

impl Downstream for Threads {
    fn count(&mut self, stream: &str, admitted: Admitted) {
        let (bytes, max_bytes) = (admitted.events.counted_bytes(), self.counts.settings.queue_bytes());
        let most_memtable_bytes = self.counts.settings.most_memtable_bytes();
        let fits = |state: &State| match state.waiting_bytes + state.counting_bytes {
            0 => true,
            ahead => {
                state.waiting_bytes < max_bytes
                    && state.stats.memtable_bytes + ahead + bytes <= most_memtable_bytes
            }
        };
        let mut state = self.hurry(|state| state.cut.is_none() && fits(state));
        state.waiting_bytes += bytes;
        state.batches.entry(stream.into()).or_default().push(admitted);
        state.stats.uncounted_since.get_or_insert_with(Instant::now);
        if state.waiting_since.is_none() || state.waiting_bytes > max_bytes / 2 {
            state.waiting_since.get_or_insert_with(Instant::now);
            state.is_hurried = state.waiting_bytes > max_bytes / 2;
            self.shared.changed.notify_all();
        }
    }

    fn checkpoint(&mut self, cut: Cut) {
        let mut state = self.shared.state.lock();
        (state.cut, state.is_checkpointing, state.is_hurried) = (Some(cut), true, true);
        self.shared.changed.notify_all();
    }

    fn is_full(&mut self) -> bool {
        let is_full = |state: &State| {
            let (settings, has_margin) =
                (&self.counts.settings, self.is_write_small && state.is_checkpointing);
            let max_bytes =
                if has_margin { settings.most_memtable_bytes() } else { settings.memtable_bytes() };
            state.cut.is_none() && state.stats.memtable_bytes >= max_bytes
        };
        let was_full = is_full(&self.shared.state.lock());
        was_full && self.may_checkpoint(true)
    }

    fn may_checkpoint(&mut self, waits: bool) -> bool {
        !self
            .hurry(|state| !waits || !state.is_checkpointing || state.stats.checkpoint_fault.is_some())
            .is_checkpointing
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.shared.state.lock().is_over = true;
        self.shared.changed.notify_all();
        self.handles.drain(..).for_each(|handle| handle.join().expect("a panic aborts"));
    }
}

fn count(shared: &Shared, counts: &Counts, frozen: Sender<Frozen>) {
    let mut state = shared.state.lock();
    loop {
        shared.changed.wait_while(&mut state, |state| {
            state.batches.is_empty() && state.cut.is_none() && !state.is_over
        });
        if state.is_over && state.cut.is_none() {
            return;
        }
        let (batches, cut) = (std::mem::take(&mut state.batches), state.cut.take());
        (state.counting_bytes, state.waiting_bytes) = (state.waiting_bytes, 0);
        (state.waiting_since, state.is_hurried) = (None, false);
        if cut.is_some() {
            state.stats.memtable_bytes = 0;
        }
        shared.changed.notify_all();

        let (started, mut memtable_bytes) = (Instant::now(), 0);
        MutexGuard::unlocked(&mut state, || {
            for (stream, batches) in batches {
                memtable_bytes =
                    counts.add(&stream, &batches).expect("the ledger keeps totals from overflowing");
            }
            if let Some(cut) = cut {
                // After a stop, nobody is left to write it.
                frozen.send(counts.freeze(cut)).ok();
                memtable_bytes = 0;
            }
        });
        (state.stats.memtable_bytes, state.counting_bytes) = (memtable_bytes, 0);
        state.stats.uncounted_since = state.waiting_since;
        shared.changed.notify_all();
        shared.changed.wait_while_until(
            &mut state,
            |state| !state.is_hurried && !state.is_over,
            started + GATHER,
        );
    }
}

fn write_checkpoints(
    shared: &Shared,
    counts: &Counts,
    checkpointer: &Mutex<Checkpointer>,
    frozen: Receiver<Frozen>,
) {
    for frozen in frozen {
        let (mut checkpointer, started) = (checkpointer.lock(), Instant::now());
        while let Err(error) = checkpointer.write(&frozen, counts) {
            // As the log ages, this may make the room that the checkpoint lacks.
            counts.catalog.lock().read_clock(wall_clock());
            checkpointer.trim_log(counts).ok();
            let (mut state, fault) = (shared.state.lock(), RequestError::from(error));
            state.stats.checkpoint_failures += 1;
            if state.stats.checkpoint_fault.replace(fault.clone()).is_none() {
                tracing::error!(error = %fault, "a checkpoint failed; writes are refused until one succeeds");
            }
            shared.changed.notify_all();
            shared.changed.wait_while_for(&mut state, |state| !state.is_over, RETRY);
            if state.is_over {
                return;
            }
        }
        drop(frozen);
        if let Err(error) = checkpointer.clean_up(counts) {
            tracing::warn!(%error, "old data could not be removed");
        }
        let mut state = shared.state.lock();
        if state.stats.checkpoint_fault.take().is_some() {
            tracing::info!("checkpoints work again");
        }
        (state.stats.checkpoints, state.stats.last_checkpoint) =
            (state.stats.checkpoints + 1, started.elapsed());
        state.is_checkpointing = false;
        tracing::debug!(seconds = started.elapsed().as_secs_f64(), "checkpoint written");
        shared.changed.notify_all();
    }
}
