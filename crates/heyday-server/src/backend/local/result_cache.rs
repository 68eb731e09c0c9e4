//! The cache of results. Each is made once for all who ask, and made anew in the background before it is a second old.
//!
//! Only a few are made at once. The rest queue, first within their stream, so that one stream's readers hold up
//! another's by no more than two results. A query leaves the queue when the last who asked it has gone.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use heyday_db::Db;
use heyday_query::{Answer, Query, ReadError, Starts};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::backend::local::evaluator::{Evaluator, Reach};
use crate::backend::local::model_state::ModelState;
use crate::backend::local::review_queue::ReviewQueue;
use crate::backend::result::{ByBytes, QueryResult};
use crate::config::Counting;
use crate::memory::is_near_cap;
use crate::problem::{Problem, Result};

/// A result is served as it is for its lifetime, and while it is being made anew for this much of it more.
const GRACE: f32 = 0.75;
/// When there is an older result to give, a reader waits for the new one with patience. But for a while after a
/// crowd of results was under way, it waits only if the new one was begun a moment ago.
const PATIENCE: Duration = Duration::from_millis(700);
const CROWD: usize = 32;
const WHILE: Duration = Duration::from_secs(5);
const MOMENT: Duration = Duration::from_millis(8);
/// A result this old was left lying because nobody asked, not because the server is behind.
const FORGOTTEN: Duration = Duration::from_secs(60);
/// How many results are made at once from cached sums, and how many from the history, which takes far longer
/// and may need a large sum.
const QUICK_TURNS: usize = 2;
const SLOW_TURNS: usize = 2;
/// A renewal that so many more readers have asked for moves to a shorter queue.
const POPULAR: u32 = 2;
/// Other scans wait meanwhile.
const MAX_SCAN_TIME: Duration = Duration::from_secs(30);
/// The queue has a place for each so many bytes of the memory cap. A place takes about two kilobytes.
const CAP_BYTES_PER_PLACE: usize = 256_000;

/// Only its pool of threads is used. They yield to the others, so that a busy server's lists grow older instead of
/// its replies slower.
static BACKGROUND: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_current_thread();
    builder.on_thread_start(|| yield_to_others(5));
    builder.thread_name("lists").build().expect("it has no drivers that could fail")
});

/// Lowers this thread's priority, by up to 19. Elsewhere than on Linux, that would be the whole process's.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub(crate) fn yield_to_others(by: i32) {
    #[cfg(target_os = "linux")]
    rustix::process::nice(by).ok();
}

type Outcome = Result<Arc<QueryResult>>;

/// A result that is being made, or waits for its turn.
#[derive(Clone)]
struct UnderWay {
    begun: Instant,
    revision: u64,
    sender: watch::Sender<Option<Outcome>>,
    /// It has a permit for each reader after the first.
    readers: Arc<Semaphore>,
}

/// One reader's interest in a result that is under way.
struct Pending {
    begun: Instant,
    outcome: watch::Receiver<Option<Outcome>>,
}

impl Pending {
    async fn wait(mut self) -> Outcome {
        let outcome = self.outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(Problem::stopping()))
    }
}

#[derive(Default)]
struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// The task that makes one result. However it ends, the result is then no longer under way.
struct Task {
    results: Arc<ResultCache>,
    query: Arc<Query>,
    entry: UnderWay,
}

impl Task {
    #[expect(
        clippy::mutable_key_type,
        reason = "a filter is hashed by its text, and not by its pattern's cache"
    )]
    fn leave(&self, under_way: &mut HashMap<Query, UnderWay>) {
        if under_way.get(&self.query).is_some_and(|it| it.sender.same_channel(&self.entry.sender)) {
            under_way.remove(&self.query);
        }
    }

    /// Ends once nobody waits for the result, and nobody can join any more.
    async fn abandoned(&self) {
        loop {
            self.entry.sender.closed().await;
            let mut under_way = self.results.under_way.lock();
            if self.entry.sender.is_closed() {
                return self.leave(&mut under_way);
            }
        }
    }

    async fn run(self, stream_turns: Arc<Semaphore>) {
        let Some(made) = self.make(&stream_turns).await else { return };
        let outcome = made.map(Arc::new).map_err(Problem::from);
        let results = &self.results;
        // It must not take the place of one that was made under newer rules.
        if results.db().revision() == self.entry.revision {
            match &outcome {
                Ok(result) => results.cache.insert(Query::clone(&self.query), result.clone()),
                Err(_) => _ = results.cache.remove(&*self.query),
            }
        }
        self.leave(&mut results.under_way.lock());
        self.entry.sender.send_replace(Some(outcome));
    }

    /// From cached sums if they are enough, and else from the history. `None` if it was abandoned before its turn,
    /// which a renewal never is: nobody need wait for that.
    async fn make(&self, stream_turns: &Semaphore) -> Option<Result<QueryResult, ReadError>> {
        let results = &self.results;
        let last = results.cache.peek(&*self.query);
        let last = last.filter(|it| it.revision == self.entry.revision && it.started.elapsed() < FORGOTTEN);
        let can_wait = last.is_some() && results.is_busy();
        let pool = if can_wait { BACKGROUND.handle().clone() } else { Handle::current() };
        if last.is_some() {
            let _turn = results.quick_turns.acquire().await;
            match self.evaluate_on(&pool, None).await {
                Err(ReadError::NotCached) => {}
                made => return Some(made),
            }
        }
        if self.query.needs_scan() {
            // A reader who already has a result may not wait for its renewal, so only a first scan is abandoned.
            return tokio::select! {
                biased;
                () = self.abandoned(), if last.is_none() => None,
                made = self.scan() => Some(made),
            };
        }
        let turns = async {
            let renewal = if can_wait { Some(self.renewal_turn().await) } else { None };
            (renewal, stream_turns.acquire().await, results.slow_turn().await)
        };
        let _turns = tokio::select! {
            biased;
            () = self.abandoned(), if last.is_none() => return None,
            turns = turns => turns,
        };
        let starts = match last.as_ref().map(|last| &last.answer) {
            Some(Answer::Rising(list)) => Starts::of(list.rising.iter().map(|it| &it.figures)),
            _ => Starts::default(),
        };
        Some(self.evaluate_on(&pool, Some(starts)).await)
    }

    /// A checkpoint or a new minute outdates every list's sum at once, and most readers want only a few of the lists.
    async fn renewal_turn(&self) -> impl Sized {
        let as_popular = async {
            let _readers = self.entry.readers.acquire_many(POPULAR).await;
            self.results.popular_renewals.acquire().await
        };
        tokio::select! {
            turn = self.results.slow_renewals.acquire() => turn,
            turn = as_popular => turn,
        }
    }

    /// Scans have a queue of their own, so that they hold up no other list. Dropping this stops the scan.
    async fn scan(&self) -> Result<QueryResult, ReadError> {
        let turn = self.results.scan_turn.clone().lock_owned().await;
        let cancel = CancelOnDrop::default();
        let (results, query, is_cancelled) = (self.results.clone(), self.query.clone(), cancel.0.clone());
        let revision = self.entry.revision;
        let scan = move || (results.evaluator.result(&query, Reach::Events(&is_cancelled), revision), turn).0;
        let made = tokio::time::timeout(MAX_SCAN_TIME, BACKGROUND.spawn_blocking(scan)).await;
        let made = made.map_err(|_| ReadError::ScanTooSlow { seconds: MAX_SCAN_TIME.as_secs() })?;
        made.map_err(|error| ReadError::Unavailable(error.to_string()))?
    }

    /// Without `starts`, from cached sums.
    async fn evaluate_on(&self, pool: &Handle, starts: Option<Starts>) -> Result<QueryResult, ReadError> {
        let results = self.results.clone();
        let query = self.query.clone();
        let revision = self.entry.revision;
        let evaluate = move || {
            let reach = starts.as_ref().map_or(Reach::CachedSums, Reach::History);
            results.evaluator.result(&query, reach, revision)
        };
        pool.spawn_blocking(evaluate).await.map_err(|error| ReadError::Unavailable(error.to_string()))?
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.leave(&mut self.results.under_way.lock());
    }
}

pub(crate) struct ResultCache {
    pub evaluator: Evaluator,
    cache: Cache<Query, Arc<QueryResult>, ByBytes>,
    under_way: Mutex<HashMap<Query, UnderWay>>,
    stream_turns: Mutex<HashMap<String, Arc<Semaphore>>>,
    crowded_at: Mutex<Option<Instant>>,
    quick_turns: Semaphore,
    slow_turns: Semaphore,
    lone_turn: tokio::sync::Mutex<()>,
    scan_turn: Arc<tokio::sync::Mutex<()>>,
    /// A busy server's renewals queue here first, so that a query which has no result yet never waits behind them all.
    slow_renewals: Semaphore,
    popular_renewals: Semaphore,
    cap_bytes: usize,
}

impl ResultCache {
    pub fn new(db: Arc<Db>, counting: Arc<Counting>) -> Self {
        let review_queue = ReviewQueue::default();
        let model_state = ModelState::default();
        Self {
            cache: Cache::with_weighter(4_096, counting.settings.reply_cache_bytes() as u64, ByBytes),
            cap_bytes: counting.settings.memory_bytes,
            evaluator: Evaluator { db, counting, review_queue, model_state },
            under_way: Mutex::default(),
            stream_turns: Mutex::default(),
            crowded_at: Mutex::default(),
            quick_turns: Semaphore::new(QUICK_TURNS),
            slow_turns: Semaphore::new(SLOW_TURNS),
            lone_turn: tokio::sync::Mutex::default(),
            scan_turn: Arc::default(),
            slow_renewals: Semaphore::new(SLOW_TURNS - 1),
            popular_renewals: Semaphore::new(1),
        }
    }

    pub async fn get(self: &Arc<Self>, query: &Query) -> Outcome {
        let last = self.cached(query).map(|last| (last.started.elapsed(), last));
        match last.filter(|&(age, _)| age < FORGOTTEN) {
            Some((age, last)) if age < last.lifetime => Ok(last),
            Some((age, last)) if age < last.lifetime.mul_f32(1.0 + GRACE) => {
                self.start(query).ok();
                Ok(last)
            }
            Some((_, last)) => Box::pin(self.wait_a_while(query)).await.unwrap_or(Ok(last)),
            None => Box::pin(self.start(query)?.wait()).await,
        }
    }

    /// It waits rather than take an older result.
    pub async fn get_fresh(self: &Arc<Self>, query: &Query) -> Outcome {
        match self.cached(query).filter(|last| last.is_fresh()) {
            Some(last) => Ok(last),
            None => self.start(query)?.wait().await,
        }
    }

    /// The result is made even if the caller stops waiting, so that it is there the next time.
    pub async fn get_detached(self: &Arc<Self>, query: Query) -> Outcome {
        let results = self.clone();
        tokio::spawn(async move { results.get(&query).await }).await?
    }

    pub fn under_way(&self) -> usize {
        self.under_way.lock().len()
    }

    pub fn db(&self) -> &Arc<Db> {
        &self.evaluator.db
    }

    fn cached(&self, query: &Query) -> Option<Arc<QueryResult>> {
        self.cache.get(query).filter(|last| last.revision == self.db().revision())
    }

    fn is_busy(&self) -> bool {
        self.crowded_at.lock().is_some_and(|time| time.elapsed() < WHILE)
    }

    async fn wait_a_while(self: &Arc<Self>, query: &Query) -> Option<Outcome> {
        let pending = self.start(query).ok()?;
        let wait = if self.is_busy() { MOMENT.checked_sub(pending.begun.elapsed())? } else { PATIENCE };
        timeout(wait, pending.wait()).await.ok()
    }

    /// Starts on a result, unless one is under way by today's rules.
    fn start(self: &Arc<Self>, query: &Query) -> Result<Pending> {
        if !self.db().has_stream(heyday_core::link_stream::owner(&query.stream)) {
            return Err(ReadError::NoStream(query.stream.clone()).into());
        }
        let mut under_way = self.under_way.lock();
        let revision = self.db().revision();
        if let Some(entry) = under_way.get(query).filter(|entry| entry.revision == revision) {
            entry.readers.add_permits(1);
            return Ok(Pending { begun: entry.begun, outcome: entry.sender.subscribe() });
        }
        let new_turns = || Arc::new(Semaphore::new(SLOW_TURNS));
        let turns = self.stream_turns.lock().entry(query.stream.clone()).or_insert_with(new_turns).clone();
        // A stream whose readers are not the cause has a reserve.
        let shares = if turns.available_permits() == 0 { 1 } else { 2 };
        if under_way.len() >= shares * (self.cap_bytes / CAP_BYTES_PER_PLACE) {
            let why = "too many different lists are being made; try again in a moment, or raise --memory";
            return Err(Problem::unavailable(why));
        }
        let (sender, outcome) = watch::channel(None);
        let begun = Instant::now();
        if under_way.len() >= CROWD {
            *self.crowded_at.lock() = Some(begun);
        }
        let entry = UnderWay { begun, revision, sender, readers: Arc::new(Semaphore::new(0)) };
        under_way.insert(query.clone(), entry.clone());
        drop(under_way);
        tokio::spawn(Task { results: self.clone(), query: Arc::new(query.clone()), entry }.run(turns));
        Ok(Pending { begun, outcome })
    }

    /// Near the memory cap, it waits for the others to end first.
    async fn slow_turn(&self) -> impl Sized {
        let turn = self.slow_turns.acquire().await;
        let alone = match self.lone_turn.try_lock() {
            Err(_) if is_near_cap(self.cap_bytes) => Some(self.lone_turn.lock().await),
            alone => alone.ok(),
        };
        (turn, alone)
    }
}
