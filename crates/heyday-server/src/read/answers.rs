//! Each answer is made once for all who ask, and made anew in the background before it is a second old.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use heyday_store::{Disk, Halt, History, Pipeline, Refusal};
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use super::maker::{Answer, Maker};
use super::question::Question;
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

#[derive(Clone)]
struct Making {
    begun: Instant,
    outcome: watch::Receiver<Option<Outcome>>,
}

#[derive(Clone)]
pub(crate) struct ByBytes;

impl Weighter<Question, Arc<Answer>> for ByBytes {
    fn weight(&self, question: &Question, answer: &Arc<Answer>) -> u64 {
        (512 + question.scope.len() + answer.memory_bytes()) as u64
    }
}

pub(crate) struct Answers {
    pub maker: Maker,
    disk: Arc<dyn Disk>,
    cache: Cache<Question, Arc<Answer>, ByBytes>,
    under_way: Mutex<HashMap<Question, Making>>,
    crowded_at: Mutex<Option<Instant>>,
    quick_makers: Semaphore,
    slow_makers: Semaphore,
    lone_maker: tokio::sync::Mutex<()>,
    /// A busy server's renewals queue here first, so that a question which has no answer yet never waits behind them all.
    slow_renewals: Semaphore,
    idle_histories: Mutex<Vec<History>>,
    cap_bytes: usize,
}

impl Answers {
    pub fn new(pipeline: Arc<Pipeline>, disk: Arc<dyn Disk>, counting: Arc<Counting>) -> Self {
        Self {
            disk,
            cache: Cache::with_weighter(4_096, counting.settings.reply_cache_bytes() as u64, ByBytes),
            cap_bytes: counting.settings.memory_bytes,
            maker: Maker::new(pipeline, counting),
            under_way: Mutex::default(),
            crowded_at: Mutex::default(),
            quick_makers: Semaphore::new(QUICK_MAKERS),
            slow_makers: Semaphore::new(SLOW_MAKERS),
            lone_maker: tokio::sync::Mutex::default(),
            slow_renewals: Semaphore::new(SLOW_MAKERS - 1),
            idle_histories: Mutex::default(),
        }
    }

    pub async fn get(self: &Arc<Self>, question: &mut Question) -> Outcome {
        question.revision = self.maker.counts().revision();
        let last = self.cache.get(question).map(|last| (last.started.elapsed(), last));
        match last.filter(|&(age, _)| age < FORGOTTEN) {
            Some((age, last)) if age < last.lifetime => Ok(last),
            Some((age, last)) if age < last.lifetime.mul_f32(1.0 + GRACE) => {
                self.make_anew(question);
                Ok(last)
            }
            Some((_, last)) => Box::pin(self.wait_a_while(question)).await.unwrap_or(Ok(last)),
            None => Box::pin(made(self.make_anew(question))).await,
        }
    }

    /// It waits rather than take an older answer.
    pub async fn get_fresh(self: &Arc<Self>, question: &mut Question) -> Outcome {
        question.revision = self.maker.counts().revision();
        match self.cache.get(question).filter(|last| last.started.elapsed() < last.lifetime) {
            Some(last) => Ok(last),
            None => made(self.make_anew(question)).await,
        }
    }

    fn is_busy(&self) -> bool {
        self.crowded_at.lock().is_some_and(|time| time.elapsed() < WHILE)
    }

    async fn wait_a_while(self: &Arc<Self>, question: &Question) -> Option<Outcome> {
        let making = self.make_anew(question);
        let wait = if self.is_busy() { MOMENT.checked_sub(making.begun.elapsed())? } else { PATIENCE };
        timeout(wait, made(making)).await.ok()
    }

    /// Starts on an answer, unless that is under way. It goes on if nobody waits.
    fn make_anew(self: &Arc<Self>, question: &Question) -> Making {
        let mut under_way = self.under_way.lock();
        if let Some(making) = under_way.get(question) {
            return making.clone();
        }
        let (sender, outcome) = watch::channel(None);
        let making = Making { begun: Instant::now(), outcome };
        if under_way.len() >= CROWD {
            *self.crowded_at.lock() = Some(making.begun);
        }
        under_way.insert(question.clone(), making.clone());
        let (answers, question) = (self.clone(), Arc::new(question.clone()));
        tokio::spawn(async move {
            let last = answers.cache.peek(&*question).filter(|last| last.started.elapsed() < FORGOTTEN);
            let outcome = answers.make(&question, last).await;
            let outcome = outcome.map(Arc::new).map_err(|halt| Refusal::from(halt).into());
            match &outcome {
                Ok(answer) => answers.cache.insert(Question::clone(&question), answer.clone()),
                Err(_) => drop(answers.cache.remove(&*question)),
            }
            answers.under_way.lock().remove(&question);
            sender.send_replace(Some(outcome));
        });
        making
    }

    /// From cached sums if they are enough, and else from the history.
    async fn make(
        self: &Arc<Self>,
        question: &Arc<Question>,
        last: Option<Arc<Answer>>,
    ) -> Result<Answer, Halt> {
        let can_wait = last.is_some() && self.is_busy();
        let pool = if can_wait { BACKGROUND.handle().clone() } else { Handle::current() };
        if last.is_some() {
            let (answers, question) = (self.clone(), question.clone());
            let _turn = self.quick_makers.acquire().await;
            match on(&pool, move || answers.maker.make(None, &question, None)).await {
                Err(Halt::NeedsHistory) => {}
                made => return made,
            }
        }
        let _place = if can_wait { Some(self.slow_renewals.acquire().await) } else { None };
        let _turn = self.slow_turn().await;
        let (answers, question) = (self.clone(), question.clone());
        on(&pool, move || answers.make_from_history(&question, last.as_deref())).await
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

    fn make_from_history(&self, question: &Question, last: Option<&Answer>) -> Result<Answer, Halt> {
        let idle = self.idle_histories.lock().pop();
        let history = idle.map_or_else(|| History::open(&*self.disk), Ok)?;
        let answer = self.maker.make(Some(&history), question, last);
        self.idle_histories.lock().push(history);
        answer
    }
}

async fn on(
    pool: &Handle,
    make: impl FnOnce() -> Result<Answer, Halt> + Send + 'static,
) -> Result<Answer, Halt> {
    pool.spawn_blocking(make).await.map_err(|error| Halt::Refused(Refusal::Unavailable(error.to_string())))?
}

async fn made(mut making: Making) -> Outcome {
    let outcome = making.outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
    outcome.unwrap_or_else(|| Err(Problem::stopping()))
}
