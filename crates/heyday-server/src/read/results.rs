//! Each answer is made once for all who ask, and made anew in the background before it is a second old.
//!
//! Only a few are made at once. The rest queue, first within their stream, so that one stream's readers hold up
//! another's by no more than two answers. A query leaves the queue when the last who asked it has gone.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use heyday_db::{Disk, History, Pipeline, ReadError, RequestError};
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use super::maker::{Answer, Maker};
use super::query::Query;
use crate::problem::Problem;
use crate::{Counting, is_near_cap};

/// An answer is served as it is for its lifetime, and while it is being made anew for this much of it more.
const GRACE: f32 = 0.75;
/// When there is an older answer to give, a reader waits for the new one with patience. But for a while after a
/// crowd of answers was under way, it waits only if the new one was begun a moment ago.
const PATIENCE: Duration = Duration::from_millis(700);
const CROWD: usize = 32;
const WHILE: Duration = Duration::from_secs(5);
const MOMENT: Duration = Duration::from_millis(8);
/// An answer this old was left lying because nobody asked, not because the server is behind.
const FORGOTTEN: Duration = Duration::from_secs(60);
/// How many answers are made at once from cached sums, and how many from the history, which takes far longer
/// and may need a large sum.
const QUICK_MAKERS: usize = 2;
const SLOW_MAKERS: usize = 2;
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

type Outcome = Result<Arc<Answer>, Problem>;

/// One reader's interest in an answer that is under way.
struct Making {
    begun: Instant,
    outcome: watch::Receiver<Option<Outcome>>,
}

type Sender = watch::Sender<Option<Outcome>>;

/// An answer's place among those under way, which it gives up however its task ends.
struct Place {
    results: Arc<ResultCache>,
    query: Arc<Query>,
    sender: Sender,
}

impl Place {
    fn leave(&self, under_way: &mut HashMap<Query, (Instant, Sender)>) {
        if under_way.get(&self.query).is_some_and(|(_, sender)| sender.same_channel(&self.sender)) {
            under_way.remove(&self.query);
        }
    }

    /// Ends once nobody waits for the answer, and nobody can join any more.
    async fn abandoned(&self) {
        loop {
            self.sender.closed().await;
            let mut under_way = self.results.under_way.lock();
            if self.sender.is_closed() {
                return self.leave(&mut under_way);
            }
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.leave(&mut self.results.under_way.lock());
    }
}

#[derive(Clone)]
pub(crate) struct ByBytes;

impl Weighter<Query, Arc<Answer>> for ByBytes {
    fn weight(&self, query: &Query, answer: &Arc<Answer>) -> u64 {
        (512 + query.scope.len() + answer.memory_bytes()) as u64
    }
}

pub(crate) struct ResultCache {
    pub maker: Maker,
    disk: Arc<dyn Disk>,
    cache: Cache<Query, Arc<Answer>, ByBytes>,
    under_way: Mutex<HashMap<Query, (Instant, Sender)>>,
    stream_turns: Mutex<HashMap<String, Arc<Semaphore>>>,
    crowded_at: Mutex<Option<Instant>>,
    quick_makers: Semaphore,
    slow_makers: Semaphore,
    lone_maker: tokio::sync::Mutex<()>,
    /// A busy server's renewals queue here first, so that a query which has no answer yet never waits behind them all.
    slow_renewals: Semaphore,
    idle_histories: Mutex<Vec<History>>,
    cap_bytes: usize,
}

impl ResultCache {
    pub fn new(pipeline: Arc<Pipeline>, disk: Arc<dyn Disk>, counting: Arc<Counting>) -> Self {
        Self {
            disk,
            cache: Cache::with_weighter(4_096, counting.settings.reply_cache_bytes() as u64, ByBytes),
            cap_bytes: counting.settings.memory_bytes,
            maker: Maker::new(pipeline, counting),
            under_way: Mutex::default(),
            stream_turns: Mutex::default(),
            crowded_at: Mutex::default(),
            quick_makers: Semaphore::new(QUICK_MAKERS),
            slow_makers: Semaphore::new(SLOW_MAKERS),
            lone_maker: tokio::sync::Mutex::default(),
            slow_renewals: Semaphore::new(SLOW_MAKERS - 1),
            idle_histories: Mutex::default(),
        }
    }

    pub async fn get(self: &Arc<Self>, query: &mut Query) -> Outcome {
        query.revision = self.maker.counts().revision();
        let last = self.cache.get(query).map(|last| (last.started.elapsed(), last));
        match last.filter(|&(age, _)| age < FORGOTTEN) {
            Some((age, last)) if age < last.lifetime => Ok(last),
            Some((age, last)) if age < last.lifetime.mul_f32(1.0 + GRACE) => {
                self.make_anew(query).ok();
                Ok(last)
            }
            Some((_, last)) => Box::pin(self.wait_a_while(query)).await.unwrap_or(Ok(last)),
            None => Box::pin(made(self.make_anew(query)?)).await,
        }
    }

    /// It waits rather than take an older answer.
    pub async fn get_fresh(self: &Arc<Self>, query: &mut Query) -> Outcome {
        query.revision = self.maker.counts().revision();
        match self.cache.get(query).filter(|last| last.started.elapsed() < last.lifetime) {
            Some(last) => Ok(last),
            None => made(self.make_anew(query)?).await,
        }
    }

    /// The answer is made even if the caller stops waiting, so that it is there the next time.
    pub async fn get_detached(self: &Arc<Self>, mut query: Query) -> Outcome {
        let results = self.clone();
        tokio::spawn(async move { results.get(&mut query).await }).await.map_err(|_| Problem::stopping())?
    }

    pub fn under_way(&self) -> usize {
        self.under_way.lock().len()
    }

    fn is_busy(&self) -> bool {
        self.crowded_at.lock().is_some_and(|time| time.elapsed() < WHILE)
    }

    async fn wait_a_while(self: &Arc<Self>, query: &Query) -> Option<Outcome> {
        let making = self.make_anew(query).ok()?;
        let wait = if self.is_busy() { MOMENT.checked_sub(making.begun.elapsed())? } else { PATIENCE };
        timeout(wait, made(making)).await.ok()
    }

    /// Starts on an answer, unless that is under way.
    fn make_anew(self: &Arc<Self>, query: &Query) -> Result<Making, Problem> {
        if !self.maker.counts().has_stream(&query.stream) {
            return Err(RequestError::NoStream(query.stream.clone()).into());
        }
        let mut under_way = self.under_way.lock();
        if let Some((begun, sender)) = under_way.get(query) {
            return Ok(Making { begun: *begun, outcome: sender.subscribe() });
        }
        let new_turns = || Arc::new(Semaphore::new(SLOW_MAKERS));
        let turns = self.stream_turns.lock().entry(query.stream.clone()).or_insert_with(new_turns).clone();
        let max_len = self.cap_bytes / CAP_BYTES_PER_PLACE;
        // A stream whose readers are not the cause has a reserve.
        if under_way.len() >= if turns.available_permits() == 0 { max_len } else { 2 * max_len } {
            let why = "too many different lists are being made; try again in a moment, or raise --memory";
            return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, why));
        }
        let ((sender, outcome), begun) = (watch::channel(None), Instant::now());
        if under_way.len() >= CROWD {
            *self.crowded_at.lock() = Some(begun);
        }
        under_way.insert(query.clone(), (begun, sender.clone()));
        drop(under_way);

        let place = Place { results: self.clone(), query: Arc::new(query.clone()), sender };
        tokio::spawn(async move {
            let Place { results, query, sender } = &place;
            let Some(outcome) = results.make(&place, &turns).await else { return };
            let outcome = outcome.map(Arc::new).map_err(|error| RequestError::from(error).into());
            match &outcome {
                Ok(answer) => results.cache.insert(Query::clone(query), answer.clone()),
                Err(_) => drop(results.cache.remove(&**query)),
            }
            place.leave(&mut results.under_way.lock());
            sender.send_replace(Some(outcome));
        });
        Ok(Making { begun, outcome })
    }

    /// From cached sums if they are enough, and else from the history. `None` if it was abandoned before its turn,
    /// which a renewal never is: nobody need wait for that.
    async fn make(
        self: &Arc<Self>,
        place: &Place,
        stream_turns: &Semaphore,
    ) -> Option<Result<Answer, ReadError>> {
        let query = &place.query;
        let last = self.cache.peek(&**query).filter(|last| last.started.elapsed() < FORGOTTEN);
        let can_wait = last.is_some() && self.is_busy();
        let pool = if can_wait { BACKGROUND.handle().clone() } else { Handle::current() };
        if last.is_some() {
            let (results, query) = (self.clone(), query.clone());
            let _turn = self.quick_makers.acquire().await;
            match on(&pool, move || results.maker.make(None, &query, None)).await {
                Err(ReadError::NeedsHistory) => {}
                made => return Some(made),
            }
        }
        let turns = async {
            let renewal = if can_wait { Some(self.slow_renewals.acquire().await) } else { None };
            (renewal, stream_turns.acquire().await, self.slow_turn().await)
        };
        let _turns = tokio::select! {
            biased;
            () = place.abandoned(), if last.is_none() => return None,
            turns = turns => turns,
        };
        let (results, query) = (self.clone(), query.clone());
        Some(on(&pool, move || results.make_from_history(&query, last.as_deref())).await)
    }

    /// Near the memory cap, it waits for the others to end first.
    async fn slow_turn(&self) -> impl Sized {
        let turn = self.slow_makers.acquire().await;
        let alone = match self.lone_maker.try_lock() {
            Err(_) if is_near_cap(self.cap_bytes) => Some(self.lone_maker.lock().await),
            alone => alone.ok(),
        };
        (turn, alone)
    }

    fn make_from_history(&self, query: &Query, last: Option<&Answer>) -> Result<Answer, ReadError> {
        let idle = self.idle_histories.lock().pop();
        let history = idle.map_or_else(|| History::open(&*self.disk), Ok)?;
        let answer = self.maker.make(Some(&history), query, last);
        self.idle_histories.lock().push(history);
        answer
    }
}

async fn on(
    pool: &Handle,
    make: impl FnOnce() -> Result<Answer, ReadError> + Send + 'static,
) -> Result<Answer, ReadError> {
    pool.spawn_blocking(make)
        .await
        .map_err(|error| ReadError::Refused(RequestError::Unavailable(error.to_string())))?
}

async fn made(mut making: Making) -> Outcome {
    let outcome = making.outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
    outcome.unwrap_or_else(|| Err(Problem::stopping()))
}
