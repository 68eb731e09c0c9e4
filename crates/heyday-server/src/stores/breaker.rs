//! A circuit breaker, so that a store which is down or frozen holds up only the first few callers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::timeout;

use crate::problem::{Problem, Result};

const FAILURES_TO_OPEN: u32 = 3;
/// While it is open, one call goes through this often.
const PROBE: Duration = Duration::from_secs(1);
/// How long a call may take if a reader waits for it, and otherwise.
pub(crate) const BRIEFLY: Duration = Duration::from_secs(1);
pub(crate) const PATIENTLY: Duration = Duration::from_secs(10);

#[derive(Default)]
struct State {
    failures: u32,
    last_try: Option<Instant>,
}

pub(crate) struct Breaker {
    pub name: &'static str,
    state: Mutex<State>,
}

pub(crate) struct Guarded<T: ?Sized> {
    store: Arc<T>,
    breaker: Arc<Breaker>,
}

impl Breaker {
    pub fn new(name: &'static str) -> Arc<Self> {
        Arc::new(Self { name, state: Mutex::default() })
    }

    pub fn guard<T: ?Sized>(self: &Arc<Self>, store: Arc<T>) -> Guarded<T> {
        Guarded { store, breaker: self.clone() }
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().failures >= FAILURES_TO_OPEN
    }

    fn lets_through(&self) -> bool {
        let mut state = self.state.lock();
        if state.failures >= FAILURES_TO_OPEN && state.last_try.is_some_and(|time| time.elapsed() < PROBE) {
            return false;
        }
        state.last_try = Some(Instant::now());
        true
    }

    fn note(&self, failure: Option<&anyhow::Error>) {
        let mut state = self.state.lock();
        let store = self.name;
        match (failure, state.failures) {
            (Some(error), 0) => tracing::warn!(store, error = format!("{error:#}"), "a store has failed"),
            (None, 1..) => tracing::info!(store, "a store works again"),
            _ => {}
        }
        state.failures = failure.map_or(0, |_| state.failures.saturating_add(1));
    }
}

impl<T: ?Sized> Guarded<T> {
    /// The cause of a failure goes to the log alone, since it may name hosts and users.
    pub async fn call<'a, R, F: Future<Output = anyhow::Result<R>>>(
        &'a self,
        patience: Duration,
        call: impl FnOnce(&'a T) -> F,
    ) -> Result<R> {
        let why = || format!("the store `{}` cannot be used just now; the log says why", self.breaker.name);
        let problem = || Problem::unavailable(why());
        if !self.breaker.lets_through() {
            return Err(problem());
        }
        let outcome = timeout(patience, call(&self.store)).await.unwrap_or_else(|late| Err(late.into()));
        self.breaker.note(outcome.as_ref().err());
        outcome.map_err(|_| problem())
    }
}
