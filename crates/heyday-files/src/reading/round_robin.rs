//! Hands blocks to threads in strict rotation, so that the result never depends on their timing.
//!
//! No thread is set aside for reading. Whichever runs out of blocks reads on, for the others too.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use heyday_input::{Block, Error};

/// How far one thread may fall behind before the others wait for it.
const QUEUE_BYTES: usize = 800 << 10;

/// Another thread's read of a cached file is usually over sooner than a sleeping thread could wake. A thread that yielded
/// instead would never sleep, and two that start on one core would then stay there.
const MAX_SPINS: u32 = 64;
const PAUSES_PER_SPIN: u32 = 32;

/// Fills a block, and says whether there was anything to fill it with.
pub trait BlockSource: FnMut(&mut Block) -> Result<bool, Error> {}
impl<F: FnMut(&mut Block) -> Result<bool, Error>> BlockSource for F {}

pub struct RoundRobin<D> {
    state: Mutex<State<D>>,
    changed: Condvar,
}

struct State<D> {
    /// Away while a thread is reading.
    source: Option<D>,
    assigned: u64,
    queues: Vec<VecDeque<(u64, Block)>>,
    /// The most recently used is last, and is likeliest to be in a cache.
    spares: Vec<Block>,
    is_over: bool,
}

impl<D: BlockSource> RoundRobin<D> {
    pub fn new(source: D, threads: usize) -> Self {
        let queues = (0..threads).map(|_| VecDeque::new()).collect();
        let state = State { source: Some(source), assigned: 0, queues, spares: Vec::new(), is_over: false };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, State<D>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives each of a thread's blocks to `work`. An error comes with its block's number and stops the
    /// reading, but blocks already assigned are still worked, so the earliest error is always found.
    pub fn run<E: From<Error>>(
        &self,
        thread: usize,
        mut work: impl FnMut(&mut Block) -> Result<(), E>,
    ) -> Result<(), (u64, E)> {
        let _end = EndOnDrop(self);
        let mut state = self.state();
        let mut spins = 0;
        loop {
            let turn = state.assigned as usize % state.queues.len();
            if let Some((number, mut block)) = state.queues[thread].pop_front() {
                drop(state);
                self.changed.notify_all();
                spins = 0;
                work(&mut block).map_err(|error| (number, error))?;
                state = self.state();
                // One that has grown for a long row is let go.
                if block.memory_bytes() < QUEUE_BYTES {
                    state.spares.push(block);
                }
            } else if state.is_over {
                return Ok(());
            } else if state.queues[turn].iter().map(|(_, block)| block.memory_bytes()).sum::<usize>()
                < QUEUE_BYTES
                && let Some(mut source) = state.source.take()
            {
                let number = state.assigned;
                let mut block = state.spares.pop().unwrap_or_default();
                drop(state);
                if !source(&mut block).map_err(|error| (number, error.into()))? {
                    // Only the reader adds to queues, so this thread's is still empty.
                    return Ok(());
                }
                state = self.state();
                state.queues[turn].push_back((number, block));
                state.source = Some(source);
                state.assigned = number + 1;
                if turn != thread {
                    self.changed.notify_all();
                }
            } else if spins < MAX_SPINS {
                drop(state);
                spins += 1;
                (0..PAUSES_PER_SPIN).for_each(|_| std::hint::spin_loop());
                state = self.state();
            } else {
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }
}

/// However a thread leaves, even by a panic, the others must not wait for it.
struct EndOnDrop<'a, D: BlockSource>(&'a RoundRobin<D>);

impl<D: BlockSource> Drop for EndOnDrop<'_, D> {
    fn drop(&mut self) {
        self.0.state().is_over = true;
        self.0.changed.notify_all();
    }
}
